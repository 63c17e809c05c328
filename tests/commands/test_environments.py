"""`run` between two whole environments."""

import pytest

from lossbisect.runs.runner import Runner


def write(project, good, bad):
    for name, pins in (("good.txt", good), ("bad.txt", bad)):
        (project / name).write_text("".join(f"{pin}\n" for pin in pins))


def probe(project, names, expression):
    lines = [f"import {', '.join(names)}", f"print('step 1 loss:', {expression} / 7)"]
    (project / "train.py").write_text("\n".join(lines))


def search(cli, *more):
    words = ("--good", "good.txt", "--bad", "bad.txt", "--probe", "train.py")
    return cli("run", *words, *(more or ["--no-explain"]))


@pytest.mark.slow
def test_one_guilty_package_in_thirty_takes_no_more_than_15_runs(index, project, cli):
    names = [f"part{number:02}" for number in range(30)]
    for name in names:
        index.release(name, "1.0", "X = 1")
        index.release(name, "2.0", f"X = {2 if name == 'part17' else 1}")
    write(project, [f"{name}==1.0" for name in names], [f"{name}==2.0" for name in names])
    probe(project, names, f"sum([{', '.join(f'{name}.X' for name in names)}])")
    done = search(cli)
    assert (done.answer["packages"], done.boundaries) == (["part17"], [("1.0", "2.0")])
    assert done.result["runs"] <= 15


def test_goes_on_to_the_release_and_the_function(index, project, cli):
    index.history([1.0, 1.0, 2.0, 2.0])
    index.release("other", "1.0", "")
    index.release("other", "2.0", "")
    write(project, ["toy==1.0", "other==1.0", "gone==9.9"], ["toy==1.3", "other==2.0"])
    done = search(cli, "--jobs=1")
    assert done.boundaries == [("1.1", "1.2")]
    assert done.answer["functions"] == ["toy/__init__.py::loss"]
    assert "Left out gone" in done.stdout


def test_two_packages_that_are_guilty_only_together_are_both_named(index, project, cli):
    names = ["one", "other", "third", "two"]
    for name in names:
        index.release(name, "1.0", "X = 0")
        index.release(name, "2.0", "X = 1")
    write(project, [f"{name}==1.0" for name in names], [f"{name}==2.0" for name in names])
    probe(project, names, "(1 + one.X * two.X)")
    done = search(cli)
    assert (done.code, done.answer["packages"]) == (0, ["one", "two"])


@pytest.mark.slow
def test_two_packages_that_are_each_guilty_are_each_listed(index, project, cli):
    for name in ("one", "two"):
        index.release(name, "1.0", "X = 1")
        index.release(name, "2.0", "X = 2")
    write(project, ["one==1.0", "two==1.0"], ["one==2.0", "two==2.0"])
    probe(project, ["one", "two"], "(one.X + 3 * two.X)")
    assert [c["packages"] for c in search(cli).result["changes"]] == [["one"], ["two"]]


def test_a_package_that_was_forced_along_is_not_blamed(index, project, cli):
    for version in ("1.0", "2.0"):
        index.release("below", version, "")
        index.release("above", version, f"X = {version}", [f"below=={version}"])
    write(project, ["above==1.0", "below==1.0"], ["above==2.0", "below==2.0"])
    probe(project, ["above", "below"], "above.X")
    answer = search(cli).answer
    assert (answer["packages"], answer["moved_with"]) == (["above"], ["below"])


def test_a_guilty_dependency_is_blamed_and_not_the_package_that_forced_it(index, project, cli):
    for version in ("1.0", "2.0"):
        index.release("below", version, f"X = {version}")
        index.release("above", version, "", [f"below>={version}"])
    write(project, ["above==1.0", "below==1.0"], ["above==2.0", "below==2.0"])
    probe(project, ["above", "below"], "below.X")
    assert search(cli).answer["packages"] == ["below"]


def test_a_package_that_the_guilty_one_needs_undeclared_is_not_blamed(index, project, cli):
    index.release("below", "1.0", "")
    index.release("below", "2.0", "NEW = True")
    index.release("guilty", "1.0", "X = 1")
    index.release("guilty", "2.0", "from below import NEW\nX = 2")
    write(project, ["guilty==1.0", "below==1.0"], ["guilty==2.0", "below==2.0"])
    probe(project, ["guilty", "below"], "guilty.X")
    done = search(cli)
    assert (done.code, done.answer["packages"]) == (0, ["guilty"])


@pytest.mark.slow
def test_pins_that_conflict_are_installed_as_the_user_had_them(index, project, cli):
    index.history([1.0, 2.0])
    index.release("fussy", "1.0", "", ["toy>5"])
    write(project, ["toy==1.0", "fussy==1.0"], ["toy==1.1", "fussy==1.0"])
    done = search(cli)
    assert (done.boundaries, "conflict" in done.stdout) == ([("1.0", "1.1")], True)


def test_environments_that_agree_exit_3(index, project, cli):
    index.history([1.0, 1.0])
    write(project, ["toy==1.0"], ["toy==1.1"])
    assert search(cli).code == 3


def test_a_release_can_be_the_other_end(index, project, bisect_toy):
    index.history([1.0, 1.0, 2.0])
    write(project, ["toy==1.0"], [])
    assert bisect_toy("good.txt", "1.2", "--no-explain").boundaries == [("1.1", "1.2")]


def test_an_interrupt_keeps_what_the_search_of_the_releases_found(index, project, cli, monkeypatch):
    run = Runner.run

    def interrupted_at_the_first_swap(self, job):
        if "patch" in job.candidate.label and not self.halted:
            raise KeyboardInterrupt
        return run(self, job)

    monkeypatch.setattr(Runner, "run", interrupted_at_the_first_swap)
    index.history([1.0, 1.0, 1.0, 1.0, 2.0, 2.0, 2.0])
    write(project, ["toy==1.0"], ["toy==1.6"])
    done = search(cli, "--jobs=1")
    assert (done.code, done.boundaries, done.answer["untested"]) == (130, [("1.3", "1.4")], [])

import json
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from lossbisect.commands.nightly import checking
from lossbisect.commands.nightly.baselines import accept
from lossbisect.commands.nightly.night import nightly
from lossbisect.errors import SetupError, UsageError
from lossbisect.result import Change, Outcome, Result
from repos import ToyRepo
from toys import CRASHES, TRAIN, scaled


def test_four_nights_clean_new_known_and_accepted(index, project, configure, night):
    configure({"explain": True})
    index.history([1.0, 1.0])
    clean = night()
    assert (clean.code, clean.result["command"], clean.result["status"]) == (0, "nightly", "same")

    for version, scale in [("1.2", 1.0), ("1.3", 2.0), ("1.4", 2.0)]:
        index.release("toy", version, scaled(scale))
    new = night("--allow-known")
    assert (new.code, new.result["status"], new.states) == (1, "diverged", ["new"])
    assert new.boundaries == [("1.2", "1.3")]
    assert new.answer["functions"] == ["toy/__init__.py::loss"]
    assert "toy 1.3 than on 1.2" in (new.out / "checks/toy/report.md").read_text()

    known = night("--json")
    assert (known.code, known.states, known.result["runs"]) == (1, ["known"], 2)
    assert json.loads(known.stdout) == known.result
    allowed = night("--allow-known")
    assert (allowed.code, allowed.result["status"]) == (0, "diverged")

    index.release("toy", "1.5", scaled(2.0))  # No night has seen it, so it isn't what is accepted.
    assert night("accept", "--reason", "The fix is right.").code == 0
    stored = json.loads((project / "lossbisect-baselines.json").read_text())["checks"]["toy"]
    assert (stored["accepted"], stored["previous"]) == ("release:1.4", "release:1.0")
    accepted = night()
    assert (accepted.code, accepted.states) == (0, ["same"])
    assert "toy 1.4 to 1.5" in accepted.stdout and "The fix is right." in accepted.stdout
    history = json.loads((accepted.out / "history.json").read_text())["entries"]
    assert [entry["state"] for entry in history] == ["same", "new", "known", "known", "same"]

    configure({"baseline": "1.1"})
    edited = night()
    assert (edited.states, "toy 1.1 to 1.5" in edited.stdout) == (["new"], True)
    assert "has been edited since 1.4" in edited.stdout


@pytest.mark.slow
def test_a_further_change_on_top_of_a_known_one_is_new(index, configure, night):
    configure()
    index.history([1.0, 2.0])
    assert night().states == ["new"]
    index.release("toy", "1.2", scaled(3.0))
    further = night("--allow-known")
    assert (further.code, further.states, further.answer["first_bad"]) == (1, ["new"], "1.2")


@pytest.mark.slow
def test_a_pre_release_is_followed_and_its_change_stays_known(index, configure, night):
    configure({"name": "final"}, {"name": "early", "follow": "pre-releases"})
    index.history([1.0])
    index.release("toy", "1.1rc1", scaled(2.0))
    index.release("toy", "1.2", scaled(3.0), yanked=True)
    assert night().states == ["same", "new"]
    index.release("toy", "1.1", scaled(2.0))
    assert night("--check", "early").states == ["known"]


@pytest.mark.slow
def test_a_branch_is_bisected_and_accepted_as_its_hash(index, project, tmp_path, configure, night):
    toy = ToyRepo(tmp_path / "toy")
    start = toy.commit({toy.module("__init__.py"): scaled(1.0)})
    configure({"baseline": start[:10], "follow": "main", "repo": "../toy"})
    assert night().states == ["same"]
    guilty = toy.commit({toy.module("__init__.py"): scaled(2.0)})
    tip = toy.commit({"README.md": "More."})
    new = night()
    assert (new.code, new.answer["commit"]) == (1, guilty)
    toy.commit({"README.md": "Still more."})
    assert accept("toy", reason="Meant.")["toy"].accepted == f"git:{tip}"
    assert night().states == ["same"]


def test_with_nothing_newer_a_broken_probe_or_index_is_noticed(index, project, configure, night):
    configure()
    index.history([1.0])
    assert [night().result["runs"] for _ in range(2)] == [1, 1]
    index.failing_with = 503
    assert night().code == 5
    index.failing_with = None
    (project / "train.py").write_text("raise ValueError('no data')")
    broken = night()
    assert (broken.code, broken.result["status"], "no data" in broken.stdout) == (5, "error", True)
    assert night("accept", "toy", "--reason", "x").code == 2


def test_rounding_passes_and_an_ambiguous_search_fails(index, configure, night):
    configure()
    index.history([1.0, 1.0 + 2e-16])
    rounding = night()
    assert (rounding.code, rounding.result["changes"][0]["kind"]) == (0, "rounding")
    index.release("toy", "1.2", CRASHES)
    index.release("toy", "1.3", scaled(2.0))
    ambiguous = night()
    assert (ambiguous.code, ambiguous.answer["untested"]) == (1, ["1.2"])


def _found(*versions):
    changes = tuple(Change(("toy",), "1.0", version) for version in versions)
    return Result("run", "found", "Found.", answer=0, changes=changes)


SAME, UNSURE = Result("run", "no-change", "Same.", 3), Result("run", "inconclusive", "Noise.", 4)


@pytest.fixture
def answers(monkeypatch, tmp_path):
    """What `run` gives or raises on each call, for nights on which 2.0 is the newest."""
    queue = []

    def run(good, bad, options, edit):
        if isinstance(answer := queue.pop(0), BaseException):
            raise answer
        return Outcome(answer)

    monkeypatch.setenv("LOSSBISECT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(checking, "newest_or_rerun", lambda *_: "release:2.0")
    monkeypatch.setattr(checking, "run", run)
    return queue


@pytest.mark.parametrize(
    ("given", "code", "status"),
    [
        ([SAME, UNSURE], 4, "inconclusive"),
        ([SetupError("Down."), UNSURE], 5, "error"),
        ([SetupError("Down."), UsageError("Typo.")], 2, "error"),
        ([UsageError("Typo."), SetupError("Down."), _found("1.1")], 1, "diverged"),
        ([KeyError("ours"), _found("1.1")], 70, "error"),
        ([PermissionError(), SAME], 70, "error"),
    ],
)
def test_every_check_runs_and_the_gravest_decides(answers, configure, given, code, status):
    configure(*({"name": f"c{n}"} for n in range(len(given))))
    answers += given
    done = nightly()
    assert (done.result.exit_code, done.result.status, answers) == (code, status, [])


def test_only_the_same_change_under_the_same_settings_is_known(answers, configure):
    configure()
    one, two = _found("1.1"), _found("1.1", "1.5")
    answers += [one, SetupError("Down."), one, two, two, SAME, two, two]
    states = [nightly().checks[0].state for _ in range(7)]
    assert states == ["new", "error", "known", "new", "known", "same", "new"]
    configure({"args": ["--other"]})
    with pytest.raises(UsageError, match="Nothing to accept"):
        accept(reason="Not tested so.")
    assert nightly().checks[0].state == "new"


def test_a_further_change_that_only_the_last_reported_version_shows_is_new(
    answers, configure, monkeypatch
):
    configure()
    answers += [_found("1.1"), _found("1.1"), _found("3.0")]
    nightly()
    monkeypatch.setattr(checking, "newest_or_rerun", lambda *_: "release:3.0")
    result = nightly(allow_known=True).result
    assert (result.exit_code, result.changes[result.answer].first_bad) == (1, "3.0")


def test_nights_at_once_take_turns(answers, configure):
    configure()
    answers += [_found("1.1")] * 4
    with ThreadPoolExecutor(4) as pool:
        states = pool.map(lambda _: nightly().checks[0].state, range(4))
    assert sorted(states) == ["known", "known", "known", "new"]


def test_an_interrupted_night_makes_nothing_known(answers, configure):
    configure({"name": "a"}, {"name": "b"})
    answers += [_found("1.1"), KeyboardInterrupt(), _found("1.1"), SAME]
    with pytest.raises(KeyboardInterrupt):
        nightly()
    assert nightly().checks[0].state == "new"


def test_accept_without_a_name_moves_only_what_diverged(answers, configure):
    configure({"name": "a"}, {"name": "b"}, {"name": "c"})
    answers += [SAME, _found("1.1"), UNSURE]
    nightly()
    assert list(accept(reason="Fine.")) == ["b"]
    assert list(accept("a", reason="Keep up.")) == ["a"]
    for name in ("b", "c"):
        with pytest.raises(UsageError, match="Nothing to accept"):
            accept(name, reason="Again.")


def test_every_file_is_scrubbed_and_keeps_text_as_text(answers, project, configure, monkeypatch):
    configure({"name": "a", "env": {"MY_TOKEN": "s3cr3t-v4lue"}}, {"name": "b"})
    summary = project / "summary"
    summary.write_text("Before.\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    answers += [SetupError("s3cr3t-v4lue /home/someone <script>]]>\x00\ud800\uffff"), _found("1.1")]
    out = nightly().out
    for path in [summary, *filter(lambda path: path.is_file(), out.rglob("*"))]:
        assert "s3cr3t" not in path.read_text() and "someone" not in path.read_text(), path
    assert "<script>" not in summary.read_text() + (out / "trend.html").read_text()
    assert summary.read_text() == "Before.\n\n" + (out / "summary.md").read_text()
    suite = ElementTree.parse(out / "junit.xml").find("testsuite")
    assert [suite.get(total) for total in ("tests", "failures", "errors")] == ["2", "1", "1"]
    assert "<script>]]>" in suite.find("testcase/error").get("message")


def test_a_damaged_history_and_the_users_own_files_are_kept(answers, project, configure):
    configure()
    out = project / "out"
    out.mkdir()
    (out / "history.json").write_text('{"format": 1, "entr')
    (out / "junit.xml").write_text("mine")
    answers += [SAME]
    assert "history.damaged-1.json" in nightly(out=out).result.notes[0]
    assert (out / "history.damaged-1.json").read_text() == '{"format": 1, "entr'
    assert (out / "junit.yours-1.xml").read_text() == "mine"


@pytest.mark.parametrize("name", ["history.json", "lossbisect-baselines.json"])
def test_a_newer_format_is_refused_and_left_alone(project, configure, night, name):
    configure()
    (project / name).write_text('{"format": 2}')
    done = night("--out", ".")
    assert (done.code, "Upgrade lossbisect" in done.stderr) == (2, True)
    assert (project / name).read_text() == '{"format": 2}'


def test_a_check_that_asks_for_exact_agreement_fails_on_rounding(answers, configure):
    rounding = Result("run", "found", changes=(Change(("toy",), "1.0", "1.1", kind="rounding"),))
    configure({"name": "a"}, {"name": "b", "exact": True}, {"name": "c", "atol": 1e-12})
    answers += [rounding] * 3
    assert [entry.state for entry in nightly().checks] == ["same", "new", "new"]


@pytest.mark.slow
def test_a_divergence_outlasts_its_release_and_not_an_edit(index, project, configure, night):
    configure()
    (project / "train.py").write_text("import steps")
    (project / "steps.py").write_text(TRAIN)
    index.history([1.0, 2.0])
    assert night().states == ["new"]
    for version, scale, state in (("1.2", 2.0, "known"), ("1.3", 3.0, "new")):
        index.projects["toy"].pop()
        index.release("toy", version, scaled(scale))
        assert night().states == [state]
    (project / "steps.py").write_text(TRAIN.replace("range(1, 6)", "range(1, 9)"))
    assert night().states == ["new"]


def test_a_night_that_is_cut_short_leaves_no_pass_behind(answers, project, configure):
    configure()
    answers += [SAME, KeyboardInterrupt()]
    out = nightly().out
    with pytest.raises(KeyboardInterrupt):
        nightly()
    assert json.loads((out / "result.json").read_text())["status"] == "inconclusive"
    assert 'errors="1"' in (out / "junit.xml").read_text()


@pytest.mark.slow
def test_a_release_for_another_python_does_not_hide_the_one_before(index, configure, night):
    configure()
    index.history([1.0, 2.0])
    index.release("toy", "1.2", scaled(2.0), requires_python=">=3.99")
    done = night()
    assert (done.code, done.answer["first_bad"]) == (1, "1.1")
    assert "toy: toy 1.2 wasn't checked, because it needs another Python." in done.result["notes"]

"""`run --repo`, on repositories that the tests make."""

import pytest

from repos import ToyRepo
from toys import CRASHES, scaled


@pytest.fixture
def repo(tmp_path, index):
    made = ToyRepo(tmp_path / "repo")
    made.set = lambda source, message="Change": made.commit(
        {made.module("__init__.py"): source if isinstance(source, str) else scaled(source)}, message
    )
    made.touch = lambda name: made.commit({made.module(f"{name}.py"): ""})
    made.start = made.set(1.0)
    return made


def test_goes_from_the_release_to_the_commit_past_a_tag_on_a_side_branch(index, repo, bisect_toy):
    repo.branch("release")
    repo.touch("backport")
    repo.release("1.0")
    repo.switch("main")
    repo.touch("a")
    repo.set(1.0 + 2e-16, "A decoy that only rounds differently")
    repo.commit({"README.md": "Docs"})
    guilty = repo.set(2.0, "Double the loss (#12)")
    repo.touch("b")
    repo.release("1.1")
    index.history([1.0, 2.0])
    before = repo.git("for-each-ref"), repo.git("status")
    done = bisect_toy("1.0", "1.1", "--repo", repo.path)
    assert done.boundaries == [("1.0", "1.1")]
    assert (done.answer["commit"], done.answer["commit_details"]["pull_request"]) == (guilty, 12)
    assert (repo.git("for-each-ref"), repo.git("status")) == before


def test_any_two_revisions_can_be_the_ends_and_the_parent_is_run(repo, bisect_toy):
    repo.touch("a")
    parent = repo.commit({"README.md": "Docs"})
    guilty = repo.set(2.0)
    later = repo.set(3.0)
    done = bisect_toy(repo.start[:8], "main", "--repo", repo.path)
    assert [change["commit"] for change in done.result["changes"]] == [guilty, later]
    assert done.answer["last_good"] == parent
    assert done.answer["functions"] == ["toy/__init__.py::loss"]
    assert list(done.out.glob(f"runs/{parent[:10]}*"))


def test_looks_inside_a_merge(repo, bisect_toy):
    repo.branch("feature")
    repo.touch("a")
    guilty = repo.set(2.0)
    repo.touch("b")
    repo.switch("main")
    repo.touch("c")
    repo.merge("feature")
    url = f"git+{repo.serve()}"
    assert (
        bisect_toy(f"{url}@{repo.start}", f"{url}@main", "--no-explain").answer["commit"] == guilty
    )


def test_commits_that_do_not_run_or_build_are_never_accused(repo, bisect_toy):
    crashing = repo.set(CRASHES)
    unbuilt = repo.commit({"backend.py": "raise SystemExit('no')"})
    repo.commit({**repo.build_files("0.1.0"), repo.module("__init__.py"): scaled(2.0)})
    done = bisect_toy(repo.start, "main", "--repo", repo.path, "--no-explain")
    assert (done.code, done.answer["commit"]) == (4, None)
    assert done.answer["untested"] == [crashing[:10], unbuilt[:10]]


def test_a_missing_tag_does_not_lose_the_release(index, repo, bisect_toy):
    index.history([1.0, 2.0])
    done = bisect_toy("1.0", "1.1", "--repo", repo.path, "--no-explain")
    assert (done.code, done.answer["commit"], "no tag for 1.0" in done.stdout) == (0, None, True)


@pytest.fixture
def scan_toy(cli):
    words = ("--package", "toy", "--probe", "train.py", "--no-explain")
    return lambda first, last, *more: cli("scan", "--from", first, "--to", last, *words, *more)


@pytest.mark.slow
def test_a_release_with_two_guilty_commits_still_starts_a_group(index, repo, bisect_toy):
    repo.release("1.1")
    guilty = [repo.set(2.0), repo.set(3.0)]
    repo.release("1.2")
    index.history([1.0, 1.0, 3.0, 3.0])
    result = bisect_toy("1.0", "1.3", "--repo", repo.path, "--no-explain").result
    assert [change["commit"] for change in result["changes"]] == guilty
    assert [entry["group"] for entry in result["timeline"]] == list("AABB")


@pytest.mark.slow
def test_scan_goes_on_from_each_release_to_its_commit(index, repo, scan_toy):
    repo.release("1.0")
    breaking = repo.set(2.0)
    repo.touch("a")
    repo.release("1.1")
    repo.touch("b")
    mending = repo.set(1.0)
    repo.release("1.2")
    index.history([1.0, 2.0, 1.0])
    done = scan_toy("1.0", "1.2", "--repo", repo.path)
    found = [(c["first_bad"], c["commit"], c["undone_in"]) for c in done.result["changes"]]
    assert (done.code, found) == (0, [("1.1", breaking, "1.2"), ("1.2", mending, None)])
    assert [entry["group"] for entry in done.result["timeline"]] == list("ABA")


@pytest.mark.slow
def test_scan_over_revisions_names_each_commit_even_inside_a_merge(repo, scan_toy):
    first = repo.set(2.0, "Double the loss (#12)")
    repo.branch("feature")
    second = repo.set(3.0)
    repo.touch("a")
    repo.switch("main")
    repo.touch("b")
    repo.merge("feature")
    result = scan_toy(repo.start, "main", "--repo", repo.path).result
    assert [change["commit"] for change in result["changes"]] == [first, second]
    assert result["changes"][0]["commit_details"]["pull_request"] == 12
    assert [entry["group"] for entry in result["timeline"]] == list("ABBC")


def test_scan_accuses_no_commit_behind_one_that_does_not_run(repo, scan_toy):
    repo.set(CRASHES)
    repo.set(2.0)
    done = scan_toy(repo.start, "main", "--repo", repo.path)
    assert (done.code, done.answer["commit"]) == (4, None)

import pytest

from lossbisect.cache import Cache
from lossbisect.candidates.repository.repository import Repository
from repos import ToyRepo


@pytest.fixture
def toy(tmp_path):
    return ToyRepo(tmp_path / "toy")


@pytest.fixture
def clone(toy, tmp_path):
    """Opens the toy repository, or another source, as a new invocation would."""
    return lambda source=toy.path, **more: Repository.open(
        str(source), Cache(tmp_path / "clones"), **more
    )


@pytest.fixture
def git_commands(tmp_path, monkeypatch):
    """Lists the git commands started so far, those that git starts itself included."""
    log = tmp_path / "trace"
    monkeypatch.setenv("GIT_TRACE", str(log))
    return lambda: [
        line.partition("built-in: git ")[2].split()[0]
        for line in (log.read_text() if log.exists() else "").splitlines()
        if "built-in: git " in line
    ]

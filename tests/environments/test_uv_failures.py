"""Which of uv's failures are facts about the packages."""

import sys

import pytest

from lossbisect.environments.uv import uv
from lossbisect.errors import SetupError, Untestable

JSON = "application/vnd.pypi.simple.v1+json"


@pytest.fixture
def failure(index, project):
    def install(requirement="toy==1.0"):
        with pytest.raises(SetupError) as caught:
            target = ("--python", sys.executable, "--target", project / "site")
            uv("pip", "install", "--only-binary=:all:", *target, requirement)
        return caught.value

    index.history([1.0])
    return install


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((200, JSON, b'{"fil'), "unexpected JSON"),
        ((200, "text/plain", b"Back soon"), "Content-Type"),
        ((401, "text/plain", b""), "401 Unauthorized"),
        ((403, "text/plain", b""), "403 Forbidden"),
        ((429, "text/plain", b""), "429"),
    ],
)
def test_a_bad_answer_from_the_index_is_named_and_blames_no_release(
    index, failure, monkeypatch, answer, said
):
    monkeypatch.setattr(index, "answer", lambda path: answer)
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url.replace("://", "://me:sesame@"))
    error = failure()
    assert (type(error), said in error.message, "sesame" in str(error)) == (SetupError, True, False)


@pytest.mark.parametrize(
    ("name", "value"),
    [("UV_CACHE_DIR", "train.py/cache"), ("UV_FIND_LINKS", "absent"), ("UV_LINK_MODE", "sideways")],
)
def test_a_setting_that_uv_cannot_use_blames_no_release(failure, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert type(failure()) is SetupError


@pytest.mark.parametrize("status", [403, 404])
def test_a_release_whose_wheel_is_refused_is_stepped_around(index, bisect_toy, monkeypatch, status):
    index.history([1.0, 1.0, 2.0])
    answer, refusal = index.answer, (status, "text/plain", b"")
    monkeypatch.setattr(index, "answer", lambda p: refusal if "toy-1.1-" in p else answer(p))
    done = bisect_toy("1.0", "1.2", "--no-explain")
    assert (done.code, done.boundaries) == (4, [("1.0", "1.2")])
    assert f"client error ({status} " in done.stdout + done.stderr


def test_a_git_host_that_is_down_blames_no_release(index, failure):
    index.failing_with = 503
    assert type(failure(f"toy @ git+{index.url}/toy.git")) is SetupError


def test_a_package_that_cannot_be_had_is_untestable(index, failure):
    index.release("needy", "1.0", "", ["toy>5"])
    index.release("linked", "1.0", "", [f"toy @ {index.url}/toy-1.0-py3-none-any.whl"])
    for requirement in ("toy==9", "needy==1.0", "linked==1.0"):
        assert type(failure(requirement)) is Untestable


def test_a_build_that_prints_an_error_of_its_own_is_untestable(index, project):
    (project / "backend.py").write_text("raise SystemExit('error: the compiler gave up')")
    system = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']"
    (project / "pyproject.toml").write_text(system)
    with pytest.raises(Untestable, match="the compiler gave up"):
        uv("build", "--wheel", "--python", sys.executable, "--out-dir", project / "dist", project)

"""Choosing by date when one of the indexes has no upload times to go by."""

import pytest

from toys import ToyIndex


@pytest.fixture
def private(index, project, monkeypatch):
    """toy and helper are dated. The newer `middle` of toy's day needs a private package."""
    served = ToyIndex(project / "private")
    monkeypatch.setenv("UV_INDEX", served.url)
    served.release("in-house-2-go", "1.0", "", day="2023-01-01")
    served.release("in-house-2-go", "2.0", "", day="2026-01-01")
    index.release("toy", "1.0", "", ["helper"])
    index.release("helper", "1.0", "", day="2023-01-01")
    index.release("helper", "2.0", "", day="2026-01-01")
    index.release("middle", "0.1", "", day="2020-01-01")
    index.release("middle", "1.0", "", ["in-house-2-go"], day="2023-01-01")
    yield served
    served.close()


def held(choosing):
    release = choosing.index.release("toy", "1.0")
    stack = choosing.for_release("toy", release)
    versions = stack.with_release("toy", release).environment().versions
    return versions["helper"], versions.get("in-house-2-go"), stack.describe()


@pytest.mark.parametrize("wanted", ["in-house-2-go", "in-house-2-go==2.0", "middle", "middle==1.0"])
def test_a_package_without_upload_times_leaves_the_others_dated(private, chooser, wanted):
    private.gives_upload_times = False
    helper, in_house, described = held(chooser(wanted))
    assert (helper, in_house) == ("1.0", "2.0")
    noted = "(for lack of upload times, the newest in-house-2-go)" in described
    assert noted == (wanted != "in-house-2-go==2.0")


@pytest.mark.parametrize("wanted", ["in-house-2-go", "middle"])
def test_an_index_can_be_exempt_from_dates(private, project, chooser, monkeypatch, wanted):
    assert held(chooser(wanted))[:2] == ("1.0", "1.0")
    (project / "uv.toml").write_text(f"[[index]]\nurl = '{private.url}'\nexclude-newer = false")
    monkeypatch.setenv("UV_CONFIG_FILE", "uv.toml")
    monkeypatch.delenv("UV_INDEX")
    assert held(chooser(wanted))[:2] == ("1.0", "2.0")


def test_a_stack_without_any_date_says_so(index, private, chooser):
    index.gives_upload_times = False
    helper, _, described = held(chooser())
    assert (helper, "no upload date could be applied" in described) == ("2.0", True)

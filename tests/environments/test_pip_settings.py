"""When only pip is told of the mirror. No test here lets anything reach the default index."""

import sys

import pypi_simple
import pytest

from lossbisect.cache import Cache
from lossbisect.candidates.index import Index
from lossbisect.candidates.sources import read_sources
from lossbisect.environments.uv import uv
from lossbisect.errors import LossbisectError

MIRROR = "https://mirror.example/index"


@pytest.fixture
def hint(index, project, monkeypatch):
    """The hint of a failed listing, with the empty toy index as uv's default one."""
    for name in ("UV_DEFAULT_INDEX", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_CONFIG_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project))
    monkeypatch.setattr(pypi_simple, "PYPI_SIMPLE_ENDPOINT", index.url)

    def fail():
        with pytest.raises(LossbisectError) as caught:
            Index(read_sources(), Cache()).releases("toy")
        return caught.value.hint

    return fail


@pytest.mark.parametrize("status", [None, 403, 503])
def test_a_failed_listing_names_the_variable_to_set(index, hint, monkeypatch, status):
    index.failing_with = status
    monkeypatch.setenv("PIP_INDEX_URL", MIRROR.replace("://", "://me:sesame@"))
    assert f"Set UV_DEFAULT_INDEX='{MIRROR}', with its login." in hint()
    assert hint().startswith("PIP_INDEX_URL names")


@pytest.mark.parametrize("text", ["[global]\nindex-url =", "[install]\nindex_url:"])
def test_pips_file_is_named(project, hint, text):
    (project / "pip").mkdir()
    (project / "pip/pip.conf").write_text(f"{text} {MIRROR}")
    assert hint().startswith(f"{project}/pip/pip.conf names")
    assert f"UV_DEFAULT_INDEX='{MIRROR}'" in hint()


def test_an_extra_index_is_named_until_uv_has_it(index, hint, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.url}/")
    assert f"UV_INDEX='{index.url}/'" in hint()
    monkeypatch.setenv("UV_INDEX", index.url)
    assert "pip" not in hint()


def test_a_failed_install_names_the_variable_too(project, hint, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", MIRROR)
    monkeypatch.setenv("UV_OFFLINE", "1")
    with pytest.raises(LossbisectError, match="UV_DEFAULT_INDEX="):
        uv("pip", "install", "--python", sys.executable, "--target", project / "site", "toy")

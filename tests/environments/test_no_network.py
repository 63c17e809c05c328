"""What was resolved with a network stands when there is none."""

from dataclasses import replace

import pytest

from lossbisect.cache import Cache
from lossbisect.candidates.index import Index, UnknownPackage
from lossbisect.candidates.sources import read_sources
from lossbisect.environments.pythons import own_python
from lossbisect.environments.resolve import Recipe
from lossbisect.environments.uv import Unreachable
from lossbisect.errors import Untestable


def test_a_recipe_that_had_no_solution_has_none_offline(index, chooser, tmp_path, monkeypatch):
    index.release("toy", "1", "")
    resolver = chooser().resolver
    known, unknown = (Recipe(own_python(), (f"toy=={version}",)) for version in "23")
    with pytest.raises(Untestable):
        resolver.resolve(known)
    index.close()
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "empty"))
    with pytest.raises(Untestable, match="toy==2"):
        resolver.resolve(known)
    with pytest.raises(Unreachable):
        resolver.resolve(unknown)


def test_an_index_that_lacked_a_package_still_lacks_it_offline(index, tmp_path):
    cache, sources = Cache(), read_sources()
    folder = replace(sources, indexes=(tmp_path.as_uri(),), offline=True)
    for asked in (sources, replace(sources, offline=True), folder):
        with pytest.raises(UnknownPackage, match="no package named toy"):
            Index(asked, cache).releases("toy")

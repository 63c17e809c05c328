"""A local wheel or sdist can be rebuilt under the same name."""

import os

import pytest

from repos import write_sdist
from toys import write_wheel


@pytest.mark.parametrize("kind", ["wheel", "sdist", "address"])
def test_a_rebuilt_file_is_installed_anew(kind, project, chooser, printed, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    if kind != "address":
        monkeypatch.setenv("UV_FIND_LINKS", str(project))
    for value in "12":
        if kind == "sdist":
            file = write_sdist(project, "toy", "1.0", {"src/toy/__init__.py": f"A = {value}"})
        else:
            file = write_wheel(project, "toy", "1.0", f"A = {value}")
        os.utime(file, (1e9, 1e9))
        wanted = f"toy @ {file.as_uri()}" if kind == "address" else "toy==1.0"
        stack = chooser(build=("toy",) * (kind == "sdist")).for_requirements([wanted], None)
        assert printed(stack.environment(), "import toy; print(toy.A)") == value

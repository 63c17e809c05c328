"""The recorder and the built-in probes, as the environments under test get them."""

import compileall
import functools
import shutil
from pathlib import Path
from py_compile import PycInvalidationMode

import lossbisect_probes
from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.runs import inputs

_PROBES = Path(lossbisect_probes.__file__).parent


@functools.cache
def probes_identity() -> str:
    files = sorted(f for f in _PROBES.rglob("*") if f.is_file() and "__pycache__" not in f.parts)
    return storage.digest([(f.relative_to(_PROBES), inputs.signature(str(f))) for f in files])


def cached_probes(cache: Cache) -> Path:
    """A folder that holds that package alone, so that a probe sees none of our own dependencies."""

    def copy(entry: Path) -> None:
        shutil.copytree(_PROBES, entry / _PROBES.name, ignore=shutil.ignore_patterns("__pycache__"))
        # Runs write no bytecode, so each would compile the recorder again.
        recorder = entry / _PROBES.name / "recorder"
        compileall.compile_dir(
            recorder, quiet=2, invalidation_mode=PycInvalidationMode.CHECKED_HASH
        )

    return cache.ensure("probes", probes_identity(), copy)


def builtin_script(probes: Path, name: str) -> Path:
    return probes / _PROBES.name / "builtin" / f"{name.replace('-', '_')}.py"

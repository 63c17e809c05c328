"""The recorder and the built-in probes, as the environments under test get them."""

import compileall
import functools
import re
from pathlib import Path
from py_compile import PycInvalidationMode

import lossbisect_probes
from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.runs import inputs

_PROBES = Path(lossbisect_probes.__file__).parent


def _files() -> list[Path]:
    return sorted(f for f in _PROBES.rglob("*") if f.is_file() and "__pycache__" not in f.parts)


@functools.cache
def probes_identity() -> str:
    return storage.digest([(f.relative_to(_PROBES), inputs.signature(str(f))) for f in _files()])


def cached_probes(cache: Cache) -> Path:
    """A folder that holds that package alone, so that a probe sees none of our own dependencies."""

    def copy(entry: Path) -> None:
        # Not copytree, whose error wouldn't tell that the disk is full.
        for file in _files():
            copied = entry / file.relative_to(_PROBES.parent)
            copied.parent.mkdir(parents=True, exist_ok=True)
            copied.write_bytes(file.read_bytes())
        # Runs write no bytecode, so each would compile the recorder again.
        compileall.compile_dir(
            entry,
            quiet=2,
            rx=re.compile(rf"/{_PROBES.name}/builtin/"),
            invalidation_mode=PycInvalidationMode.CHECKED_HASH,
        )

    return cache.ensure("probes", probes_identity(), copy)


def builtin_script(probes: Path, name: str) -> Path:
    return probes / _PROBES.name / "builtin" / f"{name.replace('-', '_')}.py"

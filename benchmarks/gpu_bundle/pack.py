"""Pack the libraries and the releases that the GPU checks need, as tightly as 60 MB asks.

pack.py ARCHIVE
"""

import lzma
import subprocess
import sys
import tarfile
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).parents[2]
PYTHON = "3.12"
# The candidates, and what they need that a Python with transformers 5 lacks.
WHEELS = (
    "transformers==4.37.2",
    "transformers==4.38.2",
    "transformers==4.39.0",
    "tokenizers==0.15.2",
    "huggingface_hub==0.36.2",
    "requests==2.32.5",
    "charset_normalizer==3.4.4",
    "urllib3==2.5.0",
)
# lossbisect imports only scipy.special, which needs none of these.
_SCIPY = "fft integrate interpolate io ndimage optimize signal sparse spatial stats"
LEFT_OUT = (
    "site/numpy*",  # The machine has its own.
    "site/*/tests/*",
    "site/*.c",
    "site/*avif*",
    "site/fontTools/*.so",  # Each is a faster copy of a Python module.
    *(f"site/scipy/{name}/*" for name in _SCIPY.split()),
)
# Nearly as tight as the default, in a third of the time.
FILTERS = (
    {"id": lzma.FILTER_X86},
    {"id": lzma.FILTER_LZMA2, "preset": 3, "dict_size": 2**24, "depth": 16},
)


def install(folder: Path, *wanted: str | Path) -> None:
    machine = (f"--python-version={PYTHON}", "--python-platform=x86_64-manylinux_2_28")
    uv = (find_uv_bin(), "--quiet", "pip", "install", "--python", sys.executable, *machine)
    where = ("--only-binary=:all:", "--link-mode=copy", "--target", folder)
    subprocess.run([*uv, *where, *wanted], check=True)


def pack(folder: Path, archive: Path) -> None:
    """Each release's copy of a file goes beside the others', which then cost almost nothing."""
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    kept = [path for path in paths if not any(fnmatch(str(path), out) for out in LEFT_OUT)]
    draft = archive.with_suffix(".part")
    with lzma.open(draft, "wb", filters=FILTERS) as xz, tarfile.open(mode="w", fileobj=xz) as tar:
        for path in sorted(kept, key=lambda path: (path.parts[0], path.parts[2:], path)):
            tar.add(folder / path, str(path))
    draft.replace(archive)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        install(Path(scratch, "site"), "--requirements", ROOT / "pyproject.toml")
        # Left unpacked, since a wheel's compressed files wouldn't compress again.
        for pin in WHEELS:
            install(Path(scratch, "wheels", pin.replace("==", "-")), "--no-deps", pin)
        pack(Path(scratch), Path(sys.argv[1]))

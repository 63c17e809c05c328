"""Time the git side of a commit search on a generated history as long as transformers'.

python benchmarks/long_history.py [--commits 21000] [--size 1100]
"""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from uv import find_uv_bin

from lossbisect.cache import Cache
from lossbisect.candidates.history import changed_files, path_between
from lossbisect.candidates.repository.repository import Repository
from lossbisect.environments.commits.layers import CommitLayers

MODELS, MODULES_EACH, MODULE_BYTES = 400, 5, 16_000
PYPROJECT = b"""[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "big"
version = "1.0"
"""


def history(commits: int, megabytes: int) -> Iterator[bytes]:
    """A fast-import stream. Two commits in three edit a module; all replace an image."""
    dice = random.Random(0)
    names = ["__init__", *(f"part_{n}" for n in range(1, MODULES_EACH))]
    modules = [f"src/big/model_{n}/{name}.py" for n in range(MODELS) for name in names]

    def code() -> bytes:
        return b'X = "%s"\n' % dice.randbytes(40).hex().encode() * (MODULE_BYTES // 87)

    for number in range(commits):
        # Random bytes don't compress, so they set the size of the history.
        files = {f"docs/{number % 200}.png": dice.randbytes(megabytes * 10**6 // commits)}
        if number == 0:
            files |= {"pyproject.toml": PYPROJECT, "src/big/__init__.py": b""}
            files |= {module: code() for module in modules}
        elif number % 3:
            files[dice.choice(modules)] = code()
        subject = f"Change (#{number})"
        yield (
            f"commit refs/heads/main\ncommitter A <a@example.com> {10**9 + number} +0000\n"
            f"data {len(subject)}\n{subject}\n"
        ).encode()
        for path, content in files.items():
            yield b"M 100644 inline %s\ndata %d\n%s\n" % (path.encode(), len(content), content)


def generate(folder: Path, commits: int, megabytes: int) -> None:
    subprocess.run(["git", "init", "--quiet", "--bare", "-b", "main", folder], check=True)
    subprocess.run(["git", "-C", folder, "config", "uploadpack.allowFilter", "true"], check=True)
    # Images are stored as they are, which spares the generator a vain search for deltas.
    options = ["--quiet", f"--big-file-threshold={MODULE_BYTES * 2}"]
    command = ["git", "-C", str(folder), "-c", "pack.compression=1", "fast-import", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as importer:
        assert importer.stdin
        importer.stdin.writelines(history(commits, megabytes))
    if importer.returncode:
        sys.exit("git fast-import failed.")


def build_wheel(source: Path, out: Path) -> Path:
    options = ["--quiet", "--wheel", "--python", sys.executable, "--out-dir", str(out)]
    subprocess.run([find_uv_bin(), "build", *options, source], check=True)
    return next(out.glob("*.whl"))


def megabytes_in(folder: Path) -> float:
    """Disk use, counting hard links once."""
    blocks = {status.st_ino: status.st_blocks for status in map(Path.lstat, folder.rglob("*"))}
    return sum(blocks.values()) * 512 / 10**6


@contextlib.contextmanager
def measured(label: str, folder: Path) -> Iterator[None]:
    before, start = megabytes_in(folder), time.perf_counter()
    yield
    seconds = time.perf_counter() - start
    print(f"| {label} | {seconds:.2f} | {megabytes_in(folder) - before:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=21_000)
    parser.add_argument("--size", type=int, default=1100, help="of the history's blobs, in MB")
    options = parser.parse_args()
    if options.commits < 10 or options.size < 0:
        parser.error("give at least 10 commits, and a size that isn't negative")
    with tempfile.TemporaryDirectory() as scratch:
        server, cache = Path(scratch, "big.git"), Path(scratch, "cache")
        print("| Step | Seconds | MB added |\n|---|---|---|")
        with measured(f"Generate {options.commits} commits", server):
            generate(server, options.commits, options.size)
        with measured("Clone", cache):
            repo = Repository.open(server.as_uri(), Cache(cache))
        with measured("path_between, over all of them", cache):
            path = path_between(repo, f"main~{options.commits - 1}", "main")
        with measured("changed_files, over all of them", cache):
            changed = changed_files(repo, path)
        layers = CommitLayers(repo, "big", Cache(cache), "", build_wheel)
        middle = len(path) // 2
        for label, commit in {
            f"Lay the first commit ({MODELS * MODULES_EACH} modules, a real build)": path[0],
            "Lay a far commit (nearly every module differs)": path[middle],
            "Lay one up to 200 commits on": path[min(middle + 200, len(path) - 1)],
            "Lay a neighbour": path[middle + 1],
            "Lay it again": path[middle + 1],
        }.items():
            with measured(label, cache):
                layers.lay(commit)
        with measured("can_matter, over all of them", cache):
            kept = sum(map(layers.can_matter, changed.values()))
        print(f"\n{kept} of {len(changed)} commits can change what is installed.")


if __name__ == "__main__":
    main()

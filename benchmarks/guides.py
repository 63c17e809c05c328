"""Run the commands in the guides, and check that they print what the guides show.

python benchmarks/guides.py [NAME ...] [--peft CLONE] [--out DIR]

Each guide starts in a fresh copy of cases/. In a `console` block, a line that starts with `$ ` is a
command, and the lines up to the next are its output. There, `...` stands for anything, line breaks
don't count, and neither do the values of numbers, since those differ between machines. Versions do.
The guide on reporting needs a clone of huggingface/peft, and is passed over without one.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1].resolve()
_BLOCK = re.compile(r"^```console\n(.*?)^```", re.M | re.S)
# A command goes on after a backslash, and to the end of a here-document.
_COMMAND = re.compile(r"^\$ (.*<<END\n(?s:.*?)^END$|(?:.*\\\n)*.*)\n", re.M)
_NUMBER = re.compile(r"(?<![\w.])-?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?(?!\.?\w)")


def examples(page: str) -> Iterator[tuple[str, str]]:
    for block in _BLOCK.findall(page):
        parts = _COMMAND.split(block)[1:]
        yield from zip(parts[::2], parts[1::2], strict=True)


def first_missing(shown: str, printed: str) -> str | None:
    def plain(text: str) -> str:
        return " ".join(_NUMBER.sub("#", text).split())

    rest = plain(printed)
    for piece in filter(None, map(plain, shown.split("..."))):
        _, found, rest = rest.partition(piece)
        if not found:
            return piece
    return None


def follow(guide: Path, folder: Path, out: Path) -> bool:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for number, (command, shown) in enumerate(examples(guide.read_text()), 1):
        done = subprocess.run(
            command, shell=True, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True
        )
        log = out / f"{guide.stem}-{number}.txt"
        log.write_bytes(done.stdout)
        log.with_suffix(".log").write_bytes(done.stderr)
        # Exit 1 is a nightly check's answer, so the output decides wherever some is shown.
        if missing := first_missing(shown, done.stdout.decode()):
            print(f"{guide.name}: {log} lacks: {missing}", flush=True)
            return False
        if done.returncode > bool(shown):
            print(f"{guide.name}: exit {done.returncode} from: {command}", flush=True)
            return False
    print(f"{guide.name}: as shown", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peft", type=Path, help="a clone of huggingface/peft")
    parser.add_argument("--out", type=Path, default=Path("results/guides"))
    arguments = parser.parse_args()
    guides = {page.stem: page for page in sorted(ROOT.glob("docs/guides/*.md"))}
    if unknown := set(arguments.names) - set(guides):
        parser.error(f"no such guide: {', '.join(sorted(unknown))}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    passed = []
    for guide in map(guides.__getitem__, arguments.names or guides):
        if "../peft" in guide.read_text() and not arguments.peft:
            print(f"{guide.name}: not run, for want of --peft")
            continue
        with tempfile.TemporaryDirectory() as name:
            folder = shutil.copytree(ROOT / "benchmarks/cases", Path(name, "project"))
            if arguments.peft:
                Path(name, "peft").symlink_to(arguments.peft.resolve())
            passed.append(follow(guide, folder, arguments.out))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

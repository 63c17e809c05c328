"""Run the commands that the manual shows, and write what they print into its pages.

python benchmarks/guides.py [NAME ...] [--out DIR]

NAME is a page without its folder and `.md`. Each page starts in a fresh copy of cases/. In a
`console` block, a line that starts with `$ ` is a command, and the lines up to the next are its
output. A command with no output stays so. Output that ends in a line `...` keeps its number of
paragraphs.
"""

import argparse
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parents[1].resolve()
WIDTH = 100
_BLOCK = re.compile(r"(?<=^```console\n).*?(?=^```)", re.M | re.S)
# A command goes on after a backslash, and to the end of a here-document.
_COMMAND = re.compile(r"^\$ (.*<<END\n(?s:.*?)^END$|(?:.*\\\n)*.*)\n", re.M)


class CommandFailed(Exception):
    pass


def excerpt(printed: str, shown: str) -> str:
    """As much of what was printed as the page shows now."""
    if not shown:
        return ""
    paragraphs = printed.strip("\n").split("\n\n")
    wanted = len(shown.split("\n\n"))
    if shown.splitlines()[-1] == "..." and wanted < len(paragraphs):
        printed = "\n\n".join(paragraphs[:wanted]) + "\n..."
    return "".join(f"{_wrapped(line)}\n" for line in printed.strip("\n").splitlines())


def _wrapped(line: str) -> str:
    indent = " " * (len(line) - len(line.lstrip(" -")))
    return textwrap.fill(
        line, WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def with_real_output(page: str, run: Callable[[str], str]) -> str:
    def rewritten(block: re.Match[str]) -> str:
        parts = _COMMAND.split(block[0])[1:]
        return "".join(
            f"$ {command}\n{excerpt(run(command), shown)}"
            for command, shown in zip(parts[::2], parts[1::2], strict=True)
        )

    return _BLOCK.sub(rewritten, page)


def follow(page: Path, folder: Path, out: Path) -> None:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PATH": path, "COLUMNS": str(WIDTH)}
    numbers = itertools.count(1)

    def run(command: str) -> str:
        log = out / f"{page.stem}-{next(numbers)}.log"
        with log.open("w") as progress:
            done = subprocess.run(
                command,
                shell=True,
                cwd=folder,
                env=variables,
                stdout=subprocess.PIPE,
                stderr=progress,
            )
        log.with_suffix(".txt").write_bytes(done.stdout)
        # 1 and 3 are answers too: a check diverged, or the ends agree.
        if done.returncode and not (done.returncode in (1, 3) and done.stdout):
            raise CommandFailed(f"exit {done.returncode}, see {log}, from: {command}")
        return done.stdout.decode().replace(f"{folder}/", "")

    page.write_text(with_real_output(page.read_text(), run))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("results/guides"), help="for the logs")
    arguments = parser.parse_args()
    manual = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    pages = {page.stem: page for page in manual if _BLOCK.search(page.read_text())}
    if unknown := set(arguments.names) - set(pages):
        parser.error(f"no such page with output: {', '.join(sorted(unknown))}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    failed = False
    with tempfile.TemporaryDirectory() as name:
        # One path for all pages, so that they share their stored runs.
        folder = Path(name, "project")
        for page in map(pages.__getitem__, arguments.names or pages):
            shutil.copytree(ROOT / "benchmarks/cases", folder)
            try:
                follow(page, folder, arguments.out)
                print(f"{page.name}: written", flush=True)
            except CommandFailed as error:
                print(f"{page.name}: left as it was: {error}", flush=True)
                failed = True
            shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

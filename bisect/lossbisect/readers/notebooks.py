"""A Jupyter notebook, as a script and the packages that it installs. Nothing in it is run."""

import json
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.readers.magics import Translator
from lossbisect.readers.pins import EnvironmentFile, Pins
from lossbisect.readers.text import read_text

MAX_NOTEBOOK_BYTES = 256 << 20
_FUTURE = re.compile(r"^from __future__ import [\w, ]+", re.MULTILINE)
_PIP_FROM_PYTHON = re.compile(r"""(?m)^[^#\n]*(?:system|subprocess|main)\b.*pip\W{1,6}install\b""")


@dataclass(frozen=True)
class Notebook:
    # A script for Python 3.9 or later. It installs nothing, and needs no IPython.
    source: str
    # What its `pip install` lines ask for. Its notes say what isn't run or installed, and why.
    installs: EnvironmentFile

    @property
    def requirements(self) -> tuple[str, ...]:
        return self.installs.requirements

    @property
    def notes(self) -> tuple[str, ...]:
        return self.installs.notes


def read_notebook(path: Path) -> Notebook:
    pins = Pins()
    translator, parts = Translator(path, pins), []
    for number, source in _code_cells(path).items():
        code = translator.cell(source)
        if _PIP_FROM_PYTHON.search(code):
            raise UsageError(
                f"{path}, cell {number}: it calls pip from Python, which would replace the "
                "packages under test.",
                "Write the call as `%pip install NAME`, or give the packages with --with.",
            )
        parts.append(f"# Cell {number}\n{code}\n")
    body = "\n".join(parts)
    # Any cell may have these, and a script only at its top.
    futures = "".join(f"{line}\n" for line in dict.fromkeys(_FUTURE.findall(body)))
    prelude = files(__package__).joinpath("notebook_prelude.txt").read_text("utf-8")
    if "matplotlib" in body:
        # On a desktop, `show()` would wait for its window to be closed.
        prelude += '\n\n_nb_os.environ["MPLBACKEND"] = "Agg"\n'
    script = f"{futures}{prelude}\n\n{_FUTURE.sub('pass', body)}"
    return Notebook(script, pins.gathered())


def _code_cells(path: Path) -> dict[int, str]:
    """By their place among all the cells."""
    text = read_text(path, MAX_NOTEBOOK_BYTES)
    try:
        notebook = json.loads(text)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language") or "python"
        is_python = language.lower().startswith("python")
        for cell in notebook["cells"]:
            if cell["cell_type"] not in ("code", "markdown", "raw"):
                raise ValueError(f"a cell has the type {cell['cell_type']!r}")
        cells = {
            number: "".join(cell["source"]).replace("\r\n", "\n")
            for number, cell in enumerate(notebook["cells"], 1)
            if cell["cell_type"] == "code"
            and "skip-execution" not in cell.get("metadata", {}).get("tags", ())
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(
            f"{path} is not a notebook in Jupyter's format 4: {cause}.",
            "Open it in Jupyter and save it again. From a web page, download the raw file.",
        ) from error
    if not is_python:
        raise UsageError(f"{path} is a notebook in {language}.", "Give one in Python.")
    if not any(source.strip() for source in cells.values()):
        raise UsageError(f"{path} has no code to run.", "Check that it was saved with its cells.")
    return cells

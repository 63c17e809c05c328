"""The probe: a built-in one, a user's script or a whole command, and what it needs installed."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import tomli
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from lossbisect.errors import UsageError
from lossbisect.readers.notebooks import Notebook, read_notebook
from lossbisect.readers.pyproject import parse_pyproject
from lossbisect.readers.python import parse
from lossbisect.runs.advice import WELL_KNOWN

BUILT_IN = ("reward-model", "gradients", "logits")
MAX_SCRIPT_BYTES = 10_000_000
_HEADER = re.compile(r"^# /// script\s*\n((?:#(?: .*)?\r?\n)+?)# ///\s*$", re.MULTILINE)


@dataclass(frozen=True)
class Probe:
    kind: Literal["built-in", "script", "command"]
    # A built-in probe's name, a script's absolute path, or a shell command.
    target: str
    arguments: tuple[str, ...] = ()
    # The folder that its relative paths start from.
    folder: Path = field(default_factory=Path.cwd)
    variables: dict[str, str] = field(default_factory=dict)
    max_steps: int | None = None
    timeout: float | None = None
    # The folders of the user's own packages, which are installed in every environment.
    project: tuple[Path, ...] = ()
    # Whether every run asks for repeatable kernels.
    deterministic: bool = False
    # Whether runs may write to the hub, to trackers and to other servers.
    allow_uploads: bool = False

    @classmethod
    def named(
        cls,
        probe: str | None,
        command: str | None = None,
        arguments: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
        max_steps: int | None = None,
        timeout: float | None = None,
        folder: Path | None = None,
    ) -> Probe:
        folder = (folder or Path.cwd()).resolve()
        rest = (tuple(arguments), folder, dict(variables or {}), max_steps, timeout)
        if command is not None:
            if probe is not None:
                raise UsageError("--probe and --cmd both name the probe.", "Give one of them.")
            try:
                if not shlex.split(command):
                    raise ValueError("it is empty")
            except ValueError as error:
                raise UsageError(f"--cmd is no shell command: {error}.") from error
            return cls("command", command, *rest)
        name = probe or BUILT_IN[0]
        if name in BUILT_IN:
            return cls("built-in", name, *rest)
        script = Path(os.path.abspath(folder / os.path.expanduser(name)))
        if not os.path.isfile(script):
            raise UsageError(
                f"The probe {name!r} is neither a file nor a built-in probe.",
                f"Give a script's path or one of {', '.join(BUILT_IN)}. For a command, use --cmd.",
            )
        found = cls("script", str(script), *rest)
        # As in Jupyter, a notebook's paths start from its own folder.
        return replace(found, folder=script.parent.resolve()) if found.notebook else found

    @property
    def notebook(self) -> Notebook | None:
        is_notebook = self.kind == "script" and self.target.lower().endswith(".ipynb")
        return read_notebook(Path(self.target)) if is_notebook else None

    @property
    def mentions(self) -> set[str]:
        """The modules that its scripts import, and the programs and modules in its command."""
        words = {os.path.basename(word).partition(".")[0] for word in self.words}
        return {*words, *(name for tree in self._trees() for name in _imports(tree))}

    @property
    def words(self) -> list[str]:
        start = shlex.split(self.target) if self.kind == "command" else [self.target]
        return [*start, *self.arguments]

    @property
    def folders(self) -> list[Path]:
        """Its own folder, and those that its command changes to."""
        folders = [self.folder]
        for before, word in pairwise(self.words):
            if before.lstrip("(") in ("cd", "pushd", "--directory", "--project"):
                place = folders[-1] / os.path.expanduser(re.split("[;&]", word)[0])
                folders += [place.resolve()] if os.path.isdir(place) else []
        return folders

    @property
    def scripts(self) -> list[Path]:
        """The Python files that the probe is started with."""
        if self.kind != "command":
            return [Path(self.target)] if self.kind == "script" else []
        words = shlex.split(self.target)
        modules = [b.replace(".", "/") + ".py" for a, b in pairwise(words) if a == "-m"]
        files = [word for word in (*words, *modules) if word.endswith(".py")]
        named = (folder / file for folder in reversed(self.folders) for file in files)
        return [path for path in named if os.path.isfile(path)]

    def strings(self, extra: Sequence[str] = ()) -> list[str]:
        """Its arguments, and the strings in its scripts."""
        words = [part for word in (*self.words, *extra) for part in {word, word.split("=")[-1]}]
        for tree in self._trees():
            strings = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
            words += [text for text in strings if isinstance(text, str) and len(text) < 1000]
        return words

    def named_paths(self, extra: Sequence[str] = ()) -> list[Path]:
        """Files named in its arguments and strings. Compiled code may read them unobserved."""
        words = self.strings(extra)
        paths = (os.path.abspath(self.folder / word) for word in words if "\0" not in word)
        return sorted({Path(path) for path in paths if os.path.isfile(path)})

    def needs(self) -> tuple[tuple[str, ...], str]:
        """Its requirements and Python versions: the PEP 723 header, else read off its imports."""
        if self.kind == "built-in":
            return ("torch", "transformers", "accelerate", "numpy"), ""
        for script in self.scripts:
            if header := _HEADER.search(_source(script)):
                return _read_header(script, header[1])
        imported: set[str] = set()
        for tree in self._trees():
            imported |= set(_imports(tree))
            named = {getattr(n, k, None) for n in ast.walk(tree) for k in ("id", "attr", "arg")}
            if "transformers" in imported and named & {"Trainer", "Seq2SeqTrainer", "device_map"}:
                imported.add("accelerate")
        launcher = os.path.basename(self.words[0]) if self.kind == "command" else ""
        imported.add({"torchrun": "torch"}.get(launcher, launcher))
        local = {name for name in imported for s in self.scripts if _local(s.parent, name)}
        found = {WELL_KNOWN[name] for name in imported - local if name in WELL_KNOWN}
        if found & {"transformers", "accelerate", "peft", "optimum", "torch"}:
            found |= {"torch", "numpy"}
        return tuple(sorted(found)), ""

    def _trees(self) -> Iterator[ast.AST]:
        """The scripts, and the modules beside them that they import."""
        pending = list(self.scripts)
        seen = set(pending)
        while pending:
            file = pending.pop()
            with contextlib.suppress(SyntaxError, ValueError, RecursionError):
                tree = parse(_source(file))
                yield tree
                for name in _imports(tree):
                    fresh = set(_local(self.scripts[0].parent, name)) - seen
                    seen |= fresh
                    pending += fresh


def header_of(script: Path) -> dict[str, Any]:
    """The script's PEP 723 header, which may have a project's `[tool.uv]` tables."""
    header = _HEADER.search(_source(script))
    return parse_pyproject(re.sub(r"(?m)^# ?", "", header[1]), script) if header else {}


def _source(script: Path) -> str:
    if script.suffix.lower() == ".ipynb":
        return read_notebook(script).source
    if script.stat().st_size > MAX_SCRIPT_BYTES:
        raise UsageError(f"{script} is over 10 MB, too large to be a script.")
    return script.read_text(encoding="utf-8-sig", errors="replace")


def _local(folder: Path, name: str) -> list[Path]:
    if not name:
        return []
    if (folder / name / "__init__.py").is_file():
        return sorted((folder / name).glob("**/*.py"))[:200]
    return [folder / f"{name}.py"] if (folder / f"{name}.py").is_file() else []


def _imports(tree: ast.AST) -> Iterator[str]:
    pending = [tree]  # A long expression is too deep for recursion.
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
        elif not (isinstance(node, ast.Try) and node.handlers):  # What is tried is optional.
            pending += ast.iter_child_nodes(node)


def _read_header(script: Path, comment: str) -> tuple[tuple[str, ...], str]:
    try:
        table = tomli.loads("\n".join(line[2:] for line in comment.splitlines()))
        requirements = tuple(str(Requirement(text)) for text in table.get("dependencies", []))
        return requirements, str(SpecifierSet(table.get("requires-python", "")))
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"The `# /// script` header of {script.name} can't be read: {error}",
            "It must be TOML, with `dependencies` as a list of requirements.",
        ) from error

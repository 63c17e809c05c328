"""What the probe, --with, --with-file, --python and --base ask of every environment."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidName, canonicalize_name

from lossbisect.commands.nearby import state_addresses, state_nearby
from lossbisect.commands.options import Options
from lossbisect.environments import project
from lossbisect.environments.build import Builder
from lossbisect.environments.pythons import Python, base_python, find_python, own_python
from lossbisect.environments.resolve import name_of
from lossbisect.environments.stack import Requested
from lossbisect.environments.stated import applying, for_this_machine, pinned
from lossbisect.errors import LossbisectError, UsageError
from lossbisect.readers.environments import EnvironmentFile, read_environment
from lossbisect.readers.pyproject import name_in
from lossbisect.runs.advice import WELL_KNOWN
from lossbisect.runs.machine import Gpu, this_machine
from lossbisect.runs.probe import Probe

Note = Callable[[str], None]


def read_requested(options: Options, probe: Probe, builder: Builder, note: Note) -> Requested:
    if options.python and options.base:
        raise UsageError("--python and --base both choose the interpreter.", "Give one of them.")
    python = base_python(options.base) if options.base else None
    python = find_python(options.python) if options.python else python
    needs, requires_python = probe.needs()
    own = tuple(map(name_in, probe.project))
    builder.index.checkouts = {package_name(options.package), *own, *WELL_KNOWN.values()}
    state_nearby(probe, builder.index, options.invocation)
    layers: list[Sequence[str]] = [[builder.index.addressed(text) for text in needs]]
    files = []
    for path in options.requirement_files:
        file = read_environment(path)
        if python is None and file.python:
            with contextlib.suppress(LossbisectError):
                python = find_python(file.python)
        files.append((path.name, file))
    for _, file in files:
        builder.index.state(file.sources)
    for name, file in files:
        gpu = _gpu_here(options) if file.alternatives or file.builds else None
        file = for_this_machine(file, python or own_python(), gpu, builder.index)
        for text in file.notes:
            note(f"{name}: {text}")
        layers.append(file.requirements)
        state_addresses(file.requirements, builder.index)
    declared = _declared(probe, builder, python or own_python(), note)
    state_addresses(declared, builder.index)
    asked = [_requirement(text) for text in options.requirements]
    # A --base may hold a local build that no index has.
    layers.append(asked if python and python.packages else _served(asked, python, builder, note))
    # A later source replaces what an earlier one said of a package.
    by_name: dict[str, list[str]] = {}
    for layer in layers:
        applied = applying(layer, python or own_python())
        names = dict.fromkeys(map(name_of, applied))
        by_name.update({name: [r for r in applied if name_of(r) == name] for name in names})
    requirements = tuple(text for texts in by_name.values() for text in texts)
    declared = applying(list(map(builder.index.addressed, declared)), python or own_python())
    for text in (*requirements, *declared):
        if version := pinned(text):
            builder.index.name(name_of(text), version)
    if probe.project and not requires_python:
        requires_python = (
            project.settings_of(probe.project[0]).get("project", {}).get("requires-python", "")
        )
    build = tuple(map(package_name, options.build))
    if own:
        note(f"Installed from your project in every environment: {', '.join(own)}.")
    return Requested(requirements, python, requires_python, build, tuple(declared), own)


def _gpu_here(options: Options) -> Gpu | None:
    local = options.executor == "local"
    return next(iter(this_machine(options.device if local else "auto").gpus), None)


def with_project(probe: Probe, package: str) -> Probe:
    """The probe with the project that it belongs to, unless it is a script that doesn't use it."""
    root = project.root_above(probe.folder) if probe.kind != "built-in" else None
    packages = project.local_packages(root) if root else {}
    # A checkout of the package under test must not stand in for its candidates.
    folders = tuple(folder for name, folder in packages.items() if name != package)
    used = any(probe.mentions & project.names_offered(folder) for folder in folders)
    return replace(probe, project=folders) if used or not probe.scripts else probe


def _declared(probe: Probe, builder: Builder, python: Python, note: Note) -> list[str]:
    declared = project.requirements_of([project.install(builder, python, p) for p in probe.project])
    if notebook := probe.notebook:
        for text in notebook.notes:
            note(text)
        installs = replace(notebook.installs, builds=())
        declared += for_this_machine(installs, python, None, builder.index).requirements
    return declared


def package_name(name: str) -> str:
    try:
        return canonicalize_name(name, validate=True)
    except InvalidName as error:
        raise UsageError(f"{name!r} is not a package's name.", "Give the name alone.") from error


def _requirement(text: str) -> str:
    try:
        return str(Requirement(text))
    except InvalidRequirement as error:
        raise UsageError(
            f"--with {text!r} is not a requirement.",
            "Write it as pip takes it, such as torch==2.1.2. For a file, use --with-file.",
        ) from error


def _served(asked: list[str], python: Python | None, builder: Builder, note: Note) -> Sequence[str]:
    """What --with asks for, less any local tag that can't be had."""
    builds = tuple(text for text in asked if (version := pinned(text)) and version.local)
    plain = tuple(
        re.sub(r"\+[\w.-]+", "", text, count=1) if text in builds else text for text in asked
    )
    file = EnvironmentFile(plain, builds=builds)
    file = for_this_machine(file, python or own_python(), None, builder.index)
    for text in file.notes:
        note(text)
    return file.requirements

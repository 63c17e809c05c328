"""An environment that a user described, as near as it can be installed here."""

from __future__ import annotations

import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta

from lossbisect.environments.model import Environment, Pin
from lossbisect.environments.pythons import find_python, own_python
from lossbisect.environments.resolve import exact_version, name_of
from lossbisect.environments.stack import Stack, StackChooser
from lossbisect.environments.stated import for_this_machine
from lossbisect.environments.uv import NoWheel
from lossbisect.errors import LossbisectError, Untestable, UsageError
from lossbisect.readers.environments import EnvironmentFile

_BELONGS_TO_TORCH = re.compile(
    r"triton|cuda-(bindings|toolkit)|nvidia-(cu(blas|da|dnn|f|rand|s)|nccl|nv(jitlink|shmem|tx)).*"
)


@dataclass(frozen=True)
class Described:
    stack: Stack
    environment: Environment
    # The packages whose versions the file gave. The others were filled in.
    stated: frozenset[str]
    notes: tuple[str, ...]


def install_as_described(
    chooser: StackChooser,
    file: EnvironmentFile,
    essential: Collection[str],
    like: Environment | None = None,
) -> Described:
    """Gaps are filled from `like`, else by date. What can't be had is left out, if it may be."""
    notes = []
    python = chooser.requested.python
    if python is None and file.python:
        try:
            python = find_python(file.python)
        except LossbisectError:
            notes.append(f"Python {file.python} isn't available here, so another stands in for it.")
    chooser = StackChooser(
        chooser.resolver, chooser.index, replace(chooser.requested, python=python)
    )
    file = for_this_machine(file, python or own_python(), chooser.requested.gpu, chooser.index)
    notes += file.notes
    held = {name_of(r) for r in chooser.requested.requirements if exact_version(r)}
    wanted = list(file.requirements)
    if overruled := sorted(held.intersection(map(name_of, wanted))):
        notes.append(f"Held at the version that you asked for instead: {', '.join(overruled)}.")
    if "torch" in overruled:  # It brings its own, and can't run on another release's.
        held |= {name for name in map(name_of, wanted) if _BELONGS_TO_TORCH.fullmatch(name)}
    wanted = [text for text in wanted if name_of(text) not in held]

    def leave_out(name: str, why: str) -> None:
        notes.append(f"Left out {name}: {why}.")
        wanted[:] = [text for text in wanted if name_of(text) != name]

    builds = chooser.resolver.builder.from_source
    pins = {name_of(text): version for text in wanted if (version := exact_version(text))}
    with ThreadPoolExecutor(8) as pool:
        releases = list(pool.map(chooser.index.release, pins, pins.values()))
    for (name, version), release in zip(pins.items(), releases, strict=True):
        if "+" in version:  # It has been found already.
            continue
        if name not in essential and release is None:
            leave_out(name, f"the index has no release {version}")
        elif (
            name not in (*essential, *chooser.requested.build)
            and release
            and not (release.has_wheel or release.plain_source)
            and not builds.builds_unasked(python or own_python(), Pin(name, version))
        ):
            leave_out(name, f"{version} has no wheel, and --build {name} wasn't given")

    overrides: tuple[str, ...] = ()
    while True:
        try:
            stack = chooser.for_requirements(wanted, None, overrides=overrides)
            break
        except Untestable as error:
            unfit = error.package if isinstance(error, NoWheel) else None
            if unfit and unfit not in essential and unfit in map(name_of, wanted):
                leave_out(unfit, "it has no wheel for this Python and platform")
            elif not overrides and (overrides := tuple(r for r in wanted if exact_version(r))):
                notes.append("Its versions conflict with one another, and are installed as given.")
            else:
                raise
    if stack.notes:
        notes.append(f"It is installed with {stack.describe()}.")
    if like is not None:
        same_torch = like.versions.get("torch") == stack.environment().versions.get("torch")
        shared = tuple(pin for pin in like.pins if same_torch or pin.name != "numpy")
        stack = stack.holding(replace(like, pins=shared))
    return Described(stack, stack.environment(), frozenset(pins), tuple(notes))


def install_as_of(chooser: StackChooser, day: date, declared: EnvironmentFile) -> Described:
    """What is requested and `declared`, as it resolved at the end of that day."""
    requested = chooser.requested
    wanted = for_this_machine(
        declared, requested.python or own_python(), requested.gpu, chooser.index
    ).requirements
    requested = replace(requested, declared=tuple(dict.fromkeys((*requested.declared, *wanted))))
    if not requested.beside(()):
        raise UsageError(
            f"Nothing says which packages to take as of {day}.",
            "List them in pyproject.toml or requirements.txt, or give them with --with.",
        )
    moment = datetime.combine(day + timedelta(days=1), time()).astimezone()
    stack = StackChooser(chooser.resolver, chooser.index, requested).for_day(moment)
    environment = stack.environment()
    notes = [f"It is installed with {stack.describe()}."]
    return Described(stack, environment, frozenset(environment.versions), tuple(notes))

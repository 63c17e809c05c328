"""The settings that --vary and --across spell out."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from lossbisect.environments.model import Setting
from lossbisect.errors import UsageError

MAX_CELLS = 1000

Axes = Mapping[str, Sequence[str]]


def read_axes(option: str, texts: Sequence[str]) -> dict[str, list[str]]:
    axes = {}
    for text in texts:
        name, equals, values = text.partition("=")
        name = name.strip().removeprefix("--")
        if not equals:
            raise UsageError(f"{option} {text} has no values.", f"Write it as {option} NAME=a,b.")
        if name in axes:
            raise UsageError(f"{option} names {name} twice.", "List all its values at once.")
        axes[name] = [value.strip() for value in values.split(",")]
    return axes


def check_axes(vary: Axes, across: Axes, arguments: Sequence[str]) -> None:
    """`arguments` are the probe's fixed ones."""
    fixed = {word.partition("=")[0] for word in arguments}
    for option, axes in (("--vary", vary), ("--across", across)):
        for name, values in axes.items():
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise UsageError(f"{option} {name!r} is not the name of an argument.")
            if len(values) < 2 or len(set(values)) < len(values) or not all(values):
                raise UsageError(
                    f"{option} {name} takes two or more different values, with commas between.",
                    f"To hold it at one value, put --{name} VALUE after `--`.",
                )
            if f"--{name}" in fixed or (axes is across and name in vary):
                raise UsageError(f"{option} {name} is set elsewhere too.", "Give it in one place.")
    if math.prod(map(len, (*vary.values(), *across.values()))) > MAX_CELLS:
        raise UsageError(f"That makes over {MAX_CELLS} runs.", "Give fewer values.")


def settings(axes: Axes) -> list[Setting]:
    """Every combination. The first has each name's first value."""
    return [tuple(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]

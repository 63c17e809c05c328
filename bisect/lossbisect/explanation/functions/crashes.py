"""Read a crashed patch's traceback for the swaps that it lacked, or the one that broke it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lossbisect.explanation.functions.release import Release
from lossbisect.explanation.functions.swaps import Swap
from lossbisect.explanation.functions.units import Module, Unit
from lossbisect.runs.tracebacks import exceptions_in


@dataclass(frozen=True)
class Crash:
    stack: tuple[Unit, ...]
    """The package's frames, deepest first."""
    words: frozenset[str]
    """The names that the error message quotes or calls."""

    def blamed(self, swaps: Sequence[Swap]) -> Swap | None:
        """The swap nearest to the crash."""
        named = [swap for swap in swaps if swap.name in self.words]
        readers = [s for s in swaps if any(s.name in unit.reads for unit in self.stack[:1])]
        setters = [s for s in swaps if s.new and self.words & {s.short, *s.new.stores}]
        nearest = named + self._on(self.stack[:1], swaps) + readers
        return next(iter(nearest + self._on(self.stack, swaps) + setters), None)

    def remedy(self, others: Sequence[Swap]) -> list[Swap]:
        """The likeliest of the swaps not yet made to mend the crash."""
        top = self.stack[:1]
        named = [swap for swap in others if swap.name in self.words]
        setters = [
            swap
            for swap in others
            if swap.old and self.words & ({swap.short, *swap.old.stores} - _offered(swap.new))
        ]
        callees = [swap for swap in others if any(_may_call(unit, swap) for unit in top)]
        places = {(unit.file, unit.owner) for unit in self.stack[:2] if unit.owner}
        kin = [swap for swap in others if (swap.file, swap.owner) in places]
        nearby = self._on(self.stack, others)[:1] + callees + kin
        return named + self._on(top, others) or setters or nearby

    @staticmethod
    def _on(frames: Sequence[Unit], swaps: Sequence[Swap]) -> list[Swap]:
        return [s for u in frames for s in swaps if (s.file, s.name) == (u.file, u.name)]


def read_crash(log: str, patch: Mapping[str, str], bad: Release, files: Sequence[str]) -> Crash:
    """`files` are the package's. The traceback's lines are those of the patch, wherever it ran."""
    chain = exceptions_in(log)
    # An exception raised *from* another only wraps it.
    raised = next((one for one in chain if one.is_cause or one is chain[-1]), None)
    modules: dict[str, Module | None] = {}
    stack = []
    for frame in raised.frames if raised else ():
        holding = (file for file in files if f"/{frame.file}".endswith(f"/{file}"))
        file = max(holding, key=len, default=None)
        if file is None:
            continue
        if file not in modules:
            modules[file] = Module(file, patch[file]) if file in patch else bad.module(file)
        module = modules[file]
        if module and (unit := module.at(frame.line)):
            stack.append(unit)
    message = raised.origin.message if raised else ""
    words = re.findall(r"""['"`]([\w.]+)['"`]|([\w.]+)\(\)""", message)
    return Crash(tuple(stack), frozenset(quoted or called for quoted, called in words))


def _offered(unit: Unit | None) -> set[str]:
    return {unit.short, *unit.stores} if unit else set()


def _may_call(unit: Unit, swap: Swap) -> bool:
    if swap.short in ("forward", "__call__"):
        # Calling an object doesn't name the method, but the caller's class made the object.
        members = unit.module.members(unit.owner) if unit.owner else [unit]
        return any(swap.owner in member.reads for member in members)
    if swap.short == "__init__":
        return swap.owner in unit.reads
    return swap.short in (unit.mentions if swap.owner else unit.reads)

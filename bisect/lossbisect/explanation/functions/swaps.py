"""Match the units of two releases, and list the differences that could matter."""

import ast
import builtins
import filecmp
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from lossbisect.explanation.functions import syntax
from lossbisect.explanation.functions.release import Release
from lossbisect.explanation.functions.renames import find_renames
from lossbisect.explanation.functions.units import Unit

_METADATA = ("__all__", "__doc__", "__name__", "__version__")


@dataclass(frozen=True)
class Part:
    """Statements of an old function, or one expression, and where they go in the new one."""

    old: tuple[ast.stmt | ast.expr, ...]
    new: ast.stmt | ast.expr
    place: Literal["instead", "before", "after"] = "instead"
    # The parameters that the old statements read, each with its new name.
    renamed: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, eq=False)
class Swap:
    """Put `old` in place of `new`. With no `old` it deletes, and with no `new` it adds."""

    file: str
    """Where in the bad release it goes."""
    owner: str
    old: Unit | None
    new: Unit | None
    remote: bool
    """Nothing that ran is seen to use it, so it is tried last."""
    part: Part | None = None
    """With one, the rest of the function stays new."""

    def flipped(self) -> "Swap":
        return replace(self, file=(self.old or self).file, old=self.new, new=self.old)

    @property
    def code(self) -> tuple[Sequence[ast.stmt | ast.expr], Sequence[ast.stmt | ast.expr]]:
        """What it puts in, and what it takes out."""
        if self.part:
            return self.part.old, [self.part.new] if self.part.place == "instead" else []
        return self.old.nodes if self.old else (), self.new.nodes if self.new else ()

    @property
    def units(self) -> list[Unit]:
        return [unit for unit in (self.new, self.old) if unit]

    @property
    def short(self) -> str:
        return self.units[0].short

    @property
    def name(self) -> str:
        return f"{self.owner}.{self.short}" if self.owner else self.short

    @property
    def label(self) -> str:
        return f"{self.file}::{self.name}"

    @property
    def labels(self) -> list[str]:
        """The name of everything that making this swap rebinds."""
        prefix = f"{self.file}::{self.owner}." if self.owner else f"{self.file}::"
        units = self.units if self.units[-1].short == self.short else self.units[:1]
        return [prefix + fellow.short for unit in units for fellow in unit.fellows]


class Difference:
    """How two releases differ in the files that the probe imported."""

    def __init__(self, good: Release, bad: Release) -> None:
        self.good = good
        self.bad = bad
        self.files = [f for f in sorted(good.imported | bad.imported) if self._differs(f)]
        self.spare_members: dict[str, list[tuple[Unit, Unit]]] = defaultdict(list)
        """By name, the removed members that only old code could miss, each with its new class."""
        self._moved = self._find_moves()
        self._arrived = set(self._moved.values())
        self._renamed = {
            old.short: new.short for old, new in self._moved.items() if old.short != new.short
        }
        found = {swap.label: swap for file in self.files for swap in self._in_file(file)}
        self.swaps = [s for s in found.values() if not any(word in s.short for word in _METADATA)]

    def counterpart(self, old: Unit) -> Unit | None:
        """The same definition in the bad release, wherever it lives and whatever its name."""
        return self._moved.get(old) or self.bad.unit(old.file, old.name)

    def _differs(self, file: str) -> bool:
        try:
            return not filecmp.cmp(self.good.root / file, self.bad.root / file, shallow=False)
        except OSError:
            return True

    def _only_in(self, release: Release, other: Release) -> dict[str, list[Unit]]:
        found = defaultdict(list)
        for file in self.files:
            module = release.module(file) if file in release.imported else None
            for unit in module.members("") if module else []:
                twin = other.unit(file, unit.name)
                replaced = twin and twin.alias_of and unit.kind in ("function", "class")
                gone = not twin or twin.kind == "import" or replaced
                if gone and unit.kind not in ("import", "statement"):
                    found[unit.name].append(unit)
        return found

    def _find_moves(self) -> dict[Unit, Unit]:
        arrivals, departures = (
            self._only_in(self.bad, self.good),
            self._only_in(self.good, self.bad),
        )
        moved = {}
        for name, namesakes in departures.items():
            for old in namesakes:
                new = self.bad.resolve(old.file, name)
                if new and new.alias_of and old.kind != "value":
                    new = self.bad.resolve(new.file, new.alias_of)
                options = [
                    one for one in arrivals[new.name if new else name] if one.kind == old.kind
                ]
                if new and new in options:
                    moved[old] = new
                elif not new and len(options) == len(namesakes) == 1:
                    moved[old] = options[0]
        gone, added = (
            [u for units in only.values() for u in units if u in release.live and u not in known]
            for only, release, known in (
                (departures, self.good, set(moved)),
                (arrivals, self.bad, set(moved.values())),
            )
        )
        return moved | find_renames(gone, added)

    def _in_file(self, file: str) -> Iterator[Swap]:
        before, after = self.good.module(file), self.bad.module(file)
        for old in before.members("") if before else []:
            if new := self.counterpart(old):
                yield from self._changed(old, new)
            elif after and file in self.bad.imported and self._acts_alone(old, self.bad):
                yield Swap(file, "", old, None, not self._is_near(old, self.good))
        if before and after and file in self.bad.imported:
            for new in after.members(""):
                added = new.name not in before.units and new not in self._arrived
                if added and self._acts_alone(new, self.good):
                    yield Swap(file, "", None, new, not self._is_near(new, self.bad))

    def _changed(self, old: Unit, new: Unit) -> Iterator[Swap]:
        if old.kind == new.kind == "class" and old.text != new.text:
            yield from self._members(old, new)
        near = self._is_near(old, self.good) or self._is_near(new, self.bad)
        if "import" in (old.kind, new.kind):
            differs = near and not self._same_target(old, new)
        elif old.kind == new.kind == "function" and not (
            old in self.good.ran or new in self.bad.ran
        ):
            # A decorator may stand in for the function, which then never runs itself.
            differs = old.short in self.bad.mentioned and self._redecorated(old, new)
        else:
            differs = old.differs(new, self._renamed)
        if differs:
            yield Swap(new.file, new.owner, old, new, not near)

    def _redecorated(self, old: Unit, new: Unit) -> bool:
        before, after = (getattr(u.nodes[-1], "decorator_list", []) for u in (old, new))
        in_use = new.module.units.get(new.owner) in self.bad.live
        return in_use and syntax.shape(before) != syntax.shape(after)

    def _same_target(self, old: Unit, new: Unit) -> bool:
        before = self.good.resolve(old.file, old.name) or old
        after = self.bad.resolve(new.file, new.name) or new
        if before.kind == after.kind == "import":
            return before.origin == after.origin
        # What came from another package and is now defined here, or the reverse, is other code.
        return "import" not in (before.kind, after.kind) and self.counterpart(before) is after

    def _members(self, old_class: Unit, new_class: Unit) -> Iterator[Swap]:
        before = {unit.short: unit for unit in old_class.module.members(old_class.name)}
        after = {unit.short: unit for unit in new_class.module.members(new_class.name)}
        gone = [
            unit for name, unit in before.items() if name not in after and unit in self.good.ran
        ]
        added = [
            unit for name, unit in after.items() if name not in before and unit in self.bad.ran
        ]
        for old, new in find_renames(gone, added).items():
            if old.differs(new, {**self._renamed, old.short: new.short}):
                yield Swap(new.file, new.owner, old, new, remote=False)
        for name, old in before.items():
            if name in after:
                yield from self._changed(old, after[name])
            elif not self._overrides(old, new_class, self.good, self.bad):
                self.spare_members[name].append((old, new_class))
            elif old.kind != "function" or old in self.good.ran:
                yield Swap(new_class.file, new_class.name, old, None, old not in self.good.live)
        for name, new in after.items():
            if name in before or (new.kind == "function" and new not in self.bad.ran):
                continue
            if self._overrides(new, old_class, self.bad, self.good):
                yield Swap(new.file, new.owner, None, new, new not in self.bad.live)

    @staticmethod
    def _overrides(member: Unit, lacking: Unit, home: Release, other: Release) -> bool:
        """Whether a member that one side lacks could matter with no change to its callers."""
        name = member.short
        called_from_outside = member in home.ran and name not in home.mentioned
        calls_super = member.kind == "function" and any(
            isinstance(call.func, ast.Attribute)
            and call.func.attr == name
            and isinstance(call.func.value, ast.Call)
            for call in member.calls
        )
        return (
            called_from_outside
            or calls_super
            or name in other.mentioned
            or other.has_member(lacking, name)
        )

    def _acts_alone(self, unit: Unit, other: Release) -> bool:
        """The same question for a module's unit: a side effect, a registration, a shadowing."""
        if unit.kind == "statement":
            return bool(other.resolve(unit.file, unit.subject))
        if hasattr(builtins, unit.name) or other.resolve(unit.file, unit.name):
            return True
        home = self.bad if other is self.good else self.good
        decorated = bool(getattr(unit.nodes[-1], "decorator_list", []))
        if not (decorated and unit in home.ran):
            return False
        return not any(unit.name in u.reads or unit.name in u.mentions for u in home.live)

    @staticmethod
    def _is_near(unit: Unit, release: Release) -> bool:
        if unit.kind == "statement" and unit.file in release.imported:
            subject = release.resolve(unit.file, unit.subject)
            if subject and subject.kind == "import":
                return True  # It sets another library's state.
        return unit in release.live

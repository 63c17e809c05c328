"""One release as units: where a name is defined, and which units the probe used."""

import ast
import tokenize
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from lossbisect.explanation.functions import syntax
from lossbisect.explanation.functions.contract import Side
from lossbisect.explanation.functions.units import Module, Unit, first_line


class Release:
    def __init__(self, side: Side) -> None:
        self.root = side.root
        self.imported = side.imported
        self.agreeing_classes = side.agreeing_classes
        self.unreadable: set[str] = set()
        self._packages = {file.split("/")[0].removesuffix(".py") for file in side.imported}
        self._modules: dict[str, Module | None] = {}
        self._files: dict[str, str | None] = {}
        self._lines = {file: frozenset(lines) for file, lines in side.lines.items()}
        self._answers = side.answers
        # For each call, how many other functions were first called between it and the difference.
        self._called: dict[str, dict[tuple[int, str], int]] = defaultdict(dict)
        before = side.called_before_difference or len(side.executed)
        self.longest_likely_lead = before - side.called_for_same_output - 1
        for position, (file, line, name) in enumerate(side.executed, start=1):
            if name != "<module>":
                self._called[file][line, name] = before - position

    def module(self, file: str) -> Module | None:
        if file not in self._modules:
            self._modules[file] = None
            if file.endswith(".py") and (self.root / file).is_file():
                try:
                    with tokenize.open(self.root / file) as stream:
                        self._modules[file] = Module(file, stream.read())
                except (SyntaxError, ValueError, RecursionError, OSError):
                    self.unreadable.add(file)
        return self._modules[file]

    def unit(self, file: str, name: str) -> Unit | None:
        module = self.module(file)
        return module.units.get(name) if module else None

    def file_of(self, dotted: str) -> str | None:
        """The file of one of the package's own modules."""
        if dotted not in self._files:
            stem = dotted.replace(".", "/")
            files = (f"{stem}/__init__.py", f"{stem}.py")
            ours = files if stem.split("/")[0] in self._packages else ()
            self._files[dotted] = next((f for f in ours if (self.root / f).is_file()), None)
        return self._files[dotted]

    def module_named(self, unit: Unit | None) -> str | None:
        """The file of the package's module that an import binds, if that is what it binds."""
        return self.file_of(".".join(filter(None, unit.origin))) if unit else None

    def resolve(self, file: str, name: str, seen: frozenset[str] = frozenset()) -> Unit | None:
        """A name's definition, or the last import on the way if the package holds none."""
        module = self.module(file)
        if module is None or file in seen:
            return None
        unit = module.units.get(name)
        if unit and unit.kind != "import":
            return unit
        for dotted, taken in [unit.origin] if unit else [(star, name) for star in module.stars]:
            source = self.file_of(dotted)
            if not unit and source not in self.imported:
                continue  # A lazy package's stars lead to every file that it has.
            if source and taken and (found := self.resolve(source, taken, seen | {file})):
                return found
        return unit

    def lineage(self, cls: Unit) -> list[Unit]:
        """A class and its ancestors within the package."""
        found = [cls]
        for current in found:
            node = current.nodes[-1]
            for base in node.bases if isinstance(node, ast.ClassDef) else []:
                file: str | None = current.file
                if isinstance(base, ast.Attribute):
                    file = self.module_named(self.unit(current.file, syntax.last_name(base.value)))
                parent = self.resolve(file, syntax.last_name(base)) if file else None
                if parent and parent.kind == "class" and parent not in found:
                    found.append(parent)
        return found

    def has_member(self, cls: Unit, name: str) -> bool:
        return any(f"{c.name}.{name}" in c.module.units for c in self.lineage(cls))

    def called(self, file: str, node: ast.stmt) -> bool:
        return self.lead(file, node) is not None

    def lead(self, file: str, node: ast.stmt) -> int | None:
        """How long before the first difference a function was first called. Below 0 is after it."""
        if not isinstance(node, syntax.FUNCTIONS):
            return None
        calls = self._called.get(file, {})
        keys = ((line, node.name) for line in range(first_line(node), node.lineno + 1))
        return next((calls[key] for key in keys if key in calls), None)

    def answers_of(self, function: Unit) -> set[bool]:
        """Empty unless all that it was seen to return is True or False."""
        lines = range(first_line(function.nodes[-1]), function.nodes[-1].lineno + 1)
        return {
            answer
            for file, line, name, answer in self._answers
            if (file, name) == (function.file, function.short) and line in lines
        }

    def reached(self, function: Unit, node: ast.stmt | ast.expr) -> bool:
        """Whether this piece of a function ran. So it may have, if no line was watched."""
        lines, whole = self._lines.get(function.file, frozenset()), function.nodes[-1]
        if lines.isdisjoint(range(whole.lineno, (whole.end_lineno or 0) + 1)):
            return function in self.ran
        return not lines.isdisjoint(range(node.lineno, (node.end_lineno or 0) + 1))

    @cached_property
    def ran(self) -> frozenset[Unit]:
        """The functions that were called, and the values whose lambdas were."""
        found: set[Unit | None] = set()
        for file, calls in self._called.items():
            if module := self.module(file):
                units = module.units.values()
                found.update(u for u in units if any(self.called(file, n) for n in u.nodes))
                found.update(module.at(line) for line, name in calls if name == "<lambda>")
        return frozenset(unit for unit in found if unit)

    @cached_property
    def ran_by_name(self) -> dict[str, list[Unit]]:
        found = defaultdict(list)
        for unit in sorted(self.ran, key=lambda unit: (unit.file, unit.name)):
            found[unit.short].append(unit)
        return found

    @cached_property
    def mentioned(self) -> frozenset[str]:
        """The attribute names in the code that ran."""
        return frozenset(name for unit in self.ran for name in unit.mentions)

    @cached_property
    def live(self) -> frozenset[Unit]:
        """What ran, and the classes, values and imports that it reads."""
        found = set(self.ran)
        queue = list(found)
        while queue:
            for unit in self._used_by(queue.pop()):
                if unit and unit not in found and unit.kind != "function":
                    found.add(unit)
                    queue.append(unit)
        return frozenset(found)

    def through_modules(self, unit: Unit) -> Iterator[tuple[str, str]]:
        """The file and name of what a unit takes as `module.name`, or imports within itself."""
        for node in syntax.walk(unit.nodes) if unit.kind == "class" else unit.parts:
            if isinstance(node, ast.ImportFrom):
                if file := self.file_of(unit.module.absolute(node)):
                    yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                binding = unit.module.units.get(node.value.id)
                if binding and binding.kind == "import" and (file := self.module_named(binding)):
                    yield file, node.attr

    def _used_by(self, unit: Unit) -> Iterator[Unit | None]:
        yield unit.module.units.get(unit.owner)
        for name in unit.reads:
            yield unit.module.units.get(name)
            yield self.resolve(unit.file, name)
        if unit.kind == "class":
            members = unit.module.members(unit.name)
            yield from (member for member in members if member.short in self.mentioned)
        elif unit.kind == "function":
            yield from (self.resolve(file, name) for file, name in self.through_modules(unit))
        elif unit.kind == "value" and not unit.owner:
            statements = (u for u in unit.module.units.values() if u.kind == "statement")
            yield from (u for u in statements if u.subject == unit.name)

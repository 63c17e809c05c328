"""Arguments that the user could add to their own calls, and that might bring the old result back.

They are guesses from the source, likeliest first. Only a run can show that one works.
"""

from __future__ import annotations

import ast
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lossbisect.explanation.functions import syntax
from lossbisect.explanation.functions.swaps import Difference, Swap
from lossbisect.explanation.functions.trials import parses
from lossbisect.explanation.functions.units import Unit
from lossbisect.readers.python import BYTE_ORDER_MARK, parse

# Each switch's names in the order in which they are preferred, its value, and its subject.
_SWITCHES = (
    (("attn_implementation",), '"eager"', "attn|attention|sdpa"),
    (("dtype", "torch_dtype"), "torch.float32", "dtype|float|half"),
)
_TF32 = "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32"
_TORCH = '__import__("torch")'
# These share the names of their methods with the models, and not their arguments.
_PREPARES_INPUT = re.compile(r"(?i)tokeniz|process|extract")


@dataclass(frozen=True)
class Site:
    """A call in the user's code, or a dictionary of options."""

    file: str
    first: int
    last: int
    # Of its closing bracket in the last line, in bytes of UTF-8.
    column: int
    callee: str
    keywords: frozenset[str]
    # Whether it is written `{"name": value}`. Then `callee` is the variable that holds it.
    in_braces: bool = False


@dataclass(frozen=True)
class Setting:
    name: str
    # Python source.
    value: str
    # With none, it is an assignment that follows `import torch`.
    sites: tuple[Site, ...]
    # Whether it is the good release's default. Any other may work by doing something else.
    was_default: bool = False

    def __str__(self) -> str:
        if not self.sites:
            return f"{self.name} = {self.value}"
        callee = "dict" if self.sites[0].in_braces else self.sites[0].callee.rpartition(".")[2]
        return f"{callee}(..., {self.name}={self.value})"

    def edits(self, sources: Mapping[str, str]) -> list[tuple[str, int, str, str]]:
        """Each line to edit: its file, its number, and its text before and after."""
        edits: dict[tuple[str, int], tuple[str, str]] = {}
        # Where a file doesn't import torch, the user would add that.
        value = re.sub(r"^torch", _TORCH, self.value)
        for site in sorted(self.sites, key=lambda site: -site.column):
            argument = f" {self.name!r}: {value}" if site.in_braces else f" {self.name}={value}"
            lines = sources[site.file].removeprefix(BYTE_ORDER_MARK).split("\n")
            place, before = (site.file, site.last), lines[site.last - 1]
            line = (edits[place][1] if place in edits else before).encode()
            for text in (argument, f",{argument}"):  # The call may be empty, or end in a comma.
                after = (line[: site.column] + text.encode() + line[site.column :]).decode()
                lines[site.last - 1] = after
                if parses({site.file: "\n".join(lines)}):
                    edits[place] = before, after
        return [(*place, *texts) for place, texts in edits.items()]


def likely_settings(swaps: Sequence[Swap], calls: Calls, seen: str) -> list[Setting]:
    """The switches that bear on `seen`, and the old defaults of what the user calls."""
    called = [swap for swap in swaps if calls.reaches(swap)]
    defaults = [one for swap in called for one in _old_defaults(swap, calls, or_any=False)]
    return _distinct([*_switches(calls, seen), *defaults])


def settings_to_try(swaps: Sequence[Swap], calls: Calls, on_cuda: bool) -> list[Setting]:
    """`swaps` are the proved ones, or else the suspects."""
    changed = " ".join(text for swap in swaps for unit in swap.units for text in unit.text)
    found = [one for swap in swaps for one in _old_defaults(swap, calls, or_any=True)]
    found += _switches(calls, changed)
    for swap in swaps:
        after = dict(_defaults(swap.new)) if swap.new else {}
        for name, value in sorted(_tested(swap.new) - _tested(swap.old)):
            if value != after.get(name):
                found += calls.taking(name, value)
    found += _switches(calls, None)
    found += [Setting(_TF32, value, ()) for value in ("False", "True") if on_cuda]
    return _distinct(found)


def newly_tested_options(calls: Calls) -> list[Setting]:
    """For a default in compiled code, of which the Python code around it may show a trace.

    These are the words that a class now compares one of its arguments with, and didn't before.
    """
    found = []
    for cls, sites in calls.configured():
        old = calls.difference.good.unit(cls.file, cls.name)
        before, after = (
            {test for member in unit.module.members(unit.name) for test in _tested(member)}
            for unit in (old or cls, cls)
        )
        for name, value in sorted(after - before):
            free = tuple(site for site in sites if name not in site.keywords)
            if free and value[0] in "'\"" and name in calls.arguments(cls):
                found.append(Setting(name, value, free))
    return _distinct(found)


def _old_defaults(swap: Swap, calls: Calls, or_any: bool) -> Iterator[Setting]:
    before, after = (dict(_defaults(unit)) if unit else {} for unit in (swap.old, swap.new))
    for name, value in before.items():
        if after.get(name, value) != value:
            yield from (replace(s, was_default=True) for s in calls.taking(name, value, or_any))


def _switches(calls: Calls, about: str | None) -> Iterator[Setting]:
    """Those whose subject `about` mentions, or all of them."""
    for names, value, subject in _SWITCHES:
        if about is None or re.search(subject, about, re.IGNORECASE):
            yield from next(filter(None, (calls.taking(name, value) for name in names)), [])


def _distinct(settings: Sequence[Setting]) -> list[Setting]:
    unique: dict[object, Setting] = {}
    for setting in settings:
        unique.setdefault((str(setting), setting.sites), setting)
    return list(unique.values())


def _literal(node: ast.AST | None) -> str | None:
    """Source that means the same in the user's script. A dataclass's `field` gives its default."""
    if isinstance(node, ast.Call) and syntax.last_name(node.func) == "field":
        return next((_literal(k.value) for k in node.keywords if k.arg == "default"), None)
    if node is None:
        return None
    text = ast.unparse(node)
    plain = (ast.Constant, ast.UnaryOp, ast.unaryop, ast.Tuple, ast.List, ast.Load)
    is_plain = all(isinstance(part, plain) for part in ast.walk(node))
    return text if is_plain or re.fullmatch(r"torch\.\w+", text) else None


def _defaults(unit: Unit) -> Iterator[tuple[str, str | None]]:
    """The arguments that a unit takes, each with its default where that is a literal."""
    node = unit.nodes[-1]
    if isinstance(node, ast.AnnAssign | ast.Assign) and unit.owner:
        yield unit.short, _literal(node.value)
    if isinstance(node, syntax.FUNCTIONS):
        defaults = syntax.defaults(node)
        for arg in (*node.args.args, *node.args.kwonlyargs):
            yield arg.arg, _literal(defaults.get(arg.arg))
    for call in unit.calls:
        taken = isinstance(call.func, ast.Attribute) and call.func.attr in ("pop", "get")
        if taken and "kwargs" in ast.unparse(call.func) and call.args:
            name, *rest = call.args
            if isinstance(name, ast.Constant):
                yield str(name.value), _literal(rest[0]) if rest else "None"


def _tested(unit: Unit | None) -> set[tuple[str, str]]:
    """Each name that a condition tests, with each value that it is tested for."""
    found: set[tuple[str, str | None]] = set()
    tests = [n.test for n in (unit.parts if unit else ()) if isinstance(n, ast.If | ast.IfExp)]
    for test in tests:
        if isinstance(test, ast.BoolOp):
            tests += test.values
        elif isinstance(test, ast.UnaryOp):
            tests.append(test.operand)
        elif isinstance(test, ast.Compare):
            other = test.comparators[0]
            values = other.elts if isinstance(other, ast.Tuple | ast.List | ast.Set) else [other]
            found |= {(_read(test.left), _literal(value)) for value in values}
        else:
            found |= {(_read(test), "True"), (_read(test), "False")}
    return {(name, value) for name, value in found if name and value}


def _read(node: ast.expr) -> str:
    """The argument behind `self._name`, `config.name` or `getattr(config, "name", ...)`."""
    if isinstance(node, ast.Call) and syntax.last_name(node.func) in ("getattr", "get", "pop"):
        names = (arg.value for arg in node.args if isinstance(arg, ast.Constant))
        return str(next(names, "")).lstrip("_")
    return syntax.last_name(node).lstrip("_")


def _sites_in(file: str, tree: ast.AST) -> Iterator[tuple[str, Site]]:
    """Each with the name of what it calls."""
    assignments = (node for node in ast.walk(tree) if isinstance(node, ast.Assign))
    variables = {node.value: ast.unparse(node.targets[0]) for node in assignments}
    for node in ast.walk(tree):
        if not isinstance(node, ast.Call | ast.Dict):
            continue
        span = node.lineno, node.end_lineno or 0, (node.end_col_offset or 0) - 1
        if isinstance(node, ast.Dict):
            keys = frozenset(str(key.value) for key in node.keys if isinstance(key, ast.Constant))
            yield "dict", Site(file, *span, variables.get(node, "{...}"), keys, in_braces=True)
        elif name := syntax.last_name(node.func):
            given = frozenset(k.arg for k in node.keywords if k.arg)
            yield name, Site(file, *span, ast.unparse(node.func), given)


class Calls:
    """The user's calls, and the definitions of the bad release that go by the same names."""

    def __init__(self, difference: Difference, sources: Mapping[str, str]) -> None:
        """`sources` are the user's files, by name."""
        self.difference = difference
        self._bad = bad = difference.bad
        self._sites: dict[str, list[Site]] = defaultdict(list)
        for file, source in sources.items():
            with contextlib.suppress(SyntaxError, ValueError, RecursionError):
                for name, site in _sites_in(file, parse(source)):
                    self._sites[name].append(site)
        self._units: dict[str, list[Unit]] = defaultdict(list)
        for unit in (*sorted(bad.ran, key=lambda u: (u.file, u.name)), *self._classes()):
            self._units[unit.short.lstrip("_")].append(unit)

    def _classes(self) -> Iterator[Unit]:
        for file in sorted(name for name in self._bad.imported if name.endswith(".py")):
            text = (self._bad.root / file).read_text("utf-8", "replace")
            for name in self._sites.keys() & re.findall(r"(?m)^class (\w+)", text):
                if unit := self._bad.unit(file, name):
                    yield unit

    def reaches(self, swap: Swap) -> bool:
        """Whether the user calls this function, or its class, by name."""
        return swap.short in self._sites or swap.owner in self._sites

    def configured(self) -> Iterator[tuple[Unit, list[Site]]]:
        """Each class that the user calls, or whose arguments are most of a dictionary's keys."""
        for name, sites in self._sites.items():
            for unit in self._units.get(name, []):
                if unit.kind == "class":
                    yield from ((cls, sites) for cls in self._bad.lineage(unit))
        modules = filter(None, map(self._bad.module, self.difference.files))
        classes = [
            unit for module in modules for unit in module.members("") if unit.kind == "class"
        ]
        for site in self._sites.get("dict", []):
            for cls in classes:
                if len(site.keywords & self.arguments(cls)) > max(1, len(site.keywords) / 2):
                    yield cls, [site]

    def taking(self, name: str, value: str | None, or_any: bool = False) -> list[Setting]:
        """`or_any` lets a definition do that takes any keyword, and may pass it on."""
        named, passing = [], []
        for callee, sites in self._sites.items() if value else ():
            units = self._units.get(callee, [])
            takers = [unit for unit in units if name in self.arguments(unit)]
            sides = {bool(_PREPARES_INPUT.search(unit.file)) for unit in takers} or {False}
            free = [
                site
                for site in sorted(sites, key=lambda site: (site.file, site.first))
                if name not in site.keywords
                and (callee[0].isupper() or bool(_PREPARES_INPUT.search(site.callee)) in sides)
            ]
            if not (free and any(unit.short == callee for unit in units)):
                continue
            setting = Setting(name, value or "", tuple(free))
            if takers:
                named.append(setting)
            elif or_any and any(map(self._passes_on, units)):
                passing.append(setting)
        return named or passing

    def _members(self, unit: Unit) -> list[Unit]:
        if unit.kind != "class":
            return [unit]
        members = (m for cls in self._bad.lineage(unit) for m in cls.module.members(cls.name))
        fields = (m for m in members if m.short == "__init__" or m.kind == "value")
        return [m for m in fields if not isinstance(m.nodes[-1], ast.Assign)]

    def arguments(self, unit: Unit) -> set[str]:
        return {name for member in self._members(unit) for name, _ in _defaults(member)}

    def _passes_on(self, unit: Unit) -> bool:
        nodes = (member.nodes[-1] for member in self._members(unit))
        return any(isinstance(node, syntax.FUNCTIONS) and node.args.kwarg for node in nodes)

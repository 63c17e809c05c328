"""Cut a source file into named units, the pieces that can be swapped one at a time."""

import ast
import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from lossbisect.explanation.functions import syntax
from lossbisect.readers.python import parse

Kind = Literal["function", "class", "value", "import", "statement"]
_IMPORTS = (ast.Import, ast.ImportFrom)
_SETTER = re.compile(r"setattr|add_module|register_(buffer|parameter|module)")


@dataclass(frozen=True, eq=False)
class Unit:
    """All that binds one name in a module or class: a property's getter and setter, say."""

    module: "Module"
    owner: str
    """The enclosing class's dotted name, or "" at module level."""
    short: str
    kind: Kind
    nodes: tuple[ast.stmt, ...]
    ready: int
    """The offset in the file after which the name is bound."""
    origin: tuple[str, str] = ("", "")
    """For an import: the absolute module, and the name taken from it, if any."""

    @property
    def file(self) -> str:
        return self.module.file

    @property
    def name(self) -> str:
        return f"{self.owner}.{self.short}" if self.owner else self.short

    @cached_property
    def own(self) -> Sequence[ast.AST]:
        """Its syntax. For a class that is the header, since members are units themselves."""
        node = self.nodes[-1]
        if isinstance(node, ast.ClassDef):
            return [*node.decorator_list, *node.bases, *node.keywords]
        return () if self.kind == "import" else self.nodes

    @cached_property
    def text(self) -> list[str]:
        return [self.module.text[slice(*self.module.span(node))] for node in self.nodes]

    def differs(self, other: "Unit", renamed: Mapping[str, str]) -> bool:
        if self.kind != other.kind:
            return True
        return self.text != other.text and (
            syntax.shape(self.own, renamed) != syntax.shape(other.own, renamed)
        )

    @cached_property
    def parts(self) -> Sequence[ast.AST]:
        """The nodes that compute something: no annotations, and no function's decorators."""
        return list(syntax.walk(self.own, "annotation", "returns", "decorator_list"))

    @cached_property
    def reads(self) -> frozenset[str]:
        """The global names that it computes with."""
        local = syntax.local_names(self.parts) if self.kind == "function" else set()
        return frozenset(syntax.loaded(self.parts) - local)

    @cached_property
    def mentions(self) -> frozenset[str]:
        """The attributes that it may use, by a dot or through a string."""
        words = {n.attr for n in self.parts if isinstance(n, ast.Attribute)}
        strings = (n.value for n in self.parts if isinstance(n, ast.Constant))
        return frozenset(words | {s for s in strings if isinstance(s, str) and s.isidentifier()})

    @cached_property
    def stores(self) -> frozenset[str]:
        """The attributes that it sets, by assignment or as `register_buffer("name", ...)` does."""
        dotted = (n for n in self.parts if isinstance(n, ast.Attribute))
        setters = (c for c in self.calls if _SETTER.fullmatch(syntax.last_name(c.func)))
        named = {str(a.value) for c in setters for a in c.args[:2] if isinstance(a, ast.Constant)}
        return frozenset(named | {n.attr for n in dotted if isinstance(n.ctx, ast.Store)})

    @cached_property
    def calls(self) -> Sequence[ast.Call]:
        return [n for n in self.parts if isinstance(n, ast.Call)]

    @property
    def alias_of(self) -> str | None:
        """`New`, for `Old = New`."""
        value = getattr(self.nodes[-1], "value", None) if self.kind == "value" else None
        return value.id if isinstance(value, ast.Name) else None

    @property
    def fellows(self) -> list["Unit"]:
        """The units that share its statements, itself included: `a` and `b` in `a, b = 1, 2`."""
        if self.kind != "value":
            return [self]
        return [u for u in self.module.members(self.owner) if set(u.nodes) & set(self.nodes)]

    @property
    def subject(self) -> str:
        """For a statement such as `TABLE["a"] = 1`, the name that it acts on."""
        return re.split(r"\W", self.short)[0]


class Module:
    """One parsed file. Raises SyntaxError or ValueError if it isn't Python that we can read."""

    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.text = text if text.endswith("\n") else text + "\n"
        self.lines = self.text.split("\n")
        self._offsets = [0, *accumulate(len(line) + 1 for line in self.lines)]
        self._body = parse(self.text, file).body
        self.units: dict[str, Unit] = {}
        self.stars: list[str] = []
        for node in self._body:
            self._collect(node, "", self.after(node))

    @cached_property
    def after_imports(self) -> int:
        """The offset after the docstring and the imports that open the file."""
        offset = 0
        for node in self._body:
            if not (isinstance(node, _IMPORTS) or syntax.is_inert(node)):
                break
            offset = self.after(node)
        return offset

    @cached_property
    def only_for_typing(self) -> set[str]:
        """The names that are imported under `if TYPE_CHECKING`, and so are unbound in a run."""
        blocks = (node for node in self._body if isinstance(node, ast.If) and not node.orelse)
        bodies = [node for node in blocks if syntax.last_name(node.test) == "TYPE_CHECKING"]
        return syntax.local_names(list(syntax.walk(bodies)))

    def members(self, owner: str) -> list[Unit]:
        return [unit for unit in self.units.values() if unit.owner == owner]

    def at(self, line: int) -> Unit | None:
        """The innermost unit that holds a line."""
        holders = [
            unit
            for unit in self.units.values()
            if any(first_line(n) <= line <= (n.end_lineno or 0) for n in unit.nodes)
        ]
        return max(holders, key=lambda unit: len(unit.owner), default=None)

    def span(self, node: ast.stmt | ast.expr, *, header: bool = False) -> tuple[int, int]:
        """The offsets of a statement with its decorators, or of a class's header alone."""
        start = self._offset(first_line(node), node.col_offset)
        if header and isinstance(node, ast.ClassDef):
            body = self.span(node.body[0])[0]
            return start, start + len(self.text[start:body].rstrip())
        return start, self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)

    def after(self, node: ast.stmt) -> int:
        return self._offsets[node.end_lineno or node.lineno]

    def indent(self, node: ast.stmt | ast.expr) -> str:
        line = self.lines[node.lineno - 1]
        return line[: len(line) - len(line.lstrip())]

    def source(self, node: ast.stmt | ast.expr, indent: str, *, header: bool = False) -> str:
        """A statement's text, to be placed after `indent`. Strings keep their contents."""
        start, end = self.span(node, header=header)
        in_string = {
            line
            for n in ast.walk(node)
            if isinstance(n, ast.Constant | ast.JoinedStr)
            for line in range(n.lineno + 1, (n.end_lineno or 0) + 1)
        }
        old = self.indent(node)
        first, *rest = self.text[start:end].split("\n")
        for index, line in enumerate(rest):
            if line and line.startswith(old) and first_line(node) + index + 1 not in in_string:
                rest[index] = indent + line[len(old) :]
        return "\n".join([first, *rest])

    def with_conditions(self, nodes: Sequence[ast.stmt]) -> list[ast.stmt]:
        """The statements inside the `if` and `try` blocks that decide whether they run.

        Of the rest of such a block only imports and raises stay, since they steer a `try`.
        """

        def stays(node: ast.stmt) -> bool:
            if isinstance(node, syntax.DEFINITIONS):
                return False
            if isinstance(node, _IMPORTS):
                return node.names[0].name != "*"
            return node in nodes or isinstance(node, ast.Raise) or any(map(stays, _children(node)))

        def pruned(node: Any) -> Any:
            if node in nodes:
                return node
            if isinstance(node, ast.stmt) and not stays(node):
                return ast.Pass()
            if isinstance(node, ast.ImportFrom):
                return ast.ImportFrom(self.absolute(node), node.names, 0)
            node = copy.copy(node)
            for field in {"body", "orelse", "finalbody", "handlers", "cases"} & set(node._fields):
                setattr(node, field, list(map(pruned, getattr(node, field))))
            return node

        return [pruned(top) for top in self._body if not {top, *_nested(top)}.isdisjoint(nodes)]

    def absolute(self, node: ast.ImportFrom) -> str:
        package = self.file.split("/")[: -node.level] if node.level else []
        return ".".join([*package, *filter(None, [node.module])])

    def _offset(self, line: int, utf8_column: int) -> int:
        return self._offsets[line - 1] + len(self.lines[line - 1].encode()[:utf8_column].decode())

    def _collect(self, node: ast.stmt, owner: str, ready: int) -> None:
        def add(short: str, kind: Kind, origin: tuple[str, str] = ("", "")) -> str:
            unit = Unit(self, owner, short, kind, (node,), ready, origin)
            earlier = self.units.get(unit.name)
            if earlier and earlier.kind == "import" and kind in ("import", "value"):
                return unit.name  # The fallback for an import that may fail.
            if earlier and earlier.kind == kind != "class":
                unit = replace(unit, nodes=(*earlier.nodes, node))
            self.units[unit.name] = unit
            return unit.name

        if isinstance(node, syntax.FUNCTIONS):
            add(node.name, "function")
        elif isinstance(node, ast.ClassDef):
            name = add(node.name, "class")
            for member in node.body:
                self._collect(member, name, ready)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                add(alias.asname or top, "import", (alias.name if alias.asname else top, ""))
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                if alias.name == "*":
                    self.stars.append(self.absolute(node))
                elif node.module != "__future__":
                    add(alias.asname or alias.name, "import", (self.absolute(node), alias.name))
        elif any(isinstance(n, syntax.DEFINITIONS + _IMPORTS) for n in _nested(node)):
            for child in _children(node):
                self._collect(child, owner, ready)
        elif names := _assigned(node):
            for name in names:
                add(name, "value")
        elif not syntax.is_inert(node):
            add(_label(node), "statement")


def first_line(node: ast.stmt | ast.expr) -> int:
    decorators = node.decorator_list if isinstance(node, syntax.DEFINITIONS) else []
    return decorators[0].lineno if decorators else node.lineno


def _children(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def _nested(node: ast.stmt) -> Iterator[ast.stmt]:
    for child in _children(node):
        yield child
        yield from _nested(child)


def _targets(node: ast.stmt) -> Sequence[ast.expr]:
    if isinstance(node, ast.Assign):
        return node.targets
    return [node.target] if isinstance(node, ast.AnnAssign | ast.AugAssign) else []


def _assigned(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.For | ast.While):
        return []
    return sorted(
        syntax.stored(syntax.walk(t for n in (node, *_nested(node)) for t in _targets(n)))
    )


def _label(node: ast.stmt) -> str:
    """A name for a statement that binds none, which stays the same when its values change."""
    for statement in (node, *_nested(node)):
        if targets := _targets(statement):
            return ast.unparse(targets[0]) + ("" if statement is node else " (block)")
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            return f"{ast.unparse(statement.value.func)}(...)"
    return f"<{type(node).__name__.lower()}>"

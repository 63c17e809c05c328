"""Splice old units into the bad release's source, with whatever they need in order to run.

Support only ever binds a name that the bad release leaves unbound, so it replaces nothing.
"""

import ast
import builtins
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from lossbisect.explanation.functions import syntax
from lossbisect.explanation.functions.swaps import Difference, Part, Swap
from lossbisect.explanation.functions.units import Module, Unit


def build_patch(difference: Difference, swaps: Iterable[Swap]) -> dict[str, str]:
    """The files that differ from the bad release's. The order of `swaps` plays no part."""
    ordered = sorted(swaps, key=lambda s: (s.label, [[n.lineno for n in side] for side in s.code]))
    return _Patcher(difference).build(ordered)


class _Patcher:
    def __init__(self, difference: Difference) -> None:
        self.difference = difference
        self.good, self.bad = difference.good, difference.bad
        self.edits: dict[Module, list[tuple[int, int, str]]] = defaultdict(list)
        self.files: dict[str, str] = {}
        self.placed: dict[tuple[str, str], int] = {}
        self.unsupported: deque[tuple[Unit, Module]] = deque()

    def build(self, swaps: list[Swap]) -> dict[str, str]:
        for swap in swaps:
            if module := self.bad.module(swap.file):
                self._apply(swap, module)
        while self.unsupported:
            self._support(*self.unsupported.popleft())
        for module, edits in self.edits.items():
            pieces, done = [], 0
            for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
                if start >= done:  # `a, b = ...` is one statement under two names.
                    pieces += [module.text[done:start], text]
                    done = end
            self.files[module.file] = "".join([*pieces, module.text[done:]])
        return dict(sorted(self.files.items()))

    def _apply(self, swap: Swap, module: Module) -> None:
        old, new = swap.old, swap.new
        if old and swap.part:
            self._put_part(swap.part, old, module)
        elif old and not new and swap.owner:
            self._add_member(old, module.units[swap.owner])
        elif old and (not new or "import" in (old.kind, new.kind)):
            # One import statement may bind other names too, so it stays and is overridden.
            self._add(old, module, new.ready if new else self._old_place(old, module))
        elif new and new.kind == "import":
            self.edits[module].append((new.ready, new.ready, f"del {new.name}\n"))
        elif new:
            self._replace(old, new)

    def _put_part(self, part: Part, old: Unit, module: Module) -> None:
        indent, (start, end) = module.indent(part.new), module.span(part.new)
        text = self._source(old, part.old, module, indent) or "pass"
        text = "".join(f"{before} = {after}\n{indent}" for before, after in part.renamed) + text
        if part.place == "before":
            end, text = start, f"{text}\n{indent}"
        elif part.place == "after":
            start, text = end, f"\n{indent}{text}"
        elif isinstance(part.new, ast.expr) and "\n" in text:
            text = f"({text})"
        self.edits[module].append((start, end, text))
        if statements := [ast.Expr(n) if isinstance(n, ast.expr) else n for n in part.old]:
            self.unsupported.append((replace(old, nodes=tuple(statements)), module))

    def _replace(self, old: Unit | None, new: Unit) -> None:
        module = new.module
        header = old is not None and old.kind == new.kind == "class"
        for index, node in enumerate(new.nodes):
            indent, text = module.indent(node), "pass"
            if old and len(old.nodes) == len(new.nodes):
                text = self._source(old, [old.nodes[index]], module, indent, header=header)
            elif old and (new.kind != "statement" or index == len(new.nodes) - 1):
                text = self._source(old, self._in_force(old), module, indent)
            if old and old.short != new.short:
                text = re.sub(rf"\b(def|class) {old.short}\b", rf"\1 {new.short}", text, count=1)
            self.edits[module].append((*module.span(node, header=header), text))
        if old:
            self.unsupported.append((old, module))

    def _in_force(self, old: Unit) -> list[ast.stmt]:
        """Of a function defined in each branch of an `if`, the one that ran."""
        called = [node for node in old.nodes if self.good.called(old.file, node)]
        return called if called and not old.owner else list(old.nodes)

    @staticmethod
    def _source(
        old: Unit,
        nodes: Sequence[ast.stmt | ast.expr],
        into: Module,
        indent: str,
        *,
        header: bool = False,
    ) -> str:
        text = f"\n{indent}".join(old.module.source(n, indent, header=header) for n in nodes)
        for node in syntax.walk(nodes if old.file != into.file else ()):
            if isinstance(node, ast.ImportFrom) and node.level:
                relative = "." * node.level + (node.module or "")
                text = text.replace(f"from {relative} ", f"from {old.module.absolute(node)} ")
        return text

    def _add_member(self, old: Unit, cls: Unit) -> None:
        module, node = cls.module, cls.nodes[-1]
        key = (module.file, f"{cls.name}.{old.short}")
        if key in self.placed or not isinstance(node, ast.ClassDef):
            return
        indent = module.indent(node.body[0])
        self.placed[key] = offset = module.after(node)
        text = f"{indent}{self._source(old, list(old.nodes), module, indent)}\n"
        # First at its offset: what follows the class at module level would end the class.
        self.edits[module].insert(0, (offset, offset, text))
        self.unsupported.append((old, module))

    @staticmethod
    def _old_place(old: Unit, module: Module) -> int:
        """The offset after the nearest earlier neighbour that is still in the file."""
        earlier = [u for u in old.module.members("") if u.ready < old.ready]
        kept = [module.units[u.name].ready for u in earlier if u.name in module.units]
        return kept[-1] if kept and old.kind != "import" else 0

    def _add(self, old: Unit, module: Module, offset: int = 0) -> int:
        """Bind a name at module level, as early as what it needs at import time allows."""
        key = (module.file, old.name)
        self.placed[key] = offset = max(offset, module.after_imports)
        if old.kind == "import":
            text = self._import(old)
        else:
            nodes = old.module.with_conditions(old.nodes) if old.kind == "value" else [*old.nodes]
            needs = syntax.loaded(syntax.walk(nodes, "body"))
            if old.kind in ("value", "statement"):
                called = (old.module.units.get(name) for name in sorted(needs))
                needs |= {n for u in called if u and u.kind == "function" for n in u.reads}
            offset = max([offset, *(self._need(old.file, n, module) for n in sorted(needs))])
            text = self._source(old, self._in_force(old), module, "") + "\n"
            if len(old.fellows) > 1 or nodes != [*old.nodes]:
                text = _binding_only(old.name, nodes)
            self.unsupported.append((old, module))
        self.placed[key] = offset
        self.edits[module].append((offset, offset, text))
        if old.kind == "value":
            for other in old.module.members(""):
                if other.kind == "statement" and other.subject == old.name:
                    self._need(old.file, other.name, module)
        return offset

    def _support(self, old: Unit, module: Module) -> None:
        parts = list(syntax.walk(old.nodes))
        local = syntax.local_names(parts) if old.kind == "function" else set()
        at_import = syntax.loaded(syntax.walk(old.nodes, "body"))
        for name in sorted(syntax.loaded(parts) - local | at_import):
            self._need(old.file, name, module)
        self._support_elsewhere(old)

    def _support_elsewhere(self, old: Unit) -> None:
        for file, name in sorted(set(self.good.through_modules(old))):
            self._restore(file, name)
        used = {n.attr for n in syntax.walk(old.nodes) if isinstance(n, ast.Attribute)}
        for name in sorted(used | old.mentions):
            for member, cls in self.difference.spare_members.get(name, []):
                if member in self.good.live:
                    self._add_member(member, cls)

    def _need(self, home: str, name: str, module: Module) -> int:
        """Give `module` a name that the old file `home` had, and say from where on it is bound."""
        if (module.file, name) in self.placed:
            return self.placed[module.file, name]
        unbound = name in module.only_for_typing
        if name in module.units and not unbound:
            return module.units[name].ready
        old = self.good.unit(home, name) or self.good.resolve(home, name)
        inherited = not unbound and self.bad.resolve(module.file, name)
        if not old or inherited or hasattr(builtins, name):
            return 0
        new = self._successor(old)
        if new and new.module is module and new.name != name:
            self.placed[module.file, name] = new.ready
            self.edits[module].append((new.ready, new.ready, f"{name} = {new.name}\n"))
            return new.ready
        if old.kind != "import" and (new or old.file != home):
            self.placed[module.file, name] = offset = module.after_imports
            self.edits[module].append((offset, offset, self._import_definition(old, name)))
            return offset
        return self._add(old, module)

    def _import(self, old: Unit) -> str:
        dotted, taken = old.origin
        target = self.good.resolve(old.file, old.name)
        if target and target.kind != "import":
            return self._import_definition(target, old.name)
        if file := self.good.module_named(old):
            self._restore_file(file)
        dotted, taken = target.origin if target else old.origin
        statement = f"from {dotted} import {taken}" if taken else f"import {dotted}"
        return _optional(f"{statement} as {old.name}")

    def _import_definition(self, old: Unit, alias: str) -> str:
        if old.file not in self.good.imported:
            return ""  # The old code never reached it.
        new = self._successor(old)
        if not new:
            self._restore(old.file, old.name)
        dotted = (new or old).file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        return _optional(f"from {dotted} import {(new or old).name} as {alias}")

    def _successor(self, old: Unit) -> Unit | None:
        """Old code may not call a renamed function as it now expects, so it brings its own."""
        new = self.difference.counterpart(old)
        return None if new and new.name != old.name and old.kind == "function" else new

    def _restore(self, file: str, name: str) -> None:
        if file not in self.good.imported:
            return
        if module := self.bad.module(file):
            self._need(file, name, module)
        else:
            self._restore_file(file)
        if submodule := self.good.file_of(f"{file.removesuffix('/__init__.py')}/{name}"):
            self._restore_file(submodule)

    def _restore_file(self, file: str) -> None:
        module = self.good.module(file) if file in self.good.imported else None
        if not module or file in self.files or (self.bad.root / file).exists():
            return
        self.files[file] = module.text
        self._restore_file(f"{file.removesuffix('/__init__.py').rpartition('/')[0]}/__init__.py")
        for unit in module.members(""):
            source = self.good.file_of(unit.origin[0])
            if unit.kind != "import":
                self._support_elsewhere(unit)
            elif source:
                self._restore(source, unit.origin[1])


def _binding_only(name: str, statements: list[ast.stmt]) -> str:
    """Run them in a scope of their own, so that their other names keep their values."""
    scope: Any = ast.parse(f"def _old_{name}(): return locals()").body[0]
    scope.body[:0] = statements
    taken = f'if "{name}" in (_old_{name} := _old_{name}()):\n    {name} = _old_{name}["{name}"]\n'
    return f"{ast.unparse(scope)}\n{taken}"


def _optional(statement: str) -> str:
    # The original may have stood under a condition, such as a library being installed.
    return f"try:\n    {statement}\nexcept Exception:\n    pass\n"

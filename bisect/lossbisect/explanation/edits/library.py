"""What a release's source says about a name: who has it, where it lives, and what replaces it."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from lossbisect.environments.installed import Installed
from lossbisect.explanation.functions.syntax import FUNCTIONS, last_name
from lossbisect.readers.python import parse

# Each name in the order of the source, with its definition's text apart from the name.
Names = dict[str, str]

_FORETELLS = r"(?i:deprecat|renamed|instead|in favou?r of|moved|replaced)"
# A longer text is documentation, which mentions many names.
_LONGEST_NOTICE = 500
# Of those that mention a name, only the outermost are parsed.
_MOST_FILES = 20


class Library:
    def __init__(self, files: Mapping[str, str]) -> None:
        """`files` are sources by their path, relative to where they are imported from."""
        self._texts = {_module_of(path): text for path, text in sorted(files.items())}
        self._trees: dict[str, ast.Module] = {}

    @classmethod
    def of(cls, packages: Iterable[Installed], own: Mapping[str, str]) -> Library:
        """With the user's `own` files, whose classes may inherit from the packages'."""
        paths = ((p.site, name) for p in packages for name in p.hashes if name.endswith(".py"))
        files = {name: (site / name).read_text("utf-8", "replace") for site, name in paths}
        return cls({**files, **own})

    def has_module(self, module: str) -> bool:
        return module in self._texts

    def modules_named(self, last: str) -> list[str]:
        return [module for module in self._texts if module.endswith(f".{last}")]

    def homes(self, name: str) -> list[str]:
        """The modules that define it."""
        defining = rf"(?m)^[ \t]*(?:class|def) {name}\b|^{name} *[:=]"
        return [m for m in self._matching(name, defining) if name in self.defined_in(m)]

    def public_home(self, module: str, name: str) -> str:
        """The outermost package above the module that mentions the name, and so may export it."""
        parts = module.split(".")
        packages = (".".join(parts[:length]) for length in range(1, len(parts)))
        offering = (p for p in packages if re.search(rf"\b{name}\b", self._texts.get(p, "")))
        return next(offering, module)

    def defined_in(self, module: str) -> Names:
        return _names(self._tree(module).body) if self.has_module(module) else {}

    def members(self, owner: str) -> Names:
        """Of the classes of that name, with what they inherit and what they assign to `self`."""
        found: Names = {}
        for node in self._lineage(owner):
            assigning = (n for n in ast.walk(node) if "self." in _target_of(n))
            found |= _names([*assigning, *node.body])
        return found

    def parameters(self, callee: str) -> Names:
        """Of "function", "Class" or "Class.method". A dataclass's fields count."""
        owner, _, name = callee.removesuffix(".__init__").rpartition(".")
        found: Names = {}
        functions = [] if owner else self._definitions(name)
        for node in self._lineage(owner or name):
            wanted = name if owner else "__init__"
            functions += [n for n in node.body if getattr(n, "name", "") == wanted]
            found |= _names(n for n in node.body if isinstance(n, ast.AnnAssign) and not owner)
        for given in (node.args for node in functions if isinstance(node, FUNCTIONS)):
            defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
            pairs = zip(given.args + given.kwonlyargs, defaults + given.kw_defaults, strict=False)
            for arg, default in pairs:
                found[arg.arg] = " = ".join(ast.unparse(n) for n in (arg.annotation, default) if n)
        return found

    def notices(self, name: str) -> Iterator[str]:
        """What it says of the name's future, in its warnings and decorators."""
        nearby = rf"(?s)\b{name}\b.{{0,300}}?{_FORETELLS}|(?i:deprecat)\w*\([^)]{{0,200}}\b{name}\b"
        for module in self._matching(name, nearby):
            lines = enumerate(self._texts[module].split("\n"), 1)
            mentions = [number for number, line in lines if name in line]
            for node in _around(self._tree(module), mentions):
                if _name_of(node) == name:
                    parts = (part for text in _strings(node) for part in text.split("\n\n"))
                    texts = [f"{name} {part}" for part in parts]
                elif isinstance(node, ast.Call):
                    words = [last_name(node.func), *_strings(node)]
                    texts = [" ".join(f"`{w}`" if w.isidentifier() else w for w in words)]
                else:
                    continue
                yield from (text for text in texts if is_notice(text, name))

    def _matching(self, name: str, pattern: str) -> list[str]:
        found = (m for m, text in self._texts.items() if name in text and re.search(pattern, text))
        return sorted(found, key=lambda module: module.count("."))[:_MOST_FILES]

    def _tree(self, module: str) -> ast.Module:
        if module not in self._trees:
            self._trees[module] = ast.Module([], [])
            with contextlib.suppress(SyntaxError, ValueError, RecursionError):
                self._trees[module] = parse(self._texts[module])
        return self._trees[module]

    def _definitions(self, name: str) -> list[ast.AST]:
        """Methods too."""
        trees = map(self._tree, self._matching(name, rf"(?:class|def) {name}\b"))
        tops = [node for tree in trees for node in tree.body]
        inner = (node for top in tops for node in ast.iter_child_nodes(top))
        return [node for node in (*tops, *inner) if getattr(node, "name", "") == name]

    def _lineage(self, name: str) -> list[ast.ClassDef]:
        """The classes of that name, after their bases."""
        names, found = [name], []
        for each in names:
            for node in self._definitions(each) if each.isidentifier() else ():
                if isinstance(node, ast.ClassDef):
                    found.append(node)
                    names += [base for base in map(last_name, node.bases) if base not in names]
        return found[::-1]


def is_notice(text: str, name: str) -> bool:
    mentions = len(text) <= _LONGEST_NOTICE and re.search(rf"\b{name}\b", text)
    return bool(mentions and re.search(_FORETELLS, text))


def _around(node: ast.AST, lines: Sequence[int]) -> Iterator[ast.AST]:
    """The nodes under this one that hold any of these lines."""
    for child in ast.iter_child_nodes(node):
        first = min(getattr(n, "lineno", 0) for n in (child, *getattr(child, "decorator_list", ())))
        if any(first <= line <= getattr(child, "end_lineno", line) for line in lines):
            yield child
            yield from _around(child, lines)


def _strings(node: ast.AST) -> list[str]:
    constants = [part for part in ast.walk(node) if isinstance(part, ast.Constant)]
    constants.sort(key=lambda part: (part.lineno, part.col_offset))
    return [part.value for part in constants if isinstance(part.value, str)]


def _module_of(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _target_of(node: ast.AST) -> str:
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
    return ""


def _name_of(node: ast.AST) -> str:
    if isinstance(node, (ast.ClassDef, *FUNCTIONS)):
        return node.name
    return _target_of(node).removeprefix("self.")


def _names(nodes: Iterable[ast.AST]) -> Names:
    named = ((_name_of(node), node) for node in nodes)
    return {name: ast.unparse(n).replace(name, "") for name, n in named if name.isidentifier()}

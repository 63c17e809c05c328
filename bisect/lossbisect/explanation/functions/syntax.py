"""Questions about a piece of Python syntax."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_INERT_FIELDS = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}


def is_inert(node: object) -> bool:
    """A docstring, `...` or `pass`."""
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def shape(code: object, renamed: Mapping[str, str] | None = None) -> tuple[object, ...]:
    """A value that is equal for code that differs only in layout, docstrings or annotations.

    It is flat, since a long expression is nested deeper than Python can recurse.
    """
    parts: list[object] = []
    stack = [(code, renamed or {})]
    while stack:
        node, names = stack.pop()
        inside: list[object] = []
        if isinstance(node, list | tuple):
            inside = [item for item in node if not is_inert(item)]
            parts.append(len(inside))
        elif isinstance(node, ast.AnnAssign) and node.value:
            inside = [[node.target], node.value]
            parts.append("Assign")
        elif isinstance(node, ast.AST):
            inside = [value for name, value in ast.iter_fields(node) if name not in _INERT_FIELDS]
            parts.append(type(node).__name__)
        else:
            parts.append(repr(names.get(node, node) if isinstance(node, str) else node))
        stack += [(child, {} if isinstance(node, ast.Constant) else names) for child in inside]
    return tuple(parts)


def walk(nodes: Iterable[ast.AST], *skipped: str) -> Iterator[ast.AST]:
    """Every node, but for those under the named fields of a function or an annotated name."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        yield node
        prunes = isinstance(node, (*FUNCTIONS, ast.arg, ast.AnnAssign))
        for field in node._fields:
            if field == "ctx" or (prunes and field in skipped):
                continue
            value = getattr(node, field, None)
            if isinstance(value, ast.AST):
                stack.append(value)
            elif isinstance(value, list):
                stack += [child for child in value if isinstance(child, ast.AST)]


def loaded(nodes: Iterable[ast.AST]) -> set[str]:
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}


def stored(nodes: Iterable[ast.AST]) -> set[str]:
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def local_names(inside: Sequence[ast.AST]) -> set[str]:
    """Given a function's nodes, the names that are its own. Nested scopes count as part of it."""
    names = stored(inside) | {n.arg for n in inside if isinstance(n, ast.arg)}
    names |= {n.asname or n.name for n in inside if isinstance(n, ast.alias)}
    return names - {name for n in inside if isinstance(n, ast.Global) for name in n.names}


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def defaults(function: ast.FunctionDef | ast.AsyncFunctionDef) -> dict[str, ast.expr]:
    args = function.args
    positional = zip(reversed(args.posonlyargs + args.args), reversed(args.defaults), strict=False)
    pairs = (*positional, *zip(args.kwonlyargs, args.kw_defaults, strict=True))
    return {arg.arg: default for arg, default in pairs if default}


def accepts(function: ast.AST, call: ast.Call, *, bound: bool) -> bool:
    """Whether the call's arguments could fit the function's parameters."""
    if not isinstance(function, FUNCTIONS):
        return True
    args = function.args
    static = any(last_name(d) == "staticmethod" for d in function.decorator_list)
    positional = [a.arg for a in args.posonlyargs + args.args][bound and not static :]
    keywords = {k.arg for k in call.keywords if k.arg}
    if not args.kwarg and keywords - {*positional, *(a.arg for a in args.kwonlyargs)}:
        return False
    if any(isinstance(a, ast.Starred) for a in call.args) or len(keywords) < len(call.keywords):
        return True
    required = positional[len(call.args) : max(0, len(positional) - len(args.defaults))]
    return set(required) <= keywords and bool(args.vararg or len(call.args) <= len(positional))

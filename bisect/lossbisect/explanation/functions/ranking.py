"""Order swaps, likeliest first. The order decides what a search costs, not what it may claim."""

import ast
import math
import re
from collections import Counter
from collections.abc import Sequence

from lossbisect.explanation.functions import syntax
from lossbisect.explanation.functions.contract import Hint
from lossbisect.explanation.functions.statements import changes_that_ran, overwrites_new_code
from lossbisect.explanation.functions.swaps import Difference, Swap
from lossbisect.explanation.functions.units import Unit

_NUMERIC = re.compile(
    r"(^|_)(torch|np|numpy|math|nn|dtype|b?float\d*|half|double|autocast|seed\w*|rand\w*|generator"
    r"|shuffle|sampler|init\w*|uniform|normal|dropout|mask|scal\w+|eps|loss|grad\w*|lr|weights?"
    r"|bias|norm|sum|mean|sqrt|exp|softmax|act|activation|attn|attention|logits|batch|steps?)(_|$)"
)
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.MatMult)
_MESSAGES = re.compile(r"warn\w*|info|debug|error|print")
# The last changed function before the difference gains this much, and this many times its score.
# The second figure is how many functions further back that gain is halved.
_JUST_BEFORE, _HALVED_AFTER = 2, 5
# What is left of the score of a change that was seen to have had no chance to matter.
_UNLIKELY = 0.15


def looks_numeric(name: str) -> bool:
    return bool(_NUMERIC.search(name.lower()))


def rank(difference: Difference, swaps: Sequence[Swap], hints: Sequence[Hint]) -> list[Swap]:
    scores = {swap: _prior(swap, difference) for swap in swaps}
    leads = {swap: _lead(swap, difference) for swap in swaps}
    # What was first called shortly before the difference showed is the likeliest to have made it.
    earlier = sorted({lead for lead in leads.values() if lead is not None and lead >= 0})
    for swap, lead in leads.items():
        if lead is not None and lead >= 0:
            gain = _JUST_BEFORE / (1 + earlier.index(lead) / _HALVED_AFTER)
            scores[swap] += gain * (1 + scores[swap])
    for index, hint in enumerate(hints):
        release = difference.good if hint.side == "good" else difference.bad
        module = release.module(hint.file) if hint.file else None
        pointed = module.at(hint.line) if module and hint.line else None
        in_class = [u for u in release.ran if hint.class_name and u.owner == hint.class_name]
        around = [pointed] if pointed else in_class
        for swap in scores:
            scores[swap] += hint.weight * _closeness(swap, hint, pointed, around) / (1 + index)
    longest = max(side.longest_likely_lead for side in (difference.good, difference.bad))
    for swap, lead in leads.items():
        timely = lead is None or 0 <= lead <= longest
        cleared = swap.owner in difference.bad.agreeing_classes or _answered_alike(swap, difference)
        idle = _changed_lines_never_ran(swap, difference)
        if cleared or idle or not timely or overwrites_new_code(swap):
            scores[swap] *= _UNLIKELY
    return sorted(scores, key=lambda swap: (swap.remote, -scores[swap], swap.label))


def _lead(swap: Swap, difference: Difference) -> int | None:
    sides = ((swap.new, difference.bad), (swap.old, difference.good))
    leads = (release.lead(unit.file, unit.nodes[-1]) for unit, release in sides if unit)
    return next((lead for lead in leads if lead is not None), None)


def _answered_alike(swap: Swap, difference: Difference) -> bool:
    """As a check for an optional package does, however it was rewritten."""
    if not (swap.old and swap.new and (before := difference.good.answers_of(swap.old))):
        return False
    return before == difference.bad.answers_of(swap.new)


def _changed_lines_never_ran(swap: Swap, difference: Difference) -> bool:
    if swap.part or changes_that_ran(swap, difference) != []:
        return False
    old, new = (getattr(unit.nodes[-1], "decorator_list", []) for unit in swap.units)
    return syntax.shape(old) == syntax.shape(new)


def _closeness(swap: Swap, hint: Hint, pointed: Unit | None, around: Sequence[Unit]) -> float:
    if pointed in swap.units:
        return 8
    if hint.name and hint.name in _names_set(swap):
        return 6
    if hint.class_name and hint.class_name in (swap.owner, swap.name):
        return 5
    # A configuration's constructor, say, that sets other attributes than before, for use here.
    stored = swap.old.stores ^ swap.new.stores if swap.old and swap.new else frozenset()
    if any(stored & unit.mentions for unit in around):
        return 4
    if any(swap.name in unit.reads or swap.owner in unit.reads for unit in around):
        return 3
    files = {hint.file, *(unit.file for unit in around)}
    return 1.5 if any(unit.file in files for unit in swap.units) else 0


def _names_set(swap: Swap) -> set[str]:
    """The variables and attributes that one side of the swap assigns in a way of its own."""
    old, new = (
        {
            (syntax.last_name(target).lstrip("_"), repr(syntax.shape(node.value)))
            for node in syntax.walk(side)
            if isinstance(node, ast.Assign)
            for target in node.targets
        }
        for side in swap.code
    )
    return {name for name, _ in old ^ new}


def _prior(swap: Swap, difference: Difference) -> float:
    """From 0 to about 4: how much the change looks like one of numbers."""
    before, after = (_tokens(*side) for side in zip((swap.old, swap.new), swap.code, strict=True))
    changed = (before - after) + (after - before)
    numeric = sum(1 for token in changed if token.startswith("#") or looks_numeric(token))
    density = numeric / (len(changed) + 2)
    score = min(math.log1p(numeric), 2) + 2 * density + 0.3 * bool(changed)
    score += 0.5 * (looks_numeric(swap.short) and swap.short != "__init__")
    # What only one side used can't be the first place where they part.
    one_sided = (swap.old and swap.old not in difference.good.live) or (
        swap.new and swap.new not in difference.bad.live
    )
    idle_class = swap.units[0].kind == "class" and not any(
        member in release.ran
        for unit in swap.units
        for member in unit.module.members(unit.name)
        for release in (difference.good, difference.bad)
    )
    if one_sided or idle_class:
        return 0.3 * score
    return score * (1 if swap.units[0].kind == "function" else 0.7)


def _tokens(unit: Unit | None, code: Sequence[ast.AST]) -> Counter[str]:
    """Names, numbers and operators, leaving out those that only make a message."""
    if unit is None:
        return Counter()
    parts = unit.parts if code is unit.nodes else list(syntax.walk(code))
    messages = [
        node
        for node in parts
        if isinstance(node, ast.Raise | ast.Assert)
        or (isinstance(node, ast.Call) and _MESSAGES.fullmatch(syntax.last_name(node.func)))
    ]
    skipped = set(syntax.walk(messages))
    tokens = Counter(filter(None, unit.origin))
    for node in parts:
        if node in skipped:
            continue
        if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, _ARITHMETIC):
            tokens[f"#{type(node.op).__name__}"] += 1
        elif isinstance(node, ast.Constant):
            number = type(node.value) in (int, float)
            tokens[f"#{node.value!r}" if number else str(node.value)[:40]] += 1
        elif name := syntax.last_name(node):
            tokens[name] += 1
    return tokens

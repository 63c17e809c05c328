"""The draft's text as it grows, and the variables in it."""

from __future__ import annotations

import builtins
import keyword
import re
import weakref
from itertools import groupby
from typing import Any

from lossbisect_probes.draft.data import Code

_OWN_NAMES = ("torch", "np", "tempfile", "fill", "rows", "weight")
_FILL = '''def fill(model):
    """Seeded weights, so that the library's own initialisation plays no part."""
    torch.manual_seed(0)
    for weight in sorted(model.parameters(), key=torch.numel):
        weight.data.normal_(float(weight.ndim == 1), 0.2)'''


class Script:
    def __init__(self) -> None:
        self.imports: set[tuple[str, str]] = set()
        # The data comes first, so that it is the same whatever random numbers a release draws.
        self.data: list[Code] = []
        # The made-up data set, which is written anew with each batch that is seen.
        self.rows: list[Code] = []
        self.statements: list[str] = []
        self._taken = set(_OWN_NAMES)
        # Each variable's name, and the job's object that it stands for, by that object's id.
        self._variables: dict[int, tuple[str, weakref.ref[Any]]] = {}

    def new_name(self, wanted: str) -> str:
        if keyword.iskeyword(wanted) or hasattr(builtins, wanted):
            wanted += "_"
        numbered = (wanted + str(n) * (n > 1) for n in range(1, len(self._taken) + 2))
        name = next(name for name in numbered if name not in self._taken)
        self._taken.add(name)
        return name

    def bind(self, thing: Any, name: str) -> None:
        """From now on this variable stands for an object of the job's, which it doesn't hold."""
        self._variables[id(thing)] = name, weakref.ref(thing)

    def variable_of(self, thing: Any) -> str | None:
        name, reference = self._variables.get(id(thing), (None, None))
        return name if reference and reference() is thing else None

    def objects(self) -> list[Any]:
        """Those that variables stand for and that the job still has, the newest first."""
        alive = (reference() for _, reference in reversed(self._variables.values()))
        return [thing for thing in alive if thing is not None]

    def drafts(self, with_torch: bool) -> list[str]:
        data = [*self.data, *self.rows]
        forms = [code.short for code in data], [code.long for code in data]
        texts = (self._text([*form, *self.statements], with_torch) for form in forms)
        return list(dict.fromkeys(texts))

    def _text(self, lines: list[str], with_torch: bool) -> str:
        body = "\n".join(lines)
        head = ["import tempfile"]
        # Some libraries draw from numpy's generator, unless they are given a seed.
        with_numpy = bool(re.search(r"\bnp\.", body))
        head += ["import numpy as np"] * with_numpy + ["import torch"] * with_torch
        for module, pairs in groupby(sorted(self.imports), key=lambda pair: pair[0]):
            head.append(f"from {module} import {', '.join(name for _, name in pairs)}")
        head += [_FILL, "torch.manual_seed(0)"] * with_torch + ["np.random.seed(0)"] * with_numpy
        return "\n".join([*head, body, ""])

"""One candidate under other arguments, or on another device."""

from __future__ import annotations

import re
from dataclasses import replace

from lossbisect.environments.model import Candidate, Setting, named
from lossbisect.environments.resolve import name_of
from lossbisect.errors import SetupError, Untestable
from lossbisect.investigation.catalog import Catalog
from lossbisect.runs.probe import Probe


def held_candidate(catalog: Catalog) -> Candidate:
    """The stack that --with and --with-file describe. Its label is empty."""
    requested = [name_of(requirement) for requirement in catalog.chooser.requested.requirements]
    asked = catalog.package != "transformers" and catalog.package not in requested
    try:
        stack = catalog.chooser.for_requirements([catalog.package] * asked, None)
        environment = stack.environment()
    except Untestable as error:
        raise SetupError(
            f"The packages won't install: {error.message}",
            error.hint or "Hold other versions with --with or --python.",
        ) from error
    catalog.note(f"Held for every run: {stack.describe()}.")
    names = dict.fromkeys((catalog.package, *requested))
    return Candidate("", environment, tuple(n for n in names if n in environment.versions))


class Variants:
    """Makes each variant once, in whatever order its settings are named."""

    def __init__(self, probe: Probe, device: str) -> None:
        self._device = device
        self._takes_device = any(b"--device" in script.read_bytes() for script in probe.scripts)
        self._made: dict[tuple[Candidate, frozenset[tuple[str, str]]], Candidate] = {}
        self._origins: dict[Candidate, tuple[Candidate, Setting]] = {}

    def of(self, candidate: Candidate, setting: Setting) -> Candidate:
        """`candidate`, which may be a variant already, with these settings over its own."""
        base, earlier = self._origins.get(candidate, (candidate, ()))
        merged = tuple(dict((*earlier, *setting)).items())
        device, arguments = None, list(base.arguments)
        for name, value in merged:
            if name == "device" and re.fullmatch(r"cpu|cuda(:\d+)?", value):
                device = None if value == self._device else value
                if not self._takes_device:
                    continue
                value = value.partition(":")[0]  # A run sees only its own GPU.
            arguments += [f"--{name}={value}"] if value[0] == "-" else [f"--{name}", value]
        label = ", ".join(filter(None, [base.label, named(merged)]))
        variant = replace(base, label=label, arguments=tuple(arguments), device=device)
        variant = self._made.setdefault((base, frozenset(merged)), variant)
        self._origins.setdefault(variant, (base, merged))
        return variant

"""Where candidates come from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lossbisect.environments.build import Builder
from lossbisect.environments.stack import StackChooser


@dataclass(frozen=True)
class Catalog:
    # The package whose releases and commits are meant.
    package: str
    chooser: StackChooser
    builder: Builder
    # Tells the user of a choice that was made for them.
    note: Callable[[str | None], None]

"""report.html: one file, with no script, that fetches nothing."""

from __future__ import annotations

import base64
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from lossbisect.quoting import split_code
from lossbisect.report import columns, size, wording
from lossbisect.report.setup_facts import system_information, two_sides
from lossbisect.result import Outcome

if TYPE_CHECKING:
    from lossbisect.report.plots import Plot


def templates_of(package: str) -> Environment:
    """A package's pages, in which all that is filled in stays text."""
    environment = Environment(
        loader=PackageLoader(package, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["split_code"] = split_code
    return environment


def report_page(outcome: Outcome, plots: Sequence[Plot]) -> str:
    environment = templates_of(__package__)
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    environment.tests["link"] = lambda text: bool(re.fullmatch(r"https?://\S+", text))
    tables = columns.ranked_tables(outcome)
    return environment.get_template("report.html").render(
        result=outcome.result,
        wording=wording,
        title=size.title(outcome),
        figures=size.size_lines(outcome),
        lead=size.leading_change(outcome.result),
        plots=plots,
        numbers=[grid for table in tables for grid in columns.number_grids(outcome, table, 20)],
        gradients=wording.gradient_grids(outcome.gradients, 10),
        system=system_information(outcome),
        has_repro=bool(outcome.probe and two_sides(outcome)),
    )

import io
import math
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from lossbisect.report.markdown import report_markdown
from lossbisect.report.page import report_page
from lossbisect.report.plots import draw_plots
from lossbisect.report.terminal import print_outcome
from lossbisect.result import Table
from report.outcomes import curve, found, gradients, scanned


def printed(outcome):
    console = Console(file=io.StringIO(), width=30)
    print_outcome(outcome, console)
    return console.file.getvalue()


def test_the_answer_comes_first_unwrapped_and_notes_last():
    message = "A long answer about [bold]this[/bold] :smile: and `that`, on one line."
    lines = printed(found(message=message)).splitlines()
    assert lines[0] == message
    assert lines[-1] == "  - Held torch 2.1.2 for every candidate."


def test_long_columns_are_cut_around_the_first_divergence():
    lines = printed(found(steps=1000, first=500)).splitlines()
    rows = {line.split()[0]: line for line in lines if line}
    assert rows["500"].endswith("first divergence")
    assert {"1", "499", "501", "1000"} <= rows.keys()
    assert len(lines) < 50


def test_sides_that_agree_are_shown_too():
    table = Table("a", "b", (curve([0.5, 0.25], [0.5, 0.25 + 1e-12]),))
    text = printed(replace(found(changes=(), answer=None), tables=(table,)))
    assert "0.25000000000099998" in text
    assert "diverge" not in text


def test_a_scan_shows_groups_yanks_causes_and_what_undoes_what():
    text = " ".join(printed(scanned()).split())
    assert "x 1.3 .. 1.4 (2) untestable: ImportError" in text
    assert "B 1.10 .. 1.19 (10) precision change; undone in 1.20; 2 not run; yanked: 1.10" in text
    assert "A 1.20 .. 1.29 (10) changed; undoes 1.10" in text
    assert "Suspects, not proved: `toy/a.py::f`" in text
    assert "Proved" not in text


def test_gradients_name_the_worst_and_where_the_error_enters():
    text = printed(replace(found(), gradients=gradients()[::-1]))
    assert "the error enters at `layers.3.weight`" in text
    assert text.index("layers.0.weight") < text.index("layers.3.weight")


def test_markdown_fits_an_issue_whatever_the_input():
    long = "<é&" * 30_000
    change = replace(found().result.changes[0], evidence=(long,) * 20, diff="+line\n" * 50_000)
    changes = (found().result.changes[0],) * 150 + (change,)
    outcome = found(message=long, changes=changes, notes=(long,) * 30, invocation=(long,))
    text = report_markdown(outcome)
    assert len(text.encode()) < 65_536
    assert text.count("<details>") == text.count("</details>")
    for part in ("first divergence", "`toy` version: 1.1 (good), 1.2 (bad)", "uv run", "left out"):
        assert part in text


def test_users_text_stays_text():
    words = "<script>x</script> ![i](http://a/b) **b** | @someone"
    change = replace(found().result.changes[0], first_bad=words, diff="```\n<script>")
    table = replace(found().tables[0], bad_version=words)
    outcome = replace(found(message=words, changes=(change,) * 3, notes=(words,)), tables=(table,))
    rendered = MarkdownIt().enable("table").render(report_markdown(outcome))
    for markup in ("<script", "<img", "<strong>b", "@someone"):
        assert markup not in rendered
    assert rendered.count("<th>") == 6 + 3
    assert "<script" not in report_page(outcome, [])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ([1.0], [math.nan]),
        ([math.nan, math.inf], [None, -math.inf]),
        ([1.7e308, -1.7e308, 5e-324], [0.0, 1e299, 0.0]),
        ([1.0] * 5000, [1.0] * 2500 + [math.nan] * 2500),
    ],
)
def test_awkward_numbers_still_plot(good, bad):
    table = Table("$a_{$", "_损失", (curve(good, bad, tolerance=0.0),), 0)
    (plot,) = draw_plots(replace(found(timeline=()), tables=(table,)))
    assert (plot.name, plot.png[:4]) == ("loss.png", b"\x89PNG")


def test_the_page_embeds_every_plot():
    outcome = replace(scanned(), gradients=gradients())
    plots = draw_plots(outcome)
    assert [plot.name for plot in plots] == ["loss.png", "timeline.png", "gradients.png"]
    page = report_page(outcome, plots)
    assert page.count('src="data:image/png') == page.count("src=") == 3


@pytest.mark.parametrize("name", ["a`b", "`", "`<b>x</b>` @all ``", "x` **y** `z"])
def test_a_backtick_in_a_name_stays_part_of_the_name(name):
    outcome = found()
    change = replace(outcome.result.changes[0], metric=name, functions=(f"{name}.py::f",))
    page = report_markdown(replace(outcome, result=replace(outcome.result, changes=(change,))))
    inline = [token for block in MarkdownIt().parse(page) for token in block.children or ()]
    spans = {token.content for token in inline if token.type == "code_inline"}
    assert {name, f"{name}.py::f"} <= spans

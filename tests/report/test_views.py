import io
import math
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from lossbisect.comparison.shifts import largest_shifts
from lossbisect.report.markdown import report_markdown
from lossbisect.report.page import report_page
from lossbisect.report.plots import draw_plots
from lossbisect.report.size import in_words
from lossbisect.report.terminal import print_outcome
from lossbisect.result import Change, Table
from report.outcomes import curve, found, gradients, scanned


def printed(outcome):
    console = Console(file=io.StringIO(), width=30)
    print_outcome(outcome, console)
    return console.file.getvalue()


def test_the_size_comes_first_then_the_release_unwrapped_and_notes_last():
    release = "A long answer about [bold]this[/bold] :smile: and `that`, on one line."
    lines = printed(found(message=f"{release}\nThe cause.")).splitlines()
    assert lines[:6] == [
        "loss 0.4 -> 0.48 at step 10 (+20%)",
        "",
        release,
        "",
        "Why",
        "  The cause.",
    ]
    assert lines[-1] == "  - Held torch 2.1.2 for every candidate."
    assert "tolerance" not in " ".join(lines)


def test_a_crowded_answer_fits_one_screen_and_keeps_its_last_notes():
    (change,) = found().result.changes
    change = replace(change, advice=("Pin it.", *["Or else."] * 9), patch="+line\n" * 500)
    notes = (*(f"Ignored {n}." for n in range(50)), "These uploads were held back.")
    lines = printed(found(changes=(change,) * 30, notes=notes)).splitlines()
    assert len(lines) <= 38 and "more are in report.html" in " ".join(lines)
    assert lines[lines.index("What to do") + 1 :][:2] == ["  Pin it.", ""]
    assert lines[-1] == "  - These uploads were held back."


def test_a_failure_leads_with_its_exception_and_has_no_table():
    effect = "The run fails with `TypeError: no`."
    change = Change(
        ("toy",), "1.1", "1.2", symptom="failure", failure="TypeError: no", effect=effect
    )
    outcome = found(changes=(change,), message=f"First bad release: toy 1.2. {effect}")
    outcome = replace(outcome, tables=(Table("1.1", "1.2", (curve([0.0], [1.0], "failed"),), 0),))
    assert printed(outcome).startswith(f"{effect}\n\nFirst bad release: toy 1.2.\n")
    page, issue = report_page(outcome, draw_plots(outcome)), report_markdown(outcome)
    assert "<h1>toy 1.2 fails with TypeError</h1>" in page
    assert "tolerance" not in printed(outcome) + issue + page


@pytest.mark.parametrize(
    ("curves", "lines"),
    [
        (
            [("loss", [2.0, 2.0], [2.0, 2.05]), ("printed:eval_loss", [2.181], [367.2])],
            ["eval_loss 2.18 -> 367 (168 times as large)", "loss 2 -> 2.05 at step 2 (+2.5%)"],
        ),
        ([("loss", [1.0], [math.nan]), ("grad_norm", [1.0], [9.0])], ["loss 1 -> NaN"]),
        ([("loss", [1.0, 1.0], [3.0, 1.0])], ["loss 1 -> 3 at step 1 (3 times as large)"]),
        ([("loss", [1.0], [1.0000002]), ("f1", [0.5], [0.0])], ["f1 0.5 -> 0"]),
        ([("loss", [0.5123456], [0.5123459])], ["loss 0.5123456 -> 0.5123459 (+0.000059%)"]),
        ([("loss", [1.0, 2.0], [1.0, None])], ["loss 2 -> missing at step 2"]),
        ([("seconds", [1.5, 1.6, 9.0], [5.8] * 3)], ["time 1.6 s -> 5.8 s (3.6 times as large)"]),
    ],
)
def test_the_size_is_in_the_users_own_terms(curves, lines):
    shifts = largest_shifts(curve(good, bad, name, 0.0) for name, good, bad in curves)
    assert list(map(in_words, shifts)) == lines


def test_long_columns_are_cut_around_the_first_divergence():
    lines = printed(found(steps=1000, first=500, command="compare")).splitlines()
    rows = {line.split()[0]: line for line in lines if line}
    assert rows["500"].endswith("first divergence")
    assert {"1", "499", "501", "1000"} <= rows.keys()


def test_sides_that_agree_are_shown_too():
    table = Table("a", "b", (curve([0.5, 0.25], [0.5, 0.25 + 1e-12]),))
    text = printed(replace(found(changes=(), answer=None, command="compare"), tables=(table,)))
    assert "0.25000000000099998" in text
    assert "diverge" not in text


def test_a_scan_shows_groups_yanks_causes_and_what_undoes_what():
    text = " ".join(printed(scanned()).split())
    assert "x 1.3 .. 1.4 (2) can't be tested: ImportError" in text
    assert "B 1.10 .. 1.19 (10) another precision; undone in 1.20; 2 not run; yanked: 1.10" in text
    assert "A 1.20 .. 1.29 (10) changed; undoes 1.10" in text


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

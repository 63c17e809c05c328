"""The manual's commands and links keep up with the program."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer

from lossbisect.cli.app import app
from lossbisect.cli.shared import Invocation

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
_COMMAND = re.compile(r"^[ $]*(?:\w+=\S+ )*(?:lossbisect|python -m bisect) ([a-z]+(?: .*)?)$", re.M)


def commands_in(page):
    blocks = re.findall(r"(?:^    .*\n)+|^```(?:sh|console)\n[^`]*", page.read_text(), re.M)
    return _COMMAND.findall("".join(blocks).replace("\\\n", " "))


COMMANDS = [command for page in PAGES for command in commands_in(page)]


def parse(line):
    """Parses down to the innermost command, and runs none."""
    command, words = typer.main.get_command(app), Invocation(shlex.split(line, comments=True)).own
    while words and words[0] in getattr(command, "commands", ()):
        command = command.commands[words.pop(0)]
    command.make_context("lossbisect", words)


def test_the_manual_shows_every_command():
    assert {line.split()[0] for line in COMMANDS} == set(typer.main.get_command(app).commands)


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: line[:40])
def test_each_command_in_the_manual_parses(line):
    parse(line)
    with pytest.raises(Exception, match="No such option"):
        parse(line.replace(" ", " --unheard-of ", 1) if " " in line else f"{line} --unheard-of")


def test_the_reference_has_every_option_of_run():
    reference = (ROOT / "docs/reference.md").read_text()
    options = [
        name for one in typer.main.get_command(app).commands["run"].params for name in one.opts
    ]
    assert [name for name in options if not re.search(rf"{name}(?![\w-])", reference)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_pasted_output_is_written_again_to_the_length_shown():
    write = runpy.run_path(str(ROOT / "benchmarks/guides.py"))["with_real_output"]
    page = "Text\n```console\n$ quiet\n$ start\n{}$ whole \\\n  too\n{}```\n"
    written = write(page.format("old\n...\n", "old\n"), lambda command: "one\n\ntwo\n")
    assert written == page.format("one\n...\n", "one\n\ntwo\n")

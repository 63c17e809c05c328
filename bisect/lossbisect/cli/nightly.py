"""`nightly`, `nightly accept` and `nightly init`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from lossbisect.errors import UsageError
from lossbisect.progress import log

app = typer.Typer(rich_markup_mode=None)

_Config = Annotated[
    Path | None,
    Option(metavar="FILE", help="The checks. [default: lossbisect.toml, or else pyproject.toml]"),
]
_Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="The reports and the history. [default: results/nightly]"),
]


@app.callback(invoke_without_command=True, subcommand_metavar="[COMMAND]")
def nightly(
    context: typer.Context,
    config: _Config = None,
    check: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this check. Repeatable.")
    ] = None,
    allow_known: Annotated[
        bool, Option("--allow-known", help="Exit 0 for a divergence that was reported before.")
    ] = False,
    device: Annotated[str, Option(metavar="auto|cpu|cuda[:N]", help="Where runs happen.")] = "auto",
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="Make N runs at once.")] = None,
    out: _Out = None,
    as_json: Annotated[bool, Option("--json", help="Print result.json.")] = False,
) -> None:
    """Check that the newest version still agrees with your baseline."""
    if context.obj.probe_arguments:
        raise UsageError("nightly takes nothing after `--`.", "Put it in the check's `args`.")
    if name := context.invoked_subcommand:
        if config or check or out:
            raise UsageError(
                f"Options before `{name}` don't reach it.", f"See lossbisect nightly {name} --help."
            )
        return
    from lossbisect.cli.live import live_progress
    from lossbisect.commands.nightly import night, views

    with live_progress():
        done = night.nightly(
            config,
            checks=check or (),
            allow_known=allow_known,
            out=out,
            device=device,
            jobs=jobs,
            invocation=context.obj.words,
        )
    _print((views.result_json if as_json else views.plain_text)(done.result, done.checks))
    log.info("\nReports, history and trend page: %s", done.out)
    raise typer.Exit(done.result.exit_code)


@app.command()
def accept(
    reason: Annotated[str, Option(metavar="TEXT", help="Why the new numbers are right.")],
    check: Annotated[
        str | None, Argument(metavar="[CHECK]", help="[default: each check that diverged]")
    ] = None,
    config: _Config = None,
    out: _Out = None,
) -> None:
    """Move a baseline to the version that the last night tested."""
    from lossbisect.commands.nightly import baselines
    from lossbisect.commands.nightly.config import read_config
    from lossbisect.commands.nightly.history import shown

    for name, one in baselines.accept(check, reason=reason, config=config, out=out).items():
        _print(f"{name}: moved from {one.package} {shown(one.previous)} to {shown(one.accepted)}.")
    _print(f"Commit {baselines.baselines_path(read_config(config))} to keep it.")


@app.command()
def init(
    config: Annotated[
        Path | None, Option(metavar="FILE", help="[default: lossbisect.toml]")
    ] = None,
) -> None:
    """Write a starter configuration."""
    from lossbisect.commands.nightly.config import init

    _print(f"Wrote {init(config)}. Check its baseline and probe, then run `lossbisect nightly`.")


def _print(text: str) -> None:
    # Under cron, stdout may take only ASCII.
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding))

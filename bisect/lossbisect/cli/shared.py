"""The options that the probing commands share, as Typer takes them."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from lossbisect.commands.options import FLAGS, Options
from lossbisect.errors import UsageError

if TYPE_CHECKING:
    from lossbisect.result import Outcome


# Typer takes an option that is repeated as a list.
_REPEATED = {Sequence[str]: list[str], Sequence[Path]: list[Path], Mapping[str, str]: list[str]}
_DEFAULTS = Options()


def _parameter(
    name: str, annotation: Any, default: Any = inspect.Parameter.empty
) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)


def _shared_parameters() -> Iterator[inspect.Parameter]:
    for attribute, (name, kind, flag) in FLAGS.items():
        default = getattr(_DEFAULTS, attribute)
        if kind is bool:
            name, default = f"no-{name}" if default else name, False
        elif kind in _REPEATED:
            kind, default = _REPEATED[kind] | None, None
        option = Option(f"--{name}", metavar=flag.metavar or None, help=flag.help)
        yield _parameter(attribute, Annotated[kind, option], default)
    yield _parameter("as_json", Annotated[bool, Option("--json", help="Print result.json.")], False)


class Invocation:
    """The command line as it was typed, split at `--`."""

    def __init__(self, words: list[str]) -> None:
        cut = words.index("--") if "--" in words else len(words)
        self.words = words
        self.own = words[:cut]
        self.probe_arguments = words[cut + 1 :]


def probing(command: Callable[..., "Outcome"]) -> Callable[..., None]:
    """Give a command the shared options as its `options`, and print the outcome that it returns."""
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]

    @functools.wraps(command)
    def wrapper(context: typer.Context, **given: Any) -> None:
        from lossbisect.cli.live import live_progress
        from lossbisect.cli.output import show

        invocation: Invocation = context.obj
        as_json, values = given.pop("as_json"), {name: given.pop(name) for name in FLAGS}
        for name, (_, kind, _) in FLAGS.items():
            if kind is bool:  # To type a switch turns its default round.
                values[name] ^= getattr(_DEFAULTS, name)
        values["variables"] = dict(map(_assignment, values["variables"] or ()))
        options = Options(
            **{name: value for name, value in values.items() if value is not None},
            arguments=invocation.probe_arguments,
            invocation=invocation.words,
        )
        default = _default_out(command.__name__, options, given)
        try:
            with live_progress():
                outcome = command(options=replace(options, out=options.out or default), **given)
        finally:
            # A folder that the user didn't ask for stays out of their `git status`.
            with contextlib.suppress(OSError):
                if options.out is None:
                    with (default / ".gitignore").open("x") as file:
                        file.write("*\n")
        show(outcome, options.out or default, as_json)

    own = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own]
    parameters = [_parameter("context", typer.Context), *own, *_shared_parameters()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    del wrapper.__wrapped__
    return wrapper


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise UsageError(f"--env {name!r} sets nothing.", "Write it as --env NAME=VALUE.")
    return name, value


def _default_out(command: str, options: Options, given: dict[str, Any]) -> Path:
    named = [
        value.rstrip("/").rpartition("/")[2] for value in given.values() if isinstance(value, str)
    ]
    probe = [Path(options.probe).stem] if options.probe else []
    name = re.sub(r"[^\w.]+", "-", "-".join([command, *probe, *named]), flags=re.ASCII)
    return Path("results") / name[:100]

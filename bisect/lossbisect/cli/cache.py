"""`cache list` and `cache prune`."""

import time
from typing import Annotated

import typer
from typer import Option

from lossbisect.commands.options import seconds_in
from lossbisect.errors import UsageError

app = typer.Typer(help="Look at the cache, or make it smaller.", rich_markup_mode=None)


@app.command("list")
def list_entries() -> None:
    """Show what the cache holds."""
    from lossbisect.cache import SECTIONS, Cache, disk_errors

    cache = Cache()
    with disk_errors(cache.root):
        entries = cache.entries()
    print(cache.root)
    for section in SECTIONS:
        if inside := [entry for entry in entries if entry.section == section]:
            days = (time.time() - inside[-1].last_used) / 86400
            size = _size(sum(entry.size for entry in inside))
            print(f"  {section:<13}{len(inside):>6} entries {size:>10}   up to {days:.0f} days old")
    print(f"{_size(sum(e.size for e in entries))} in all. Much of it is shared with uv's cache.")


@app.command()
def prune(
    max_size: Annotated[
        str | None, Option("--max-size", metavar="20GB", help="Keep at most this much.")
    ] = None,
    max_age: Annotated[
        str | None,
        Option("--max-age", metavar="30d", help="Remove what is unused for this long."),
    ] = None,
) -> None:
    """Remove the least recently used entries, sparing those in use. By default, after 30 days."""
    from lossbisect.cache import Cache, disk_errors

    size = _bytes(max_size) if max_size else None
    age = _seconds(max_age or "30d") if max_age or not max_size else None
    cache = Cache()
    with disk_errors(cache.root):
        removed = cache.prune(size, age)
    print(f"Removed {len(removed)} entries, {_size(sum(entry.size for entry in removed))}.")


def _bytes(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter

    try:
        return TypeAdapter(ByteSize).validate_python(text)
    except ValueError:
        raise UsageError(f"Can't read {text!r}.", "Give a size such as 500MB or 20GB.") from None


def _seconds(text: str) -> float:
    if (seconds := seconds_in(text, bare="d")) is not None:
        return seconds
    raise UsageError(f"Can't read {text!r}.", "Give an age such as 12h or 30d.")


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"

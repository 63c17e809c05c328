"""A user's text file, however it was saved."""

import logging
import re
import stat
import unicodedata
from pathlib import Path

from lossbisect.errors import UsageError

_SAMPLE = 8192
# For a file with no byte-order mark. Latin-1 takes any bytes, so nothing is left to statistical
# detectors, which take a log with colour codes for UTF-16 or for a binary file.
_ENCODINGS = ("utf-8", "cp1252", "latin-1")
# Terminals leave the other control characters in logs: bell, backspace, escape.
_CONTROL = re.compile("[\x01-\x06\x0e-\x19\x1c-\x1f]")
_INVISIBLE = re.compile("[\0\ufeff]")
# A pasted colour code has often lost its escape character.
_ANSI = re.compile(r"\x1b?\[[0-9;]{1,20}m(?![\]s])|\x1b\[[0-9;?]{0,20}[A-Za-z]")
# The decoder warns of replaced characters when a file is merely empty.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def read_text(path: Path, limit: int) -> str:
    """The file's text, each line ended by a line feed. `limit` is in bytes."""
    content = _read(path, limit + 1)
    if len(content) > limit:
        raise _too_large(path, limit)
    return _decode(content, path)


def read_start(path: Path, size: int) -> str:
    """The text of the file's first bytes, to tell what kind of file it is."""
    return _decode(_read(path, size, whole=False), path)


def as_displayed(text: str) -> str:
    """Without colour codes, and with one spelling for characters that look alike."""
    text = _ANSI.sub("", text) if "[" in text else text
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").replace("\u2212", "-")


def _read(path: Path, size: int, whole: bool = True) -> bytes:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise UsageError(f"{path} is a folder.", "Name a file inside it.")
        if whole and status.st_size >= size:
            raise _too_large(path, size - 1)
        with path.open("rb") as file:
            return file.read(size)
    except FileNotFoundError as error:
        raise UsageError(f"{path} doesn't exist.", "Check the path's spelling.") from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Can't read {path}: {cause}.", "Check the path.") from error


def _too_large(path: Path, limit: int) -> UsageError:
    size = f"{limit >> 20} MiB" if limit >= 1 << 20 else f"{limit} bytes"
    return UsageError(
        f"{path} is larger than the limit of {size}.",
        "Check that it is the right file, or cut it down to the part that matters.",
    )


def _decode(content: bytes, path: Path) -> str:
    from bs4 import UnicodeDammit

    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
    text = _INVISIBLE.sub("", text)
    sample = text[:_SAMPLE]
    if len(_CONTROL.findall(sample)) * 50 > len(sample):
        raise UsageError(
            f"{path} is not a text file.",
            "Unpack an archive first; export a workbook or an event file as CSV.",
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")

"""A user's text file, however it was saved."""

import codecs
import re
import stat
import unicodedata
from pathlib import Path

from lossbisect.errors import UsageError

_SAMPLE = 8192
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Terminals leave the other control characters in logs: bell, backspace, escape.
_CONTROL = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
# A pasted colour code has often lost its escape character.
_ANSI = re.compile(r"\x1b?\[[0-9;]{1,20}m(?![\]s])|\x1b\[[0-9;?]{0,20}[A-Za-z]")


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
    text = _ANSI.sub("", text)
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
    encoding = _wide_encoding(content[:_SAMPLE])
    text = content.decode(encoding or "utf-8", "replace")
    if encoding is None:
        # A few broken bytes among sound UTF-8 are a cut progress bar, not another encoding.
        broken = text.count("\ufffd")
        if broken and 2 * broken > len(text) - len(text.encode("ascii", "ignore")):
            text = content.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
    sample = text[:_SAMPLE]
    if len(_CONTROL.findall(sample)) * 50 > len(sample):
        raise UsageError(
            f"{path} is not a text file.",
            "Unpack an archive first; export a workbook or an event file as CSV.",
        )
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def _wide_encoding(sample: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if sample.startswith(mark):
            return encoding
    # Without a mark, mostly-ASCII text shows its width by where its zero bytes fall.
    zeros = tuple(sample[i::4].count(0) * 2 > len(sample[i::4]) for i in range(4))
    return {
        (False, True, True, True): "utf-32-le",
        (True, True, True, False): "utf-32-be",
        (False, True, False, True): "utf-16-le",
        (True, False, True, False): "utf-16-be",
    }.get((zeros[0], zeros[1], zeros[2], zeros[3]))

"""Python source as text and as a syntax tree."""

import ast
import gc
import io
import threading
import tokenize
import warnings

BYTE_ORDER_MARK = "\ufeff"
_ONE_AT_A_TIME = threading.Lock()


def encoding_of(source: bytes) -> str:
    """The one that the file declares. With it, a byte-order mark stays in the text."""
    return tokenize.detect_encoding(io.BytesIO(source).readline)[0].removesuffix("-sig")


def decoded(source: bytes) -> str:
    return source.decode(encoding_of(source))


def encoded(source: str) -> bytes:
    return source.encode(encoding_of(source.encode()), "backslashreplace")


def parse(source: str | bytes, file: str = "<unknown>") -> ast.Module:
    """As `ast.parse`, and safe beside other threads.

    CPython 3.11 and 3.12 keep one depth counter for all threads while they build a tree. A garbage
    collection can hand over to another thread in the middle, which ends in a `SystemError`.
    """
    source = source.removeprefix(BYTE_ORDER_MARK) if isinstance(source, str) else source
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Old releases are full of invalid escapes.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(source, file)
        except MemoryError as error:  # The parser's word for code that is nested too deeply.
            raise SyntaxError(f"{file} is nested too deeply to parse") from error
        finally:
            if collecting:
                gc.enable()

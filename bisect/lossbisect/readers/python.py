"""Python source as a syntax tree."""

import ast
import gc
import threading
import warnings

_ONE_AT_A_TIME = threading.Lock()


def parse(source: str | bytes, file: str = "<unknown>") -> ast.Module:
    """As `ast.parse`, and safe beside other threads.

    CPython 3.11 and 3.12 keep one depth counter for all threads while they build a tree. A garbage
    collection can hand over to another thread in the middle, which ends in a `SystemError`.
    """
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

"""Makes `python -m bisect` run lossbisect.

`bisect` is a standard-library module that `random` imports, so no package may take its name.
`lossbisect.pth` calls this module only in a process started as `python -m bisect`.
"""

import bisect
import os


def answer_to_bisect() -> None:
    """Give the real `bisect` a search path, so that Python runs our `__main__` as its own."""
    folders = [os.path.dirname(__file__)]
    bisect.__path__ = folders
    if bisect.__spec__ is not None:
        bisect.__spec__.submodule_search_locations = folders

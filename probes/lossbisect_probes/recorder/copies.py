"""In a scratch copy of the project, large files and folders are links until they are written."""

from __future__ import annotations

import os
import shutil


def make_private(mirror: str, path: str, only_the_name: bool) -> None:
    """Replace each link on the way to `path` by a copy. To rename or remove a link needs none."""
    if not path.startswith(mirror + os.sep):
        return
    place = mirror
    for part in os.path.relpath(path, mirror).split(os.sep):
        place = os.path.join(place, part)
        if not os.path.islink(place) or (place == path and only_the_name):
            continue
        original = os.path.realpath(place)
        ordinary = os.path.isdir(original) or os.path.isfile(original)
        if original.startswith(mirror + os.sep) or not ordinary:
            continue
        os.unlink(place)
        if os.path.isdir(original):
            os.mkdir(place)
            for name in os.listdir(original):
                os.symlink(os.path.join(original, name), os.path.join(place, name))
        else:
            shutil.copy2(original, place)

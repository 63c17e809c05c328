"""What each Python process of a run does about the shield, before the script starts."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import stat
import sys
from typing import Any

# Audit events of the changes that Landlock lets through.
_UNGUARDED = ("os.chmod", "os.chown", "os.truncate", "os.utime", "os.setxattr", "os.removexattr")


def is_shielded(way: str, scratch: str) -> bool:
    if way != "Landlock":
        marker = os.path.join(scratch, "shielded")
        return way == "none" or (os.path.exists(marker) and os.path.samefile(marker, os.devnull))
    device = os.path.join(scratch, f"device-{os.getpid()}")
    try:
        os.mknod(device, stat.S_IFBLK)
    except OSError as error:
        return error.errno == errno.EACCES  # Without Landlock, a refusal is EPERM.
    os.remove(device)
    return False


def guard_what_landlock_leaves(writable: list[str]) -> None:
    """Refuse to cut a real file short, or to change its permissions, owner or times."""
    allowed = tuple(os.path.join(folder, "") for folder in writable)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _UNGUARDED and not isinstance(arguments[0], int):
            path = os.path.realpath(os.fsdecode(arguments[0]))
            if os.path.exists(path) and not os.path.join(path, "").startswith(allowed):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    sys.addaudithook(audit)


def rename_across_mounts() -> None:
    """The shield puts folders of one disk on separate mounts, between which nothing is renamed."""
    # Before Python 3.11, pathlib keeps its own references to these functions.
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    for name in ("rename", "replace"):
        renaming = functools.partial(_rename_or_move, getattr(os, name))
        for owner in filter(None, (os, accessor)):
            setattr(owner, name, functools.update_wrapper(renaming, getattr(os, name)))


def _rename_or_move(rename: Any, src: Any, dst: Any, **relative_to: Any) -> None:
    try:
        rename(src, dst, **relative_to)
    except OSError as error:
        if error.errno != errno.EXDEV or any(relative_to.values()):
            raise
        _move(rename, os.fsdecode(src), os.path.abspath(os.fsdecode(dst)))


def _move(rename: Any, source: str, target: str) -> None:
    import shutil

    draft = f"{target}.{os.getpid()}.moving"
    is_folder = os.path.isdir(source) and not os.path.islink(source)
    remove: Any = shutil.rmtree if is_folder else os.remove
    try:
        if is_folder:
            shutil.copytree(source, draft, symlinks=True)
        else:
            shutil.copy2(source, draft, follow_symlinks=False)
        rename(draft, target)
    finally:
        with contextlib.suppress(OSError):
            remove(draft)
    remove(source)

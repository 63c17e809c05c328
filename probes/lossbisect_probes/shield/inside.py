"""What each Python process of a run does about the shield, before the script starts."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import stat
import sys
import time
from typing import Any

# Audit events of the changes that Landlock lets through.
_UNGUARDED = ("os.chmod", "os.chown", "os.truncate", "os.utime", "os.setxattr", "os.removexattr")
_DOWNLOADERS = (
    "huggingface_hub.file_download",
    "huggingface_hub._snapshot",
    "torch.hub",
    "filelock",
)
_DOWNLOADED = re.compile(r"/(hub|blobs|\w+s--[^/]+)(/|$)")
# The kernel stamps files by a clock that lags a few milliseconds.
_STARTED = time.time() - 0.01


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


def guard_downloads(caches: list[str]) -> None:
    """These folders are open for new downloads, and not for saving over one."""
    folders = tuple(os.path.join(folder, "") for folder in caches)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (writes or event in ("os.rename", "os.remove", "os.truncate", "shutil.rmtree")):
            return
        for target in arguments[: 1 + (event == "os.rename")]:
            path = "" if isinstance(target, int) else os.path.realpath(os.fsdecode(target))
            cached = path.startswith(folders) and _DOWNLOADED.search(path)
            if cached and _is_from_before(path) and not _is_downloading():
                raise OSError(errno.EROFS, os.strerror(errno.EROFS), os.fsdecode(target))

    sys.addaudithook(audit)


def _is_from_before(path: str) -> bool:
    return os.path.exists(path) and os.path.getctime(path) < _STARTED


def _is_downloading() -> bool:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if str(frame.f_globals.get("__name__")).startswith(_DOWNLOADERS):
            return True
    return False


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

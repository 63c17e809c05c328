"""Where runs keep what they write, which for checkpoints can be hundreds of gigabytes."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import psutil

from lossbisect.cache import Cache
from lossbisect.runs import watchdog

# File systems on a local disk. Any other may be in memory, or unable to hold an overlay's writes.
_DISKS = ("ext4", "xfs", "btrfs", "zfs", "f2fs")
# A socket's path has 103 bytes at most, and Python, torch and Ray add up to 63 to TMPDIR.
_LONGEST_TMPDIR = 40


def roomiest_disk(cache: Cache) -> Path:
    """TMPDIR if the user has set it to a disk, else the usual place with the most room."""
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}

    def is_on_disk(folder: Path) -> bool:
        kind = next((kinds[path] for path in (folder, *folder.parents) if path in kinds), "")
        return kind in _DISKS and os.access(folder, os.W_OK)

    temporary = Path(tempfile.gettempdir()).resolve()
    if "TMPDIR" in os.environ and is_on_disk(temporary):
        return temporary
    disks = filter(is_on_disk, (temporary, Path("/var/tmp").resolve(), cache.root / "drafts"))
    # In whole tens of gigabytes, so that on one disk the first place is taken.
    return max(disks, key=lambda path: shutil.disk_usage(path).free // 10**10, default=temporary)


def temporary_folder(scratch: Path) -> Path:
    """A run's TMPDIR. Where its path is too long for sockets, it is reached through a link."""
    folder, link = scratch / "tmp", Path(watchdog.link_to(str(scratch.parent)))
    if len(os.fsencode(folder)) <= _LONGEST_TMPDIR:
        return folder
    with contextlib.suppress(OSError):  # An earlier run has made it, or /tmp is closed to us.
        link.symlink_to(scratch.parent)
    return link / scratch.name / "tmp" if link.resolve() == scratch.parent else folder

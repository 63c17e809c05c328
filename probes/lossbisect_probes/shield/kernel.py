"""Has the kernel shield the user's files from this process and from all that it starts.

`ways.prepare` writes the plan. A forked probe calls `enter`, and any other is started as
`python kernel.py PLAN COMMAND...`.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import json
import os
import resource
import signal
import struct
import sys
from typing import Any

# The exit code of a process that could not be shielded, and so ran nothing.
FAILED = 214

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_MOVE, _MS_REC = 1, 32, 4096, 8192, 16384
_MS_UNBINDABLE, _MS_PRIVATE, _MS_SLAVE = 1 << 17, 1 << 18, 1 << 19
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_RLIMIT_LOCKS = 10
# Landlock's system calls have these numbers on every architecture that torch runs on.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14
_MAKE_BLOCK_DEVICE = 1 << 11


def _call(function: str, *arguments: Any, about: str = "") -> int:
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), about or function)
    return result


def _mount(source: str, target: str, flags: int, options: str = "") -> None:
    """With options, `source` is the type of a new file system."""
    kind, data = (source.encode(), options.encode()) if options else (None, None)
    _call("mount", os.fsencode(source), os.fsencode(target), kind, flags, data, about=target)


def _own_mounts() -> bool:
    """Take a private table of mounts. Returns whether that needed a user namespace."""
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _CLONE_NEWNS)
        nested = False
    except PermissionError:
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        nested = True
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("none", "/", _MS_REC | _MS_SLAVE)
    return nested


def _overlay(source: str, target: str, layer: str) -> None:
    # Named by descriptors, since a path may hold the commas and colons that part these options.
    lower, top = os.open(source, os.O_PATH), os.open(layer, os.O_PATH)
    held = "/proc/self/fd"
    folders = f"lowerdir={held}/{lower},upperdir={held}/{top}/upper,workdir={held}/{top}/work"
    # Only real root may have folders of the lower layer renamed.
    options = f"{folders},{'redirect_dir=on' if _is_real_root() else 'userxattr'}"
    try:
        # Without `volatile`, which needs Linux 5.10, each run would end by flushing the disk.
        _mount("overlay", target, 0, f"{options},volatile")
    except OSError:
        _mount("overlay", target, 0, options)
    finally:
        os.close(lower)
        os.close(top)


def _is_real_root() -> bool:
    with open("/proc/self/uid_map") as file:
        return file.read().split() == ["0", "0", "4294967295"]


def _write_protect(point: str) -> None:
    try:
        flags = os.statvfs(point).f_flag
    except OSError:
        return  # The run can't reach it either.
    # A user namespace may not clear these flags, whose numbers statvfs shares with mount.
    locked = flags & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    try:
        _mount("none", point, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | locked)
    except OSError as error:
        if error.errno != errno.EINVAL:  # That means that a later mount hides this one.
            raise


def _attach(mount: dict[str, Any], target: str) -> list[str]:
    """Make one mount. Returns the mount points that have yet to be write-protected."""
    source, how = mount["source"], mount["how"]
    if not os.path.lexists(target):
        (os.mkdir if os.path.isdir(source) else os.mknod)(target)
    if how == "in memory":
        room = os.statvfs(source)
        _mount("tmpfs", target, 0, f"size={room.f_blocks * room.f_frsize}")
    elif how == "layered":
        try:
            _overlay(source, target, mount["layer"])
        except OSError:
            if mount["required"]:
                raise
            _mount(source, target, _MS_BIND)
            return [mount["target"]]
    else:
        _mount(source, target, _MS_BIND | _MS_REC)
    return [mount["target"], *mount["below"]] if how == "protected" else []


def _change_root(root: str, mounts: list[dict[str, Any]]) -> None:
    """Put a new file tree together in the folder `root`, and see nothing else from now on."""
    nested = _own_mounts()
    for mount in mounts:
        try:
            exposed = _attach(mount, root + mount["target"])
        except OSError:
            if mount["required"] or mount["target"] == "/":
                raise
            continue  # It has vanished or is out of reach, and stays out of the new tree.
        for point in exposed:
            _write_protect(root + point)
        if mount["target"] == "/":  # Or mounting a folder above `root` would copy the new tree.
            _mount("none", root, _MS_UNBINDABLE)
    os.chdir(root)
    _mount(".", "/", _MS_MOVE)
    os.chroot(".")
    _mount("none", "/", _MS_PRIVATE)
    if nested and os.geteuid():
        _call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))


def landlock_version() -> int:
    """0 where there is no Landlock."""
    with contextlib.suppress(OSError):
        return _call("syscall", _CREATE_RULESET, None, 0, 1)
    return 0


def _forbid_writes(writable: list[str]) -> None:
    version = landlock_version()
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER * (version > 1) | _TRUNCATE * (version > 2)
    rules = _call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0, about="Landlock")
    for path in filter(os.path.exists, writable):
        # A process tells that it is shielded by being refused a block device.
        granted = rights & (~_MAKE_BLOCK_DEVICE if os.path.isdir(path) else _WRITE_FILE | _TRUNCATE)
        descriptor = os.open(path, os.O_PATH)
        _call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", granted, descriptor), 0)
        os.close(descriptor)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, rules, 0)
    os.close(rules)


def enter(plan_file: str) -> None:
    """Raise the shield and change into the working directory, or end the process."""
    with open(plan_file, encoding="utf-8") as file:
        plan = json.load(file)
    if plan["tag"] and sys.platform == "linux":
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(_RLIMIT_LOCKS, (plan["tag"], resource.RLIM_INFINITY))
    try:
        if plan["mounts"]:
            _change_root(plan["root"], plan["mounts"])
        if plan["writable"]:
            _forbid_writes(plan["writable"])
        os.chdir(plan["workdir"])
    except OSError as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
        os._exit(FAILED)


if __name__ == "__main__":
    enter(sys.argv[1])
    if sys.argv[2:]:
        # Python ignores these two, and a shell would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.execvp(sys.argv[2], sys.argv[2:])

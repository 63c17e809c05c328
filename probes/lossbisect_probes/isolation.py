"""Has the kernel shield the user's files from this process and from all that it starts.

The orchestrator plans the shield (`lossbisect.runs.isolation`). A forked probe calls `enter`, and
any other is started as `python isolation.py PLAN COMMAND...`.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import struct
import sys
from typing import Any

# The exit code of a process that could not be shielded, and so ran nothing.
FAILED = 214

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 32, 4096, 16384, 1 << 19
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
# Landlock's system calls have these numbers on every architecture that torch runs on.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14


def _call(function: str, *arguments: Any, about: str = "") -> int:
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), about or function)
    return result


def _mount(source: str, target: str, flags: int, overlay: str = "") -> None:
    kind, options = (b"overlay", overlay.encode()) if overlay else (None, None)
    _call("mount", os.fsencode(source), os.fsencode(target), kind, flags, options, about=target)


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
    folders = f"lowerdir={source},upperdir={layer}/upper,workdir={layer}/work"
    # Only real root may have folders of the lower layer renamed.
    options = f"{folders},{'redirect_dir=on' if _is_real_root() else 'userxattr'}"
    try:
        # Without `volatile`, which needs Linux 5.10, each run would end by flushing the disk.
        _mount("overlay", target, 0, f"{options},volatile")
    except OSError:
        _mount("overlay", target, 0, options)


def _is_real_root() -> bool:
    with open("/proc/self/uid_map") as file:
        return file.read().split() == ["0", "0", "4294967295"]


def _lay_mounts(mounts: list[dict[str, Any]]) -> None:
    nested = _own_mounts()
    # Each mount hides what lies beneath it, so every source is opened before the first is made.
    paths = {path for mount in mounts for path in (mount["source"], mount["layer"]) if path}
    held = {path: os.open(path, os.O_PATH) for path in paths if os.path.exists(path)}
    opened = {path: f"/proc/self/fd/{descriptor}" for path, descriptor in held.items()}
    for mount in (mount for mount in mounts if mount["source"] in held):
        source, target = opened[mount["source"]], mount["target"]
        if mount["layer"]:
            try:
                _overlay(source, target, opened[mount["layer"]])
                continue
            except OSError:
                if mount["required"]:
                    raise
        _mount(source, target, _MS_BIND | _MS_REC)
        if mount["read_only"]:
            # A user namespace may not clear these flags, whose numbers statvfs shares with mount.
            locked = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
            _mount("none", target, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | locked)
    for descriptor in held.values():
        os.close(descriptor)
    if nested and os.geteuid():
        _call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))


def _forbid_writes(writable: list[str]) -> None:
    version = _call("syscall", _CREATE_RULESET, None, 0, 1, about="Landlock")
    if version < 2:  # The first version refuses every rename from one folder to another.
        raise OSError("Landlock needs Linux 5.19")
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER | (_TRUNCATE if version > 2 else 0)
    rules = _call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for folder in filter(os.path.isdir, writable):
        descriptor = os.open(folder, os.O_PATH)
        _call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, rules, 0)
    os.close(rules)


def enter(plan_file: str) -> None:
    """Raise the shield and change into the working directory, or end the process."""
    with open(plan_file, encoding="utf-8") as file:
        plan = json.load(file)
    try:
        if plan["mounts"]:
            _lay_mounts(plan["mounts"])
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
        os.execv(sys.argv[2], sys.argv[2:])

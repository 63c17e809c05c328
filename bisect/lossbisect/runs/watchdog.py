"""Ends an invocation's probes and removes its scratch folder, even after a SIGKILL.

The invocation holds a pipe to this script and starts each probe with `LOSSBISECT_OWNER` naming a
place in the scratch folder. The pipe closes however the invocation ends.

A child may be given other variables. On Linux it still inherits a tag: its limit on file locks,
which the kernel hands on and has long ceased to enforce.
"""

import contextlib
import hashlib
import os
import shutil
import sys


def tag_of(scratch: "str | os.PathLike[str]") -> int:
    """A number far beyond any limit that a person would set."""
    return 2**60 + int.from_bytes(hashlib.sha256(os.fsencode(scratch)).digest()[:7], "big")


def link_to(folder: str) -> str:
    """Where a short link to the invocation's scratch folder lies, if it needs one."""
    return "/tmp/" + os.path.basename(folder)


def kill_marked(folder: str) -> None:
    """Kill the probes of a scratch folder, with children that have left their process group."""
    import psutil

    tags = {tag_of(folder), *(tag_of(os.path.join(folder, name)) for name in os.listdir(folder))}

    def is_marked(process: psutil.Process) -> bool:
        if sys.platform == "linux" and process.rlimit(psutil.RLIMIT_LOCKS)[0] in tags:
            return bool(process.status() != psutil.STATUS_ZOMBIE)
        return process.environ().get("LOSSBISECT_OWNER", "").startswith(folder + os.sep)

    for _ in range(10):  # A process may fork between the listing and the kill.
        killed = False
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if is_marked(process):
                    process.kill()
                    killed = True
        if not killed:
            return


def remove_tree(folder: str) -> None:
    """An overlay's work folder, or one that a probe made, may lack its owner's permissions."""
    for top, folders, _ in os.walk(folder):
        for path in (os.path.join(top, name) for name in folders):
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    if os.path.isdir(sys.argv[1]):
        kill_marked(sys.argv[1])
        if os.path.islink(link_to(sys.argv[1])):
            os.unlink(link_to(sys.argv[1]))
        remove_tree(sys.argv[1])

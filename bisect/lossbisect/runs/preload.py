"""Starting probes from a process that has already imported torch, where that changes nothing.

`import torch` is half of a short run. But torch imports other packages if it finds them, even
the one under test, and a fork would go on using the wrong copy. So a server takes a run only if
all that it loaded is the same there, and all that it missed is missing there too.
"""

from __future__ import annotations

import json
import os
import select
import socket
import subprocess
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from lossbisect.environments.build import Virtualenv
from lossbisect.environments.installed import owners
from lossbisect.environments.model import Environment
from lossbisect.runs.process import Child

MAX_SERVERS = 3
_SERVE = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from lossbisect_probes.recorder.preload import serve; "
    "serve(int(sys.argv[2]), sys.argv[3], sys.argv[4:])"
)
# While the server compiles torch, a second core compiles what every optimizer imports next.
_COMPILE_AHEAD = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from lossbisect_probes.recorder.imports import share_bytecode; "
    "share_bytecode(sys.argv[2], tuple(sys.argv[3:])); import sympy, torch._dynamo"
)


class Server:
    def __init__(
        self,
        environment: Environment,
        virtualenv: Virtualenv,
        probes: Path,
        bytecode: Path,
        variables: Mapping[str, str],
    ) -> None:
        self.environment = environment
        self.sites = virtualenv.sites
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)

        def launch(code: str, *arguments: str) -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                [virtualenv.python, "-c", code, probes, *arguments, bytecode, *self.sites],
                env=variables,
                cwd="/",
                pass_fds=list(map(int, arguments)),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

        with theirs:
            self._processes = [launch(_SERVE, str(theirs.fileno()))]
        compiled = bytecode / f"torch-{environment.versions['torch']}-{environment.python.short}"
        if not compiled.exists():
            compiled.touch()
            self._processes.append(launch(_COMPILE_AHEAD))
        # No report means that torch won't import, which a cold start will then show.
        ready = select.select([self._channel], [], [], 300)[0]
        report = json.loads((ready and self._channel.recv(1 << 20)) or "{}")
        self.ready = bool(report)
        self._loaded: set[str] = set(report.get("loaded", ()))
        self._missed: set[str] = set(report.get("missed", ()))
        self.packages = owners(self.sites[0], self._loaded)

    def fits(self, environment: Environment, sites: Sequence[Path], local: Sequence[Path]) -> bool:
        """`local` folders come first on the probe's path, and may shadow anything."""
        ours, theirs = self.environment.versions, environment.versions
        if not self.ready or tuple(sites[1:]) != self.sites[1:]:
            return False
        if any(ours.get(name) != theirs.get(name) for name in self.packages):
            return False
        plugins = (
            file.read_text("utf-8") for file in sites[0].glob("*.dist-info/entry_points.txt")
        )
        return not (
            any("[torch." in text for text in plugins)
            or _names_in([sites[0]]) & self._missed
            or _names_in(local) & (self._missed | self._loaded) - {"__main__"}
        )

    def start(
        self,
        command: Sequence[str],
        shield: Path,
        variables: Mapping[str, str],
        site: Path,
        request: Path,
    ) -> Child | None:
        """None if the server is gone. `request` is a file to pass the details through."""
        details = {"command": command, "shield": shield, "variables": variables, "site": site}
        request.write_text(json.dumps(details, default=str))
        (status, stdout, stderr), theirs = zip(*(os.pipe() for _ in range(3)), strict=True)
        try:
            with self._lock:
                socket.send_fds(self._channel, [os.fsencode(request)], theirs)
        except OSError:
            pass  # Then nothing comes through the pipe either.
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        reports = open(status, "rb", buffering=0)  # noqa: SIM115
        streams = [open(descriptor, "rb", buffering=0) for descriptor in (stdout, stderr)]  # noqa: SIM115

        def poll() -> tuple[int, int] | None:
            if not select.select([reports], [], [], 0)[0]:
                return None
            code, kilobytes = reports.readline().split() or (-9, 0)
            return int(code), int(kilobytes) * 1024

        def close() -> None:
            for stream in (reports, *streams):
                stream.close()

        if pid := reports.readline():
            return Child(int(pid), streams[0], streams[1], poll, close)
        close()
        self.ready = False
        return None

    def close(self) -> None:
        self._channel.close()
        for process in self._processes:
            process.kill()
            process.wait()


def _names_in(folders: Sequence[Path]) -> set[str]:
    entries = (entry for folder in folders for entry in os.scandir(folder))
    return {
        entry.name.partition(".")[0]
        for entry in entries
        if entry.name.endswith((".py", ".so")) or (entry.name.isidentifier() and entry.is_dir())
    }


class Servers:
    def __init__(self) -> None:
        self.enabled = os.uname().sysname == "Linux" and not os.environ.get("LOSSBISECT_NO_PRELOAD")
        self._servers: list[Server] = []
        self._lock = threading.Lock()

    def fitting(
        self,
        environment: Environment,
        sites: Sequence[Path],
        local: Sequence[Path],
        under_test: Collection[str],
        launch: Callable[[], Server],
    ) -> Server | None:
        shared = {pin.name for pin in environment.pins if pin.shared}
        if not self.enabled or "torch" not in shared or shared.intersection(under_test):
            return None
        with self._lock:
            found = next((s for s in self._servers if s.fits(environment, sites, local)), None)
            if found is None and all(server.sites != tuple(sites) for server in self._servers):
                if len(self._servers) >= MAX_SERVERS:
                    return None
                self._servers.append(launch())
                found = self._servers[-1]
                self.enabled = found.fits(environment, sites, local)
        usable = self.enabled and found is not None and found.packages.isdisjoint(under_test)
        return found if usable else None

    def close(self) -> None:
        self.enabled = False
        for server in self._servers:
            server.close()

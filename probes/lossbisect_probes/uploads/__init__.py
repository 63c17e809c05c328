"""Holding back what a run would write to the hub, to trackers and to any other server.

The rule is general: an HTTP request that isn't known to only read is never sent. The client is
told that it succeeded, so that the script carries on.
"""

from __future__ import annotations

from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.uploads import record, trackers


def hold_back(scratch: str) -> None:
    def adapt(module: Any) -> None:
        from lossbisect_probes.uploads.clients import ADAPTERS

        ADAPTERS[module.__name__](module, scratch)

    def bind(original: Any, socket: Any, address: Any) -> None:
        original(socket, address)
        if isinstance(address, tuple):
            record.add(scratch, record.OWN_PORTS, socket.getsockname()[1])

    for library in ("http.client", "httpx", "httpx2", "aiohttp", "hf_xet"):
        after_import(library, adapt)
    after_import("socket", lambda module: wrap(module.socket, "bind", bind))
    trackers.switch_off(scratch)

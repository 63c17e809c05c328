"""Holding back what a run would write to the hub, to trackers and to any other server.

The rule is general: an HTTP request that isn't known to only read is never sent. The client is
told that it succeeded, so that the script carries on.
"""

from __future__ import annotations

from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.uploads import record, trackers

_WRITING = (b"POST ", b"PUT ", b"PATCH ", b"DELETE ")
_BYTES = (bytes, bytearray, memoryview)


def hold_back(scratch: str) -> None:
    def adapt(module: Any) -> None:
        from lossbisect_probes.uploads.clients import ADAPTERS

        ADAPTERS[module.__name__](module, scratch)

    def bind(original: Any, socket: Any, address: Any) -> None:
        original(socket, address)
        if isinstance(address, tuple):
            record.add(scratch, record.OWN_PORTS, socket.getsockname()[1])

    def send(original: Any, connection: Any, data: Any, *args: Any) -> Any:
        if isinstance(data, _BYTES) and bytes(data[:8]).startswith(_WRITING):
            from lossbisect_probes.uploads.clients import refuse_a_write

            refuse_a_write(bytes(data[:8192]), scratch)
        return original(connection, data, *args)

    def watch_sockets(module: Any) -> None:
        wrap(module.socket, "bind", bind)
        wrap(module.socket, "send", send)
        wrap(module.socket, "sendall", send)

    def watch_encrypted_sockets(ssl: Any) -> None:
        wrap(ssl.SSLSocket, "send", send)
        wrap(ssl.SSLObject, "write", send)

    for library in ("http.client", "httpx", "httpx2", "aiohttp", "hf_xet"):
        after_import(library, adapt)
    after_import("socket", watch_sockets)
    after_import("ssl", watch_encrypted_sockets)
    trackers.switch_off(scratch)

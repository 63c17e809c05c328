"""Getting between each of Python's HTTP libraries and the network.

`requests`, urllib, urllib3 and botocore all send through `http.client`.
"""

from __future__ import annotations

import functools
import io
import json
import os
import re
from typing import Any

from lossbisect_probes.hooks import wrap
from lossbisect_probes.uploads import record, rules
from lossbisect_probes.uploads.rules import Request
from lossbisect_probes.uploads.stand_ins import let_through, reply_to

# Of a request that is held back, no more than this is looked at.
_MAX_KEPT = 16_000_000


class _Outbox:
    """Takes the place of a connection's socket, until the whole request is known."""

    def __init__(self, socket: Any, method: str, url: str) -> None:
        self.socket, self.method, self.url = socket, method, url
        self.sent = bytearray()
        # botocore waits for this before it sends a body.
        self.incoming = b"HTTP/1.1 100 Continue\r\n\r\n"

    def sendall(self, data: bytes) -> None:
        self.sent += data if len(self.sent) < _MAX_KEPT else b""

    def makefile(self, *args: Any, **options: Any) -> io.BytesIO:
        return io.BytesIO(self.incoming)

    def fileno(self) -> int:
        return _always_readable()

    def settimeout(self, seconds: float | None) -> None:
        if self.socket:
            self.socket.settimeout(seconds)

    def close(self) -> None:
        if self.socket:
            self.socket.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.socket, name)


@functools.cache
def _always_readable() -> int:
    return os.open(os.devnull, os.O_RDONLY)


def _adapt_http(client: Any, scratch: str) -> None:
    def putrequest(
        original: Any, connection: Any, method: str, url: str, *args: Any, **options: Any
    ) -> None:
        original(connection, method, url, *args, **options)
        if url.startswith("/"):  # To a proxy, the whole address is given.
            host = connection._tunnel_host or connection.host
            port = connection._tunnel_port or connection.port
            scheme = "https" if connection.default_port == 443 else "http"
            host = f"[{host}]" if ":" in host else host
            url = f"{scheme}://{host}{f':{port}' * (port != connection.default_port)}{url}"
        bare = Request(method, url, {}, b"")
        reads = bare.method in rules.READING_METHODS and reply_to(bare, scratch) is None
        if not reads and not rules.stays_within_the_run(bare, scratch):
            connection.sock = _Outbox(connection.sock, method, url)

    def getresponse(original: Any, connection: Any) -> Any:
        if isinstance(outbox := connection.sock, _Outbox):
            stream = io.BytesIO(outbox.sent)
            stream.readline()
            headers = client.parse_headers(stream)
            request = Request(outbox.method, outbox.url, headers, stream.read())
            if reply := reply_to(request, scratch):
                outbox.incoming = reply.on_the_wire()
            elif len(outbox.sent) >= _MAX_KEPT:
                raise ConnectionError("lossbisect held back a long request. Try --allow-uploads.")
            else:
                connection.sock = outbox.socket
                connection.send(bytes(outbox.sent))
        return original(connection)

    wrap(client.HTTPConnection, "putrequest", putrequest)
    wrap(client.HTTPConnection, "getresponse", getresponse)


def _adapt_httpx(httpx: Any, scratch: str) -> None:
    def response_to(request: Any) -> Any:
        body = request.content if isinstance(request.stream, httpx.ByteStream) else b""
        reply = reply_to(Request(request.method, str(request.url), request.headers, body), scratch)
        stream = reply and httpx.ByteStream(reply.body)
        return reply and httpx.Response(reply.status, headers=reply.headers, stream=stream)

    def send(original: Any, transport: Any, request: Any) -> Any:
        return response_to(request) or original(transport, request)

    async def send_async(original: Any, transport: Any, request: Any) -> Any:
        return response_to(request) or await original(transport, request)

    wrap(httpx.HTTPTransport, "handle_request", send)
    wrap(httpx.AsyncHTTPTransport, "handle_async_request", send_async)


def _adapt_aiohttp(aiohttp: Any, scratch: str) -> None:
    import asyncio

    async def send(original: Any, session: Any, method: str, url: Any, **options: Any) -> Any:
        data = json.dumps(options["json"]) if options.get("json") else options.get("data")
        body = data.encode() if isinstance(data, str) else data if isinstance(data, bytes) else b""
        whole_url = str(getattr(session, "_build_url", str)(url))
        headers = {**session.headers, **dict(options.get("headers") or {})}
        if not (reply := reply_to(Request(method, whole_url, headers, body), scratch)):
            return await original(session, method, url, **options)

        async def answer(reader: Any, writer: Any) -> None:
            await reader.readuntil(b"\r\n\r\n")
            writer.write(reply.on_the_wire())
            writer.close()

        # Only a real connection can make one of its responses.
        server = await asyncio.start_server(answer, "127.0.0.1", 0)
        async with server, aiohttp.ClientSession(response_class=session._response_class) as local:
            port = server.sockets[0].getsockname()[1]
            return await original(local, "GET", f"http://127.0.0.1:{port}/")

    wrap(aiohttp.ClientSession, "_request", send)


def refuse_a_write(head: bytes, scratch: str) -> None:
    """For the start of a request from any other library, to which no reply can be made up."""
    if start := re.match(r"([A-Z]+) (\S+) HTTP/1\.\d\r\n", text := head.decode("latin-1")):
        method, target = start.groups()
        headers = dict(re.findall(r"(?m)^([\w-]+): *(.*)\r$", text.lower()))
        url = f"http://{headers.get('host', '')}{target}" if target.startswith("/") else target
        request = Request(method, url, headers, b"")
        if (method, request.url.path) not in let_through and reply_to(request, scratch):
            raise ConnectionRefusedError("lossbisect holds this upload back.")


def _adapt_hf_xet(xet: Any, scratch: str) -> None:
    """The hub's compiled uploader. No commit gets this far, but a write to a bucket does."""

    def refuse(*args: Any, **options: Any) -> None:
        record.add(scratch, record.HELD_BACK, ["files for the hub's storage", "huggingface_hub"])
        raise PermissionError("lossbisect holds this upload back.")

    for owner in (xet, getattr(xet, "XetSession", None)):
        for name in (name for name in dir(owner) if "upload" in name):
            setattr(owner, name, refuse)


ADAPTERS = {
    "http.client": _adapt_http,
    "httpx": _adapt_httpx,
    "httpx2": _adapt_httpx,
    "aiohttp": _adapt_aiohttp,
    "hf_xet": _adapt_hf_xet,
}

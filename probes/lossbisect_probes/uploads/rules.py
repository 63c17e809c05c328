"""Which requests may be sent."""

from __future__ import annotations

import contextlib
import json
import re
import socket
from typing import Any
from urllib.parse import urlsplit

from lossbisect_probes.uploads import record

READING_METHODS = ("GET", "HEAD", "OPTIONS", "PROPFIND")
# Sign-ins and look-ups that services take by POST. A download fails without them.
_READING_PATH = re.compile(
    r"/token$|:generateAccessToken$|/_?search$|/get-latest-versions$|/(Get|List|Download)[A-Z]\w+$"
)
_READING_AMAZON_ACTION = re.compile(r"(Assume|BatchGet|Describe|Get|List)[A-Z]")


class Request:
    def __init__(self, method: str, url: str, headers: Any, body: bytes) -> None:
        """`body` is empty if it is long or comes as a stream."""
        self.method, self.url, self.body = method.upper(), urlsplit(url), body
        self.headers = {str(name).lower(): str(value) for name, value in headers.items()}

    @property
    def fields(self) -> dict[str, Any]:
        """Its body, if that is a JSON object."""
        with contextlib.suppress(ValueError):
            if isinstance(fields := json.loads(self.body), dict):
                return fields
        return {}

    @property
    def is_to_storage(self) -> bool:
        """Whether it is signed as for Amazon's S3."""
        return "x-amz-content-sha256" in self.headers


def only_reads(request: Request) -> bool:
    if request.method in READING_METHODS:
        return True
    if request.method != "POST":
        # A cloud machine's own sign-in.
        return request.method == "PUT" and request.url.path == "/latest/api/token"
    # On the hub and in storage, a path ends in a name of the user's, which may be any word.
    if re.search(r"/api/(models|datasets|spaces|buckets)/", request.url.path):
        return bool(re.search(r"/api/\w+/([^/]+/){1,2}paths-info(/|$)", request.url.path))
    if request.is_to_storage:
        return False
    named = re.match(rb"Action=(\w+)&Version=", request.body)
    action = named[1].decode() if named else request.headers.get("x-amz-target", "")
    query = request.fields.get("query") if "graphql" in request.url.path else None
    return bool(
        _READING_PATH.search(request.url.path)
        or _READING_AMAZON_ACTION.match(action.rpartition(".")[2])
        or (isinstance(query, str) and "mutation" not in query)
        or (request.url.path.endswith("/batch") and request.fields.get("operation") == "download")
    )


def stays_within_the_run(request: Request, scratch: str) -> bool:
    if request.url.port not in record.read(scratch, record.OWN_PORTS):
        return False
    # Only an address of this machine can be bound.
    host = request.url.hostname or ""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family) as trial:
        super(socket.socket, trial).bind((host, 0))
        return True
    return False

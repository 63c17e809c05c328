"""What a client is told in place of a server's answer. Most are content with a bare success."""

from __future__ import annotations

import json
import os
import re
import sys
from typing import Any, NamedTuple

from lossbisect_probes.uploads import record, rules
from lossbisect_probes.uploads.rules import READING_METHODS, Request

# The id of each run, experiment and model that a tracker is said to have made.
_MADE_UP_ID = "424242424242424242"
_COMMIT = "0" * 40
_HUB_API = re.compile(
    r"/api/(?:(model|dataset|space)s)/(.+?)/(preupload|commit|branch|tag|settings|super-squash)\b"
)
_HTTP_LIBRARIES = ("requests", "urllib3", "httpx", "httpx2", "aiohttp", "sentry_sdk")
# The method and path of each request that was seen whole, and may be sent although it is no GET.
let_through: set[tuple[str, str]] = set()


class Reply(NamedTuple):
    body: bytes
    status: int = 200
    headers: tuple[tuple[str, str], ...] = (("Content-Type", "application/json"),)

    def on_the_wire(self) -> bytes:
        headers = (*self.headers, ("Content-Length", len(self.body)), ("Connection", "close"))
        lines = [f"HTTP/1.1 {self.status} Held back", *(f"{n}: {v}" for n, v in headers), "", ""]
        return "\r\n".join(lines).encode() + self.body


def reply_to(request: Request, scratch: str) -> Reply | None:
    """None if the request may be sent."""
    if (reply := _reply_to(request, scratch)) is None and request.method not in READING_METHODS:
        let_through.add((request.method, request.url.path))
    return reply


def _reply_to(request: Request, scratch: str) -> Reply | None:
    if rules.only_reads(request):
        if _MADE_UP_ID in request.url.geturl() or _MADE_UP_ID.encode() in request.body:
            return _tracker(request, scratch)
        return _made_up_repository(request, scratch)
    if rules.stays_within_the_run(request, scratch):
        return None
    # Never the whole address: that of a webhook is a secret.
    what, reply = f"requests to {request.url.hostname}", _as_json({"ok": True})
    if re.search(r"/api/[\d.]+/mlflow", request.url.path):
        what, reply = f"MLflow's records on {request.url.hostname}", _tracker(request, scratch)
    elif request.is_to_storage:
        tags = f'<Result><UploadId>{_MADE_UP_ID}</UploadId><ETag>"0"</ETag></Result>'
        reply = Reply(tags.encode(), headers=(("ETag", '"0"'),))
    elif request.url.path.endswith("/info/lfs/objects/batch"):
        # A large file that comes back with no action counts as uploaded. Its commit is reported.
        what, reply = "", _as_json({"objects": request.fields.get("objects", [])})
    elif "hf_hub/" in request.headers.get("user-agent", ""):
        what, reply = _hub(request, scratch) or (what, reply)
    if what:
        record.add(scratch, record.HELD_BACK, [what, _calling_package()])
    return reply


def _as_json(value: Any) -> Reply:
    return Reply(json.dumps(value).encode())


def _calling_package() -> str:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        installed = "site-packages" in frame.f_code.co_filename
        if installed and package not in (*_HTTP_LIBRARIES, "lossbisect_probes"):
            return package
    return ""


def _tracker(request: Request, scratch: str) -> Reply:
    """One answer serves all of MLflow's calls, since it skips the fields that it doesn't expect."""
    info = {
        **dict.fromkeys(("run_id", "run_uuid", "experiment_id", "model_id"), _MADE_UP_ID),
        "name": request.fields.get("name", "held-back"),
        "run_name": request.fields.get("run_name", "held-back"),
        "lifecycle_stage": "active",
        "artifact_uri": os.path.join(scratch, "tracker-artifacts"),
    }
    model = {**info, "status": "LOGGED_MODEL_READY"}
    version = {"name": info["name"], "version": _MADE_UP_ID, "status": "READY"}
    named = dict.fromkeys(("run_info", "experiment", "registered_model"), info)
    made = {"run": {"info": info}, "model": {"info": model}, "model_version": version}
    return _as_json({**info, **named, **made})


def _hub(request: Request, scratch: str) -> tuple[str, Reply] | None:
    """What the write would have done, if that is worth telling, and the reply."""
    path, fields = request.url.path, request.fields
    endpoint = request.url._replace(path=path.partition("/api/")[0], query="").geturl()
    if path.endswith("/api/repos/create"):
        return _create_repository(request, endpoint, scratch)
    if path.endswith(("/api/repos/delete", "/api/repos/move")):
        name = fields.get("fromRepo") or _repository_name(fields)
        verb = "moving" if "fromRepo" in fields else "deleting"
        return f"{verb} {name} on the hub", _as_json({})
    if path.endswith("/api/validate-yaml"):
        return "", _as_json({})
    if not (match := _HUB_API.search(path)):
        return None
    kind, name, action = match.groups()
    address = _address(endpoint, kind, name)
    # A large file that is to be ignored is neither read into memory nor given to compiled code.
    unsent = {"uploadMode": "lfs", "shouldIgnore": True}
    reply = {
        "files": [{"path": file["path"], **unsent} for file in fields.get("files", ())],
        "commitUrl": f"{address}/commit/{_COMMIT}",
        "commitOid": _COMMIT,
        "pullRequestUrl": f"{address}/discussions/1",
    }
    what = "commits" if action in ("preupload", "commit") else "changes"
    return f"{what} to {name} on the hub", _as_json(reply)


def _repository_name(fields: dict[str, Any]) -> str:
    return "/".join(filter(None, (fields.get("organization"), fields.get("name"))))


def _address(endpoint: str, kind: str, name: str) -> str:
    return f"{endpoint}/{name}" if kind == "model" else f"{endpoint}/{kind}s/{name}"


def _create_repository(request: Request, endpoint: str, scratch: str) -> tuple[str, Reply]:
    import urllib.request

    def look_up(path: str) -> Any:
        question = urllib.request.Request(f"{endpoint}/api/{path}")
        question.add_unredirected_header("Authorization", request.headers.get("authorization", ""))
        try:
            with urllib.request.urlopen(question, timeout=30) as answer:
                return json.load(answer)
        except (OSError, ValueError):
            return {}

    name, kind = _repository_name(request.fields), request.fields.get("type") or "model"
    if "/" not in name:
        name = f"{look_up('whoami-v2').get('name', 'user')}/{name}"
    reply = _as_json({"url": _address(endpoint, kind, name)})
    if look_up(f"{kind}s/{name}"):
        return "", reply
    record.add(scratch, record.MADE_UP_REPOSITORIES, name)
    return f"creating {name} on the hub", reply


def _made_up_repository(request: Request, scratch: str) -> Reply | None:
    """A repository that was never made reads as an empty one."""
    for name in record.read(scratch, record.MADE_UP_REPOSITORIES):
        if match := re.search(rf"/{re.escape(name)}(?:$|/([\w-]+))", request.url.path):
            if match[1] in ("tree", "paths-info", "commits"):
                return _as_json([])
            if match[1] in ("resolve", "raw"):
                return Reply(b"", 404, (("X-Error-Code", "EntryNotFound"),))
            return _as_json({"id": name, "modelId": name, "sha": _COMMIT, "siblings": []})
    return None

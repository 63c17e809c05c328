"""Tiny real wheels in a local index, and the command line run against them.

index.release("toy", "1.0", "SCALE = 1.0")  # A wheel whose toy/__init__.py is that text.
done = cli("run", "--package", "toy", "--good", "1.0", "--bad", "2.0", "--probe", "train.py")
"""

import base64
import hashlib
import json
import threading
import zipfile
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# Prints five losses that depend on toy.loss, and so on the release.
TRAIN = """
import toy
for step in range(1, 6):
    print(f"step {step} loss: {toy.loss(step)!r}")
"""


def scaled(scale):
    """The source of a toy release whose losses are `scale / (step + 0.3)`."""
    return f"def loss(step):\n    return {scale!r} / (step + 0.3)\n"


CRASHES = "def loss(step):\n    raise TypeError('this release is broken')\n"


def write_wheel(folder, name, version, source, requires=(), requires_python=None):
    """`source` is the text of the package's __init__.py, or a mapping of paths to text."""
    top = name.replace("-", "_")
    info = f"{top}-{version}.dist-info"
    files = dict(source) if isinstance(source, dict) else {f"{top}/__init__.py": source}
    fields = [("Metadata-Version", "2.1"), ("Name", name), ("Version", version)]
    fields += [("Requires-Dist", requirement) for requirement in requires]
    fields += [("Requires-Python", requires_python)] if requires_python else []
    files[f"{info}/METADATA"] = "".join(f"{key}: {value}\n" for key, value in fields)
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = ""
    for path, text in files.items():
        data = text if isinstance(text, bytes) else text.encode()
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
        record += f"{path},sha256={digest.decode()},{len(data)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n"
    wheel = Path(folder) / f"{top}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return wheel


class ToyIndex:
    """The JSON form of the simple API, on the loopback address."""

    def __init__(self, folder, tls=None):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.projects = {}
        self.gives_upload_times = True
        # Set to an HTTP status to have every request answered with it.
        self.failing_with = None
        # Sent with every answer.
        self.headers = {}
        # Each request's Authorization header.
        self.logins = []
        # If set, a request with any other is refused.
        self.required_login = None
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                index.logins.append(self.headers["Authorization"])
                status, kind, body = index.answer(self.path)
                if index.required_login not in (None, self.headers["Authorization"]):
                    status, body = 401, b""
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                for name, value in index.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *arguments):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.socket.listen(256)  # uv opens 50 connections at once; the default queue is 5.
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server.server_port}/index"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def release(self, name, version, source, requires=(), day="2024-01-01", yanked=False, **more):
        wheel = write_wheel(self.folder, name, version, source, requires, **more)
        self.add_file(name, wheel, day, yanked)

    def add_file(self, name, file, day="2024-01-01", yanked=False):
        entry = {"filename": file.name, "url": f"/files/{file.name}", "hashes": {}}
        entry |= {"upload-time": f"{day}T12:00:00Z", "yanked": yanked, "size": file.stat().st_size}
        self.projects.setdefault(name, []).append(entry)

    def history(self, sources, name="toy"):
        """Release 1.0, 1.1, ... with these sources. A number stands for `scaled(number)`."""
        for minor, source in enumerate(sources):
            self.release(
                name, f"1.{minor}", source if isinstance(source, str | dict) else scaled(source)
            )

    def answer(self, path):
        section, _, name = path.partition("?")[0].strip("/").partition("/")
        if self.failing_with:
            return self.failing_with, "text/plain", b""
        if section == "files" and (self.folder / name).is_file():
            return 200, "application/octet-stream", (self.folder / name).read_bytes()
        if section != "index" or name not in self.projects:
            return 404, "text/plain", b""
        hidden = () if self.gives_upload_times else ("upload-time",)
        files = [{k: v for k, v in file.items() if k not in hidden} for file in self.projects[name]]
        page = {"meta": {"api-version": "1.1"}, "name": name, "files": files, "versions": []}
        return 200, "application/vnd.pypi.simple.v1+json", json.dumps(page).encode()


@dataclass
class Done:
    code: int
    stdout: str
    stderr: str
    out: Path

    @property
    def result(self):
        return json.loads((self.out / "result.json").read_text())

    @property
    def answer(self):
        return self.result["changes"][self.result["answer"]]

    @property
    def boundaries(self):
        return [(change["last_good"], change["first_bad"]) for change in self.result["changes"]]

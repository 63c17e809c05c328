"""A server on the loopback address that stands in for the hub, a tracker or any other service."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, value = 200, self.server.pages.get(self.path.partition("?")[0])
        if self.command not in ("GET", "HEAD"):
            self.server.writes.append(self.path)
            value = "real"
        elif value is None:
            status, value = 404, {"error_code": "RESOURCE_DOES_NOT_EXIST"}
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def stand_in(pages):
    """`pages` maps a path to its JSON. `writes` lists every request that wasn't a GET or HEAD."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.writes = pages, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()

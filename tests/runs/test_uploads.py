"""A run writes to no server, and the script carries on."""

import json
import shutil
import subprocess
import sys

import pytest

from lossbisect_probes.uploads.rules import Request, only_reads
from servers import stand_in
from toys import TRAIN

HEAD = """
import json, os, subprocess, sys, urllib.request
def ask(path, data=None, url=os.environ["SERVER"]):
    return json.load(urllib.request.urlopen(url + path, data))
"""


@pytest.fixture
def server(index, monkeypatch):
    index.history([1.0, 2.0])
    with stand_in({"/rows": [1, 2]}) as running:
        monkeypatch.setenv("SERVER", running.url)
        yield running


@pytest.fixture
def search(project, bisect_toy):
    def with_script(code, *more):
        (project / "train.py").write_text(f"{HEAD}{TRAIN}{code}")
        return bisect_toy("1.0", "1.1", "--no-explain", *more)

    return with_script


def test_writes_are_held_back_and_named_without_their_address(server, search):
    done = search("assert ask('/rows') == [1, 2]\nask('/hook/' + 'sec' + 'ret', b'1')")
    assert (done.boundaries, server.writes) == ([("1.0", "1.1")], [])
    assert "held back" in done.stdout and "requests to 127.0.0.1" in done.stdout
    assert "secret" not in done.stdout + json.dumps(done.result)


def test_they_go_through_when_allowed(server, search):
    code = "assert ask('/runs', b'1') == 'real' and 'WANDB_MODE' not in os.environ"
    done = search(code, "--allow-uploads")
    assert (done.code, set(server.writes), "held back" in done.stdout) == (0, {"/runs"}, False)


def test_a_library_that_speaks_http_by_itself_is_refused(server, search):
    done = search(f"""
import socket
line = socket.create_connection({server.server_address})
line.sendall(b"POST /runs HTTP/1.1\\r\\nHost: 127.0.0.1\\r\\n\\r\\n")
""")
    assert (done.code, "holds this upload back" in done.stderr, server.writes) == (5, True, [])


def test_a_sign_in_goes_through(server, search):
    assert search("assert ask('/oauth/token', b'grant_type=x') == 'real'").code == 0


def test_another_python_with_variables_of_its_own_is_covered(server, search):
    child = f"import urllib.request as u; u.urlopen('{server.url}/runs', b'1')"
    done = search(f"subprocess.run([{sys.executable!r}, '-c', {child!r}], env={{}}, check=True)")
    assert (done.code, server.writes) == (0, [])


def test_a_server_that_the_run_starts_gets_its_requests(server, search):
    done = search("""
import http.server, threading
class Scorer(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(1), self.send_response(200), self.end_headers(), self.wfile.write(b"7")
own = http.server.HTTPServer(("127.0.0.1", 0), Scorer)
threading.Thread(target=own.serve_forever, daemon=True).start()
assert ask("/score", b"1", f"http://127.0.0.1:{own.server_port}") == 7
""")
    assert (done.code, "held back" in done.stdout) == (0, False)


def test_a_script_that_needs_the_real_reply_is_told_the_way_out(server, search):
    done = search("ask('/score', b'1')['score']")
    assert (done.code, "--allow-uploads" in done.stderr, server.writes) == (5, True, [])


def test_a_client_that_fails_on_the_made_up_reply_accuses_no_release(server, index, search):
    index.release("client", "1.0", f"{HEAD}\ndef log():\n    ask('/runs', b'1')['id']")
    index.release("toy", "1.2", "import client\nclient.log()", requires=["client"])
    done = search("", "--symptom=failure", "--bad=1.2")
    assert (done.code, "--allow-uploads" in done.stderr) == (5, True)


def test_git_pushes_nothing(server, search, project, shared):
    def git(*words):
        return subprocess.check_output(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words])

    git("init", "-q", "--bare", shared / "remote")
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    done = search(f"""
push = ["-C", ".", "push", "{shared}/remote", "HEAD:refs/heads/main"]
subprocess.run(["git", *push], check=True)
assert subprocess.run([{shutil.which("git")!r}, *push], capture_output=True).returncode
""")
    assert (done.code, "git push" in done.stdout) == (0, True)
    assert git("-C", shared / "remote", "for-each-ref") == b""


@pytest.mark.parametrize(
    ("method", "path", "body", "reads"),
    [
        ("GET", "/api/repos/create", "", True),
        ("DELETE", "/token", "", False),
        ("POST", "/api/models/me/model/paths-info/main", "paths=a", True),
        ("POST", "/api/models/me/model/commit/main", "", False),
        ("POST", "/api/models/me/model/branch/search", "", False),
        ("POST", "/api/2.0/mlflow/runs/search", "{}", True),
        ("POST", "/graphql", '{"query": "query { viewer }"}', True),
        ("POST", "/graphql", '{"query": "mutation { deleteRun }"}', False),
        ("POST", "/sql", '{"query": "drop table runs"}', False),
        ("POST", "/m.git/info/lfs/objects/batch", '{"operation": "download"}', True),
        ("POST", "/m.git/info/lfs/objects/batch", '{"operation": "upload"}', False),
        ("POST", "/", "Action=AssumeRole&Version=1", True),
        ("POST", "/", "Action=TerminateInstances&Version=1", False),
    ],
)
def test_only_what_is_known_to_read_is_sent(method, path, body, reads):
    assert only_reads(Request(method, f"http://127.0.0.1{path}", {}, body.encode())) == reads

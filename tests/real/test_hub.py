"""Real hub clients, old and new, against a local hub that moves, fails and asks for a token."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from toys import write_wheel

pytestmark = pytest.mark.real

# Like transformers, it takes an optional file that didn't arrive for one that doesn't exist.
SCRIPT = """
import time, planted
from huggingface_hub import hf_hub_download
time.sleep = lambda seconds: None  # New clients back off for half a minute.
loss = float(open(hf_hub_download("some/model", "weight")).read())
try:
    loss += float(open(hf_hub_download("some/model", "bias")).read())
except Exception:
    pass
print("step 1 loss:", loss * planted.SCALE)
"""


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commit = "a" * 40
        # A file's text, or the status to answer with.
        self.files = {"weight": "1.5", "bias": "1"}
        self.token = None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, name = self.server, self.path.rpartition("/")[2]
        file = hub.files.get(name, 404)
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            file = 401
        status, body = (file, b"") if isinstance(file, int) else (200, file.encode())
        self.send_response(status)
        self.send_header("X-Repo-Commit", hub.commit)
        self.send_header("ETag", f'"{name}{body.hex()}"')
        self.send_header("Content-Length", str(len(body)))
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield server
        server.shutdown()


@pytest.fixture(
    params=[
        *(pytest.param(v, marks=pytest.mark.slow) for v in ("0.14.1", "0.23.5", "1.33.0")),
        "2.8.0",
    ]
)
def against(request, hub, project, tmp_path, monkeypatch, cli):
    """Compares release 1.0 with another. All of them compute the same."""
    (tmp_path / "wheels").mkdir()
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "wheels"))
    (project / "train.py").write_text(SCRIPT)
    for minor in range(3):
        source = {"planted/__init__.py": f"SCALE = 1  # {minor}"}
        write_wheel(tmp_path / "wheels", "lossbisect-planted", f"1.{minor}", source)
    held = (f"--with=huggingface-hub=={request.param}", "--device=cpu", "--jobs=1")
    what = ("--package=lossbisect-planted", "--probe=train.py", "--no-explain", *held)
    return lambda bad, *more: cli("run", "--good=1.0", f"--bad={bad}", *what, *more)


def compared_loss(done):
    return float((done.out / "divergence.csv").read_text().splitlines()[1].split(",")[8])


@pytest.mark.slow
def test_a_push_to_the_model_accuses_no_release_and_the_next_command_recovers(hub, against):
    assert against("1.1").code == 3
    hub.commit, hub.files["weight"] = "b" * 40, "4.5"
    assert against("1.2").code in (3, 5)
    done = against("1.2")
    assert (done.code, compared_loss(done)) == (3, 5.5)


@pytest.mark.slow
def test_an_optional_file_lost_to_a_rate_limit_gives_no_number(hub, against):
    hub.files["bias"] = 429
    done = against("1.1")
    assert (done.code, "didn't deliver bias" in done.stderr) == (5, True)
    hub.files["bias"] = "1"
    assert compared_loss(against("1.1")) == 2.5


@pytest.mark.slow
def test_a_warm_cache_outlasts_an_outage(hub, against):
    del hub.files["bias"]
    assert against("1.1").code == 3
    hub.files["bias"] = 503
    assert against("1.2").code == 3


@pytest.mark.slow
def test_an_offline_run_on_a_partial_cache_is_not_reused_online(hub, against, monkeypatch):
    hub.files["bias"] = 403
    against("1.1", "--env=FIRST=1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert compared_loss(against("1.1")) == 1.5
    monkeypatch.delenv("HF_HUB_OFFLINE")
    hub.files["bias"] = "1"
    done = against("1.2")
    assert (done.code, compared_loss(done)) == (3, 2.5)


def test_every_client_takes_the_token_and_the_cache_by_their_present_names(
    hub, against, tmp_path, monkeypatch
):
    hub.token = "hf_" + "aB3" * 11
    monkeypatch.setenv("HF_TOKEN", hub.token)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "models"))
    done = against("1.1")
    assert (done.code, (tmp_path / "models" / "models--some--model").is_dir()) == (3, True)
    written = (file.read_bytes() for file in done.out.rglob("*") if file.is_file())
    assert not any(hub.token.encode() in content for content in written)

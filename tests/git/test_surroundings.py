"""The user's git, its configuration and its variables, and servers that say nothing."""

import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading

import pytest

from lossbisect.candidates.history import changed_files, path_between
from lossbisect.candidates.repository import git
from lossbisect.errors import SetupError, UsageError

CONFIGURATION = """
[core]
autocrlf = true
eol = crlf
symlinks = false
[filter "lfs"]
smudge = false
required = true
[init]
defaultRefFormat = reftable
[protocol]
version = 0
[color]
ui = always
[diff]
renames = copies
[log]
showSignature = true
[i18n]
logOutputEncoding = utf-16
[safe]
bareRepository = explicit
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home/.config/git").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_SSH", "GIT_SSH_COMMAND"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a shell script first on PATH, which goes on to the real program unless it exits."""

    def put(name, script):
        file = tmp_path / "bin" / name
        file.parent.mkdir()
        file.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which(name)} "$@"\n')
        file.chmod(0o755)
        monkeypatch.setenv("PATH", f"{file.parent}:{os.environ['PATH']}")

    return put


def test_the_users_configuration_changes_no_file_and_no_answer(toy, clone, home, tmp_path):
    (toy.path / "link").symlink_to("README.md")
    files = {".gitattributes": "*.md text\n*.bin filter=lfs\n", "ü.bin": "A pointer.\n"}
    commit, url = toy.tag("v1", toy.commit(files, "Größe")), toy.serve()
    (home / ".gitconfig").write_text(CONFIGURATION)
    (home / ".config/git/attributes").write_text("*.py text eol=crlf\n")
    repo, copy = clone(url), tmp_path / "copy"
    repo.check_out(commit, copy)
    for name in ("README.md", "backend.py", "ü.bin"):
        assert (copy / name).read_bytes() == (toy.path / name).read_bytes()
    assert (copy / "link").is_symlink()
    assert repo.describe(commit).subject == "Größe"
    assert set(changed_files(repo, [toy.first, commit])[commit]) == {*files, "link"}
    (home / ".gitconfig").unlink()
    assert toy.git("-C", str(copy), "describe") == "v1"


def test_a_hooks_variables_do_not_reach_the_clone(toy, clone, tmp_path, monkeypatch):
    newer = toy.commit()
    (tmp_path / "shallow").write_text(f"{newer}\n")
    monkeypatch.setenv("GIT_SHALLOW_FILE", str(tmp_path / "shallow"))
    monkeypatch.setenv("GIT_QUARANTINE_PATH", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'core.autocrlf'='true'")
    repo = clone()
    repo.check_out(newer, tmp_path / "copy")
    assert repo.parents(newer) == (toy.first,)
    assert (tmp_path / "copy/README.md").read_bytes() == b"A toy.\n"


def test_too_old_a_git_is_refused_by_its_version(clone, stand_in):
    stand_in("git", '[ "$1" = version ] && echo git version 2.30.2 && exit')
    with pytest.raises(SetupError, match=r"git 2\.30 is too old(.|\n)*2\.31 or newer"):
        clone()


@pytest.mark.parametrize("mode", ["raise", "quiet"])
def test_a_missing_git_is_named_whatever_gitpython_is_told(mode, tmp_path):
    code = "import lossbisect.candidates.repository.repository as r; r.Repository.open('.', None)"
    variables = {**os.environ, "PATH": str(tmp_path), "GIT_PYTHON_REFRESH": mode}
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True)
    assert b"SetupError: Searching commits needs git." in done.stderr


@pytest.mark.parametrize(
    ("command", "fault"),
    [("merge-base", "exit 128"), ("merge-base", "kill -9 $$"), ("rev-parse", "kill -9 $$")],
)
def test_a_git_that_breaks_down_has_not_said_no(toy, clone, stand_in, command, fault):
    newer, repo = toy.commit(), clone()
    stand_in("git", f'case "$*" in *{command}*) {fault};; esac')
    with pytest.raises(SetupError):
        path_between(repo, toy.first, newer)


@pytest.mark.parametrize("scheme", ["http", "ssh"])
def test_a_silent_server_is_given_up_on(clone, scheme, monkeypatch):
    if scheme == "ssh" and not shutil.which("ssh"):
        pytest.skip("needs ssh")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(git, "STALL_SECONDS", 1)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(SetupError, match=r"too slow|timed out"),
    ):
        clone(f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/toy")


def test_the_users_own_ssh_command_is_kept(clone, home):
    (home / ".gitconfig").write_text("[core]\nsshCommand = echo my own >&2 && false\n")
    with pytest.raises(SetupError, match="my own"):
        clone("ssh://127.0.0.1/toy")


def test_a_partial_clone_that_dies_of_a_refused_fetch_is_made_whole(toy, clone, stand_in):
    stand_in("git", 'case "$*" in *clone*--filter*) kill -PIPE $$;; esac')
    assert clone(toy.serve()).resolve("main") == toy.first


@pytest.fixture
def shallow_tip(toy, stand_in, tmp_path):
    """The one commit of `shallow`, and a git that fetches lazily whatever it is told."""
    newest = toy.commit({"a": "1"})
    toy.git("clone", "--quiet", "--depth=1", toy.serve(), str(tmp_path / "shallow"))
    toy.git("-C", str(tmp_path / "shallow"), "config", "uploadpack.allowFilter", "true")
    stand_in("git", "unset GIT_NO_LAZY_FETCH")
    return newest


def test_an_older_git_clones_a_shallow_server_without_a_chain_of_fetches_over_ssh(
    shallow_tip, clone, tmp_path, monkeypatch
):
    calls = tmp_path / "calls"
    # This ssh runs the command here. It refuses the sixth call, so a fault can't run away.
    ssh = tmp_path / "ssh"
    ssh.write_text(
        f'for last; do :; done; echo "$last" >> {calls}\n'
        f'[ "$(wc -l < {calls})" -lt 6 ] && exec sh -c "$last"\n'
    )
    monkeypatch.setenv("GIT_SSH_COMMAND", f"sh {ssh}")
    monkeypatch.setenv("GIT_SSH_VARIANT", "ssh")
    assert clone(f"ssh://127.0.0.1{tmp_path}/shallow").parents(shallow_tip) == ()
    assert calls.read_text().count("upload-pack") <= 2


def test_an_older_git_clones_a_shallow_server_without_a_chain_of_fetches_over_http(
    shallow_tip, clone, tmp_path, monkeypatch
):
    greetings = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            greetings.append(self.path)
            # The sixth is refused, so a fault can't run away.
            self.answer(
                "advertisement", "--advertise-refs", status=200 if len(greetings) < 6 else 404
            )

        def do_POST(self):
            self.answer("result")

        def answer(self, kind, *options, status=200):
            asked = self.rfile.read(int(self.headers["Content-Length"] or 0))
            command = ["git", "upload-pack", "--stateless-rpc", *options, tmp_path / "shallow"]
            variables = {**os.environ, "GIT_PROTOCOL": "version=2"}
            self.send_response(status)
            self.send_header("Content-Type", f"application/x-git-upload-pack-{kind}")
            self.end_headers()
            self.wfile.write(subprocess.check_output(command, input=asked, env=variables))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            repo = clone(f"http://127.0.0.1:{server.server_port}/shallow")
            assert repo.parents(shallow_tip) == ()
            repo.check_out(shallow_tip, tmp_path / "copy")
        finally:
            server.shutdown()
    assert ((tmp_path / "copy/a").read_text(), len(greetings)) == ("1", 2)


@pytest.mark.parametrize("prefix", ["git@forge.example:", "work:"])
def test_the_users_rewriting_of_an_address_applies(toy, clone, home, tmp_path, monkeypatch, prefix):
    monkeypatch.setenv("GIT_SSH_COMMAND", "false")
    (home / ".gitconfig").write_text(f'[url "{tmp_path.as_uri()}/"]\ninsteadOf = {prefix}\n')
    assert clone(f"{prefix}toy").resolve("main") == toy.first
    newer = toy.commit()
    assert clone(f"{prefix}toy").resolve("main") == newer


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_checkout_works_once_the_hint_is_followed(toy, clone):
    subprocess.run(["chown", "-R", "12345", toy.path], check=True)
    if subprocess.run(["git", "-C", toy.path, "status"], capture_output=True).returncode == 0:
        pytest.skip("this git doesn't check who owns a repository")
    with pytest.raises(UsageError, match="belongs to another user") as failure:
        clone(toy.path / "src")
    subprocess.run(failure.value.hint.split("`")[1], shell=True, check=True)
    assert clone(toy.path / "src").resolve("main") == toy.first

import base64
import functools
import http.server
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lossbisect.candidates.repository.source import parse_source, repository_of
from lossbisect.errors import SetupError, UsageError
from lossbisect.result import Commit


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_local_source_means_what_it_does_to_its_user_and_is_left_alone(toy, clone, monkeypatch):
    repo = clone()
    toy.git("switch", "--quiet", "--detach")
    detached = toy.commit({"new.txt": "1"})
    (toy.path / "README.md").write_text("Unsaved work")
    before = snapshot(toy.path)
    monkeypatch.setenv("GIT_DIR", str(toy.path / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(toy.path / ".git/index"))
    assert [repo.resolve(name) for name in ("HEAD", "HEAD~1", "main")] == [
        detached,
        *[toy.first] * 2,
    ]
    repo.check_out(detached, toy.path.with_name("copy"))
    assert (toy.path.with_name("copy") / "new.txt").read_text() == "1"
    assert snapshot(toy.path) == before


def test_branches_and_unknown_revisions_are_fetched_again(toy, clone):
    url = toy.serve()
    clone(url)
    newer = toy.commit()
    assert clone(url).resolve("main") == clone(url).resolve("origin/main") == newer
    released = toy.release("0.2.0")
    assert clone(url).tag_of("toy", "0.2.0") == released
    toy.git("switch", "--quiet", "--detach")
    on_no_branch = toy.commit()
    assert clone(url).resolve(on_no_branch) == on_no_branch


def test_a_moved_tag_and_a_forced_push_are_followed(toy, clone):
    toy.release("0.2.0")
    url = toy.serve()
    for ask in (
        lambda repo: repo.resolve("v0.2.0"),
        lambda repo: repo.tag_of("toy", "0.2.0"),
        lambda repo: repo.resolve("main"),
    ):
        clone(url).resolve("main")
        toy.git("commit", "--quiet", "--amend", "--no-edit")
        toy.git("tag", "--force", "v0.2.0")
        assert ask(clone(url)) == toy.git("rev-parse", "HEAD")


def test_head_follows_the_servers_default_branch(toy, clone):
    url = toy.serve()
    clone(url)
    toy.branch("trunk")
    newer = toy.commit()
    assert clone(url).resolve("HEAD") == newer


def test_a_checkout_has_a_local_sources_present_tags(toy, clone, tmp_path):
    toy.tag("old")
    clone()
    toy.git("tag", "--delete", "old")
    toy.tag("old/renamed")
    assert clone().resolve(toy.commit())
    clone().check_out(toy.first, tmp_path / "copy")
    assert toy.git("-C", str(tmp_path / "copy"), "tag") == "old/renamed"


def test_grafts_and_replacements_hide_no_commit(toy, clone):
    hidden, newest = toy.commit(), toy.commit()
    toy.git("replace", "--graft", newest, toy.first)
    (toy.path / ".git/info").mkdir(exist_ok=True)
    (toy.path / ".git/info/grafts").write_text(f"{newest} {toy.first}\n")
    repo = clone()
    assert (repo.parents(newest), repo.parents(hidden)) == ((hidden,), (toy.first,))


def test_a_folder_whose_name_is_not_utf_8_is_a_source(toy, clone):
    folder = toy.path.rename(toy.path.with_name(os.fsdecode(b"caf\xe9")))
    toy.path.symlink_to(folder)
    assert clone().resolve("main") == toy.first


def test_an_empty_repository_has_no_revisions(toy, clone, tmp_path):
    toy.git("init", "--quiet", "--bare", str(tmp_path / "empty"))
    assert clone(tmp_path / "empty").resolve("HEAD") is None


def test_a_warm_clone_answers_for_tags_and_hashes_while_the_server_is_down(toy, clone):
    released, url = toy.release("0.2.0"), toy.serve()
    clone(url)
    toy.path.rename(toy.path.with_name("gone"))
    repo = clone(url)
    assert repo.resolve(released[:8]) == released
    assert repo.unreachable is None
    assert repo.resolve("v0.2.0") == repo.tag_of("toy", "0.2") == released
    assert repo.resolve("v9") is None
    assert "Can't fetch" in repo.unreachable
    with pytest.raises(SetupError, match=r"Can't learn whether 0\.3 has a tag"):
        repo.tag_of("toy", "0.3")
    with pytest.raises(SetupError, match=released):
        repo.resolve("main")


@pytest.mark.parametrize("filters", [True, False])
def test_blobs_come_in_one_fetch_or_with_the_clone(toy, clone, git_commands, filters):
    commit = toy.commit({f"{n}.txt": f"text {n}\n" for n in range(20)})
    repo = clone(toy.serve(filters))
    tree = repo.tree(commit)
    for _ in range(2):
        contents = repo.read(commit, (file.blob for file in tree.values()))
    assert contents[tree["7.txt"].blob] == b"text 7\n"
    assert git_commands().count("fetch") == (1 if filters else 0)


def test_revisions_that_look_like_options_stay_text(toy, clone, tmp_path):
    words = [
        "--all",
        f"--output={tmp_path}/made",
        "",
        "a\0b",
        "^main",
        "main..main",
        "main:README.md",
    ]
    for repo in (clone(), clone(toy.serve())):
        assert [repo.resolve(word) for word in words] == [None] * len(words)
    assert not (tmp_path / "made").exists()


def test_releases_find_their_tags(toy, clone):
    tags = {"1.0.0": "v1.0.0", "1.1.0": "1.1.0", "1.2.0": "v1.2", "1.3.0": "my_toy-1.3.0"}
    tags |= {"1.4.0": "libs/my-toy/v1.4.0", "1.5.0rc1": "v1.5.0-rc1", "1.6.0+cpu": "release-1.6.0"}
    expected = {version: toy.tag(tag, toy.commit()) for version, tag in tags.items()}
    for decoy in ("v1.3.0", "other-1.7.0", "v1.0.0-broken"):
        toy.tag(decoy, toy.first)
    repo = clone()
    assert {version: repo.tag_of("my-toy", version) for version in tags} == expected
    assert [repo.tag_of("my-toy", version) for version in ("1.5.0", "1.7.0", "x")] == [None] * 3


def test_a_commit_is_described_with_its_pull_request(toy, clone):
    squashed = toy.commit(message='Revert "Größe (#3)" (#12)')
    merged = toy.commit(message="Merge pull request #7 from someone/branch")
    assert clone().describe(squashed).url is None
    toy.git("remote", "add", "origin", "https://me:secret@github.com/org/toy.git")
    repo, site = clone(), "https://github.com/org/toy"
    assert repo.describe(squashed) == Commit(
        squashed, 'Revert "Größe (#3)" (#12)', "2023-11-14", 12, f"{site}/pull/12"
    )
    assert repo.describe(merged).pull_request == 7
    assert repo.describe(toy.first).url == f"{site}/commit/{toy.first}"
    assert (repo.parents(merged), repo.parents(toy.first)) == ((squashed,), ())


def test_invocations_at_once_share_one_clone(toy, clone, git_commands):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: clone().resolve("main"), range(4))) == {toy.first}
    assert git_commands().count("clone") == 1


def test_what_a_kill_or_damage_leaves_is_mended(toy, clone):
    url = toy.serve()
    folder = clone(url).folder
    (folder / "refs/heads/main.lock").touch()
    newer = toy.commit()
    assert clone(url).resolve("main") == newer
    (folder / "HEAD").unlink()
    assert clone(url).resolve("main") == newer


def test_a_shallow_source_works_and_can_be_deepened(toy, clone, tmp_path, git_commands):
    newest = toy.commit({"a": "1"})
    toy.git("clone", "--quiet", "--depth=1", toy.serve(), str(tmp_path / "shallow"))
    assert clone(tmp_path / "shallow").parents(newest) == ()
    clone(tmp_path / "shallow").check_out(newest, tmp_path / "copy")
    toy.git("-C", str(tmp_path / "shallow"), "config", "uploadpack.allowFilter", "true")
    assert clone((tmp_path / "shallow").as_uri() + "/.git").parents(newest) == ()
    assert git_commands().count("upload-pack") <= 3
    toy.git("-C", str(tmp_path / "shallow"), "fetch", "--quiet", "--unshallow")
    assert clone(tmp_path / "shallow").parents(newest) == (toy.first,)


class NeedsLogin(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:s3cret").decode():
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        return self.end_headers()


def test_a_login_is_used_but_never_stored_shown_or_asked_for(toy, clone, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "no-credential-helper"))
    asker = tmp_path / "ask"
    asker.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    asker.chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(asker))
    toy.git("update-server-info")
    handler = functools.partial(NeedsLogin, directory=toy.path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        place = f"127.0.0.1:{server.server_port}/.git"
        try:
            with pytest.raises(SetupError, match="offline"):
                clone(f"http://{place}", offline=True)
            for login in ("", "me:wr0ng@", "wr0ng@"):
                with pytest.raises(SetupError, match="never asks") as failure:
                    clone(f"http://{login}{place}")
                assert "wr0ng" not in str(failure.value)
            repo = clone(f"http://me:s3cret@{place}")
        finally:
            server.shutdown()
    assert repo.public_url == f"http://{place}"
    assert clone(repo.public_url, offline=True).resolve("main") == toy.first
    assert not (tmp_path / "asked").exists()
    stored = snapshot(tmp_path / "clones")
    assert not any(b"s3cret" in bytes(path) + content for path, content in stored.items())


@pytest.mark.parametrize(
    "source", ["", "missing", "--bare", "ftp://host/x", "https://me:s3c/ret@host/x", "a\0", "."]
)
def test_a_bad_source_is_a_usage_error(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(UsageError) as failure:
        parse_source(source)
    assert "s3c" not in str(failure.value)


def test_an_ssh_address_has_a_url_for_pip_and_a_web_page():
    source = parse_source("git@github.com:org/toy.git")
    assert source.public_url == "ssh://git@github.com/org/toy.git"
    assert source.web_url == "https://github.com/org/toy"


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ("Home-page: https://github.com/a/b", "https://github.com/a/b"),
        ("Project-URL: Bugs, https://github.com/a/b.py/issues", "https://github.com/a/b.py"),
        ("Project-URL: Code, https://gitlab.com/a/b/c/-/tree/main", "https://gitlab.com/a/b/c"),
        (
            "Home-page: https://github.com/a/docs\nProject-URL: Source Code, https://a.example/b",
            "https://a.example/b",
        ),
        ("Project-URL: Funding, https://github.com/sponsors/a", None),
        ("Home-page: https://a.example\n\nHome-page: https://github.com/in/prose", None),
    ],
)
def test_metadata_names_its_repository(headers, expected):
    assert repository_of(f"Name: b\n{headers}\n") == expected

"""Listing releases from the indexes that uv can read."""

import base64
import shutil
import ssl
import subprocess
import time
from datetime import datetime, timezone

import pytest

from lossbisect.cache import Cache
from lossbisect.candidates import pages
from lossbisect.candidates.index import Index
from lossbisect.candidates.sources import Sources, read_sources
from lossbisect.errors import SetupError, UsageError
from toys import ToyIndex, write_wheel


@pytest.fixture
def listing(index, project):
    index.history([1.0])
    return lambda: Index(read_sources(), Cache(project / "cache"))


@pytest.fixture
def first(index, project, monkeypatch):
    """Another index, which is searched before the default one."""
    served = ToyIndex(project / "first")
    monkeypatch.setenv("UV_INDEX", served.url)
    yield served
    served.close()


def versions(releases):
    return [release.version for release in releases]


def test_a_fresh_listing_asks_again_and_takes_no_stored_list(index, listing):
    asked = listing()
    asked.releases("toy")
    index.release("toy", "1.1", "")
    assert versions(asked.releases("toy")) == ["1.0"]
    assert versions(asked.releases("toy", fresh=True)) == ["1.0", "1.1"]
    index.failing_with = 503
    assert versions(listing().releases("toy")) == ["1.0", "1.1"]
    with pytest.raises(SetupError, match="HTTP 503"):
        asked.releases("toy", fresh=True)


def test_html_gives_names_by_address_and_upload_times_and_yanks(index, listing, monkeypatch):
    html = b"""
        <a href="../toy-1.0%2Bcpu-py3-none-any.whl#sha256=00"
           data-upload-time="2023-04-05T06:07:08Z">download</a>
        <a href="toy-1.1.tar.gz" data-yanked data-upload-time="soon">toy-1.1.tar.gz</a>
    """
    monkeypatch.setattr(index, "answer", lambda path: (200, "text/html", html))
    assert [(r.version, r.uploaded, r.yanked) for r in listing().fetch("toy")] == [
        ("1.0+cpu", datetime(2023, 4, 5, 6, 7, 8, tzinfo=timezone.utc), False),
        ("1.1", None, True),
    ]


def test_a_page_without_files_hides_the_later_indexes(first, listing):
    assert versions(listing().fetch("toy")) == ["1.0"]
    first.projects["toy"] = []
    assert listing().fetch("toy") == ()


def test_an_index_that_says_403_for_what_it_lacks_is_passed(first, listing):
    first.failing_with = 403
    assert versions(listing().fetch("toy")) == ["1.0"]
    with pytest.raises(SetupError, match="needs a login"):
        listing().fetch("private")


@pytest.mark.parametrize(("status", "login"), [(401, ""), (403, "me:sesame@")])
def test_a_refused_login_is_passed_only_if_the_settings_say_so(
    first, listing, project, monkeypatch, status, login
):
    first.failing_with = status
    url = first.url.replace("://", f"://{login}")
    monkeypatch.setenv("UV_INDEX", url)
    with pytest.raises(SetupError, match="needs a login") as caught:
        listing().fetch("toy")
    assert "sesame" not in str(caught.value)
    (project / "uv.toml").write_text(f"[[index]]\nurl = '{url}'\nignore-error-codes = [{status}]")
    monkeypatch.setenv("UV_CONFIG_FILE", "uv.toml")
    monkeypatch.delenv("UV_INDEX")
    assert versions(listing().fetch("toy")) == ["1.0"]


@pytest.mark.parametrize("strategy", ["unsafe-best-match", "unsafe-first-match"])
@pytest.mark.parametrize(("status", "login"), [(403, ""), (403, "me:sesame@"), (401, "")])
def test_no_refusal_is_fatal_when_indexes_are_merged(
    index, first, listing, chooser, monkeypatch, strategy, status, login
):
    first.release("toy", "2.0", "")
    index.failing_with = status
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url.replace("://", f"://{login}"))
    monkeypatch.setenv("UV_INDEX_STRATEGY", strategy)
    assert versions(listing().fetch("toy")) == ["2.0"]
    assert chooser().for_requirements(["toy"], None).environment().versions["toy"] == "2.0"
    with pytest.raises(SetupError, match="needs a login"):
        listing().fetch("private")


@pytest.mark.parametrize(
    ("address", "variable", "netrc", "sent"),
    [
        ("", "", True, "stored:netrc"),
        ("me:a%40b@", "", True, "me:a@b"),
        ("me:old@", "new", True, "named:new"),
        ("token@", "", False, "token:"),
    ],
)
def test_a_login_is_taken_from_the_variables_then_the_address_then_netrc(
    index, listing, project, monkeypatch, address, variable, netrc, sent
):
    (project / "netrc").write_text("machine 127.0.0.1 login stored password netrc\n" * netrc)
    monkeypatch.setenv("NETRC", str(project / "netrc"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", "my-own=" + index.url.replace("://", f"://{address}"))
    if variable:
        monkeypatch.setenv("UV_INDEX_MY_OWN_USERNAME", "named")
        monkeypatch.setenv("UV_INDEX_MY_OWN_PASSWORD", variable)
    listing().fetch("toy")
    assert index.logins == ["Basic " + base64.b64encode(sent.encode()).decode()]


def test_a_long_retry_after_is_cut_short(index, listing, monkeypatch):
    answers = iter([(429, "text/plain", b""), index.answer("/index/toy/")])
    monkeypatch.setattr(index, "answer", lambda path: next(answers))
    index.headers["Retry-After"] = "3600"
    monkeypatch.setenv("UV_HTTP_RETRIES", "1")
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    assert versions(listing().fetch("toy")) == ["1.0"]
    assert waits == [pages.LONGEST_WAIT]


@pytest.mark.parametrize("name", ["UV_HTTP_RETRIES", "UV_HTTP_TIMEOUT"])
def test_a_limit_that_is_no_number_is_bad_usage(listing, monkeypatch, name):
    monkeypatch.setenv(name, "30s")
    with pytest.raises(UsageError, match=name):
        listing().fetch("toy")


def test_a_folder_of_wheels_is_read_by_its_files_and_not_by_a_page_in_it(project):
    write_wheel(project, "toy", "1.0", "")
    (project / "index.html").write_text("Our wheels")
    sources = Sources(indexes=(), find_links=(str(project),))
    assert versions(Index(sources, Cache(project / "cache")).fetch("toy")) == ["1.0"]


def test_a_local_file_belongs_to_its_project_however_the_name_is_spelled(project):
    names = ["My.Toy-1.0-py3-none-any.whl", "my-toy-1.1.tar.gz", "my_toy-1.2.tar.gz"]
    for name in (*names, "my-toy-extras-1.0.tar.gz"):
        (project / name).touch()
    found = Sources(find_links=(str(project),)).local_files("my-toy")
    assert [name for name, _, _ in found] == names


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize("way", ["SSL_CERT_FILE", "UV_NATIVE_TLS", "UV_INSECURE_HOST"])
@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_a_private_certificate_is_trusted_when_uv_is_told_to(listing, project, monkeypatch, way):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=toy"
    make += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    served = ToyIndex(project / "secure", tls=context)
    served.history([1.0])
    system = ssl.get_default_verify_paths()._replace(cafile="cert.pem")
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: system)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("UV_DEFAULT_INDEX", served.url)
    values = {"SSL_CERT_FILE": "cert.pem", "UV_NATIVE_TLS": "1", "UV_INSECURE_HOST": "127.0.0.1"}
    try:
        with pytest.raises(SetupError, match="no trusted connection"):
            listing().fetch("toy")
        monkeypatch.setenv(way, values[way])
        assert versions(listing().fetch("toy")) == ["1.0"]
    finally:
        served.close()

"""The files that one page of an index lists, asked for and read as uv would."""

from __future__ import annotations

import contextlib
import os
import ssl
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import requests
from pydantic import AwareDatetime, TypeAdapter, ValidationError
from pypi_simple import (
    ACCEPT_JSON_PREFERRED,
    DistributionPackage,
    Link,
    ProjectPage,
    RepositoryPage,
)
from requests.auth import HTTPBasicAuth
from urllib3.util import Retry

from lossbisect.candidates.sources import Sources, without_credentials
from lossbisect.errors import SetupError, UsageError
from lossbisect.readers.sources import LOGIN

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

# In seconds. urllib3 alone would sleep in silence for as many hours as Retry-After says.
LONGEST_WAIT = 30
_TIME = TypeAdapter(AwareDatetime)


class Refused(SetupError):
    """A 401 or a 403."""


class Forbidden(Refused):
    """A 403 to a request without a login, which is also how an object store says "absent"."""


class _Retry(Retry):
    def get_retry_after(self, response: BaseHTTPResponse) -> float | None:
        asked = super().get_retry_after(response)
        return asked and min(asked, LONGEST_WAIT)


def read_folder(place: Path, project: str, flat: bool) -> list[DistributionPackage] | None:
    """The files of a page on disk, or of a folder of wheels. None if there is neither."""
    if flat and place.is_dir():
        files = sorted(place.absolute().iterdir())
        return _from_links([Link(file.name, file.as_uri(), {}) for file in files], project)
    page = place / "index.html" if place.is_dir() else place
    if not page.is_file():
        return None
    return _from_html(page.read_bytes(), project, page.absolute().as_uri())


def fetch(url: str, project: str, sources: Sources) -> list[DistributionPackage] | None:
    """None if the index doesn't know the project."""
    shown = LOGIN.sub("", url)
    retries, timeout = _count("UV_HTTP_RETRIES", 3), _count("UV_HTTP_TIMEOUT", 30)
    try:
        response = _get(url, sources, retries, timeout)
        if response.ok:
            if "json" in response.headers.get("Content-Type", ""):
                return ProjectPage.from_response(response, project).packages
            if "html" in response.headers.get("Content-Type", "html"):
                return _from_html(response.content, project, response.url)
    except requests.exceptions.SSLError as error:
        raise SetupError(
            f"The index at {shown} gave no trusted connection (SSLError).",
            "Name its certificate authority in SSL_CERT_FILE.",
        ) from error
    except Exception as error:  # The client has no one type for a page that it can't parse.
        raise _unusable(shown, type(error).__name__) from error
    status = response.status_code
    if status == 404 or sources.ignores(url, status):
        return None
    if status in (401, 403):
        anonymous = "Authorization" not in response.request.headers
        raise (Forbidden if status == 403 and anonymous else Refused)(
            f"The index at {shown} needs a login (HTTP {status}).",
            "Give it in the index's address, in ~/.netrc, or in uv's "
            "UV_INDEX_<NAME>_USERNAME and UV_INDEX_<NAME>_PASSWORD.",
        )
    raise _unusable(shown, "neither JSON nor HTML" if response.ok else f"HTTP {status}")


def _unusable(shown: str, why: str) -> SetupError:
    return SetupError(
        f"The index at {shown} gave no usable answer ({why}).",
        "Check the network and uv's index settings. UV_HTTP_TIMEOUT allows a slow index.",
    )


def _count(variable: str, default: int) -> int:
    value = os.environ.get(variable) or str(default)
    if not value.isdecimal():
        raise UsageError(f"{variable} is {value!r}, and uv takes a whole number.")
    return int(value)


def _get(url: str, sources: Sources, retries: int, timeout: int) -> requests.Response:
    retry = _Retry(
        total=retries,
        backoff_factor=0.3,
        status_forcelist=(408, 429, *range(500, 600)),
        raise_on_status=False,
    )
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
        return session.get(
            without_credentials(url),
            headers={"Accept": ACCEPT_JSON_PREFERRED},
            auth=_login(url),
            timeout=timeout,
            verify=_authorities(url, sources),
            cert=os.environ.get("SSL_CLIENT_CERT") or None,
        )


def _login(url: str) -> HTTPBasicAuth | None:
    """requests would put ~/.netrc before the address, and drop a token that has no password."""
    parts = urlsplit(url)
    if not parts.password and (not parts.username or requests.utils.get_netrc_auth(url)):
        return None
    return HTTPBasicAuth(*(unquote_to_bytes(p or "") for p in (parts.username, parts.password)))


def _authorities(url: str, sources: Sources) -> str | bool:
    """What requests takes as `verify`."""
    if sources.is_insecure(url):
        return False
    places = [os.environ.get("SSL_CERT_FILE"), *os.environ.get("SSL_CERT_DIR", "").split(":")]
    if sources.system_certificates:
        system = ssl.get_default_verify_paths()
        places += [system.cafile, system.capath]
    return next((place for place in places if place and os.path.exists(place)), True)


def _from_html(html: bytes, project: str, url: str) -> list[DistributionPackage]:
    # uv takes a file's name from the address, whatever the link's text.
    links = [
        Link(unquote(urlsplit(link.url).path.rpartition("/")[2]), link.url, link.attrs)
        for link in RepositoryPage.from_html(html, url).links
    ]
    return _from_links(links, project)


def _from_links(links: list[Link], project: str) -> list[DistributionPackage]:
    files = [DistributionPackage.from_link(link, project) for link in links]
    for file, link in zip(files, links, strict=True):
        # No standard has this attribute, but mirrors give it and uv reads it.
        with contextlib.suppress(ValidationError):
            file.upload_time = _TIME.validate_python(link.attrs.get("data-upload-time"))
    return files

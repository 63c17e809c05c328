"""Seeing to it that every release gets the same files from the Hugging Face hub."""

from __future__ import annotations

import os
import re
import signal
import sys
import threading
from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.recorder.journal import Journal

# The client fills these in as it downloads, so to write one is to depend on it.
CACHED_REVISION = re.compile(r"/(?:models|datasets)--[^/]+/(?:refs|snapshots)/")
# huggingface_hub before 0.19 knows only the second name of each pair.
_FORMER_NAMES = {"HF_TOKEN": "HUGGING_FACE_HUB_TOKEN", "HF_HUB_CACHE": "HUGGINGFACE_HUB_CACHE"}
_PLACES = ("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT")
_OFFLINE = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
_TRANSPORTS = ("requests", "urllib3", "httpx", "httpx2")


def watch(journal: Journal) -> None:
    for name, former in _FORMER_NAMES.items():
        if value := os.environ.get(name):
            os.environ[former] = value
    after_import("huggingface_hub.file_download", lambda client: _watch_downloads(client, journal))


def ask_to_share(path: str, journal: Journal) -> None:
    """Before a download that no other run would get, have this one started over."""
    for cache in journal.settings.model_caches:
        from lossbisect_probes.shield.downloads import HUB_ENTRY

        name = os.path.relpath(os.path.realpath(path), cache).partition(os.sep)[0]
        entry = os.path.join(cache, name)
        can_be_opened = os.path.isdir(entry) or not os.path.lexists(entry)
        is_open = os.path.realpath(entry) in journal.settings.opened
        if HUB_ENTRY.fullmatch(name) and can_be_opened and not is_open:
            journal.write("wanted folder", path=entry)
            os.killpg(0, signal.SIGKILL)


def _watch_downloads(client: Any, journal: Journal) -> None:
    """End a run that the hub fails.

    transformers takes an optional file that didn't arrive for one that doesn't exist, and goes on
    to other numbers, or to a crash that looks like the release's own.
    """

    def download(original: Any, repo_id: str, filename: str, *args: Any, **options: Any) -> Any:
        # Before 0.23 the client otherwise downloads into the cache's top folder, which is closed.
        if journal.settings.model_caches and hasattr(client, "_chmod_and_replace"):
            options["resume_download"] = True
        try:
            return original(repo_id, filename, *args, **options)
        except Exception as error:
            path = "/".join(filter(None, [options.get("subfolder"), filename]))
            place = {key: options.get(key) for key in ("cache_dir", "revision", "repo_type")}
            # The cache may hold the file, or the hub's word that there is none.
            if not _is_outage(error) or client.try_to_load_from_cache(repo_id, path, **place):
                raise
            if options.get("local_files_only") or _constants().HF_HUB_OFFLINE:
                _depend_on(journal, _OFFLINE)
                journal.write("file", how="listed", path=_blobs(client, repo_id, place), held=False)
            # Another thread hands its error on, or fetches what the run doesn't wait for.
            elif threading.current_thread() is threading.main_thread():
                _end_run(f"{path} of {repo_id}", error)
            raise

    _depend_on(journal, _PLACES)
    if hasattr(client, "try_to_load_from_cache"):
        wrap(client, "hf_hub_download", download)


def _constants() -> Any:
    return sys.modules["huggingface_hub.constants"]


def _depend_on(journal: Journal, variables: tuple[str, ...]) -> None:
    for name in variables:
        journal.write("variable", name=name)


def _status(error: BaseException | None) -> int | None:
    while error is not None:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return int(status)
        error = error.__cause__
    return None


def _is_outage(error: Exception) -> bool:
    """Whether the hub gave no answer about the file, as opposed to the answer no."""
    if status := _status(error):
        return status in (408, 429) or status >= 500
    kind = type(error)
    return (
        kind.__name__ == "LocalEntryNotFoundError"
        or kind.__module__.partition(".")[0] in _TRANSPORTS
    )


def _blobs(client: Any, repo_id: str, place: dict[str, Any]) -> str:
    """The folder that gains an entry with each file downloaded from the repository."""
    constants = _constants()
    default = getattr(constants, "HF_HUB_CACHE", None) or constants.HUGGINGFACE_HUB_CACHE
    folder = client.repo_folder_name(repo_id=repo_id, repo_type=place["repo_type"] or "model")
    return os.path.abspath(os.path.join(place["cache_dir"] or default, folder, "blobs"))


def _end_run(file: str, error: Exception) -> None:
    # Not the error's own text, which may hold a signed address.
    status = _status(error)
    why = f"status {status}" if status else "no answer"
    message = (
        f"\nConnectionError: the hub didn't deliver {file} ({why}). Try again later, or set "
        "HF_HUB_OFFLINE=1 to make do with the model cache.\n"
    )
    os.write(2, message.encode())
    os._exit(1)

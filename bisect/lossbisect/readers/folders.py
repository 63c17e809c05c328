"""A virtualenv's or a conda environment's folder. Nothing in it is run."""

import json
import re
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.readers.pins import Pins
from lossbisect.readers.text import read_start

_HEADERS = 16 << 10


def site_folders(path: Path) -> list[Path]:
    if any(path.glob("*.dist-info")):
        return [path]
    # conda links lib/python3.1 to lib/python3.11, and virtualenvs link lib64 to lib.
    patterns = ("lib*/python*/site-packages", "Lib/site-packages")
    return sorted({site.resolve() for pattern in patterns for site in path.glob(pattern)})


def read_folder(path: Path, pins: Pins) -> None:
    sites = site_folders(path)
    if not sites:
        raise UsageError(
            f"{path} is a folder, but not a virtualenv or a conda environment.",
            "Give the folder that holds bin/ and lib/, or an environment file.",
        )
    if (path / "pyvenv.cfg").is_file():
        settings = read_start(path / "pyvenv.cfg", _HEADERS)
        pins.set_python(_field(settings, "version(?:_info)?", "="))
        if _field(settings, "include-system-site-packages", "=").lower() == "true":
            pins.note("Not read, being outside the folder", "the system's packages")
    for site in sites:
        pins.set_python(site.parent.name.removeprefix("python"))
        for info in sorted((*site.glob("*.dist-info"), *site.glob("*.egg-info"))):
            try:
                _add(info, pins)
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                pins.note("Ignored, its metadata being damaged", info.name)


def _field(text: str, name: str, separator: str = ":") -> str:
    match = re.search(rf"^{name} ?{separator}(.*)", text, re.MULTILINE)
    return match[1].strip() if match else ""


def _add(info: Path, pins: Pins) -> None:
    files = [file for file in (info / "METADATA", info / "PKG-INFO", info) if file.is_file()]
    headers = read_start(files[0], _HEADERS) if files else ""
    name, version = _field(headers, "Name"), _field(headers, "Version")
    if not name or not version:
        raise ValueError(info)
    record = info / "direct_url.json"
    origin = json.loads(read_start(record, _HEADERS)) if record.is_file() else {}
    installer = read_start(info / "INSTALLER", 100) if (info / "INSTALLER").is_file() else ""
    if origin.get("vcs_info", {}).get("vcs") == "git":
        commit = origin["vcs_info"]["commit_id"]
        pins.add_git(name, origin["url"], commit, origin.get("subdirectory", ""), str(info))
    elif "archive_info" in origin and installer.strip() != "conda":
        hashes = origin["archive_info"].get("hashes", {})
        pins.add_hashes(name, origin["url"], map(":".join, hashes.items()))
        pins.add_text(f"{name} @ {origin['url']}", str(info))
    # conda's packages all record the folder that they were built in.
    elif "dir_info" in origin and installer.strip() != "conda":
        pins.leave_out_local(f"{name} {version}")
    elif installer.strip() == "conda" and re.match(r"conda|mkl|libmamba", name):
        pins.note("Ignored, being only in conda", name)
    else:
        pins.pin(name, version, str(info))

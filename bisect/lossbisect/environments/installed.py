"""What an installed package consists of, and whether it is still as it was installed."""

from __future__ import annotations

import base64
import csv
import hashlib
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from installer.records import InvalidRecordEntry, parse_record_file
from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class Installed:
    site: Path
    metadata: Path
    # Relative path to the hash in the wheel's RECORD.
    hashes: dict[str, str]

    @property
    def modules(self) -> tuple[str, ...]:
        tops = {_top_level(path) for path in self.hashes if _is_code(path)}
        return tuple(sorted(top for top in tops if top.isidentifier()))

    def altered(self, paths: Iterable[str]) -> list[str]:
        """Those of the relative paths whose content is no longer the wheel's."""
        return [
            path
            for path in paths
            if self.hashes.get(path, "").startswith("sha256=")
            and path.endswith(".py")
            and _hash(self.site / path) != self.hashes[path].rstrip("=")
        ]


def _top_level(path: str) -> str:
    return path.partition("/")[0].partition(".")[0]


def _is_code(path: str) -> bool:
    return path.endswith((".py", ".so", ".pyd")) and ".libs/" not in path


def _hash(file: Path) -> str:
    digest = hashlib.sha256(file.read_bytes()).digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")


def _record(info: Path) -> list[tuple[str, str, str]]:
    try:
        with (info / "RECORD").open(encoding="utf-8", errors="replace", newline="") as file:
            return list(parse_record_file(filter(str.strip, file)))
    except (OSError, csv.Error, InvalidRecordEntry):
        return []


def find_installed(sites: Sequence[Path], name: str) -> Installed | None:
    for site in sites:
        for info in site.glob("*.dist-info"):
            if canonicalize_name(info.name.split("-")[0]) == name:
                hashes = {path: digest for path, digest, _ in _record(info)}
                return Installed(site, info / "METADATA", hashes)
    return None


def owners(site: Path, modules: Collection[str]) -> set[str]:
    """The packages in `site` that ship any of these top-level modules."""
    return {
        canonicalize_name(info.name.split("-")[0])
        for info in site.glob("*.dist-info")
        if any(_is_code(row[0]) and _top_level(row[0]) in modules for row in _record(info))
    }


def installed_with(site: Path, names: set[str]) -> set[str]:
    """These entries of `site`, and the others that their distributions put there."""
    found = set(names)
    for info in site.glob("*.dist-info"):
        shipped = {path.partition("/")[0] for path, _, _ in _record(info)}
        if shipped & names:
            found |= shipped - {info.name, "", ".", "..", "__pycache__"}
    return found


def is_damaged(site: Path) -> bool:
    """Whether a file that was installed there is missing, or has another size."""
    for info in site.glob("*.dist-info"):
        rows = _record(info)
        for path, _, size in rows:
            if size.isdigit() and _is_code(path) and not path.startswith(".."):
                try:
                    if os.path.getsize(site / path) != int(size):
                        return True
                except OSError:
                    return True
        if not rows:
            return True
    return False

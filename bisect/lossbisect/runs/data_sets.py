"""Data sets for a run that can't reach the hub.

Each run has an empty `datasets` cache, or one release would reuse what another had tokenized. But
offline, `load_dataset` can only load from that cache, so it is lent the plain data sets.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from lossbisect.cache import Cache
from lossbisect.runs.variables import is_offline, private_folder
from lossbisect_probes.shield.downloads import hub_home

# The second holds the loading scripts of data sets and of `evaluate`'s metrics.
_DEFAULT_FOLDERS = {"HF_DATASETS_CACHE": "datasets", "HF_MODULES_CACHE": "modules"}
# What the probe can make again by itself: from local files, a generator or a model's repository.
_NOT_FROM_THE_HUB = frozenset(
    """arrow audiofolder csv downloads generator hdf5 imagefolder json pandas parquet pdffolder
    spark sql text transformers_modules videofolder webdataset xml""".split()  # noqa: SIM905
)
_DERIVED = shutil.ignore_patterns("cache-*.arrow", "*.lock", "*.incomplete", "__pycache__")


def lend(cache: Cache, scratch: Path, variables: Mapping[str, str]) -> None:
    """`variables` are the user's, which say where their own cache is and whether it is offline."""
    if not is_offline(variables):
        return
    for name, default in _DEFAULT_FOLDERS.items():
        theirs = Path(variables.get(name) or hub_home(variables) / default).expanduser().absolute()
        for folder in (*_from_the_hub(theirs), *_from_the_hub(_kept(cache) / default)):
            target = private_folder(scratch, name) / folder.name
            shutil.copytree(
                folder, target, ignore=_DERIVED, copy_function=_lend, dirs_exist_ok=True
            )


def keep(cache: Cache, scratch: Path) -> None:
    """Keep what a run downloaded, to be lent later."""
    with cache.lock("data-sets"):
        for name, default in _DEFAULT_FOLDERS.items():
            for folder in _from_the_hub(private_folder(scratch, name)):
                target = _kept(cache) / default / folder.name
                shutil.copytree(
                    folder, target, ignore=_DERIVED, copy_function=_keep, dirs_exist_ok=True
                )


def _kept(cache: Cache) -> Path:
    return cache.use("environments", "data-sets")


def _from_the_hub(root: Path) -> Iterator[Path]:
    folders = (path for path in root.glob("*") if path.is_dir())
    return (folder for folder in folders if folder.name not in _NOT_FROM_THE_HUB)


def _lend(source: str, target: str) -> None:
    """Tables are large, and are only ever replaced whole. Files that aren't ours to read stay."""
    if os.path.lexists(target) or not os.access(source, os.R_OK):
        return
    if source.endswith(".arrow"):
        os.symlink(source, target)
    else:
        shutil.copy2(source, target)


def _keep(source: str, target: str) -> None:
    if not os.path.islink(source):  # Otherwise it was lent.
        shutil.copy2(source, f"{target}.incomplete")
        os.replace(f"{target}.incomplete", target)

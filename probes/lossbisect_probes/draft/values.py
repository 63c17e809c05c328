"""The arguments of one call, as source. Whatever isn't listed here can't be written."""

from __future__ import annotations

import enum
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from lossbisect_probes.draft import data, sizes
from lossbisect_probes.draft.script import Script
from lossbisect_probes.draft.words import Words

# Arguments about the job's files, accounts, reports and hardware, which a draft does without.
_NOT_REPLAYED = re.compile(
    r"^(revision|token|use_auth_token|cache_dir|subfolder|variant|local_files_only|use_safetensors"
    r"|trust_remote_code|device_map|max_memory|auto_map|architectures|transformers_version"
    r"|model_type|report_to|run_name|data_collator|deepspeed|fp16|tf32|label2id|id2label"
    r"|task_specific_params|resume_from_checkpoint|metric_for_best_model)$"
    r"|^(hub|push_to|logging|save|eval|evaluation|load_best|dataloader|fsdp|ddp)(_|$)"
)
_PAIR_OF_WHOLE_NUMBERS = re.compile(r"(token_id|size|shape|stride|range)$")
_MOST_ITEMS = 12
_MOST_ELEMENTS_IN_A_ROW = 1 << 20


class Unwritable(Exception):
    """A value that the draft has no public form for."""


class Values:
    def __init__(self, script: Script, words: Words) -> None:
        self._script, self._words = script, words
        # The job's special tokens, and the numbers that stand for them.
        self.special: dict[int, int] = {}
        self._folders: dict[str, str] = {}
        self._arrays: dict[int, tuple[str, Any]] = {}

    def arguments(self, args: Any, kwargs: Mapping[str, Any]) -> list[str]:
        """Raises `Unwritable` if the call would mean nothing without some argument."""
        self._arrays = {}
        written = [self.source("", value) for value in args]
        for name, value in kwargs.items():
            if (
                self._words.is_public(name)
                and name.isidentifier()
                and not _NOT_REPLAYED.search(name)
            ):
                try:
                    written.append(f"{name}={self.source(name, value)}")
                except Unwritable:
                    if hasattr(value, "named_parameters"):
                        raise
        self._script.data += data.made_up(dict(self._arrays.values()), self.special)
        return written

    def source(self, name: str, value: Any) -> str:
        """`name` is the argument's, or empty."""
        if variable := self._script.variable_of(value):
            return variable
        if isinstance(value, enum.Enum):
            value = value.value
        if value is None or isinstance(value, bool):
            return repr(value)
        if isinstance(value, (int, float)):
            return self._number(name, value)
        if isinstance(value, (str, os.PathLike)):
            return self._string(name, value)
        if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device"):
            return '"cpu"' if type(value).__name__ == "device" else str(value)
        if data.is_array(value):
            return self._array(name, value)
        if isinstance(value, Mapping):
            return self._mapping(value)
        if isinstance(value, (list, tuple, set)):
            return self._sequence(name, value)
        raise Unwritable

    def folder(self, path: str) -> str:
        if path not in self._folders:
            self._folders[path] = self.new_folder()
        return self._folders[path]

    def new_folder(self) -> str:
        name = self._script.new_name("folder")
        self._script.data.append(data.Code(*[f"{name} = tempfile.mkdtemp()"] * 2))
        return name

    def _number(self, name: str, number: float) -> str:
        if re.search(r"(^|_)(ids?|idx|token|token_index)$", name) and number >= 0:
            last = sizes.FIRST_ORDINARY_TOKEN - 1
            return str(self.special.setdefault(int(number), min(len(self.special), last)))
        if re.search("seed|random_state", name):
            return "0"
        plain = int(number) if isinstance(number, int) else float(number)
        return repr(sizes.shrunk(name, plain)) if math.isfinite(plain) else f'float("{plain}")'

    def _string(self, name: str, text: Any) -> str:
        if not isinstance(text, str) or os.sep in text or re.search("(dir|path|file)$", name):
            return self.folder(os.fspath(text))
        if re.fullmatch(r"(cuda|mps|xpu)(:\d+)?", text):
            return '"cpu"'
        return f'"{text if self._words.is_public(text) else self._words.stand_in(text)}"'

    def _array(self, name: str, array: Any) -> str:
        is_numeric = re.match("b?float|u?int|bool", data.dtype_of(array))
        if (
            not is_numeric
            or 0 in array.shape
            or math.prod(array.shape[1:]) > _MOST_ELEMENTS_IN_A_ROW
        ):
            raise Unwritable
        if id(array) not in self._arrays:
            wanted = name if name.isidentifier() else "data"
            self._arrays[id(array)] = self._script.new_name(wanted), array
        return self._arrays[id(array)][0]

    def _mapping(self, mapping: Mapping[Any, Any]) -> str:
        public = [key for key in mapping if self._words.is_public(key)]
        if len(public) < len(mapping) / 2:  # It is the user's data, and no set of options.
            raise Unwritable
        kept = (key for key in public if not _NOT_REPLAYED.search(key))
        return "{" + ", ".join(f'"{key}": {self.source(key, mapping[key])}' for key in kept) + "}"

    def _sequence(self, name: str, items: Any) -> str:
        values = sorted(items, key=str) if isinstance(items, set) else list(items)
        if values and all(type(value) in (int, float) for value in values):
            # Such as `betas` or `eos_token_id`. Any other list of numbers may be tokens or data.
            has_fractions = any(isinstance(value, float) for value in values)
            if len(values) > 2 or not (has_fractions or _PAIR_OF_WHOLE_NUMBERS.search(name)):
                return f"{self._array(name, _as_array(values))}.tolist()"
        elif values and data.is_array(values[0]):
            values = values[: data.BATCH_ROWS]
        elif values and isinstance(values[0], (list, tuple)):
            return f"{self._array(name, _as_array(values))}.tolist()"
        elif len(values) > _MOST_ITEMS or any(isinstance(v, (list, tuple, dict)) for v in values):
            raise Unwritable  # Rows of data.
        written = ", ".join(self.source(name, value) for value in values)
        return f"({written}{',' * bool(values)})" if isinstance(items, tuple) else f"[{written}]"


def _as_array(numbers: list[Any]) -> Any:
    try:
        import numpy

        return numpy.asarray(numbers)
    except (ImportError, ValueError):  # Its rows may differ in length.
        raise Unwritable from None

"""The model switches that all built-in probes take. Nothing here imports torch."""

from __future__ import annotations

import argparse
import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, NoReturn

from lossbisect_probes.builtin.exits import BadInput

DEFAULT_MODEL = "EleutherAI/pythia-14m"
# A push to the hub must not look like a change in the package under test.
RECORDED_REVISIONS = {
    DEFAULT_MODEL: "cf967c0a9a04383db6f7b1108d86b2962634b4ac",
    "EleutherAI/pythia-70m": "a39f36b100fe8a5377810d56c3f4789b9c53ac42",
}
WRAPS = ("none", "bettertransformer", "deepspeed", "deepspeed-kernels", "compile")
_SHORT_DTYPES = {"fp32": "float32", "fp64": "float64", "bf16": "bfloat16", "fp16": "float16"}
_ON, _OFF = ("on", "true", "yes", "1"), ("off", "false", "no", "0", "none")


@dataclass(frozen=True)
class Switches:
    model: str
    revision: str | None
    dtype: str
    autocast: str
    attention: str
    sdpa_kernel: str
    wrap: str
    seed: int
    mode: str
    device: str


class Parser(argparse.ArgumentParser):
    """A probe's parser, with the model switches already on it."""

    def __init__(self, description: str | None, mode: str) -> None:
        super().__init__(description=description, allow_abbrev=False)
        add = self.add_argument_group("model switches").add_argument
        add("--model", default=DEFAULT_MODEL, help="a hub name, a folder, or tiny (needs no hub)")
        add("--revision", help="the model's branch, tag or commit on the hub")
        add("--dtype", type=_dtype, choices=list(_SHORT_DTYPES.values()), default="float32")
        add(
            "--autocast",
            type=_autocast,
            choices=("off", "bfloat16", "float16"),
            nargs="?",
            const="bfloat16",
            default="off",
            help="run the forward pass under autocast (bfloat16 unless named)",
        )
        add(
            "--attention",
            choices=("default", "eager", "sdpa", "flash_attention_2"),
            default="default",
            help="default: whichever the release picks",
        )
        add(
            "--sdpa-kernel",
            choices=("default", "math", "efficient", "flash", "cudnn"),
            default="default",
        )
        add("--wrap", type=_wrap, default="none", help=f"{', '.join(WRAPS)} or MODULE:FUNCTION")
        add("--seed", type=whole_number(0, 2**32 - 1), default=0)
        add("--mode", choices=("train", "eval"), default=mode, help=f"default: {mode}")

    def error(self, message: str) -> NoReturn:
        raise BadInput(message)


def read_switches(arguments: argparse.Namespace) -> Switches:
    device = os.environ.get("LOSSBISECT_DEVICE") or "auto"
    if device not in ("auto", "cpu", "cuda"):
        raise BadInput(f"LOSSBISECT_DEVICE is {device!r}; use auto, cpu or cuda.")
    model, revision = os.path.expanduser(arguments.model), arguments.revision
    if model == "tiny" or os.path.isdir(model):
        if revision:
            raise BadInput(f"--revision applies to hub models only, and {model} is local.")
        if model != "tiny" and not os.path.isfile(os.path.join(model, "config.json")):
            raise BadInput(f"--model {model} has no config.json; give a save_pretrained folder.")
    elif os.path.exists(model) or model[:1] in "./" or model.count("/") > 1:
        raise BadInput(f"--model {model!r} is not a folder, a hub name or tiny.")
    else:
        revision = revision or RECORDED_REVISIONS.get(model)
    given = {**vars(arguments), "model": model, "revision": revision, "device": device}
    return Switches(**{field.name: given[field.name] for field in dataclasses.fields(Switches)})


def artifacts_folder() -> Path | None:
    folder = os.environ.get("LOSSBISECT_ARTIFACTS")
    if not folder:
        return None
    os.makedirs(folder, exist_ok=True)
    return Path(folder)


def whole_number(least: int, most: int = 10**9) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number in {least}..{most}")
        return int(text)

    return parse


def on_or_off(text: str) -> bool:
    """Flags take an optional value, so that `--vary` can set them either way."""
    if text.lower() not in _ON + _OFF:
        raise argparse.ArgumentTypeError(f"{text!r} is neither on nor off")
    return text.lower() in _ON


def _dtype(text: str) -> str:
    return _SHORT_DTYPES.get(text, text)


def _autocast(text: str) -> str:
    return "bfloat16" if text.lower() in _ON else "off" if text.lower() in _OFF else _dtype(text)


def _wrap(text: str) -> str:
    module, _, function = text.partition(":")
    if text in WRAPS or all(part.isidentifier() for part in [*module.split("."), function]):
        return text.replace(".py:", ":") if os.path.isfile(module) else text
    raise argparse.ArgumentTypeError(f"{text!r} is not {', '.join(WRAPS)} or MODULE:FUNCTION")

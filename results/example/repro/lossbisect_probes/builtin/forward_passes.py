"""The logits probe's model, as a subject for the repeatability experiments."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import torch

import lossbisect_probes
from lossbisect_probes.builtin import repeatability
from lossbisect_probes.builtin.attention import watch_attention
from lossbisect_probes.builtin.hardware import seed_everything
from lossbisect_probes.builtin.language_model import cross_entropy, logits_of, read_text
from lossbisect_probes.builtin.loading import load, widen
from lossbisect_probes.builtin.projections import log_projections
from lossbisect_probes.builtin.repeatability import OTHER_TEXTS, OTHER_TOKENS, TEXT, TOKEN, Output
from lossbisect_probes.builtin.switches import Switches
from lossbisect_probes.builtin.wrapping import plain_name, wrap

_SAMPLE = 4096


def measure(switches: Switches, batch_size: int, seq_len: int) -> repeatability.Finding:
    subject = _Model(switches, batch_size, seq_len)
    text, _ = watch_attention(lambda: subject.logits(TEXT), switches)
    for step, (name, logits) in enumerate([(TEXT, text), (TOKEN, subject.logits(TOKEN))], 1):
        loss = cross_entropy(logits, subject.inputs[name][1]).item()
        print(f"step {step} loss: {loss!r}")
        lossbisect_probes.log("loss", loss, step=step)
        norm = log_projections("logits", [("", logits)], step)
        lossbisect_probes.log("logits_norm", norm, step=step)
    return repeatability.examine(subject)


class _Model:
    def __init__(self, switches: Switches, batch_size: int, seq_len: int) -> None:
        self.switches = switches
        self.batch_size = batch_size
        self.lengths = {TEXT: seq_len, OTHER_TEXTS[0]: max(seq_len, 3)}
        self.lengths[OTHER_TEXTS[1]] = max(seq_len // 2, 2)
        self.lengths.update(dict.fromkeys((TOKEN, *OTHER_TOKENS), 1))
        self.reload()

    def reload(self) -> None:
        self.model: Any = None  # Frees the old one first: two may not fit.
        loaded = load(self.switches, "AutoModelForCausalLM", backward=False)
        self.device = loaded.device
        self.plain = {name for name, _ in loaded.model.named_modules()}
        self.inputs = {
            name: read_text(loaded, self.batch_size, length, first)
            for first, (name, length) in enumerate(self.lengths.items())
        }
        self.model = wrap(loaded.model, self.switches, loaded.device, backward=False)

    def logits(self, name: str) -> torch.Tensor:
        with torch.no_grad():
            # A copy, because a fused kernel may reuse its output buffer on the next call.
            return logits_of(self.model, self.inputs[name][0], self.switches).clone()

    def call(self, name: str, *, reseed: bool, trace: bool) -> Output:
        if reseed:
            seed_everything(self.switches.seed)
        before = self._random_state()
        with self._tracing(trace) as modules:
            logits = self.logits(name)
        sample = logits.flatten()[:: max(1, logits.numel() // _SAMPLE)].nan_to_num().tolist()
        return Output(_digest(logits), sample, self._random_state() != before, modules)

    def _random_state(self) -> object:
        cuda = torch.cuda.get_rng_state() if self.device.type == "cuda" else None
        numpys = [numpy.asarray(part).tobytes() for part in numpy.random.get_state()]
        return random.getstate(), numpys, _digest([torch.get_rng_state(), cuda])

    @contextlib.contextmanager
    def _tracing(self, wanted: bool) -> Iterator[list[tuple[str, str]]]:
        outputs: list[tuple[str, str]] = []

        def note(name: str, _module: Any, _inputs: Any, output: Any) -> None:
            outputs.append((name, _digest(output)))

        with contextlib.ExitStack() as hooks:
            for name, module in self.model.named_modules() if wanted else ():
                shown = plain_name(name, self.plain) or type(module).__name__
                hooks.enter_context(module.register_forward_hook(functools.partial(note, shown)))
            yield outputs


def _digest(value: Any) -> str:
    if torch.is_tensor(value):
        values = widen(value.detach()) if value.is_floating_point() else value
        return hashlib.sha256(values.cpu().contiguous().numpy()).hexdigest()
    if isinstance(value, Mapping):
        value = list(value.values())
    return "".join(map(_digest, value)) if isinstance(value, (list, tuple)) else ""

"""Two experiments on random numbers: line the streams up, or shift every seed.

To line them up, each draw gets a seed of its own, made from the line of the probe that led to it,
the operation, its shape and how often these came together before. What a library drew earlier,
or which generator it brought, then no longer matters. But a draw from a generator that was put
back into an earlier state repeats the earlier numbers, as it really would.
"""

from __future__ import annotations

import ctypes
import functools
import linecache
import math
import os
import random
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.recorder import imports
from lossbisect_probes.recorder.dropout import Dropout
from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.modes import enter_for_good

DRAWS = frozenset(
    """rand randn randint randperm rand_like randn_like randint_like normal bernoulli multinomial
    poisson uniform_ normal_ random_ bernoulli_ exponential_ kaiming_uniform_ dropout dropout1d
    dropout2d dropout3d alpha_dropout gumbel_softmax rrelu
    multi_head_attention_forward""".split()  # noqa: SIM905
)
_PYTHON_DRAWS = "random uniform gauss normalvariate randint randrange choice choices shuffle sample"
_NUMPY_DRAWS = """rand randn randint random random_sample uniform normal standard_normal choice
    shuffle permutation binomial beta poisson"""


@functools.cache
def _quoted(file: str, line: int) -> str:
    code = linecache.getline(file, line).strip().replace("`", "'")
    shown = code if len(code) <= 70 else f"{code[:67]}..."
    return f"`{shown}` ({os.path.basename(file)}:{line})"


class _Streams:
    def __init__(self, journal: Journal, library: str) -> None:
        self.journal = journal
        self.counts: dict[str, int] = {}
        # Changes with what was drawn, in what order, and from which seeds.
        self.history = 0
        # How many numbers each line of the probe drew.
        self.drawn: dict[str, int] = {}
        # The seed that each kind of draw got from each state of its generator.
        self.given: dict[tuple[str, int], int] = {}
        # True inside a seeding function, which may hand its seed on to another.
        self.seeding = False
        journal.summaries.append(
            lambda: journal.write("draws", library=library, history=self.history, drawn=self.drawn)
        )

    def remember(self, fact: object) -> None:
        self.history = zlib.crc32(repr(fact).encode(), self.history)

    def seed_for(
        self, name: str, shape: tuple[Any, ...], state: int, any_size: bool = False
    ) -> int:
        """`state` stands for the generator's. With `any_size`, sizes have no part in the seed."""
        frame = imports.user_frame(self.journal.settings, sys._getframe())
        line = _quoted(frame.f_code.co_filename, frame.f_lineno) if frame else ""
        key = f"{line} {name} {len(shape) if any_size else shape}"
        self.drawn[line] = self.drawn.get(line, 0) + math.prod(shape)
        if (key, state) not in self.given:
            self.counts[key] = self.counts.get(key, 0) + 1
            text = f"{key} {self.counts[key]} {self.journal.settings.seed}"
            self.given[key, state] = zlib.crc32(text.encode())
        self.remember((self.given[key, state], shape))
        return self.given[key, state]

    def watch_seeding(self, owner: Any, name: str, *, in_history: bool = True) -> None:
        def shifted(value: Any) -> Any:
            shift = self.journal.settings.seed
            return (value + 1000003 * shift) % 2**32 if shift and type(value) is int else value

        def seed(original: Any, *args: Any, **kwargs: Any) -> Any:
            if self.seeding:
                return original(*args, **kwargs)
            if in_history:
                self.remember((args, kwargs))
            self.seeding = True
            try:
                return original(*map(shifted, args), **{k: shifted(v) for k, v in kwargs.items()})
            finally:
                self.seeding = False

        wrap(owner, name, seed)


def steer_python_and_numpy(journal: Journal) -> None:
    def steer(module: Any, names: str, state: Callable[[], int]) -> None:
        streams = _Streams(journal, module.__name__)
        reseed = module.seed

        def draw(name: str, original: Any, *args: Any, **kwargs: Any) -> Any:
            reseed(streams.seed_for(name, tuple(a for a in args if type(a) is int), state()))
            return original(*args, **kwargs)

        streams.watch_seeding(module, "seed")
        for name in names.split() if journal.settings.align else ():
            wrap(module, name, functools.partial(draw, name))

    def steer_numpy(module: Any) -> None:
        def state() -> int:
            _, words, position, *_ = module.get_state()
            return hash((words.tobytes(), position))

        steer(module, _NUMPY_DRAWS, state)

    steer(random, _PYTHON_DRAWS, lambda: hash(random.getstate()[1]))
    after_import("numpy.random", steer_numpy)


def steer_torch(torch: Any, journal: Journal) -> None:
    streams = _Streams(journal, "torch")
    for owner in (torch, torch.random):
        streams.watch_seeding(owner, "manual_seed")
    # Most `set_seed` functions call one of these last, which would undo the shift on a GPU.
    for name in ("manual_seed", "manual_seed_all"):
        streams.watch_seeding(torch.cuda, name, in_history=False)
    if not journal.settings.align:
        return

    def shape_of(args: Any, kwargs: Any) -> tuple[int, ...]:
        given = args or (kwargs.get("tensor", kwargs.get("input", kwargs.get("size"))),)
        if isinstance(given[0], torch.Tensor):
            return tuple(given[0].shape)
        sizes = next((a for a in given if isinstance(a, (list, tuple))), given)
        return tuple(size for size in sizes if isinstance(size, int))

    # For each checkpointed part under way: the seeds of its first pass, and what is left to replay.
    passes: list[tuple[list[int], Iterator[int]]] = []

    def checkpoint(original: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        seeds: list[int] = []

        def replaying(*inputs: Any, **options: Any) -> Any:
            passes.append((seeds, iter(seeds[:])))
            seeds.clear()
            try:
                return function(*inputs, **options)
            finally:
                passes.pop()

        return original(replaying, *args, **kwargs)

    def hashed(state: Any) -> int:
        return hash(ctypes.string_at(state.data_ptr(), state.numel()))

    def line_up(name: str, shape: tuple[int, ...], kwargs: Any, device: Any) -> None:
        generator = kwargs.get("generator")
        # Each GPU has a generator of its own, which a library may seed or put back by itself.
        gpu = getattr(torch, device.type, None)
        gpu = gpu if device.type != "cpu" and hasattr(gpu, "get_rng_state") else None
        if gpu and hasattr(gpu, "initial_seed"):
            streams.remember(gpu.initial_seed())
        if generator is not None:
            caller: Any = sys._getframe()
            while caller.f_code.co_filename.startswith(os.path.dirname(__file__)):
                caller = caller.f_back
            if imports.is_probe_code(journal.settings, caller.f_code.co_filename):
                return  # The probe's own generator is the same on both sides already.
            streams.remember(generator.initial_seed())
            kwargs["generator"] = None
        seed = next((seed for _, left in passes for seed in left), None)
        if seed is None:
            default = gpu.get_rng_state(device) if gpu else torch.default_generator.get_state()
            state = hashed(generator.get_state() if generator else default)
            seed = streams.seed_for(name, shape, state, name == "dropout")
        for seeds, _ in passes:
            seeds.append(seed)
        if generator is not None:  # It must move on, as if it had been drawn from.
            torch.rand(1, generator=generator, device=generator.device)
        torch.default_generator.manual_seed(seed)
        if gpu:
            getattr(gpu, "manual_seed_all", gpu.manual_seed)(seed)

    def device_of(args: Any, kwargs: Any) -> Any:
        given = (a.device for a in (*args, *kwargs.values()) if isinstance(a, torch.Tensor))
        # A tensor settles the default device, and starts CUDA if this draw is its first use.
        return torch.empty(0, device=kwargs.get("device") or next(given, None)).device

    dropout = Dropout(torch, lambda shape, device: line_up("dropout", shape, {}, device))

    class Aligned(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            name = getattr(function, "__name__", "")
            kwargs = dict(kwargs or {})
            if journal.busy:
                return function(*args, **kwargs)
            if name == "scaled_dot_product_attention":
                return dropout.in_sdpa(function, *args, **kwargs)
            if name == "dropout":
                return dropout.plain(*args, **kwargs)
            if name in DRAWS and kwargs.get("p") != 0 and kwargs.get("training") is not False:
                on_meta = any(getattr(a, "is_meta", False) for a in (*args, *kwargs.values()))
                if not on_meta:
                    line_up(name, shape_of(args, kwargs), kwargs, device_of(args, kwargs))
            if name == "multi_head_attention_forward" and not kwargs.get("need_weights", True):
                # No mode sees inside it, and only its path with weights drops as eager code does.
                return function(*args, **{**kwargs, "need_weights": True})[0], None
            return function(*args, **kwargs)

    after_import("torch.utils.checkpoint", lambda m: wrap(m, "checkpoint", checkpoint))
    after_import("flash_attn.flash_attn_interface", dropout.watch_flash_attention)
    enter_for_good(torch, Aligned())

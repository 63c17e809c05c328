"""Module calls: their dtypes and devices in every run, and moving the weights by one ulp."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from lossbisect_probes.recorder import compiling
from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.steps import Observer

# A probe that takes no steps is watched for this many module calls.
MAX_CALLS = 50_000


class Listener:
    """Told of each module call."""

    def new_model(self, model: Any) -> None: ...

    def before_call(self, module: Any, inputs: Any, outermost: bool) -> None: ...

    def after_call(self, module: Any, output: Any) -> None: ...


def tensors_in(torch: Any, value: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth < 4 and isinstance(value, (list, tuple, Mapping)):
        for element in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(torch, element, depth + 1)


def dtype_name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


class ModuleWatcher(Observer):
    """Replaces `Module.__call__`, since a hook would turn some modules' fast paths off."""

    def __init__(self, torch: Any, journal: Journal) -> None:
        self.torch = torch
        self.journal = journal
        self.listeners: list[Listener] = []
        # By id, since a module may hash by its state, as those of torchmetrics do.
        self.names: dict[int, str] = {}
        self.running: list[Any] = []
        self.dtypes: dict[str, set[str]] = {}
        self.devices: set[str] = set()
        self.models: dict[str, int] = {}
        self.calls = 0
        # Whether an experiment needs it to the end of the run.
        self.stays = journal.settings.operations or journal.settings.passes_only
        self.original = torch.nn.Module.__call__

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if compiling.is_tracing() or type(module).__hash__ is None:
                return self.original(module, *args, **kwargs)
            return self.call(module, args, kwargs)

        self.replacement = torch.nn.Module.__call__ = call
        journal.summaries.append(self.report)

    def uninstall(self) -> None:
        if self.torch.nn.Module.__call__ is self.replacement:
            self.torch.nn.Module.__call__ = self.original

    def call(self, module: Any, args: Any, kwargs: Any) -> Any:
        with self.journal.own_work():
            if id(module) not in self.names:
                self.meet(module)
            self.calls += 1
            settings = self.journal.settings
            tired = self.calls > MAX_CALLS and not self.stays
            compiled = type(module).__name__ == "OptimizedModule" and not compiling.is_off(settings)
            if tired or compiled:
                self.uninstall()
            for listener in self.listeners:
                listener.before_call(module, (args, kwargs), not self.running)
        self.running.append(module)
        try:
            output = self.original(module, *args, **kwargs)
        finally:
            self.running.pop()
        with self.journal.own_work():
            # The first tensor only: what else a module returns changes from release to release.
            first = [t for t in tensors_in(self.torch, output) if t.is_floating_point()][:1]
            self.saw(self.names[id(module)], first)
            self.saw(f"<class {type(module).__name__}>", first)
            for listener in self.listeners:
                listener.after_call(module, output)
        return output

    def meet(self, model: Any) -> None:
        # Named by class, but a module made on the fly (a loss, say) must not use up a number.
        root = type(model).__name__
        parameters = list(model.parameters())
        if parameters:
            self.models[root] = self.models.get(root, 0) + 1
            root += f"#{self.models[root]}" if self.models[root] > 1 else ""
        for name, module in model.named_modules(prefix=root):
            if id(module) not in self.names:
                self.names[id(module)] = name
                weakref.finalize(module, self.names.pop, id(module)).atexit = False
        self.prepare(parameters)
        if self.journal.settings.passes_only:  # An update of a wider copy would be lost.
            self.widen(list(model.buffers()))
        for listener in self.listeners:
            listener.new_model(model)

    def prepare(self, parameters: list[Any]) -> None:
        torch, settings = self.torch, self.journal.settings
        usable = [
            parameter
            for parameter in parameters
            if not torch.nn.parameter.is_lazy(parameter) and parameter.is_floating_point()
        ]
        if not settings.passes_only:
            self.saw("<weights>", self.widen(usable) if settings.precision else usable)
        if settings.perturb:
            generator = torch.Generator().manual_seed(
                len(usable) + 1000003 * (settings.perturb - 1)
            )
            for parameter in usable:
                if type(parameter.data) is torch.Tensor and not parameter.is_meta:
                    coins = torch.randint(
                        2, parameter.shape, generator=generator, dtype=torch.int8, device="cpu"
                    )
                    signs = (coins * 2 - 1).to(parameter.data)
                    parameter.data.mul_(1 + signs * torch.finfo(parameter.dtype).eps)

    def widen(self, tensors: list[Any]) -> list[Any]:
        target = getattr(self.torch, self.journal.settings.precision)
        for tensor in tensors:
            if tensor.is_floating_point():
                tensor.data = tensor.data.to(self.torch.promote_types(tensor.dtype, target))
        return tensors

    def saw(self, name: str, tensors: list[Any]) -> None:
        for tensor in tensors:
            self.dtypes.setdefault(name, set()).add(dtype_name(tensor.dtype))
            self.saw_device(tensor.device.type)

    def saw_device(self, kind: str) -> None:
        if kind not in self.devices and kind != "meta":
            self.devices.add(kind)
            self.journal.write("device", kind=kind)

    def made_optimizer(self, parameters: list[Any]) -> None:
        # Tensors trained outside any module are met nowhere else.
        self.prepare([p for p in parameters if not isinstance(p, self.torch.nn.Parameter)])

    def before_backward(self, loss: Any) -> None:
        if not self.journal.steps:
            self.saw("<loss>", [loss])

    def after_step(self, parameters: list[Any]) -> None:
        settings = self.journal.settings
        if self.journal.steps + 1 >= settings.inspect and not self.stays:
            self.uninstall()

    def report(self) -> None:
        joined = {name: ",".join(sorted(seen)) for name, seen in self.dtypes.items()}
        self.journal.write("dtypes", dtypes=joined)
        # A probe with no module and no loss shows its tensors only to CUDA's allocator.
        cuda = self.torch.cuda
        if not self.devices and cuda.is_initialized() and cuda.max_memory_allocated():
            self.saw_device("cuda")

"""Turning the job's calls into statements of the draft."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lossbisect_probes.draft import data, models
from lossbisect_probes.draft.script import Script
from lossbisect_probes.draft.values import Unwritable, Values
from lossbisect_probes.draft.words import Words

_DATA_SET_ROWS = 8
_AUTOCAST = 'with torch.autocast("cpu", dtype=torch.bfloat16):\n    '


@dataclass(frozen=True)
class Callee:
    # As the draft calls it, such as "AutoModel.from_pretrained" or "model.train".
    source: str
    # The module and the name to import, or else the job's object that is called.
    imported: tuple[str, str] | None = None
    receiver: Any = None


class Writer:
    def __init__(self, words: Words) -> None:
        self.script, self._words = Script(), words
        self._values = Values(self.script, words)
        # How the last recorded call left the generator, and each model's weights and settings.
        self._random_state = b""
        self._models: dict[str, tuple[int, dict[str, Any]]] = {}
        # A data set is replaced by the first batches that its model is given.
        self._batches: list[dict[str, Any]] | None = None

    def callee(self, function: Any) -> Callee | None:
        """None unless it is a library's own, and the draft can name it."""
        script, words = self.script, self._words
        if variable := script.variable_of(function):
            return Callee(variable, receiver=function)
        if isinstance(function, type):
            # A subclass of the user's is made as its library's class is, if it takes the same.
            takes_the_same = words.is_library(getattr(function.__init__, "__module__", None))  # type: ignore[misc]
            found = next(filter(None, map(words.import_of, function.__mro__)), None)
            is_own = words.import_of(function)
            return Callee(found[1], found) if found and (takes_the_same or is_own) else None
        name, home = getattr(function, "__name__", "_"), getattr(function, "__module__", None)
        # An object may have replaced a method of its own with a wrapper around it.
        method = (
            function if hasattr(function, "__self__") else getattr(function, "__wrapped__", None)
        )
        owner = getattr(method, "__self__", None)
        is_torchs = models.is_module(owner) and str(home).startswith("torch.")
        if name.startswith("_") or not (is_torchs or words.is_library(home)):
            return None
        if models.is_module(owner) and not (is_torchs or script.variable_of(owner)):
            # A wrapper may hand on the methods of a module inside it.
            wrappers = filter(models.is_module, script.objects())
            owner = next((one for one in wrappers if getattr(one, name, None) == function), owner)
        if variable := script.variable_of(owner):
            return Callee(f"{variable}.{name}", receiver=owner)
        if found := words.import_of(function):
            return Callee(name, found)
        if owner is None:  # A static method.
            owner = getattr(sys.modules[str(home)], function.__qualname__.partition(".")[0], None)
        found = words.import_of(owner) if isinstance(owner, type) else None
        return Callee(f"{found[1]}.{name}", found) if found else None

    def seeded(self) -> None:
        if self.script.statements:
            self.script.statements.append("torch.manual_seed(0)")
        self._random_state = _random_state()

    def begin(self, callee: Callee, args: Any, kwargs: Mapping[str, Any]) -> int:
        """Write the call before it is made, since the run may end in it. Returns its position.

        Raises `Unwritable`.
        """
        statements = self.script.statements
        data_set = kwargs.get("train_dataset")
        given = {name: value for name, value in kwargs.items() if name != "train_dataset"}
        is_loading = callee.source.endswith(".from_pretrained")
        arguments = [] if is_loading else self._values.arguments(args, given)
        if data_set is not None:
            arguments.append("train_dataset=rows")
            self._batches = []
        if callee.source.endswith("Arguments"):  # Or else a trainer would look for trackers.
            arguments.append("report_to=[]")
        self._catch_up([callee.receiver, *args, *kwargs.values()])
        self.script.imports.update([callee.imported] if callee.imported else [])
        statements.append(f"{callee.source}({', '.join(arguments)})")
        return len(statements) - 1

    def finish(
        self, position: int, callee: Callee, args: Any, kwargs: Mapping[str, Any], result: Any
    ) -> None:
        """Raises `Unwritable`, and then the call is to be left out."""
        script, is_new = self.script, not self.script.variable_of(result)
        call = script.statements[position]
        before: list[str] = []
        after: list[str] = []
        if callee.source.endswith(".from_pretrained"):
            before, call = self._loading(callee, args, kwargs, result)
        elif models.is_config(result) and is_new and callee.source == type(result).__name__:
            call = self._tiny_config(result, kwargs)
        if is_new and self._is_an_object(result):
            name = "model" if models.is_module(result) else _last_word(result, self._words)
            script.bind(result, name := script.new_name(name))
            call = f"{name} = {call}"
        elif is_new and (output := self._output(result)):
            label, path, value = output
            name = script.new_name("output")
            call = f"{name} = {call}"
            after = [models.printing(label, name + path, value) or ""]
            if callee.receiver is not None and callee.source == script.variable_of(callee.receiver):
                after += models.printing_gradients(callee.source, name + path, value)
        elif is_new and result is not None and position == len(script.statements) - 1:
            raise Unwritable  # It only asked something, as `model.parameters()` does.
        elif result is callee.receiver and not models.is_module(result):
            after = self._printing_attributes(result)
        call = _AUTOCAST + call if models.under_autocast() else call
        script.statements[position : position + 1] = [*before, call, *after]
        self._remember([callee.receiver, result, *args, *kwargs.values()])

    def fed(self, caller: Any, model: Any, batch: Mapping[str, Any]) -> bool:
        """A library's object has called a model. Returns whether the draft has changed."""
        trainer, name = map(self.script.variable_of, (caller, model))
        arrays = {k: v for k, v in batch.items() if data.is_array(v) and v.ndim}
        if self._batches is None or not (trainer and name and arrays) or caller is model:
            return False
        if not self._batches:
            self.script.statements += models.printing_a_training(trainer, name)
        self._batches.append({k: v[:2] for k, v in arrays.items() if self._words.is_public(k)})
        self._write_rows(self._batches)
        if 2 * len(self._batches) >= _DATA_SET_ROWS:
            self._batches = None
        return True

    def _write_rows(self, batches: list[dict[str, Any]]) -> None:
        columns = {}
        for key in batches[0]:
            parts = [batch[key] for batch in batches]
            if parts[0].ndim == 2:
                parts = [part[:, : min(one.shape[1] for one in parts)] for part in parts]
            columns[f"all_{key}"] = sys.modules["torch"].cat(parts)
        fields = ", ".join(f"{key}=all_{key}[row]" for key in batches[0])
        count = len(next(iter(columns.values())))
        rows = f"rows = [dict({fields}) for row in range({count})]"
        made_up = data.made_up(columns, self._values.special, _DATA_SET_ROWS)
        self.script.rows = [*made_up, data.Code(rows, rows)]

    def _catch_up(self, things: list[Any]) -> None:
        """Write what the job's own code has done since the last call, as far as it can matter."""
        statements = self.script.statements
        if statements and self._random_state != _random_state():
            statements.append('print("next random number:", torch.rand(1).item())')
        for thing in things:
            if (name := self.script.variable_of(thing)) not in self._models:
                continue
            writes, settings = self._models[name]
            if writes != models.writes_to(thing):
                statements.append(f"fill({name})")
            now = models.plain_settings(thing)
            changed = {key: value for key, value in now.items() if settings.get(key) != value}
            statements += [f"{name}.config.{one}" for one in self._values.arguments((), changed)]
        self._remember(things)

    def _remember(self, things: list[Any]) -> None:
        self._random_state = _random_state()
        for thing in filter(models.is_module, things):
            if name := self.script.variable_of(thing):
                self._models[name] = models.writes_to(thing), models.plain_settings(thing)

    def _loading(
        self, callee: Callee, args: Any, kwargs: Mapping[str, Any], result: Any
    ) -> tuple[list[str], str]:
        """The statements that save a tiny checkpoint, and the call that loads it."""
        config = result if models.is_config(result) else getattr(result, "config", None)
        options = dict(kwargs)
        source = args[0] if args else options.pop("pretrained_model_name_or_path", None)
        if not models.is_config(config) or models.is_module(source):
            raise Unwritable
        fields = models.stored_fields(config, source, options)
        name, saved = map(self.script.new_name, ("config", "saved"))
        lines = [f"{name} = {self._tiny_config(config, fields)}"]
        folder = self._values.new_folder()
        if result is config:
            lines.append(f"{name}.save_pretrained({folder})")
        else:
            library = sys.modules[type(config).__module__.partition(".")[0]]
            named = (getattr(library, one, None) for one in fields.get("architectures") or ())
            dtype = fields.get("dtype") or fields.get("torch_dtype")
            lines += [f"{saved} = {self._class(*named, type(result))}({name})", f"fill({saved})"]
            lines += [f"{saved}.to(torch.{dtype})"] * (dtype in ("float16", "bfloat16"))
            lines.append(f"{saved}.save_pretrained({folder})")
        arguments = [folder, *self._values.arguments((), options)]
        return lines, f"{callee.source}({', '.join(arguments)})"

    def _tiny_config(self, config: Any, given: Mapping[str, Any]) -> str:
        fields = models.tiny_fields(config, given)
        return f"{self._class(type(config))}({', '.join(self._values.arguments((), fields))})"

    def _class(self, *classes: Any) -> str:
        """The name of the first that is a library's."""
        found = next(filter(None, map(self._words.import_of, classes)), None)
        if found is None:
            raise Unwritable
        self.script.imports.add(found)
        return found[1]

    def _is_an_object(self, result: Any) -> bool:
        """Whether it is a library's, and more than a holder of results."""
        is_a_librarys = any(self._words.is_library(c.__module__) for c in type(result).__mro__)
        can_be_bound = hasattr(result, "__weakref__")
        return is_a_librarys and can_be_bound and not isinstance(result, (Mapping, tuple))

    def _output(self, result: Any) -> tuple[str, str, Any] | None:
        """The first numbers in a result: what to call them, the way to them, and their value."""
        parts = [("result", "", result)]
        if isinstance(result, Mapping):
            parts = [(k, f'["{k}"]', v) for k, v in result.items() if self._words.is_public(k)]
        elif type(result) in (tuple, list) and result:
            parts = [("result", "[0]", result[0])]
        return next((part for part in parts if models.printing(*part)), None)

    def _printing_attributes(self, thing: Any) -> list[str]:
        """As `fit` leaves its results, in names that end in an underscore."""
        name = self.script.variable_of(thing)
        fitted = (key for key in vars(thing) if key.endswith("_") and self._words.is_public(key))
        lines = (models.printing(key, f"{name}.{key}", vars(thing)[key]) for key in fitted)
        return [line for line in lines if line and ".tolist()" not in line]


def _random_state() -> bytes:
    torch = sys.modules.get("torch")
    return bytes(torch.get_rng_state().tolist()) if torch else b""


def _last_word(thing: Any, words: Words) -> str:
    """Of its library's name for its class, such as "arguments"."""
    names = (c.__name__ for c in type(thing).__mro__ if words.is_library(c.__module__))
    return str(re.findall("[A-Z]?[a-z]+|$", next(names))[-2:][0].lower() or "thing")

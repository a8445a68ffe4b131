"""Checkpoints: the functions, models, optimisers and values of one run, by name, in one file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from symgrad._parameters.birthmarks import FILE_KEY
from symgrad.eager.tensor import Tensor, mark_written, value_storage
from symgrad.eager.weights import Weight
from symgrad.function import Function, definition_of
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.ir.file_format.atoms import AtomWriter, Unknown, read_atom
from symgrad.ir.file_format.versions import Document
from symgrad.nn.module import Module
from symgrad.optim.naming import NamedState
from symgrad.optim.optimizer import Optimizer
from symgrad.optim.selection import named
from symgrad.params import Parameter, Params, parameters_behind
from symgrad.runtime.storage import Storage
from symgrad.saving import values
from symgrad.saving.functions import SavedFunction, function_in, snapshot, write_function
from symgrad.saving.resuming import Restoration

_KINDS = "a compiled function, a model, tensors, an optimiser, a NumPy generator or a plain value"


def _kind_of(thing: Any) -> str:
    if function_in(thing):
        return "function"
    if isinstance(thing, Optimizer):
        return "optimizer"
    if isinstance(thing, values.Generator):
        return "generator"
    return "model" if isinstance(thing, Params) or _holds_tensors(thing) else "value"


def _holds_tensors(thing: Any) -> bool:
    items = [*thing.values()] if isinstance(thing, Mapping) else thing
    if isinstance(items, list | tuple) and not hasattr(thing, "parameters"):
        return bool(items) and all(map(_holds_tensors, items))
    return isinstance(thing, Module | Tensor | list)  # or a model's list of weights, which may grow


class _Run:
    """The live objects that a checkpoint is saved from, or restored into."""

    def __init__(self, things: Mapping[str, Any]) -> None:
        if odd := [name for name in things if not isinstance(name, str)]:
            raise TypeError(f"a checkpoint's entries are named by strings, not by {odd[0]!r:.60}")
        self.things, self.kinds = things, {name: _kind_of(x) for name, x in things.items()}
        self.functions = {name: f for name, x in things.items() if (f := function_in(x))}
        self._models = {
            name: named(thing)
            for name, thing in things.items()
            if self.kinds[name] == "model" and not isinstance(thing, Params)
        }
        self.tensors = {
            f"{name}/{key}": tensor
            for name, model in self._models.items()
            for key, tensor in model.items()
        }

    def parameters(self, name: str, saved: Mapping[str, Any] = {}) -> dict[str, Parameter]:
        """Those of one entry. A frozen weight's state is among them if `saved` has it."""
        if name in self.functions:
            return definition_of(self.functions[name]).parameters
        if name in self._models:
            return {key: _parameter_of(tensor) for key, tensor in self._models[name].items()}
        if isinstance(thing := self.things[name], Optimizer):
            return NamedState(thing).checkpointed(self.tensors, saved)
        return parameters_behind(thing)

    @property
    def trains(self) -> bool:
        steps = (definition_of(function).stated_updates for function in self.functions.values())
        return "optimizer" in self.kinds.values() or any(steps)


def _parameter_of(tensor: Tensor) -> Parameter:
    if isinstance(tensor, Weight):
        return tensor._parameter
    return Parameter.over("tensor", value_storage(tensor))


def write_checkpoint(things: Mapping[str, Any]) -> tuple[Document, dict[str, Array]]:
    run, atoms = _Run(things), AtomWriter()
    held = {name: run.parameters(name) for name in things}
    numbers: dict[Parameter, int] = {}
    for parameter in (x for parameters in held.values() for x in parameters.values()):
        numbers.setdefault(parameter, len(numbers))
    _check_complete(run, held, numbers)
    copies, keys = snapshot(numbers), dict[int, str]()

    def key_of(array: Array, name: str | None) -> str:
        if id(array) not in keys:
            keys[id(array)] = atoms.store(array, name).key
        return keys[id(array)]

    def written(name: str, kind: str) -> Any:
        if kind == "function":
            document, arrays = write_function(run.functions[name], copies)
            return {
                "document": document,
                "arrays": {key: key_of(array, key) for key, array in arrays.items()},
                "identities": {key: numbers[parameter] for key, parameter in held[name].items()},
            }
        if kind in ("model", "optimizer"):  # a weight goes under its own name, for other tools
            return {
                key: key_of(copies[x.storage], x.name if kind == "model" else None)
                for key, x in held[name].items()
                if x.storage
            }
        value = values.state_of(things[name]) if kind == "generator" else things[name]
        try:
            return values.write_value(value, atoms)
        except TypeError as part:
            raise TypeError(f"{name!r} holds the type {part}, but an entry is {_KINDS}") from None

    entries = {name: {kind: written(name, kind)} for name, kind in run.kinds.items()}
    generator = values.write_value(values.state_of(values.global_generator()), atoms)
    marks = {x.name: x.birthmark for x in numbers if x.birthmark}
    return {"checkpoint": entries, "generator": generator, FILE_KEY: marks}, atoms.arrays


def _check_complete(
    run: _Run, held: Mapping[str, Mapping[str, Parameter]], saved: Mapping[Parameter, int]
) -> None:
    for name, thing in run.things.items():
        if run.kinds[name] == "model" and not held[name]:
            raise InputError(f"{name!r} has no weights to save: layers make theirs when called")
        if isinstance(thing, Optimizer) and not NamedState(thing).own_tensors():
            state = [x for of_one in list(thing._memory.held.values()) for x in of_one.values()]
            if state and saved.keys().isdisjoint(state):
                advice = "add its compiled step or its model to the checkpoint"
                raise InputError(
                    f"{name!r} has no params of its own to name its state by: {advice}"
                )


class _Saved(NamedTuple):
    """An entry that is no function."""

    kind: str
    value: Any


@dataclass(frozen=True)
class Checkpoint:
    entries: dict[str, SavedFunction | _Saved]
    generator: Any
    """The state of the global generator."""

    @staticmethod
    def read(document: Document, arrays: Mapping[str, Array]) -> Checkpoint:
        shared: dict[int, Parameter] = {}

        def stored(keys: Mapping[str, str]) -> dict[str, Array]:
            return {name: read_atom({"stored": key}, arrays) for name, key in keys.items()}

        def entry(kind: str, data: Any) -> SavedFunction | _Saved:
            if kind in ("model", "optimizer"):
                return _Saved(kind, stored(data))
            if kind in ("generator", "value"):
                return _Saved(kind, values.read_value(data, arrays))
            if kind != "function":
                raise Unknown(f"an entry of the kind {kind!r:.60}")
            saved = SavedFunction.read(data["document"], stored(data["arrays"]))
            for name, own in saved.parameters.items():
                if not own.is_setting:  # which its variable is bound to
                    saved.parameters[name] = shared.setdefault(data["identities"][name], own)
            return saved

        entries = {name: entry(*dict(x).popitem()) for name, x in document["checkpoint"].items()}
        return Checkpoint(entries, values.read_value(document["generator"], arrays))

    def contents(self, compiled: Callable[[SavedFunction], Function]) -> dict[str, Any]:
        return {
            name: compiled(entry) if isinstance(entry, SavedFunction) else entry.value
            for name, entry in self.entries.items()
        }

    def restore(self, into: dict[str, Any], file: str) -> None:
        """Sets all that `into` names, or lists what does not fit and sets nothing."""
        run, restoration = _Run(into), Restoration()
        problems, plain = restoration.problems, {}
        generators = (
            {"np.random": (values.global_generator(), self.generator)} if run.trains else {}
        )
        # Models and optimisers come first, as they find their weights by place and not by name.
        for name, kind in sorted(run.kinds.items(), key=lambda item: item[1] == "function"):
            if (entry := self.entries.get(name)) is None:
                problems.append(f"{name!r} is missing; the file has {list(self.entries)}")
            elif kind != (saved := entry.kind if isinstance(entry, _Saved) else "function"):
                problems.append(f"{name!r} is of the kind {kind!r}, but was saved as {saved!r}")
            elif isinstance(entry, SavedFunction):
                restoration.add_function(run.functions[name], entry, f"{name}: ")
            elif kind == "generator":
                generators[name] = into[name], entry.value
            elif kind == "value":
                plain[name] = values.in_form_of(into[name], entry.value)
            else:
                _add_arrays(restoration, run, name, entry.value)
        for name, pair in generators.items():
            if not values.takes_state(*pair):
                problems.append(f"{name!r} was saved from another kind of generator")
        restoration.finish(f"{file!r} does not fit, so nothing was loaded:")
        mark_written(run.tensors.values())
        for pair in generators.values():
            values.set_state(*pair)
        into.update(plain)


def _add_arrays(restoration: Restoration, run: _Run, name: str, saved: Mapping[str, Array]) -> None:
    """Adds a model or an optimiser, which must take all that the file has for it."""
    thing, ours = run.things[name], run.parameters(name, saved)
    for key, parameter in ours.items():
        theirs = Parameter.over(key, Storage(saved[key])) if key in saved else None
        restoration.add(f"{name}: {key}", parameter, theirs)
    if isinstance(thing, Optimizer) and run.functions and not NamedState(thing).own_tensors():
        return  # the functions restore its state for their weights
    if spare := [key for key in saved if key not in ours]:
        more = f" and {len(spare) - 1} more" if spare[1:] else ""
        advice = "if layers are yet to make their weights, call the model once, and then load"
        restoration.problems.append(f"{name!r} has no place for {spare[0]!r}{more}: {advice}")

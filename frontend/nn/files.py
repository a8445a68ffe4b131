"""Saves the weights of a model or a scope, and loads them again."""

from __future__ import annotations

import gc
import json
import os
from collections.abc import Container, Mapping
from typing import NamedTuple

from symgrad._functions.arguments import cast_array
from symgrad._parameters.birthmarks import FILE_KEY, Birthmark, SavedNames
from symgrad.eager.weights import Weight
from symgrad.ir import tensor_file
from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.tensor_file import FilePath
from symgrad.nn import formats
from symgrad.nn.formats import SavedWeight
from symgrad.nn.keys import Rename, prefix_advice, rekeyed, unbuilt_layers
from symgrad.nn.module import Module
from symgrad.nn.parts import modules_of
from symgrad.nn.quantised import QuantisedWeight
from symgrad.nn.registry import REGISTRY, PendingCheck, PendingLoad, join, parent_of
from symgrad.nn.scopes import CURRENT, NameScope, get_parameters
from symgrad.params import locked


def save_parameters(path: FilePath, model: Module | None = None) -> None:
    """Writes weights and state as safetensors. The file is replaced whole or not at all.

    Args:
        path: The file to write.
        model: The module whose weights are saved. By default they are those of the current scope.

    Example:
        >>> nn.save_parameters("dense.safetensors", nn.Dense(2, input_size=3))
    """
    _check_arguments(path, model)
    weights = get_parameters(False) if model is None else model._weights(trainable_only=False)
    if not weights:
        raise InputError("there are no weights to save: layers make theirs on their first call")
    frozen = [key for key, weight in weights.items() if not weight.trainable]
    marks = _birthmarks(weights, model)
    metadata = {formats.FROZEN: json.dumps(frozen), FILE_KEY: json.dumps(marks)}
    with locked(weight._parameter for weight in weights.values()):  # against another thread's step
        arrays = {key: weight._read().copy() for key, weight in weights.items()}
    tensor_file.write(path, arrays, metadata)


def load_parameters(
    path: FilePath, model: Module | None = None, strict: bool = True, rename: Rename | None = None
) -> None:
    """Reads weights and state from a safetensors, `.npz` or NNabla HDF5 file.

    Weights that exist change in place, and layers that are built later take theirs as they are
    made. A PyTorch or Hugging Face checkpoint loads into a model of the same structure: dots
    separate levels, and the built-in layers know the names and layouts of PyTorch's.

    Args:
        path: The file to read, an index of shards, or a folder that holds either.
        model: The module to load into. By default the weights go to the current scope.
        strict: Whether entries that are missing or left over are errors, as misshapen ones are.
        rename: A function of each key in the file, or a mapping from whole keys or their leading
            levels, such as `{"bert": ""}`. It gives the new name, a list of several, or `None` to
            drop the entry.

    Raises:
        InputError: Lists all the entries that do not fit, and then nothing has changed. A file of
            which nothing matches is always refused.

    Example:
        >>> nn.save_parameters("ones.safetensors", nn.Dense(1, input_size=2, initializer=1.0))
        >>> model = nn.Dense(1, input_size=2)
        >>> nn.load_parameters("ones.safetensors", model)
        >>> model.params["weight"].tolist()
        [[1.0, 1.0]]
    """
    _check_arguments(path, model)
    file = os.fsdecode(path)
    entries, problems = rekeyed(formats.read(file), model, rename)
    weights, names, promised = _for_scope(entries) if model is None else _for_model(entries, model)
    # An entry for a layer yet to be built may be for a weight that its name will share.
    weights |= {k: REGISTRY.weights[name] for k, name in names.items() if REGISTRY.is_claimed(name)}

    shapes = {key: entry.array.shape for key, entry in entries.items()}
    marks = {key: entry.birthmark for key, entry in entries.items() if entry.birthmark}
    scope = CURRENT.get().path if model is None else None
    is_foreign = any(entry.is_foreign for entry in entries.values())
    load = PendingLoad(file, strict, scope, SavedNames(shapes, marks), is_foreign)

    values, misfits = _converted(entries, weights)
    doubts = (load.names.doubt(*pair, weights) for pair in _birthmarks(weights, model).items())
    problems += [*misfits, *filter(None, doubts)]
    if strict:
        problems += _unmatched(entries, weights, names, model)
    if problems:
        raise InputError("\n  ".join([f"{file!r} does not fit, so nothing was loaded:", *problems]))

    if not values and (weights if model is None else not names):
        raise load.refusal_of_all()

    waiting = {key: name for key, name in names.items() if key not in weights}
    offered = {key: Weight(name, *entries[key][:2]) for key, name in waiting.items()}
    with locked(weights[key]._parameter for key in values):
        for key, value in values.items():
            weights[key]._parameter.assign(value)
    load.taken.update(values)
    for key, weight in offered.items():
        REGISTRY.offer(weight, load, key)
    for promised_path in promised:
        REGISTRY.promises[promised_path] = PendingCheck(load, covers_parts=model is not None)
    if strict and model is None:
        taken = SavedNames({weights[key].name: shapes[key] for key in values}, {})
        for record in list(REGISTRY.unplaced):
            record.missed = taken


def _label(key: str, entry: SavedWeight) -> str:
    """An entry by its key in the file, and by its new one if that differs in more than its dots."""
    source = entry.source or key
    is_same = source.replace("/", ".") == key.replace("/", ".")
    return repr(source) if is_same else f"{source!r}, as {key!r},"


def _unmatched(
    entries: Mapping[str, SavedWeight],
    weights: Mapping[str, Weight],
    waiting: Container[str],
    model: Module | None,
) -> list[str]:
    """A message for each weight that has no entry, and each entry that has no weight."""
    missing = [key for key in weights if key not in entries]
    spare = [key for key in entries if key not in weights and key not in waiting]
    if model is not None and any(x.is_foreign and "." in x.source for x in entries.values()):
        # PyTorch saves every layer, so one that is not built yet can be checked now.
        layers, holders = unbuilt_layers(model), set(map(parent_of, entries))
        missing += [key for key in layers if key not in holders]
        if missing:  # then the entries that might wait for a later layer are more likely misnamed
            spare = [key for key in entries if key not in weights and parent_of(key) not in layers]
    problems = [f"{key or type(model).__name__!r} is missing" for key in missing]
    problems += [f"{_label(key, entries[key])} belongs to no layer" for key in spare]
    advice = prefix_advice([entries[x].source for x in spare if entries[x].is_foreign], missing)
    return [*problems, advice] if advice else problems


def _birthmarks(weights: Mapping[str, Weight], model: Module | None) -> dict[str, Birthmark]:
    """The birthmarks of the weights whose keys contain generated names."""
    if model is None:
        return {
            key: mark for key, weight in weights.items() if (mark := weight._parameter.birthmark)
        }
    records = {key: module._record for key, module in modules_of(model).items()}
    marks = {key: record.birthmark(within_model=True) for key, record in records.items()}
    return {key: mark for key in weights if (mark := marks.get(parent_of(key)))}


class _Destinations(NamedTuple):
    weights: dict[str, Weight]
    """The weights that exist already, by their keys in a file."""
    names: dict[str, str]
    """For each entry that must wait for its layer, the name by which that will ask."""
    promised: set[str]
    """The paths of those layers."""


def _for_scope(entries: Mapping[str, SavedWeight]) -> _Destinations:
    gc.collect()  # or a model that was dropped could take the values
    weights = {
        k: weight for k, weight in get_parameters(False).items() if REGISTRY.is_claimed(weight.name)
    }
    names = {key: join(CURRENT.get().path, key) for key in entries if key not in weights}
    return _Destinations(weights, names, set(map(parent_of, names.values())))


def _for_model(entries: Mapping[str, SavedWeight], model: Module) -> _Destinations:
    weights, modules = model._weights(trainable_only=False), modules_of(model)
    for module in modules.values():  # owners first, so that each has claimed its parts
        module._settled_record()
        module._adopt_parts()
        token = CURRENT.set(NameScope(module))  # where its first call would put those that it calls
        try:
            for _, part in module._called():
                part._settled_record()
        finally:
            CURRENT.reset(token)
    paths = {key: module._record.path for key, module in modules.items() if module._may_grow()}
    names = {}
    for key in entries:
        holder = parent_of(key)
        while holder not in modules:
            holder = parent_of(holder)
        if key not in weights and holder in paths:
            names[key] = join(paths[holder], key.removeprefix(holder).lstrip("/"))
    return _Destinations(weights, names, set(paths.values()))


def _check_arguments(path: object, model: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"the path comes first, and cannot be {type(path).__name__}")
    if model is not None and not isinstance(model, Module):
        raise TypeError(f"model must be a Module, not {type(model).__name__}")


def _converted(
    entries: Mapping[str, SavedWeight], weights: Mapping[str, Weight]
) -> tuple[dict[str, Array], list[str]]:
    """The entries for these weights, cast to their dtypes, and a message for each misfit."""
    values, problems = {}, []
    for key, weight in weights.items():
        if key not in entries:
            continue
        array = entries[key].array
        if isinstance(weight, QuantisedWeight):
            problems.append(f"{key!r} is quantised: load the floats first, and then quantise")
            continue
        if array.shape != weight.shape:
            label = _label(key, entries[key])
            problems.append(f"{label} has shape {array.shape}, but must have {weight.shape}")
            continue
        try:
            values[key] = cast_array(key, array, as_dtype(weight.dtype))
        except InputError as problem:
            problems.append(str(problem))
    return values, problems

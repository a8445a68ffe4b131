"""Saves the weights of a model or a scope, and loads them again."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symgrad.arguments import cast_array
from symgrad.eager.weights import Weight
from symgrad.ir import tensor_file
from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.tensor_file import FilePath
from symgrad.nn import formats
from symgrad.nn.formats import Entry
from symgrad.nn.layer import Layer
from symgrad.nn.module import Module, modules_of
from symgrad.nn.registry import REGISTRY, Promise, join, parent_of
from symgrad.nn.scopes import CURRENT, get_parameters
from symgrad.params import LiveParameter


def save_parameters(path: FilePath, model: Module | None = None) -> None:
    """Writes the weights and state of `model`, or of the current scope, as safetensors.

    The file is replaced whole or not at all.
    """
    _check_arguments(path, model)
    weights = get_parameters(False) if model is None else model.named_parameters(False)
    if not weights:
        raise InputError("there are no weights to save: layers make theirs on their first call")
    frozen = [key for key, weight in weights.items() if not weight.trainable]
    with LiveParameter.lock:  # or a step on another thread could change some of them meanwhile
        arrays = {key: np.array(weight) for key, weight in weights.items()}
    tensor_file.write(path, arrays, {formats.FROZEN: json.dumps(frozen)})


def load_parameters(path: FilePath, model: Module | None = None, strict: bool = True) -> None:
    """Loads a safetensors, `.npz` or NNabla HDF5 file into `model`, or into the current scope.

    Weights that exist change in place, and layers that are built later take theirs as they are
    made. Entries that are misshapen, or with `strict` missing or left over, are all listed in one
    `InputError`, and then nothing has changed.
    """
    _check_arguments(path, model)
    file = os.fsdecode(path)
    entries = formats.read(file)
    weights, names, promised = _for_scope(entries) if model is None else _for_model(entries, model)
    # An entry for a layer yet to be built may be for a weight that its name will share.
    weights |= {k: REGISTRY.weights[name] for k, name in names.items() if REGISTRY.is_claimed(name)}

    values, problems = _converted(entries, weights)
    if strict:
        problems += [f"{key!r} is missing" for key in weights if key not in entries]
        spare = (key for key in entries if key not in weights and key not in names)
        problems += [f"{key!r} belongs to no layer" for key in spare]
    if problems:
        raise InputError("\n  ".join([f"{file!r} does not fit, so nothing was loaded:", *problems]))

    offered = [Weight(name, *entries[key]) for key, name in names.items() if key not in weights]
    with LiveParameter.lock:
        for key, value in values.items():
            weights[key].data = value
        for weight in offered:
            REGISTRY.offer(weight, file)
        for each in promised:
            REGISTRY.promises.pop(each, None)
            if strict:
                REGISTRY.promises[each] = Promise(file, covers_parts=model is not None)


class _Destinations(NamedTuple):
    weights: dict[str, Weight]
    """Those that exist, by the key that a file has for each."""
    names: dict[str, str]
    """For each entry that must wait for its layer, the name by which that will ask."""
    promised: set[str]
    """The paths of those layers."""


def _for_scope(entries: Mapping[str, Entry]) -> _Destinations:
    weights = {
        k: each for k, each in get_parameters(False).items() if REGISTRY.is_claimed(each.name)
    }
    names = {key: join(CURRENT.get().path, key) for key in entries if key not in weights}
    return _Destinations(weights, names, set(map(parent_of, names.values())))


def _for_model(entries: Mapping[str, Entry], model: Module) -> _Destinations:
    weights, modules = model.named_parameters(False), modules_of(model)
    for module in modules.values():  # owners first, so that each has claimed its parts
        module._settled_record()
        module._adopt_parts()
    paths = {key: each._record.path for key, each in modules.items() if _may_grow(each)}
    names = {}
    for key in entries:
        holder = parent_of(key)
        while holder not in modules:
            holder = parent_of(holder)
        if key not in weights and holder in paths:
            names[key] = join(paths[holder], key.removeprefix(holder).lstrip("/"))
    return _Destinations(weights, names, set(paths.values()))


def _may_grow(module: Module) -> bool:
    """A user's module may make weights in `forward` too, but our layers only in `build`."""
    record = module._record
    return not (record.is_built if isinstance(module, Layer) else record.has_run)


def _check_arguments(path: object, model: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"the path comes first, and cannot be {type(path).__name__}")
    if model is not None and not isinstance(model, Module):
        raise TypeError(f"model must be a Module, not {type(model).__name__}")


def _converted(
    entries: Mapping[str, Entry], weights: Mapping[str, Weight]
) -> tuple[dict[str, Array], list[str]]:
    """The entries for these weights in their dtypes, and what is wrong with those that are not."""
    values, problems = {}, []
    for key, weight in weights.items():
        if key not in entries:
            continue
        array = entries[key].array
        if array.shape != weight.shape:
            problems.append(f"{key!r} has shape {array.shape}, but must have {weight.shape}")
            continue
        try:
            values[key] = cast_array(key, array, as_dtype(weight.dtype))
        except InputError as problem:
            problems.append(str(problem))
    return values, problems

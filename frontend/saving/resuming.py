"""Loads a saved function's parameter values into an existing function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symgrad._functions.arguments import check_shape
from symgrad._functions.definition import Definition
from symgrad._parameters.birthmarks import SavedNames
from symgrad._parameters.typing import settings_among
from symgrad.function import Function, definition_of
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value, toposort
from symgrad.ir.ops.sources import variable
from symgrad.ir.streams import is_stream
from symgrad.params import Parameter, locked
from symgrad.saving.functions import SavedFunction
from symgrad.symbol import value_of


def resume(function: Function, saved: SavedFunction, file: str) -> None:
    """Sets every parameter, or lists all that do not fit and sets none. The file may have more."""
    definition = definition_of(function)
    streams = [name for name in function.params if is_stream(definition.variables[name])]
    renamed = _renamed_streams(streams, saved.streams)
    pairs = [
        (definition.parameters[name], saved.parameters.get(renamed.get(name, name)))
        for name in function.params
    ]
    saved_rates = _rates({old.name: value_of(new) for old, new in saved.updates.items()})
    for moved, rate in _rates(definition.updates).items():
        if theirs := next((x for names, x in saved_rates.items() if names & moved), None):
            pairs.append((rate, theirs))
    with locked(definition.parameters.values()):
        problems = [_misfit(*pair) for pair in pairs] + _doubts(definition, saved, streams)
        if any(problems):
            heading = f"{file!r} does not fit the function, which is unchanged:"
            raise InputError("\n  ".join([heading, *filter(None, problems)]))
        for ours, theirs in pairs:
            if theirs and theirs.storage:
                ours.assign(theirs.storage.host())


def _rates(updates: Mapping[str, Value]) -> dict[frozenset[str], Parameter]:
    """Each learning rate, keyed by the weights that it updates, since its own name is generated."""
    nodes, rates = toposort(updates.values()), {}
    for source in settings_among(node for node in nodes if node.op is variable):
        reached = {source}
        for node in nodes:
            if any(x.node in reached for x in node.inputs):
                reached.add(node)
        moved = frozenset(name for name, value in updates.items() if value.node in reached)
        rates[moved] = source.attrs["init"]
    return rates


def _doubts(
    definition: Definition, saved: SavedFunction, streams: Sequence[str]
) -> list[str | None]:
    shapes = {name: x.storage.shape for name, x in saved.parameters.items() if x.storage}
    marks = {name: x.birthmark for name, x in saved.parameters.items() if x.birthmark}
    names, ours = SavedNames(shapes, marks), definition.parameters
    return [names.doubt(name, ours[name].birthmark, ours) for name in ours if name not in streams]


def _renamed_streams(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Matches random streams by position, since generated names change when a model is rebuilt."""
    if len(ours) != len(theirs) or set(ours) == set(theirs):
        return {}
    return dict(zip(ours, theirs, strict=True))


def _misfit(ours: Parameter, theirs: Parameter | None) -> str | None:
    if theirs is None:
        return f"{ours.name!r} is missing"
    if theirs.storage is None:
        return f"{ours.name!r} had no value yet when it was saved" if ours.storage else None
    if theirs.dtype is not ours.dtype:
        return f"{ours.name!r} has dtype {theirs.dtype}, but must have dtype {ours.dtype}"
    try:
        check_shape(ours.name, theirs.storage.shape, ours.type.shape, {})
    except InputError as problem:
        return str(problem)
    return None

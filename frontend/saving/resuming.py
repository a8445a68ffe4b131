"""Loads saved values into the parameters of existing functions, models and optimisers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from symgrad._functions.arguments import check_shape
from symgrad._functions.definition import Definition
from symgrad._parameters.birthmarks import SavedNames
from symgrad._parameters.typing import settings_among
from symgrad.function import Function, definition_of
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value, toposort
from symgrad.ir.ops.sources import variable
from symgrad.ir.streams import is_stream
from symgrad.ir.tensor_file import little_endian
from symgrad.params import Parameter, locked
from symgrad.runtime.storage import Storage
from symgrad.saving.functions import SavedFunction
from symgrad.symbol import value_of


class Restoration:
    """Collects the values that a load will write, so that it writes all of them or none."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self._values: dict[Storage | Parameter, tuple[str, Parameter, Array]] = {}

    def add(self, name: str, ours: Parameter, theirs: Parameter | None) -> None:
        if problem := _misfit(name, ours, theirs):
            self.problems.append(problem)
        elif theirs and theirs.storage:
            value = theirs.storage.host()
            first, _, other = self._values.setdefault(ours.storage or ours, (name, ours, value))
            if other is not value and np.any(little_endian(value) != little_endian(other)):
                self.problems.append(f"{first!r} and {name!r} are one here, but differ in the file")

    def add_function(self, function: Function, saved: SavedFunction, prefix: str = "") -> None:
        """Adds every parameter of the function. The file may have more.

        Those that have been added already need not be found by their names, which may be generated.
        """
        definition = definition_of(function)
        added = {name for name, x in definition.parameters.items() if x.storage in self._values}
        streams = [name for name in function.params if is_stream(definition.variables[name])]
        renamed = _renamed_streams(streams, saved.streams)
        for name in function.params:
            theirs = saved.parameters.get(renamed.get(name, name))
            if theirs or name not in added:
                self.add(prefix + name, definition.parameters[name], theirs)
        saved_rates = _rates({old.name: value_of(new) for old, new in saved.updates.items()})
        for moved, rate in _rates(definition.updates).items():
            if theirs := next((x for names, x in saved_rates.items() if names & moved), None):
                self.add(prefix + rate.name, rate, theirs)
        self.problems += filter(None, _doubts(definition, saved, [*streams, *added]))

    def finish(self, heading: str) -> None:
        """Writes every value, or else lists all that does not fit."""
        with locked(ours for _, ours, _ in self._values.values()):
            # Another thread's first call may have given a parameter its shape since it was added.
            late = (_misshapen(*entry) for entry in self._values.values())
            if problems := [*self.problems, *filter(None, late)]:
                raise InputError("\n  ".join([heading, *problems]))
            for _, ours, value in self._values.values():
                ours.assign(value)


def resume(function: Function, saved: SavedFunction, file: str) -> None:
    restoration = Restoration()
    restoration.add_function(function, saved)
    restoration.finish(f"{file!r} does not fit the function, which is unchanged:")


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


def _doubts(definition: Definition, saved: SavedFunction, sure: Sequence[str]) -> list[str | None]:
    shapes = {name: x.storage.shape for name, x in saved.parameters.items() if x.storage}
    marks = {name: x.birthmark for name, x in saved.parameters.items() if x.birthmark}
    names, ours = SavedNames(shapes, marks), definition.parameters
    return [names.doubt(name, ours[name].birthmark, ours) for name in ours if name not in sure]


def _renamed_streams(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Matches random streams by position, since generated names change when a model is rebuilt."""
    if len(ours) != len(theirs) or set(ours) == set(theirs):
        return {}
    return dict(zip(ours, theirs, strict=True))


def _misfit(name: str, ours: Parameter, theirs: Parameter | None) -> str | None:
    if theirs is None:
        return f"{name!r} is missing"
    if theirs.storage is None:
        return f"{name!r} had no value yet when it was saved" if ours.storage else None
    if theirs.dtype is not ours.dtype:
        return f"{name!r} has dtype {theirs.dtype}, but must have dtype {ours.dtype}"
    return _misshapen(name, ours, theirs.storage.host())


def _misshapen(name: str, ours: Parameter, value: Array) -> str | None:
    try:
        check_shape(name, value.shape, ours.type.shape, {})
    except InputError as problem:
        return str(problem)
    return None

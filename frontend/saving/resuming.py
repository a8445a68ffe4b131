"""Gives a function that exists the values of a saved one."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.arguments import check_shape
from symgrad.function import Function, definition_of
from symgrad.ir.errors import InputError
from symgrad.ir.streams import is_stream
from symgrad.params import Parameter, store_behind
from symgrad.saving.functions import SavedFunction


def resume(function: Function, saved: SavedFunction, file: str) -> None:
    """Sets every parameter, or lists all that do not fit and sets none. The file may have more."""
    definition = definition_of(function)
    streams = [name for name in function.params if is_stream(definition.variables[name])]
    renamed = _renamed_streams(streams, saved.streams)
    pairs = [
        (definition.parameters[name], saved.parameters.get(renamed.get(name, name)))
        for name in function.params
    ]
    with store_behind(function.params).lock:
        if problems := [problem for pair in pairs if (problem := _misfit(*pair))]:
            lines = [f"{file!r} does not fit the function, which is unchanged:", *problems]
            raise InputError("\n  ".join(lines))
        for ours, theirs in pairs:
            if theirs and theirs.storage:
                ours.assign(theirs.storage.host())


def _renamed_streams(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Few people name a dropout, and its automatic name changes when a model is built again."""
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

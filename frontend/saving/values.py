"""Plain values in a checkpoint: numbers, text and arrays, and pytrees of them."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from symgrad._expressions import pytrees
from symgrad.ir.dtypes import Array, kind_of
from symgrad.ir.file_format import limits
from symgrad.ir.file_format.atoms import AtomWriter, read_atom

Generator: TypeAlias = np.random.Generator | np.random.RandomState

_TWISTER_WORDS, _PHILOX_WORDS = 624, 4


def write_value(value: Any, atoms: AtomWriter, depth: int = 0) -> Any:
    """A `TypeError` names the type of a part that is no plain value."""
    limits.ATTRIBUTE_DEPTH.check(depth)
    match value:
        case np.ndarray() | np.generic() if kind_of(np.asarray(value)) in "biufc":
            array = atoms.write(np.array(value, order="C"))
            return array if isinstance(value, np.ndarray) else {"scalar": array}
        case None | bool() | int() | float() | complex() | str():
            return atoms.write(value)
        case list() | tuple():
            items = [write_value(item, atoms, depth + 1) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        case Mapping():
            return {"dict": [write_value([*pair], atoms, depth) for pair in value.items()]}
    if pytrees.is_registered(type(value)):
        return write_value(tuple(pytrees.one_level(value).children), atoms, depth)
    raise TypeError(type(value).__name__)


def read_value(data: Any, arrays: Mapping[str, Array]) -> Any:
    match data:
        case list():
            return [read_value(item, arrays) for item in data]
        case {"tuple": list(items)}:
            return tuple(read_value(items, arrays))
        case {"dict": list(pairs)}:
            return dict(read_value(pairs, arrays))
        case {"scalar": array}:
            return read_atom(array, arrays)[()]
    value = read_atom(data, arrays)
    return np.array(value) if isinstance(value, np.ndarray) else value


def in_form_of(ours: Any, saved: Any) -> Any:
    """`saved`, with the named tuples and registered classes of `ours`, which files do not keep."""
    if isinstance(ours, Mapping):
        is_dict = isinstance(saved, dict)
        return {key: in_form_of(ours.get(key), x) for key, x in saved.items()} if is_dict else saved
    node = pytrees.one_level(ours) if isinstance(saved, list | tuple) else None
    if node is None or len(node.children) != len(saved):
        return saved
    children = [*map(in_form_of, node.children, saved)]
    if type(ours) in (list, tuple):
        return type(saved)(children)
    return node.unflatten_func(node.metadata, children)


def global_generator() -> Generator:
    """The one behind `np.random` and `sg.seed`, from which random operators on tensors draw."""
    generator: Generator = np.random.get_state.__self__  # type: ignore[attr-defined]
    return generator


def state_of(generator: Generator) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state(legacy=False)


def set_state(generator: Generator, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def takes_state(generator: Generator, state: Any) -> bool:
    try:
        set_state(copy.deepcopy(generator), state)
        # NumPy would read from these positions unchecked.
        position, buffered = state["state"].get("pos", 0), state.get("buffer_pos", 0)
        return bool(0 <= position <= _TWISTER_WORDS and 0 <= buffered <= _PHILOX_WORDS)
    except (TypeError, ValueError, LookupError, OverflowError, AttributeError):
        return False

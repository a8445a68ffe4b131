"""The operators whose keys or starts may mix symbols, tensors, arrays and numbers."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad._expressions.lengths import Length
from symgrad._expressions.selection import coordinates_of, selected
from symgrad.eager.calls import apply, is_eager, view
from symgrad.eager.nodes import rest_on
from symgrad.eager.tensor import Tensor
from symgrad.ir.affine import constant_difference
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.infix import Operators
from symgrad.ir.op import Op, as_value
from symgrad.ir.ops import data_lengths, dynamic_slices, indexing, slicing
from symgrad.ir.ops.arithmetic import add
from symgrad.ir.ops.lengths import formula_of
from symgrad.ir.ops.reshaping import stack
from symgrad.ir.registry import OPERATORS
from symgrad.symbol import Symbol, operand, value_of


def getitem(data: Any, key: Any, *, name: str | None = None) -> Any:
    return _keyed(slicing.getitem, indexing.getitem_at, key, name, data=data)


def set_item(data: Any, key: Any, value: Any, *, name: str | None = None) -> Any:
    return _keyed(indexing.set_item, indexing.set_item_at, key, name, data=data, value=value)


def update_item(data: Any, key: Any, value: Any, update: indexing.Update) -> Any:
    """`data` after NumPy's `ufunc.at`, for a key in which index arrays may repeat a position."""
    attrs = {"update": update}
    return _keyed(
        indexing.set_item, indexing.update_item_at, key, None, attrs, data=data, value=value
    )


def dynamic_slice(data: Any, starts: Any, sizes: Any, *, name: str | None = None) -> Any:
    return apply(dynamic_slices.dynamic_slice, (data, _stacked(starts), sizes), {"name": name})


def dynamic_update_slice(data: Any, update: Any, starts: Any, *, name: str | None = None) -> Any:
    operands = data, update, _stacked(starts)
    return apply(dynamic_slices.dynamic_update_slice, operands, {"name": name})


def _stacked(starts: Any) -> Any:
    if isinstance(starts, list | tuple) and any(isinstance(x, Operators | Length) for x in starts):
        return apply(stack, (starts,), {"axis": 0})
    return starts


def _keyed(
    basic: Op,
    advanced: Op,
    key: Any,
    name: str | None,
    options: Attrs | None = None,
    **operands: Any,
) -> Any:
    entries = key if isinstance(key, tuple) else (key,)
    bounds = [x for entry in entries if isinstance(entry, slice) for x in (entry.start, entry.stop)]
    is_symbolic = any(isinstance(x, Symbol | Length) for x in (*bounds, *entries))
    if is_symbolic or not is_eager([*operands.values(), *entries]):
        operands["data"] = Symbol([as_value(operand(operands["data"]))])
        if (
            _is_computed_mask(entries[0] if entries else None)
            and all(x is ... for x in entries[1:])
            and len(entries) < 3
        ):
            return _masked(entries[0], name, **operands)
        entries = tuple(map(_graph_entry, entries))
    elif not isinstance(data := operands["data"], Tensor):
        operands["data"] = Tensor(data)
    elif basic is slicing.getitem:
        operands["data"], entries = _with_leading_axes_merged(data, entries)
        entries = _with_moving_parts(entries, operands["data"])
    # What a mask marks decides a shape, so it is read now.
    read = tuple(entry._read() if _is_mask(entry) else entry for entry in entries)
    indices, attrs = indexing.take_apart(read, _extent)
    if indices:
        result = apply(
            advanced,
            (*operands.values(), *indices),
            {**attrs, **(options or {}), "name": name},
            basic.name,
        )
    else:
        result = apply(basic, (), {**operands, "key": attrs["key"], "name": name})
    rest_on(result, filter(_is_mask, entries))
    return result


def _is_computed_mask(entry: Any) -> bool:
    if not isinstance(entry, Symbol):
        return False
    return value_of(entry).type.dtype is DType.bool and value_of(entry).constant_value is None


def _masked(mask: Symbol, name: str | None, data: Symbol, **written: Any) -> Any:
    """For a key that is just a mask, which needs no rank to be known."""
    if not written:
        return selected(data_lengths.getitem_masked, data, mask=mask, name=name, called="getitem")
    operands = data, mask, written["value"]
    return apply(data_lengths.set_item_masked, operands, {"name": name}, "set_item")


def _graph_entry(entry: Any) -> Any:
    if _is_computed_mask(entry):
        return indexing.Marks(coordinates_of(entry, None, "getitem"), entry.shape)
    if isinstance(entry, slice):
        start, stop = (
            operand(x) if isinstance(x, Symbol) else x for x in (entry.start, entry.stop)
        )
        return slice(start, stop, entry.step)
    return entry if _is_mask(entry) or isinstance(entry, Length) else operand(entry)


def _extent(start: Value, stop: Value) -> Any:
    """`stop - start`, if that is a constant or an open length whatever `start` is."""
    if stop.node.op is add and start in stop.node.inputs:
        for term in stop.node.inputs:
            if term is not start and (formula := formula_of(term)) is not None:
                return Length(formula)
    return constant_difference(stop, start)


def _with_leading_axes_merged(
    data: Tensor, entries: tuple[Any, ...]
) -> tuple[Tensor, tuple[Any, ...]]:
    """Makes one index of several, as in `table[i, j]`, so that it can be a moving part."""
    lengths = data.shape[: len(entries)]
    if not 1 < len(entries) == len(lengths) or not data.size:
        return data, entries
    position = 0
    for index, length in zip(entries, lengths, strict=True):
        if type(index) is not int or not -length <= index < length:
            return data, entries
        position = position * length + index % length
    return view(data, (math.prod(lengths), *data.shape[len(entries) :])), (position,)


def _with_moving_parts(entries: tuple[Any, ...], data: Tensor) -> tuple[Any, ...]:
    """Makes operands of what loops change, as in `xs[:, t]` and `data[i : i + 32]`, so that one
    operation serves every position."""
    picks = [at for at, entry in enumerate(entries) if not _keeps_axes(entry)]
    if len(picks) == 1 and isinstance(index := entries[picks[0]], int | np.integer):
        if not isinstance(index, bool) and -(2**63) <= index < 2**63:
            return (*entries[: picks[0]], Tensor(np.int64(index)), *entries[picks[0] + 1 :])
    elif len(entries) == 1 and isinstance(entries[0], slice) and data.ndim:
        with contextlib.suppress(TypeError, ValueError):  # the operator says what is wrong
            rows = range(len(data))[entries[0]]
            if 0 < 4 * len(rows) <= len(data):
                return (np.arange(rows.start, rows.stop, rows.step),)
    return entries


def _keeps_axes(entry: Any) -> bool:
    return entry is None or entry is ... or isinstance(entry, slice)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Tensor) and entry.dtype == "bool"


BUILDERS: dict[str, Callable[..., Any]] = {
    builder.__name__: builder
    for builder in (getitem, set_item, dynamic_slice, dynamic_update_slice)
}
"""What `sym` offers under these names."""
for _name, _builder in BUILDERS.items():
    _builder.__doc__ = OPERATORS[_name].doc

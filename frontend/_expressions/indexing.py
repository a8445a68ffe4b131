"""`getitem` and `set_item`, whose keys may hold symbols, tensors and arrays."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.eager.calls import apply, is_eager
from symgrad.eager.nodes import rest_on
from symgrad.eager.tensor import Tensor
from symgrad.ir.op import Op
from symgrad.ir.ops import indexing, slicing
from symgrad.symbol import operand


def getitem(data: Any, key: Any, *, name: str | None = None) -> Any:
    return _keyed(slicing.getitem, indexing.getitem_at, key, name, data=data)


def set_item(data: Any, key: Any, value: Any, *, name: str | None = None) -> Any:
    return _keyed(indexing.set_item, indexing.set_item_at, key, name, data=data, value=value)


getitem.__doc__, set_item.__doc__ = slicing.getitem.doc, indexing.set_item.doc


def _keyed(basic: Op, advanced: Op, key: Any, name: str | None, **operands: Any) -> Any:
    entries = key if isinstance(key, tuple) else (key,)
    if not is_eager([*operands.values(), *entries]):
        entries = tuple(each if _is_mask(each) else operand(each) for each in entries)
    elif not isinstance(data := operands["data"], Tensor):
        operands["data"] = Tensor(data)
    elif basic is slicing.getitem:
        entries = _with_moving_parts(entries, data)
    # What a mask marks decides a shape, so it is read now.
    read = tuple(each._read() if _is_mask(each) else each for each in entries)
    indices, attrs = indexing.take_apart(read)
    if indices:
        result = apply(
            advanced, (*operands.values(), *indices), {**attrs, "name": name}, basic.name
        )
    else:
        result = apply(basic, (), {**operands, "key": attrs["key"], "name": name})
    rest_on(result, filter(_is_mask, entries))
    return result


def _with_moving_parts(entries: tuple[Any, ...], data: Tensor) -> tuple[Any, ...]:
    """Makes operands of what loops change, as in `xs[:, t]` and `data[i : i + 32]`, so that one
    operation serves every position."""
    picks = [at for at, each in enumerate(entries) if not _keeps_axes(each)]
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


BUILDERS: dict[str, Callable[..., Any]] = {"getitem": getitem, "set_item": set_item}
"""What `sym` offers under these names."""

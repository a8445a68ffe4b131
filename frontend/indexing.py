"""`getitem` and `set_item`, whose keys may hold symbols, tensors and arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.eager.calls import apply, is_eager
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
    elif not isinstance(operands["data"], Tensor):
        operands["data"] = Tensor(operands["data"])
    # What a mask marks decides a shape, so it is read now.
    entries = tuple(np.asarray(each) if _is_mask(each) else each for each in entries)
    indices, attrs = indexing.take_apart(entries)
    if not indices:
        return apply(basic, (), {**operands, "key": attrs["key"], "name": name})
    return apply(advanced, (*operands.values(), *indices), {**attrs, "name": name}, basic.name)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Tensor) and entry.dtype == "bool"


BUILDERS: dict[str, Callable[..., Any]] = {"getitem": getitem, "set_item": set_item}
"""What `sym` offers under these names."""

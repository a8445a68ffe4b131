"""`getitem` and `set_item`, whose keys may hold symbols and arrays."""

from collections.abc import Callable
from typing import Any

from symgrad.ir.op import Op
from symgrad.ir.ops import indexing, slicing
from symgrad.symbol import Symbol, apply, operand


def getitem(data: Any, key: Any, *, name: str | None = None) -> Symbol:
    return _keyed(slicing.getitem, indexing.getitem_at, key, name, data=data)


def set_item(data: Any, key: Any, value: Any, *, name: str | None = None) -> Symbol:
    return _keyed(indexing.set_item, indexing.set_item_at, key, name, data=data, value=value)


getitem.__doc__, set_item.__doc__ = slicing.getitem.doc, indexing.set_item.doc


def _keyed(basic: Op, advanced: Op, key: Any, name: str | None, **operands: Any) -> Symbol:
    entries = key if isinstance(key, tuple) else (key,)
    indices, attrs = indexing.take_apart([operand(entry) for entry in entries])
    if not indices:
        return apply(basic, (), {**operands, "key": attrs["key"], "name": name})
    return apply(advanced, (*operands.values(), *indices), {**attrs, "name": name}, basic.name)


BUILDERS: dict[str, Callable[..., Any]] = {"getitem": getitem, "set_item": set_item}
"""What `sym` offers under these names."""

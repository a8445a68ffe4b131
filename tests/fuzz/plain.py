"""Checks keyed reads and writes against NumPy, as every target shares the operators' expansions."""

from collections import Counter
from types import SimpleNamespace

import numpy as np

import symgrad as sg
from symgrad.ir.dtypes import kind_of
from tests.fuzz.oracle import Mismatch
from tests.fuzz.programs import names_in


def _set_item(data, key, value):
    result = data.copy()
    result[key] = value
    return result


def _scatter_add(data, indices, updates, axis):
    is_narrow = kind_of(data) == "f" and data.itemsize == 2  # only the result is rounded
    result = data.astype(np.float32 if is_narrow else data.dtype)
    key = [slice(None)] * data.ndim if indices.ndim == 1 else [*np.indices(indices.shape)]
    key[axis] = indices
    # Broadcast here, since `add.at` misreads updates that have fewer axes.
    updates = np.broadcast_to(updates, result[tuple(key)].shape).astype(result.dtype)
    np.add.at(result, tuple(key), updates)
    return result.astype(data.dtype)


def _box(data, starts, sizes):
    starts = [int(start) % length for start, length in zip(starts, data.shape, strict=False)]
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=False))


_SYM = SimpleNamespace(
    dynamic_slice=lambda data, starts, sizes: data[_box(data, starts, sizes)],
    dynamic_update_slice=lambda data, new, starts: _set_item(
        data, _box(data, starts, new.shape), new
    ),
    set_item=_set_item,
    scatter_add=_scatter_add,
    take=np.take,
    take_along_axis=np.take_along_axis,
)


def check_keyed(expressions, namespace):
    """Runs each expression in NumPy, on the operands that the `"numpy"` target finds for it.

    The expressions are listed by the names of their results in the built program's `namespace`.
    """
    if not expressions:
        return Counter()
    given, names = namespace["given"], sorted(names_in(str(expressions)))
    inputs = [given.variables[name] for name in given.arguments]
    function = sg.compile([namespace[name] for name in names], inputs, target="numpy")
    arrays = dict(zip(names, function(*given.arguments.values()), strict=True))
    for name, expression in expressions.items():
        got, wanted = arrays[name], np.asarray(eval(expression, {"np": np, "sym": _SYM, **arrays}))
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype) or _bits(got) != _bits(wanted):
            raise Mismatch(f"on 'numpy', {expression} is not what NumPy gives")
    return Counter({"keyed statements": len(expressions)})


def _bits(array):
    """Every NaN is alike."""
    if kind_of(array) == "f":
        array = np.where(np.isnan(wide := array.astype(float)), np.nan, wide)
    return array.tobytes()

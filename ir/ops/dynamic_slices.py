"""Slices of a fixed size, whose starts are known only when the function runs.

Args:
    data: The whole tensor.
    starts: A start for each leading axis: a tensor, or a list of symbols and numbers. A negative
        one counts from the end. A slice that leaves its axis raises `IndexError`.
"""

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.layout import Layout
from symgrad.ir.op import composition
from symgrad.ir.ops.addressing import PartialWrite, Selection
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.indexing import checked_start, overwritten
from symgrad.ir.ops.length_arithmetic import surely_equal
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.taking import store_into
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import forwards, tie_shapes
from symgrad.ir.types import Ints, Shape, is_known


def _check_fit(data: Shape, starts: Shape, sizes: Shape) -> None:
    count = starts[0] if starts else 1
    if len(starts) > 1 or (is_known(count) and count > len(data)):
        raise TypeMismatch(f"starts must list at most one number for each of {len(data)} axes")
    for length, size in zip(data, sizes, strict=True):
        if is_known(size) and (size < 0 or (is_known(length) and size > length)):
            raise TypeMismatch(
                f"a slice of {size} elements does not fit an axis of length {length}"
            )


def _refuse_bools(t: Typing) -> None:
    if t["starts"].dtype is DType.bool:
        raise TypeMismatch("a start is a whole number, not a bool")


def _box(data: Value, starts: Value, sizes: Ints) -> Selection:
    starts, whole = reshape_to(starts, [starts.size]), Layout.dense(data.shape)
    offsets = []
    for axis, length, size in zip(range(starts.size), data.shape, sizes, strict=False):
        start = checked_start(getitem(starts, axis), length, size, size - 1)
        # Along a whole axis the start can only be 0, so it need not split the rows.
        offsets.append((start, 0 if surely_equal(size, length) else whole.strides[axis]))
    return Selection(Layout.of(sizes, whole.strides), offsets)


def _sliced(data: Shape, starts: Shape, sizes: Ints) -> Shape:
    count = starts[0] if starts else 1
    if len(sizes) > len(data) or (is_known(count) and count != len(sizes)):
        raise TypeMismatch(f"needs a start for each size, and at most {len(data)} of them")
    _check_fit(data, starts, shape := sizes + data[len(sizes) :])
    return shape


def _sliced_dtype(t: Typing) -> None:
    _refuse_bools(t)
    same_dtype(t)


@composition(forwards(_sliced), _sliced_dtype, gathers="data")
def dynamic_slice(data: Value, starts: Value, sizes: Ints) -> Value:
    """Reads a slice of a fixed size, whose position may be computed.

    Args:
        sizes: The slice's length along each of those axes. Later axes stay whole.

    Returns:
        The `sizes` elements from `starts` on, with as many axes as `data`.

    Example:
        >>> sym.dynamic_slice(sg.Tensor([10, 11, 12, 13]), [sg.Tensor(1)], [2])
        Tensor([11, 12], int64)
    """
    shape = sizes + data.shape[len(sizes) :]
    return full(shape, 0, data.dtype) if 0 in shape else _box(data, starts, shape).read(data)


def _updated(t: Typing) -> None:
    tie_shapes(t["data"], t.out)
    data, update, starts = (slot.shape for slot in t.inputs)
    if data is not None and update is not None and starts is not None:
        if len(update) != len(data):
            raise TypeMismatch(f"the update needs {len(data)} axes, not {len(update)}")
        _check_fit(data, starts, update)


def _updated_dtype(t: Typing) -> None:
    _refuse_bools(t)
    store_into(t["data"], t["update"], t.out)


@PartialWrite(_updated, _updated_dtype).define
def dynamic_update_slice(data: Value, update: Value, starts: Value) -> Value:
    """Replaces a slice, whose position may be computed.

    Args:
        update: The new elements, with as many axes as `data`. On the axes that `starts` does not
            reach, they start at 0.

    Returns:
        A copy of `data`, with `update` in place of the slice at `starts`.
    """
    if update.size == 0:
        return data
    return overwritten(data, _box(data, starts, update.shape), update, repeats="none")

"""Lengths that depend on data, and the selections that have them: masks and distinct elements.

`data_length` is the only operator whose shape no rule can give. A function runs in stages that end
at such nodes, so to each stage the earlier lengths are known as an argument's are. The other
operators here take that node's result, `extent`, and read only its length.
"""

from collections.abc import Callable
from typing import Any

from symgrad.ir.constraints import Rule, TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import Domain, same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import CompilerError
from symgrad.ir.graph import Value
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.arithmetic import maximum, minimum
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.cumulative import running_sum
from symgrad.ir.ops.indexing import spread_value
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.logic import equal, isnan, not_equal, where
from symgrad.ir.ops.overwriting import scatter_set
from symgrad.ir.ops.padding import pad
from symgrad.ir.ops.reductions import reduce_max, sum_
from symgrad.ir.ops.reshaping import stack
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sorting import argsort_rows
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.taking import bool_scatter, store_into, take, take_at
from symgrad.ir.ops.views import reshape_to, slice_axis, transpose
from symgrad.ir.shape_rules import axis_index, check_broadcasts, forwards, tie_shapes
from symgrad.ir.types import Dim, Shape, TensorType, product

ONLY_IN_STAGES = (
    "this length depends on data, which only a function from sg.compile can work out, and only"
    " outside loops, branches, vmap and checkpoint: use where, or select before or after"
)


def _counted_dtype(t: Typing) -> None:
    if t["counts"].dtype is not None:
        Domain.BITS.check(t["counts"].dtype)
    t.out.unify_dtype(DType.bool)


@composition(lambda t: t.out.unify_shape((None, 0)), _counted_dtype, gradient=[None], public=False)
def data_length(counts: Value) -> Value:
    """An empty tensor of shape `(n, 0)`, where `n` is the sum of some integers or bools."""
    raise CompilerError("a length that depends on data ends a stage, and is never lowered")


def _length(extent: Shape) -> Dim:
    if len(extent) != 2:
        raise TypeMismatch(f"an extent has the shape (n, 0), not {extent}")
    return extent[0]


def marked_positions(mask: Value, count: int) -> Value:
    """The flat positions of the `count` true elements of a typed mask, in order."""
    if mask.size == 0 or count == 0:
        return full((count,), 0, DType.int64)
    marks = reshape_to(mask, (mask.size,))
    # Unmarked elements all go to one spare place at the end, so that the loop has no branch.
    places = where(marks, minimum(running_sum(cast(marks, DType.int64), 0) - 1, count), count)
    listed = scatter_set(full((count + 1,), 0, DType.int64), places, iota(mask.size), 0)
    return slice_axis(listed, 0, 0, count)


def _gives_positions(t: Typing) -> None:
    t["mask"].wanted = DType.bool
    for output in t.outputs:
        output.unify_dtype(DType.int64)


def _selecting(
    shape: Rule, dtype: Rule, extent: int, **facts: Any
) -> Callable[[Callable[..., Any]], Op]:
    """Defines a composition whose input at the position `extent` gives only a length."""
    return composition(shape, dtype, typing_only=lambda attrs: [extent], public=False, **facts)


@_selecting(
    forwards(lambda mask, extent: (len(mask), _length(extent))),
    _gives_positions,
    extent=1,
    differentiable=False,
)
def marked_coordinates(mask: Value, extent: Value, *, result: TensorType) -> Value:
    """A row for each axis of `mask`, with a column for each of its true elements."""
    if mask.size == 0 or mask.ndim == 0:
        return full(result.shape, 0, DType.int64)
    rest, rows = marked_positions(mask, extent.shape[0]), []
    for length in reversed(mask.shape[1:]):
        rows.append(rest % length)
        rest = rest // length
    return stack([rest, *reversed(rows)], axis=0)


def _entry_shape(data: Shape, mask: Shape) -> Shape:
    """What each element of a mask over the leading axes selects."""
    try:
        for pair in zip(data[: len(mask)], mask, strict=True):
            same_dim(*pair)
    except (TypeMismatch, ValueError):
        raise TypeMismatch(f"a mask of shape {mask} does not fit the data's {data}") from None
    return data[len(mask) :]


def _masked_dtype(t: Typing) -> None:
    t["mask"].wanted = DType.bool
    same_dtype(t)


@_selecting(
    forwards(lambda data, mask, extent: (_length(extent), *_entry_shape(data, mask))),
    _masked_dtype,
    extent=2,
    takes_gradient=lambda attrs, index: index == 0,
)
def getitem_masked(data: Value, mask: Value, extent: Value, *, result: TensorType) -> Value:
    """`data[mask]`, for a mask that spans the leading axes."""
    if mask.size == 0:
        return full(result.shape, 0, data.dtype)
    entries = reshape_to(data, (mask.size, *data.shape[mask.ndim :]))
    return take_at(entries, marked_positions(mask, extent.shape[0]), 0)


def _assigned_shapes(t: Typing) -> None:
    tie_shapes(t["data"], t.out)
    if (data := t.out.shape) is not None and (mask := t["mask"].shape) is not None:
        selected, value = (None, *_entry_shape(data, mask)), t["value"].shape or ()
        check_broadcasts(value, (1,) * (len(value) - len(selected)) + selected)


def _assigned_dtypes(t: Typing) -> None:
    t["mask"].wanted = DType.bool
    store_into(t["data"], t["value"], t.out)


@composition(
    _assigned_shapes, _assigned_dtypes, takes_gradient=lambda attrs, index: index != 1, public=False
)
def set_item_masked(data: Value, mask: Value, value: Value) -> Value:
    """`set_item`, for a mask that spans the leading axes. No shape depends on what that marks."""
    entry = data.shape[mask.ndim :]
    count = value.shape[-len(entry) - 1] if value.ndim > len(entry) else 1
    if count == 1:
        marks = reshape_to(mask, mask.shape + (1,) * len(entry))
        return where(marks, spread_value(value, entry), data)
    reason = "the mask marks more or fewer places than there are values to put there"
    if mask.size == 0 and count != 0:
        raise TypeMismatch(reason)
    marks = checked(mask, equal(sum_(mask), count), reason)
    return bool_scatter(spread_value(value, (count, *entry)), marks, data)


def _previous(data: Value, axis: int) -> Value:
    """Each slice's predecessor along an axis. The first has itself."""
    return take_at(data, maximum(iota(data.shape[axis]) - 1, 0), axis)


def _differs(first: Value, second: Value, equal_nan: bool) -> Value:
    differs = not_equal(first, second)
    return (
        differs & ~(isnan(first) & isnan(second)) if equal_nan and first.dtype.is_float else differs
    )


def _ranks(keys: Value) -> Value:
    """For each element of a matrix, how many distinct ones in its row are less."""
    order = argsort_rows(keys)
    ordered = gather(keys, order, 1)
    rises = cast(_differs(ordered, _previous(ordered, 1), equal_nan=True), DType.int64)
    return scatter_set(full(keys.shape, 0, DType.int64), order, running_sum(rises, 1), 1, "none")


def _lexical_order(rows: Value) -> Value:
    """A stable sort of a matrix's rows, by prefix doubling: ranks of columns merge in pairs."""
    keys, count, width = transpose(rows), rows.shape[0], int(rows.shape[1])
    while width > 1:
        ranks, width = pad(_ranks(keys), [(0, width % 2), (0, 0)], 0), (width + 1) // 2
        keys = getitem(ranks, slice(0, None, 2)) * count + getitem(ranks, slice(1, None, 2))
    return argsort_rows(reshape_to(keys, (count,)))


def _runs_shapes(t: Typing) -> None:
    data, axis = t["data"].shape, t.attrs["axis"]
    count = (
        None
        if data is None
        else product(data)
        if axis is None
        else data[axis_index(axis, len(data))]
    )
    for output in t.outputs:
        output.unify_shape((count,))


def _runs_dtypes(t: Typing) -> None:
    for output, dtype in zip(t.outputs, (DType.int64, DType.bool), strict=True):
        output.unify_dtype(dtype)


@composition(
    _runs_shapes, _runs_dtypes, output_count=lambda attrs: 2, gradient=[None], public=False
)
def sorted_runs(data: Value, axis: int | None = None, equal_nan: bool = True) -> list[Value]:
    """The order that sorts the slices along `axis`, and where a run of equal ones starts in it."""
    if axis is None:
        rows = reshape_to(data, (data.size, 1))
    else:
        moved = transpose(data, sorted(range(data.ndim), key=lambda at: at != axis % data.ndim))
        rows = reshape_to(moved, (moved.shape[0], product(moved.shape[1:])))
    counter = iota(rows.shape[0])
    if rows.size == 0:
        return [counter, equal(counter, 0)]
    order = _lexical_order(rows)
    ordered = take_at(rows, order, 0)
    # As in NumPy, slices that hold a NaN are never equal.
    differs = _differs(
        ordered, _previous(ordered, 0), equal_nan and (axis is None or data.ndim == 1)
    )
    return [order, reshape_to(reduce_max(differs, [1]), counter.shape) | equal(counter, 0)]


def _summary_shapes(t: Typing) -> None:
    first, inverse, counts = t.outputs
    tie_shapes(t["order"], t["mask"], inverse)
    inverse.unify_shape((None,))
    for output in first, counts:
        output.unify_shape((_length(t["extent"].shape or (None, 0)),))


@_selecting(
    _summary_shapes, _gives_positions, extent=2, output_count=lambda attrs: 3, differentiable=False
)
def run_summary(order: Value, mask: Value, extent: Value) -> list[Value]:
    """From `sorted_runs`: where each run's first slice was, each slice's run, and runs' lengths."""
    total, count = order.shape[0], extent.shape[0]
    if total == 0 or count == 0:
        return [full((n,), 0, DType.int64) for n in (count, total, count)]
    order, starts, following = (
        take(iota(total), order, 0),
        marked_positions(mask, count),
        iota(count) + 1,
    )
    ends = where(following < count, take_at(starts, minimum(following, count - 1), 0), total)
    runs = running_sum(cast(mask, DType.int64), 0) - 1
    inverse = scatter_set(full((total,), 0, DType.int64), order, runs, 0)
    return [take_at(order, starts, 0), inverse, ends - starts]

"""Reductions, running sums and sorting."""

import math
from collections.abc import Callable

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops import reductions, sorting
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.cumulative import cumprod, cumsum
from symgrad.ir.ops.slicing import flip
from symgrad.ir.ops.special import log, sqrt
from symgrad.ir.ops.taking import take_along_axis
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.ir.shape_rules import axis_index, axis_indices, replaced
from symgrad.ir.types import Ints
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.registry import Known, converts, integer, ints

_Reduce = Callable[[Value, Ints], Value]
"""Reduces over at least one axis, and drops the reduced axes."""


def _real(data: Value) -> Value:
    return data if data.dtype.is_float else cast(data, DType.float64)


def _extreme(reduce: _Reduce, is_max: bool) -> _Reduce:
    """In ONNX, an empty max is the dtype's least value, and an empty min its greatest."""

    def extreme(data: Value, axes: Ints) -> Value:
        if all(data.shape[axis] for axis in axes):
            return reduce(data, axes)
        low, high = (-math.inf, math.inf) if data.dtype.is_float else data.dtype.limits
        kept = [length for axis, length in enumerate(data.shape) if axis not in axes]
        return full(kept, low if is_max else high, data.dtype)

    return extreme


_REDUCTIONS: dict[str, _Reduce] = {
    "ReduceSum": reductions.sum_,
    "ReduceProd": reductions.prod,
    "ReduceMean": lambda x, axes: reductions.mean(_real(x), axes),
    "ReduceMax": _extreme(reductions.max_, is_max=True),
    "ReduceMin": _extreme(reductions.min_, is_max=False),
    "ReduceL1": lambda x, axes: reductions.sum_(abs(x), axes),
    "ReduceL2": lambda x, axes: sqrt(_real(reductions.sum_(x * x, axes))),
    "ReduceSumSquare": lambda x, axes: reductions.sum_(x * x, axes),
    "ReduceLogSum": lambda x, axes: log(_real(reductions.sum_(x, axes))),
    "ReduceLogSumExp": lambda x, axes: reductions.logsumexp(_real(x), axes),
}


def _reducing(reduce: _Reduce) -> Callable[..., Value]:
    def convert(
        data: Value, axes: Known | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        over = () if axes is None else axis_indices(ints(axes), data.ndim)
        if not over and not noop_with_empty_axes:
            over = tuple(range(data.ndim))
        wide = in_dtype(data, data.dtype.widened)
        # Over no axes each element is reduced alone, which still takes magnitudes or logarithms.
        result = reduce(wide, over) if over else reduce(reshape_to(wide, (1, *data.shape)), (0,))
        if keepdims:
            result = reshape_to(result, [1 if a in over else n for a, n in enumerate(data.shape)])
        return in_dtype(result, data.dtype)

    return convert


def _locating(find: Callable[..., Value]) -> Callable[..., Value]:
    def convert(
        data: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        if not select_last_index:
            return find(data, axis, keepdims=keepdims)
        return data.shape[axis] - 1 - find(flip(data, axis), axis, keepdims=keepdims)

    return convert


def _accumulating(run: Callable[[Value, int], Value], identity: int) -> Callable[..., Value]:
    def convert(data: Value, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Value:
        along = axis_index(int(axis.item()), data.ndim)
        terms = flip(data, along) if reverse else data
        if exclusive:
            first = full(replaced(data.shape, along, 1), identity, data.dtype)
            terms = slice_axis(concatenate(first, terms, axis=along), along, 0, data.shape[along])
        totals = in_dtype(run(terms, along), data.dtype)
        return flip(totals, along) if reverse else totals

    return convert


for _kind, _reduce in _REDUCTIONS.items():
    converts(_kind)(_reducing(_reduce))
converts("ArgMax")(_locating(reductions.argmax))
converts("ArgMin")(_locating(reductions.argmin))
converts("CumSum")(_accumulating(cumsum, 0))
converts("CumProd")(_accumulating(cumprod, 1))


@converts("TopK")
def _top_k(
    data: Value, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, ...]:
    count, along = integer(k), axis_index(axis, data.ndim)
    if not 0 <= count <= data.shape[along]:
        raise TypeMismatch(f"cannot take {count} of {data.shape[along]} elements")
    if largest:
        return sorting.top_k.outputs(data, count, along)
    positions = slice_axis(sorting.argsort(data, along), along, 0, count)
    return take_along_axis(data, positions, along), positions

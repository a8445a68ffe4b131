"""Evenly spaced numbers, and the diagonals and triangles of matrices."""

import math

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import accumulating, check_fits, dtype_attribute, same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import floor
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.length_arithmetic import as_float, counting_dtype
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.reductions import sum_
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import reshape_to, slice_axis, transpose
from symgrad.ir.shape_rules import axis_indices, forwards, replaced, same_shape
from symgrad.ir.signature import Number
from symgrad.ir.sizes import as_int, greatest, least
from symgrad.ir.types import Ints, Shape, TensorType, is_known


def positions_along(shape: Ints, axis: int) -> Value:
    """The indices along one axis of `shape`, with length 1 on its other axes."""
    return reshape_to(iota(shape[axis]), replaced((1,) * len(shape), axis, shape[axis]))


def _span(start: float, stop: float | None) -> tuple[float, float]:
    return (0, start) if stop is None else (start, stop)


def _are_ints(*numbers: float | None) -> bool:
    return not any(isinstance(number, float) for number in numbers)


def _counted(start: float, stop: float | None, step: float, dtype: DType | None) -> Shape:
    start, stop = _span(start, stop)
    if step and _are_ints(start, stop, step):
        return (max(-as_int((start - stop) // step), 0),)
    if step == 0 or not math.isfinite(steps := (stop - start) / step) or math.isinf(step):
        raise TypeMismatch(f"cannot count from {start} to {stop} in steps of {step}")
    return (max(math.ceil(steps), 0),)


def _counted_dtype(t: Typing) -> None:
    start, stop, step = (t.attrs[name] for name in ("start", "stop", "step"))
    are_ints = _are_ints(start, stop, step)
    dtype_attribute(t)
    if are_ints:
        t.out.unify_dtype(t.attrs["dtype"] or DType.int64)
    if is_known(count := _counted(**t.attrs)[0]) and count:
        first, _ = _span(start, stop)
        for end in first, first + (count - 1) * step:
            check_fits(end, t.out.dtype)
        for number in (first, step) if are_ints else ():
            check_fits(number, DType.int64)


@composition(forwards(_counted), _counted_dtype, takes_complex=True)
def arange(
    start: Number,
    stop: Number | None = None,
    step: Number = 1,
    dtype: DType | None = None,
    *,
    result: TensorType,
) -> Value:
    """Evenly spaced numbers with a given step, as from NumPy's `arange`.

    Args:
        start: The first number. Without `stop` it is the end instead, and counting starts at 0.
        stop: The end, which is excluded.
        step: The difference between neighbours.
        dtype: By default, ints give int64, and floats take the dtype of where they are used.

    Returns:
        A vector.

    Example:
        >>> sg.compile(sym.arange(1, 7, 2))()
        array([1, 3, 5])
    """
    assert result.shape is not None
    counter = iota(result.shape[0])
    if not _are_ints(start, stop, step):
        counter = cast(counter, DType.float64)
    return cast(counter * step + _span(start, stop)[0], result.dtype)


def _spaced(start: float, stop: float, num: int, endpoint: bool, dtype: DType | None) -> Shape:
    if num < 0:
        raise TypeMismatch(f"cannot give {num} numbers")
    return (num,)


@composition(forwards(_spaced), dtype_attribute, takes_complex=True)
def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    dtype: DType | None = None,
    *,
    result: TensorType,
) -> Value:
    """A given count of evenly spaced numbers, as from NumPy's `linspace`.

    Args:
        start: The first number.
        stop: The end of the interval.
        num: How many numbers there are.
        endpoint: Whether the last one is `stop`. Otherwise it is one step short of that.
        dtype: By default that of where they are used. An integer dtype rounds them down.

    Returns:
        A vector of length `num`.

    Example:
        >>> sg.compile(sym.linspace(0, 1, 5))()
        array([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    assert result.dtype is not None
    counter, gaps = iota(num), greatest(num - endpoint, 1)
    numbers = cast(counter, DType.float64) * ((stop - start) / as_float(gaps)) + start
    numbers = where(equal(counter, gaps), stop, numbers)
    return cast(floor(numbers) if result.dtype.is_integer else numbers, result.dtype)


def _diagonal_numbers(rows: int, columns: int) -> Value:
    """For each element of a matrix, how far it lies above the main diagonal."""
    narrow = counting_dtype(rows, columns)
    return iota(columns, narrow) - reshape_to(iota(rows, narrow), (rows, 1))


def _eye_shape(N: int, M: int | None, k: int, dtype: DType | None) -> Shape:
    shape = N, N if M is None else M
    if any(length < 0 for length in shape):
        raise TypeMismatch(f"shape {shape} has a negative length")
    return shape


@composition(forwards(_eye_shape), dtype_attribute, takes_complex=True)
def eye(
    N: int, M: int | None = None, k: int = 0, dtype: DType | None = None, *, result: TensorType
) -> Value:
    """A matrix with ones on a diagonal, and zeros elsewhere.

    Args:
        N: The number of rows.
        M: The number of columns, by default `N`.
        k: How many places the diagonal lies above the main one.
        dtype: By default that of where it is used.

    Returns:
        An (N, M) matrix.

    Example:
        >>> sg.compile(sym.eye(2))()
        array([[1., 0.],
               [0., 1.]], dtype=float32)
    """
    return cast(equal(_diagonal_numbers(N, N if M is None else M), k), result.dtype)


def _matrices(t: Typing) -> None:
    same_shape(t)
    if t.out.shape is not None and len(t.out.shape) < 2:
        raise TypeMismatch("needs a matrix, or a stack of them")


@composition(_matrices, same_dtype, takes_complex=True)
def tril(data: Value, k: int = 0) -> Value:
    """The lower triangle of each matrix in `data`, with zeros above diagonal `k`.

    The matrices are the last two axes. Diagonal `k` lies `k` places above the main one.

    Example:
        >>> sym.tril(sg.Tensor([[1, 2], [3, 4]]))
        Tensor([[1, 0],
                [3, 4]], int64)
    """
    return where(_diagonal_numbers(*data.shape[-2:]) <= k, data, full((), 0, data.dtype))


@composition(_matrices, same_dtype, takes_complex=True)
def triu(data: Value, k: int = 0) -> Value:
    """The upper triangle of each matrix in `data`, with zeros below diagonal `k`.

    The matrices are the last two axes. Diagonal `k` lies `k` places above the main one.
    """
    return where(_diagonal_numbers(*data.shape[-2:]) >= k, data, full((), 0, data.dtype))


def _diagonal_length(rows: int, columns: int, offset: int) -> int:
    return max(least(rows + min(offset, 0), columns - max(offset, 0)), 0)


def _diagonal_shape(data: Shape, offset: int, axis1: int, axis2: int) -> Shape:
    plane = axis_indices((axis1, axis2), len(data))
    rows, columns = (data[axis] for axis in plane)
    others = tuple(dim for axis, dim in enumerate(data) if axis not in plane)
    if is_known(rows) and is_known(columns):
        return (*others, _diagonal_length(rows, columns, offset))
    return (*others, rows if rows == columns and offset == 0 else None)


@composition(forwards(_diagonal_shape), same_dtype, takes_complex=True)
def diagonal(data: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The diagonal of `data` over `axis1` and `axis2`, as a new last axis in their stead.

    It lies `offset` places above the main diagonal.
    """
    plane = axis_indices((axis1, axis2), data.ndim)
    matrices = transpose(data, [*(a for a in range(data.ndim) if a not in plane), *plane])
    *batch, rows, columns = matrices.shape
    length = _diagonal_length(rows, columns, offset)
    start = max(offset, -offset * columns) if length else 0
    return slice_axis(
        reshape_to(matrices, (*batch, rows * columns)), -1, start, length, columns + 1
    )


@composition(
    forwards(lambda data, **plane: _diagonal_shape(data, **plane)[:-1]),
    accumulating,
    takes_complex=True,
)
def trace(data: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The sum along `diagonal(data, offset, axis1, axis2)`."""
    return sum_(diagonal(data, offset, axis1, axis2), -1)

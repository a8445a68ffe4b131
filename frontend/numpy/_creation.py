"""New arrays.

They are tensors, which NumPy fills. They are symbols if an argument is a symbol or an open length,
or while a function is being traced.
"""

from __future__ import annotations

import numbers
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import numpy as np

from symgrad._expressions.expression import Expression
from symgrad._expressions.lengths import Length
from symgrad.eager import calls, modes
from symgrad.eager.interop import gpu_leaf
from symgrad.eager.tensor import Tensor
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.ops.sources import converted
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    DTypeLike,
    apply,
    array_of,
    cast,
    dtype_of,
    entries_of,
    holds_arrays,
    is_symbolic,
    made,
    marked,
    promoted,
)
from symgrad.numpy._manipulation import broadcast_arrays, broadcast_to, reshape
from symgrad.symbol import Symbol

__all__ = [
    "arange",
    "asarray",
    "astype",
    "copy",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]


def _on(device: str | None, *arguments: Any) -> AbstractContextManager[None]:
    """The block in which to make an array from these arguments."""
    if device is None:
        return nullcontext()
    if is_symbolic(*arguments):
        raise ValueError("a symbol has no device: choose one with the target of sg.compile")
    return modes.device(device)


def _is_computed(x: Any) -> bool:
    return isinstance(x, Expression | Length) or holds_arrays(x)


def _numpy_dtype(dtype: DTypeLike) -> Any:
    return None if dtype is None else as_dtype(dtype).numpy


def asarray(
    a: ArrayLike, dtype: DTypeLike = None, *, device: str | None = None, copy: bool | None = None
) -> Array:
    """Converts to a symbol or a tensor.

    Args:
        a: A symbol, a tensor, a NumPy array, a number, or nested lists of any of them.
        dtype: The result's. By default it is that of `a`, and Python's floats give float64.
        device: Where a tensor is to be.
        copy: Whether the result must be a new array, or must not. By default a symbol or a tensor
            is reused where possible, and anything else is copied.

    Returns:
        A symbol if `a` holds one, and else a tensor. Gradients pass through to `a`.

    Example:
        >>> snp.asarray([1, 2]) / 4
        Tensor([0.25, 0.5 ], float64)
    """
    with _on(device, a):
        if not _is_computed(a):
            return _from_data(a, dtype, copy)
        source = array_of(a)
        result = cast(source, dtype)
        is_new = result is not source or not isinstance(a, Expression)
        moves = device is not None and result._cell.place is not modes.place_called(device)
        if copy is False and (is_new or moves):
            raise ValueError("this conversion needs a copy, which copy=False forbids")
        if moves or (copy and not is_new):
            return apply("copy", result)
    if result._follows_numpy or result._cell.dtype.is_float:
        return result
    return marked(calls.view(result, result.shape))  # so that dividing it gives float64


def _from_data(data: Any, dtype: DTypeLike, copy: bool | None) -> Array:
    wanted = _numpy_dtype(dtype)
    if copy is False:
        array = np.asarray(data, wanted, order="C", copy=False)
        if is_symbolic() or not (array.flags.writeable and array.flags.aligned):
            raise ValueError("this conversion needs a copy, which copy=False forbids")
        return marked(Tensor.from_dlpack(array))
    if wanted is None:
        return array_of(data)
    if isinstance(data, np.ndarray | np.generic):
        return made(converted(np.asarray(data), as_dtype(dtype)))
    return made(np.asarray(data, wanted))  # which refuses an integer that does not fit


def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None
) -> Array:
    """`x` converted to `dtype`, on `device`. Without `copy`, `x` itself if nothing changes.

    Floats saturate at the ends of an integer dtype, and NaN gives 0.
    """
    return asarray(array_of(x), as_dtype(dtype), device=device, copy=copy or None)


def copy(a: ArrayLike) -> Array:
    """A new array with the elements of `a`, through which gradients pass."""
    return asarray(a, copy=True)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """A tensor on `device` that shares another library's array `x`, unless `copy` is true."""
    if isinstance(x, Tensor) and not x.need_grad:
        return asarray(x, device=device, copy=copy)
    if isinstance(x, Tensor):
        raise BufferError("DLPack would drop this tensor's gradient: use asarray, or pass its data")
    if (leaf := gpu_leaf(x, copy=copy)) is not None:
        return asarray(marked(leaf), device=device, copy=None if copy else copy)
    if copy is False:
        return asarray(np.from_dlpack(x, copy=False), device=device, copy=False)
    return asarray(marked(Tensor.from_dlpack(x)), device=device, copy=copy)


def full(
    shape: Any, fill_value: ArrayLike, dtype: DTypeLike = None, *, device: str | None = None
) -> Array:
    """An array of `shape` on `device` that repeats `fill_value`, in its dtype or in `dtype`."""
    lengths = entries_of(shape)
    with _on(device, lengths, fill_value):
        if _is_computed(fill_value):
            return apply("copy", broadcast_to(cast(fill_value, dtype), lengths))
        fill = np.asarray(fill_value, _numpy_dtype(dtype))
        if is_symbolic(lengths):
            return apply("copy", broadcast_to(made(fill, as_symbol=True), lengths))
        return made(np.broadcast_to(fill, lengths))


def zeros(shape: Any, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """An array of `shape` on `device` that is 0 everywhere, in `dtype`, by default float64.

    Example:
        >>> x = sym.Variable("x", ("n", 3), "float64")
        >>> snp.zeros(2).dtype, snp.zeros(x.shape).shape
        ('float64', ('n', 3))
    """
    return full(shape, 0, DType.float64 if dtype is None else dtype, device=device)


def ones(shape: Any, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """An array of `shape` on `device` that is 1 everywhere, in `dtype`, by default float64.

    Example:
        >>> snp.ones((1, 2))
        Tensor([[1., 1.]], float64)
    """
    return full(shape, 1, DType.float64 if dtype is None else dtype, device=device)


def empty(shape: Any, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """`zeros` of that `shape`, `dtype` and `device`: no array is left uninitialised."""
    return zeros(shape, dtype, device=device)


def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    *,
    shape: Any = None,
    device: str | None = None,
) -> Array:
    """`fill_value` everywhere, with the `dtype`, `shape` and `device` of `a` unless given."""
    a = array_of(a)
    if not isinstance(a, Symbol):
        lengths, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
        if device is None and not is_symbolic(lengths, fill_value):
            device = a.device
        return full(lengths, fill_value, dtype, device=device)
    with _on(device, a):
        if dtype is None and (dtype := dtype_of(a)) is None:
            fill = apply("cast_like", array_of(fill_value), a)
        else:
            fill = asarray(fill_value, dtype)
        if shape is not None:
            return full(shape, fill)
        return apply("copy", broadcast_arrays(fill, a)[0])


def zeros_like(
    a: ArrayLike, dtype: DTypeLike = None, *, shape: Any = None, device: str | None = None
) -> Array:
    """0 everywhere, with the `dtype`, `shape` and `device` of `a` unless they are given."""
    return _constant_like("zeros_like", 0, array_of(a), dtype, shape, device)


def ones_like(
    a: ArrayLike, dtype: DTypeLike = None, *, shape: Any = None, device: str | None = None
) -> Array:
    """1 everywhere, with the `dtype`, `shape` and `device` of `a` unless they are given."""
    return _constant_like("ones_like", 1, array_of(a), dtype, shape, device)


def empty_like(
    prototype: ArrayLike, dtype: DTypeLike = None, *, shape: Any = None, device: str | None = None
) -> Array:
    """`zeros_like` of `prototype`, with that `dtype`, `shape` and `device`."""
    return zeros_like(prototype, dtype, shape=shape, device=device)


def _constant_like(
    op: str, number: int, a: Array, dtype: DTypeLike, shape: Any, device: str | None
) -> Array:
    if isinstance(a, Symbol) and shape is None and device is None:
        return cast(apply(op, a), dtype)
    return full_like(a, number, dtype, shape=shape, device=device)


def _number(x: Any) -> Any:
    """A bound or a step, which decides a length, and so must be known now."""
    if isinstance(x, Symbol) or (isinstance(x, Tensor) and x.need_grad):
        raise TypeError(
            "a bound or a step decides the length, so it must be a number or come from a shape:"
            " write start + step * arange(n), or use linspace"
        )
    return x.item() if isinstance(x, Tensor | np.ndarray | np.generic) else x


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Array:
    """Evenly spaced numbers with a given step.

    Args:
        start: The first. Without `stop` it is the end instead, and the first is 0.
        stop: The end, which is excluded.
        step: The distance between neighbours.
        dtype: The result's: by default int64 for integers, and else float64.
        device: Where a tensor is to be.

    Returns:
        A vector, which is a symbol if a bound is an open length.

    Example:
        >>> snp.arange(3) * 0.5
        Tensor([0. , 0.5, 1. ], float64)
    """
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    step = 1 if step is None else step
    bounds = start, stop, step
    are_whole = all(
        not x.formula.is_float if isinstance(x, Length) else isinstance(x, numbers.Integral)
        for x in bounds
    )
    with _on(device, bounds):
        if holds_arrays(bounds) or (are_whole and is_symbolic()):
            return cast(apply("arange", *bounds, None if are_whole else DType.float64), dtype)
        return made(np.arange(start, stop, step, dtype=_numpy_dtype(dtype)))


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    *,
    device: str | None = None,
) -> Any:
    """Evenly spaced numbers between two ends.

    Args:
        start: The first. Either end may be an array, and then gets a gradient.
        stop: The last, or without `endpoint` the one that would follow it.
        num: How many.
        endpoint: Whether `stop` is among them.
        retstep: Whether to give the distance between neighbours too.
        dtype: The result's, by default float64. An integer dtype rounds them down.
        device: Where a tensor is to be.

    Returns:
        The numbers along a new first axis, or with `retstep` a pair of them and their step.

    Example:
        >>> snp.linspace(0, 1, 3)
        Tensor([0. , 0.5, 1. ], float64)
    """
    with _on(device, start, stop, num):
        if not any(map(_is_computed, (start, stop, num))):
            array, step = np.linspace(
                start, stop, num, endpoint, retstep=True, dtype=_numpy_dtype(dtype)
            )
            return (made(array), step) if retstep else made(array)
        start, stop = broadcast_arrays(*promoted(start, stop, least="float64"))
        (num,) = entries_of(num)
        gaps = num - bool(endpoint)
        step = (stop - start) / (apply("maximum", gaps, 1) if is_symbolic(num) else max(gaps, 1))
        counter = reshape(arange(num), (num, *[1] * start.ndim))
        points = apply("cast_like", counter, step) * step + start
        points = apply("where", (counter == gaps) & (counter > 0), stop, points)
        if dtype is not None and as_dtype(dtype).is_integer:
            points = apply("floor", points)
        return (cast(points, dtype), step) if retstep else cast(points, dtype)


def eye(
    N: Any, M: Any = None, k: int = 0, dtype: DTypeLike = None, *, device: str | None = None
) -> Array:
    """An `N` by `M` matrix of `dtype` on `device`, with ones `k` places above the main diagonal.

    Example:
        >>> snp.eye(2)
        Tensor([[1., 0.],
                [0., 1.]], float64)
    """
    dtype = as_dtype(DType.float64 if dtype is None else dtype)
    with _on(device, N, M, k):
        if is_symbolic(N, M, k):
            return apply("eye", N, M, k, dtype)
        return made(np.eye(N, M, k, dtype.numpy))


def meshgrid(
    *xi: ArrayLike, indexing: Literal["xy", "ij"] = "xy", sparse: bool = False
) -> tuple[Array, ...]:
    """For each of the vectors `xi`, its coordinate at every point of the grid that they span.

    With `indexing="xy"` the first two axes are exchanged. With `sparse` the results only broadcast
    to the grid.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = tuple(
        reshape(x, [-1 if other == axis else 1 for other in range(len(xi))], copy=True)
        for x, axis in zip(xi, axes, strict=True)
    )
    return lines if sparse else broadcast_arrays(*lines)


def _matrices(m: ArrayLike) -> Array:
    """As in NumPy, a vector stands for the square matrix whose every row it is."""
    m = array_of(m)
    return broadcast_to(m, m.shape * 2) if m.shape is not None and m.ndim == 1 else m


def tril(m: ArrayLike, k: int = 0) -> Array:
    """The matrices `m`, with zeros more than `k` places above the main diagonal."""
    return apply("tril", _matrices(m), k)


def triu(m: ArrayLike, k: int = 0) -> Array:
    """The matrices `m`, with zeros fewer than `k` places above the main diagonal."""
    return apply("triu", _matrices(m), k)

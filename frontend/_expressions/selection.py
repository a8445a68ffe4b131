"""The operators whose results have a length that depends on data, on symbols and on tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad._expressions.lengths import length_of
from symgrad.eager.calls import apply, is_eager
from symgrad.eager.nodes import rest_on
from symgrad.eager.tensor import Tensor
from symgrad.ir.dtypes import DType
from symgrad.ir.op import Op, find_operator
from symgrad.ir.ops import data_lengths as ops
from symgrad.symbol import Symbol, value_of


def _tensor(data: Any) -> Any:
    """A symbol or a tensor, whichever an operator would make of `data`."""
    if isinstance(data, Symbol) or (isinstance(data, Tensor) and is_eager([data])):
        return data
    if isinstance(data, Tensor):
        return Symbol([value_of(data)])
    return apply(find_operator("constant"), (data,), {})


def length_from(counts: Any) -> Any:
    """The sum of some integers or bools, as a length. That of a tensor is read now."""
    if isinstance(counts, Tensor):
        return int(counts._read().sum())
    return length_of(value_of(apply(ops.data_length, (counts,), {})), 0)


def selected(op: Op, *operands: Any, mask: Any, name: str | None, called: str) -> Any:
    """Applies an operator to `operands`, a mask and the extent of what that marks."""
    if not is_eager([*operands, mask]):
        extent = apply(ops.data_length, (mask,), {}, called)
    else:
        extent = np.empty((length_from(mask), 0), bool)
    results = apply(op, (*operands, mask, extent), {"name": name}, called)
    rest_on(results[0] if isinstance(results, tuple) else results, [mask])
    return results


def _coordinates(data: Any, name: str | None, called: str) -> Any:
    is_mask = isinstance(data, Symbol) and value_of(data).type.dtype is DType.bool
    mask = data if is_mask else data != 0
    return selected(ops.marked_coordinates, mask=mask, name=name, called=called)


def coordinates_of(data: Any, name: str | None, called: str) -> tuple[Any, ...]:
    if (rank := data.ndim) == 0:
        raise TypeError(f"{called}: a scalar has no coordinates: reshape it to one axis")
    rows = _coordinates(data, name, called)
    return tuple(rows[axis] for axis in range(rank))


def nonzero(data: Any, *, name: str | None = None) -> tuple[Any, ...]:
    """The coordinates of the elements that are not zero, in row-major order.

    Args:
        data: A symbol or a tensor, with at least one axis.
        name: The name of the node.

    Returns:
        A tuple with an int64 vector for each axis, so `data[nonzero(data)]` gives those elements.

    Example:
        >>> sym.nonzero(sg.Tensor([0, 7, 0, 8]))
        (Tensor([1, 3], int64),)
    """
    return coordinates_of(_tensor(data), name, "nonzero")


def argwhere(data: Any, *, name: str | None = None) -> Any:
    """The int64 coordinates of the non-zero elements of `data`, as a row for each.

    PyTorch calls it `nonzero`. `name` names the node.
    """
    return _coordinates(_tensor(data), name, "argwhere").T


def flatnonzero(data: Any, *, name: str | None = None) -> Any:
    """The positions of the non-zero elements in the flattened `data`. `name` names the node."""
    return _coordinates(_tensor(data).reshape(-1), name, "flatnonzero")[0]


def unique(
    data: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    name: str | None = None,
) -> Any:
    """The distinct elements in ascending order. A gradient goes to the first occurrence.

    Args:
        data: A symbol or a tensor.
        return_index: Whether to add where each first occurs.
        return_inverse: Whether to add the positions that rebuild `data` from them.
        return_counts: Whether to add how often each occurs.
        axis: If given, the distinct slices along this axis are found instead.
        equal_nan: Whether all NaNs count as one element.
        name: The name of the node.

    Returns:
        The distinct elements. Each flag adds an int64 tensor, and makes the result a tuple.

    Example:
        >>> sym.unique(sg.Tensor([3, 1, 3]), return_counts=True)
        (Tensor([1, 3], int64), Tensor([1, 2], int64))
    """
    data, options = _tensor(data), {"axis": axis, "equal_nan": equal_nan}
    order, starts = apply(ops.sorted_runs, (data,), options, "unique")
    index, inverse, counts = selected(
        ops.run_summary, order, mask=starts, name=None, called="unique"
    )
    values = apply(find_operator("take"), (data, index), {"axis": axis, "name": name}, "unique")
    if return_inverse and axis is None:
        inverse = apply(find_operator("reshape_like"), (inverse, data), {}, "unique")
    flagged = (return_index, index), (return_inverse, inverse), (return_counts, counts)
    extras = [result for is_wanted, result in flagged if is_wanted]
    return (values, *extras) if extras else values


BUILDERS: dict[str, Callable[..., Any]] = {
    builder.__name__: builder for builder in (nonzero, argwhere, flatnonzero, unique)
}
"""What `sym` offers under these names."""

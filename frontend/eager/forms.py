"""The operators that take more, or do more, on tensors than on symbols."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.eager import calls
from symgrad.eager.cells import Cell, tick
from symgrad.eager.nodes import nodes_behind
from symgrad.eager.tensor import Tensor
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.ops import products, sampled_losses, taking


def dot(a: Any, b: Any, out: Any = None, *, name: str | None = None) -> Any:
    if out is not None and not calls.is_eager([a, b, out]):
        raise TypeError("dot takes out= on tensors alone")
    if out is not None and not calls.is_eager([a, b]):
        a = Tensor(a)
    result = calls.apply(products.dot, (a, b), {"name": name})
    return result if out is None else _into(out, result)


def bool_scatter(src: Any, mask: Any, dst: Any = None, *, name: str | None = None) -> Any:
    result = calls.apply(taking.bool_scatter, (src, mask, dst), {"name": name})
    if isinstance(result, Tensor) and isinstance(dst, Tensor):
        _overwrite(dst, result, "dst")
    return result


def negative_sampling_loss(
    data: Any,
    label: Any,
    weight: Any,
    samples: Any = None,
    ignore_index: int | None = -1,
    reduction: str = "sum",
    *,
    sampler: Callable[[tuple[int, int]], Any] | None = None,
    sample_size: int | None = None,
    name: str | None = None,
) -> Any:
    if sampler is not None or sample_size is not None:
        if not calls.is_eager([data, label, weight]):
            raise TypeError("a sampler runs in Python, so it serves tensors alone: pass samples")
        if samples is not None or sampler is None or sample_size is None:
            raise TypeError("pass either samples, or both sampler and sample_size")
        shape = len(label), operator.index(sample_size) + 1
        if (drawn := np.asarray(sampler(shape))).shape != shape:
            raise InputError(f"the sampler gave shape {drawn.shape} when asked for {shape}")
        samples = drawn[:, 1:]
    arguments = data, label, weight, samples, ignore_index, reduction
    return calls.apply(sampled_losses.negative_sampling_loss, arguments, {"name": name})


def _overwrite(destination: Tensor, result: Tensor, role: str) -> None:
    """Makes the value of a node's one output live in the storage of `destination`."""
    node, old = result._parent, destination._cell
    assert node is not None
    if destination._type != result._type:
        raise InputError(f"{role} is {destination._type}, but the result is {result._type}")
    if old.shape != destination._shape:
        raise InputError(f"{role} cannot be a reshaped view of another tensor")
    if old.value is None:
        old.value = old.zeros()
    cell = Cell(old.shape, old.dtype, old.place, old.value)
    old.is_fixed = True
    if result._cell.value is not None:
        cell.store(result._cell.value)
        old.written = tick()
        node._ran = tick()
    node._cells[0] = result._cell = cell


def _into(out: Any, result: Tensor) -> Tensor:
    """Makes `out` the output of the node that gave `result`, in the storage that it has now."""
    node = result._parent
    assert node is not None
    if type(out) is not Tensor:
        raise TypeError(f"out must be a plain tensor, not {type(out).__name__}")
    if any(x._cell is out._cell for producer in nodes_behind([result]) for x in producer._operands):
        raise GraphError("out cannot be a tensor that the result depends on")
    _overwrite(out, result, "out")
    if out._parent is not None:
        out._parent._handles[out._index] = None
    result._cell.persistent = out._cell.persistent
    out._cell, out._flag, out._parent, out._index = result._cell, result._flag, node, 0
    node._handles[0] = weakref.ref(out)
    return out


dot.__doc__ = products.dot.doc_for(
    dot,
    """On tensors, the result can be written in place.

    Args:
        out: A tensor that receives the result, and is returned.
    """,
)
bool_scatter.__doc__ = taking.bool_scatter.doc_for(
    bool_scatter, "On tensors, `dst` is overwritten, and shares its data with the result."
)
negative_sampling_loss.__doc__ = sampled_losses.negative_sampling_loss.doc_for(
    negative_sampling_loss,
    """On tensors, `sampler` and `sample_size` may stand for `samples`.

    Args:
        sampler: A function from the shape `(N, sample_size + 1)` to an array of words, of which
            the label replaces the first column.
        sample_size: The number of samples for each row.
    """,
)

BUILDERS: dict[str, Callable[..., Any]] = {
    builder.__name__: builder for builder in (dot, bool_scatter, negative_sampling_loss)
}
"""What `sym` offers under these names."""

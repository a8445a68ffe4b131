"""Data-parallel training over MPI: `mpiexec -n 2 python train.py`.

Each process is a rank, and joins the job as it imports this module. One alone is a job of one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from symgrad import sym
from symgrad._functions.arguments import as_array
from symgrad._parameters import forking
from symgrad.eager import calls
from symgrad.eager.tensor import Tensor, mark_written, value_storage
from symgrad.eager.weights import Weight
from symgrad.function import Function, as_function, compile, definition_of
from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.ops import collectives
from symgrad.ir.ops.collectives import BUCKET_BYTES
from symgrad.ir.streams import STREAM_SHAPE
from symgrad.ir.types import TensorType
from symgrad.optim.selection import named
from symgrad.params import locked
from symgrad.runtime import mpi
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, apply, is_group

__all__ = ["all_reduce", "average", "barrier", "rank", "size", "synchronize"]

_STREAM = TensorType(STREAM_SHAPE, DType.uint64)
_STREAM_SPACING = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio: its multiples stay far apart

mpi.job()  # now, because the others would wait for ever for a rank that fails before it has joined


def rank() -> int:
    """The number of this process, from 0 up to `size()`."""
    return mpi.job().rank


def size() -> int:
    """How many processes the job has."""
    return mpi.job().size


def barrier() -> None:
    """Waits until every rank has called it."""
    mpi.job().barrier()


def all_reduce(
    values: Any, op: Literal["sum", "mean"] = "sum", bucket_bytes: int = BUCKET_BYTES
) -> Any:
    """Sums or averages over all ranks. Every rank must call it.

    Args:
        values: A symbol, a tensor or an array, or a list of them.
        op: `"sum"` or `"mean"`.
        bucket_bytes: The values of a list travel together, in messages of up to this size.

    Returns:
        The result in the form of `values`, which is the same on every rank.
    """
    if op not in ("sum", "mean"):
        raise InputError(f"op is 'sum' or 'mean', not {op!r}")
    is_list = isinstance(values, list | tuple) or (isinstance(values, Symbol) and is_group(values))
    items = list(values) if is_list else [values]
    settings = {"mean": op == "mean", "bucket_bytes": bucket_bytes}
    if any(isinstance(item, Symbol | Tensor) for item in items):
        results = list(calls.apply(collectives.all_reduce, (items,), settings))
    else:
        results = _reduce_arrays(items, settings) if items else []
    return results if is_list else results[0]


def average(values: Any) -> Any:
    """The mean of `values` over all ranks, `all_reduce(values, "mean")`.

    As an optimiser's `transform`, it makes training data-parallel.
    """
    return all_reduce(values, "mean")


def _reduce_arrays(items: list[Any], settings: dict[str, Any]) -> list[Any]:
    arrays = [as_array("values", item) for item in items]
    if settings["mean"]:
        arrays = [x if as_dtype(x.dtype).is_float else x.astype(np.float64) for x in arrays]
    inputs = [sym.Variable(f"values{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
    totals = apply(collectives.all_reduce, (inputs,), settings)
    return [total[()] for total in compile(totals, inputs, target="numpy")(*arrays)]


def synchronize(model: Any, distinct_draws: bool = True) -> None:
    """Gives every rank the parameters of rank 0.

    Args:
        model: A compiled or jitted function, a model, or a list of tensors.
        distinct_draws: Whether the ranks then draw different random numbers: from a function's
            streams, or for a model from every stream without a `seed=`.
    """
    if isinstance(model := as_function(model), Function):
        definition, params = definition_of(model), model.params
        _check_alike({name: definition.parameters[name].type for name in params})
        for name in sorted(params):
            params[name] = _from_rank_0(params[name], distinct_draws and name in definition.updates)
        return
    tensors = named(model)
    storages = {name: value_storage(tensor) for name, tensor in tensors.items()}
    _check_alike({name: _type_of(storage) for name, storage in storages.items()})
    with locked(t._parameter for t in tensors.values() if isinstance(t, Weight)):
        for storage in dict.fromkeys(storages[name] for name in sorted(storages)):
            _from_rank_0(storage.host(writing=True), distinct_draws)
    mark_written(tensors.values())
    forking.become_rank(rank() if distinct_draws else 0)


def _type_of(storage: Storage) -> TensorType:
    return TensorType(storage.shape, as_dtype(storage.dtype))


def _check_alike(types: Mapping[str, TensorType]) -> None:
    """Raises on every rank unless all ranks have parameters of the same names and types."""
    first, *others = map(set, mpi.job().gather([f"{name}: {t}" for name, t in types.items()]))
    for number, theirs in enumerate(others, 1):
        if theirs != first:
            mine, yours = sorted(first - theirs), sorted(theirs - first)
            raise InputError(f"only rank 0 has {mine}, and only rank {number} has {yours}")
    if not types:
        raise InputError("there are no parameters yet: layers make theirs when first called")


def _from_rank_0(array: Array, may_be_stream: bool) -> Array:
    """Broadcasts rank 0's array in place.

    A random stream is then offset by a fixed distance for each rank, so that the state which rank 0
    saves can resume them all.
    """
    mpi.job().broadcast(array)
    if may_be_stream and TensorType(array.shape, as_dtype(array.dtype)) == _STREAM:
        array[1] = (int(array[1]) + rank() * _STREAM_SPACING) % 2**64
    return array

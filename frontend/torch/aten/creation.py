"""Filled and counted tensors."""

from typing import Any

import numpy as np

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Result, Scalar, in_dtype, rule


def filled(value: Scalar, result: Result) -> Symbol:
    if type(value) in (int, float) and (value in (0, 1) or "float" in result.dtype):
        return sym.full(result.shape, value, result.dtype)
    return stretched(in_dtype(value, result.dtype), result)


def stretched(x: Symbol, result: Result) -> Symbol:
    return sym.broadcast_to(x, result.shape) if result.sizes else x


@rule(
    "empty.memory_format empty_like empty_permuted empty_strided new_empty new_empty_strided"
    " new_zeros zeros zeros_like _efficientzerotensor",
    takes_complex=True,
)
def _(*_: Any, result: Result) -> Symbol:
    return filled(0, result)


@rule("new_ones ones ones_like", takes_complex=True)
def _(*_: Any, result: Result) -> Symbol:
    return filled(1, result)


@rule("fill.Scalar fill.Tensor full full_like new_full scalar_tensor", takes_complex=True)
def _(*arguments: Any, result: Result) -> Symbol:
    return filled(arguments[-1], result)


@rule("arange")
def _(end: Scalar, *, result: Result) -> Symbol:
    return sym.arange(*result.shape)


@rule("arange.start_step")
def _(start: Scalar, end: Scalar, step: Scalar, *, result: Result) -> Any:
    counted_in = "float64" if "float" in result.dtype else "int64"
    start, step, counter = (
        in_dtype(x, counted_in) for x in (start, step, sym.arange(*result.shape))
    )
    return start + step * counter


@rule("tril_indices")
def _(rows: int, columns: int, offset: int) -> Symbol:
    return sym.constant(np.stack(np.tril_indices(rows, offset, columns)))


@rule("triu_indices")
def _(rows: int, columns: int, offset: int) -> Symbol:
    return sym.constant(np.stack(np.triu_indices(rows, offset, columns)))

"""Keeps second derivatives from being silently wrong where eigenvalues or singular values repeat.

The Hessian of a function of the values has a term `(g[i] - g[j]) / (values[i] - values[j])` for
each pair, where `g` is its gradient by them. At a tie that is 0 / 0, with a limit that only the
function knows. The vectors' gradient makes it NaN, except where `g` is 0, since `chain` takes a
zero for a value that is unused. The operator here covers that case.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from symgrad.ir.dtype_rules import floats
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import block_grad, cast, zeros_like
from symgrad.ir.ops.factorisations import transposed
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.reductions import reduce_max, reduce_sum
from symgrad.ir.shape_rules import same_shape

_ROUNDINGS = 16  # of the largest value: about as far as a factorisation moves equal values apart


def are_tied(values: Value) -> Value:
    """For a row of values, which pairs are equal up to rounding. Each is tied with itself."""
    values = block_grad(values)
    epsilon = float(np.finfo(values.dtype.real.widened.numpy).eps)
    largest = reduce_max(abs(values), [values.ndim - 1])
    return abs(values - transposed(values)) <= largest * (_ROUNDINGS * epsilon)


def is_repeated(values: Value, counts_zero: bool = False) -> Value:
    """Which of a row of values are tied with another, or with `counts_zero` are 0."""
    ties = reduce_sum(cast(are_tied(values), values.dtype.real), [values.ndim - 2])
    return (ties > 1) | equal(values, 0) if counts_zero else ties > 1


def _pullback(node: Node, given: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    g, (_, values, nans) = given[0], node.inputs
    if node.attrs["is_tangent"]:
        found = {0: g, 1: g * nans}
    elif 1 in wrt:  # a NaN goes no further for a value that the function does not use
        found = {0: g + nans}
    else:  # the gradient is being transposed into a first derivative, which is finite
        found = {0: at_ties(g, values, nans, is_tangent=True)}
    return {at: x for at, x in found.items() if at in wrt}


@composition(same_shape, floats, pullback=_pullback, public=False, takes_complex=True)
def at_ties(data: Value, values: Value, nans: Value, *, is_tangent: bool = False) -> Value:
    """`data`, a cotangent or a tangent of `values`, whose own derivative is NaN where `nans` is."""
    return data


def guarded(data: Value, values: Value, is_tied: Value, is_tangent: bool = False) -> Value:
    nans = where(is_tied, math.nan, zeros_like(block_grad(values)))
    return at_ties(data, values, nans, is_tangent=is_tangent)

"""Scheduling barriers, which keep a recomputation after, and distinct from, the original."""

import numpy as np

from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.primitives import Primitive, View
from symgrad.ir.shape_rules import tie_shapes


def _shape(t: Typing) -> None:
    t.out.unify_shape(())


def _dtype(t: Typing) -> None:
    t.out.unify_dtype(DType.bool)


@Primitive(_shape, _dtype, gradient=[None], public=False, takes_complex=True).define
def milestone(*reached: Array) -> Array:
    """An ordering token: true once all its inputs have been computed. It reads none of them."""
    return np.array(True)


@View(
    lambda t: tie_shapes(t["data"], t.out),
    same_dtype,
    restride=lambda layout, node: layout,
    gradient=[lambda g, out, data, after: g, None],
    public=False,
    takes_complex=True,
).define
def barrier(data: Array, after: Array) -> Array:
    """`data`, for use only after a milestone. Nothing is merged or fused across it."""
    return data

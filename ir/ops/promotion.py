"""NumPy 2's type promotion, for operands whose dtypes are known now or only in a call."""

import functools
from typing import Any, Literal, TypeAlias

import numpy as np

from symgrad.ir.constraints import Typing
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import full
from symgrad.ir.types import TensorType

Least: TypeAlias = Literal["any", "numbers", "floats", "float64"]
"""What a function computes in, at the least.

With "numbers", bools become int8. With "floats", integers and bools become the narrowest float that
holds them, as in NumPy's `sin`. With "float64" they become that, as in its `mean`.
"""

_PYTHON_NUMBERS = {"b": False, "i": 0, "u": 0, "f": 0.0, "c": 0j}


@functools.cache
def promoted_dtype(strong: frozenset[DType], weak: frozenset[DType], least: Least = "any") -> DType:
    """The dtype that operands are converted to. Beside a strong one, a weak one is just a kind."""
    if not strong:
        strong, weak = weak, frozenset()
    if DType.bfloat16 in strong:  # which NumPy lacks, and which promotes as float16 does
        alike = DType.float32 if DType.float16 in strong else DType.float16
        dtype = promoted_dtype(strong - {DType.bfloat16} | {alike}, weak, least)
        return DType.bfloat16 if dtype.is_half else dtype
    numbers = (_PYTHON_NUMBERS["f" if x.is_half else x.numpy.kind] for x in weak)
    found: np.dtype[Any] = np.result_type(*(x.numpy for x in strong), *numbers)
    if found.kind in "biu" and least != "any":
        floor = {"numbers": np.int8, "floats": np.float16, "float64": np.float64}[least]
        found = found if least == "numbers" and found.kind != "b" else np.result_type(found, floor)
    return as_dtype(found)


def _common_dtype(t: Typing) -> None:
    strong = [slot for slot in t.inputs if slot.literal is None]
    if t.out.dtype and t.out.dtype.is_float:  # a consumer has decided, such as a layer's weight
        # A complex result says nothing of its operands, which may be real.
        for slot in strong if not t.out.dtype.is_complex else ():
            slot.unify_dtype(slot.dtype or t.out.dtype)
    if all(slot.dtype for slot in strong):
        weak = (as_dtype(slot.literal.dtype) for slot in t.inputs if slot.literal is not None)
        known = frozenset(slot.dtype for slot in strong if slot.dtype)
        t.out.unify_dtype(promoted_dtype(known, frozenset(weak), t.attrs["least"]))


@composition(
    lambda t: t.out.unify_shape(()),
    _common_dtype,
    gradient=[None],
    public=False,
    takes_complex=True,
)
def common_dtype(*operands: Value, least: Least = "any", result: TensorType) -> Value:
    """A zero of the dtype that NumPy would promote the operands to, for `cast_like` to follow."""
    return full((), 0, result.dtype)

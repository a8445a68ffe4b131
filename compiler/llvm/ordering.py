"""The order in which elements are sorted."""

import numpy as np

from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dtypes import DType


def sort_key(bits: Reg, dtype: DType) -> Reg:
    """Maps an element's bits, in a signed integer, to an unsigned key with the same order."""
    sign_bit = 1 << (dtype.bits - 1)
    if dtype.is_float:
        infinity = int(np.array(np.inf, dtype.numpy).view(bits.dtype.numpy))
        magnitude, sign = bits & (sign_bit - 1), bits >> (dtype.bits - 1)
        bits = (magnitude > infinity).select(sign_bit - 1, (magnitude ^ sign) - sign)
    if dtype.is_float or dtype.is_signed:
        bits ^= sign_bit
    return bits.to(DType[f"uint{dtype.bits}"])

"""Rounds to bfloat16 once. Before 0.7, ml_dtypes goes through float32, and so rounds twice."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad.ir.dtypes import DType


def safe_to_round(values: Any, dtype: DType | None) -> Any:
    """Prepares `values` for a cast to `dtype`. For bfloat16, it rounds them to odd in float32."""
    if dtype is not DType.bfloat16 or np.can_cast((array := np.asarray(values)).dtype, np.float32):
        return values
    # Rounding to odd keeps, in the last bit, whether any later one was set.
    if array.dtype.kind in "iu" and array.itemsize == 8:
        sticky = np.where(array & 0x7FF, (array >> 11 | 1) << 11, array)
        array = np.where(abs(array.astype(np.float64)) < 2**53, array, sticky)
    wide = array.astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        near = wide.astype(np.float32)
        truncated = near.view(np.uint32) - (abs(near) > abs(wide))
        return np.asarray(truncated | (near != wide)).view(np.float32)

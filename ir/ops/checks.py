"""Failing while a function runs."""

from typing import Annotated

import numpy as np

from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.primitives import Failure, elementwise


def _checked_dtype(t: Typing) -> None:
    same_dtype(t)
    t["holds"].wanted = DType.bool


@elementwise(
    _checked_dtype,
    failure=Failure(ValueError, "{reason}"),
    gradient=[lambda g, out, data, holds, reason: g, None],
    public=False,
    takes_complex=True,
)
def checked(data: Array, holds: Array, reason: Annotated[str, str]) -> Array:
    """`data`, or a `ValueError` from the call unless `holds` everywhere."""
    data, holds = np.broadcast_arrays(data, holds)
    if not holds.all():
        raise ValueError
    return data

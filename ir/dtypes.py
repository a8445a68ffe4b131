"""Element types."""

from __future__ import annotations

import enum
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]


class DType(enum.Enum):
    """An element type. Its value is its NNVM code."""

    float32 = 0
    float64 = 1
    uint8 = 3
    int32 = 4
    int8 = 5
    int64 = 6
    int16 = 7
    uint16 = 8
    uint32 = 9
    uint64 = 10
    bool = 11

    def __init__(self, code: int) -> None:
        self.numpy: np.dtype[Any] = np.dtype(self._name_)
        self.itemsize = self.numpy.itemsize
        self.bits = 8 * self.itemsize
        self.is_float = self.numpy.kind == "f"
        self.is_signed = self.numpy.kind == "i"
        self.is_integer = self.numpy.kind in "iu"

    def __str__(self) -> str:
        return self._name_

    __repr__ = __str__
    __hash__ = object.__hash__

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value, infinities included."""
        if self.is_float:
            return -np.inf, np.inf
        if self.is_integer:
            return np.iinfo(self.numpy).min, np.iinfo(self.numpy).max
        return False, True


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType}


def as_dtype(spec: Any) -> DType:
    """The dtype that a name, a NumPy dtype or an NNVM code stands for."""
    if isinstance(spec, DType):
        return spec
    try:
        if isinstance(spec, int) and not isinstance(spec, bool):
            return DType(spec)
        if spec is not None:
            return _BY_NUMPY[np.dtype(spec).newbyteorder("=")]
    except (KeyError, TypeError, ValueError, SyntaxError):
        pass
    raise ValueError(f"{spec!r} is not a supported dtype; use one of {', '.join(map(str, DType))}")

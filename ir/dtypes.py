"""Element types."""

from __future__ import annotations

import enum
import functools
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]


class DType(enum.Enum):
    """An element type. Its value is its NNVM code, or from bfloat16 on the next free one.

    Complex numbers count as floats: they round, and they have gradients.
    """

    float32 = 0
    float64 = 1
    float16 = 2
    uint8 = 3
    int32 = 4
    int8 = 5
    int64 = 6
    int16 = 7
    uint16 = 8
    uint32 = 9
    uint64 = 10
    bool = 11
    bfloat16 = 12
    complex64 = 13
    complex128 = 14

    def __init__(self, code: int) -> None:
        alike = np.dtype(self._name_.replace("bfloat", "float"))
        self.itemsize = alike.itemsize
        self.bits = 8 * self.itemsize
        self.is_float = alike.kind in "fc"
        self.is_complex = alike.kind == "c"
        self.is_half = self.is_float and self.bits == 16
        self.is_signed = alike.kind == "i"
        self.is_integer = alike.kind in "iu"

    def __str__(self) -> str:
        return self._name_

    __repr__ = __str__
    __hash__ = object.__hash__

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is not DType.bfloat16:
            return np.dtype(self._name_)
        import ml_dtypes  # late, as it takes most of a second

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype

    @property
    def widened(self) -> DType:
        """The dtype that operators compute in."""
        return DType.float32 if self.is_half else self

    @functools.cached_property
    def real(self) -> DType:
        """The dtype of a complex number's parts. Any other dtype is its own."""
        return DType[f"float{self.bits // 2}"] if self.is_complex else self

    @functools.cached_property
    def complex(self) -> DType:
        """For a float, the narrowest complex dtype that holds it."""
        return DType.complex128 if self.real is DType.float64 else DType.complex64

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value, infinities included."""
        if self.is_float:
            return -np.inf, np.inf
        if self.is_integer:
            return np.iinfo(self.numpy).min, np.iinfo(self.numpy).max
        return False, True


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType if dtype is not DType.bfloat16}


def as_dtype(spec: Any) -> DType:
    """The dtype that a name, a NumPy dtype or an NNVM code stands for."""
    if isinstance(spec, DType):
        return spec
    try:
        if isinstance(spec, int) and not isinstance(spec, bool):
            return DType(spec)
        if isinstance(spec, str) and spec in DType.__members__:
            return DType[spec]
        if spec is not None:
            dtype = np.dtype(spec).newbyteorder("=")
            return DType.bfloat16 if _is_bfloat16(dtype) else _BY_NUMPY[dtype]
    except (KeyError, TypeError, ValueError, SyntaxError):
        pass
    raise ValueError(f"{spec!r} is not a supported dtype; use one of {', '.join(map(str, DType))}")


def _is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


def kind_of(array: Array) -> str:
    """NumPy's letter for the kind of an array's elements, with bfloat16 among the floats."""
    return "f" if _is_bfloat16(array.dtype) else array.dtype.kind


def as_pairs(array: Array) -> Array:
    """Complex numbers as real ones with a last axis of 2, in a view. Others stay as they are."""
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


def from_pairs(array: Array, dtype: DType) -> Array:
    """The inverse of `as_pairs`, for an array that had `dtype`."""
    return np.ascontiguousarray(array).view(dtype.numpy)[..., 0] if dtype.is_complex else array


def widened_array(array: Array) -> Array:
    """16-bit floats as float32, and anything else as it is."""
    if array.itemsize != 2 or kind_of(array) != "f":
        return array
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return array.astype(np.float32)

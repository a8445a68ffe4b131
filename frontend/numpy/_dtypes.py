"""Dtypes, constants, and the questions that can be asked of them and of the namespace."""

from __future__ import annotations

import builtins
import importlib
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import (
    bool,
    bool_,
    complex64,
    complex128,
    e,
    euler_gamma,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

from symgrad._expressions.expression import Expression
from symgrad._expressions.lengths import Length
from symgrad.eager import modes
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.ops.promotion import promoted_dtype
from symgrad.ir.types import MAX_RANK
from symgrad.numpy._core import ArrayLike, DTypeLike, known_dtype, result_dtype

__all__ = [
    "bool",
    "bool_",
    "can_cast",
    "complex64",
    "complex128",
    "e",
    "euler_gamma",
    "finfo",
    "float16",
    "float32",
    "float64",
    "iinfo",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "isdtype",
    "nan",
    "newaxis",
    "pi",
    "result_type",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype(spec: Any) -> DType:
    if isinstance(spec, Expression):
        return known_dtype(spec)
    return as_dtype(spec.dtype if isinstance(spec, np.ndarray | np.generic) else spec)


def result_type(*arrays_and_dtypes: ArrayLike | DTypeLike) -> np.dtype[Any]:
    """The dtype that `arrays_and_dtypes` promote to. A Python number adds only its kind."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one array or dtype")
    dtypes, operands = [], []
    for x in arrays_and_dtypes:
        if isinstance(x, str | type | np.dtype) and not isinstance(x, Length):
            dtypes.append(as_dtype(x))
        else:
            operands.append(x)
    return result_dtype(operands, dtypes).numpy


def can_cast(from_: ArrayLike | DTypeLike, to: DTypeLike) -> builtins.bool:
    """Whether the dtype `from_`, or an array's, promotes to `to`."""
    return promoted_dtype(frozenset([_dtype(from_), as_dtype(to)]), frozenset()) is as_dtype(to)


def isdtype(dtype: DTypeLike, kind: Any) -> builtins.bool:
    """Whether `dtype` is of a `kind`: a dtype, a name such as `"integral"`, or a tuple of them."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    own = as_dtype(dtype)
    if isinstance(kind, str) and kind in _KINDS:
        return ("f" if own.is_half else own.numpy.kind) in _KINDS[kind]
    if isinstance(kind, str) and kind not in DType.__members__:
        raise ValueError(
            f"a kind is a dtype or one of {', '.join(map(repr, _KINDS))}, not {kind!r}"
        )
    return own is as_dtype(kind)


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a float dtype, as Python numbers."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float
    resolution: float
    dtype: np.dtype[Any]


def finfo(dtype: ArrayLike | DTypeLike) -> FloatInfo:
    """The limits of a float `dtype`, or of an array's. For a complex one, those of its parts."""
    own = _dtype(dtype)
    library = importlib.import_module("ml_dtypes") if own is DType.bfloat16 else np
    info = library.finfo(own.numpy)
    names = "eps", "max", "min", "smallest_normal", "smallest_subnormal", "tiny", "resolution"
    limits = {name: float(getattr(info, name)) for name in names}
    return FloatInfo(bits=info.bits, dtype=info.dtype, **limits)


def iinfo(dtype: ArrayLike | DTypeLike) -> np.iinfo[Any]:
    """The `bits`, `min` and `max` of an integer `dtype`, or of an array's."""
    return np.iinfo(_dtype(dtype).numpy)


class NamespaceInfo:
    """What `symgrad.numpy` can do, and on which devices and dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """The standard's optional features, by name."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        """The name of the device on which new tensors are made."""
        return "cpu" if (place := modes.chosen_place()) is None else place.name

    def devices(self) -> tuple[str, ...]:
        """The names of the CPU, of the GPUs that can be used, and of the default device."""
        found = ["cpu"]
        for index in itertools.count():
            try:
                modes.place_called(f"cuda:{index}")
            except InputError:
                break
            found.append(f"cuda:{index}")
        return (*dict.fromkeys([*found, self.default_device()]),)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, Any]:
        """The dtype of new arrays of each kind, which is the same on every `device`."""
        modes.place_called(device or "cpu")
        return {
            "real floating": float64,
            "complex floating": complex128,
            "integral": int64,
            "indexing": int64,
        }

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, Any]:
        """The standard's dtypes of a `kind`, as for `isdtype`, by name. Each `device` has all."""
        modes.place_called(device or "cpu")
        found = {dtype.name: dtype.numpy.type for dtype in DType if not dtype.is_half}
        return {name: x for name, x in found.items() if kind is None or isdtype(x, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The object that tells the namespace's capabilities, devices and dtypes."""
    return NamespaceInfo()

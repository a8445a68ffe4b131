"""Shapes and tensor types, either of which may be partly unknown."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.names import quoted
from symgrad.ir.sizes import Size, as_int, is_symbolic

if TYPE_CHECKING:
    from typing_extensions import TypeIs

Dim: TypeAlias = int | str | None
"""A length, which may be a `Size`; or the name of an unknown length; or just unknown."""
Shape: TypeAlias = tuple[Dim, ...]
Ints: TypeAlias = tuple[int, ...]

MAX_RANK = 32
MAX_ELEMENTS = 1 << 48  # more than any address space holds, and far from overflowing an offset


class TensorType(NamedTuple):
    shape: Shape | None = None
    dtype: DType | None = None

    @property
    def is_complete(self) -> bool:
        return self.dtype is not None and is_static(self.shape)

    def __str__(self) -> str:
        dims = "..." if self.shape is None else ", ".join(map(_dim_text, self.shape))
        return f"{self.dtype or '?'}[{dims}]"


def _dim_text(dim: Dim) -> str:
    return "?" if dim is None else quoted(dim) if isinstance(dim, str) else str(dim)


def is_known(dim: object) -> TypeIs[int]:
    """Whether a length is a number or a `Size`, so that a rule can compute with it."""
    return type(dim) is int or type(dim) is Size


def is_static(shape: Shape | None) -> bool:
    return shape is not None and all(map(is_known, shape))


def product(dims: Iterable[Dim]) -> Dim:
    """The number of elements that `dims` span, as far as it is known."""
    factors = [dim for dim in dims if dim != 1]
    if all(map(is_known, factors)):
        return math.prod(cast(list[int], factors))
    return factors[0] if len(factors) == 1 else None


def total(dims: Iterable[Dim]) -> Dim:
    """The sum of `dims`, as far as it is known."""
    terms = [dim for dim in dims if is_symbolic(dim) or dim != 0]  # no guard on a width
    if all(map(is_known, terms)):
        return sum(cast(list[int], terms))
    return terms[0] if len(terms) == 1 else None


def _as_dim(dim: Any) -> Dim:
    """The entries of `Symbol.shape` equal a name or `None`, and leave only that."""
    if isinstance(dim, str):
        return str(dim)
    return None if not is_known(dim) and dim in (None,) else as_int(dim)


def as_shape(spec: Any) -> Shape:
    """The shape that a user wrote. A bare length means one axis."""
    dims = spec if isinstance(spec, Iterable) and not isinstance(spec, str) else [spec]
    try:
        shape = tuple(map(_as_dim, dims))
    except TypeError:
        raise ValueError(f"{spec!r} is not a shape: use whole numbers, names or None") from None
    if any(is_known(dim) and dim < 0 for dim in shape):
        raise ValueError(f"{spec!r} has a negative length: use a name or None for an unknown one")
    return shape


def as_type(shape: Any, dtype: Any) -> TensorType:
    """Only `None` means unknown."""
    return TensorType(
        None if shape is None else as_shape(shape), None if dtype is None else as_dtype(dtype)
    )

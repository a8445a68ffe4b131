"""The methods and attributes of NumPy's arrays, as calls of `symgrad.numpy`."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from symgrad._suggestions import explain_methods
from symgrad.ir.dtypes import DType
from symgrad.ir.infix import Operators

if TYPE_CHECKING:
    from symgrad.numpy._items import Indexer

Axes: TypeAlias = int | Sequence[int] | None

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


@functools.cache
def namespace(module: str = "") -> ModuleType:
    """`symgrad.numpy` or one of its modules. It is built on these classes, so it is loaded late."""
    return importlib.import_module(f"symgrad.numpy.{module}".rstrip("."))


class DTypeName(str):
    """The name of a dtype, which also equals NumPy's dtype and scalar type, and acts as they do."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, np.dtype | type):
            try:
                return bool(DType[self].numpy == other)
            except TypeError:  # an abstract type, such as np.floating
                return False
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    @property
    def name(self) -> str:
        return str(self)

    @property
    def kind(self) -> str:
        return "f" if DType[self].is_half else DType[self].numpy.kind

    @property
    def itemsize(self) -> int:
        return DType[self].itemsize

    @property
    def type(self) -> Any:
        return DType[self].numpy.type


@functools.cache
def name_of(dtype: DType) -> DTypeName:
    return DTypeName(dtype.name)


def with_rules_of(source: ArrayMethods | None, result: Any) -> Any:
    """Has a new result of `symgrad.numpy` follow NumPy only if `source` does."""
    if source is None or not source._follows_numpy:
        for part in result if isinstance(result, tuple | list) else (result,):
            if hasattr(part, "_follows_numpy"):
                part._follows_numpy = False
    return result


@explain_methods
class ArrayMethods(Operators):
    """Each method is the function of its name in `symgrad.numpy`."""

    __slots__ = ("_link", "_views")  # which numpy/_views.py sets, on a view and on its base

    _follows_numpy: bool
    """Whether Python's operators promote as NumPy's do, as on all results of `symgrad.numpy`."""

    def _method(self, function: str, *args: Any, **kwargs: Any) -> Self:
        result: Self = with_rules_of(self, getattr(namespace(), function)(self, *args, **kwargs))
        return result

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(
                f"api_version is one of {', '.join(API_VERSIONS)}, not {api_version!r}"
            )
        return namespace()

    @property
    def at(self) -> Indexer:
        """Updated copies: `x.at[key].set(v)`, and likewise `add`, `multiply`, `min` and `max`."""
        indexer: Indexer = namespace("_items").Indexer(self)
        return indexer

    @property
    def mT(self) -> Self:
        """The last two axes exchanged."""
        return self._method("matrix_transpose")

    @property
    def real(self) -> Self:
        """The real parts."""
        return self._method("real")

    @real.setter
    def real(self, values: Any) -> None:
        self.real[...] = values  # type: ignore[index]

    @property
    def imag(self) -> Self:
        """The imaginary parts."""
        return self._method("imag")

    @imag.setter
    def imag(self, values: Any) -> None:
        if not namespace().iscomplexobj(self):
            raise TypeError("a real array has no imaginary parts to set")
        self.imag[...] = values  # type: ignore[index]

    def conj(self) -> Self:
        """The complex conjugates."""
        return self._method("conj")

    conjugate = conj

    def astype(self, dtype: Any, *, copy: bool = True) -> Self:
        """The elements converted to `dtype`. Without `copy`, this very array if it has that."""
        return self._method("astype", dtype, copy=copy)

    def copy(self) -> Self:
        """A new array of the same elements, through which gradients pass."""
        return self._method("copy")

    def to_device(self, device: str | None, /, *, stream: None = None) -> Self:
        """A copy on `device`, through which gradients pass. `stream` must be `None`."""
        if stream is not None:
            raise ValueError("to_device takes no stream")
        return self._method("asarray", device=device)

    def ravel(self) -> Self:
        """The elements as a vector, in row-major order."""
        return self._method("ravel")

    def flatten(self) -> Self:
        """As `ravel`, but a copy. `sym.flatten` keeps the first axis instead."""
        return self.ravel().copy()

    def transpose(self, *axes: Any) -> Self:
        """The axes in the order `axes`, given whole or one by one, and by default reversed."""
        return self._method("transpose", axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """`axis1` and `axis2` exchanged."""
        return self._method("swapaxes", axis1, axis2)

    def squeeze(self, axis: Axes = None) -> Self:
        """The array without the unit axes in `axis`, by default all of them."""
        return self._method("squeeze", axis)

    def repeat(self, repeats: Any, axis: int | None = None) -> Self:
        """Each slice along `axis`, or each element, `repeats` times."""
        return self._method("repeat", repeats, axis)

    def take(self, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Self:
        """The slices at `indices` along `axis`. `mode` may clip or wrap those out of range."""
        return self._method("take", indices, axis, mode=mode)

    def clip(self, min: Any = None, max: Any = None) -> Self:
        """The elements, held between `min` and `max`."""
        return self._method("clip", min, max)

    def round(self, decimals: int = 0) -> Self:
        """The elements rounded to `decimals` places, with halves going to the even neighbour."""
        return self._method("round", decimals)

    __round__ = round

    def __divmod__(self, other: Any) -> tuple[Self, Self]:
        return self // other, self % other

    def dot(self, b: Any) -> Self:
        """NumPy's `dot` with `b`."""
        return self._method("dot", b)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Self:
        """The diagonal of `axis1` and `axis2`, `offset` places above the main one."""
        return self._method("diagonal", offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Self:
        """The sum of the diagonal of `axis1` and `axis2`, `offset` places above the main one."""
        return self._method("trace", offset, axis1, axis2)

    def sum(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Self:
        """The sum over `axis`, computed in `dtype`. With `keepdims` those axes stay."""
        return self._method("sum", axis, dtype, keepdims=keepdims)

    def prod(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Self:
        """The product over `axis`, computed in `dtype`. With `keepdims` those axes stay."""
        return self._method("prod", axis, dtype, keepdims=keepdims)

    def mean(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Self:
        """The mean over `axis`, computed in `dtype`. With `keepdims` those axes stay."""
        return self._method("mean", axis, dtype, keepdims=keepdims)

    def var(
        self, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
    ) -> Self:
        """The variance over `axis` in `dtype`, divided by `n - ddof`. `keepdims` keeps the axes."""
        return self._method("var", axis, dtype, ddof=ddof, keepdims=keepdims)

    def std(
        self, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
    ) -> Self:
        """The square root of `var`, with its `axis`, `dtype`, `ddof` and `keepdims`."""
        return self._method("std", axis, dtype, ddof=ddof, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """The greatest element over `axis`. With `keepdims` those axes stay."""
        return self._method("max", axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """The least element over `axis`. With `keepdims` those axes stay."""
        return self._method("min", axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        """The position of the first greatest element along `axis`, which `keepdims` keeps."""
        return self._method("argmax", axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        """The position of the first least element along `axis`, which `keepdims` keeps."""
        return self._method("argmin", axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Whether any element over `axis` is non-zero. With `keepdims` those axes stay."""
        return self._method("any", axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Whether every element over `axis` is non-zero. With `keepdims` those axes stay."""
        return self._method("all", axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: Any = None) -> Self:
        """The running sum along `axis`, or over all elements, computed in `dtype`."""
        return self._method("cumsum", axis, dtype)

    def cumprod(self, axis: int | None = None, dtype: Any = None) -> Self:
        """The running product along `axis`, or over all elements, computed in `dtype`."""
        return self._method("cumprod", axis, dtype)

    def argsort(self, axis: int | None = -1) -> Self:
        """The positions that sort `axis` into ascending order."""
        return self._method("argsort", axis)

    def nonzero(self) -> tuple[Self, ...]:
        """The coordinates of the non-zero elements, as a vector for each axis."""
        return tuple(with_rules_of(self, namespace().nonzero(self)))

"""How type checkers tell whether a call gives a symbol or a tensor.

Each operand that decides this binds a type variable through a property that only checkers see. If
no operand does, the variable takes its default. Overloads would say the same at thrice the length,
and `vmap(sym.relu)` would keep only the first of them.
"""

from collections.abc import Sequence
from typing import Any, ParamSpec, Protocol, TypeAlias, overload

import numpy as np
from typing_extensions import TypeVar

from symgrad._expressions.expression import Expression
from symgrad._expressions.lengths import Length
from symgrad.eager.tensor import Tensor
from symgrad.ir.dtypes import DType
from symgrad.symbol import Symbol

_Kind_co = TypeVar("_Kind_co", bound=Expression, covariant=True)

class _OfKind(Protocol[_Kind_co]):
    @property
    def _kind(self) -> _Kind_co: ...

class _Prevailing(Protocol[_Kind_co]):
    @property
    def _prevailing_kind(self) -> _Kind_co: ...

class _ForeignArray(Protocol):
    def __array__(self) -> object: ...

class _Sparse(Protocol):
    def tocoo(self) -> object: ...

_Plain: TypeAlias = complex | Length | _ForeignArray | _Sparse

Kind = TypeVar("Kind", bound=Expression, default=Tensor)
Operand: TypeAlias = _Prevailing[Kind] | Tensor | _Plain | Sequence[Operand[Kind]]
"""`Kind` is `Symbol` if any such argument is one, and else `Tensor`."""

Same = TypeVar("Same", bound=Expression, default=Symbol)
Input: TypeAlias = _OfKind[Same] | _Plain | Sequence[Input[Same]]
"""An operator's only input. `Same` is `Tensor` for a tensor, and else `Symbol`."""

DTypeLike: TypeAlias = str | int | type | np.dtype[Any] | DType

_Arguments = ParamSpec("_Arguments")
_Result_co = TypeVar("_Result_co", covariant=True)

class Transformed(Protocol[_Arguments, _Result_co]):
    """What `vmap` makes of a function. It also takes arrays where that takes symbols."""

    @overload
    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result_co: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

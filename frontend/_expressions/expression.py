"""Python's operators and protocols, defined once so that symbols and tensors cannot differ."""

from __future__ import annotations

import math
import numbers
import operator as ops
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from symgrad._expressions.methods import ArrayMethods, DTypeName, namespace
from symgrad._expressions.scipy_operands import is_sparse, multiplies_as_a_matrix
from symgrad._suggestions import explain_members

Lengths: TypeAlias = tuple[int | Any, ...] | Any
"""A shape. `Any` stands for an open length and for `None`, which users then need not rule out."""

BUILDERS: dict[str, Callable[..., Any]] = {}
"""The functions of `sym`, by name. `sym` registers them, and `x[key]` dispatches through this."""


def _in_place(operator: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._updated(operator(self, other))


@explain_members("Array")
class Expression(ArrayMethods):
    """The base of `Symbol` and `Tensor`. As `sg.Array`, it annotates code that takes either.

    Where the answer needs elements or lengths that a symbol does not have yet, it is a `TypeError`.
    """

    __slots__ = ()

    if TYPE_CHECKING:  # what both kinds have, each in its own way
        data: Any
        grad: Any
        need_grad: bool

        @property
        def dtype(self) -> DTypeName | Any: ...
        @property
        def device(self) -> str | None: ...
        def reshape(self, *shape: Any) -> Self: ...
        def backward(self, grad: Any = 1, clear_buffer: bool = False) -> None: ...
        def zero_grad(self) -> None: ...
        def unlinked(self, need_grad: bool | None = None) -> Self: ...
        def to(self, device: str) -> Self: ...
        def item(self) -> Any: ...
        def tolist(self) -> Any: ...
        def __float__(self) -> float: ...
        def __int__(self) -> int: ...

        # NumPy's stubs take a buffer in `np.sum(x)`, but unlike what has an `__array__`, they leave
        # `array * x` to us. So both kinds hide that method, and claim this one.
        def __buffer__(self, flags: int, /) -> memoryview: ...

        # _typing.pyi infers the kind of a result from these.
        @property
        def _kind(self) -> Self: ...
        @property
        def _prevailing_kind(self) -> Self: ...

    def _apply(self, operator: str, *operands: Any) -> Self:
        """One of Python's operators, by NumPy's rules if either operand follows them."""
        if self._follows_numpy or getattr(operands[-1], "_follows_numpy", False):
            result: Self = namespace("_operators").FUNCTIONS[operator](*operands)
            return result
        return self._call(operator, *operands)

    def _call(self, operator: str, *operands: Any) -> Self:
        """An operator, as `sym` applies it."""
        raise NotImplementedError

    @property
    def shape(self) -> Lengths:
        """The length of each axis, as far as it is known."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        """The number of axes. It is a `TypeError` while a symbol's is unknown."""
        if (shape := self.shape) is None:
            raise TypeError("this symbol's number of axes is unknown: declare its inputs' shapes")
        return len(shape)

    @property
    def size(self) -> int:
        """The number of elements. It is a `TypeError` while a symbol's shape is unknown."""
        if (shape := self.shape) is None:
            raise TypeError("this symbol's size is unknown: declare its inputs' shapes")
        return math.prod(shape)  # an open length multiplies as an int does

    @property
    def T(self) -> Self:
        """The transpose, which has the axes in reverse order."""
        return self._apply("transpose", self)

    def __matmul__(self, other: Any) -> Self:
        return self._times_sparse(self, other) if is_sparse(other) else super().__matmul__(other)

    def __rmatmul__(self, other: Any) -> Self:
        return self._times_sparse(other, self) if is_sparse(other) else super().__rmatmul__(other)

    def __mul__(self, other: Any) -> Self:
        return self @ other if multiplies_as_a_matrix(other) else super().__mul__(other)

    def __rmul__(self, other: Any) -> Self:
        return self.__rmatmul__(other) if multiplies_as_a_matrix(other) else super().__rmul__(other)

    def _times_sparse(self, lhs: Any, rhs: Any) -> Self:
        matmul = namespace().matmul if self._follows_numpy else BUILDERS["matmul"]
        product: Self = matmul(lhs, rhs)
        return product

    def __eq__(self, other: Any) -> Self:  # type: ignore[override]
        return self._compare("equal", other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Self:  # type: ignore[override]
        return self._compare("not_equal", other) if _is_operand(other) else NotImplemented

    def _compare(self, operator: str, other: Any) -> Any:
        return self._apply(operator, self, other)

    def __getitem__(self, key: Any) -> Self:
        read = namespace("_items").get_item if self._follows_numpy else BUILDERS["getitem"]
        item: Self = read(self, key)
        return item

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self._follows_numpy:
            raise TypeError(
                "items cannot be assigned: write x = sym.set_item(x, key, value), or for a tensor"
                " that is to change in place, x.data[key] = value"
            )
        namespace("_assignment").assign(self, key, value)

    def fill(self, value: Any) -> None:
        """Sets every element to `value`, as `x[...] = value` does."""
        self[...] = value

    def _updated(self, result: Any) -> Any:
        """`x += y` changes an array that follows NumPy. For any other, it only binds the name."""
        return namespace("_assignment").in_place(self, result) if self._follows_numpy else result

    if not TYPE_CHECKING:  # a checker then gives them the types of `x + y` and its kin
        __iadd__, __isub__, __imul__ = map(_in_place, (ops.add, ops.sub, ops.mul))
        __itruediv__, __ifloordiv__, __imod__ = map(_in_place, (ops.truediv, ops.floordiv, ops.mod))
        __ipow__, __imatmul__ = map(_in_place, (ops.pow, ops.matmul))
        __iand__, __ior__, __ixor__ = map(_in_place, (ops.and_, ops.or_, ops.xor))
        __ilshift__, __irshift__ = map(_in_place, (ops.lshift, ops.rshift))

    def __len__(self) -> int:
        if (shape := self.shape) == ():
            raise TypeError("a scalar has no length")
        if shape is None or not isinstance(shape[0], int):
            raise TypeError(
                f"a symbol of shape {shape} has no fixed length for len and iteration: declare the"
                " length, or use shape[0], a reduction such as sym.mean, or sym.scan"
            )
        return shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return _is_operand(item) and bool(self._call("any", self == item))


def _is_operand(other: Any) -> bool:
    if isinstance(other, list | tuple):
        return all(map(_is_operand, other))
    is_array = isinstance(other, Expression | np.ndarray | np.generic)
    return isinstance(other, numbers.Complex) or (is_array and not isinstance(other, str | bytes))

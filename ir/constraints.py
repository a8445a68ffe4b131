"""Type unification. A slot holds a partial type, which rules refine forwards or backwards."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Attrs
from symgrad.ir.sizes import witness
from symgrad.ir.types import MAX_ELEMENTS, MAX_RANK, Dim, Shape, TensorType, is_known


class TypeMismatch(Exception):
    """A type error. Whoever ran the rule adds the operator, its operands and the user's line."""


def same_dim(first: Dim, second: Dim) -> Dim:
    """Unifies two lengths, either of which may be unknown or named."""
    if is_known(first) and is_known(second) and first != second:
        raise TypeMismatch(f"lengths {first} and {second} must be equal")
    return second if first is None or is_known(second) else first


class Slot:
    """What is known so far of one value's type."""

    __slots__ = (
        "changed",
        "constant_value",
        "dtype",
        "fallback",
        "literal",
        "may_be_complex",
        "shape",
        "wanted",
    )

    def __init__(self, known: TensorType, literal: Array | None = None) -> None:
        self.shape, self.dtype = known
        self.literal = literal
        self.changed = False
        self.may_be_complex = self.dtype is not None and self.dtype.is_complex
        """Whether it is complex, or its dtype is open and it is made from complex numbers.

        An open dtype is otherwise taken to be that of the floats that it meets.
        """
        self.constant_value: Array | None = None
        """The value itself, if another value's type depends on it and it has been evaluated."""
        self.fallback: DType | None = None
        """The dtype to take if nothing else fixes one."""
        self.wanted: DType | None = None
        """The dtype that the operator converts this operand to."""

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def unify_shape(self, shape: Shape | None) -> None:
        if shape is None or shape == self.shape:
            return
        if self.shape is not None:
            try:
                shape = tuple(same_dim(*dims) for dims in zip(self.shape, shape, strict=True))
            except (TypeMismatch, ValueError):
                raise TypeMismatch(f"shapes {self.shape} and {shape} must be equal") from None
        if len(shape) > MAX_RANK:
            raise TypeMismatch(f"a tensor has at most {MAX_RANK} axes, not {len(shape)}")
        for dim in shape:
            if is_known(dim) and type(dim) is not int and dim < 2:
                int(dim)  # lengths of 0 and 1 have rules of their own, so they are never symbolic
        if math.prod([witness(dim) or 1 for dim in shape if is_known(dim)]) > MAX_ELEMENTS:
            raise TypeMismatch(f"shape {shape} has more elements than any memory holds")
        self.changed |= shape != self.shape
        self.shape = shape

    def unify_dtype(self, dtype: DType | None) -> None:
        if dtype is None or dtype is self.dtype:
            return
        if self.dtype is not None:
            raise TypeMismatch(f"dtypes {self.dtype} and {dtype} must be equal")
        self.dtype, self.may_be_complex, self.changed = dtype, dtype.is_complex, True


class Typing:
    """One node, as its type rules see it."""

    __slots__ = ("attrs", "inputs", "outputs", "roles")

    def __init__(
        self, inputs: Sequence[Slot], roles: Sequence[str], outputs: Sequence[Slot], attrs: Attrs
    ) -> None:
        self.inputs, self.roles, self.outputs, self.attrs = inputs, roles, outputs, attrs

    @property
    def out(self) -> Slot:
        return self.outputs[0]

    def __getitem__(self, role: str) -> Slot:
        """The slot of the input named `role`, or a throwaway slot if that input is absent."""
        return self.inputs[self.roles.index(role)] if role in self.roles else Slot(TensorType())


Rule: TypeAlias = Callable[[Typing], None]

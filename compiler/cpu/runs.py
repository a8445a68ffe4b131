"""Combines a scatter's successive updates of one element in a register, as CSR code does a row.

Through memory, each would wait for the store before it. Their order stays the same.
"""

from __future__ import annotations

from collections.abc import Callable

from symgrad.compiler.cpu.scope import Scope
from symgrad.compiler.kernel.loops import Apply, Axis, Nest, Scalar, Store
from symgrad.compiler.llvm import elementwise
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dims import Index
from symgrad.ir.ops.conversion import checked_index
from symgrad.ir.sizes import typical

_MANY = 32  # targets, among fewer of which a repeat is hard to predict; and iterations


def unchecked(value: Scalar) -> Scalar | None:
    """The integer index of which a value is the checked form, if it is one."""
    if isinstance(value, Apply) and value.op is checked_index:
        return value.operands[0] if value.operands[0].dtype.is_integer else None
    return None


def may_have_runs(store: Store, axis: Axis) -> bool:
    if store.step is None or store.shift is None or axis.name in store.target.at:
        return False
    length: int | Index = store.shift.length  # a form's is a parameter
    return axis.typical >= _MANY and (isinstance(length, Index) or typical(length) >= _MANY)


class Run:
    """The element that a store's latest updates went to. At first that is element 0."""

    def __init__(self, store: Store, nest: Nest, scope: Scope) -> None:
        assert store.shift is not None and store.step is not None
        self._store, self._stride, self._step = store, store.shift.stride, store.step
        self._scope, builder, position = scope, scope.builder, store.shift.position
        self.key = (unchecked(position) if nest.uses[position] == 1 else None) or position
        """What tells runs apart: if possible the raw index, so that a run is checked just once."""
        self.postponed = None if self.key is position else position
        self._key = builder.variable(builder.constant(0, self.key.dtype))
        self._position = builder.variable(builder.index(0))
        self._total = builder.variable(self._target().load())

    def _target(self) -> Pointer:
        distance = self._position.get() * self._scope.value(self._stride)
        return self._scope.address(self._store.target) + distance

    def add(self, key: Reg, update: Reg, position: Callable[[], Reg]) -> None:
        with self._scope.builder.when(key.ne(self._key.get())):
            self.flush()
            self._key.set(key)
            self._position.set(position())
            self._total.set(self._target().load())
        self._total.set(elementwise.step(self._step, self._total.get(), update))

    def flush(self) -> None:
        self._target().store(self._total.get())

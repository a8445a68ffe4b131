"""The stack of running module calls, which tracks the training modes that each one reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from symgrad._functions.training_mode import TrainingMode
from symgrad.eager import modes
from symgrad.eager.lifting import lifted
from symgrad.ir.graph import Value, next_serial
from symgrad.symbol import Symbol, values_of


class ModuleCall:
    __slots__ = ("_start", "arguments", "modes_read", "outer")

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments, self.outer, self._start = arguments, RUNNING.get(), next_serial()
        self.modes_read: set[tuple[TrainingMode, bool]] = set()

    def note_modes(self, result: Any) -> None:
        """Tags the values that this call built with the training modes that it read.

        If it built none, as with a dropout in evaluation, its caller inherits those reads.
        """
        if built := [x for x in _values_in(result) if x.node.serial > self._start]:
            for mode, was_training in self.modes_read:
                mode.note(was_training, built)
        elif self.outer:
            self.outer.modes_read |= self.modes_read


RUNNING: ContextVar[ModuleCall | None] = ContextVar("running", default=None)


def note_read(mode: TrainingMode) -> None:
    if (call := RUNNING.get()) and modes.current().capture is lifted:
        call.modes_read.add((mode, mode.is_training))


def _values_in(pytree: Any) -> Iterator[Value]:
    if isinstance(pytree, Symbol):
        yield from values_of(pytree)
    elif isinstance(pytree, tuple | list | Mapping):
        for child in pytree.values() if isinstance(pytree, Mapping) else pytree:
            yield from _values_in(child)

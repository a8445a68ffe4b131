"""Runs shape rules on lengths that no call has given yet, to learn what holds for every call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from symgrad.ir.constraints import Slot, TypeMismatch, Typing, same_dim
from symgrad.ir.ops.deferred import Application
from symgrad.ir.sizes import ShapeEnv, Undecided
from symgrad.ir.types import Shape, TensorType

_MOST_PATHS = 256

_Result = TypeVar("_Result")


class _OpenSlot(Slot):
    """Lets a symbolic length be 0 or 1, which a program that is to be compiled cannot."""

    __slots__ = ()

    def unify_shape(self, shape: Shape | None) -> None:
        if self.shape is None or shape is None:
            self.shape = self.shape if shape is None else shape
        elif len(shape) != len(self.shape):
            raise TypeMismatch(f"shapes {self.shape} and {shape} must be equal")
        else:
            self.shape = tuple(map(same_dim, self.shape, shape))


def output_shapes(
    application: Application, inputs: Sequence[Slot], shapes: Sequence[Shape | None]
) -> list[Shape | None]:
    """What an operator's shape rule gives if its inputs have these shapes. No slot changes.

    The outputs' shapes are followed by the inputs', since a rule also shapes new weights.
    """
    op, roles, attrs = application
    pairs = zip(inputs, shapes, strict=True)
    operands = [_OpenSlot(TensorType(shape, slot.dtype), slot.literal) for slot, shape in pairs]
    outputs = [_OpenSlot(TensorType()) for _ in range(op.output_count(attrs))]
    op.shape(Typing(operands, roles, outputs, attrs))
    return [slot.shape for slot in (*outputs, *operands)]


class Paths(ShapeEnv):
    """Symbolic execution: a comparison that ranges do not settle is answered both ways, in turn."""

    def __init__(self) -> None:
        super().__init__(has_witness=False)
        self._answers: dict[Any, bool] = {}

    def any_length(self, name: str) -> int:
        size = self.length(name, 2)
        for key, atom in self.atoms.items():
            if not atom.operands:
                self.atoms[key] = atom._replace(low=0)
        return size

    def decide(self, expression: Any) -> bool:
        try:
            return super().decide(expression)
        except Undecided:
            return self._answers.setdefault(expression, True)

    def results(self, attempt: Callable[[], _Result]) -> list[_Result]:
        """What `attempt` gives on each path that is well typed. If none is, it raises."""
        found, mismatches = [], []
        for _ in self._each_path():
            try:
                found.append(attempt())
            except TypeMismatch as mismatch:
                mismatches.append(mismatch)
            except ZeroDivisionError as problem:  # the path on which a divisor is 0
                mismatches.append(TypeMismatch(problem))
        if not found:
            raise mismatches[0]
        return found

    def _each_path(self) -> Iterator[None]:
        """Depth first: the latest answer that is still "yes" becomes "no"."""
        self._answers.clear()
        for _ in range(_MOST_PATHS):
            self.memo.clear()
            yield
            while self._answers:
                expression, answer = self._answers.popitem()
                if answer:
                    self._answers[expression] = False
                    break
            else:
                return
        raise Undecided("there are too many paths")


def common_shape(shapes: Sequence[Shape | None]) -> Shape | None:
    """What all of these agree on."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) > 1:
        return None
    return tuple(dims[0] if len(set(dims)) == 1 else None for dims in zip(*known, strict=True))

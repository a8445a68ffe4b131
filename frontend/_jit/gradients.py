"""`backward` and `grad` in a traced function: each leaf's gradient is a value of the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from symgrad._jit.storages import Storages, fitted
from symgrad._jit.views import TracedView
from symgrad.eager.cells import Cell
from symgrad.eager.operations import conformed
from symgrad.eager.row_gradients import DISCARDED
from symgrad.eager.tensor import Tensor
from symgrad.eager.tensor_base import checked_flag
from symgrad.eager.weights import Weight
from symgrad.ir.dtypes import as_dtype
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import block_grad, zeros_like
from symgrad.ir.ops.sources import variable
from symgrad.nn.quantised import QuantisedWeight
from symgrad.passes.gradient import gradients, inputs_taking_gradient
from symgrad.symbol import Symbol, value_of


@dataclass(eq=False)
class Gradient:
    """The `grad` of a leaf, as the trace has it so far."""

    like: Value
    """The leaf."""
    cell: Cell | None
    """Where it is stored between calls, or `None` for a leaf that the function has made."""
    value: Value | None = None
    """`None` stands for zero."""
    is_known: bool = False
    """Whether `value` is valid: it has been set, or loaded from the cell."""
    began_as: str | None = None
    """If it was loaded, the `state_of` the cell then, which later calls must find again."""
    argument: Value | None = None
    """The input through which a stored gradient comes in."""
    is_changed: bool = False
    is_discarded: bool = False
    is_consumed: bool = False
    """Whether an optimiser has used it since it was last zeroed."""


def state_of(cell: Cell) -> str:
    return "discarded" if cell.rows is DISCARDED else "stored" if cell.has_gradient else "zero"


class Gradients(Storages):
    def __init__(self) -> None:
        super().__init__()
        self.gradients: dict[Cell | Value, Gradient] = {}
        self.flagged: set[Value] = set()
        """The symbols that are leaves and need a gradient."""
        self.linked: set[Value] = set()
        """The arguments that were computed from tensors which need a gradient."""
        self.roots: list[tuple[Value, Value | None]] = []
        """The output and the seed of each `backward`."""
        self.zeroed: list[Callable[[], list[Tensor]]] = []
        """For each optimiser's `zero_grad`, a function that lists its weights.

        A layer that is first called afterwards adds weights, which count as zeroed too.
        """

    def need_grad(self, x: Tensor | Symbol) -> bool:
        if isinstance(x, Tensor):
            self.watcher.watch_tensor(x)
            return x.need_grad
        reached = _reached_from([value_of(x)])
        return bool(reached & self.linked or self._leaves_among(reached))

    def set_need_grad(self, x: Symbol, flag: Any) -> None:
        value = value_of(x)
        if checked_flag(flag, as_dtype(x.dtype or "float32")):
            self.flagged.add(value)
        elif value.node.op in (variable, block_grad):
            self.flagged.discard(value)
            self.linked.discard(value)
        else:
            raise self._misuse("need_grad of a result cannot be turned off: use unlinked(False)")

    def _leaves_among(self, reached: set[Value]) -> dict[Value, Tensor | Symbol]:
        leaves: dict[Value, Tensor | Symbol] = {}
        for stored in self.stored.values():
            if (tensor := next((t for t in stored.tensors if t.need_grad), None)) is not None:
                leaves |= {version: tensor for version in stored.versions if version in reached}
        flagged = sorted(self.flagged & reached, key=lambda value: value.node.serial)
        return leaves | {value: Symbol([value]) for value in flagged}

    def is_differentiable(self, values: Iterable[Value]) -> bool:
        return any(self.need_grad(Symbol([value])) for value in values)

    def backward(self, y: Tensor | Symbol, seed: Any) -> None:
        self._check_top_level("backward")
        root = value_of(y)
        if root.type.dtype and not root.dtype.is_float:
            raise self._misuse(f"a tensor of {root.dtype} has no gradient to start backward() from")
        leaves = self._leaves_among(reached := _reached_from([root]))
        if reached & self.linked or any(
            isinstance(x, Tensor) and x.parent for x in leaves.values()
        ):
            raise self._misuse(
                "backward() reaches a tensor that was computed outside the function, from others"
                " that need a gradient: compute it inside, or use its unlinked(False)"
            )
        is_one = type(seed) in (int, float) and seed == 1
        start = None if is_one else fitted(self.grad(y) if seed is None else seed, root)
        self.roots.append((root, start))
        found = gradients([root], [*leaves], [start]) if leaves else []
        for leaf, part in zip(leaves.values(), found, strict=True):
            gradient = self._known_gradient(leaf)
            part = conformed(part, gradient.like.type) if part.type.is_complete else part
            gradient.value = part if gradient.value is None else gradient.value + part
            gradient.is_changed = True

    def _gradient(self, x: Tensor | Symbol) -> Gradient:
        if isinstance(x, Symbol):
            like = value_of(x)
            return self.gradients.setdefault(like, Gradient(like, None, is_known=True))
        if x._cell not in self.gradients:
            self.watcher.watch_tensor(x)
            is_new = isinstance(x, Weight) and x._variable().node.serial > self._start
            is_zeroed = is_new and any(x in set(listed()) for listed in self.zeroed)
            like = self.stored_for(x).variable
            self.gradients[x._cell] = Gradient(like, x._cell, None, is_zeroed, is_changed=is_zeroed)
        return self.gradients[x._cell]

    def _known_gradient(self, x: Tensor | Symbol) -> Gradient:
        gradient = self._gradient(x)
        if not gradient.is_known and gradient.cell is not None:
            gradient.is_known, gradient.began_as = True, state_of(gradient.cell)
            gradient.is_discarded = gradient.began_as == "discarded"
            if gradient.began_as == "stored":
                name = f"{gradient.like.node.name}.grad"
                gradient.value = gradient.argument = self.new_variable(name, gradient.like.type)
        return gradient

    def gradient_of(self, x: Tensor | Symbol, consuming: bool = False) -> Value | None:
        gradient = self._known_gradient(x)
        if gradient.is_discarded:
            DISCARDED.refuse()
        gradient.is_consumed |= consuming
        return gradient.value

    def grad(self, x: Tensor | Symbol) -> Symbol:
        def read() -> Value:
            value = value_of(x)
            if isinstance(x, Symbol) and value not in self.gradients and self.roots:
                root, seed = self.roots[-1]  # an intermediate's is that of the last backward
                return block_grad(gradients([root], [value], [seed], allow_unused=True)[0])
            if (found := self.gradient_of(x)) is None:
                return block_grad(zeros_like(value))
            return block_grad(conformed(found, value.type) if isinstance(x, Tensor) else found)

        def write(new: Any) -> None:
            self.set_grad(x, new)

        return TracedView(read, write)

    def set_grad(self, x: Tensor | Symbol, values: Any) -> None:
        self._check_top_level("changing a gradient")
        value = None if values is None else fitted(values, value_of(x))
        if isinstance(x, QuantisedWeight):  # which has none
            return
        gradient = self._gradient(x)
        if value is not None and isinstance(x, Tensor):
            value = conformed(value, gradient.like.type)
        gradient.value, gradient.is_discarded = value, False
        gradient.is_known = gradient.is_changed = True
        gradient.is_consumed &= value is not None


def _reached_from(roots: Iterable[Value]) -> set[Value]:
    """The values to which `backward` passes a gradient. A leaf that it misses keeps none."""
    reached, pending = set(), list(roots)
    while pending:
        value = pending.pop()
        if value in reached or (value.type.dtype and not value.dtype.is_float):
            continue
        reached.add(value)
        if (node := value.node).op is not block_grad:
            pending += (node.inputs[at] for at in inputs_taking_gradient(node, set(node.inputs)))
    return reached

"""Gradient accumulation: several micro-batches make one step, on the mean of their gradients.

The graph counts them, so one compiled step serves every call. It computes the update each time and
selects the old values until the last: a branch could hold no all-reduce.
"""

from __future__ import annotations

from symgrad import sym
from symgrad.ir.ops.conversion import cast_like
from symgrad.optim.state import Kind, State, Updates
from symgrad.symbol import Symbol, apply

STATE_KINDS = {"gradient_sum": Kind.MOMENT, "gradient_count": Kind.COUNT}
"""For each weight: the sum of its gradients since the last step, and how many it has had."""


class Window:
    """One micro-batch's place among the `length` that make a step, of which `done` came before."""

    def __init__(self, length: int, done: Symbol) -> None:
        self._size = done + 1
        self.is_full: Symbol = self._size >= length
        self.updates: Updates = {done: self._kept(self._size)}

    def add(self, gradient: Symbol | None, state: State) -> tuple[Symbol, Symbol]:
        """A weight's mean gradient so far, and whether the weight moves now.

        It stays if no micro-batch of the step has given it a gradient.
        """
        total, count = state["gradient_sum"], state["gradient_count"]
        if gradient is not None:
            total, count = total + gradient, count + 1
        state.update(gradient_sum=self._kept(total), gradient_count=self._kept(count))
        mean = total / apply(cast_like, (self._size, total), {})
        return mean, self.is_full if gradient is not None else self.is_full & (count > 0)

    def _kept(self, value: Symbol) -> Symbol:
        kept: Symbol = sym.where(self.is_full, 0, value)
        return kept


def only_if(condition: Symbol, updates: Updates) -> Updates:
    return {old: sym.where(condition, new, old) for old, new in updates.items()}

"""Builds the graph of one step, from gradients to the next weights and state.

Gradients are accumulated, and then go through the transform, the clipping, the weight decay and the
rule. Compiled, eager and jitted steps all run this graph.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from symgrad import sym
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import toposort
from symgrad.ir.ops.collectives import all_reduce
from symgrad.ir.ops.conversion import cast, cast_like, ensure_like, widen
from symgrad.optim import accumulation
from symgrad.optim.clipping import clip_by_norm, clip_by_value
from symgrad.optim.groups import ParamGroup, key_of
from symgrad.optim.memory import parameter_of
from symgrad.optim.state import Counter, Kind, Updates
from symgrad.passes.control.used_rows import on_used_rows
from symgrad.symbol import Symbol, apply, value_of, values_of

if TYPE_CHECKING:
    from symgrad.optim.optimizer import Optimizer


class UnusedRows(enum.Enum):
    """What a rule does to the rows of a table that no lookup used, whose gradient is zero."""

    MOVE = enum.auto()
    STAY = enum.auto()
    """Unless a weight decay moves them. Skipping them then changes no result."""
    ARE_SKIPPED = enum.auto()


class Updater:
    def __init__(self, optimizer: Optimizer, variable_for: Callable[[Counter], Symbol]) -> None:
        """`variable_for` gives the variable that holds one of the optimiser's counters."""
        self._optimizer, self._memory = optimizer, optimizer._memory
        count = variable_for(self._memory.steps_taken) if optimizer._is_scheduled else None
        taken = None if count is None else apply(cast, (count, DType.float64), {})
        self._rates = {group: group._rate.at(taken) for group in optimizer.param_groups}
        self._counted: Updates = {} if count is None else {count: count + 1}
        self._window: accumulation.Window | None = None
        if optimizer.accumulate > 1:
            done = variable_for(self._memory.micro_steps)
            self._window = accumulation.Window(optimizer.accumulate, done)
            self._counted = accumulation.only_if(self._window.is_full, self._counted)

    def updates(self, weights: list[Symbol], gradients: list[Symbol]) -> Updates:
        """Weights beyond the last gradient get none from this micro-batch of an accumulation."""
        groups = [*map(self._optimizer._group_finder(), map(key_of, weights))]
        unclipped = self._transformed(gradients)
        conditions: list[Symbol] = []
        sums: Updates = {}
        if self._window:
            # An all-reduce is linear, so it may come before the sum over micro-batches. Then all
            # ranks hold the same sums, and one rank's checkpoint serves them all.
            is_done = _are_all_reduced(unclipped, gradients)
            parts = unclipped if is_done else gradients
            means, conditions, sums = self._accumulation(weights, parts, self._window)
            unclipped = means if is_done else self._transformed(means)
        updates: Updates = {}
        for at, gradient in enumerate(self._clipped(unclipped, groups)):
            rule, rate = groups[at]._rule, self._rates[groups[at]]
            moved = self._weight_updates(rule, weights[at], unclipped[at], gradient, rate)
            updates |= accumulation.only_if(conditions[at], moved) if self._window else moved
        return updates | sums | self._counted

    def _accumulation(
        self, weights: list[Symbol], gradients: list[Symbol], window: accumulation.Window
    ) -> tuple[list[Symbol], list[Symbol], Updates]:
        """Each weight's mean gradient and whether it moves, and the updates of the sums."""
        means, conditions, updates = [], [], dict(window.updates)
        for weight, gradient in itertools.zip_longest(weights, gradients):
            held = self._memory.variables_of(weight, accumulation.STATE_KINDS)
            state = held | {"gradient_sum": tied(held["gradient_sum"], widened(weight))}
            mean, moves = window.add(gradient, state)
            means.append(mean)
            conditions.append(moves)
            updates |= {held[role]: value for role, value in state.items()}
        return means, conditions, updates

    def _weight_updates(
        self, rule: Optimizer, weight: Symbol, unclipped: Symbol, gradient: Symbol, rate: Any
    ) -> Updates:
        own, wide, kinds = parameter_of(weight), widened(weight), rule._state_kinds()
        decay = own.weight_decay if own else value_of(weight).node.attrs.get("weight_decay")
        if penalty := rule._penalty() + (decay or 0):
            gradient = gradient + penalty * wide
        held = self._memory.variables_of(weight, kinds)
        moments = [role for role in held if kinds[role] is Kind.MOMENT]
        state = held | {role: tied(held[role], wide) for role in moments}
        moved = wide - rule._change(wide, gradient, in_dtype_of(wide, rate), state)
        updates = {weight: in_dtype_of(weight, moved)}
        updates |= {held[role]: value for role, value in state.items()}
        is_lazy = rule._unused_rows() is UnusedRows.ARE_SKIPPED
        if is_lazy or (rule._unused_rows() is UnusedRows.STAY and not penalty):
            for old in weight, *map(held.__getitem__, moments):
                updates[old] = apply(on_used_rows, (old, updates[old], unclipped, is_lazy), {})
        return updates

    def _transformed(self, gradients: list[Symbol]) -> list[Symbol]:
        if self._optimizer.transform is None:
            return gradients
        changed = list(sym.Group(self._optimizer.transform(list(gradients))))
        if len(changed) != len(gradients):
            raise GraphError(f"transform gave {len(changed)} gradients for {len(gradients)}")
        return list(map(tied, changed, gradients))

    def _clipped(self, gradients: list[Symbol], groups: list[ParamGroup]) -> list[Symbol]:
        gradients = clip_by_value(gradients, [group._rule.clip_value for group in groups])
        return (
            gradients
            if self._optimizer.clip_norm is None
            else clip_by_norm(gradients, self._optimizer.clip_norm)
        )


def _are_all_reduced(results: list[Symbol], gradients: list[Symbol]) -> bool:
    """Whether a transform is an all-reduce and no more."""
    nodes = toposort(values_of(results), set(values_of(gradients)))
    return {node.op for node in nodes} - {ensure_like} == {all_reduce}


def widened(value: Symbol) -> Symbol:
    return apply(widen, (value,), {})


def tied(value: Symbol, like: Symbol) -> Symbol:
    return apply(ensure_like, (value, like), {})


def in_dtype_of(like: Symbol, value: Any) -> Symbol:
    return apply(cast_like, (value, like), {})

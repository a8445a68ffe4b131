"""An optimiser's updates, compiled to run on tensors where they lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from symgrad import sym
from symgrad._functions.definition import Definition
from symgrad._parameters.guards import Guard, holding
from symgrad.compiler.dynamic import DynamicRunner, dynamic_runner
from symgrad.ir.errors import InputError
from symgrad.optim.state import Updates, bound_variable
from symgrad.params import Parameter, common_guard
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol

_MAX_STEPS = 64  # one for each set of tensors that have had gradients; the oldest is dropped

Rule: TypeAlias = Callable[[list[Symbol], list[Symbol]], Updates]
"""From weights and their gradients to updates."""


class _Compiled(NamedTuple):
    run: DynamicRunner
    storage: list[Storage]
    guard: Guard


class TensorSteps:
    def __init__(self) -> None:
        self._compiled: dict[object, _Compiled] = {}

    def run(
        self, target: str, weights: Sequence[Parameter], gradients: list[Storage], rule: Rule
    ) -> None:
        key = target, *((each, each.weight_decay) for each in weights)
        if (compiled := self._compiled.get(key)) is None:
            compiled = self._compiled[key] = _compile(target, weights, rule)
            if len(self._compiled) > _MAX_STEPS:
                del self._compiled[next(iter(self._compiled))]
        with holding([compiled.guard]):
            compiled.run(gradients, compiled.storage)
        for each in weights:
            each.has_changed = True


def _compile(target: str, parameters: Sequence[Parameter], rule: Rule) -> _Compiled:
    weights = [bound_variable(f"weight{at}", each) for at, each in enumerate(parameters)]
    gradients = [sym.Variable(f"gradient{at}", *each.type) for at, each in enumerate(parameters)]
    definition = Definition([], gradients, rule(weights, gradients), {}, {})
    if passed := definition.required[len(gradients) :]:
        raise InputError(f"step() cannot pass {passed[0]!r}: make lr a number or a schedule")
    step = definition.declared_step()
    stored = [definition.parameters[x.node.name].materialise(x.shape) for x in step.parameters]
    guard = common_guard(definition.parameters.values())
    return _Compiled(dynamic_runner(step, target), stored, guard)

"""An optimiser's updates, compiled to run on tensors where they lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from symgrad import sym
from symgrad.compiler.sized import SizedRunner, sized_runner
from symgrad.definition import Definition
from symgrad.ir.errors import InputError
from symgrad.optim.state import Updates, live_variable
from symgrad.params import LiveParameter
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol

_MAX_STEPS = 64  # one for each set of tensors that have had gradients; the oldest is dropped

Leaf: TypeAlias = tuple[Storage, float]
"""A tensor's value, and its own weight decay."""

Rule: TypeAlias = Callable[[list[Symbol], list[Symbol]], Updates]
"""From weights and their gradients to updates."""


class _Compiled(NamedTuple):
    run: SizedRunner
    parameters: list[Storage]


class TensorSteps:
    def __init__(self) -> None:
        self._compiled: dict[tuple[str, Sequence[Leaf]], _Compiled] = {}

    def run(
        self, target: str, leaves: tuple[Leaf, ...], gradients: list[Storage], rule: Rule
    ) -> None:
        with LiveParameter.lock:
            if (compiled := self._compiled.get((target, leaves))) is None:
                compiled = self._compiled[target, leaves] = _compile(target, leaves, rule)
                if len(self._compiled) > _MAX_STEPS:
                    del self._compiled[next(iter(self._compiled))]
            compiled.run(gradients, compiled.parameters)


def _compile(target: str, leaves: Sequence[Leaf], rule: Rule) -> _Compiled:
    weights, gradients = [], []
    for position, (storage, weight_decay) in enumerate(leaves):
        value = LiveParameter(f"weight{position}", storage)
        if not value.dtype.is_float:
            raise InputError(f"only floats are optimised, not a tensor of {value.type}")
        value.weight_decay = weight_decay
        weights.append(live_variable(value.name, value))
        gradients.append(sym.Variable(f"gradient{position}", *value.type))
    definition = Definition([], gradients, rule(weights, gradients), {}, {})
    if passed := definition.required[len(gradients) :]:
        raise InputError(f"step() cannot pass {passed[0]!r}: make lr a number or a schedule")
    step = definition.declared_step()
    stored = [definition.parameters[x.node.name].materialise(x.shape) for x in step.parameters]
    return _Compiled(sized_runner(step, target), stored)

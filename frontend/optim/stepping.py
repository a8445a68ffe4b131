"""An optimiser's updates, compiled to run on tensors where they lie."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

from symgrad import sym
from symgrad._functions.definition import Definition
from symgrad._parameters.guards import Guard, holding
from symgrad.compiler.runners import StepRunner, step_runner
from symgrad.eager.row_gradients import Rows
from symgrad.ir.errors import InputError
from symgrad.ir.types import Ints
from symgrad.optim.state import Updates, bound_variable
from symgrad.params import Parameter, common_guard
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol

_MAX_STEPS = 64  # one for each set of gradients and of their row counts; the oldest is dropped

Rule: TypeAlias = Callable[[list[Symbol], list[Symbol]], Updates]
"""From weights and their gradients to updates."""


class _Compiled(NamedTuple):
    run: StepRunner
    storage: list[Storage]
    guard: Guard
    weights: list[Parameter]
    """Those that it may move, which in an accumulation need not all have a gradient."""


class TensorSteps:
    def __init__(self) -> None:
        self._compiled: dict[object, _Compiled] = {}

    def run(
        self,
        target: str,
        weights: Sequence[Parameter],
        gradients: Sequence[Storage | Rows],
        rule: Rule,
        layout: Hashable = None,
    ) -> None:
        """`layout` stands for all else that decides which updates `rule` gives."""
        listed = [g.values.shape if isinstance(g, Rows) else None for g in gradients]
        key = target, layout, *listed, *((weight, weight.weight_decay) for weight in weights)
        if (compiled := self._compiled.get(key)) is None:
            compiled = self._compiled[key] = _compile(target, weights, listed, rule)
            if len(self._compiled) > _MAX_STEPS:
                del self._compiled[next(iter(self._compiled))]
        arguments = [part for g in gradients for part in (g if isinstance(g, Rows) else [g])]
        with holding([compiled.guard]):
            compiled.run(arguments, compiled.storage)
        for weight in compiled.weights:
            weight.has_changed = True


def _gradient(name: str, weight: Parameter, listed: Ints | None) -> tuple[Symbol, list[Symbol]]:
    """A weight's gradient, and the variables that it is made of. `listed` is the shape of rows."""
    shape, dtype = weight.type
    if listed is None:
        dense = sym.Variable(name, shape, dtype)
        return dense, [dense]
    numbers = sym.Variable(f"{name}.rows", listed[:1], "int64")
    values = sym.Variable(f"{name}.values", listed, dtype)
    zeros = sym.reshape(sym.zeros(shape, dtype), (-1, listed[1]))
    return sym.scatter_add(zeros, numbers, values).reshape(shape), [numbers, values]


def _compile(
    target: str, parameters: Sequence[Parameter], listed: Sequence[Ints | None], rule: Rule
) -> _Compiled:
    weights = [bound_variable(f"weight{at}", weight) for at, weight in enumerate(parameters)]
    gradients = [
        _gradient(f"gradient{at}", *x) for at, x in enumerate(zip(parameters, listed, strict=True))
    ]
    inputs = [variable for _, variables in gradients for variable in variables]
    definition = Definition([], inputs, rule(weights, [g for g, _ in gradients]), {}, {})
    if passed := definition.required[len(inputs) :]:
        raise InputError(f"step() cannot pass {passed[0]!r}: make lr a number or a schedule")
    step = definition.declared_step()
    stored = [definition.parameters[x.node.name].materialise(x.shape) for x in step.parameters]
    guard = common_guard(definition.parameters.values())
    updated = map(definition.parameters.__getitem__, definition.updates)
    moved = [parameter for parameter in updated if not parameter.is_optimizer_state]
    return _Compiled(step_runner(step, target), stored, guard, moved)

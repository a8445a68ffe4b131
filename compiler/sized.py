"""Steps that are handed their parameters at each call, as those of eager tensors are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from symgrad.compiler.targets import find_target
from symgrad.ir.step import Step
from symgrad.runtime.storage import Storage

SizedRunner: TypeAlias = Callable[[Sequence[Storage], Sequence[Storage]], list[Storage]]
"""From the arguments and the parameters, which it updates, to new outputs."""


def sized_runner(step: Step, target: str) -> SizedRunner:
    """A call either finishes and makes all of its updates, or raises and makes none."""
    pure = Step([*step.arguments, *step.parameters], (), step.results)
    names = [f"input{position}" for position in range(len(pure.arguments))]
    call, failures = find_target(target)(pure, names, [], False)
    count = len(step.outputs)

    def run(arguments: Sequence[Storage], parameters: Sequence[Storage]) -> list[Storage]:
        results = call(tuple(each.host() for each in (*arguments, *parameters)), {})
        if results is NotImplemented:
            raise ValueError("the arrays are not dense ones of the step's shapes and dtypes")
        if isinstance(results, int):
            raise failures[results - 1]()
        for position, array in zip(step.updated, results[count:], strict=True):
            parameters[position].host(writing=True)[...] = array
        return [*map(Storage, results[:count])]

    return run

"""Turns what a traced function returns or stores into outputs, and a call's outputs back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symgrad._expressions import pytrees
from symgrad._expressions.lengths import Length
from symgrad._expressions.numbers import TracedNumber, strongly_typed
from symgrad._jit.effects import Effects, Store
from symgrad._jit.guards import ATOMS
from symgrad._jit.recording import Recording
from symgrad.eager.tensor import Tensor
from symgrad.ir.body import is_placeholder
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Value
from symgrad.ir.ops.sources import variables
from symgrad.symbol import Symbol, is_group, values_of

if TYPE_CHECKING:
    from optree import PyTreeSpec


class Template(NamedTuple):
    """A pytree whose leaves are a run of a call's outputs, but for some that are `fixed`."""

    structure: PyTreeSpec
    outputs: slice
    fixed: dict[int, Any]
    numbers: tuple[int, ...] = ()
    """The positions of the leaves that become Python's numbers."""

    def filled(self, outputs: Sequence[Any]) -> Any:
        leaves = outputs[self.outputs]
        if self.fixed:
            computed, count = iter(leaves), self.structure.num_leaves
            leaves = [self.fixed[at] if at in self.fixed else next(computed) for at in range(count)]
        if self.numbers:
            leaves = [*leaves]
            for at in self.numbers:
                leaves[at] = _number_in(leaves[at])
        return self.structure.unflatten(leaves)


class Outputs:
    def __init__(self, recording: Recording, effects: Effects) -> None:
        self._recording, self._effects = recording, effects
        self.values: list[Value] = []
        self.follow_numpy: list[bool] = []

    def of_result(self, result: Any, keeps_numbers: bool) -> Template:
        """If it `keeps_numbers`, a count or a rate that is passed back in is still weakly typed."""

        def is_computed(leaf: Any) -> bool:
            is_array = isinstance(leaf, Tensor | np.ndarray | np.number | np.bool_)
            if is_array or _is_number(leaf) or self._effects.is_traced(leaf):
                return True
            if isinstance(leaf, ATOMS) or self._effects.is_known(leaf):
                return False
            raise TypeError(
                f"a jitted function cannot return a new {type(leaf).__name__}: return arrays, in"
                f" {pytrees.CONTAINERS}"
            )

        leaves, structure = pytrees.flatten(pytrees.mapped(_ungrouped, result))
        numbers = (at for at, leaf in enumerate(leaves) if keeps_numbers and _is_number(leaf))
        template = self._template(leaves, structure, [*map(is_computed, leaves)])
        return template._replace(numbers=(*numbers,))

    def of_store(self, store: Store) -> Template:
        def is_computed(leaf: Any) -> bool:
            if not self._effects.is_traced(leaf) or (isinstance(leaf, Symbol) and is_group(leaf)):
                return False
            if values_of(leaf)[0] in self._recording.flagged:
                problem = f"{store.label} is given a new tensor that needs a gradient"
                raise GraphError(f"jit: {problem}: make that outside the function")
            return not any(map(is_placeholder, variables(values_of(leaf))))  # as in a loop's body

        leaves, structure = pytrees.flatten(store.value, self._effects.is_known)
        return self._template(leaves, structure, [*map(is_computed, leaves)])

    def add(self, value: Value, follows_numpy: bool = False) -> int:
        self.values.append(value)
        self.follow_numpy.append(follows_numpy)
        return len(self.values) - 1

    def _template(self, leaves: list[Any], structure: PyTreeSpec, computed: list[bool]) -> Template:
        first = len(self.values)
        for leaf, is_computed in zip(leaves, computed, strict=True):
            if is_computed:
                mark = getattr(leaf, "_follows_numpy", isinstance(leaf, np.ndarray))
                self.add(strongly_typed(leaf), mark)
        fixed = {at: leaf for at, leaf in enumerate(leaves) if not computed[at]}
        return Template(structure, slice(first, len(self.values)), fixed)


def _ungrouped(leaf: Any) -> Any:
    return tuple(leaf) if isinstance(leaf, Symbol) and is_group(leaf) else leaf


def _is_number(leaf: Any) -> bool:
    return type(leaf) in (int, float, complex) or isinstance(leaf, TracedNumber | Length)


def _number_in(output: Any) -> Any:
    return output._number() if isinstance(output, Tensor) else np.asarray(output).item()

"""All that one optimiser remembers between steps: its counters, and each weight's state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from symgrad.eager.tensor import Tensor, value_storage
from symgrad.eager.weights import Weight
from symgrad.optim.state import Counter, Held, Kind, State, bound_variable
from symgrad.params import Parameter, StateSlot, bound_parameter
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, variable_of


class Memory:
    def __init__(self) -> None:
        self.held: Held = WeakKeyDictionary()
        self.steps_taken, self.micro_steps = Counter("schedule_steps"), Counter("micro_steps")
        self._leaves: dict[Storage, Parameter] = {}
        """A parameter for each tensor that is no weight."""

    def __getstate__(self) -> dict[str, Any]:
        # Their state belongs to these very tensors, and not to their copies.
        if self._leaves or any(weight.observer is not None for weight in self.held):
            raise TypeError("an optimiser of tensors cannot be pickled or copied: keep its state()")
        return vars(self) | {"held": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, held=WeakKeyDictionary())

    def parameter_for(self, tensor: Tensor) -> Parameter:
        if isinstance(tensor, Weight):
            return tensor._parameter
        if (value := value_storage(tensor)) not in self._leaves:
            self._leaves[value] = Parameter.over("tensor", value)
        return self._leaves[value]

    def state_of(self, weight: Parameter, kinds: Mapping[str, Kind]) -> dict[str, Parameter]:
        held = self.held.setdefault(weight, {})
        for role, kind in kinds.items():
            if role not in held:
                held[role] = kind.parameter(role, weight)
        return {role: held[role] for role in kinds}

    def variables_of(self, weight: Symbol, kinds: Mapping[str, Kind]) -> State:
        name = weight.name
        if own := parameter_of(weight):
            held = self.state_of(own, kinds).items()
            return {role: bound_variable(f"{name}.{role}", value) for role, value in held}
        return {
            role: kind.variable(f"{name}.{role}", StateSlot(self.held, name, role))
            for role, kind in kinds.items()
        }


def parameter_of(weight: Symbol) -> Parameter | None:
    return bound_parameter(variable_of(weight, "what is optimised"))

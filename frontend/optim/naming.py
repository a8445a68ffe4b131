"""An optimiser's state under names that another run repeats, for `state()` and checkpoints."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from symgrad.eager.tensor import Tensor
from symgrad.eager.weights import Weight
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.optim import accumulation
from symgrad.optim.selection import named, placed
from symgrad.optim.state import restore
from symgrad.params import Parameter, locked

if TYPE_CHECKING:
    from symgrad.optim.optimizer import Optimizer


class NamedState:
    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer, self._memory = optimizer, optimizer._memory

    def copied(self) -> dict[str, Array]:
        state = self.rate_settings(changed_only=True) | self._counts()
        state |= self._named_state(named(self._optimizer._given_params()), self._is_tracked)
        with locked(state.values()):
            return {name: value.materialise(()).host().copy() for name, value in state.items()}

    def load(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping):
            raise TypeError(f"state maps names to arrays, so it cannot be {type(state).__name__}")
        rates, counts = self.rate_settings(), self._counts()
        tensors = named(self._optimizer._given_params())
        if state.keys() - rates.keys() - counts.keys() and not tensors:
            raise InputError("params holds no weight yet: call the model once, and then load")
        owners = _owners(state)
        needed = counts | self._named_state(tensors, lambda _, tensor: tensor.need_grad)
        known = rates | needed | self._named_state(tensors, lambda name, _: name in owners)
        with locked(known.values()):
            restore(known, set(needed), state)

    def own_tensors(self) -> dict[str, Tensor]:
        weights = {} if self._optimizer.params is None else placed(self._optimizer._weights)
        return {name: weight for name, weight in weights.items() if isinstance(weight, Tensor)}

    def checkpointed(
        self, others: Mapping[str, Tensor], saved: Collection[str]
    ) -> dict[str, Parameter]:
        """The state that a checkpoint keeps, or restores from a file with the entries `saved`.

        An optimiser that has no tensors of its own names its state by the checkpoint's `others`.
        """
        own, owners = self.own_tensors(), _owners(saved)

        def is_wanted(name: str, tensor: Tensor) -> bool:
            is_held = isinstance(tensor, Weight) and tensor._parameter in self._memory.held
            return name in owners or (self._is_tracked(name, tensor) if own else is_held)

        return self.rate_settings() | self._counts() | self._named_state(own or others, is_wanted)

    def rate_settings(self, changed_only: bool = False) -> dict[str, Parameter]:
        return {
            f"{at}.lr" if self._optimizer._is_grouped else "lr": rate.setting
            for at, rate in enumerate(group._rate for group in self._optimizer._groups)
            if rate.setting and (rate.has_changed or not changed_only)
        }

    def _counts(self) -> dict[str, Parameter]:
        counters = [self._memory.steps_taken] if self._optimizer._is_scheduled else []
        counters += [self._memory.micro_steps] if self._optimizer.accumulate > 1 else []
        return {counter.role: counter.parameter for counter in counters}

    def _is_tracked(self, name: str, tensor: Tensor) -> bool:
        return tensor.need_grad or self._memory.parameter_for(tensor) in self._memory.held

    def _named_state(
        self, tensors: Mapping[str, Tensor], wanted: Callable[[str, Tensor], bool]
    ) -> dict[str, Parameter]:
        state: dict[str, Parameter] = {}
        group_of = self._optimizer._group_finder()
        sums = accumulation.STATE_KINDS if self._optimizer.accumulate > 1 else {}
        for name, tensor in tensors.items():
            if wanted(name, tensor):
                weight = self._memory.parameter_for(tensor)
                kinds = group_of(weight)._rule._state_kinds()
                held = self._memory.state_of(weight, kinds | sums)
                state |= {f"{name}.{role}": value for role, value in held.items()}
        return state


def _owners(names: Collection[Any]) -> set[str]:
    """The places of the weights that these entries of a state belong to."""
    return {str(name).rpartition(".")[0] for name in names}

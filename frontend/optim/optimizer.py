"""What all optimisers have in common: from gradients to updates, and from updates to a step."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from symgrad import sym
from symgrad.checks import check_limit, check_number
from symgrad.eager.tensor import Tensor, gradient_storage, mark_written, target_of, value_storage
from symgrad.graph_util import gradients
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.ops.conversion import cast_like, ensure_like, widen
from symgrad.optim.clipping import clip_by_norm, clip_by_value
from symgrad.optim.rates import Rate, rate_source
from symgrad.optim.selection import live_value, named, tensors_in, trained_variables
from symgrad.optim.state import Kind, State, Updates, live_variable, restore
from symgrad.optim.stepping import Leaf, TensorSteps
from symgrad.params import LiveParameter
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, apply

_LAZY = "layers make theirs when first called, so give the model itself as params="


@dataclass(eq=False)
class Optimizer(abc.ABC):
    """Gives the `updates` of a compiled step, or takes a `step` on the tensors of `params`.

    Gradients go through `transform`, then the clipping, then the weight decay, and then the rule.
    """

    lr: Rate
    _: KW_ONLY
    params: Any = field(default=None, repr=False)
    weight_decay: float = 0.0
    clip_value: float | None = None
    clip_norm: float | None = None
    transform: Callable[[list[Symbol]], Sequence[Symbol]] | None = None

    def __post_init__(self) -> None:
        check_number("weight_decay", self.weight_decay)
        check_limit("clip_value", self.clip_value)
        check_limit("clip_norm", self.clip_norm)
        if self.transform is not None and not callable(self.transform):
            raise TypeError(f"transform must be a function, not {type(self.transform).__name__}")
        if isinstance(self.params, Iterator):
            self.params = list(self.params)
        self._live_state: dict[Storage, dict[str, LiveParameter]] = {}
        self._steps = TensorSteps()
        self._rate = rate_source(self.lr)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_rate" in vars(self):
            if name != "lr":
                raise AttributeError(f"only lr can be set on an optimiser, not {name}")
            self._rate.set(value)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        if self._live_state:  # which belongs to these very tensors, and not to their copies
            raise TypeError("an optimiser of tensors cannot be pickled or copied: keep its state()")
        return vars(self)

    @abc.abstractmethod
    def _state_kinds(self) -> dict[str, Kind]:
        """What the rule remembers of each weight, by role."""

    @abc.abstractmethod
    def _change(self, weight: Symbol, gradient: Symbol, rate: Symbol, state: State) -> Symbol:
        """What to subtract from a weight. 16-bit floats come as float32."""

    def _penalty(self) -> float:
        """The multiple of every weight that is added to its gradient."""
        return self.weight_decay

    def updates(self, loss: Symbol, params: Any = None) -> Updates:
        """The next value of each of `params`, by default all trainable ones, and of our state."""
        params = self.params if params is None else params
        if not (weights := trained_variables(sym.Group(loss), params)):
            advice = ": give a float variable an init" if params is None else f" in params: {_LAZY}"
            raise GraphError(f"the loss has no trainable parameter{advice}")
        are_live = all(map(live_value, weights))
        rate, counted = self._rate.for_variables(weights[0].name, are_live)
        return self._next_values(weights, gradients(loss, weights), rate) | counted

    def step(self) -> None:
        """Moves each tensor of `params` that needs a gradient and has one, all in one call."""
        if not (tensors := tensors_in(self._given_params())):
            raise InputError(f"params holds no trainable weight: {_LAZY}")
        leaves: dict[Storage, Leaf] = {}
        moved, slopes = [], []
        for tensor in tensors:
            if tensor.need_grad and (gradient := gradient_storage(tensor)) is not None:
                if (parent := tensor.parent) is not None:
                    raise InputError(f"only a leaf is optimised, not a result of {parent.name}")
                if (value := value_storage(tensor)) not in leaves:
                    leaves[value] = value, getattr(tensor, "weight_decay", 0.0)
                    moved.append(tensor)
                    slopes.append(gradient)
        if moved:
            self._steps.run(target_of(moved[0]), (*leaves.values(),), slopes, self._for_tensors)
            mark_written(moved)

    def zero_grad(self) -> None:
        """Forgets the gradient of each tensor of `params`."""
        for tensor in tensors_in(self._given_params(), frozen_too=True):
            tensor.zero_grad()

    def state(self) -> dict[str, Array]:
        """A copy of all that we remember about the tensors of `params`, for `load_state`."""
        with LiveParameter.lock:
            state = self._named_state(self._is_tracked)
            return {name: value.materialise(()).host().copy() for name, value in state.items()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Takes over what `state` gave. If any of it does not fit, nothing changes."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state maps names to arrays, so it cannot be {type(state).__name__}")
        if state.keys() - self._rate.state.keys() and not named(self._given_params()):
            raise InputError("params holds no weight yet: call the model once, and then load")
        owners = {str(key).rpartition(".")[0] for key in state}
        with LiveParameter.lock:
            needed = self._named_state(lambda _, tensor: tensor.need_grad)
            known = self._named_state(lambda name, tensor: tensor.need_grad or name in owners)
            restore(known, set(needed), state)

    def _given_params(self) -> Any:
        if self.params is None:
            raise InputError("this optimiser has no tensors: give it params=, such as a model")
        return self.params

    def _is_tracked(self, name: str, tensor: Tensor) -> bool:
        return tensor.need_grad or value_storage(tensor) in self._live_state

    def _named_state(self, wanted: Callable[[str, Tensor], bool]) -> dict[str, LiveParameter]:
        state = dict(self._rate.state)
        for name, tensor in named(self._given_params()).items():
            if wanted(name, tensor):
                held = self._state_of(value_storage(tensor))
                state |= {f"{name}.{role}": value for role, value in held.items()}
        return state

    def _state_of(self, weight: Storage) -> dict[str, LiveParameter]:
        if weight not in self._live_state:
            kinds = self._state_kinds().items()
            self._live_state[weight] = {role: kind.live(role, weight) for role, kind in kinds}
        return self._live_state[weight]

    def _state_variables(self, name: str, live: LiveParameter | None) -> State:
        """State lives where its weight does: in each function, or else outside them all."""
        if live is None or live.storage is None:
            kinds = self._state_kinds()
            return {role: kind.variable(f"{name}.{role}") for role, kind in kinds.items()}
        held = self._state_of(live.storage)
        return {role: live_variable(f"{name}.{role}", value) for role, value in held.items()}

    def _for_tensors(self, weights: list[Symbol], slopes: list[Symbol]) -> Updates:
        rate, counted = self._rate.for_tensors()
        return self._next_values(weights, slopes, rate) | counted

    def _next_values(self, weights: list[Symbol], slopes: list[Symbol], rate: Any) -> Updates:
        pairs = zip(slopes, weights, strict=True)
        slopes = self._conditioned([_widened(_tied(slope, weight)) for slope, weight in pairs])
        updates: Updates = {}
        kinds = self._state_kinds()
        for weight, slope in zip(weights, slopes, strict=True):
            live, wide = live_value(weight), _widened(weight)
            if penalty := self._penalty() + (0 if live is None else live.weight_decay):
                slope = slope + penalty * wide
            variables = self._state_variables(weight.name, live)
            state = {
                role: _tied(variable, wide) if kinds[role] is Kind.MOMENT else variable
                for role, variable in variables.items()
            }
            moved = wide - self._change(wide, slope, _in_dtype_of(wide, rate), state)
            updates[weight] = _in_dtype_of(weight, moved)
            updates |= {variables[role]: value for role, value in state.items()}
        return updates

    def _conditioned(self, slopes: list[Symbol]) -> list[Symbol]:
        if self.transform is not None:
            changed = list(sym.Group(self.transform(list(slopes))))
            if len(changed) != len(slopes):
                raise GraphError(f"transform gave {len(changed)} gradients for {len(slopes)}")
            slopes = list(map(_tied, changed, slopes))
        if self.clip_value is not None:
            slopes = clip_by_value(slopes, self.clip_value)
        return slopes if self.clip_norm is None else clip_by_norm(slopes, self.clip_norm)


def _widened(value: Symbol) -> Symbol:
    return apply(widen, (value,), {})


def _tied(value: Symbol, like: Symbol) -> Symbol:
    return apply(ensure_like, (value, like), {})


def _in_dtype_of(like: Symbol, value: Any) -> Symbol:
    return apply(cast_like, (value, like), {})

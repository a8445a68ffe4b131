"""What all optimisers have in common: from gradients to updates, and from updates to a step."""

from __future__ import annotations

import abc
import enum
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from symgrad import sym
from symgrad._checks import check_limit, check_number
from symgrad.eager import calls, modes
from symgrad.eager.row_gradients import Rows
from symgrad.eager.tensor import Tensor, mark_written, target_of, value_storage
from symgrad.eager.weights import Weight
from symgrad.graph_util import gradients
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import toposort
from symgrad.ir.ops.collectives import all_reduce
from symgrad.ir.ops.conversion import cast_like, ensure_like, widen
from symgrad.ir.ops.sources import variables
from symgrad.ir.ops.sparse import is_sparse
from symgrad.nn import listings
from symgrad.optim.clipping import clip_by_norm, clip_by_value
from symgrad.optim.rates import RATE, Rate, rate_source
from symgrad.optim.selection import listed, named, tensors_in, trained_variables
from symgrad.optim.state import Held, Kind, State, Updates, bound_variable, restore
from symgrad.optim.stepping import TensorSteps
from symgrad.params import Parameter, StateSlot, bound_parameter, locked
from symgrad.passes.control.used_rows import on_used_rows
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, apply, value_of, values_of

_LAZY = "layers make theirs when first called, so give the model itself as params="


class UnusedRows(enum.Enum):
    """What a rule does to the rows of a table that no lookup used, whose gradient is zero."""

    MOVE = enum.auto()
    STAY = enum.auto()
    """Unless a weight decay moves them. Skipping them then changes no result."""
    ARE_SKIPPED = enum.auto()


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
        self._held: Held = WeakKeyDictionary()
        self._leaves: dict[Storage, Parameter] = {}
        """A parameter for each tensor of `params` that is no weight."""
        self._steps = TensorSteps()
        self._early_listings = listings.copied_listings(self.params)
        self._rate = rate_source(self.lr)
        self._observe_rate()

    def __setattr__(self, name: str, value: Any) -> None:
        if "_rate" in vars(self):
            if name != "lr":
                raise AttributeError(f"only lr can be set on an optimiser, not {name}")
            self._rate.set(value)
        super().__setattr__(name, value)

    def _observe_rate(self) -> None:
        if setting := self._rate.state().get(RATE):
            setting.observer = self

    def _was_written(self) -> None:
        """Loading has set the rate."""
        vars(self)["lr"] = self._rate.lr

    def __getstate__(self) -> dict[str, Any]:
        # Their state belongs to these very tensors, and not to their copies.
        if self._leaves or any(weight.observer is not None for weight in self._held):
            raise TypeError("an optimiser of tensors cannot be pickled or copied: keep its state()")
        return vars(self) | {"_held": None, "_early_listings": [], "_steps": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _held=WeakKeyDictionary(), _steps=TensorSteps())
        self._observe_rate()

    @abc.abstractmethod
    def _state_kinds(self) -> dict[str, Kind]:
        """What the rule remembers of each weight, by role."""

    @abc.abstractmethod
    def _change(self, weight: Symbol, gradient: Symbol, rate: Symbol, state: State) -> Symbol:
        """What to subtract from a weight. 16-bit floats come as float32."""

    def _penalty(self) -> float:
        """The multiple of every weight that is added to its gradient."""
        return self.weight_decay

    def _unused_rows(self) -> UnusedRows:
        return UnusedRows.MOVE

    def updates(self, loss: Symbol, params: Any = None) -> Updates:
        """The next value of each of `params`, by default all trainable ones, and of our state."""
        params = self.params if params is None else params
        if not (weights := trained_variables(sym.Group(loss), params)):
            advice = ": give a float variable an init" if params is None else f" in params: {_LAZY}"
            raise GraphError(f"the loss has no trainable parameter{advice}")
        if params is not None and self._early_listings:
            in_loss = {node.out for node in variables(values_of(loss))}
            self._check_listed(params, lambda weight: weight._variable() in in_loss)
        are_bound = all(map(_parameter_of, weights))
        rate, counted = self._rate.for_variables(weights[0].name, None if are_bound else self._held)
        return self._next_values(weights, gradients(loss, weights), rate) | counted

    def step(self) -> None:
        """Moves each tensor of `params` that needs a gradient and has one, all in one call."""
        if not (tensors := tensors_in(self._given_params())):
            raise InputError(f"params holds no trainable weight: {_LAZY}")
        if self._early_listings:
            self._check_listed(self.params, lambda weight: weight._cell.has_gradient)
        leaves: dict[Storage, Tensor] = {}
        for tensor in tensors:
            if tensor.need_grad and tensor.parent is None:
                leaves.setdefault(value_storage(tensor), tensor)
            elif tensor.parent and tensor.need_grad and tensor._cell.has_gradient:
                raise InputError(f"only a leaf is optimised, not a result of {tensor.parent.name}")
        if found := self._gradients([*leaves.values()]):
            weights, target = [*map(self._parameter_for, found)], target_of(next(iter(found)))
            self._steps.run(target, weights, [*found.values()], self._for_tensors)
            mark_written(found)

    def _gradients(self, tensors: Sequence[Tensor]) -> dict[Tensor, Storage | Rows]:
        """The gradients that exist. Ranks must agree, so one that only others have is zero."""
        own = [self._gradient_of(tensor) for tensor in tensors]
        reached = [gradient is not None for gradient in own]
        if tensors and self._reduces_over_ranks:
            with modes.changed(auto_forward=True, has_device=True, device=None):
                flags = Tensor(np.array(reached, np.int32))
                reached = calls.apply(all_reduce, ([flags],), {})[0].data
        found = zip(tensors, own, reached, strict=True)
        return {t: gradient or t._cell.zeros() for t, gradient, is_reached in found if is_reached}

    def _gradient_of(self, tensor: Tensor) -> Storage | Rows | None:
        """A list of rows stays one if the rule can skip the others."""
        rows, unused = tensor._cell.rows, self._unused_rows()
        if rows is None or self.transform is not None or unused is UnusedRows.MOVE:
            return tensor._cell.gradient
        # Never fewer than before: the step is compiled for each combination of all tables' counts.
        weight = self._parameter_for(tensor)
        size = self._steps.most_listed[weight] = max(
            rows.size, self._steps.most_listed.get(weight, 0)
        )
        is_needed = unused is UnusedRows.ARE_SKIPPED or is_sparse(size, tensor.size)
        return rows.joined(size) if is_needed else tensor._cell.gradient

    @functools.cached_property
    def _reduces_over_ranks(self) -> bool:
        if self.transform is None:
            return False
        tensors = [tensor for tensor in tensors_in(self.params) if tensor.need_grad]
        trial = [sym.Variable(f"gradient{at}", *tensor._type) for at, tensor in enumerate(tensors)]
        nodes = toposort(values_of(self.transform(list(map(_widened, trial)))))
        return any(node.op is all_reduce for node in nodes)

    def _check_listed(self, params: Any, is_used: Callable[[Weight], bool]) -> None:
        """Refuses a copy of a list of weights that was taken before the model had them all."""
        given = set(map(id, listed(params)))
        for listing in self._early_listings:
            if left := [w.name for w in listing.made_since() if id(w) not in given and is_used(w)]:
                raise InputError(f"params was listed before {left[0]!r} existed: {_LAZY}")

    def zero_grad(self) -> None:
        """Forgets the gradient of each tensor of `params`."""
        for tensor in tensors_in(self._given_params(), frozen_too=True):
            tensor.zero_grad()

    def state(self) -> dict[str, Array]:
        """A copy of all that we remember about the tensors of `params`, for `load_state`."""
        state = self._rate.state(changed_only=True) | self._named_state(self._is_tracked)
        with locked(state.values()):
            return {name: value.materialise(()).host().copy() for name, value in state.items()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Takes over what `state` gave. If any of it does not fit, nothing changes."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state maps names to arrays, so it cannot be {type(state).__name__}")
        rate = self._rate.state()
        if state.keys() - rate.keys() and not named(self._given_params()):
            raise InputError("params holds no weight yet: call the model once, and then load")
        owners = {str(key).rpartition(".")[0] for key in state}
        needed = rate | self._named_state(lambda _, tensor: tensor.need_grad)
        known = rate | self._named_state(lambda name, tensor: tensor.need_grad or name in owners)
        with locked(known.values()):
            restore(known, needed.keys() - {RATE}, state)

    def _given_params(self) -> Any:
        if self.params is None:
            raise InputError("this optimiser has no tensors: give it params=, such as a model")
        return self.params

    def _parameter_for(self, tensor: Tensor) -> Parameter:
        if isinstance(tensor, Weight):
            return tensor._parameter
        if (value := value_storage(tensor)) not in self._leaves:
            self._leaves[value] = Parameter.over("tensor", value)
        return self._leaves[value]

    def _is_tracked(self, name: str, tensor: Tensor) -> bool:
        return tensor.need_grad or self._parameter_for(tensor) in self._held

    def _named_state(self, wanted: Callable[[str, Tensor], bool]) -> dict[str, Parameter]:
        state: dict[str, Parameter] = {}
        for name, tensor in named(self._given_params()).items():
            if wanted(name, tensor):
                held = self._state_of(self._parameter_for(tensor))
                state |= {f"{name}.{role}": value for role, value in held.items()}
        return state

    def _state_of(self, weight: Parameter) -> dict[str, Parameter]:
        held = self._held.setdefault(weight, {})
        for role, kind in self._state_kinds().items():
            if role not in held:
                held[role] = kind.parameter(role, weight)
        return {role: held[role] for role in self._state_kinds()}

    def _state_variables(self, name: str, weight: Parameter | None) -> State:
        if weight is not None:
            held = self._state_of(weight).items()
            return {role: bound_variable(f"{name}.{role}", value) for role, value in held}
        return {
            role: kind.variable(f"{name}.{role}", StateSlot(self._held, name, role))
            for role, kind in self._state_kinds().items()
        }

    def _for_tensors(self, weights: list[Symbol], gradients: list[Symbol]) -> Updates:
        rate, counted = self._rate.for_tensors()
        return self._next_values(weights, gradients, rate) | counted

    def _next_values(self, weights: list[Symbol], gradients: list[Symbol], rate: Any) -> Updates:
        unclipped = self._transformed([*map(_widened, map(_tied, gradients, weights))])
        updates: Updates = {}
        for weight, raw, clipped in zip(weights, unclipped, self._clipped(unclipped), strict=True):
            updates |= self._weight_updates(weight, raw, clipped, rate)
        return updates

    def _weight_updates(
        self, weight: Symbol, unclipped: Symbol, gradient: Symbol, rate: Any
    ) -> Updates:
        own, wide, kinds = _parameter_of(weight), _widened(weight), self._state_kinds()
        decay = own.weight_decay if own else value_of(weight).node.attrs.get("weight_decay")
        if penalty := self._penalty() + (decay or 0):
            gradient = gradient + penalty * wide
        held = self._state_variables(weight.name, own)
        moments = [role for role in held if kinds[role] is Kind.MOMENT]
        state = held | {role: _tied(held[role], wide) for role in moments}
        moved = wide - self._change(wide, gradient, _in_dtype_of(wide, rate), state)
        updates = {weight: _in_dtype_of(weight, moved)}
        updates |= {held[role]: value for role, value in state.items()}
        is_lazy = self._unused_rows() is UnusedRows.ARE_SKIPPED
        if is_lazy or (self._unused_rows() is UnusedRows.STAY and not penalty):
            for old in weight, *map(held.__getitem__, moments):
                updates[old] = apply(on_used_rows, (old, updates[old], unclipped, is_lazy), {})
        return updates

    def _transformed(self, gradients: list[Symbol]) -> list[Symbol]:
        if self.transform is None:
            return gradients
        changed = list(sym.Group(self.transform(list(gradients))))
        if len(changed) != len(gradients):
            raise GraphError(f"transform gave {len(changed)} gradients for {len(gradients)}")
        return list(map(_tied, changed, gradients))

    def _clipped(self, gradients: list[Symbol]) -> list[Symbol]:
        if self.clip_value is not None:
            gradients = clip_by_value(gradients, self.clip_value)
        return gradients if self.clip_norm is None else clip_by_norm(gradients, self.clip_norm)


def _parameter_of(weight: Symbol) -> Parameter | None:
    return bound_parameter(value_of(weight).node)


def _widened(value: Symbol) -> Symbol:
    return apply(widen, (value,), {})


def _tied(value: Symbol, like: Symbol) -> Symbol:
    return apply(ensure_like, (value, like), {})


def _in_dtype_of(like: Symbol, value: Any) -> Symbol:
    return apply(cast_like, (value, like), {})

"""What all optimisers have in common: from gradients to updates, and from updates to a step."""

from __future__ import annotations

import abc
import enum
import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from symgrad import sym
from symgrad._checks import check_count, check_limit, check_number
from symgrad._suggestions import explain_members
from symgrad.eager import calls, modes
from symgrad.eager.row_gradients import Rows
from symgrad.eager.tensor import Tensor, mark_written, target_of, value_storage
from symgrad.eager.weights import Weight
from symgrad.graph_util import gradients
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import toposort
from symgrad.ir.ops.collectives import all_reduce
from symgrad.ir.ops.conversion import cast, cast_like, ensure_like, widen
from symgrad.ir.ops.sources import variables
from symgrad.ir.ops.sparse import is_sparse
from symgrad.nn import listings
from symgrad.optim import accumulation
from symgrad.optim.clipping import clip_by_norm, clip_by_value
from symgrad.optim.groups import ParamGroup, are_groups, new_group
from symgrad.optim.pairing import holds_gradients, paired, storage_for
from symgrad.optim.rates import Rate, rate_source
from symgrad.optim.selection import (
    listed,
    named,
    placed,
    tensors_in,
    trained_variable,
    trained_variables,
)
from symgrad.optim.state import Counter, Held, Kind, State, Updates, bound_variable, restore
from symgrad.optim.stepping import TensorSteps
from symgrad.params import Parameter, StateSlot, bound_parameter, locked
from symgrad.passes.control.used_rows import on_used_rows
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, apply, value_of, values_of, variable_of

_LAZY = "layers make theirs when first called, so give the model itself as params="

_GroupOf: TypeAlias = Callable[[Parameter | Symbol], ParamGroup]


class _Clock(NamedTuple):
    """What one call's updates follow from, beside the weights and their gradients."""

    rates: dict[ParamGroup, Any]
    ticked: Updates
    """The count of steps, if a schedule needs it, after one more."""
    window: accumulation.Window | None


class UnusedRows(enum.Enum):
    """What a rule does to the rows of a table that no lookup used, whose gradient is zero."""

    MOVE = enum.auto()
    STAY = enum.auto()
    """Unless a weight decay moves them. Skipping them then changes no result."""
    ARE_SKIPPED = enum.auto()


@dataclass(eq=False)
@explain_members("Optimizer")
class Optimizer(abc.ABC):
    """The base of all optimisers, which give `updates` to compile, or take a `step` on tensors.

    Gradients are accumulated, and then go through `transform`, the clipping, the weight decay and
    the rule, in that order.

    Args:
        lr: The learning rate: a number, a schedule, or for `updates` a scalar symbol.
        params: What to train: a model, a list or dict of weights, a list of models, or a function
            that returns any of these. Or parameter groups: a list of dicts, each with such
            `"params"` and the settings in which the group differs.
        weight_decay: Adds this many times each weight to its gradient.
        clip_value: Limits each element of a gradient to this magnitude.
        clip_norm: Scales all gradients, of all groups, so that their joint norm is at most this.
        transform: A function from the list of gradients, as symbols, to another, such as
            `distributed.average`.
        accumulate: How many micro-batches make one step, which is on their mean gradient. Each
            `step()`, or call of a compiled step, is one micro-batch.
    """

    lr: Rate
    _: KW_ONLY
    params: Any = field(default=None, repr=False)
    weight_decay: float = 0.0
    clip_value: float | None = None
    clip_norm: float | None = None
    transform: Callable[[list[Symbol]], Sequence[Symbol]] | None = None
    accumulate: int = 1

    def __post_init__(self) -> None:
        _refuse_under_jit("making an optimiser")
        check_number("weight_decay", self.weight_decay)
        check_limit("clip_value", self.clip_value)
        check_limit("clip_norm", self.clip_norm)
        check_count("accumulate", self.accumulate)
        if self.transform is not None and not callable(self.transform):
            raise TypeError(f"transform must be a function, not {type(self.transform).__name__}")
        if isinstance(self.params, Iterator):
            self.params = list(self.params)
        self._held: Held = WeakKeyDictionary()
        self._leaves: dict[Storage, Parameter] = {}
        """A parameter for each tensor of `params` that is no weight."""
        self._steps = TensorSteps()
        self._steps_taken, self._micro_steps = Counter("schedule_steps"), Counter("micro_steps")
        self._accumulated: set[str] = set()
        """The names of the weights for which `updates` has counted micro-batches."""
        self._is_grouped = are_groups(self.params)
        rate = rate_source(self.lr)
        if self._is_grouped:
            self._start_groups()
        else:
            self._early_listings = listings.copied_listings(self.params)
            self._groups: tuple[ParamGroup, ...] = (
                ParamGroup(self, rate, {"params": self.params}),
            )
        self._observe_rates()

    def _start_groups(self) -> None:
        given = [x.get("params") if isinstance(x, Mapping) else x for x in self.params]
        copies = [x for x in given if type(x) in (list, tuple, dict)]
        self._early_listings = listings.copied_listings(listed(copies) if copies else None)
        self._groups = tuple(new_group(self, group) for group in self.params)
        # Refuses a weight in two groups at once, unless that would call a function too early.
        if all(hasattr(x, "parameters") or not callable(x) for x in given):
            self._group_finder()

    @property
    def param_groups(self) -> tuple[ParamGroup, ...]:
        """The parameter groups, in order. An optimiser that was given none has one."""
        return self._groups

    @property
    def _weights(self) -> Any:
        """`params`, without the groups' settings."""
        return [x._given["params"] for x in self._groups] if self._is_grouped else self.params

    def __setattr__(self, name: str, value: Any) -> None:
        if "_groups" in vars(self):
            if name != "lr":
                raise AttributeError(f"only lr can be set on an optimiser, not {name}")
            if not (groups := self._groups_at_default_rate()):
                raise InputError("every group has an lr of its own: set param_groups[i]['lr']")
            for group in groups:
                group["lr"] = value
        super().__setattr__(name, value)

    def _groups_at_default_rate(self) -> list[ParamGroup]:
        return [group for group in self._groups if "lr" not in group._given]

    def _observe_rates(self) -> None:
        for setting in self._rate_settings().values():
            setting.observer = self

    def _was_written(self) -> None:
        """A group's rate has been set or loaded."""
        if groups := self._groups_at_default_rate():
            vars(self)["lr"] = groups[0]["lr"]

    def __getstate__(self) -> dict[str, Any]:
        # Their state belongs to these very tensors, and not to their copies.
        if self._leaves or any(weight.observer is not None for weight in self._held):
            raise TypeError("an optimiser of tensors cannot be pickled or copied: keep its state()")
        return vars(self) | {"_held": None, "_early_listings": [], "_steps": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _held=WeakKeyDictionary(), _steps=TensorSteps())
        self._observe_rates()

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

    def updates(self, loss: Any = None, params: Any = None, *, grads: Any = None) -> Updates:
        """The updates with which a compiled function takes one step.

        Args:
            loss: The symbol to minimise. Gradients may stand here too, as in `grads`.
            params: The weights to train. By default they are the optimiser's own, or else all the
                trainable float parameters of `loss`, or those that `grads` maps.
            grads: Gradients in place of a loss: a mapping from each weight, or its name, to its
                gradient, or a list in the order of `params`. A weight with none is left alone.

        Returns:
            The next value of each weight and of the optimiser's state, for `sg.compile`.

        Example:
            >>> w = sym.Variable("w", init=3.0)
            >>> step = sg.compile(w, updates=sg.optim.SGD(0.25).updates(w * w))
            >>> float(step()), float(step())
            (3.0, 1.5)
        """
        if (loss is None) == (grads is None):
            raise TypeError("updates takes either a loss or grads")
        if are_groups(params):
            raise TypeError("parameter groups go to the optimiser itself, as its params=")
        loss, params = (list(x) if isinstance(x, Iterator) else x for x in (loss, params))
        chosen = self._weights if params is None else params
        if grads is None and holds_gradients(loss, chosen):
            grads = loss
        if grads is None:
            weights = self._trained_by(loss, chosen)
        else:
            given = {trained_variable(w): g for w, g in paired(grads, chosen).items()}
            if not (weights := [weight for weight in given if weight is not None]):
                raise GraphError("grads has no gradient for a trainable weight")
        idle = self._idle_variables(weights, are_all_ours=params is None and chosen is not None)
        held = None if all(map(_parameter_of, weights)) else self._held
        clock = self._clock(lambda counter: counter.for_variables(weights[0].name, held))
        if grads is None:
            found = [*map(_widened, map(_tied, gradients(loss, weights), weights))]
        else:
            found = [_like(_widened(weight), given[weight]) for weight in weights]
        return self._next_values([*weights, *idle], found, clock)

    def _trained_by(self, loss: Any, params: Any) -> list[Symbol]:
        if not (weights := trained_variables(sym.Group(loss), params)):
            advice = ": give a float variable an init" if params is None else f" in params: {_LAZY}"
            raise GraphError(f"the loss has no trainable parameter{advice}")
        if params is not None and self._early_listings:
            in_loss = {node.out for node in variables(values_of(loss))}
            self._check_listed(params, lambda weight: weight._variable() in in_loss)
        return weights

    def _idle_variables(self, weights: list[Symbol], are_all_ours: bool) -> list[Symbol]:
        """The other weights, to which another function's micro-batch may have given a gradient."""
        if self.accumulate == 1:
            return []
        if are_all_ours:
            ours, moved = dict.fromkeys(map(trained_variable, listed(self._weights))), set(weights)
            return [weight for weight in ours if weight is not None and weight not in moved]
        names = {weight.name for weight in weights}
        if self._accumulated and self._accumulated != names:
            raise InputError(
                "this optimiser counts the micro-batches of other weights already: give it all of"
                " them as its own params=, or make an optimiser for each set"
            )
        self._accumulated.update(names)
        return []

    def step(self, grads: Any = None, params: Any = None) -> None:
        """Moves each tensor of the optimiser's `params` that needs a gradient and has one.

        Args:
            grads: Gradients to use in place of each tensor's `.grad`, as tensors or arrays: a
                mapping from each weight, or its name, to its gradient, or a list.
            params: The weights that `grads` lists or names, by default the optimiser's own.

        Example:
            >>> w = sg.Tensor([3.0], need_grad=True)
            >>> sg.optim.SGD(0.25, params=[w]).step({w: sg.grad(sym.sum(w * w), w)})
            >>> float(w)
            1.5
        """
        if not (tensors := tensors_in(self._given_params())):
            raise InputError(f"params holds no trainable weight: {_LAZY}")
        given = None if grads is None and params is None else self._given_gradients(grads, params)
        if self._early_listings:
            self._check_listed(self._weights, lambda weight: _has_gradient(weight, None))
        leaves: dict[Storage, Tensor] = {}
        for tensor in tensors:
            if tensor.need_grad and tensor.parent is None:
                leaves.setdefault(value_storage(tensor), tensor)
            elif tensor.parent and tensor.need_grad and _has_gradient(tensor, given):
                raise InputError(f"only a leaf is optimised, not a result of {tensor.parent.name}")
        group_of = self._group_finder()
        if trace := modes.recorder():
            trace.step(
                {t: self._parameter_for(t) for t in leaves.values()}, given, self._for_tensors
            )
        elif found := self._gradients(leaves, given, group_of):
            weights, target = [*map(self._parameter_for, found)], target_of(next(iter(found)))
            layout = self._layout(leaves.values(), group_of)
            self._steps.run(target, weights, [*found.values()], self._for_tensors, layout)
            # An accumulation also moves those that only an earlier micro-batch has reached.
            mark_written(found if self.accumulate == 1 else leaves.values())

    def _given_gradients(self, grads: Any, params: Any) -> dict[Tensor, Any]:
        if grads is None:
            raise TypeError("step takes params only beside grads, to say whose they are")
        given = paired(grads, self._weights if params is None else params)
        if params is not None and not {*given} <= {*tensors_in(self._weights, frozen_too=True)}:
            raise InputError("step was given a gradient for a tensor that is not this optimiser's")
        return given

    def _layout(self, tensors: Collection[Tensor], group_of: _GroupOf) -> Hashable:
        """With groups or accumulation, a step also depends on all the tensors and their groups."""
        if not self._is_grouped and self.accumulate == 1:
            return None
        return tuple((weight, group_of(weight)) for weight in map(self._parameter_for, tensors))

    def _gradients(
        self, leaves: Mapping[Storage, Tensor], given: dict[Tensor, Any] | None, group_of: _GroupOf
    ) -> dict[Tensor, Storage | Rows]:
        """The gradients that exist. Ranks must agree, so one that only others have is zero."""
        tensors = [*leaves.values()]
        if given is None:
            own = [self._gradient_of(tensor, group_of) for tensor in tensors]
        else:
            stored = {value_storage(t): storage_for(t, g, leaves) for t, g in given.items()}
            own = [*map(stored.get, leaves)]
        reached = [gradient is not None for gradient in own]
        if tensors and self._reduces_over_ranks:
            with modes.changed(auto_forward=True, has_device=True, device=None):
                flags = Tensor(np.array(reached, np.int32))
                reached = calls.apply(all_reduce, ([flags],), {})[0].data
        found = zip(tensors, own, reached, strict=True)
        return {t: gradient or t._cell.zeros() for t, gradient, is_reached in found if is_reached}

    def _gradient_of(self, tensor: Tensor, group_of: _GroupOf) -> Storage | Rows | None:
        """A list of rows stays one if the rule can skip the others."""
        if (rows := tensor._cell.rows) is None or self.transform is not None or self.accumulate > 1:
            return tensor._cell.gradient
        weight = self._parameter_for(tensor)
        if (unused := group_of(weight)._rule._unused_rows()) is UnusedRows.MOVE:
            return tensor._cell.gradient
        # Never fewer than before: the step is compiled for each combination of all tables' counts.
        size = self._steps.most_listed[weight] = max(
            rows.size, self._steps.most_listed.get(weight, 0)
        )
        is_needed = unused is UnusedRows.ARE_SKIPPED or is_sparse(size, tensor.size)
        return rows.joined(size) if is_needed else tensor._cell.gradient

    @functools.cached_property
    def _reduces_over_ranks(self) -> bool:
        if self.transform is None:
            return False
        tensors = [tensor for tensor in tensors_in(self._weights) if tensor.need_grad]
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
        """Forgets the `.grad` of each tensor of `params`, but not what `step` has accumulated."""
        for tensor in tensors_in(self._given_params(), frozen_too=True):
            tensor.zero_grad()
        if trace := modes.recorder():
            trace.zeroed.append(lambda: tensors_in(self._weights, frozen_too=True))

    def state(self) -> dict[str, Array]:
        """Returns a copy of all that is remembered about the tensors of `params`, for `load_state`.

        It is a dict of arrays, in which each weight goes by its place in `params`.
        """
        _refuse_under_jit("state()")
        state = self._rate_settings(changed_only=True) | self._counts()
        state |= self._named_state(named(self._given_params()), self._is_tracked)
        with locked(state.values()):
            return {name: value.materialise(()).host().copy() for name, value in state.items()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Takes over `state`, a dict that `state()` gave, or if any of it does not fit, none."""
        _refuse_under_jit("load_state()")
        if not isinstance(state, Mapping):
            raise TypeError(f"state maps names to arrays, so it cannot be {type(state).__name__}")
        rates, counts = self._rate_settings(), self._counts()
        tensors = named(self._given_params())
        if state.keys() - rates.keys() - counts.keys() and not tensors:
            raise InputError("params holds no weight yet: call the model once, and then load")
        owners = _owners(state)
        needed = counts | self._named_state(tensors, lambda _, tensor: tensor.need_grad)
        known = rates | needed | self._named_state(tensors, lambda name, _: name in owners)
        with locked(known.values()):
            restore(known, set(needed), state)

    def _own_tensors(self) -> dict[str, Tensor]:
        weights = {} if self.params is None else placed(self._weights)
        return {name: weight for name, weight in weights.items() if isinstance(weight, Tensor)}

    def _checkpointed(
        self, others: Mapping[str, Tensor], saved: Collection[str]
    ) -> dict[str, Parameter]:
        """What a checkpoint keeps of us, or restores, if it has the entries `saved`.

        An optimiser that has no tensors of its own goes by the checkpoint's `others`.
        """
        own, owners = self._own_tensors(), _owners(saved)

        def is_wanted(name: str, tensor: Tensor) -> bool:
            is_held = isinstance(tensor, Weight) and tensor._parameter in self._held
            return name in owners or (self._is_tracked(name, tensor) if own else is_held)

        return self._rate_settings() | self._counts() | self._named_state(own or others, is_wanted)

    def _rate_settings(self, changed_only: bool = False) -> dict[str, Parameter]:
        return {
            f"{at}.lr" if self._is_grouped else "lr": rate.setting
            for at, rate in enumerate(group._rate for group in self._groups)
            if rate.setting and (rate.has_changed or not changed_only)
        }

    def _counts(self) -> dict[str, Parameter]:
        counters = [self._steps_taken] if self._is_scheduled else []
        counters += [self._micro_steps] if self.accumulate > 1 else []
        return {counter.role: counter.parameter for counter in counters}

    @property
    def _is_scheduled(self) -> bool:
        return any(group._rate.is_scheduled for group in self._groups)

    def _given_params(self) -> Any:
        if self.params is None:
            raise InputError("this optimiser has no tensors: give it params=, such as a model")
        return self._weights

    def _group_finder(self) -> _GroupOf:
        """Finds a weight's group, by its parameter or else by its variable."""
        if not self._is_grouped:
            return lambda _: self._groups[0]
        places: dict[Parameter | Symbol, int] = {}
        for at, params in enumerate(self._weights):
            for weight in listed(params, frozen_too=True):
                key = self._parameter_for(weight) if isinstance(weight, Tensor) else _key(weight)
                if (first := places.setdefault(key, at)) != at:
                    name = repr(getattr(weight, "name", weight))
                    raise InputError(f"{name:.80} is in two parameter groups, {first} and {at}")

        def group_of(weight: Parameter | Symbol) -> ParamGroup:
            if weight not in places:
                raise InputError(f"{weight.name!r} is in none of the optimiser's parameter groups")
            return self._groups[places[weight]]

        return group_of

    def _parameter_for(self, tensor: Tensor) -> Parameter:
        if isinstance(tensor, Weight):
            return tensor._parameter
        if (value := value_storage(tensor)) not in self._leaves:
            self._leaves[value] = Parameter.over("tensor", value)
        return self._leaves[value]

    def _is_tracked(self, name: str, tensor: Tensor) -> bool:
        return tensor.need_grad or self._parameter_for(tensor) in self._held

    def _named_state(
        self, tensors: Mapping[str, Tensor], wanted: Callable[[str, Tensor], bool]
    ) -> dict[str, Parameter]:
        state: dict[str, Parameter] = {}
        group_of, sums = self._group_finder(), accumulation.STATE_KINDS
        for name, tensor in tensors.items():
            if wanted(name, tensor):
                weight = self._parameter_for(tensor)
                kinds = group_of(weight)._rule._state_kinds()
                held = self._state_of(weight, kinds | sums if self.accumulate > 1 else kinds)
                state |= {f"{name}.{role}": value for role, value in held.items()}
        return state

    def _state_of(self, weight: Parameter, kinds: Mapping[str, Kind]) -> dict[str, Parameter]:
        held = self._held.setdefault(weight, {})
        for role, kind in kinds.items():
            if role not in held:
                held[role] = kind.parameter(role, weight)
        return {role: held[role] for role in kinds}

    def _state_variables(self, weight: Symbol, kinds: Mapping[str, Kind]) -> State:
        name = weight.name
        if own := _parameter_of(weight):
            held = self._state_of(own, kinds).items()
            return {role: bound_variable(f"{name}.{role}", value) for role, value in held}
        return {
            role: kind.variable(f"{name}.{role}", StateSlot(self._held, name, role))
            for role, kind in kinds.items()
        }

    def _clock(self, variable_for: Callable[[Counter], Symbol]) -> _Clock:
        count = variable_for(self._steps_taken) if self._is_scheduled else None
        taken = None if count is None else apply(cast, (count, DType.float64), {})
        rates = {group: group._rate.at(taken) for group in self._groups}
        ticked = {} if count is None else {count: count + 1}
        if self.accumulate == 1:
            return _Clock(rates, ticked, None)
        window = accumulation.Window(self.accumulate, variable_for(self._micro_steps))
        return _Clock(rates, accumulation.only_if(window.is_full, ticked), window)

    def _for_tensors(self, weights: list[Symbol], gradients: list[Symbol]) -> Updates:
        clock, idle = self._clock(Counter.for_tensors), []
        if clock.window:
            tensors = (x for x in tensors_in(self._weights) if x.need_grad and x.parent is None)
            ours, moved = map(self._parameter_for, tensors), set(map(_parameter_of, weights))
            others = dict.fromkeys(weight for weight in ours if weight not in moved)
            idle = [bound_variable(f"idle{at}", weight) for at, weight in enumerate(others)]
        wide = [*map(_widened, map(_tied, gradients, weights))]
        return self._next_values([*weights, *idle], wide, clock)

    def _next_values(
        self, weights: list[Symbol], gradients: list[Symbol], clock: _Clock
    ) -> Updates:
        """Only an accumulation has more weights than gradients: the last ones have none now."""
        groups = [*map(self._group_finder(), map(_key, weights))]
        unclipped = self._transformed(gradients)
        conditions: list[Symbol] = []
        sums: Updates = {}
        if clock.window:
            # An all-reduce is linear. Where it comes first, every rank holds the same sums, and so
            # one rank's checkpoint serves all.
            is_done = _are_all_reduced(unclipped, gradients)
            parts = unclipped if is_done else gradients
            means, conditions, sums = self._accumulation(weights, parts, clock.window)
            unclipped = means if is_done else self._transformed(means)
        updates: Updates = {}
        for at, gradient in enumerate(self._clipped(unclipped, groups)):
            rule, rate = groups[at]._rule, clock.rates[groups[at]]
            moved = self._weight_updates(rule, weights[at], unclipped[at], gradient, rate)
            updates |= accumulation.only_if(conditions[at], moved) if clock.window else moved
        return updates | sums | clock.ticked

    def _accumulation(
        self, weights: list[Symbol], gradients: list[Symbol], window: accumulation.Window
    ) -> tuple[list[Symbol], list[Symbol], Updates]:
        """Each weight's mean gradient and whether it moves, and the updates of the sums."""
        means, conditions, updates = [], [], dict(window.updates)
        for weight, gradient in itertools.zip_longest(weights, gradients):
            held = self._state_variables(weight, accumulation.STATE_KINDS)
            state = held | {"gradient_sum": _tied(held["gradient_sum"], _widened(weight))}
            mean, moves = window.add(gradient, state)
            means.append(mean)
            conditions.append(moves)
            updates |= {held[role]: value for role, value in state.items()}
        return means, conditions, updates

    def _weight_updates(
        self, rule: Optimizer, weight: Symbol, unclipped: Symbol, gradient: Symbol, rate: Any
    ) -> Updates:
        own, wide, kinds = _parameter_of(weight), _widened(weight), rule._state_kinds()
        decay = own.weight_decay if own else value_of(weight).node.attrs.get("weight_decay")
        if penalty := rule._penalty() + (decay or 0):
            gradient = gradient + penalty * wide
        held = self._state_variables(weight, kinds)
        moments = [role for role in held if kinds[role] is Kind.MOMENT]
        state = held | {role: _tied(held[role], wide) for role in moments}
        moved = wide - rule._change(wide, gradient, _in_dtype_of(wide, rate), state)
        updates = {weight: _in_dtype_of(weight, moved)}
        updates |= {held[role]: value for role, value in state.items()}
        is_lazy = rule._unused_rows() is UnusedRows.ARE_SKIPPED
        if is_lazy or (rule._unused_rows() is UnusedRows.STAY and not penalty):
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

    def _clipped(self, gradients: list[Symbol], groups: list[ParamGroup]) -> list[Symbol]:
        gradients = clip_by_value(gradients, [group._rule.clip_value for group in groups])
        return gradients if self.clip_norm is None else clip_by_norm(gradients, self.clip_norm)


def _are_all_reduced(results: list[Symbol], gradients: list[Symbol]) -> bool:
    """Whether a transform is an all-reduce and no more."""
    nodes = toposort(values_of(results), set(values_of(gradients)))
    return {node.op for node in nodes} - {ensure_like} == {all_reduce}


def _has_gradient(tensor: Tensor, given: Mapping[Tensor, Any] | None) -> bool:
    if given is not None:
        return tensor in given
    trace = modes.recorder()
    return trace.gradient_of(tensor) is not None if trace else tensor._cell.has_gradient


def _refuse_under_jit(action: str) -> None:
    if modes.recorder():
        raise GraphError(f"jit: {action} would happen only once, in the trace: do it outside")


def _owners(names: Collection[Any]) -> set[str]:
    """The places of the weights that these entries of a state belong to."""
    return {str(name).rpartition(".")[0] for name in names}


def _key(weight: Symbol) -> Parameter | Symbol:
    return _parameter_of(weight) or weight


def _parameter_of(weight: Symbol) -> Parameter | None:
    return bound_parameter(variable_of(weight, "what is optimised"))


def _widened(value: Symbol) -> Symbol:
    return apply(widen, (value,), {})


def _tied(value: Symbol, like: Symbol) -> Symbol:
    return apply(ensure_like, (value, like), {})


def _like(weight: Symbol, gradient: Any) -> Symbol:
    return _tied(_in_dtype_of(weight, gradient), weight)


def _in_dtype_of(like: Symbol, value: Any) -> Symbol:
    return apply(cast_like, (value, like), {})

"""The interface of all optimisers: which weights a step moves, and by which gradients."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from symgrad import sym
from symgrad._checks import check_count, check_limit, check_number
from symgrad._suggestions import explain_members
from symgrad.eager import modes
from symgrad.eager.tensor import Tensor, mark_written, target_of, value_storage
from symgrad.eager.weights import Weight
from symgrad.graph_util import gradients
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.ops.sources import variables
from symgrad.nn import listings
from symgrad.optim.collecting import Collector
from symgrad.optim.groups import GroupOf, ParamGroup, are_groups, group_finder, new_group
from symgrad.optim.memory import Memory, parameter_of
from symgrad.optim.naming import NamedState
from symgrad.optim.pairing import holds_gradients, paired
from symgrad.optim.rates import Rate, rate_source
from symgrad.optim.selection import listed, tensors_in, trained_variable, trained_variables
from symgrad.optim.state import Counter, Kind, State, Updates, bound_variable
from symgrad.optim.stepping import TensorSteps
from symgrad.optim.updating import UnusedRows, Updater, in_dtype_of, tied, widened
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, values_of

_LAZY = "layers make theirs when first called, so give the model itself as params="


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
        self._memory = Memory()
        self._steps, self._collector = TensorSteps(), Collector(self)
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
        # Refuses a weight in two groups now, unless `params` has a function, which must wait.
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
        for setting in NamedState(self).rate_settings().values():
            setting.observer = self

    def _was_written(self) -> None:
        """Keeps `lr` up to date, once a group's rate has been set or loaded."""
        if groups := self._groups_at_default_rate():
            vars(self)["lr"] = groups[0]["lr"]

    def __getstate__(self) -> dict[str, Any]:
        caches: dict[str, Any] = {"_early_listings": [], "_steps": None, "_collector": None}
        return vars(self) | caches | {"_memory": copy.copy(self._memory)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).update(_steps=TensorSteps(), _collector=Collector(self))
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
        held = None if all(map(parameter_of, weights)) else self._memory.held
        updater = Updater(self, lambda counter: counter.for_variables(weights[0].name, held))
        if grads is None:
            found = [*map(widened, map(tied, gradients(loss, weights), weights))]
        else:
            found = [_like(widened(weight), given[weight]) for weight in weights]
        return updater.updates([*weights, *idle], found)

    def _trained_by(self, loss: Any, params: Any) -> list[Symbol]:
        if not (weights := trained_variables(sym.Group(loss), params)):
            advice = ": give a float variable an init" if params is None else f" in params: {_LAZY}"
            raise GraphError(f"the loss has no trainable parameter{advice}")
        if params is not None and self._early_listings:
            in_loss = {node.out for node in variables(values_of(loss))}
            self._check_listed(params, lambda weight: weight._variable() in in_loss)
        return weights

    def _idle_variables(self, weights: list[Symbol], are_all_ours: bool) -> list[Symbol]:
        """In an accumulation, the weights that only other functions' micro-batches may reach."""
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
                {t: self._memory.parameter_for(t) for t in leaves.values()},
                given,
                self._for_tensors,
            )
        elif found := self._collector.gradients(leaves, given, group_of):
            weights, target = (
                [*map(self._memory.parameter_for, found)],
                target_of(next(iter(found))),
            )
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

    def _layout(self, tensors: Collection[Tensor], group_of: GroupOf) -> Hashable:
        """What a compiled step is cached by, beside its gradients: each tensor's group."""
        if not self._is_grouped and self.accumulate == 1:
            return None
        return tuple(
            (weight, group_of(weight)) for weight in map(self._memory.parameter_for, tensors)
        )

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
        return NamedState(self).copied()

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Takes over `state`, a dict that `state()` gave, or if any of it does not fit, none."""
        _refuse_under_jit("load_state()")
        NamedState(self).load(state)

    @property
    def _is_scheduled(self) -> bool:
        return any(group._rate.is_scheduled for group in self._groups)

    def _given_params(self) -> Any:
        if self.params is None:
            raise InputError("this optimiser has no tensors: give it params=, such as a model")
        return self._weights

    def _group_finder(self) -> GroupOf:
        if self._is_grouped:
            return group_finder(self._groups, self._memory)
        return lambda _: self._groups[0]

    def _for_tensors(self, weights: list[Symbol], gradients: list[Symbol]) -> Updates:
        """The updates of an eager or a jitted step, in which `weights` stand for tensors."""
        updater, idle = Updater(self, Counter.for_tensors), []
        if self.accumulate > 1:
            tensors = (x for x in tensors_in(self._weights) if x.need_grad and x.parent is None)
            ours, moved = map(self._memory.parameter_for, tensors), set(map(parameter_of, weights))
            others = dict.fromkeys(weight for weight in ours if weight not in moved)
            idle = [bound_variable(f"idle{at}", weight) for at, weight in enumerate(others)]
        wide = [*map(widened, map(tied, gradients, weights))]
        return updater.updates([*weights, *idle], wide)


def _has_gradient(tensor: Tensor, given: Mapping[Tensor, Any] | None) -> bool:
    if given is not None:
        return tensor in given
    trace = modes.recorder()
    return trace.gradient_of(tensor) is not None if trace else tensor._cell.has_gradient


def _refuse_under_jit(action: str) -> None:
    if modes.recorder():
        raise GraphError(f"jit: {action} would happen only once, in the trace: do it outside")


def _like(weight: Symbol, gradient: Any) -> Symbol:
    return tied(in_dtype_of(weight, gradient), weight)

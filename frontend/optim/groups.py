"""Parameter groups: parts of an optimiser's weights, each with settings of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from symgrad.eager.tensor import Tensor
from symgrad.ir.errors import InputError
from symgrad.optim.memory import Memory, parameter_of
from symgrad.optim.rates import RateSource
from symgrad.optim.selection import listed
from symgrad.params import Parameter
from symgrad.symbol import Symbol

if TYPE_CHECKING:
    from symgrad.optim.optimizer import Optimizer

_GLOBAL = ("clip_norm", "transform", "accumulate")
"""The settings that concern all of an optimiser's gradients at once."""


class ParamGroup(Mapping[str, Any]):
    """One of an optimiser's `param_groups`, which reads as a dict of `"params"` and each setting.

    Only `"lr"` can be assigned, and only if it is a number.

    Example:
        >>> sgd = sg.optim.SGD(0.1, params=[{"params": nn.Dense(2), "momentum": 0.9}])
        >>> sgd.param_groups[0]["lr"] /= 2
        >>> sgd.param_groups[0]["lr"], sgd.param_groups[0]["momentum"]
        (0.05, 0.9)
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # weights cannot be compared with `==`

    def __init__(self, rule: Optimizer, rate: RateSource, given: Mapping[str, Any]) -> None:
        self._rule, self._rate, self._given = rule, rate, dict(given)

    def __getitem__(self, key: str) -> Any:
        if key == "params":
            return [] if self._given[key] is None else listed(self._given[key], frozen_too=True)
        if key == "lr":
            return self._rate.lr
        return getattr(self._rule, key) if key in _settings_of(self._rule) else self._given[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "lr":
            raise InputError(f"only 'lr' can be set on a parameter group, not {key!r}")
        self._rate.set(value)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(["params", *_settings_of(self._rule), *self._given]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"ParamGroup({dict(self)})"


GroupOf: TypeAlias = Callable[[Parameter | Symbol], ParamGroup]
"""From a weight, as `key_of` gives it, to its group."""


def key_of(weight: Symbol) -> Parameter | Symbol:
    return parameter_of(weight) or weight


def group_finder(groups: Sequence[ParamGroup], memory: Memory) -> GroupOf:
    """For the weights that the groups hold now. It refuses one that is in two."""
    places: dict[Parameter | Symbol, int] = {}
    for at, group in enumerate(groups):
        for weight in group["params"]:
            key = memory.parameter_for(weight) if isinstance(weight, Tensor) else key_of(weight)
            if (first := places.setdefault(key, at)) != at:
                name = repr(getattr(weight, "name", weight))
                raise InputError(f"{name:.80} is in two parameter groups, {first} and {at}")

    def group_of(weight: Parameter | Symbol) -> ParamGroup:
        if weight not in places:
            raise InputError(f"{weight.name!r} is in none of the optimiser's parameter groups")
        return groups[places[weight]]

    return group_of


def are_groups(params: Any) -> bool:
    return isinstance(params, list | tuple) and any(map(_is_group, params))


def _is_group(item: Any) -> bool:
    return isinstance(item, Mapping) and "params" in item


def new_group(optimizer: Optimizer, given: Any) -> ParamGroup:
    """Its rule is an optimiser like this one, but with the group's settings and no weights."""
    if not _is_group(given):
        raise TypeError(f"each parameter group is a dict with 'params', but one is {given!r:.60}")
    settings, known = dict(given), _settings_of(optimizer)
    if isinstance(params := settings.pop("params"), Iterator):
        params = list(params)
    if params is None:
        raise TypeError("a group's 'params' is a model or a list of weights, not None")
    settings.pop("name", None)
    for key in settings:
        if key in _GLOBAL:
            raise InputError(f"{key} concerns all groups at once: give it to the optimiser itself")
        if key not in known:
            rule = type(optimizer).__name__
            raise InputError(f"a group of {rule} has no setting {key!r}; there are {known}")
    alone = dataclasses.replace(optimizer, params=None, **settings)
    return ParamGroup(alone, alone.param_groups[0]._rate, {**given, "params": params})


def _settings_of(rule: Optimizer) -> list[str]:
    return [x.name for x in dataclasses.fields(rule) if x.name not in ("params", *_GLOBAL)]

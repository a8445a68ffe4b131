"""Where a step gets its learning rate from. None is compiled in, so no change compiles again."""

from __future__ import annotations

from typing import Any, TypeAlias

from symgrad._checks import check_number
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import InputError
from symgrad.ir.ops.conversion import cast
from symgrad.ir.origin import fresh_name
from symgrad.optim.schedules import RateFunction
from symgrad.optim.state import Held, Kind, Updates, bound_variable, zeros
from symgrad.params import Parameter, StateSlot
from symgrad.symbol import Symbol, apply

Rate: TypeAlias = float | Symbol | RateFunction

RATE = "lr"
_COUNT = "schedule_steps"


class RateSource:
    """A rate that the graph computes, or that each call passes."""

    def __init__(self, lr: Any) -> None:
        self._lr = lr

    @property
    def lr(self) -> Any:
        return self._lr

    def state(self, changed_only: bool = False) -> dict[str, Parameter]:
        """What a loop on tensors must keep, to go on at the same rate."""
        return {}

    def for_tensors(self) -> tuple[Any, Updates]:
        """The rate of a step, and what that step must update for the rate of the next."""
        return self._lr, {}

    def for_variables(self, first_weight: str, held: Held | None) -> tuple[Any, Updates]:
        """The same for a compiled step. `held` is given if some weight is not bound."""
        return self.for_tensors()

    def set(self, lr: Any) -> None:
        raise InputError("lr can be set only on an optimiser that was given a number for it")


class _Adjustable(RateSource):
    def __init__(self, lr: float) -> None:
        self._setting = Parameter.over(f"{fresh_name('optimizer')}.lr", zeros((), DType.float64))
        self._setting.is_setting = True
        super().__init__(bound_variable(self._setting.name, self._setting))
        self.set(lr)
        self._first = self.lr

    @property
    def lr(self) -> float:
        return float(self._setting.materialise(()).host())

    def state(self, changed_only: bool = False) -> dict[str, Parameter]:
        return {} if changed_only and self.lr == self._first else {RATE: self._setting}

    def set(self, lr: Any) -> None:
        check_number("lr", lr)
        self._setting.materialise(()).host(writing=True)[()] = lr


class _Scheduled(RateSource):
    def __init__(self, lr: RateFunction) -> None:
        super().__init__(lr)
        self._count = Kind.COUNT.parameter(_COUNT)
        self._bound_count: Symbol | None = None

    def state(self, changed_only: bool = False) -> dict[str, Parameter]:
        return {_COUNT: self._count}

    def for_tensors(self) -> tuple[Any, Updates]:
        return self._counted_by(bound_variable(_COUNT, self._count))

    def for_variables(self, first_weight: str, held: Held | None) -> tuple[Any, Updates]:
        name = f"{first_weight}.{_COUNT}"  # two optimisers in one step have different weights
        if held is not None:
            return self._counted_by(
                Kind.COUNT.variable(name, StateSlot(held, first_weight, _COUNT))
            )
        if self._bound_count is None:
            self._bound_count = bound_variable(name, self._count)
        return self._counted_by(self._bound_count)

    def _counted_by(self, count: Symbol) -> tuple[Any, Updates]:
        rate = self._lr(apply(cast, (count, DType.float64), {}))
        if not isinstance(rate, Symbol):
            check_number("what the schedule gives", rate)
        return rate, {count: count + 1}


def rate_source(lr: Any) -> RateSource:
    if isinstance(lr, Symbol):
        return RateSource(lr)
    if hasattr(lr, "parameters") or isinstance(lr, list | tuple | dict):
        raise TypeError(f"lr must be a number, not {type(lr).__name__}: pass weights as params=")
    return _Scheduled(lr) if callable(lr) else _Adjustable(lr)

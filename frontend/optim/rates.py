"""Where a step gets its learning rate from. None is compiled in, so no change compiles again."""

from __future__ import annotations

from typing import Any, TypeAlias

from symgrad.checks import check_number
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import InputError
from symgrad.ir.ops.conversion import cast
from symgrad.ir.origin import fresh_name
from symgrad.optim.schedules import RateFunction
from symgrad.optim.state import Kind, Updates, live_variable, zeros
from symgrad.params import LiveParameter, Setting
from symgrad.symbol import Symbol, apply

Rate: TypeAlias = float | Symbol | RateFunction

_COUNT = "schedule_steps"


class RateSource:
    """A rate that the graph computes, or that each call passes."""

    def __init__(self, lr: Any) -> None:
        self._lr = lr
        self.state: dict[str, LiveParameter] = {}

    def for_tensors(self) -> tuple[Any, Updates]:
        """The rate of a step, and what that step must update for the rate of the next."""
        return self._lr, {}

    def for_variables(self, first_weight: str, are_live: bool) -> tuple[Any, Updates]:
        """The same for a compiled step, in which names matter."""
        return self.for_tensors()

    def set(self, lr: Any) -> None:
        raise InputError("lr can be set only on an optimiser that was given a number for it")


class _Adjustable(RateSource):
    def __init__(self, lr: float) -> None:
        self._setting = Setting(f"{fresh_name('optimizer')}.lr", zeros((), DType.float64))
        super().__init__(live_variable(self._setting.name, self._setting))
        self.set(lr)

    def set(self, lr: Any) -> None:
        check_number("lr", lr)
        self._setting.materialise(()).host(writing=True)[()] = lr


class _Scheduled(RateSource):
    def __init__(self, lr: RateFunction) -> None:
        super().__init__(lr)
        self.state[_COUNT] = LiveParameter(_COUNT, zeros((), DType.int64))
        self._live_count: Symbol | None = None

    def for_tensors(self) -> tuple[Any, Updates]:
        return self._counted_by(live_variable(_COUNT, self.state[_COUNT]))

    def for_variables(self, first_weight: str, are_live: bool) -> tuple[Any, Updates]:
        name = f"{first_weight}.{_COUNT}"  # two optimisers in one step have different weights
        if not are_live:
            return self._counted_by(Kind.COUNT.variable(name))
        if self._live_count is None:
            self._live_count = live_variable(name, self.state[_COUNT])
        return self._counted_by(self._live_count)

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

"""Where a step gets its learning rate from. None is compiled in, so no change compiles again."""

from __future__ import annotations

import typing
from typing import Any, TypeAlias

from symgrad._checks import check_number
from symgrad.eager import modes
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import InputError
from symgrad.ir.origin import fresh_name
from symgrad.optim.state import bound_variable, zeros
from symgrad.params import Parameter
from symgrad.symbol import Symbol

Rate: TypeAlias = float | Symbol | Any
"""`Any` stands for a schedule, and lets `optimiser.lr *= 0.5` pass a type checker."""


class RateSource:
    """A rate that the graph computes, or that each call passes."""

    is_scheduled = False
    setting: Parameter | None = None
    """Where a rate that can be set is kept."""

    def __init__(self, lr: Any) -> None:
        self._lr = lr

    @property
    def lr(self) -> Any:
        return self._lr

    @property
    def has_changed(self) -> bool:
        return False

    def at(self, taken: Symbol | None) -> Any:
        """The rate after `taken` steps, which are counted only for a schedule."""
        return self._lr

    def set(self, lr: Any) -> None:
        raise InputError("lr can be set only on an optimiser that was given a number for it")


class _Adjustable(RateSource):
    setting: Parameter

    def __init__(self, lr: float) -> None:
        self.setting = Parameter.over(f"{fresh_name('optimizer')}.lr", zeros((), DType.float64))
        self.setting.is_setting = True
        super().__init__(bound_variable(self.setting.name, self.setting))
        self.set(lr)
        self._first = self.lr

    @property
    def lr(self) -> float:
        if trace := modes.recorder():
            return typing.cast(float, trace.setting(self._lr))
        return float(self.setting.materialise(()).host())

    @property
    def has_changed(self) -> bool:
        return self.lr != self._first

    def set(self, lr: Any) -> None:
        trace = modes.recorder()
        if not (trace and isinstance(lr, Symbol)):
            check_number("lr", lr)
        if trace:
            trace.set_setting(self._lr, lr)
        else:
            self.setting.materialise(()).host(writing=True)[()] = lr
        if self.setting.observer is not None:
            self.setting.observer._was_written()


class _Scheduled(RateSource):
    is_scheduled = True

    def at(self, taken: Symbol | None) -> Any:
        rate = self._lr(taken)
        if not isinstance(rate, Symbol):
            check_number("what the schedule gives", rate)
        return rate


def rate_source(lr: Any) -> RateSource:
    if isinstance(lr, Symbol):
        return RateSource(lr)
    if hasattr(lr, "parameters") or isinstance(lr, list | tuple | dict):
        raise TypeError(f"lr must be a number, not {type(lr).__name__}: pass weights as params=")
    return _Scheduled(lr) if callable(lr) else _Adjustable(lr)

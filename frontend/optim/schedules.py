"""Learning rates that depend on how many steps have been taken. The step itself computes them."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from symgrad import sym
from symgrad._checks import check_count, check_number
from symgrad.function import compile
from symgrad.symbol import Symbol

RateFunction: TypeAlias = Callable[[Symbol], Any]


class Schedule(abc.ABC):
    """A function from the number of steps taken so far, a float64 symbol, to the next rate."""

    @abc.abstractmethod
    def __call__(self, taken: Symbol, /) -> Symbol:
        """Returns the rate after `taken` steps, as a symbol."""

    def at(self, taken: Any) -> Any:
        """Returns the rate after `taken` steps, or an array of rates for an array of counts."""
        count = sym.Variable("taken", np.shape(taken), "float64")
        return compile(self(count), [count], target="numpy")(taken)[()]


@dataclass(frozen=True)
class _Geometric(Schedule):
    lr: float
    every: int
    factor: float = 0.1

    def __post_init__(self) -> None:
        check_number("lr", self.lr)
        check_count("every", self.every)
        check_number("factor", self.factor)


class StepDecay(_Geometric):
    """`lr`, multiplied by `factor` at the end of each run of `every` steps.

    Example:
        >>> sg.optim.StepDecay(1.0, every=10, factor=0.5).at([0, 9, 10, 20]).round(3).tolist()
        [1.0, 1.0, 0.5, 0.25]
    """

    def __call__(self, taken: Symbol, /) -> Symbol:
        return self.lr * self.factor ** (taken // self.every)


class ExponentialDecay(_Geometric):
    """`lr`, falling smoothly by `factor` in each `every` steps.

    Example:
        >>> sg.optim.ExponentialDecay(1.0, every=10, factor=0.25).at([0, 5, 10]).round(3).tolist()
        [1.0, 0.5, 0.25]
    """

    def __call__(self, taken: Symbol, /) -> Symbol:
        return self.lr * self.factor ** (taken / self.every)


@dataclass(frozen=True)
class _Descent(Schedule):
    lr: float
    steps: int
    final: float = 0.0

    def __post_init__(self) -> None:
        check_number("lr", self.lr)
        check_count("steps", self.steps)
        check_number("final", self.final)

    def __call__(self, taken: Symbol, /) -> Symbol:
        height = self._height(sym.minimum(taken / self.steps, 1))
        return self.lr * height + self.final * (1 - height)

    @abc.abstractmethod
    def _height(self, progress: Symbol) -> Symbol:
        """Falls from 1 to 0 as `progress` rises from 0 to 1."""


class LinearDecay(_Descent):
    """From `lr` to `final` along a straight line of `steps` steps, and `final` from then on.

    Example:
        >>> sg.optim.LinearDecay(1.0, steps=4).at([0, 1, 4, 9]).round(3).tolist()
        [1.0, 0.75, 0.0, 0.0]
    """

    def _height(self, progress: Symbol) -> Symbol:
        return 1 - progress


class CosineDecay(_Descent):
    """From `lr` to `final` along half a cosine of `steps` steps, and `final` from then on.

    Example:
        >>> sg.optim.CosineDecay(1.0, steps=6).at([0, 2, 3, 6]).round(3).tolist()
        [1.0, 0.75, 0.5, 0.0]
    """

    def _height(self, progress: Symbol) -> Symbol:
        cosine: Symbol = sym.cos(math.pi * progress)
        return (1 + cosine) / 2


@dataclass(frozen=True)
class Piecewise(Schedule):
    """`lr` at first. `changes` maps a number of steps taken to the rate from then on.

    Example:
        >>> sg.optim.Piecewise(1.0, {5: 0.1}).at([4, 5]).round(3).tolist()
        [1.0, 0.1]
    """

    lr: float
    changes: Mapping[int, float]

    def __post_init__(self) -> None:
        check_number("lr", self.lr)
        if not isinstance(self.changes, Mapping):
            raise TypeError(f"changes must be a dict of rates, not {type(self.changes).__name__}")
        for start, rate in self.changes.items():
            check_count("a step in changes", start)
            check_number("a rate in changes", rate)

    def __call__(self, taken: Symbol, /) -> Symbol:
        rate: Symbol = sym.full_like(taken, self.lr)
        for start in sorted(self.changes):
            rate = sym.where(taken < start, rate, self.changes[start])
        return rate


@dataclass(frozen=True)
class Warmup(Schedule):
    """Rises to `lr` in `steps` equal steps. If `lr` is a schedule, it starts only after them.

    Example:
        >>> sg.optim.Warmup(1.0, steps=4).at([0, 1, 3, 9]).round(3).tolist()
        [0.25, 0.5, 1.0, 1.0]
    """

    lr: float | RateFunction
    steps: int

    def __post_init__(self) -> None:
        if isinstance(self.lr, Symbol) or not callable(self.lr):
            check_number("lr", self.lr)
        check_count("steps", self.steps)

    def __call__(self, taken: Symbol, /) -> Symbol:
        full = self.lr(sym.maximum(taken - self.steps, 0)) if callable(self.lr) else self.lr
        rate: Symbol = sym.minimum((taken + 1) / self.steps, 1) * full
        return rate

"""Optimisers. Each builds the `updates` of a compiled training step."""

from __future__ import annotations

import abc
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass

from symgrad import sym
from symgrad.graph_util import gradients
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import Node
from symgrad.ir.ops.conversion import cast_like, ensure_like, widen
from symgrad.ir.state import state_changes, trained_state
from symgrad.passes.inference import infer
from symgrad.symbol import Symbol, apply, values_of, variable_of

__all__ = ["SGD", "Adam", "Optimizer"]

Updates = dict[Symbol, Symbol]


class Optimizer(abc.ABC):
    """What all optimisers have in common. Their state is in parameters of the compiled step."""

    def updates(self, loss: Symbol, params: Iterable[Symbol] | None = None) -> Updates:
        """The next value of each of `params`, by default all trainable ones, and of our state."""
        weights = _trainable(sym.Group(loss)) if params is None else list(sym.Group(params))
        for weight in weights:
            variable_of(weight, "what is optimised")
        if not weights:
            raise GraphError("the loss has no trainable parameter: give a float variable an init")
        updates: Updates = {}
        for weight, gradient in zip(weights, gradients(loss, weights), strict=True):
            wide = apply(widen, (weight,), {})
            slope = apply(widen, (apply(ensure_like, (gradient, weight), {}),), {})
            moved, state = self._step(weight.name, wide, slope)
            updates |= {weight: apply(cast_like, (moved, weight), {}), **state}
        return updates

    @abc.abstractmethod
    def _step(self, name: str, weight: Symbol, gradient: Symbol) -> tuple[Symbol, Updates]:
        """The next value of the weight `name`, and of its state. 16-bit floats come as float32."""


def _trainable(loss: Symbol) -> list[Symbol]:
    inference = infer(values_of(loss))

    def is_trainable(node: Node) -> bool:
        dtype = inference.type_of(node.out).dtype
        is_float = dtype is not None and dtype.is_float
        return node.attrs["init"] is not None and node.attrs["trainable"] and is_float

    state = state_changes(inference.nodes).keys() - trained_state(inference.nodes)
    return [Symbol([n.out]) for n in inference.variables if is_trainable(n) and n.out not in state]


def _check_setting(name: str, value: float, below: float = math.inf) -> None:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not 0 <= float(value) < below:
        raise InputError(f"{name} must be at least 0 and below {below}, not {value}")


def _check_learning_rate(lr: float | Symbol) -> None:
    if not isinstance(lr, Symbol):
        _check_setting("lr", lr)


def _rate_for(weight: Symbol, lr: float | Symbol) -> float | Symbol:
    return apply(cast_like, (lr, weight), {}) if isinstance(lr, Symbol) else lr


def _state(name: str, weight: Symbol) -> tuple[Symbol, Symbol]:
    """A parameter that starts as zeros like `weight`, and its value tied to that type."""
    state = sym.Variable(name, init=0.0, trainable=False)
    return state, apply(ensure_like, (state, weight), {})


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent. `lr` is a number, or a scalar symbol that may change from call to call."""

    lr: float | Symbol = 0.01

    def __post_init__(self) -> None:
        _check_learning_rate(self.lr)

    def _step(self, name: str, weight: Symbol, gradient: Symbol) -> tuple[Symbol, Updates]:
        return weight - _rate_for(weight, self.lr) * gradient, {}


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam, with `eps` added to the root of the bias-corrected second moment.

    A weight `w` has its state in the parameters `w.adam_mean`, `w.adam_square` and `w.adam_steps`.
    The first two are float32 for a 16-bit weight, in which small squares would vanish.
    """

    lr: float | Symbol = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def __post_init__(self) -> None:
        _check_learning_rate(self.lr)
        _check_setting("beta1", self.beta1, below=1)
        _check_setting("beta2", self.beta2, below=1)
        _check_setting("eps", self.eps)

    def _step(self, name: str, weight: Symbol, gradient: Symbol) -> tuple[Symbol, Updates]:
        steps = sym.Variable(f"{name}.adam_steps", (), "int64", init=0, trainable=False)
        mean_state, mean = _state(f"{name}.adam_mean", weight)
        square_state, square = _state(f"{name}.adam_square", weight)
        count = steps + 1
        mean = self.beta1 * mean + (1 - self.beta1) * gradient
        square = self.beta2 * square + (1 - self.beta2) * (gradient * gradient)
        # The corrections go into two scalars, which leaves one root and one division an element.
        root = sym.sqrt(_filled_share(self.beta2, count))
        rate = _rate_for(weight, self.lr) * root / _filled_share(self.beta1, count)
        moved = weight - rate * mean / (sym.sqrt(square) + self.eps * root)
        return moved, {mean_state: mean, square_state: square, steps: count}


def _filled_share(beta: float, count: Symbol) -> Symbol:
    """`1 - beta ** count`, which in float32 would lose half its digits if written so."""
    return -sym.expm1(count * (math.log(beta) if beta else -math.inf))

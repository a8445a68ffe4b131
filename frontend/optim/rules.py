"""The update rules. Each is written once, as a graph, and serves compiled steps and tensors."""

from __future__ import annotations

from dataclasses import dataclass, field

from symgrad._checks import check_number
from symgrad.ir.ops.optimisation import adam_change, moving_average, sparse_adam_change
from symgrad.ir.ops.special import sqrt
from symgrad.optim.optimizer import Optimizer, UnusedRows
from symgrad.optim.rates import Rate
from symgrad.optim.state import Kind, State
from symgrad.symbol import Symbol, apply


@dataclass(eq=False)
class SGD(Optimizer):
    """Gradient descent, with classical or Nesterov's momentum."""

    lr: Rate = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        check_number("momentum", self.momentum, below=1)
        super().__post_init__()

    def _state_kinds(self) -> dict[str, Kind]:
        return {"sgd_velocity": Kind.MOMENT} if self.momentum else {}

    def _unused_rows(self) -> UnusedRows:
        return UnusedRows.MOVE if self.momentum else UnusedRows.STAY

    def _change(self, weight: Symbol, gradient: Symbol, rate: Symbol, state: State) -> Symbol:
        if not self.momentum:
            return rate * gradient
        velocity = state["sgd_velocity"] = self.momentum * state["sgd_velocity"] + gradient
        return rate * (gradient + self.momentum * velocity if self.nesterov else velocity)


@dataclass(eq=False)
class Adam(Optimizer):
    """Adam, with `eps` added to the root of the bias-corrected second moment."""

    lr: Rate = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def __post_init__(self) -> None:
        check_number("beta1", self.beta1, below=1)
        check_number("beta2", self.beta2, below=1)
        check_number("eps", self.eps)
        super().__post_init__()

    def _state_kinds(self) -> dict[str, Kind]:
        return {"adam_mean": Kind.MOMENT, "adam_square": Kind.MOMENT, "adam_steps": Kind.COUNT}

    def _change(self, weight: Symbol, gradient: Symbol, rate: Symbol, state: State) -> Symbol:
        count = state["adam_steps"] = state["adam_steps"] + 1
        mean = state["adam_mean"] = _moving(state["adam_mean"], gradient, self.beta1)
        square = _moving(state["adam_square"], gradient * gradient, self.beta2)
        state["adam_square"] = square
        return self._step(mean, square, count, rate)

    def _step(self, mean: Symbol, square: Symbol, count: Symbol, rate: Symbol) -> Symbol:
        return apply(adam_change, (mean, square, count, rate, self.beta1, self.beta2, self.eps), {})


@dataclass(eq=False)
class AdamW(Adam):
    """Adam, whose `weight_decay` shrinks the weights directly instead of entering the moments."""

    weight_decay: float = field(default=0.01, kw_only=True)

    def _penalty(self) -> float:
        return 0.0

    def _change(self, weight: Symbol, gradient: Symbol, rate: Symbol, state: State) -> Symbol:
        change = super()._change(weight, gradient, rate, state)
        return change + rate * self.weight_decay * weight if self.weight_decay else change


@dataclass(eq=False)
class SparseAdam(Adam):
    """Lazy Adam, as in PyTorch: only the rows that a step looked up move, with their moments.

    `eps` is added to the root of the second moment before the bias correction. If a weight is not
    read by lookups alone, the rows that move are those whose gradient is not all zeros.
    """

    def _step(self, mean: Symbol, square: Symbol, count: Symbol, rate: Symbol) -> Symbol:
        operands = mean, square, count, rate, self.beta1, self.beta2, self.eps
        return apply(sparse_adam_change, operands, {})

    def _unused_rows(self) -> UnusedRows:
        return UnusedRows.ARE_SKIPPED


@dataclass(eq=False)
class RMSprop(Optimizer):
    """Divides the gradient by the root of a moving mean of its squares, which decays by `alpha`."""

    lr: Rate = 0.01
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, below=1)
        check_number("eps", self.eps)
        check_number("momentum", self.momentum, below=1)
        super().__post_init__()

    def _state_kinds(self) -> dict[str, Kind]:
        roles = ["rmsprop_square", "rmsprop_velocity"] if self.momentum else ["rmsprop_square"]
        return dict.fromkeys(roles, Kind.MOMENT)

    def _change(self, weight: Symbol, gradient: Symbol, rate: Symbol, state: State) -> Symbol:
        square = _moving(state["rmsprop_square"], gradient * gradient, self.alpha)
        state["rmsprop_square"] = square
        direction = gradient / (_root(square) + self.eps)
        if self.momentum:
            direction = self.momentum * state["rmsprop_velocity"] + direction
            state["rmsprop_velocity"] = direction
        return rate * direction


@dataclass(eq=False)
class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    lr: Rate = 0.01
    eps: float = 1e-10

    def __post_init__(self) -> None:
        check_number("eps", self.eps)
        super().__post_init__()

    def _state_kinds(self) -> dict[str, Kind]:
        return {"adagrad_square": Kind.MOMENT}

    def _unused_rows(self) -> UnusedRows:
        return UnusedRows.STAY

    def _change(self, weight: Symbol, gradient: Symbol, rate: Symbol, state: State) -> Symbol:
        square = state["adagrad_square"] = state["adagrad_square"] + gradient * gradient
        return rate * gradient / (_root(square) + self.eps)


def _root(value: Symbol) -> Symbol:
    return apply(sqrt, (value,), {})


def _moving(mean: Symbol, sample: Symbol, decay: float) -> Symbol:
    return apply(moving_average, (mean, sample, decay), {})

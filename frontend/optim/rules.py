"""The update rules. Each is written once, as a graph, and serves compiled steps and tensors."""

from __future__ import annotations

from dataclasses import dataclass, field

from symgrad._checks import check_number
from symgrad.ir.ops.optimisation import (
    adam_change,
    moving_average,
    over_root,
    sparse_adam_change,
    squared_parts,
)
from symgrad.optim.optimizer import Optimizer
from symgrad.optim.rates import Rate
from symgrad.optim.state import Kind, State
from symgrad.optim.updating import UnusedRows
from symgrad.symbol import Symbol, apply


@dataclass(eq=False)
class SGD(Optimizer):
    """Gradient descent, with classical or Nesterov's momentum.

    Args:
        lr: The learning rate: a number, a schedule, or for `updates` a scalar symbol.
        momentum: The decay of the velocity, which sums the gradients. With 0 there is none.
        nesterov: Whether the step looks ahead along the velocity.
        params: What to train: a model, weights, or parameter groups, as for `Optimizer`.
        weight_decay: Adds this many times each weight to its gradient.
        clip_value: Limits each element of a gradient to this magnitude.
        clip_norm: Limits the joint norm of all gradients.
        transform: A function from the list of gradients to another.
        accumulate: How many micro-batches make one step.

    Example:
        >>> w = sg.Tensor([1.0], need_grad=True)
        >>> sg.optim.SGD(0.1, params=[w]).step({w: [2.0]})
        >>> round(float(w), 3)
        0.8
    """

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
    """Adam, with `eps` added to the root of the bias-corrected second moment.

    Args:
        lr: The learning rate: a number, a schedule, or for `updates` a scalar symbol.
        beta1: The decay of the moving mean of the gradients.
        beta2: The decay of the moving mean of their squares.
        eps: Keeps the divisor above zero.
        params: What to train: a model, weights, or parameter groups, as for `Optimizer`.
        weight_decay: Adds this many times each weight to its gradient.
        clip_value: Limits each element of a gradient to this magnitude.
        clip_norm: Limits the joint norm of all gradients.
        transform: A function from the list of gradients to another.
        accumulate: How many micro-batches make one step.

    Example:
        >>> w = sg.Tensor([1.0], need_grad=True)
        >>> sg.optim.Adam(0.1, params=[w]).step({w: [2.0]})
        >>> round(float(w), 3)
        0.9
    """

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
        square = _moving(state["adam_square"], _squared(gradient), self.beta2)
        state["adam_square"] = square
        return self._step(mean, square, count, rate)

    def _step(self, mean: Symbol, square: Symbol, count: Symbol, rate: Symbol) -> Symbol:
        return apply(adam_change, (mean, square, count, rate, self.beta1, self.beta2, self.eps), {})


@dataclass(eq=False)
class AdamW(Adam):
    """Adam, whose `weight_decay` shrinks the weights directly instead of entering the moments.

    Args:
        lr: The learning rate: a number, a schedule, or for `updates` a scalar symbol.
        beta1: The decay of the moving mean of the gradients.
        beta2: The decay of the moving mean of their squares.
        eps: Keeps the divisor above zero.
        params: What to train: a model, weights, or parameter groups, as for `Optimizer`.
        weight_decay: Each step also takes `lr` times this share from each weight.
        clip_value: Limits each element of a gradient to this magnitude.
        clip_norm: Limits the joint norm of all gradients.
        transform: A function from the list of gradients to another.
        accumulate: How many micro-batches make one step.

    Example:
        >>> w = sg.Tensor([1.0], need_grad=True)
        >>> sg.optim.AdamW(0.1, params=[w], weight_decay=0.5).step({w: [2.0]})
        >>> round(float(w), 3)
        0.85
    """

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

    Args:
        lr: The learning rate: a number, a schedule, or for `updates` a scalar symbol.
        beta1: The decay of the moving mean of the gradients.
        beta2: The decay of the moving mean of their squares.
        eps: Keeps the divisor above zero.
        params: What to train: a model, weights, or parameter groups, as for `Optimizer`.
        weight_decay: Adds this many times each weight to its gradient.
        clip_value: Limits each element of a gradient to this magnitude.
        clip_norm: Limits the joint norm of all gradients.
        transform: A function from the list of gradients to another.
        accumulate: How many micro-batches make one step.
    """

    def _step(self, mean: Symbol, square: Symbol, count: Symbol, rate: Symbol) -> Symbol:
        operands = mean, square, count, rate, self.beta1, self.beta2, self.eps
        return apply(sparse_adam_change, operands, {})

    def _unused_rows(self) -> UnusedRows:
        return UnusedRows.ARE_SKIPPED


@dataclass(eq=False)
class RMSprop(Optimizer):
    """Divides the gradient by the root of a moving mean of its squares, which decays by `alpha`.

    Args:
        lr: The learning rate: a number, a schedule, or for `updates` a scalar symbol.
        alpha: The decay of that mean.
        eps: Is added to the root, to keep it above zero.
        momentum: The decay of the velocity, which sums the quotients. With 0 there is none.
        params: What to train: a model, weights, or parameter groups, as for `Optimizer`.
        weight_decay: Adds this many times each weight to its gradient.
        clip_value: Limits each element of a gradient to this magnitude.
        clip_norm: Limits the joint norm of all gradients.
        transform: A function from the list of gradients to another.
        accumulate: How many micro-batches make one step.

    Example:
        >>> w = sg.Tensor([1.0], need_grad=True)
        >>> sg.optim.RMSprop(0.01, params=[w]).step({w: [2.0]})
        >>> round(float(w), 3)
        0.9
    """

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
        square = _moving(state["rmsprop_square"], _squared(gradient), self.alpha)
        state["rmsprop_square"] = square
        direction = apply(over_root, (gradient, square, self.eps), {})
        if self.momentum:
            direction = self.momentum * state["rmsprop_velocity"] + direction
            state["rmsprop_velocity"] = direction
        return rate * direction


@dataclass(eq=False)
class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of all its squares so far.

    Args:
        lr: The learning rate: a number, a schedule, or for `updates` a scalar symbol.
        eps: Is added to the root, to keep it above zero.
        params: What to train: a model, weights, or parameter groups, as for `Optimizer`.
        weight_decay: Adds this many times each weight to its gradient.
        clip_value: Limits each element of a gradient to this magnitude.
        clip_norm: Limits the joint norm of all gradients.
        transform: A function from the list of gradients to another.
        accumulate: How many micro-batches make one step.

    Example:
        >>> w = sg.Tensor([1.0], need_grad=True)
        >>> sg.optim.Adagrad(0.1, params=[w]).step({w: [2.0]})
        >>> round(float(w), 3)
        0.9
    """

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
        square = state["adagrad_square"] = state["adagrad_square"] + _squared(gradient)
        return apply(over_root, (rate * gradient, square, self.eps), {})


def _squared(gradient: Symbol) -> Symbol:
    return apply(squared_parts, (gradient,), {})


def _moving(mean: Symbol, sample: Symbol, decay: float) -> Symbol:
    return apply(moving_average, (mean, sample, decay), {})

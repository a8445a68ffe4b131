"""Sends a draw whose parameters are tensors to the operator that takes them as inputs."""

import numbers
from typing import Any

import numpy as np

from symgrad._expressions.expression import Expression
from symgrad.eager.calls import apply
from symgrad.ir.op import Op
from symgrad.ir.ops.distributions import MAX_TRIALS, rand_binomial
from symgrad.ir.ops.tensor_distributions import WITH_TENSORS


def _is_tensor(parameter: Any) -> bool:
    is_array = isinstance(parameter, np.ndarray) and parameter.ndim > 0
    return is_array or isinstance(parameter, Expression | list | tuple)


def draw(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], called: str) -> Any:
    """As `apply`, for a distribution. Its parameters are its first two arguments."""
    by_name = {
        x.name: kwargs.get(x.name, x.default) for x in op.signature.attributes[len(args) : 2]
    }
    parameters = [*args[:2], *by_name.values()]
    if not any(map(_is_tensor, parameters)):
        return apply(op, args, kwargs, called)
    if op is rand_binomial and isinstance(n := parameters[0], numbers.Integral):
        by_name["most_trials"] = int(n) if 0 <= int(n) <= MAX_TRIALS else MAX_TRIALS
    return apply(WITH_TENSORS[op], args, kwargs | by_name, called)

"""`grad`, `jvp`, `jacobian` and `hessian` on tensors, in the forms that they have on symbols."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.eager import calls, gradients, modes
from symgrad.eager.tensor import Tensor
from symgrad.eager.tensor_base import checked_flag, reshaped
from symgrad.ir.errors import GraphError
from symgrad.ir.op import find_operator


def _listed(tensors: Any) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected a tensor, not {type(tensor).__name__}")
    return listed


def _inputs(tensors: Any) -> list[Tensor]:
    listed = _listed(tensors)
    for tensor in listed:
        checked_flag(True, tensor._cell.dtype)
    return listed


def _check_recorded(outputs: Sequence[Tensor]) -> None:
    """Rejects outputs made under `no_grad`, whose derivatives would silently be zero."""
    if any(y.parent is not None and y._flag is False for y in outputs):
        raise GraphError("an output's need_grad is off, as under no_grad, so it has no derivative")


def _in_form_of(given: Any, results: Sequence[Any]) -> Any:
    return results[0] if isinstance(given, Tensor) else list(results)


def _one_for_each(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def gradients_of(ys: Any, xs: Any, grad_ys: Any, allow_unused: bool) -> list[Tensor]:
    seeds = None if grad_ys is None else _one_for_each(grad_ys)
    return gradients.grad(_listed(ys), _inputs(xs), seeds, allow_unused)


def jvp(ys: Any, xs: Any, tangents: Any) -> Any:
    """A Jacobian-vector product, by transposing the gradient, which is linear in its seeds."""
    outputs, inputs, directions = _listed(ys), _inputs(xs), _one_for_each(tangents)
    if len(directions) != len(inputs):
        raise GraphError(f"jvp: {len(directions)} tangents were given for {len(inputs)} inputs")
    _check_recorded(outputs)
    seeds = [Tensor(np.zeros(y.shape, y._cell.dtype.numpy)) for y in outputs]
    smooth = [at for at, y in enumerate(outputs) if y._cell.dtype.is_float]
    cotangents = [seeds[at] for at in smooth]
    with modes.changed(no_grad=False):
        pulled = gradients.grad(
            [outputs[at] for at in smooth], inputs, cotangents, allow_unused=True
        )
    return _in_form_of(ys, gradients.grad(pulled, seeds, directions, allow_unused=True))


def jacobian(y: Any, xs: Any) -> Any:
    if not isinstance(y, Tensor):
        return [jacobian(output, xs) for output in _listed(y)]
    inputs = _inputs(xs)
    _check_recorded(_listed(y))
    if y._cell.dtype.is_complex:
        return _in_form_of(xs, _complex_jacobians(y, inputs))
    if not y.size:
        empty = [Tensor.zeros(y.shape + x.shape, x.dtype) for x in inputs]
        return _in_form_of(xs, empty)
    units = (np.eye(1, y.size, at).reshape(y.shape) for at in range(y.size))
    rows = [gradients.grad([y], inputs, [unit], allow_unused=True) for unit in units]
    stacks = (calls.apply(find_operator("stack"), own, {}) for own in zip(*rows, strict=True))
    blocks = [reshaped(s, y.shape + x.shape) for s, x in zip(stacks, inputs, strict=True)]
    return _in_form_of(xs, blocks)


def _complex_jacobians(y: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    if any(x._cell.dtype.is_complex for x in inputs):
        raise GraphError(
            "jacobian: complex results need real floats as inputs: take the Jacobians of their"
            " real and imag, or use jvp"
        )
    with modes.changed(no_grad=False):
        planes = y._apply("real", y), y._apply("imag", y)
    pairs = zip(*(jacobian(plane, inputs) for plane in planes), strict=True)
    return [y._apply("complex", *pair) for pair in pairs]


def hessian(y: Tensor, xs: Any) -> Any:
    with modes.changed(no_grad=False):
        jacobians = jacobian(y, _inputs(xs))
    return _in_form_of(xs, [jacobian(first, xs) for first in jacobians])

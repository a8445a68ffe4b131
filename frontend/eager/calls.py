"""Calls an operator: on tensors it computes, and on symbols it builds a graph."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad import symbol
from symgrad.eager import modes, weak
from symgrad.eager.nodes import ViewNode, record, restore
from symgrad.eager.templates import Made, match
from symgrad.eager.tensor_base import holds_tensors, leaf_over
from symgrad.ir.dtypes import DType
from symgrad.ir.op import Op, find_operator
from symgrad.ir.ops.sources import constant, converted
from symgrad.runtime.storage import Storage

if TYPE_CHECKING:
    from symgrad.eager.tensor import Tensor

_RESHAPE = find_operator("reshape")
_ROUNDS_QUIETLY = {DType.float32: 3e38, DType.float64: np.inf}


def is_eager(arguments: Iterable[Any]) -> bool:
    """Whether a call with these arguments gives tensors."""
    mode = modes.current()
    return mode.capture is None and holds_tensors(arguments, mode.auto_forward is not None)


def apply(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], called: str = "") -> Any:
    if not is_eager((*args, *kwargs.values()) if kwargs else args):
        return symbol.block_if_no_grad(symbol.apply(op, args, kwargs, called))
    if kwargs and not isinstance(name := kwargs.pop("name", None), str | None):
        raise TypeError(f"{op.name}: a name is a string, not {type(name).__name__}")
    arguments = op.signature.bind(args, kwargs)
    if op is constant:  # whose array is an attribute, and would be compiled in
        node = op.build(arguments)
        return _leaf(node.attrs["array"], node.attrs["dtype"])
    outputs = run(op, arguments, op.name if op.public else called or op.name)
    return tuple(outputs) if op.gives_pieces or len(outputs) > 1 else outputs[0]


def run(
    op: Op, arguments: dict[str, Any], name: str, open_float: DType | None = None
) -> list[Tensor]:
    """The outputs of a call with bound arguments. See `match` for `open_float`."""
    template, operands = match(op, arguments, name, open_float)
    for at, dtype in template.conversions:
        operands[at] = _leaf(operands[at], dtype)
    for at, dtype in template.retyped:
        operands[at] = weak.retyped(operands[at], dtype)
    given = len(operands)
    if template.made:
        operands += map(made_tensor, template.made)
    outputs = record(template.operation, operands, given)
    if template.weak_outputs:
        weak.mark([outputs[at] for at in template.weak_outputs], partial(run, op), arguments)
    return outputs


def _leaf(plain: Any, dtype: DType) -> Tensor:
    """A number or an array as a tensor. It is copied, since backward may read it much later."""
    if type(plain) is float and abs(plain) < _ROUNDS_QUIETLY.get(dtype, 0):
        return leaf_over(Storage(np.array(plain, dtype.numpy)), dtype)
    return leaf_over(Storage(converted(np.asarray(plain, order="C"), dtype)), dtype)


def made_tensor(made: Made) -> Tensor:
    shape, dtype = made.shape, made.dtype
    return _leaf(made.init(shape) if callable(made.init) else np.full(shape, made.init), dtype)


def view(tensor: Tensor, shape: Any) -> Any:
    """`reshape`, sharing the data and the gradient."""
    if not is_eager([tensor, shape]):
        return apply(_RESHAPE, (tensor, shape), {})
    template, _ = match(_RESHAPE, _RESHAPE.signature.bind((tensor, shape), {}), _RESHAPE.name)
    if modes.current().auto_forward is not False:
        restore([tensor])
    (result,) = ViewNode(template.operation, tensor).outputs
    result._lease = tensor._lease
    return result

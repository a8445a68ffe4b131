"""Calls an operator: on tensors it computes, and on symbols it builds a graph."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from symgrad import symbol
from symgrad._expressions.pytrees import PyTree
from symgrad.eager import modes, weak
from symgrad.eager.cells import Cell, tick
from symgrad.eager.nodes import ViewNode, nodes_behind, record, restore
from symgrad.eager.templates import Made, match
from symgrad.eager.tensor import Tensor, holds_tensors, leaf_over
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import Value
from symgrad.ir.op import Op, find_operator
from symgrad.ir.ops.conversion import block_grad
from symgrad.ir.ops.sources import constant, converted
from symgrad.ir.types import Ints
from symgrad.runtime.storage import Storage

_RESHAPE = find_operator("reshape")
_ROUNDS_QUIETLY = {DType.float32: 3e38, DType.float64: np.inf}


def is_eager(arguments: Iterable[Any]) -> bool:
    """Whether a call with these arguments gives tensors."""
    mode = modes.current()
    return mode.capture is None and holds_tensors(arguments, mode.auto_forward is not None)


def apply(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], called: str = "") -> Any:
    if not is_eager((*args, *kwargs.values()) if kwargs else args):
        return cut_if_no_grad(symbol.apply(op, args, kwargs, called))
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
    operands += map(made_tensor, template.made)
    outputs = record(template.operation, operands, given)
    if template.weak_outputs:
        weak.mark([outputs[at] for at in template.weak_outputs], op, arguments)
    return outputs


def cut_if_no_grad(built: Any) -> Any:
    """Under `no_grad`, symbols pass no gradient either, so a model trains alike on both kinds."""
    if not modes.current().no_grad:
        return built
    form, values = PyTree.of(built)
    cut = [block_grad(each) if _may_pass_gradient(each) else each for each in values]
    is_symbol = isinstance(built, symbol.Symbol)
    return symbol.Symbol(cut, symbol.is_group(built)) if is_symbol else form.build(cut)


def _may_pass_gradient(value: Value) -> bool:
    dtype = value.type.dtype
    return bool(value.node.inputs) and (dtype is None or dtype.is_float)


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
    if not is_eager([tensor]):
        return apply(_RESHAPE, (tensor, shape), {})
    template, _ = match(_RESHAPE, _RESHAPE.signature.bind((tensor, shape), {}), _RESHAPE.name)
    if modes.current().auto_forward is not False:
        restore([tensor])
    (result,) = ViewNode(template.operation, tensor).outputs
    result._lease = tensor._lease
    return result


def reshaped(tensor: Tensor, shape: Ints) -> Tensor:
    """As `view`, for a shape in which 0 is a length."""
    if tensor._shape == shape:
        return tensor
    return view(tensor, shape) if tensor.size else Tensor.zeros(shape, tensor._cell.dtype)


def overwrite(destination: Tensor, result: Tensor, role: str) -> None:
    """Makes the value of a node's one output live in the storage of `destination`."""
    node, old = result._parent, destination._cell
    assert node is not None
    if destination._type != result._type:
        raise InputError(f"{role} is {destination._type}, but the result is {result._type}")
    if old.shape != destination._shape:
        raise InputError(f"{role} cannot be a reshaped view of another tensor")
    if old.value is None:
        old.value = old.zeros()
    cell = Cell(old.shape, old.dtype, old.place, old.value)
    old.is_fixed = True
    if result._cell.value is not None:
        cell.store(result._cell.value)
        old.written = tick()
        node._ran = tick()
    node._cells[0] = result._cell = cell


def into(out: Any, result: Tensor) -> Tensor:
    """Makes `out` the output of the node that gave `result`, in the storage that it has now."""
    node = result._parent
    assert node is not None
    if type(out) is not Tensor:
        raise TypeError(f"out must be a plain tensor, not {type(out).__name__}")
    if any(x._cell is out._cell for each in nodes_behind([result]) for x in each._operands):
        raise GraphError("out cannot be a tensor that the result depends on")
    overwrite(out, result, "out")
    if out._parent is not None:
        out._parent._handles[out._index] = None
    result._cell.persistent = out._cell.persistent
    out._cell, out._flag, out._parent, out._index = result._cell, result._flag, node, 0
    node._handles[0] = weakref.ref(out)
    return out

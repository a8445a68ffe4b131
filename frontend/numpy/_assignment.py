"""`x[key] = value`, which makes the object `x` stand for an updated array."""

from __future__ import annotations

import weakref
from typing import Any

from symgrad.eager import modes, weak
from symgrad.eager.nodes import ViewNode
from symgrad.eager.tensor import Tensor
from symgrad.eager.tensor_base import tensor_over, tensors_in
from symgrad.eager.tracing import control_flow_start
from symgrad.ir.ops.conversion import block_grad
from symgrad.numpy._core import ArrayLike, array_of, holds_arrays, is_symbolic, made
from symgrad.numpy._items import set_item
from symgrad.symbol import Symbol, value_of

_VIEWS = {
    *("getitem", "getitem_at", "reshape", "reshape_to", "expand_dims", "squeeze", "transpose"),
    *("swapaxes", "moveaxis", "flip", "broadcast", "diagonal", "split", "unstack", "real", "imag"),
}
"""NumPy would write through the result of one of these to its operand, and we cannot."""


def assign(x: Symbol | Tensor, key: Any, value: ArrayLike) -> None:
    if isinstance(x, Symbol):
        _assign_to_symbol(x, key, value)
    elif is_symbolic(key, value):
        raise _refusal("a tensor cannot hold symbols, or change inside a traced function")
    else:
        _assign_to_tensor(x, key, array_of(value) if holds_arrays(value) else value)


def _refusal(problem: str) -> TypeError:
    return TypeError(f"{problem}: write x = x.at[key].set(value)")


def _check_is_no_view(operator: str) -> None:
    if operator in _VIEWS:
        raise TypeError(
            f"this array comes from {operator}, and assigning to it would not change the original"
            " as in NumPy: assign to a copy(), or to the original with one key, as in x[i, j] = v"
        )


def _assign_to_symbol(x: Symbol, key: Any, value: ArrayLike) -> None:
    node = value_of(x).node
    _check_is_no_view((node.inputs[0].node if node.op is block_grad else node).origin.operator)
    if node.serial < control_flow_start():
        raise _refusal("a loop or a branch cannot assign to an array from outside it")
    x._values = set_item(x, key, value)._values


def _assign_to_tensor(x: Tensor, key: Any, value: ArrayLike) -> None:
    mode, owner = modes.current(), x
    while type(owner._parent) is ViewNode:
        owner = owner._parent._operands[0]
    is_recorded = mode.auto_forward is False or (
        not mode.no_grad and any(tensor.need_grad for tensor in tensors_in([x, value]))
    )
    if x._parent is not None and (is_recorded or owner._parent is not None):
        _check_is_no_view(x._parent.name)
    if is_recorded:
        if x._parent is None and x.need_grad:
            raise _refusal("a leaf that needs a gradient cannot be assigned to")
        _become(x, set_item(x, key, value))
        return
    if owner._parent is not None or _copies_on_write(x):
        with modes.device(x.device):
            _become(x, made(x._read()))
    entries = tuple(map(_elements, key)) if isinstance(key, tuple) else _elements(key)
    elements = _elements(value)
    x._destination().host(writing=True).reshape(x.shape)[entries] = elements


def _copies_on_write(x: Tensor) -> bool:
    """Whether nodes still need a leaf's old elements, and nothing else shares its memory."""
    x._cell.notice_writes()
    is_shared = x._parent is not None or x.need_grad or x._cell.checksum is not None
    return not is_shared and any(reference() for reference in x._readers or ())


def _elements(given: Any) -> Any:
    return given._read() if isinstance(given, Tensor) else given


def _become(x: Tensor, new: Tensor) -> None:
    """Has `x` take the place of `new` on the tape. What has read `x` keeps its earlier self."""
    old = tensor_over(x._cell, x._shape, x._flag, x._parent, x._index)
    old._lease = x._lease

    def earlier(operand: Any) -> Any:
        return old if operand is x else operand

    for reader in filter(None, (reference() for reference in x._readers or ())):
        reader._operands = [*map(earlier, reader._operands)]
        reader._premises = [(earlier(tensor), seen) for tensor, seen in reader._premises]
        if call := reader._weak_call:
            call.arguments = weak.mapped(earlier, call.arguments)
    x._start(new._cell, new._shape, new._flag, new._parent, new._index)
    x._lease, x._follows_numpy = new._lease, True
    for tensor in old, x:
        if tensor._parent is not None:
            tensor._parent._handles[tensor._index] = weakref.ref(tensor)

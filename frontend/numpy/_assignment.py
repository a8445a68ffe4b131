"""`x[key] = value` and `x += y`. Values never change, so the object `x` is given a new one.

A write to a view goes to the array at the root of its links, whose views are then read again.
"""

from __future__ import annotations

import weakref
from typing import Any, NoReturn

from symgrad.eager import modes, weak
from symgrad.eager.tensor import Tensor
from symgrad.eager.tensor_base import tensor_over, tensors_in
from symgrad.eager.tracing import control_flow_start
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    array_of,
    cast,
    dtype_of,
    holds_arrays,
    is_symbolic,
    made,
)
from symgrad.numpy._items import set_item
from symgrad.numpy._views import link_of, needs_rank, unlink, views_of
from symgrad.symbol import Symbol, value_of

_KINDS = "buifc"  # each can be stored in those after it
_HOLDS_NO_SYMBOLS = "a tensor cannot hold symbols, or change inside a traced function"
_ONLY_UNDER_NO_GRAD = "a leaf that needs a gradient can change only under no_grad"


def assign(x: Array, key: Any, value: ArrayLike) -> None:
    """`x[key] = value`."""
    if (link := link_of(value)) and link.base is x and link.key is key and key is not ...:
        return  # the last step of `x[key] += y`, which has written through that view already
    while (link := link_of(x)) and link.undo:
        x, key, value = link.base, link.key, link.undo(set_item(x, key, value))
    if isinstance(x, Symbol):
        _replace_symbol(x, set_item(x, key, value))
    elif is_symbolic(key, value):
        raise _refusal(_HOLDS_NO_SYMBOLS)
    else:
        _assign_to_tensor(x, key, array_of(value) if holds_arrays(value) else value)
    _refresh_views(x)


def in_place(x: Array, result: Array) -> Array:
    """What `x += y` and its kin bind the name `x` to, given `result = x + y`."""
    link, shape = link_of(x), x.shape
    if shape == () or (shape is None and (link is None or link.undo is needs_rank)):
        return result  # it is or may be one of NumPy's scalars, which never change
    result = _fitted(result, x)
    if link and link.undo:
        assign(link.base, link.key, link.undo(result))
        return x
    if isinstance(x, Symbol):
        _replace_symbol(x, result)
    elif isinstance(result, Symbol):
        if modes.current().capture is None:
            _retire(x)
            return result
        _write_under_jit(x, result)
    elif x._parent is None and (x.need_grad or _is_lent(x)):
        _assign_to_tensor(x, ..., result)
    else:
        _become(x, result)
    _refresh_views(x)
    return x


def _fitted(result: Array, x: Array) -> Array:
    """`result` in the dtype of `x`, if NumPy would store it there."""
    advice = "in place: write x = x + y for x += y, and so on"
    old, new = x.shape, result.shape
    if None not in (old, new) and (
        len(old) != len(new)
        or any(type(m) is int and m == 1 and n != 1 for m, n in zip(old, new, strict=True))
    ):
        raise ValueError(f"an array of shape {old} cannot become {new} {advice}")
    if (dtype := dtype_of(x)) is None:
        return result
    if result.dtype and _KINDS.index(result.dtype.kind) > _KINDS.index(x.dtype.kind):
        raise TypeError(f"an array of {dtype} cannot become {result.dtype} {advice}")
    return cast(result, dtype)


def _refusal(problem: str) -> TypeError:
    return TypeError(f"{problem}: write x = x.at[key].set(value), or x = x + y for x += y")


def _refresh_views(changed: Array) -> None:
    if link_of(changed):  # a read-only view, which no longer shows its base
        unlink(changed)
    pending = views_of(changed)
    while pending:
        reference = pending.pop()
        if isinstance(reference(), Tensor):
            _leave_tape(reference())  # which frees a view that only the tape has kept
        if (x := reference()) is not None:
            new = x._link.read(x._link.base)
            if isinstance(x, Symbol):
                x._values = new._values
            else:
                _join_tape(x, new)
            pending += views_of(x)
        x = None  # or this name would keep a view alive


def _replace_symbol(x: Symbol, new: Symbol) -> None:
    if value_of(x).node.serial < control_flow_start():
        raise _refusal("a loop or a branch cannot change an array from outside it")
    x._values = new._values


def _write_under_jit(x: Any, result: Symbol) -> None:
    """Every call writes the tensor's storage. It could not read the tensor's views again."""
    has_views = any(reference() is not None for reference in views_of(x))
    if not (trace := modes.recorder()) or control_flow_start() >= 0 or has_views:
        raise _refusal(_HOLDS_NO_SYMBOLS)
    if x._parent is None and x.need_grad and not modes.current().no_grad:
        raise _refusal(_ONLY_UNDER_NO_GRAD)
    trace.set_data(x, result)
    if not x.need_grad:
        trace.seen[x] = value_of(result)  # with its gradient, for the rest of the function


def _assign_to_tensor(x: Tensor, key: Any, value: ArrayLike) -> None:
    mode = modes.current()
    if mode.auto_forward is False or (
        not mode.no_grad and any(tensor.need_grad for tensor in tensors_in([x, value]))
    ):
        if x._parent is None and x.need_grad:
            raise _refusal(_ONLY_UNDER_NO_GRAD)
        _become(x, set_item(x, key, value))
        return
    if x._parent is not None or _copies_on_write(x):
        with modes.device(x.device):
            _become(x, made(x._read()))
    entries = tuple(map(_elements, key)) if isinstance(key, tuple) else _elements(key)
    elements = _elements(value)
    x._destination().host(writing=True).reshape(x.shape)[entries] = elements


def _is_lent(x: Tensor) -> bool:
    """Whether an array of NumPy's, or of another library's, shares its memory."""
    x._cell.notice_writes()
    return x._cell.checksum is not None or bool(x._cell.value and x._cell.value.is_shared)


def _copies_on_write(x: Tensor) -> bool:
    """Whether nodes still need a leaf's old elements, and nothing else shares its memory."""
    return not (x.need_grad or _is_lent(x)) and any(reader() for reader in x._readers or ())


def _elements(given: Any) -> Any:
    return given._read() if isinstance(given, Tensor) else given


def _leave_tape(x: Any) -> None:
    """Puts a twin in the place of `x` on the tape, so that what has read `x` keeps its value."""
    twin = tensor_over(x._cell, x._shape, x._flag, x._parent, x._index)
    twin._lease = x._lease

    def replaced(operand: Any) -> Any:
        return twin if operand is x else operand

    for reader in filter(None, (reference() for reference in x._readers or ())):
        reader._operands = [*map(replaced, reader._operands)]
        reader._premises = [(replaced(tensor), seen) for tensor, seen in reader._premises]
        if call := reader._weak_call:
            call.arguments = weak.mapped(replaced, call.arguments)
    x._readers = None
    if x._parent is not None:
        x._parent._handles[x._index] = weakref.ref(twin)


def _become(x: Tensor, new: Tensor) -> None:
    _leave_tape(x)
    _join_tape(x, new)


def _join_tape(x: Tensor, new: Tensor) -> None:
    """Has `x` take the place of `new` on the tape."""
    x._start(new._cell, new._shape, new._flag, new._parent, new._index)
    x._lease, x._follows_numpy = new._lease, True
    if x._parent is not None:
        x._parent._handles[x._index] = weakref.ref(x)


class _Retired(Tensor):
    """A tensor after `x += symbol`. It cannot show the new value, so it refuses to show any."""

    __slots__ = ()

    @property
    def _cell(self) -> NoReturn:  # type: ignore[override]
        raise TypeError(
            "a symbol was added to this tensor in place, as by x += y, and only that name has the"
            " result: write x = x + y to keep the old value, or start from zeros_like(symbol)"
        )

    def __repr__(self) -> str:
        return "<Tensor that was replaced by a symbol>"


def _retire(x: Tensor) -> None:
    pending = [x]
    for tensor in pending:
        pending += (y for reference in views_of(tensor) if (y := reference()) is not None)
        if link_of(tensor):
            unlink(tensor)
        _leave_tape(tensor)
        tensor.__class__ = _Retired

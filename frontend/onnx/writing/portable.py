"""Other expansions of some operators, which need no If for particular lengths.

Those of the indexing operators choose a gather's shape from the strides, so that they can write in
place. Those of the real Fourier transforms choose a method from the length's factors.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from symgrad.ir.graph import Node, Value
from symgrad.ir.op import Op
from symgrad.ir.ops import dynamic_slices, indexing, spectra
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.ops.deferred import Application, Derivative
from symgrad.ir.ops.fourier import fft, ifft, resized
from symgrad.ir.ops.indexing import checked_start, is_window, window_size
from symgrad.ir.ops.overwriting import scatter_set
from symgrad.ir.ops.slicing import Key, getitem
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.ir.types import Ints

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PORTABLE: dict[Op, Op] = {}


def with_portable_expansion(node: Node) -> Node:
    """The same node, or the same gradient of one, with the expansion from this module if any."""
    op, roles, attrs = _portable(Application(node.op, node.roles, node.attrs))
    types = [value.type for value in node.outputs]
    return Node(op, node.inputs, roles, attrs, node.name, node.origin, types)


def _portable(application: Application) -> Application:
    op, roles, attrs = application
    if isinstance(op, Derivative):
        return Application(op, roles, {**attrs, "of": _portable(attrs["of"])})
    return Application(_PORTABLE.get(op, op), roles, attrs)


def _expands(op: Op) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        _PORTABLE[op] = twin = object.__new__(type(op))  # a copy would be the registered one
        vars(twin).update(vars(op), function=function)
        return function

    return register


def _window(data: Value, axis: int, start: Value, size: int, step: int, extent: int) -> Value:
    first = checked_start(start, data.shape[axis], (size - 1) * step + 1, extent)
    return take_at(data, first + iota(size) * step, axis)


def _positions(data: Value) -> Value:
    return reshape_to(iota(data.size), data.shape)


def _stored(data: Value, positions: Value, values: Value) -> Value:
    flat = (reshape_to(operand, [operand.size]) for operand in (data, positions, values))
    return reshape_to(scatter_set(*flat, 0), data.shape)


@_expands(indexing.getitem_at)
def _picked(*operands: Value, key: Key, places: Ints, **_: Any) -> Value:
    data, *indices = operands
    rest, picks = list(key), dict(zip(places, indices, strict=True))
    for at in places:
        if isinstance(window := key[at], slice) and is_window(window):
            used = [isinstance(entry, int | slice) for entry in key]
            axis = data.ndim - sum(used[at:]) if ... in key[:at] else sum(used[:at])
            size, rest[at] = window_size(window), slice(None)
            data = _window(data, axis, picks.pop(at), size, window.step, window.stop)
    if not picks:
        return getitem(data, (*rest,))
    return indexing.picked_from_view(data, [*picks.values()], (*rest,), (*picks,))


@_expands(indexing.set_item_at)
def _assigned(*operands: Value, **attrs: Any) -> Value:
    data, value, *indices = operands
    positions = _picked(_positions(data), *indices, **attrs)
    return _stored(data, positions, indexing.spread_value(value, positions.shape))


@_expands(dynamic_slices.dynamic_slice)
def _sliced(data: Value, starts: Value, sizes: Ints) -> Value:
    starts = reshape_to(starts, [starts.size])
    for axis, size in enumerate(sizes):
        if axis < starts.size:
            data = _window(data, axis, getitem(starts, axis), size, 1, size - 1)
        else:
            data = slice_axis(data, axis, 0, size)
    return data


@_expands(dynamic_slices.dynamic_update_slice)
def _updated(data: Value, update: Value, starts: Value) -> Value:
    return _stored(data, _sliced(_positions(data), starts, update.shape), update)


@_expands(spectra.rfft)
def _half_spectrum(data: Value, n: int | None) -> list[Value]:
    signal = data if n is None else resized(data, -1, n)
    bins = signal.shape[-1] // 2 + 1
    return [resized(part, -1, bins) for part in fft.outputs(signal, zeros_like(signal))]


@_expands(spectra.irfft)
def _real_signal(real: Value, imag: Value, n: int | None) -> Value:
    length = 2 * (real.shape[-1] - 1) if n is None else n
    bins = length // 2 + 1
    real, imag = resized(real, -1, bins), resized(imag, -1, bins)
    mirrored = (..., slice(length - bins, 0, -1))
    real = concatenate(real, getitem(real, mirrored), axis=-1)
    imag = concatenate(imag, -getitem(imag, mirrored), axis=-1)
    return ifft.outputs(real, imag)[0]

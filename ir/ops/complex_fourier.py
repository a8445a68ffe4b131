"""Fourier transforms over any axes, to and from complex numbers.

As in NumPy, `s` gives the signal's length along each of the `axes`, or `None` for the default, and
the input is truncated or padded with zeros to suit.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias

from symgrad.ir.constraints import Rule, Slot, TypeMismatch, Typing
from symgrad.ir.dtype_rules import to_complex
from symgrad.ir.graph import Value
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.complex_arithmetic import Pair
from symgrad.ir.ops.fourier import half_spectrum, real_signal, resized, transformed
from symgrad.ir.ops.parts import complex_, parts
from symgrad.ir.shape_rules import axis_index, axis_indices, forwards
from symgrad.ir.sizes import as_int
from symgrad.ir.types import Dim, Ints, Shape, TensorType, is_known

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
_Lengths: TypeAlias = Annotated[Any, lambda s: tuple(n if n is None else as_int(n) for n in s)]


def _scale(length: int, norm: Norm, inverse: bool) -> float:
    if norm == "ortho":
        return float(int(length) ** -0.5)
    return 1 / int(length) if inverse == (norm == "backward") else 1


def _signal_shape(data: Shape, axes: Ints, s: tuple[int | None, ...], **_: Any) -> list[Dim]:
    if len(s) != len(axes):
        raise TypeMismatch(f"{len(s)} lengths do not suit {len(axes)} axes")
    shape = [*data]
    for axis, length in reversed([*zip(axes, s, strict=True)]):
        axis = axis_index(axis, len(data))
        shape[axis] = dim = shape[axis] if length is None else length
        if is_known(dim) and dim < 1:
            raise TypeMismatch(f"a transform cannot have the length {dim}")
    return shape


def _halved_axis(data: Shape, axes: Ints) -> int:
    if not axes:
        raise TypeMismatch("needs at least one axis")
    return axis_indices(axes, len(data))[-1]


def _spectrum_shape(data: Shape, axes: Ints, **attrs: Any) -> Shape:
    shape, axis = _signal_shape(data, axes, **attrs), _halved_axis(data, axes)
    shape[axis] = length // 2 + 1 if is_known(length := shape[axis]) else None
    return (*shape,)


def _real_signal_shape(data: Shape, axes: Ints, **attrs: Any) -> Shape:
    shape, axis = [*data], _halved_axis(data, axes)
    shape[axis] = 2 * (bins - 1) if is_known(bins := shape[axis]) else None
    return (*_signal_shape((*shape,), axes, **attrs),)


def _from_real(t: Typing) -> None:
    if t["data"].dtype and t["data"].dtype.is_complex:
        raise TypeMismatch("needs a real signal: use fft, or take the real part")
    to_complex(t, converts=False)


def _to_real(t: Typing) -> None:
    spectrum = Slot(TensorType(dtype=t.out.dtype and t.out.dtype.complex))
    to_complex(Typing(t.inputs, t.roles, [spectrum], t.attrs))
    t.out.unify_dtype(spectrum.dtype and spectrum.dtype.real)
    t.out.fallback = spectrum.fallback and spectrum.fallback.real


def _transform(shape: Callable[..., Shape], dtype: Rule) -> Callable[[Callable[..., Value]], Op]:
    return composition(forwards(shape), dtype, takes_complex=True, public=False)


def _over(signal: Pair, axes: Ints, s: _Lengths, norm: Norm, inverse: bool) -> Pair:
    for axis, length in reversed([*zip(axes, s, strict=True)]):
        if length is not None:
            signal = resized(signal[0], axis, length), resized(signal[1], axis, length)
        signal = transformed(signal, axis, _scale(signal[0].shape[axis], norm, inverse), inverse)
    return signal


@_transform(lambda data, **attrs: (*_signal_shape(data, **attrs),), to_complex)
def fftn(data: Value, axes: Ints, s: _Lengths, norm: Norm, inverse: bool) -> Value:
    """The transform over some axes, or its `inverse`."""
    return complex_(*_over(parts(data), axes, s, norm, inverse))


@_transform(_spectrum_shape, _from_real)
def rfftn(data: Value, axes: Ints, s: _Lengths, norm: Norm) -> Value:
    """The transform of a real signal, up to the middle bin along the last of the axes."""
    signal = data if s[-1] is None else resized(data, axes[-1], s[-1])
    spectrum = half_spectrum(signal, axes[-1], _scale(signal.shape[axes[-1]], norm, inverse=False))
    return complex_(*_over(spectrum, axes[:-1], s[:-1], norm, inverse=False))


@_transform(_real_signal_shape, _to_real)
def irfftn(data: Value, axes: Ints, s: _Lengths, norm: Norm) -> Value:
    """The inverse of `rfftn`."""
    length = 2 * (data.shape[axes[-1]] - 1) if s[-1] is None else s[-1]
    spectrum = _over(parts(data), axes[:-1], s[:-1], norm, inverse=True)
    return real_signal(spectrum, axes[-1], length, _scale(length, norm, inverse=True))

"""Matrix products, distances and Fourier transforms."""

from collections.abc import Sequence
from typing import Any

from symgrad import sym
from symgrad.numpy import fft
from symgrad.symbol import Symbol
from symgrad.torch.aten.elementwise import times
from symgrad.torch.aten.rules import Result, Scalar, pullback, rule

_FORWARD_NORMS = "backward", "ortho", "forward"
"""NumPy's names for a forward transform that is divided by 1, by `sqrt(n)` and by `n`."""


@rule("bmm mm", takes_complex=True)
def _(a: Symbol, b: Symbol) -> Symbol:
    return sym.matmul(a, b)


@rule("addmm baddbmm")
def _(bias: Symbol, a: Symbol, b: Symbol, *, beta: Scalar, alpha: Scalar) -> Any:
    """With a `beta` of 0, not even a NaN in the bias counts."""
    product = times(a @ b, alpha)
    return product if isinstance(beta, int | float) and not beta else product + times(bias, beta)


@rule("_cdist_forward")
def _(a: Symbol, b: Symbol, p: float, compute_mode: int | None) -> Symbol:
    return sym.cdist(a, b, p)


@rule("_cdist_backward")
def _(g: Symbol, a: Symbol, b: Symbol, p: float, _distances: None, *, result: Result) -> Symbol:
    return pullback(lambda a: sym.cdist(a, b, p), g, sym.broadcast_to(a, result.shape))[0]


@rule("_fft_c2c", takes_complex=True)
def _(z: Symbol, dims: Sequence[int], norm: int, forward: bool) -> Any:
    if forward:
        return fft.fftn(z, axes=dims, norm=_FORWARD_NORMS[norm])
    return fft.ifftn(z, axes=dims, norm=_FORWARD_NORMS[2 - norm])


@rule("_fft_r2c", takes_complex=True)
def _(x: Symbol, dims: Sequence[int], norm: int, onesided: bool) -> Any:
    return (fft.rfftn if onesided else fft.fftn)(x, axes=dims, norm=_FORWARD_NORMS[norm])


@rule("_fft_c2r", takes_complex=True)
def _(z: Symbol, dims: Sequence[int], norm: int, last: Scalar, *, result: Result) -> Any:
    lengths = [result.shape[dim] for dim in dims]
    return fft.irfftn(z, lengths, dims, norm=_FORWARD_NORMS[2 - norm])

"""Matrix products, distances and Fourier transforms."""

import math
import string
from collections.abc import Sequence
from typing import Any, Final

from symgrad import sym
from symgrad.numpy import fft
from symgrad.symbol import Symbol
from symgrad.torch.aten.elementwise import times
from symgrad.torch.aten.rules import Result, Scalar, pullback, rule, with_gradient_of

_FORWARD_NORMS: Final = "backward", "ortho", "forward"
"""NumPy's names for a forward transform that is divided by 1, by `sqrt(n)` and by `n`."""


@rule("bmm mm", takes_complex=True)
def _(a: Symbol, b: Symbol) -> Symbol:
    return sym.matmul(a, b)


@rule("addmm addmv baddbmm")
def _(bias: Symbol, a: Symbol, b: Symbol, *, beta: Scalar, alpha: Scalar) -> Any:
    """With a `beta` of 0, not even a NaN in the bias counts."""
    product = times(a @ b, alpha)
    return product if isinstance(beta, int | float) and not beta else product + times(bias, beta)


@rule("_trilinear")
def _(a: Symbol, b: Symbol, c: Symbol, *options: Any) -> Symbol:
    """`options` list the axes that each operand lacks, and then those that are summed over."""
    letters = string.ascii_lowercase[: a.ndim + len(options[0])]
    *operands, kept = (
        "".join(x for at, x in enumerate(letters) if at not in absent) for absent in options[:4]
    )
    return sym.einsum(f"{','.join(operands)}->{kept}", a, b, c)


@rule("_cdist_forward")
def _distances(a: Symbol, b: Symbol, p: float, compute_mode: int | None = None) -> Symbol:
    distances = sym.cdist(a, b, p)

    def over_ties() -> Symbol:
        """Each coordinate that is furthest apart gets the whole gradient."""
        gaps = abs(a[..., :, None, :] - b[..., None, :, :])
        return sym.sum(sym.where(sym.equal(gaps, distances[..., None]), gaps, 0), -1)

    return with_gradient_of(over_ties, distances) if p == math.inf else distances


@rule("_euclidean_dist")
def _(a: Symbol, b: Symbol) -> Symbol:
    """torch asks for this form, with a matmul, when there are many points."""
    b = sym.swapaxes(b, -1, -2)
    squares = sym.sum(a * a, -1, keepdims=True) - 2 * (a @ b) + sym.sum(b * b, -2, keepdims=True)
    return sym.where(squares <= 0, 0, sym.sqrt(squares))


@rule("_cdist_backward")
def _(g: Symbol, a: Symbol, b: Symbol, p: float, _result: None, *, result: Result) -> Symbol:
    return pullback(lambda a: _distances(a, b, p), g, sym.broadcast_to(a, result.shape))[0]


@rule("_pdist_forward")
def _between_rows(x: Symbol, p: float) -> Symbol:
    """A stable sort lists the pairs above the diagonal, even where their number is open."""
    rows = sym.arange(n := x.shape[0])
    pairs = sym.argsort(rows[:, None] >= rows, axis=None)[: n * (n - 1) // 2]
    return sym.take(_distances(x, x, p), pairs)


@rule("_pdist_backward")
def _(g: Symbol, x: Symbol, p: float, _result: None) -> Symbol:
    return pullback(lambda x: _between_rows(x, p), g, x)[0]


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

"""Resizing, and sampling at the points of a grid."""

from collections.abc import Sequence
from typing import Any, Final

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Result, Scalar, Sizes, Unsupported, pullback, rule

_SAMPLING_MODES: Final = "bilinear", "nearest", "bicubic"
_SAMPLING_PADDINGS: Final = "zeros", "border", "reflection"


def _nearest(x: Symbol, axis: int, new: Scalar, factor: float | None, centre: float) -> Symbol:
    """torch finds positions in float32, which may fall short of an element that they should hit."""
    old = x.shape[axis]
    copies = factor or (new / old if isinstance(old, int) and isinstance(new, int) else None)
    if copies in (1, 2, 4, 8, 16):
        return sym.repeat(x, int(copies), axis)
    step = sym.cast(1 / factor if factor else old / new, "float32")
    if factor and x.ndim > 3 and not centre:  # as torch's kernels for small images do
        step = sym.where(sym.equal(new, old), 1, sym.where(sym.equal(new, 2 * old), 0.5, step))
    positions = (sym.arange(new, dtype="float32") + centre) * step
    return sym.take(x, sym.cast(positions, "int64"), axis, mode="clip")


def _filtered(x: Symbol, axis: int, new: Scalar, factor: float | None, **how: Any) -> Symbol:
    if "float" not in x.dtype:
        raise Unsupported("on integers")
    if how["antialias"] and how["align_corners"]:
        raise Unsupported("with align_corners")
    y = sym.interpolate(x, new, None if how["align_corners"] else factor, axes=axis, **how)
    if factor and 1 < factor < 2 and (how["mode"] == "linear" or how["antialias"]):
        # torch ignores a factor that leaves the length as it is.
        same = sym.take(x, sym.arange(new), axis, mode="clip")
        return sym.where(sym.equal(new, x.shape[axis]), same, y)
    return y


def _resizing(name: str, mode: str, antialias: bool = False) -> None:
    def resized(x: Symbol, size: Sizes, options: Sequence[Any]) -> Symbol:
        """`options` end with a factor or `None` for each axis, after any `align_corners`."""
        for axis in range(-1, -len(size) - 1, -1):
            along = x, axis % x.ndim, size[axis], options[axis]
            if "nearest" in mode:
                x = _nearest(*along, centre=0.5 if "exact" in mode else 0)
            else:
                x = _filtered(*along, mode=mode, align_corners=options[0], antialias=antialias)
        return x

    @rule(name, promotes=True)
    def _(x: Symbol, size: Sizes, *options: Any) -> Symbol:
        return resized(x, size, options)

    @rule(f"{name}.vec", promotes=True)
    def _(x: Symbol, size: Sizes | None, *options: Any, result: Result) -> Symbol:
        *corners, factors = options
        return resized(x, result.shape[2:], [*corners, *(factors or [None] * (x.ndim - 2))])

    @rule(f"{name}_backward", promotes=True)
    def _(g: Symbol, size: Sizes, shape: Sizes, *options: Any) -> Symbol:
        return pullback(lambda x: resized(x, size, options), g, sym.zeros(shape, g.dtype))[0]


for _rank, _linear in enumerate(["linear", "bilinear", "trilinear"], 1):
    _resizing(f"upsample_nearest{_rank}d", "nearest")
    _resizing(f"_upsample_nearest_exact{_rank}d", "nearest-exact")
    _resizing(f"upsample_{_linear}{_rank}d", "linear")
_resizing("upsample_bicubic2d", "cubic")
_resizing("_upsample_bilinear2d_aa", "linear", antialias=True)
_resizing("_upsample_bicubic2d_aa", "cubic", antialias=True)


@rule("grid_sampler_2d grid_sampler_3d")
def _sampled(x: Symbol, grid: Symbol, mode: int, padding: int, corners: bool) -> Symbol:
    return sym.grid_sample(x, grid, _SAMPLING_MODES[mode], _SAMPLING_PADDINGS[padding], corners)


@rule("grid_sampler_2d_backward grid_sampler_3d_backward")
def _(g: Symbol, x: Symbol, grid: Symbol, *options: Any) -> list[Symbol]:
    return pullback(lambda x, grid: _sampled(x, grid, *options[:3]), g, x, grid)

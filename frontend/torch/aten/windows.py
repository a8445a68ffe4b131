"""Convolution and pooling."""

from collections.abc import Callable, Sequence
from typing import Any

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Result, Sizes, pullback, rule


def _each(rank: int, *options: Sizes) -> list[Sizes]:
    """One number may stand for every spatial axis."""
    return [[*option] * (rank // len(option)) for option in options]


def _batched(x: Symbol, rank: int, function: Callable[[Symbol], Any]) -> Any:
    """torch's pooling also takes one sample without its batch axis."""
    if x.ndim == rank + 2:
        return function(x)
    results = function(x[None])
    return [y[0] for y in results] if isinstance(results, list) else results[0]


def _convolve(x: Symbol, w: Symbol, window: Sequence[Sizes], groups: int, size: Any) -> Symbol:
    """`size` is that of the result of a transposed convolution, or else `None`."""
    strides, padding, dilation, extra = _each(x.ndim - 2, *window)
    options: Any = {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups}
    if size is None:
        return sym.conv_nd(x, w, use_bias=False, **options)
    # With dilation, torch lets the output padding exceed the stride, as if the input went on.
    if any(missing := [n // stride for n, stride in zip(extra, strides, strict=True)]):
        x = sym.pad(x, [(0, n) for n in (0, 0, *missing)])
    return sym.conv_transpose_nd(x, w, use_bias=False, output_size=size, **options)


@rule("convolution")
def _(x: Symbol, w: Symbol, bias: Symbol | None, *options: Any, result: Result) -> Symbol:
    *window, is_transposed, extra, groups = options
    y = _convolve(
        x, w, [*window, extra or [0]], groups, result.shape[2:] if is_transposed else None
    )
    return y if bias is None else sym.bias_add(y, bias)


@rule("convolution_backward")
def _(g: Symbol, x: Symbol, w: Symbol, bias_sizes: Any, *options: Any) -> list[Symbol]:
    *window, is_transposed, extra, groups, _ = options
    size = g.shape[2:] if is_transposed else None
    gradients = pullback(
        lambda x, w: _convolve(x, w, [*window, extra or [0]], groups, size), g, x, w
    )
    return [*gradients, sym.sum(g, 1, exclude=True)]


def _rounding(ceil_mode: bool) -> Any:
    """torch drops a last window that would start in the padding."""
    return "clip" if ceil_mode else False


def _pooling(rank: int) -> None:
    @rule(f"max_pool{rank}d_with_indices")
    def max_pool(x: Symbol, size: Sizes, stride: Sizes, *options: Any) -> Any:
        size, stride, padding, dilation = _each(rank, size, stride or size, *options[:2])
        window = {"ceil_mode": _rounding(options[2]), "return_indices": True, "dilation": dilation}
        return _batched(x, rank, lambda x: [*sym.max_pool_nd(x, size, stride, padding, **window)])

    @rule(f"avg_pool{rank}d")
    def avg_pool(x: Symbol, size: Sizes, stride: Sizes, padding: Sizes, *options: Any) -> Any:
        window: Any = *_each(rank, size, stride or size, padding), 1, _rounding(options[0])
        return _batched(x, rank, lambda x: sym.avg_pool_nd(x, *window, *options[1:]))

    @rule(f"_adaptive_avg_pool{rank}d" if rank > 1 else "adaptive_avg_pool1d")
    def adaptive_avg_pool(x: Symbol, size: Sizes) -> Any:
        return sym.adaptive_avg_pool_nd(x, (*size,))

    if rank == 1:  # torch differentiates these as their kin of rank 2
        return

    @rule(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(x: Symbol, size: Sizes) -> Any:
        return [*sym.adaptive_max_pool_nd(x, (*size,), return_indices=True)]

    @rule(f"max_pool{rank}d_with_indices_backward")
    def _(
        g: Symbol,
        x: Symbol,
        size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
        _indices: None,
    ) -> Symbol:
        window = size, stride, padding, dilation, ceil_mode
        return pullback(lambda x: max_pool(x, *window)[0], g, x)[0]

    @rule(f"avg_pool{rank}d_backward")
    def _(g: Symbol, x: Symbol, *options: Any) -> Symbol:
        return pullback(lambda x: avg_pool(x, *options), g, x)[0]

    @rule(f"_adaptive_avg_pool{rank}d_backward")
    def _(g: Symbol, x: Symbol) -> Symbol:
        return pullback(lambda x: adaptive_avg_pool(x, g.shape[-rank:]), g, x)[0]

    @rule(f"adaptive_max_pool{rank}d_backward")
    def _(g: Symbol, x: Symbol, _indices: None) -> Symbol:
        return pullback(lambda x: adaptive_max_pool(x, g.shape[-rank:])[0], g, x)[0]


for _rank in 1, 2, 3:
    _pooling(_rank)


@rule("im2col")
def _(x: Symbol, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Any:
    return _batched(x, 2, lambda x: sym.unfold(x, size, stride, padding, dilation))


@rule("col2im")
def _(x: Symbol, image: Sizes, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Any:
    return _batched(x, 1, lambda x: sym.fold(x, image, size, stride, padding, dilation))

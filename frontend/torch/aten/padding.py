"""Padding. torch lists the widths from the last axis backwards, and a negative one crops."""

from collections.abc import Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Scalar, Sizes, in_dtype, pullback, rule


def _by_axis(x: Symbol, pad: Sizes) -> list[tuple[Any, Any]]:
    return [(0, 0)] * (x.ndim - len(pad) // 2) + [*zip(pad[::2], pad[1::2], strict=True)][::-1]


def _padded(x: Symbol, pad: Sizes, examples: Sizes, **how: Any) -> Symbol:
    """`examples` are torch's own numbers for the widths, whose signs it may know."""
    crops = [statically_known_true(n <= 0) for n in examples]
    added = _by_axis(x, [0 if is_cut else n for n, is_cut in zip(pad, crops, strict=True)])
    cut = _by_axis(x, [-n if is_cut else 0 for n, is_cut in zip(pad, crops, strict=True)])
    x = x if all(crops) else sym.pad(x, added, **how)
    if all(isinstance(n, int) and not n for pair in cut for n in pair):
        return x
    return x[(*(slice(a, length - b) for (a, b), length in zip(cut, x.shape, strict=True)),)]


@rule("constant_pad_nd", takes_complex=True)
def _(x: Symbol, pad: Sizes, value: Scalar, *, examples: Sequence[Any]) -> Symbol:
    if all(statically_known_true(n >= 0) or statically_known_true(n <= 0) for n in examples[1]):
        return _padded(x, pad, examples[1], pad_value=value)
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        axis = x.ndim - 1 - back  # a gather serves either sign
        sources = sym.arange(before + x.shape[axis] + after) - before
        is_inside = ((sources >= 0) & (sources < x.shape[axis]))[(..., *[None] * back)]
        x = sym.where(is_inside, sym.take(x, sources, axis, "clip"), in_dtype(value, x.dtype))
    return x


def _continuing(name: str, mode: str) -> None:
    @rule(" ".join(f"{name}_pad{rank}d" for rank in (1, 2, 3)))
    def _(x: Symbol, pad: Sizes, *, examples: Sequence[Any]) -> Symbol:
        return _padded(x, pad, examples[1], mode=mode)

    @rule(" ".join(f"{name}_pad{rank}d_backward" for rank in (1, 2, 3)))
    def _(g: Symbol, x: Symbol, pad: Sizes, *, examples: Sequence[Any]) -> Symbol:
        return pullback(lambda x: _padded(x, pad, examples[2], mode=mode), g, x)[0]


_continuing("reflection", "reflect")
_continuing("replication", "edge")

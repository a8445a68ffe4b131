"""Limits on the size of gradients."""

from __future__ import annotations

from symgrad import sym
from symgrad.ir.ops.conversion import cast_like
from symgrad.ir.ops.optimisation import sum_of_squares
from symgrad.symbol import Symbol, apply


def clip_by_value(gradients: list[Symbol], limits: list[float | None]) -> list[Symbol]:
    pairs = zip(gradients, limits, strict=True)
    return [g if limit is None else sym.clip(g, -limit, limit) for g, limit in pairs]


def clip_by_norm(gradients: list[Symbol], limit: float) -> list[Symbol]:
    """Scales all by one factor, so that their joint Euclidean norm is at most `limit`."""
    # A gradient that explodes is the very one whose squares would overflow float32.
    squares = [apply(sum_of_squares, (gradient, "float64"), {}) for gradient in gradients]
    norm = sym.sqrt(sym.elemwise_sum(squares))
    factor = limit / sym.maximum(norm, limit)
    return [gradient * apply(cast_like, (factor, gradient), {}) for gradient in gradients]

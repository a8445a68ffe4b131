"""Segment reductions, where `jax.ops` has them. `sym` offers the same functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from symgrad._expressions.lengths import Length
from symgrad.eager import calls
from symgrad.ir.op import Op
from symgrad.ir.ops import segments
from symgrad.symbol import Symbol

__all__ = ["segment_max", "segment_mean", "segment_min", "segment_prod", "segment_sum"]


def _reduction(op: Op) -> Callable[..., Any]:
    def reduce(
        data: Any,
        segment_ids: Any,
        num_segments: int | Length | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        *,
        mode: Literal["raise", "drop"] = "raise",
        name: str | None = None,
    ) -> Any:
        if num_segments is None:
            if isinstance(segment_ids, Symbol):
                raise TypeError(f"{op.name}() needs num_segments, since its ids are a symbol")
            ids = np.asarray(segment_ids)
            num_segments = max(int(ids.max()) + 1, 0) if ids.size else 0
        return calls.apply(op, (data, segment_ids, num_segments, mode), {"name": name})

    reduce.__name__ = reduce.__qualname__ = op.name
    reduce.__doc__ = op.doc_for(reduce)
    return reduce


segment_sum = _reduction(segments.segment_sum)
segment_prod = _reduction(segments.segment_prod)
segment_mean = _reduction(segments.segment_mean)
segment_max = _reduction(segments.segment_max)
segment_min = _reduction(segments.segment_min)

BUILDERS: dict[str, Callable[..., Any]] = {name: globals()[name] for name in __all__}
"""What `sym` offers under these names."""

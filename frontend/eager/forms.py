"""The operators that take more, or do more, on tensors than on symbols."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.eager import calls
from symgrad.eager.tensor import Tensor
from symgrad.ir.errors import InputError
from symgrad.ir.ops import products, sampled_losses, taking


def dot(a: Any, b: Any, out: Any = None, *, name: str | None = None) -> Any:
    if out is not None and not calls.is_eager([a, b, out]):
        raise TypeError("dot takes out= on tensors alone")
    if out is not None and not calls.is_eager([a, b]):
        a = Tensor(a)
    result = calls.apply(products.dot, (a, b), {"name": name})
    return result if out is None else calls.into(out, result)


def bool_scatter(src: Any, mask: Any, dst: Any = None, *, name: str | None = None) -> Any:
    result = calls.apply(taking.bool_scatter, (src, mask, dst), {"name": name})
    if isinstance(result, Tensor) and isinstance(dst, Tensor):
        calls.overwrite(dst, result, "dst")
    return result


def negative_sampling_loss(
    data: Any,
    label: Any,
    weight: Any,
    samples: Any = None,
    ignore_index: int | None = -1,
    reduction: str = "sum",
    *,
    sampler: Callable[[tuple[int, int]], Any] | None = None,
    sample_size: int | None = None,
    name: str | None = None,
) -> Any:
    if sampler is not None or sample_size is not None:
        if not calls.is_eager([data, label, weight]):
            raise TypeError("a sampler runs in Python, so it serves tensors alone: pass samples")
        if samples is not None or sampler is None or sample_size is None:
            raise TypeError("pass either samples, or both sampler and sample_size")
        shape = len(label), operator.index(sample_size) + 1
        if (drawn := np.asarray(sampler(shape))).shape != shape:
            raise InputError(f"the sampler gave shape {drawn.shape} when asked for {shape}")
        samples = drawn[:, 1:]
    arguments = data, label, weight, samples, ignore_index, reduction
    return calls.apply(sampled_losses.negative_sampling_loss, arguments, {"name": name})


dot.__doc__ = f"""{products.dot.doc}

On tensors, `out` receives the result in place and is returned."""
bool_scatter.__doc__ = f"""{taking.bool_scatter.doc}

On tensors, `dst` is overwritten, and shares its data with the result."""
negative_sampling_loss.__doc__ = f"""{sampled_losses.negative_sampling_loss.doc}

On tensors, `sampler` and `sample_size` may stand for `samples`. The sampler is asked for
`(N, sample_size + 1)` words, of which the label replaces the first column."""

BUILDERS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (dot, bool_scatter, negative_sampling_loss)
}
"""What `sym` offers under these names."""

"""A function of one example, applied to many by `vmap`. It is traced once, on symbols."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Container, Sequence
from typing import Any

from symgrad._expressions.mapping import vmap
from symgrad.numpy._core import Array, ArrayLike, array_of, axis_of, marked
from symgrad.numpy._lines import alike
from symgrad.numpy._manipulation import broadcast_shapes, broadcast_to, moveaxis

__all__ = ["apply_along_axis", "vectorize"]

_CORE = r"\((?:\w+(?:,\w+)*)?\)"


def _mapped(
    function: Callable[..., Any], arrays: Sequence[Array], in_axes: Sequence[Sequence[int | None]]
) -> Any:
    """`function` under a `vmap` for each of `in_axes`, the first outermost."""

    def example(*arguments: Array) -> Any:
        found = function(*map(array_of, arguments))
        return tuple(map(array_of, found)) if isinstance(found, tuple) else array_of(found)

    return marked(functools.reduce(vmap, reversed(in_axes), example)(*arrays))


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    """`func1d` of each line of `arr` along `axis`, `args` and `kwargs`. Its axes replace `axis`."""
    arr = array_of(arr)
    axis, others = axis_of(axis, arr.ndim), arr.ndim - 1
    found = _mapped(
        lambda line: array_of(func1d(line, *args, **kwargs)),
        [moveaxis(arr, axis, -1)],
        [[0]] * others,
    )
    new = range(others, found.ndim)
    return moveaxis(found, new, range(axis, axis + len(new)))


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Container[int] = (), signature: str | None = None
) -> Callable[..., Any]:
    """Makes a function of scalars, or of small arrays, broadcast its arguments.

    Args:
        pyfunc: The function. It sees symbols, so it chooses with `where`, and not with `if`.
        excluded: The positions of arguments that it gets as they are, as it does keywords.
        signature: The trailing axes that it takes and gives, such as `"(m,n),(n)->(m)"`.

    Returns:
        A function whose results have the arguments' other axes first.
    """
    listed = f"{_CORE}(?:,{_CORE})*"
    text = signature and signature.replace(" ", "")
    if text is not None and not re.fullmatch(f"{listed}->{listed}", text):
        raise ValueError(f"{signature!r} is not a signature such as '(m,n),(n)->(m)'")
    cores = text and [len(re.findall(r"\w+", x)) for x in re.findall(_CORE, text.split("->")[0])]

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        places = [at for at in range(len(args)) if at not in excluded]
        arrays = alike(*(args[at] for at in places))
        ranks = cores or [0] * len(arrays)
        if len(ranks) != len(arrays) or any(x.ndim < n for x, n in zip(arrays, ranks, strict=True)):
            raise ValueError(f"the arguments do not suit the signature {signature!r}")
        batches = [x.shape[: x.ndim - rank] for x, rank in zip(arrays, ranks, strict=True)]
        batch = broadcast_shapes(*batches)

        def example(*mapped: Array) -> Any:
            given = dict(enumerate(args)) | dict(zip(places, mapped, strict=True))
            return pyfunc(*given.values(), **kwargs)

        # An argument that lacks a leading axis is shared along it, and not repeated.
        arrays = [
            broadcast_to(x, (*batch[len(batch) - len(own) :], *x.shape[len(own) :]))
            for x, own in zip(arrays, batches, strict=True)
        ]
        levels = range(len(batch), 0, -1)
        return _mapped(
            example,
            arrays,
            [[0 if len(own) >= level else None for own in batches] for level in levels],
        )

    return vectorized

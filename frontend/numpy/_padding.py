"""`pad`, with the modes that `sym.pad` lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from symgrad.numpy._core import Array, ArrayLike, apply, array_of, cast, entries_of
from symgrad.numpy._elementwise import floor, maximum, rint
from symgrad.numpy._lines import alike, along, counter, cut, is_empty, may_be_float, with_length
from symgrad.numpy._manipulation import broadcast_to, concat
from symgrad.numpy._reductions import amax, amin, mean
from symgrad.numpy._searching import where
from symgrad.numpy._statistics import median

__all__ = ["pad"]

_STATISTICS: dict[str, Callable[..., Array]] = {
    "maximum": amax,
    "minimum": amin,
    "mean": mean,
    "median": median,
}
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(("edge", "wrap", "empty"), ""),
}


def pad(
    array: ArrayLike,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: ArrayLike = None,
    end_values: ArrayLike = None,
    stat_length: Any = None,
    reflect_type: Literal["even", "odd"] | None = None,
) -> Array:
    """Surrounds an array, one axis after another.

    Args:
        array: What to pad.
        pad_width: How much goes before and after: a number, a pair, or a pair for each axis.
        mode: `"constant"`, `"edge"`, `"wrap"`, `"reflect"`, `"symmetric"`, `"linear_ramp"`,
            `"maximum"`, `"minimum"`, `"mean"`, `"median"` or `"empty"`.
        constant_values: For `"constant"`, what to pad with, arranged as `pad_width` is.
        end_values: For `"linear_ramp"`, where the ramps end, likewise.
        stat_length: For a statistic, how many elements at each end it is taken over, likewise.
        reflect_type: `"odd"` reflects through the edge's value, and not just about its position.

    Returns:
        The padded array, in the dtype of `array`.

    Example:
        >>> snp.pad(snp.arange(3), 1, "wrap")
        Tensor([2, 0, 1, 2, 0], int64)
    """
    if not isinstance(mode, str) or mode not in _OPTIONS:
        raise ValueError(f"mode is one of {', '.join(_OPTIONS)}, not {mode!r}")
    options = {"constant_values": constant_values, "end_values": end_values}
    options |= {"stat_length": stat_length, "reflect_type": reflect_type}
    for name, value in options.items():
        if value is not None and name != _OPTIONS[mode]:
            raise ValueError(f"mode {mode!r} takes no {name}")
    if reflect_type not in (None, "even", "odd"):
        raise ValueError(f"reflect_type is 'even' or 'odd', not {reflect_type!r}")
    x, option = array_of(array), options.get(_OPTIONS[mode])
    widths = [entries_of(pair) for pair in _pairs(pad_width, x.ndim)]
    if any(type(width) is int and width < 0 for pair in widths for width in pair):
        raise ValueError(f"{pad_width} has a negative width")
    adds_nothing = all(is_empty(width) for pair in widths for width in pair)
    if adds_nothing or (mode in ("constant", "empty") and option is None):
        return apply("pad", x, widths, 0)
    for axis, (pair, given) in enumerate(zip(widths, _pairs(option, x.ndim), strict=True)):
        if all(map(is_empty, pair)):
            continue
        if mode != "constant" and is_empty(x.shape[axis]):
            raise ValueError(f"axis {axis} is empty, so only a constant can pad it")
        if mode in ("edge", "wrap", "reflect", "symmetric") and option != "odd":
            x = _continued(x, axis, pair, mode)
            continue
        before, after = (_margin(x, axis, side, pair[side], mode, given[side]) for side in (0, 1))
        x = concat([before, x, after], axis)
    return x


def _pairs(spec: Any, ndim: int) -> list[tuple[Any, Any]]:
    """`spec`, broadcast to a pair for each axis."""

    def repeated(item: Any, count: int) -> list[Any]:
        items = [*item] if _is_list(item) else [item]
        if len(items) not in (1, count):
            raise ValueError(f"{spec} is not a number, a pair, or a pair for each of {ndim} axes")
        return items * count if len(items) == 1 else items

    rows = repeated(spec, ndim) if _is_list(spec) and any(map(_is_list, spec)) else [spec] * ndim
    return [(before, after) for before, after in (repeated(row, 2) for row in rows)]


def _is_list(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0


def _margin(x: Array, axis: int, side: int, width: Any, mode: str, option: Any) -> Array:
    """What goes before `x`, or on `side` 1 after it."""

    def end(count: Any) -> Array:
        return cut(x, axis, -count) if side else cut(x, axis, None, count)

    if mode in ("reflect", "symmetric"):
        fill = _odd_reflection(x, axis, side, width, mode)
    elif mode == "constant":
        fill = alike(option, x)[0]
    elif mode == "linear_ramp":
        steps = along(width - 1 - counter(width) if side else counter(width), axis, x.ndim)
        edge, last, steps = alike(cast(end(1), float), 0 if option is None else option, steps)
        fill = steps * ((edge - last) / maximum(alike(width, x)[0], 1)) + last
        fill = fill if may_be_float(x) else floor(fill)
    else:
        if option is not None and option < 1:
            raise ValueError("stat_length must be positive")
        fill = _STATISTICS[mode](x if option is None else end(option), axis, keepdims=True)
        fill = fill if may_be_float(x) or not may_be_float(fill) else rint(fill)
    return broadcast_to(apply("cast_like", fill, x), with_length(x.shape, axis, width))


def _continued(x: Array, axis: int, widths: tuple[Any, ...], mode: str) -> Array:
    return apply("pad", x, with_length([(0, 0)] * x.ndim, axis, widths), mode=mode)


def _odd_reflection(x: Array, axis: int, side: int, width: Any, mode: str) -> Array:
    length = x.shape[axis]
    if side:
        values = cut(_continued(x, axis, (0, width), mode), axis, length)
    else:
        values = cut(_continued(x, axis, (width, 0), mode), axis, None, width)
    skipped = int(mode == "reflect")  # which does not repeat the edge
    positions = counter(width) + (length if side else -width)
    period = 2 * (length - skipped) + skipped * (1 // length)  # the last term makes 0 into 1
    is_mirrored = positions % period >= length
    first, last = cut(x, axis, None, 1), cut(x, axis, -1)
    values = where(along(is_mirrored, axis, x.ndim), 2 * last - values, values)
    periods = apply("cast_like", alike(along(positions // period, axis, x.ndim), x)[0], x)
    return values + 2 * periods * (last - first)

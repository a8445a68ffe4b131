"""Tells, from a function's values alone, where finite differences mean nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

OFFSETS = (-1.0, -0.5, 0.0, 0.5, 1.0)
"""Where a window samples, in units of `delta`: all that any estimate reads."""

_NEGLIGIBLE = 1e-5  # of the slope
_BLATANT = 0.1  # of the slope, or of 1 where the slope is small
_STANDS_OUT = 4  # times the roughness next door
_ROUNDING_GAIN = 8  # the weights of a third difference, 1, 3, 3 and 1, add up to this


class Window:
    """A function's heights at `OFFSETS` around one value of one element."""

    def __init__(self, points: Sequence[float], heights: Sequence[float], rounding: float) -> None:
        """`rounding` is about how far off a height may be."""
        self.points, self._heights = points, heights
        self.is_finite = math.isfinite(sum(heights))
        slopes = [self.secant(*ends) for ends in pairwise(OFFSETS)]
        bends = [after - before for before, after in pairwise(slopes)]
        self.steepness = max(map(abs, slopes))
        self.roughness = max(abs(after - before) for before, after in pairwise(bends))
        """Nothing for a parabola, and about the jump in slope across a kink."""
        self.noise = _ROUNDING_GAIN * rounding / (points[1] - points[0])

    def secant(self, start: float, end: float) -> float:
        low, high = OFFSETS.index(start), OFFSETS.index(end)
        return (self._heights[high] - self._heights[low]) / (self.points[high] - self.points[low])


def has_kink(window: Window, window_at: Callable[[float], Window]) -> bool:
    """Whether a step or a kink lies in the window. NaN is neither.

    Curvature, and rounding inside the function, are as rough next door. A kink is not.
    """
    if not window.is_finite or window.roughness <= window.noise + _NEGLIGIBLE * window.steepness:
        return False
    if window.roughness > _BLATANT * (1 + window.steepness):
        return True
    first, _, centre, _, last = window.points
    neighbours = (window_at(centre + side * (last - first)) for side in (1, -1))
    return any(
        each.is_finite and window.roughness > _STANDS_OUT * each.roughness for each in neighbours
    )

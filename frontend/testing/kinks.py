"""Detects kinks and jumps, where finite differences are invalid, from a function's values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

OFFSETS = (-1.0, -0.5, 0.0, 0.5, 1.0)
"""Where a window samples, in units of `delta`: all that any estimate reads."""
CLOSE_UP = 0.01
"""One more offset. Many small steps look like a smooth slope until they are seen from this near."""
SIDESTEPS = (3, -3, 7, -7, 16, -16)
"""Where else to look, in units of `delta`. They are uneven, so as to miss periodic steps."""

_NEGLIGIBLE = 1e-5  # of the slope
_BLATANT = 0.1  # of the slope, or of 1 where the slope is small
_BLATANT_CLOSE_UP = 0.25  # as above, but rounding weighs more here
_STANDS_OUT = 4  # times the roughness of an adjacent window
_ROUNDING_GAIN = 8  # the weights of a third difference, 1, 3, 3 and 1, add up to this


class Window:
    """A function's heights at `OFFSETS` and then `CLOSE_UP`, around one value of one element."""

    def __init__(self, points: Sequence[float], heights: Sequence[float], rounding: float) -> None:
        """`rounding` is about how far off a height may be."""
        self._samples = dict(
            zip((*OFFSETS, CLOSE_UP), zip(points, heights, strict=True), strict=True)
        )
        self._rounding = rounding
        self.low, self.high = min(points), max(points)
        self.is_finite = math.isfinite(sum(heights))
        slopes = [self.secant(*ends) for ends in pairwise(OFFSETS)]
        bends = [after - before for before, after in pairwise(slopes)]
        self.steepness = max(map(abs, slopes))
        self.roughness = max(abs(after - before) for before, after in pairwise(bends))
        """The largest third difference: 0 for a parabola, and about the slope's jump at a kink."""

    def secant(self, start: float, end: float) -> float:
        (left, before), (right, after) = self._samples[start], self._samples[end]
        return (after - before) / (right - left)

    def noise(self, span: float) -> float:
        """How far rounding alone can move what is measured with secants of this span."""
        return _ROUNDING_GAIN * self._rounding / (self._samples[span][0] - self._samples[0][0])


def has_kink(window: Window, window_at: Callable[[float], Window]) -> bool:
    """Whether a step or a kink lies in the window. NaN is neither."""
    if not window.is_finite:
        return False
    scale = 1 + window.steepness
    surprise = abs(window.secant(0, CLOSE_UP) - window.secant(-0.5, 0.5))
    if surprise > window.noise(CLOSE_UP) + _BLATANT_CLOSE_UP * scale:
        return True
    if window.roughness <= window.noise(0.5) + _NEGLIGIBLE * window.steepness:
        return False
    if window.roughness > _BLATANT * scale:
        return True
    # Curvature and rounding noise also show in the adjacent windows. A kink does not.
    half_width = (window.high - window.low) / 2
    neighbours = map(window_at, (window.high + half_width, window.low - half_width))
    return any(
        other.is_finite and window.roughness > _STANDS_OUT * other.roughness for other in neighbours
    )

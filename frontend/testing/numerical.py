"""Finite differences, and the verdict on a claimed gradient. Nothing here knows of graphs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symgrad.ir.dtypes import Array, as_pairs, widened_array
from symgrad.ir.types import Ints

Secant: TypeAlias = Callable[[float, float], float]
"""A function's slope between two offsets of one element, in units of `delta`."""

_LISTED = 10


class Derivatives(NamedTuple):
    """One element's derivative, as estimated numerically and as claimed."""

    element: Ints
    numerical: float
    claimed: float


@dataclass(frozen=True)
class Differences:
    delta: float = 1e-3
    atol: float = 1e-2
    rtol: float = 0.1

    def __post_init__(self) -> None:
        if not (0 < self.delta < math.inf and self.atol >= 0 and self.rtol >= 0):
            raise ValueError(f"delta must be positive, and neither tolerance negative: {self}")

    def estimate(self, secant: Secant, claimed: float) -> float:
        """The first to match of a forward and a central difference, or else their refinement.

        That is the central difference after one step of Richardson extrapolation.
        """
        if self._agree(forward := secant(0, 1), claimed):
            return forward
        if self._agree(central := secant(-1, 1), claimed):
            return central
        return (4 * secant(-0.5, 0.5) - central) / 3

    def judge(self, name: object, derivatives: Sequence[Derivatives]) -> None:
        """Passes or fails an input as a whole, so that noise in one element is no fault."""
        distance = math.hypot(*(d.numerical - d.claimed for d in derivatives))
        norm = math.hypot(*(d.numerical for d in derivatives))
        if not math.isfinite(distance + norm):
            bad = [d for d in derivatives if not math.isfinite(d.numerical + d.claimed)]
            raise ValueError(
                f"the gradient of {name!r} is NaN or infinite {_listing(bad, derivatives)}"
            )
        allowed = self.atol * math.sqrt(len(derivatives)) + self.rtol * norm
        if distance > allowed:
            bad = [d for d in derivatives if not self._agree(d.numerical, d.claimed)]
            raise AssertionError(
                f"the gradient of {name!r} is {distance:.3g} from the numerical one, where "
                f"{allowed:.3g} is allowed; they differ {_listing(bad, derivatives)}"
            )

    def _agree(self, numerical: float, claimed: float) -> bool:
        return abs(numerical - claimed) <= self.atol + self.rtol * abs(numerical)


def _listing(bad: Sequence[Derivatives], derivatives: Sequence[Derivatives]) -> str:
    share = f"in {len(bad)} of {len(derivatives)} elements ({len(bad) / len(derivatives):.0%}):"
    rows = (
        f"  {list(d.element)}: claimed {d.claimed:.6g}, numerical {d.numerical:.6g}"
        for d in bad[:_LISTED]
    )
    return "\n".join([share, *rows])


def probe_points(name: object, centre: Any, offsets: Iterable[float]) -> list[float]:
    """`centre` plus each offset, rounded to its dtype, so that differences use the actual step."""
    points = [float(type(centre)(float(centre) + offset)) for offset in offsets]
    if math.isfinite(centre) and len(set(points)) < len(points):
        raise ValueError(
            f"delta is lost in rounding where {name!r} is {centre:g} in {centre.dtype}: "
            "use a larger one, or float64"
        )
    return points


def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Mapping[str, Any] | Sequence[Any],
    grad_values: Mapping[str, Any] | Sequence[Any],
    function_value: Any = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Checks claimed gradients of a function with one scalar result against finite differences.

    An input fails if `norm(numerical - claimed) > atol * sqrt(size) + rtol * norm(numerical)`.

    Args:
        function: Any Python function. Dictionaries call it by keyword, and lists by position.
        input_values: Its arguments, as a dictionary or a list of arrays.
        grad_values: The claimed gradients, in the same form. Only these inputs are checked.
        function_value: Its result at `input_values`, if that is known already.
        delta: The step of the differences.
        atol: The absolute tolerance.
        rtol: The relative tolerance.

    Raises:
        AssertionError: A gradient is wrong.
        ValueError: A gradient is NaN or infinite.

    Example:
        >>> from symgrad.testing import check_numerical_grads
        >>> a = np.array([0.5, 1.5])
        >>> check_numerical_grads(lambda a: np.sum(a**3), {"a": a}, {"a": 3 * a**2})
    """
    differences = Differences(delta, atol, rtol)
    by_keyword = isinstance(input_values, Mapping)
    if by_keyword != isinstance(grad_values, Mapping):
        raise TypeError("input_values and grad_values must both be dictionaries, or both lists")
    inputs, claims = _keyed(input_values), _keyed(grad_values)
    if strays := [key for key in claims if key not in inputs]:
        raise ValueError(f"grad_values has an entry {strays[0]!r}, which input_values has not")

    def evaluate(changes: Mapping[Any, Array]) -> float:
        arguments = {**inputs, **changes}
        return _scalar(function(**arguments) if by_keyword else function(*arguments.values()))

    height = evaluate({}) if function_value is None else _scalar(function_value)

    def derivatives_at(key: Any, whole: Array, element: Ints, claimed: float) -> Derivatives:
        array = as_pairs(whole)

        @functools.cache
        def height_at(point: float) -> float:
            if point == array[element]:
                return height
            moved = whole.copy()
            as_pairs(moved)[element] = point
            return evaluate({key: moved})

        def secant(start: float, end: float) -> float:
            low, high = probe_points(key, array[element], (start * delta, end * delta))
            return (height_at(high) - height_at(low)) / (high - low)

        return Derivatives(element, differences.estimate(secant, claimed), claimed)

    for key, claim in claims.items():
        array, claim = widened_array(np.asarray(inputs[key])), np.asarray(claim)
        if claim.shape != array.shape:
            raise AssertionError(f"{key!r} has shape {array.shape}, but its gradient {claim.shape}")
        array = array if array.dtype.kind in "fc" else array.astype(float)
        claim = as_pairs(claim.astype(complex)) if array.dtype.kind == "c" else claim
        derivatives = [
            derivatives_at(key, array, at, float(claim[at])) for at in np.ndindex(claim.shape)
        ]
        differences.judge(key, derivatives)
    if not any(map(np.size, claims.values())):
        raise ValueError("nothing was checked: grad_values has no elements")


def _keyed(values: Mapping[str, Any] | Sequence[Any]) -> dict[Any, Any]:
    return dict(values) if isinstance(values, Mapping) else dict(enumerate(values))


def _scalar(result: Any) -> float:
    if np.size(result) != 1:
        raise ValueError(f"the function must give one number, not shape {np.shape(result)}")
    return float(np.asarray(result).item())

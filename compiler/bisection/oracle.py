"""What a step should give, and how far from that rounding alone may take it.

No fixed tolerance suits both a sum that cancels and a gradient near a kink. So when a result is not
plainly right, the interpreter runs again on inputs that are nudged by some roundings' worth, and
each element may be off by a multiple of what that moves it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symgrad.compiler.bisection.trials import Outcome, run_on
from symgrad.ir.body import nested_nodes
from symgrad.ir.dtypes import Array, DType, as_dtype, widened_array
from symgrad.ir.graph import toposort
from symgrad.ir.step import Step
from symgrad.ir.types import TensorType

_EPSILONS = {
    DType.float64: 2.0**-52,
    DType.float32: 2.0**-23,
    DType.float16: 2.0**-10,
    DType.bfloat16: 2.0**-7,
}
_ROUNDINGS = 16  # above the error of every maths function; 16-bit floats compute in float32
_DIRECTIONS = 8
_MARGIN = 8


class Difference(NamedTuple):
    result: int | None
    """The position of the first result that is wrong, unless either run failed."""
    description: str


class Oracle:
    def __init__(self, step: Step, inputs: Sequence[Array]) -> None:
        self._step, self._inputs = step, inputs
        self._expected = run_on("numpy", step, inputs)
        nodes = (inner for node in toposort(step.results) for inner in nested_nodes(node))
        dtypes = {
            y.dtype.real for x in nodes for y in x.outputs if y.type.dtype and y.literal is None
        }
        self._coarsest = max((_EPSILONS[d] for d in _EPSILONS if d in dtypes), default=0)
        self._nudges = self._nudged_inputs()
        self._moves: dict[int, Array] = {}
        """For each result, the most that any nudge so far has moved its elements."""

    def difference(self, outcome: Outcome) -> Difference | None:
        expected = self._expected
        if isinstance(outcome, Exception) or isinstance(expected, Exception):
            contrast = f"it {_ending(outcome)}, but the interpreter {_ending(expected)}"
            return None if type(outcome) is type(expected) else Difference(None, contrast)
        for position, (got, right) in enumerate(zip(outcome, expected, strict=True)):
            if (found := _type_of(got)) != (wanted := _type_of(right)):
                return Difference(position, f"it is {found}, but should be {wanted}")
            error, rounding = _distance(got, right), self._rounding(right)
            while (is_wrong := error > rounding + self._leeway(position)).any():
                if not self._nudge(expected):
                    errors = np.where(is_wrong, error, 0)
                    return Difference(position, _description(got, right, errors))
        return None

    def _relative_error(self, dtype: DType) -> float:
        """A value is no finer than the coarsest arithmetic that may have gone into it."""
        computed = min(self._coarsest, _EPSILONS[DType.float32])
        return max(_ROUNDINGS * computed, _EPSILONS[dtype.real])

    def _rounding(self, right: Array) -> Array:
        if not (dtype := as_dtype(right.dtype)).is_float:
            return np.zeros(right.shape)
        sizes = np.nan_to_num(abs(widened_array(right)).astype(float), posinf=0)
        relative = max(self._relative_error(dtype), self._coarsest)
        return np.asarray(relative * sizes + relative * _typical(sizes))

    @np.errstate(over="ignore")
    def _leeway(self, position: int) -> Array:
        moves = self._moves.get(position, np.zeros(()))
        return _MARGIN * (moves + _typical(moves))

    def _nudge(self, expected: Sequence[Array]) -> bool:
        """Tries one more nudge, if there is one left."""
        if (inputs := next(self._nudges, None)) is None:
            return False
        if not isinstance(nudged := run_on("numpy", self._step, inputs), Exception):
            for position, moves in enumerate(map(_distance, nudged, expected)):
                self._moves[position] = np.maximum(moves, self._moves.get(position, 0))
        return True

    def _nudged_inputs(self) -> Iterator[list[Array]]:
        """Perturbs the inputs both ways along a few directions, to cross any nearby kink."""
        random = np.random.default_rng(0)
        for _ in range(_DIRECTIONS):
            directions = [random.uniform(-1, 1, array.shape) for array in self._inputs]
            for sign in (1, -1):
                pairs = zip(self._inputs, directions, strict=True)
                yield [self._nudged(array, sign * direction) for array, direction in pairs]

    @np.errstate(all="ignore")
    def _nudged(self, array: Array, direction: Array) -> Array:
        if not (dtype := as_dtype(array.dtype)).is_float:
            return array
        factors = 1 + self._relative_error(dtype) * direction
        return np.asarray(widened_array(array) * factors).astype(array.dtype)


@np.errstate(all="ignore")
def _distance(first: Array, second: Array) -> Array:
    """Infinite where a NaN, an infinity or an integer is not matched by the same."""
    first, second = widened_array(first), widened_array(second)
    is_same = (first == second) | ((first != first) & (second != second))
    gap = abs(first * np.float64(1) - second) if first.dtype.kind in "fc" else np.inf
    return np.where(is_same, 0, np.where(np.isnan(gap), np.inf, gap))


def _type_of(array: Array) -> TensorType:
    return TensorType(array.shape, as_dtype(array.dtype))


def _typical(sizes: Array) -> float:
    """An element that is small by chance has had the errors of its neighbours."""
    telling = sizes[(sizes > 0) & (sizes < np.inf)]
    is_common = 2 * telling.size >= sizes.size > 0
    return float(np.quantile(telling, 0.5, method="lower")) if is_common else 0


def _description(got: Array, right: Array, errors: Array) -> str:
    worst = [*map(int, np.unravel_index(errors.argmax(), errors.shape))]
    contrast = f"it is {got[*worst]!s}, but should be {right[*worst]!s}"
    if not worst:
        return contrast
    return f"{np.count_nonzero(errors)} of {errors.size} elements are wrong; at {worst} {contrast}"


def _ending(outcome: Outcome) -> str:
    if isinstance(outcome, Exception):
        return f"raises {type(outcome).__name__} ({outcome})"
    return "succeeds"

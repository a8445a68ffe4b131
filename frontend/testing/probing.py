"""Estimates a compiled graph's derivatives element by element, stepping away from its kinks."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symgrad.ir.dtypes import Array, as_pairs, widened_array
from symgrad.ir.types import Ints
from symgrad.testing.case import Case
from symgrad.testing.kinks import CLOSE_UP, OFFSETS, SIDESTEPS, Window, has_kink
from symgrad.testing.numerical import Derivatives, Differences, probe_points


@dataclass(frozen=True)
class Sampling(Differences):
    """What `numerical_grads_params` may say."""

    max_elements: int | None = None
    """An input with more elements has this many checked, chosen at random."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_elements is not None and self.max_elements < 1:
            raise ValueError(f"max_elements must be at least 1, not {self.max_elements}")

    def count(self, array: Array) -> int:
        return min(array.size, self.max_elements or array.size)

    def elements(self, array: Array) -> list[Ints]:
        if (count := self.count(array)) == array.size:
            return list(np.ndindex(array.shape))
        chosen = np.sort(np.random.choice(array.size, count, replace=False))
        return [tuple(map(int, np.unravel_index(index, array.shape))) for index in chosen]


class Prober:
    """Differentiates the sum over a case's outputs of `dot(cotangent, output)`.

    A complex number counts as two elements, along one more axis.
    """

    def __init__(self, case: Case, names: Sequence[str], target: str, sampling: Sampling) -> None:
        self._names, self._sampling = names, sampling
        self._forward = case.unrounded(target)
        self._backward = case.derivative(names).compiled(target)
        self._source, self._cotangents = (
            case.source,
            list(map(widened_array, case.cotangents.values())),
        )
        self._arguments = {name: widened_array(x).copy() for name, x in case.inputs.items()}
        self._inputs = {name: as_pairs(array) for name, array in self._arguments.items()}
        self._stored_as = {name: array.real.dtype.type for name, array in case.inputs.items()}
        self._weights = _joined(self._cotangents)
        self._roundings = _joined(
            [abs(cotangent * _epsilon(cotangent)) for cotangent in map(as_pairs, self._cotangents)]
        )
        self._at_rest, self._claims = self._outputs(), self._gradients()

    def seconds_needed(self) -> float:
        """Roughly how long the `derivatives` of all the inputs will take."""
        seconds = 0.0
        for name in self._names:
            if (array := self._inputs[name]).size:
                first, start = (0,) * array.ndim, time.perf_counter()
                self._window(name, first, float(array[first]))
                seconds += (time.perf_counter() - start) * self._sampling.count(array)
        return seconds

    def derivatives(self, name: str, skip_kinks: bool) -> list[Derivatives]:
        """The numerical and claimed derivatives for the sampled elements of an input.

        An element at a kink is moved off it. If its range forbids that, `skip_kinks` leaves it out.
        """
        array = self._inputs[name]
        low, high = self._source.leeway(name, self._arguments[name].copy())
        found = (
            self._derivatives_at(name, element, low[element], high[element], skip_kinks)
            for element in self._sampling.elements(array)
        )
        return [result for result in found if result is not None]

    def _derivatives_at(
        self, name: str, element: Ints, low: float, high: float, skip_kinks: bool
    ) -> Derivatives | None:
        window_at = functools.partial(self._window, name, element)
        array = self._inputs[name]
        start = float(array[element])
        window, claimed = window_at(start), float(self._claims[name][element])
        is_kinked = has_kink(window, window_at)
        # The probe may leave the domain, as for `sqrt` near 0: that NaN is not the graph's.
        overhangs = window.low < low or window.high > high
        strayed = overhangs and not window.is_finite and not np.isnan(self._at_rest).any()
        for sidestep in SIDESTEPS if is_kinked or strayed else ():
            centre = float(self._stored_as[name](start + sidestep * self._sampling.delta))
            if not low <= centre <= high:
                continue
            if (moved := window_at(centre)).is_finite and not has_kink(moved, window_at):
                array[element] = centre
                window, claimed, is_kinked = moved, float(self._gradients()[name][element]), False
                array[element] = start
                break
        if is_kinked and skip_kinks:
            return None
        return Derivatives(element, self._sampling.estimate(window.secant, claimed), claimed)

    def _window(self, name: str, element: Ints, centre: float) -> Window:
        array, delta = self._inputs[name], self._sampling.delta
        start = float(array[element])
        middle = array.dtype.type(centre)
        points = probe_points(name, middle, (offset * delta for offset in OFFSETS))
        points += probe_points(name, middle, [max(CLOSE_UP * delta, abs(np.spacing(middle)))])
        rows = np.empty((len(points), self._at_rest.size))
        for row, point in zip(rows, points, strict=True):
            array[element] = point
            row[:] = self._at_rest if point == start else self._outputs()
        array[element] = start
        # Outputs that stay put are left out, as they would only bury the change in rounding.
        changed = np.flatnonzero((rows != rows[0]).any(axis=0))
        rows, weights = rows.take(changed, axis=1), self._weights[changed]
        with np.errstate(all="ignore"):
            roundings = np.maximum(rows.max(axis=0), -rows.min(axis=0)) * self._roundings[changed]
            rows -= rows[OFFSETS.index(0)].copy()
            heights = np.einsum("ij,j->i", rows, weights)
            return Window(points, heights.tolist(), math.sqrt(np.square(roundings).sum()))

    def _outputs(self) -> Array:
        return _joined(self._forward(*self._arguments.values()))

    def _gradients(self) -> dict[str, Array]:
        gradients = self._backward(*self._arguments.values(), *self._cotangents)
        return dict(zip(self._names, map(as_pairs, gradients), strict=True))


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([*map(as_pairs, arrays)], axis=None, dtype=float)


def _epsilon(array: Array) -> float:
    return float(np.finfo(array.dtype).eps) if array.dtype.kind == "f" else 0.0

"""Judges each element of a result by how far the reference moves when it rounds otherwise."""

from collections import Counter

import numpy as np

import symgrad as sg
from symgrad.ir.dtypes import kind_of
from tests.fuzz.noise import Noise

_FIRST_TRIALS = 2
_MOST_TRIALS = 96  # before an element is called wrong
_MARGIN = 4
_JUMP = 1 / 16  # of an element's magnitude, or of 1: to move further is to cross a discontinuity


class Mismatch(AssertionError):
    pass


class Subject:
    """A compiled program, which can be run many times from the same state."""

    def __init__(self, given, outputs, updates, target):
        inputs = [given.variables[name] for name in given.arguments]
        sg.seed(0)  # for the weights and streams that operators make themselves
        self._function = sg.compile(outputs, inputs, updates=updates, target=target)
        self._given, self._start = given, dict(self._function.params)

    def __call__(self):
        """Every result by name. With parameters, there is a second call after one is written."""
        params, results = self._function.params, {}
        for name, array in self._start.items():
            params[name] = array
        for call in (1, 2) if params else (1,):
            outputs = self._function(*self._given.arguments.values())
            results |= {f"output {i} of call {call}": x for i, x in enumerate(outputs)}
            results |= {f"{name} after call {call}": x for name, x in params.items()}
            for name in [name for name in self._given.parameters if name in params][:1]:
                params[name] = np.flip(self._start[name])
        return results


class _Expectation:
    """One array of the reference, and what the trials so far have done to it."""

    def __init__(self, array):
        self.array, self._value = array, _comparable(array)
        self._spread = np.zeros(array.shape)
        self._sign_is_free = np.zeros(array.shape, bool)
        self.skipped = np.zeros(array.shape, bool)

    def widen(self, array):
        value, other = self._value, _comparable(array)
        if value.dtype.kind != "f":
            self.skipped |= other != value
            return
        distance = _distance(value, other)
        self._spread = np.maximum(self._spread, distance)
        self.skipped |= np.isinf(distance) | (distance > _JUMP * np.maximum(np.abs(value), 1))
        self._sign_is_free |= (np.signbit(other) != np.signbit(value)) | (distance > 0)

    def wrong(self, array):
        value, other = self._value, _comparable(array)
        if value.dtype.kind != "f":
            return (other != value) & ~self.skipped
        flipped = (value == 0) & (np.signbit(other) != np.signbit(value)) & ~self._sign_is_free
        return ((_distance(value, other) > _MARGIN * self._spread) | flipped) & ~self.skipped


def _comparable(array):
    return array.astype(float) if kind_of(array) == "f" else array


def _distance(first, second):
    """0 between two NaNs or equal infinities, and infinite between those and anything else."""
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    distance = np.abs(first - second)
    return np.where(same, 0, np.where(np.isnan(distance), np.inf, distance))


class Oracle:
    def __init__(self, given, outputs, updates):
        self._reference = Subject(given, outputs, updates, "numpy")
        self._expected = {name: _Expectation(x) for name, x in self._reference().items()}
        self._trials, self._is_exact = 0, False

    def _listen(self, trials):
        while self._trials < trials and not self._is_exact:
            noise = Noise(self._trials)
            with noise.applied():
                results = self._reference()
            for name, array in results.items():
                self._expected[name].widen(array)
            self._trials, self._is_exact = self._trials + 1, not noise.was_heard

    def judge(self, results, target):
        """Raises `Mismatch`, or else counts the elements of the outputs and of the parameters."""
        trials = _FIRST_TRIALS
        while True:
            self._listen(trials)
            if not (problem := next(self._problems(results), None)):
                break
            if trials == _MOST_TRIALS:
                raise Mismatch(f"on {target!r}, {problem}")
            trials = min(3 * trials, _MOST_TRIALS)
        skipped = [each.skipped for each in self._expected.values()]
        return Counter(
            {
                "elements": sum(each.size for each in skipped),
                "elements skipped": sum(int(each.sum()) for each in skipped),
            }
        )

    def _problems(self, results):
        for name, expected in self._expected.items():
            got, wanted = results[name], expected.array
            if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
                yield f"{name} is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
            elif (wrong := np.asarray(expected.wrong(got))).any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                yield (
                    f"{name} has {got[at]!s} at {list(at)}, not {wanted[at]!s}"
                    f" ({wrong.sum()} of {wrong.size} elements are wrong)"
                )

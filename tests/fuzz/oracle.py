"""Judges each element of a result by how far the reference moves when it rounds otherwise."""

from collections import Counter
from unittest import mock

import numpy as np

import symgrad as sg
from symgrad.compiler import targets
from symgrad.ir.dtypes import kind_of
from tests.dynamic import dynamic_target
from tests.fuzz.noise import Noise

EAGER = "dynamic"  # the target that runs a graph as eager tensors run their steps

_FAILS = "the failure of the call with a fault"
_SPOILT = b"\x01"  # a byte that is valid in every dtype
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
        with mock.patch.dict(targets._TARGETS, {EAGER: dynamic_target}):
            self._function = sg.compile(outputs, inputs, updates=updates, target=target)
        self._given, self._start, self._target = given, dict(self._function.params), target
        self._calls = 3 if updates else 2 if self._start else 1

    def __call__(self, given=None):
        """Every result by name. With parameters there are more calls, and one parameter is
        written before the last. The call that is to fail comes after the first."""
        self._given = given or self._given
        params, results, returned = self._function.params, {}, []
        self._restore(self._start)
        for call in range(1, self._calls + 1):
            outputs = self._call(self._given.arguments)
            state = dict(params)
            results |= {f"output {i} of call {call}": x.copy() for i, x in enumerate(outputs)}
            results |= {f"{name} after call {call}": x for name, x in state.items()}
            self._spoil(outputs, returned)
            self._demand(_same(params, state), "a result shares memory with a parameter")
            if call == 1 and self._given.faults:
                results[_FAILS] = np.array(self._fails(state))
            if call == self._calls - 1:
                for name in [name for name in self._given.parameters if name in params][:1]:
                    params[name] = np.flip(self._start[name])
        is_kept = all(x.tobytes() == _SPOILT * x.nbytes for x in returned)
        self._demand(is_kept, "a call wrote to the result of an earlier one")
        return results

    def _call(self, arguments):
        passed = {name: x.copy() for name, x in arguments.items()}
        try:
            outputs = self._function(*passed.values())
        finally:
            self._demand(_same(passed, arguments), "an argument was written to")
        is_shared = any(np.may_share_memory(x, y) for x in outputs for y in passed.values())
        self._demand(not is_shared, "a result shares memory with an argument")
        return outputs

    def _spoil(self, outputs, returned):
        """Overwrites each output, as its owner may, and adds it to those `returned`."""
        for x in outputs:
            is_shared = any(np.may_share_memory(x, y) for y in returned)
            self._demand(not is_shared, "two results share memory")
            x[...] = np.frombuffer(_SPOILT * x.itemsize, x.dtype)[0]
            returned.append(x)

    def _fails(self, state):
        try:
            self._call(self._given.arguments | self._given.faults)
        except IndexError:
            self._demand(_same(self._function.params, state), "a failed call changed a parameter")
            return True
        self._restore(state)
        return False

    def _restore(self, state):
        for name, array in state.items():
            self._function.params[name] = array

    def _demand(self, condition, complaint):
        if not condition:
            raise Mismatch(f"on {self._target!r}, {complaint}")


def _same(arrays, others):
    return all(arrays[name].tobytes() == other.tobytes() for name, other in others.items())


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
        skipped = [each.skipped for name, each in self._expected.items() if name != _FAILS]
        return Counter(
            {
                "elements": sum(each.size for each in skipped),
                "elements skipped": sum(int(each.sum()) for each in skipped),
                "failed calls": int(results.get(_FAILS, False)),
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

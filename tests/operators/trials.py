"""Turns a case into symbols and the arrays that they must give, and runs many to a compile."""

import functools
import itertools
import zlib

import numpy as np

import symgrad as sg
from symgrad import sym
from symgrad.ir.dtypes import DType, as_dtype
from tests.operators.cases import Input

# As a share of the greatest magnitude in a result, or of 1. In float64, derivatives are limited by
# the finite differences that they are compared with.
VALUE_TOLERANCE = {"float32": 2e-6, "float64": 1e-14}
DERIVATIVE_TOLERANCE = {"float32": 1e-5, "float64": 1e-7}
# A 16-bit value is rounded once, by half of its last place; a gradient may take a few operators.
VALUE_TOLERANCE |= {"float16": 2**-10, "bfloat16": 2**-7}
DERIVATIVE_TOLERANCE |= {"float16": 2**-8, "bfloat16": 2**-5}
_STEP = 1e-6


def is_float(array):
    return as_dtype(array.dtype).is_float


def _wide(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _listed(results):
    several = isinstance(results, list | tuple)
    return [np.asarray(each) for each in (results if several else [results])]


def _central_difference(function, point, direction):
    """The derivative of a function from a list of arrays to a list of arrays, along `direction`."""
    ahead, behind = (
        function([x + step * v for x, v in zip(point, direction, strict=True)])
        for step in (_STEP, -_STEP)
    )
    return [(a - b) / (2 * _STEP) for a, b in zip(ahead, behind, strict=True)]


class Trial:
    """One case in one dtype, with its derivatives up to `order`.

    Variables' names start with `prefix`. Unless `declared`, they have neither shape nor dtype.
    With `forward`, the second order includes forward mode.
    """

    def __init__(self, case, dtype, order=0, prefix="", declared=True, forward=False):
        self.case, self.dtype, self._prefix, self._declared = case, dtype, prefix, declared
        self._rng = np.random.default_rng(zlib.crc32(str(case).encode()))
        self.feeds = {}
        self.arrays = [each.draw(dtype, self._rng) for each in case.inputs.values()]
        self.inputs = [self._variable(array) for array in self.arrays]
        self.outputs = list(sym.Group(case.build(self.inputs)))
        self.expected = self._values()
        self.checks = []
        """For each result: what it is, its symbol, the array it should be, and the tolerances."""
        self._expect("output", self.outputs, self.expected, VALUE_TOLERANCE)

        specs = enumerate(case.inputs.values())
        self._varied = [i for i, spec in specs if is_float(self.arrays[i]) and not spec.whole]
        self._smooth = [i for i, array in enumerate(self.expected) if is_float(array)]
        if order and self._varied and self._smooth:
            self._expect_derivatives(order, forward)

    def __str__(self):
        return f"{self.case} in {self.dtype}"

    @property
    def has_float64(self):
        return any(
            each.dtype in (np.float64, np.complex128)
            for each in (*self.feeds.values(), *self.expected)
        )

    def _variable(self, array):
        name = f"{self._prefix}x{len(self.feeds)}"
        self.feeds[name] = array
        return sym.Variable(name, *((array.shape, array.dtype) if self._declared else ()))

    def _random_like(self, arrays):
        return [Input(x.shape, (-1, 1)).draw(as_dtype(x.dtype).name, self._rng) for x in arrays]

    def _expect(self, what, symbols, expected, tolerances):
        for index, pair in enumerate(zip(symbols, expected, strict=True)):
            self.checks.append((f"{what} {index}", *pair, tolerances))

    def _evaluate(self, reference, arrays):
        with np.errstate(all="ignore"):
            return _listed(self.case.call(reference, arrays))

    def _widened(self, also_integers=False):
        specs = zip(self.arrays, self.case.inputs.values(), strict=True)
        return [
            _wide(x) if is_float(x) or (also_integers and not spec.dtype) else x
            for x, spec in specs
        ]

    def _values(self):
        """Floats are computed in float64, and integers in their own dtype, where they wrap."""
        results = self._evaluate(self.case.reference, self._widened())
        if not DType[self.dtype].is_float and any(each.dtype.kind == "f" for each in results):
            results = self._evaluate(self.case.reference, self._widened(also_integers=True))
        floats = self.case.gives or (self.dtype if DType[self.dtype].is_float else "float32")
        dtypes = {"f": DType[floats].real.numpy, "c": DType[floats].complex.numpy}
        return [Expected(each, dtypes.get(each.dtype.kind, each.dtype)) for each in results]

    def _smooth_part(self, varied):
        arrays = dict(enumerate(self._widened())) | dict(zip(self._varied, varied, strict=True))
        results = self._evaluate(self.case.slope_of, arrays.values())
        return [results[index] for index in self._smooth]

    def _numerical_gradients(self, point, heads):
        """That of a complex number is its real part's, plus `1j` times its imaginary part's."""
        gradients, direction = ([np.zeros_like(x) for x in point] for _ in range(2))
        for gradient, unit in zip(gradients, direction, strict=True):
            steps = (1, 1j) if unit.dtype.kind == "c" else (1,)
            for position, step in itertools.product(np.ndindex(unit.shape), steps):
                unit[position] = step
                slopes = _central_difference(self._smooth_part, point, direction)
                gradient[position] += step * sum(map(np.vdot, slopes, heads)).real
                unit[position] = 0
        return gradients

    def _float64_gradients(self, heads):
        """Our first derivatives as a function, for finite differences to take second ones from."""
        arrays = self._widened()
        inputs = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
        outputs = list(sym.Group(self.case.build(inputs)))
        ys, xs = [outputs[i] for i in self._smooth], [inputs[i] for i in self._varied]
        function = sg.compile(sg.grad(ys, xs, heads), inputs, target="numpy")
        state = dict(function.params)

        def gradients(varied):
            given = dict(enumerate(arrays)) | dict(zip(self._varied, varied, strict=True))
            return function(*given.values(), **state)

        return gradients

    def _expect_derivatives(self, order, forward):
        xs, ys = [self.inputs[i] for i in self._varied], [self.outputs[i] for i in self._smooth]
        arrays = [self.arrays[i] for i in self._varied]
        point = list(map(_wide, arrays))
        heads = self._random_like(self.expected[i] for i in self._smooth)
        seeds = list(map(self._variable, heads))

        def expect(what, symbols, values, like):
            expected = [Expected(v, x.dtype) for v, x in zip(values, like, strict=True)]
            self._expect(what, symbols, expected, DERIVATIVE_TOLERANCE)

        first = sg.grad(ys, xs, seeds)
        if DType[self.dtype].is_half:  # inputs so coarse often tie, or sit on a kink
            slopes = self._float64_gradients(heads)(point)
        else:
            slopes = self._numerical_gradients(point, heads)
        expect("gradient", first, slopes, arrays)
        if order > 1:
            # The gradient of `direction . first` is the Hessian times `direction` for the inputs,
            # and the Jacobian times it for the seeds: so linear operators are tested too.
            direction = self._random_like(arrays)
            along = functools.partial(
                _central_difference, point=point, direction=list(map(_wide, direction))
            )
            second = sg.grad(first, xs + seeds, list(map(self._variable, direction)), True)
            values = along(self._float64_gradients(heads)) + along(self._smooth_part)
            expect("second derivative", second, values, arrays + heads)
            if forward:  # the same numbers are the tangents of the gradient and of the outputs
                tangents = sg.jvp([*first, *ys], xs, list(map(self._variable, direction)))
                expect("forward derivative", tangents, values, arrays + heads)

    def problems(self, results):
        """What is wrong with the computed `results`, which follow the order of `checks`."""
        coarsest = min(
            (as_dtype(x.dtype).real for x in (*self.arrays, *self.expected) if is_float(x)),
            key=lambda dtype: dtype.bits,
            default=DType.float64,
        )
        for (what, symbol, expected, tolerances), got in zip(self.checks, results, strict=True):
            wanted = expected.shape, expected.dtype.name
            if self._declared and (symbol.shape, symbol.dtype) != wanted:
                yield f"{self}: {what} is inferred as {symbol.shape, symbol.dtype}, not {wanted}"
            if (got.shape, got.dtype.name) != wanted:
                yield f"{self}: {what} is {got.shape, got.dtype.name}, not {wanted}"
            elif (wrong := expected.differs_from(got, tolerances[coarsest.name])).any():
                yield f"{self}: {what} has {got[wrong][:4]}, not {expected.value[wrong][:4]}"


class Expected:
    """A result's value, with all the bits that the reference gave, and its dtype."""

    def __init__(self, value, dtype):
        self.value, self.shape, self.dtype = np.asarray(value), np.shape(value), dtype

    def differs_from(self, got, tolerance):
        if not is_float(got):
            return got != self.value
        scale = np.abs(self.value[np.isfinite(self.value)]).max(initial=1)
        close = np.isclose(_wide(got), self.value, 0, tolerance * scale, equal_nan=True)
        return ~np.asarray(close)


def check(pairs, target, order=0, declared=True, forward=False):
    """Compiles (case, dtype) pairs together, and reports everything that is wrong."""
    trials = [Trial(*pair, order, f"t{i}_", declared, forward) for i, pair in enumerate(pairs)]
    # In one function with float64, the floats that others make of integers would be float64 too.
    wide = [trial for trial in trials if trial.has_float64]
    together = wide, [trial for trial in trials if trial not in wide]
    problems = [problem for each in together if each for problem in _problems(each, target)]
    assert not problems, "\n".join(problems)


def _problems(trials, target):
    symbols = [symbol for trial in trials for _, symbol, *_ in trial.checks]
    used = set(sym.Group(symbols).list_input_names())
    feeds = {name: x for trial in trials for name, x in trial.feeds.items() if name in used}
    results = iter(sg.compile(symbols, target=target)(**feeds))
    return [p for trial in trials for p in trial.problems([next(results) for _ in trial.checks])]

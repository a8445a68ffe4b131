"""Every row of the table with all its inputs' axes named: one compile must serve many sizes."""

import copy
import dataclasses

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler.cpu.backend import cpu_backend
from symgrad.compiler.pipeline import Compilation
from symgrad.ir.ops import sources
from symgrad.ir.sizes import ShapeEnv, is_symbolic
from symgrad.ir.step import Step
from symgrad.passes.inference import Inference
from symgrad.runtime import native
from symgrad.symbol import values_of
from tests.lengths import watching_compiles
from tests.operators.cases import Case, families
from tests.operators.trials import DERIVATIVE_TOLERANCE, Expected

CASES = [case for module in families().values() for case in module.CASES]

_FACTORS = "the algorithm follows the factors of the transformed length"
PINNED = {
    **dict.fromkeys(["dft", "fft", "ifft", "rfft", "irfft"], _FACTORS),
    **dict.fromkeys(["real_dft", "inverse_real_dft", "fftn", "rfftn", "irfftn"], _FACTORS),
    "sorted_runs(int64[3,9],axis=1)": "the number of sorting passes follows a slice's size",
    "with_lengths([4,3])": "whether n // 2 divides n * m is no polynomial relation",
    "pack_steps": "its lengths are attributes, so the number of steps is in its constants",
    "interpolate([2,2,3,5],scale_factor=[1.5,0.7],mode=bicubic)": "90 * 0.7 rounds to below 63",
}
"""The operators or rows that need the number of one length, and why. The others stay symbolic."""

BY_ASPECT = {"qr", "svd", "svdvals", "pinv", "lstsq"}
"""The operators that treat a tall, a square and a wide matrix each in its own way."""

SIZED_BY_DATA = "unpack_rows(", "set_item_masked([2,3,5],[["
"""The rows that run at one size alone, since the elements of a constant count an input's rows."""

SAMPLE = {"batch_norm", "attention", "embedding", "dropout", "interpolate", "solve", "top_k"}
"""`make test` runs the first row of these."""


def dtype_of(case):
    return "float32" if "float32" in case.dtypes else case.dtypes[0]


def variables(case, shapes):
    pairs = enumerate(zip(case.inputs.values(), shapes, strict=True))
    return [sym.Variable(f"x{i}", shape, x.dtype_in(dtype_of(case))) for i, (x, shape) in pairs]


def build(case, shapes):
    """The row's inputs, and its outputs followed by its gradients."""
    specs, inputs = case.inputs.values(), variables(case, shapes)
    outputs = list(sym.Group(case.build(inputs)))
    xs = [x for x, spec in zip(inputs, specs, strict=True) if "float" in x.dtype and not spec.whole]
    ys = [y for y in outputs if "float" in (y.dtype or "float")]
    if xs and ys:
        outputs += sg.grad(ys, xs, [sym.tanh(y) for y in ys])
    return inputs, outputs


def compilation(case, shapes):
    """Its stages run on demand, and stop short of LLVM."""
    inference = Inference(values_of(build(case, shapes)[1]))
    inference.settle_dtypes()
    results = inference.typed_outputs()
    step = Step([node.out for node in sources.variables(results)], [], results)
    return Compilation(step, cpu_backend(native.host()))


class Row:
    """A case, and its axes in groups that must be equally long. Each group gets a name."""

    def __init__(self, case):
        self.case, self.shapes = case, [spec.shape for spec in case.inputs.values()]
        axes = [(i, a) for i, shape in enumerate(self.shapes) for a, n in enumerate(shape) if n > 1]
        self.lengths, self.names, tied = {}, {}, {}
        for axis in axes:
            self.names[axis] = name = "n{}_{}".format(*axis)
            self.lengths[name] = self.shapes[axis[0]][axis[1]]
        for axis in axes:
            if not self.allows({self.names[axis]: 48}):
                self.names[axis] = tied.setdefault(self.lengths[self.names[axis]], self.names[axis])
        self.lengths = {name: self.lengths[name] for name in self.names.values()}

    def shapes_at(self, lengths):
        lengths = self.lengths | lengths
        return [
            tuple(lengths[self.names[i, a]] if n > 1 else n for a, n in enumerate(shape))
            for i, shape in enumerate(self.shapes)
        ]

    def allows(self, lengths):
        try:
            if not self.case.op.public:  # its type rule trusts its callers
                compilation(self.case, self.shapes_at(lengths)).graph("decomposed")
            return self._state_shapes(lengths) == self._state_shapes({})
        except (sg.GraphError, sg.InputError):
            return False

    def _state_shapes(self, lengths):
        """A parameter keeps its shape from call to call."""
        outputs = self.case.build(variables(self.case, self.shapes_at(lengths)))
        inference = Inference(values_of(outputs))
        stored = (node for node in inference.variables if node.attrs["init"] is not None)
        return [inference.type_of(node.out).shape for node in stored]

    def resized(self, *choices):
        """For each choice, new lengths for the names that all of them can change.

        A choice maps a name's position and its length to another length.
        """
        found = [{} for _ in choices]
        for at, (name, length) in enumerate(self.lengths.items()):
            pairs = zip(found, choices, strict=True)
            trials = [lengths | {name: choose(at, length)} for lengths, choose in pairs]
            if all(map(self.allows, trials)):
                found = trials
        return found

    def assumptions(self, lengths):
        """The guards under which it compiles at these lengths, and the names that are pinned."""
        env = ShapeEnv()

        def attempt():
            sizes = {name: env.length(name, n) for name, n in (self.lengths | lengths).items()}
            assert compilation(self.case, self.shapes_at(sizes)).code
            return {name for name in lengths if not is_symbolic(sizes[name])}

        pinned = env.solve(attempt)
        return {f"{index.text(env.texts)} {sign} 0" for index, sign in env.guards}, pinned


def assert_close(results, references):
    tolerance = DERIVATIVE_TOLERANCE["float32"]
    for got, wanted in zip(results, references, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert not Expected(wanted, wanted.dtype).differs_from(got, tolerance).any()


def rows(cases):
    seen = set()
    for case in cases:
        is_quick = case.name in SAMPLE - seen
        seen.add(case.name)
        yield pytest.param(case, id=str(case), marks=() if is_quick else pytest.mark.exhaustive)


WITH_AXES = [
    case
    for case in CASES
    if any(n > 1 for x in case.inputs.values() for n in x.shape)
    and case.name != "unstack"  # it refuses a named length, which would be its number of outputs
]


@pytest.mark.parametrize("case", list(rows(WITH_AXES)))
def test_no_pin_and_no_needless_guard(case):
    """The sizes differ in parity, in the order of their lengths, and in which of them coincide."""
    row = Row(case)
    sizes = row.resized(lambda at, _: 36 + 7 * at, lambda at, _: 91 - 5 * at, lambda at, _: 60)
    if case.name in BY_ASPECT:  # so these keep their order
        sizes = row.resized(*(lambda at, _, step=step: 36 + step * at for step in (7, 8, 9)))
    guards, pins = zip(*map(row.assumptions, sizes), strict=True)
    if PINNED.keys() & {case.name, str(case)}:
        assert len(set().union(*pins)) <= 1
    else:
        assert not any(pins)
        assert guards[0] == guards[1] == guards[2]


@pytest.mark.parametrize("case", list(rows(WITH_AXES)))
def test_values_and_gradients(case):
    row, rng = Row(case), np.random.default_rng(0)
    inputs, outputs = build(case, row.shapes_at({name: name for name in row.lengths}))
    longer = row.resized(lambda at, length: length + 1 + at % 2)
    with watching_compiles():
        compiled = sg.compile(outputs, inputs, target="llvm")
        reference = sg.compile(outputs, inputs, target="numpy")
        for lengths in [{}, *([] if str(case).startswith(SIZED_BY_DATA) else longer)]:
            specs = zip(case.inputs.values(), row.shapes_at(lengths), strict=True)
            arrays = [
                dataclasses.replace(spec, shape=shape).draw(dtype_of(case), rng)
                for spec, shape in specs
            ]
            assert_close(compiled(*arrays), reference(*arrays))


_LENGTHS = {"shape", "size", "sizes", "output_size", "pool_size", "padding", "output_padding"}
_LENGTHS |= {"k", "n", "low", "high", "shift", "shifts", "repeats", "reps", "pad_width", "scale"}
_LENGTHS |= {"start", "stop", "num", "N", "M", "fill_value", "pad_value", "begin", "end", "offset"}
"""The attributes in which a program may well write `x.shape[0]`."""


def with_measured_attributes(case):
    """The case with lengths of new inputs in place of numbers, and those inputs by length."""
    rulers = {}

    def measured(given):
        if isinstance(given, list | tuple):
            return type(given)(map(measured, given))
        if type(given) is not int or not 1 < given < 1000:
            return given
        return rulers.setdefault(given, sym.Variable(f"r{given}", (f"n{given}",), "bool")).shape[0]

    roles, changed = dict(enumerate(case.op.signature.parameters)), copy.copy(case)
    changed.arguments = {
        key: measured(given) if roles.get(key, key) in _LENGTHS else given
        for key, given in case.arguments.items()
    }
    return changed, rulers


_PUBLIC = [case for case in CASES if case.op.public and type(case) is Case]
WITH_LENGTHS = [case for case in _PUBLIC if with_measured_attributes(case)[1]]


@pytest.mark.parametrize("case", list(rows(WITH_LENGTHS)))
def test_lengths_as_attributes(case):
    measuring, rulers = with_measured_attributes(case)
    shapes, rng = [spec.shape for spec in case.inputs.values()], np.random.default_rng(0)
    arrays = [spec.draw(dtype_of(case), rng) for spec in case.inputs.values()]
    fixed_inputs, fixed_outputs = build(case, shapes)
    inputs, outputs = build(measuring, shapes)
    with watching_compiles():
        compiled = sg.compile(outputs, [*inputs, *rulers.values()], target="llvm")
        results = compiled(*arrays, *(np.zeros(length, bool) for length in rulers))
    assert_close(results, sg.compile(fixed_outputs, fixed_inputs, target="numpy")(*arrays))

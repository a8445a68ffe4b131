"""Each case of the operator table computes the same in onnxruntime, or is refused by name."""

import dataclasses
import re

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.dtypes import as_dtype
from tests.frontend.onnx.models import in_onnxruntime
from tests.frontend.onnx.writing.written import saved
from tests.operators.cases import families
from tests.operators.trials import Expected, is_float

FAMILIES = {name: module.CASES for name, module in families().items()}
TOLERANCE = {"float16": 2**-9, "float32": 1e-5, "float64": 1e-10}

NEVER = (
    "it changes state at each call|it has complex numbers|it calls Python"
    "|ONNX has no operator for (all_reduce_bucket|pivoted_lu|substitute|lower_cholesky|unit_roots)"
    "|ONNX has no operator for csr_product"  # only a late pass or an eager call makes it
    "|ONNX has no operator for (householder_qr|symmetric_eigen|square_svd|general_eigen)"
    "|ONNX has no operator for (inverse_)?real_dft"  # `rfft` and `irfft` are written without
    "|ONNX has no operator for padded_slice"  # only a late pass makes it
)
# onnxruntime has no float64 kernels for these, and nothing that holds a uint64 for the others.
NO_KERNEL = (
    r"onnxruntime has no (A(cos|sin|tan)|Erf|Tan) for float64|onnxruntime has no \w+ for uint64"
)
# In some case of each, the first axis shapes a weight, must suit an attribute, or picks a method.
MAY_NEED_FIXED_LENGTHS = {
    *("all_reduce", "assign", "batch_norm", "binary_connect_conv", "mean_subtraction"),
    *("conv2d_transpose", "gather_nd", "solve", "solve_triangular", "sorted_runs"),
}
GRADIENT_NEEDS_FIXED_LENGTHS = {"onnx_node"}
# Another operand says how many elements a mask marks, which a longer mask would belie.
HAS_NO_BATCH = {"marked_coordinates"}


def usual_dtype(case):
    return "float32" if "float32" in case.dtypes else case.dtypes[0]


def first_cases(cases):
    return {case.op: case for case in reversed(cases)}.values()


def drawn(case, dtype, factor):
    """Arguments by name, whose first axes are `factor` times as long where they match the first."""
    rng, arrays = np.random.default_rng(factor), {}
    for at, spec in enumerate(case.inputs.values()):
        shape = [
            n * factor if is_open else n
            for n, is_open in zip(spec.shape, opened(case, spec), strict=True)
        ]
        arrays[f"x{at}"] = dataclasses.replace(spec, shape=tuple(shape)).draw(dtype, rng)
    return arrays


def opened(case, spec):
    """Whether each axis is taken for a batch: a first one, as long as the first operand's."""
    batch = next(iter(case.inputs.values())).shape[:1]
    batch = () if case.name in HAS_NO_BATCH else batch
    return [at == 0 and (n,) == batch and n > 1 for at, n in enumerate(spec.shape)]


def gradients(case, outputs, variables, arrays):
    specs = zip(variables, arrays.values(), case.inputs.values(), strict=True)
    xs = [x for x, array, spec in specs if is_float(array) and not spec.whole]
    ys = [sym.sin(y) for y in outputs if as_dtype(y.dtype).is_float]
    return sg.grad(ys, xs, [*map(sym.ones_like, ys)], True) if xs and ys else []


def problems(path, case, dtype, is_open=False, is_gradient=False):
    arrays = drawn(case, dtype, 1)
    variables = []
    for (name, array), spec in zip(arrays.items(), case.inputs.values(), strict=True):
        named = [is_open and not case.static and each for each in opened(case, spec)]
        shape = ["batch" if each else n for n, each in zip(array.shape, named, strict=True)]
        variables.append(sym.Variable(name, shape, array.dtype))
    outputs = list(sym.Group(case.build(variables)))
    if is_gradient and not (outputs := gradients(case, outputs, variables, arrays)):
        return
    try:
        model = saved(path, {f"y{at}": y for at, y in enumerate(outputs)})
    except sg.GraphError as refusal:
        excused = MAY_NEED_FIXED_LENGTHS | (GRADIENT_NEEDS_FIXED_LENGTHS if is_gradient else set())
        if is_open and case.name in excused:
            yield from problems(path, case, dtype, False, is_gradient)
        elif not re.search(f"{NEVER}|{NO_KERNEL}", str(refusal)):
            yield str(refusal)
        return
    function = sg.compile(outputs, target="numpy")
    for factor in (1, 3) if is_open else (1,):
        arrays = drawn(case, dtype, factor)
        arguments = {each.name: arrays[each.name] for each in model.graph.input}
        try:
            expected = function(**arguments)
        except (sg.InputError, sg.GraphError):  # that axis was not a batch after all
            assert factor > 1
            continue
        floats = [x.dtype.name for x in (*arrays.values(), *expected) if is_float(x)]
        tolerance = max(map(TOLERANCE.get, floats), default=0)
        for found, wanted in zip(in_onnxruntime(model, arguments), expected, strict=True):
            if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
                yield f"gives {found.shape, found.dtype}, not {wanted.shape, wanted.dtype}"
            elif (wrong := Expected(wanted, wanted.dtype).differs_from(found, tolerance)).any():
                yield f"gives {found[wrong][:4]}, not {wanted[wrong][:4]}"


def check(path, pairs, **how):
    found = []
    for case, dtype in pairs:
        try:
            found += (f"{case} in {dtype}: {each}" for each in problems(path, case, dtype, **how))
        except Exception as problem:
            found.append(f"{case} in {dtype}: {problem!r}")
    assert not found, "\n".join(found)


each_family = pytest.mark.parametrize("cases", FAMILIES.values(), ids=FAMILIES)


@each_family
def test_each_operator(path, cases):
    check(path, [(case, usual_dtype(case)) for case in first_cases(cases)])


@pytest.mark.exhaustive
@each_family
def test_every_case_at_two_batch_sizes(path, cases):
    check(path, [(case, usual_dtype(case)) for case in cases], is_open=True)


@pytest.mark.exhaustive
@each_family
def test_each_operator_in_its_other_dtypes(path, cases):
    def others(case):
        halves = ["float16"] * ("float32" in case.dtypes)
        return [each for each in (*case.dtypes, *halves) if each != usual_dtype(case)]

    check(path, [(case, dtype) for case in first_cases(cases) for dtype in others(case)])


@pytest.mark.exhaustive
@each_family
def test_each_gradient_at_two_batch_sizes(path, cases):
    pairs = [(case, usual_dtype(case)) for case in first_cases(cases)]
    check(path, pairs, is_open=True, is_gradient=True)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: sym.conv_nd(
            x, np.ones((1, 2, 4), "f"), use_bias=False, strides=3, padding="same"
        ),
        lambda x: sym.avg_pool_nd(x, 3, 2, "same"),
        lambda x: sym.max_pool_nd(x, 3, 2, "same"),
        lambda x: sym.pad(x, [(0, 0), (0, 0), (2, 1)], mode="reflect"),
        lambda x: sym.adaptive_avg_pool_nd(x, 3),
    ],
)
def test_windows_that_follow_an_open_length(path, build):
    y = build(sym.Variable("x", (1, 2, "length"), "float32"))
    model, function = saved(path, {"y": y}), sg.compile(y, target="numpy")
    for length in 2, 6, 7:
        x = np.random.default_rng(0).normal(size=(1, 2, length)).astype("f")
        np.testing.assert_allclose(*in_onnxruntime(model, {"x": x}), function(x=x), atol=1e-5)

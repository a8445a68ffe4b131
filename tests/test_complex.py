"""Complex numbers from end to end. Each operator's derivatives are in the operator table."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import Tensor, optim, sym
from symgrad.ir.body import nested_nodes
from symgrad.ir.dtypes import as_pairs
from symgrad.ir.graph import toposort
from symgrad.testing import check_backward, check_function, check_numerical_grads
from tests.gpus import GPU
from tests.plans import stages_of

exhaustive = pytest.mark.exhaustive
FUNCTIONS = ["abs", "sqrt", "exp", "log", "log1p"]
FUNCTIONS += [a + f + h for a in ("", "arc") for f in ("sin", "cos", "tan") for h in ("", "h")]
COMPILED = [pytest.param(target, marks=exhaustive) for target in ("llvm", GPU)]


def normal(*shape):
    rng = np.random.default_rng(shape)
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def run(build, *arrays, target="numpy"):
    inputs = [sym.Variable(f"x{at}", x.shape, x.dtype) for at, x in enumerate(arrays)]
    return sg.compile(build(*inputs), inputs, target=target)(*arrays)


def grid(dtype):
    """Every pair of awkward parts."""
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 1e-30, 1e-9, 0.3, 1, 1.001, 3, 30, 1e12, 1e25]
    sizes += [np.log(limits.max) + 0.2, limits.max / 2, np.inf]
    parts = [*sizes, *(-float(size) for size in sizes), np.nan]
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


@pytest.mark.parametrize("target", ["numpy", *COMPILED])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_cuts_special_values_and_range(dtype, target):
    """Against the C library in extended precision, whose special values are Annex G's."""
    z, eps = grid(dtype), np.finfo(dtype).eps
    found = run(lambda z: [getattr(sym, name)(z) for name in FUNCTIONS], z, target=target)
    for name, got in zip(FUNCTIONS, found, strict=True):
        with np.errstate(all="ignore"):
            wide = z.astype(np.clongdouble)
            expected = getattr(np, name)(wide).astype(got.dtype)
            # NumPy's is log(1 + z), which loses what is small.
            tested = ~(abs(z) < 1e-3) if name == "log1p" else np.ones(z.shape, bool)
            got, expected = (x.reshape(len(z), -1) for x in map(as_pairs, (got, expected)))
            scale = np.where(np.isfinite(expected), abs(expected), 0).max(1, keepdims=True)
            allowed = 8 * eps * scale + np.finfo(dtype).smallest_normal
            is_close = (abs(got - expected) <= allowed) | (got == expected)
        is_right = is_close | (np.isnan(got) & np.isnan(expected))
        # Where a part is not finite, the standard leaves some signs open.
        is_open = ~np.isfinite(z)[:, None]
        has_nan = np.isnan(z)[:, None] | np.isnan(expected).any(1, keepdims=True)
        is_right |= has_nan & (abs(got) == abs(expected))
        is_right &= is_open | (np.signbit(got) == np.signbit(expected)) | (z == -1)[:, None]
        wrong = np.flatnonzero(~is_right.all(1) & tested)[:3]
        assert not wrong.size, f"{name}({z[wrong]}) is {got[wrong]}, not {expected[wrong]}"


def test_log1p_and_expm1_keep_small_numbers():
    z = normal(9) * 1e-10
    logarithm, exponential = run(lambda z: [sym.log1p(z), sym.expm1(z)], z)
    assert_allclose([logarithm, exponential], [z - z * z / 2, z + z * z / 2], 1e-15)


def test_division_gives_numpys_bits_and_does_not_overflow():
    a, b = normal(2, 50)
    b[:3] = 0, 2, 3j
    with np.errstate(all="ignore"):
        assert_array_equal(run(lambda a, b: a / b, a, b, target="llvm"), a / b)
    extreme = np.array([1.7e308 + 1.7e308j, 5e-324 - 5e-324j])
    assert_allclose(run(lambda z: z / sym.conj(z), extreme), [1j, -1j], 1e-15)


def test_powers_of_zero_and_whole_powers():
    bases, exponents = np.array([0, 0, 0, 0j]), np.array([0, 2 + 1j, -1, 1j])
    assert_array_equal(run(sym.power, bases, exponents), [1, 0, np.nan, np.nan])
    assert run(lambda z: z**8, np.array(1 + 1j)) == 16 == (Tensor(1 + 1j) ** 8).data


def test_squared_magnitude_is_smooth_at_zero_and_masked_branches_add_nothing():
    def build(z):
        slope = sg.grad(sym.sum(abs(z) ** 2), z)
        masked = sg.grad(sym.sum(sym.real(sym.where(z == 0, 0, sym.log(z)))), z)
        return [slope, sg.jvp(slope, z, 1j), sg.grad(sym.sum(abs(z) + sym.angle(z)), z), masked]

    z = np.array([0, 2j])
    assert_allclose(run(build, z), [2 * z, [2j, 2j], [0, 1j - 0.5], [0, 0.5j]], 1e-15)


@pytest.mark.parametrize("is_eager", [False, pytest.param(True, marks=exhaustive)])
def test_a_real_operand_gets_a_real_gradient(is_eager):
    x = np.array([0.5, 2.0])
    for function, expected in [
        (lambda x: sym.imag(x * sym.exp(1j * x)), np.sin(x) + x * np.cos(x)),
        (lambda x: sym.real((z := x + 2j) * abs(z)), np.hypot(x, 2) + x * x / np.hypot(x, 2)),
        (lambda x: sym.imag(sym.sqrt(x + 1j) ** 3), (1.5 * (x + 1j) ** 0.5).imag),
    ]:

        def both(x, function=function):
            return [sg.grad(function(x), x), sg.jvp(function(x), x, np.ones(2))]

        found = both(Tensor(x, need_grad=True)) if is_eager else run(both, x)
        for got in found:
            assert_allclose(np.asarray(got), expected, 1e-14, strict=True)


def test_jacobians():
    t, z = np.array([0.3, 1.0]), normal(2)
    square, wide = run(lambda t: sg.jacobian([y := sym.exp(1j * t), sym.sum(y)], t), t)
    assert_allclose(square, np.diag(1j * np.exp(1j * t)))
    assert_allclose(wide, 1j * np.exp(1j * t))
    assert_allclose(sg.jacobian(sym.exp(1j * (x := Tensor(t, need_grad=True))), x).data, square)
    assert_allclose(run(lambda z: sg.jacobian(abs(z) ** 2, z), z), np.diag(2 * z))
    with pytest.raises(sg.GraphError, match="complex results need real floats as inputs"):
        run(lambda z: sg.jacobian(z * z, z), z)


@pytest.mark.parametrize("target", ["llvm", GPU])
def test_arguments_parameters_and_carries_with_a_named_length(target):
    z = sym.Variable("z", ("n", 3), "complex64")
    w = sym.Variable("w", init=(start := normal(3).astype("complex64")))
    last, rows = sym.scan(lambda c, row: (c * w + row, c), sym.zeros((3,), "complex64"), z)
    function = sg.compile([last, rows], [z], updates={w: w * 1j}, target=target)
    for factor, length in (start, 4), (start * 1j, 7):
        given = normal(length, 3).astype("complex64")
        states = [*itertools.accumulate(given, lambda c, row, w=factor: c * w + row)]
        found = function(given)
        assert_allclose(found[0], states[-1], 1e-5, strict=True)
        assert_allclose(np.asarray(found[1])[1:], states[:-1], 1e-5)
    assert_array_equal(function.params["w"], -start)


def test_no_later_pass_sees_a_complex_number():
    z = sym.Variable("z", (4, 3), "complex128")
    stages = stages_of(sym.scan(lambda c, row: (c * row, c), z[0], z)[1])
    nodes = [x for outer in toposort(stages.graph("split").results) for x in nested_nodes(outer)]
    assert {y.dtype.name for node in nodes for y in node.outputs} == {"float64"}
    assert "paired" in str(stages.graph("decomposed"))


def test_open_dtypes_are_not_taken_for_real():
    t, w = sym.Variable("t"), sym.Variable("w", dtype="float32")
    ones = np.ones(2, "float32")
    assert sg.compile(sym.exp(1j * t) * w, target="numpy")(t=ones, w=ones).dtype == "complex64"
    product = sg.compile(t * sym.Variable("v"), target="numpy")
    for pair, dtype in [((ones + 1j, 0.1), 64), ((1j, ones), 64), ((2.0, 1j), 128)]:
        assert product(t=pair[0], v=pair[1]).dtype == f"complex{dtype}"
    assert run(lambda xs: sym.scan(lambda c, x: (c * x, None), 1j, xs)[0], np.arange(1.0, 4)) == 6j
    turns = run(lambda z: z * sym.exp(1j * sym.linspace(0, 1, 3)), np.array(1 + 0j))
    assert_allclose(turns, np.exp(1j * np.linspace(0, 1, 3)), 1e-15)


def test_nothing_drops_an_imaginary_part():
    x = sym.Variable("x", (2,), "float32", init=0.0)
    with pytest.raises(sg.InputError, match="must hold real numbers, not complex128"):
        sg.compile(x + 1, target="numpy")(x=normal(2))
    with pytest.raises(sg.InputError, match="must hold real numbers"):
        Tensor.zeros(2).data = 1j
    for build in (
        lambda: sg.compile(x, updates={x: 1j}),
        lambda: sym.constant(1j, "float32"),
        lambda: sym.Variable("v", dtype="float64", init=1j),
    ):
        with pytest.raises(sg.GraphError, match="cannot hold complex numbers"):
            build()


def test_tensors_promote_and_accumulate():
    a, b = normal(5, 3), np.arange(3, dtype="float32")
    z, x = Tensor(a, need_grad=True), Tensor(b, need_grad=True)
    for _ in range(2):
        sym.sum(abs(z * x + 1j) ** 2).backward()
    assert_allclose(z.grad, 4 * (a * b + 1j) * b)
    assert_allclose(x.grad, (4 * (a * b + 1j) * a.conj()).real.sum(0), 1e-6)
    assert ((1j * x).dtype, (1j * Tensor([1, 2])).dtype) == ("complex64", "complex128")
    assert_array_equal(np.from_dlpack(z), a)


@pytest.mark.parametrize("rule", ["SGD", "Adam", "AdamW", "SparseAdam", "RMSprop", "Adagrad"])
def test_optimisers_treat_the_parts_as_two_weights(rule):
    start, target = normal(2, 3)
    z, pairs = sym.Variable("w", init=start), sym.Variable("w", init=as_pairs(start))
    found = []
    for w in z, sym.complex(pairs[:, 0], pairs[:, 1]):
        loss = sym.sum(abs(w * w - target))
        updates = getattr(optim, rule)(0.1, clip_norm=2.0).updates(loss)
        step = sg.compile(loss, updates=updates, target="numpy")
        step(), step()
        found.append(as_pairs(np.array(step.params["w"])))
    assert_allclose(*found, 1e-12)


def test_saved_files_keep_every_bit(tmp_path):
    z, w = sym.Variable("z", (9,), "complex128"), sym.Variable("w", init=normal(9))
    s = sym.Variable("s", (), "complex128", init=complex(-0.0, 2))
    function = sg.compile(z * w * s + normal(1, 9) + 2j + sym.full((9,), 1j), [z], target="numpy")
    sg.save(tmp_path / "f.sg", function)
    assert_array_equal(sg.load(tmp_path / "f.sg", target="numpy")(normal(9)), function(normal(9)))


@exhaustive
def test_onnx_export_refuses_by_name(tmp_path):
    x = sym.Variable("x", (2,), "float32")
    with pytest.raises(sg.GraphError, match="complex cannot be written: it has complex numbers"):
        sg.onnx.save(tmp_path / "m.onnx", abs(sym.complex(x, x)))


def test_debug_names_the_operator():
    z = sym.Variable("z", (2,), "complex128")
    function = sg.compile(sym.sqrt(z) / (z - 1j) + sym.arcsin(z), [z], target="numpy", debug=True)
    assert np.isfinite(function(np.array([0, 1e300]))).all()
    with pytest.raises(FloatingPointError, match="forward: divide gives"):
        function(np.array([0, 1j]))


def test_the_checks_pass_a_right_gradient_and_catch_a_conjugated_one():
    z, x = sym.Variable("z", (2,), "complex128"), sym.Variable("x", (2,), "float64")
    options = {"only_targets": ["numpy"], "numerical_grads": True, "quiet": True}

    def backward(z, x, head_grads):
        return [(head_grads.conj() * np.exp(z)).real, head_grads * np.exp(z).conj() * x]

    check_function(sym.exp(z) * x, lambda z, x: np.exp(z) * x, backward, order=2, **options)
    check_backward(sym.square, normal(2), normal(1, 2)[0])
    check_numerical_grads(lambda z: (abs(z) ** 2).sum(), [normal(3)], [2 * normal(3)])
    wrong = sym.custom_gradient(1j * z, z, lambda g: 1j * g)
    with pytest.raises(AssertionError, match="the gradient of 'z'"):
        check_function(wrong, **options)

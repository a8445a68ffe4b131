"""`sg.callback`: a Python function as a node."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import symgrad as sg
from symgrad import Tensor, sym
from tests.gpus import GPU

each_target = pytest.mark.parametrize("target", ["numpy", "llvm", GPU])
X = np.linspace(0.5, 2, 6).reshape(2, 3)


def variable(shape=X.shape, dtype="float64"):
    return sym.Variable("x", shape, dtype)


def sine(x, **options):
    return sg.callback(np.sin, x, x, gradient=lambda g, out, x: g * np.cos(x), **options)


def bessel(order, x, depth=2):
    def gradient(g, out, order, x):
        return None, g * (bessel(order - 1, x, depth - 1) - bessel(order + 1, x, depth - 1)) / 2

    return sg.callback(special.jv, x, order, x, symbolic_gradient=gradient if depth else None)


def trainer(function, target):
    """A step whose updates could all be made before `function` is called."""
    x, w = variable(), sym.Variable("w", X.shape, "float64", init=X)
    return sg.compile(sg.callback(function, x, x), [x], updates={w: w + 1}, target=target)


@each_target
def test_several_results_with_named_lengths_in_both_modes(target):
    def summary(x, power):
        return (x**power).sum(1), x.argmax(1), np.float32(x.size)

    def gradient(g, out, x, power):
        return g[0][:, None] * power * x ** (power - 1), None

    x = variable(("n", 3))
    types = [(("n",), "float64"), ((x.shape[0],), np.int64), ((), "float32")]
    total, best, size = sg.callback(summary, types, x, 3, gradient=gradient)
    outputs = [total, best, size, sg.grad(total, x), sg.jvp(total, x, x)]
    f = sg.compile(outputs, [x], target=target)
    for rows in X, np.concatenate([X, X[:1, ::-1]]):
        expected = *summary(rows, 3), 3 * rows**2, 3 * (rows**3).sum(1)
        for got, wanted in zip(f(rows), expected, strict=True):
            assert_allclose(got, wanted, strict=True)


@each_target
def test_in_loops_branches_and_vmap(target):
    x = variable()
    last, rows = sym.scan(lambda s, row: (sine(s + row), s), x[0], x)
    halved = sym.while_loop(lambda s: s > 0.5, sine, x[1, 1])
    chosen = sym.cond(
        sym.sum(x) > 0, lambda: sine(x), lambda: sg.callback(pytest.fail, x, x, gradient=print)
    )
    outputs = [last, rows, halved, chosen, sg.vmap(sine)(x), sg.vmap(sg.vmap(sine))(x)]

    last, rows = sym.scan(lambda s, row: (sym.sin(s + row), s), x[0], x)
    expected = [last, rows, sym.while_loop(lambda s: s > 0.5, sym.sin, x[1, 1]), *[sym.sin(x)] * 3]
    got, wanted = (
        sg.compile([*ys, sg.grad(ys, x)], [x], target=on)(X)
        for ys, on in ((outputs, target), (expected, "numpy"))
    )
    for pair in zip(got, wanted, strict=True):
        assert_allclose(*pair, 1e-13)


@pytest.mark.parametrize(("vectorized", "shapes"), [(False, [(3,), (3,)]), (True, [(2, 3)])])
def test_vmap_calls_a_vectorized_function_once(vectorized, shapes):
    seen = []

    def product(row, scale):
        seen.append(scale.shape)
        return row * scale

    x = variable()
    y = sg.vmap(lambda row: sg.callback(product, row, row, X[0], vectorized=vectorized))(x)
    assert_array_equal(sg.compile(y, [x])(X), X * X[0])
    assert seen == shapes


def test_a_symbolic_gradient_gives_higher_derivatives():
    x = variable((3,))
    got = sg.compile(sg.hessian(sym.sum(bessel(1, x)), x), [x], target="numpy")(X[0])
    assert_allclose(got, np.diag(special.jvp(1, X[0], 2)))


def test_a_custom_gradient_of_several_outputs_can_be_saved(tmp_path):
    x = variable()
    _, second = sg.custom_gradient((x, 2 * x), x, lambda g, y: g[0] + g[1] * y[1])
    sg.save(tmp_path / "model", sg.compile(sg.grad(second, x), [x], target="numpy"))
    assert_array_equal(sg.load(tmp_path / "model")(X), 2 * X)


def test_a_python_gradient_serves_jacobians_and_roots():
    x = variable((3,))
    root = sg.root(lambda z: sine(z) - x / 4, sym.zeros_like(x))
    outputs = [sg.jacobian(sine(x), x), sg.grad(root, x)]
    jacobian, slope = sg.compile(outputs, [x], target="numpy")(X[0])
    assert_allclose(jacobian, np.diag(np.cos(X[0])))
    assert_allclose(slope, (16 - X[0] ** 2) ** -0.5)


def test_on_tensors_each_function_is_called_once():
    calls = []

    def forward(x):
        calls.append("forward")
        return np.exp(x), x > 1

    def gradient(g, out, x):
        calls.append("backward")
        return g[0] * out[0]

    x = Tensor(X, need_grad=True)
    y, is_large = sg.callback(forward, [x, (x.shape, bool)], x, gradient=gradient)
    sym.sum(y * is_large).backward()
    assert_allclose(x.grad, np.exp(X) * (X > 1))
    assert calls == ["forward", "backward"]
    assert_allclose(sg.hessian(sym.sum(bessel(0, x)), x).data.sum((0, 1)), special.jvp(0, X, 2))


def test_results_follow_numpy_if_an_argument_does():
    counts = sg.numpy.asarray([1, 2, 3])
    assert (sg.callback(np.cumsum, counts, counts) / 2).dtype == "float64"


@each_target
def test_complex_numbers(target):
    def exp(z):
        return sg.callback(np.exp, z, z, gradient=lambda g, out, z: g * out.conj())

    z, given = variable(dtype="complex128"), X * (1 - 2j)
    got, wanted = (
        sg.compile([y, sg.grad(y, z, z), sg.jvp(y, z, z)], [z], target=on)(given)
        for y, on in ((sg.vmap(exp)(z), target), (sym.exp(z), "numpy"))
    )
    assert_allclose(got, wanted, 1e-13)


@pytest.mark.parametrize("dtype", ["float16", "uint8", "bool"])
def test_operands_arrive_in_their_own_dtypes(dtype):
    x = variable(dtype=dtype)
    y = sg.callback(lambda x, empty: x.T, ((3, 2), dtype), x[::-1], x[:0])
    assert_array_equal(sg.compile(y, [x])(X.astype(dtype)), X.astype(dtype)[::-1].T, strict=True)


@each_target
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_its_exception_comes_out_with_parameters_unchanged(target, error):
    def fragile(x):
        if x[0, 0] < 0:
            signal.raise_signal(signal.SIGINT) if error is KeyboardInterrupt else 1 / 0
        return x

    step = trainer(fragile, target)
    with pytest.raises(error):
        step(-X)
    assert_array_equal(step.params["w"], X)
    assert_array_equal(step(X), X)
    assert_array_equal(step.params["w"], X + 1)


@pytest.mark.parametrize("target", ["numpy", "llvm"])
def test_a_wrong_result_is_an_error(target):
    answers = []
    step = trainer(lambda x: answers.pop(), target)
    for answer, error, message in [
        (X[0], ValueError, r"'<lambda>' returned shape \(3,\), but \(2, 3\) was expected"),
        (1.0, ValueError, r"returned shape \(\)"),
        (X.astype("float32"), TypeError, "returned float32, but float64 was expected"),
        (None, TypeError, "returned NoneType"),
    ]:
        answers.append(answer)
        with pytest.raises(error, match=message):
            step(X)
    assert_array_equal(step.params["w"], X)


@each_target
def test_arrays_may_be_changed_and_kept(target):
    kept = []

    def careless(x):
        kept.append(x)
        x += 1
        return x

    x = variable()
    f = sg.compile([sg.callback(careless, x, x), 2 * x], [x], target=target)
    given = X.copy()
    results = f(given)
    f(-X)
    assert_array_equal(kept[0], X + 1)
    kept[0][...] = 0
    assert_array_equal([given, *results], [X, X + 1, 2 * X])


@each_target
def test_it_may_call_other_functions_and_read_parameters(target):
    x = variable()
    double = sg.compile(2 * x, [x], target=target)
    step = trainer(lambda x: double(x) + step.params["w"] + (Tensor(x) * x).data, target)
    for count in range(3):
        assert_allclose(step(X), 3 * X + count + X * X)


def test_calling_the_running_function_is_an_error():
    step = trainer(lambda x: step(x), "llvm")
    with pytest.raises(RuntimeError, match="a callback cannot call the function"):
        step(X)
    assert_array_equal(step.params["w"], X)


def test_missing_derivatives_are_errors_that_name_it():
    x = variable()
    with pytest.raises(sg.GraphError, match=r"(?s)no gradient.*symbolic_gradient.*'cbrt\d+'"):
        sg.grad(sg.callback(np.cbrt, x, x), x)
    with pytest.raises(sg.GraphError, match="'sin' has no second derivative"):
        sg.compile(sg.grad(sg.grad(sine(x), x), x), [x])
    index = sg.callback(np.argmax, ((), "int64"), x)
    slope = sg.compile(sg.grad(x.reshape(-1)[index], x), [x], target="numpy")(X)
    assert_array_equal(slope, X.max() == X)


def test_mistakes_in_the_call():
    x = variable()
    for call, error, message in [
        (lambda: sg.callback(x, x, x), TypeError, "takes a function first"),
        (lambda: sg.callback(np.sin, x), TypeError, "needs a tensor among its arguments"),
        (lambda: sg.callback(np.sin, (2, 3), x), TypeError, r"or by \(shape, dtype\)"),
        (lambda: sg.callback(np.sin, (("m",), "int8"), x), sg.GraphError, "length called 'm'"),
        (lambda: sg.callback(np.sin, x, x, {}), TypeError, "functools.partial"),
        (lambda: sg.callback(np.sin, x, x, gradient=lambda g: g), TypeError, r"\(g, out, \*args"),
        (
            lambda: sg.callback(np.add, x, x, x, symbolic_gradient=lambda g, *_: g),
            ValueError,
            "returned 1 values for 2 arguments",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_functions_that_look_alike_are_never_confused():
    x, tensor = variable(), Tensor(X)
    for shift in range(3):
        nodes = [sg.callback(lambda x, by=by: x + by, x, x) for by in (shift, -shift)]
        assert_array_equal(sg.compile(nodes, [x])(X), [X + shift, X - shift])
        assert_array_equal(sg.callback(lambda x, by=shift: x + by, tensor, tensor).data, X + shift)
        assert_array_equal(sg.callback(np.add, tensor, tensor, shift).data, X + shift)
        gc.collect(1)


@pytest.mark.exhaustive
def test_a_cached_program_calls_the_function_of_its_own_process(tmp_path):
    program = (
        "import sys, numpy as np, symgrad as sg; x = sg.sym.Variable('x', (), 'float64');"
        "print(sg.compile(sg.callback(getattr(np, sys.argv[1]), x, x), [x])(4.0))"
    )
    environment = os.environ | {"SYMGRAD_CACHE_DIR": str(tmp_path)}
    for name, answer in ("sqrt", 2), ("square", 16):
        printed = subprocess.check_output([sys.executable, "-c", program, name], env=environment)
        assert float(printed) == answer


@pytest.mark.exhaustive
def test_a_function_lives_as_long_as_its_graph():
    def function(x):
        return -x

    step, reference = trainer(function, "llvm"), weakref.ref(function)
    del function
    gc.collect()
    assert_array_equal(step(X), -X)
    del step
    gc.collect()
    assert reference() is None


def test_debugging_blames_it():
    x = variable()
    f = sg.compile(sg.callback(special.ndtri, x, x), [x], target="numpy", debug=True)
    with pytest.raises(FloatingPointError, match=r"(?s)callback gives.*'ndtri\d+'"):
        f(X)


def test_saving_and_exporting_are_refused_by_name(tmp_path):
    x = variable()
    y = sym.scan(lambda s, row: (sine(s + row), None), x[0], x)[0]
    f = sg.compile(y, [x], target="numpy")
    for model in y, f:
        with pytest.raises(sg.GraphError, match="the callback 'sin' cannot be saved"):
            sg.save(tmp_path / "model", model)
        with pytest.raises((sg.GraphError, TypeError), match="the callback 'sin' cannot be"):
            pickle.dumps(model)
    with pytest.raises(Exception, match=r"(?s)'sin\d+'.*it calls Python|it calls Python.*'sin\d+'"):
        sg.onnx.save(tmp_path / "model.onnx", f)
    assert not [*tmp_path.iterdir()]

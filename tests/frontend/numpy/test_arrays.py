"""How the namespace's arrays behave: their operators, items, constants and dispatch."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
import symgrad.numpy as snp
from symgrad import Tensor, nn, sym
from symgrad.ir.graph import toposort
from symgrad.symbol import values_of

V = np.array([1.0, 2, 4])


def run(output, **arguments):
    return sg.compile(output, target="numpy")(**arguments)


def operators_of(symbol):
    return [node.op.name for node in toposort(values_of(symbol))]


def test_operators_follow_numpy_only_on_the_namespaces_results():
    x, i = sym.Variable("x", (3,), "float32"), sym.Variable("i", (3,), "int64")
    assert [y.dtype for y in (x * V, V * x, x * i, i / 2, x.sum() * V)] == ["float32"] * 5
    assert [y.dtype for y in (np.exp(x) * V, np.where(V > 1, x, V), np.mean(i))] == ["float32"] * 3
    assert (np.sum(np.ravel(i / 2)) * x).dtype == "float32"
    y, j = snp.sin(x), snp.asarray(i)
    assert [z.dtype for z in (y * V, V * y, y * i, i * y[0], j / 2, j.T * 0.5)] == ["float64"] * 6
    assert (y * 0.5).dtype == sym.multiply(y, V).dtype == "float32"
    assert (x + snp.ones(3)).dtype == (snp.ones(3) + x).dtype == "float64"
    assert (pickle.loads(pickle.dumps(j)) / 2).dtype == "float64"
    assert (copy.copy(snp.arange(3)) / 2).dtype == "float64"


def test_typed_symbols_build_the_graph_that_sym_does():
    x, w = sym.Variable("x", ("n", 3), "float32"), sym.Variable("w", (3, 3), "float32")
    ours = snp.sum(snp.tanh(snp.asarray(x) @ w + 1) ** 2 / x.shape[0], axis=1)
    theirs = sym.sum(sym.tanh(x @ w + 1) ** 2 / x.shape[0], axis=1)
    assert operators_of(ours) == operators_of(theirs)


def test_a_float_that_nothing_types_is_float64():
    i = sym.Variable("i", (3,), "int64")
    expected = np.sin(np.arange(3) / 3 + 1)
    assert_allclose(run(snp.sin(i / 3 + 1), i=range(3)), expected, rtol=1e-15, strict=True)
    assert_allclose(snp.sin(Tensor(np.arange(3)) / 3 + 1).data, expected, rtol=1e-15, strict=True)


def test_open_dtypes_may_come_from_parameters_and_consumers():
    x, w = sym.Variable("x"), sym.Variable("w", init=V)
    loss = snp.sum(snp.sin(x * snp.exp(w)))
    single = V.astype(np.float32)
    assert_allclose(run(sg.grad(loss, w), x=single), np.cos(V * np.exp(V)) * V * np.exp(V))
    assert run(sym.dense(snp.tanh(x), units=2), x=V[None]).dtype == np.float32


def test_loops_keep_the_rules_and_type_their_carries():
    xs = sym.Variable("xs", (3,), "float32")
    total, _ = sym.scan(lambda c, x: (c + x * snp.ones(()), None), snp.zeros(()), xs)
    assert_array_equal(run(total, xs=V), np.float64(7), strict=True)
    total, _ = sym.scan(lambda c, x: (snp.sin(c) + x, None), 0.0, snp.astype(xs, "float64"))
    assert_allclose(run(total, xs=V), np.sin(np.sin(1) + 2) + 4, rtol=1e-15)
    assert_array_equal(sg.vmap(lambda i: i / 3)(snp.arange(3)).data, np.arange(3) / 3, strict=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.zeros((50, 50)),
        lambda xp: xp.eye(50),
        lambda xp: xp.asarray(np.add.outer(np.arange(50), np.zeros(50, int))),
        lambda xp: xp.asarray(np.diag(np.arange(50.0))),
    ],
)
def test_regular_constants_are_stored_small(make):
    y = sym.Variable("x", (), "float64") + make(snp)
    constants = (node.out.constant_value for node in toposort(values_of(y)))
    assert max(array.size for array in constants if array is not None) <= 50
    assert_array_equal(run(y, x=1), 1.0 + make(np))


def test_so_is_the_first_carry_of_a_loop():
    x = sym.Variable("x", (), "float64")
    y, _ = sym.scan(lambda carry, _: (carry + x, None), snp.zeros((50, 50)), length=2)
    constants = (node.out.constant_value for node in toposort(values_of(y)))
    assert max(array.size for array in constants if array is not None) == 1
    assert_array_equal(run(y, x=1), np.full((50, 50), 2.0))


def test_a_constant_keeps_the_signs_of_its_zeros():
    array = np.zeros((9, 9))
    array[2, 3] = -0.0
    y = run(sym.Variable("x", (), "float64") * snp.asarray(array), x=1)
    assert_array_equal(np.signbit(y), np.signbit(array))


def test_a_weight_stays_trainable_beside_a_symbol():
    w, x = nn.Weight("w", V.astype(np.float32)), sym.Variable("x", (3,), "float64")
    assert_allclose(run(sg.grad(snp.vecdot(snp.square(w), x), w.variable), x=V), 2 * V * V)


def test_named_lengths_stay_open():
    x = sym.Variable("x", ("n",), "float64")
    y = snp.zeros(x.shape).at[snp.searchsorted(x, x)].add(snp.linspace(0, 1, x.shape[0]))
    f = sg.compile(y + snp.arange(x.shape[0]), [x])
    for n in range(16, 40):  # 16 compiles would warn
        assert_allclose(f(np.arange(n)), np.linspace(0, 1, n) + np.arange(n))


def test_dtypes_compare_with_names_and_with_numpys():
    dtype = snp.ones(1, "float32").dtype
    assert dtype == "float32" and dtype == np.float32 and np.dtype("f4") == dtype
    assert dtype != snp.float64 and dtype != np.floating and dtype in {"float32"}
    assert (dtype.kind, dtype.itemsize, snp.finfo(dtype).bits) == ("f", 4, 32)
    assert snp.result_type(dtype, 1.0) == dtype and snp.result_type(dtype, "int32") == "float64"
    assert snp.result_type("bfloat16", 1.0) == "bfloat16"
    assert snp.isdtype(dtype, ("bool", "real floating")) and not snp.can_cast(dtype, "int64")
    assert snp.ones(1).__array_namespace__() is sym.Variable("x").__array_namespace__() is snp


def test_large_integers_compare_exactly():
    large = np.array([2**63 - 1, 5])
    assert snp.less(snp.asarray(large), snp.asarray([2**63, 5], "uint64")).tolist() == [True, False]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_log10_and_hypot_are_accurate(dtype):
    info, x = np.finfo(dtype), sym.Variable("x", ("n",), dtype)
    f = sg.compile([snp.log10(x), snp.hypot(x, x / 3)], [x])
    orders = np.arange(-info.precision, info.precision + 1)
    assert_array_equal(f([float(f"1e{n}") for n in orders])[0], orders)
    powers = np.random.default_rng(0).uniform(info.minexp - info.nmant, info.maxexp - 1, 200)
    data = np.append(2**powers, np.linspace(0.4, 2.1, 50)).astype(dtype)
    wide = data.astype(np.longdouble)
    for got, exact in zip(f(data), (np.log10(wide), np.hypot(wide, data / 3)), strict=True):
        assert np.all(abs(got - exact) <= 2.5 * np.spacing(abs(exact).astype(dtype)))


@pytest.mark.parametrize(
    ("method", "ufunc"),
    [("add", np.add), ("subtract", np.subtract), ("multiply", np.multiply), ("min", np.minimum)],
)
@pytest.mark.parametrize("key", [1, np.s_[1:], [0, 2, 0], V > 1, ([], ...)], ids=str)
def test_updates_are_those_of_ufuncs(method, ufunc, key):
    x, expected = sym.Variable("x", (3,), "float32"), V.astype(np.float32)
    ufunc.at(expected, key, 1.5)
    assert_array_equal(run(getattr(x.at[key], method)(np.float64(1.5)), x=V), expected, strict=True)


def test_a_computed_mask_updates_under_vmap():
    x = sym.Variable("x", (2, 3), "float64")
    y = sg.vmap(lambda row: row.at[row > 1].add(10))(x)
    assert_array_equal(run(y, x=[V, -V]), [[1, 12, 14], -V])


def test_an_empty_axis_of_a_mask_fits_any():
    assert snp.ones((2, 3, 4))[snp.zeros((0, 3), bool)].shape == (0, 4)


def test_tied_extremes_share_the_gradient():
    x, v = Tensor(V, need_grad=True), Tensor([2.0, 2, 0, np.inf], need_grad=True)
    x.at[[1, 1, 2, 0]].max(v).backward(6)
    assert (x.grad.tolist(), v.grad.tolist()) == ([0, 2, 6], [2, 2, 0, 6])


def stencil(xp, u):
    v = u * 1.0 + xp.zeros(3)
    before = v * v
    v[0] = v[1] * v[2]
    v[1:] += v[:-1]
    out = xp.zeros_like(u)
    out[out == 0] = 3
    out[2] = v[1]
    return (before + v * out).sum()


def test_assignment_changes_one_name_and_keeps_gradients():
    steps = 1e-6 * np.eye(3)
    slope = [(stencil(np, V + h) - stencil(np, V - h)) / 2e-6 for h in steps]
    x, t = sym.Variable("x", (3,), "float64"), Tensor(V, need_grad=True)
    assert_allclose(run(sg.grad(stencil(snp, x), x), x=V), slope, rtol=1e-7)
    y = stencil(snp, t)
    y.backward()
    assert float(y) == stencil(np, V)
    assert_allclose(t.grad, slope, rtol=1e-7)


def test_assignment_without_gradients_is_in_place():
    x = snp.zeros(4)
    x.reshape(2, 2)[1, 0] = 5
    y = x + 1
    y[0] = x[2]
    assert (x.tolist(), y.tolist(), y.parent) == ([0, 0, 5, 0], [5, 1, 6, 1], None)


def test_assignment_leaves_earlier_results_their_gradients():
    w, mask, loss = Tensor(np.ones((2, 3)), need_grad=True), snp.zeros(3), 0
    for position in range(3):
        mask[position] = 1
        loss = loss + (mask * w[0]).sum() + w[1, position - 3]
    loss.backward()
    assert w.grad.tolist() == [[3, 2, 1], [1, 1, 1]]


def test_assignments_that_numpy_would_do_otherwise_are_refused():
    x, outer = sym.Variable("x", (2, 2), "float64"), snp.zeros(2)
    with pytest.raises(TypeError, match="cannot hold symbols"):
        outer[0] = x[0, 0]
    with pytest.raises(TypeError, match="leaf that needs a gradient"):
        outer.apply(need_grad=True)[0] = 1
    y = snp.sin(x)
    with pytest.raises(TypeError, match="from outside it"):
        sym.scan(lambda _, row: (y.__setitem__(0, row), row), None, x)


def test_numpys_functions_dispatch_by_name():
    x = sym.Variable("x", (3,), "float64")
    assert_allclose(run(np.hypot(np.flip(x), np.log10(x)), x=V), np.hypot(V[::-1], np.log10(V)))
    t = Tensor(V, need_grad=True)
    np.sum(np.sort(-t) * V, dtype="float32").backward()
    assert_array_equal(t.grad, -V[::-1])
    assert_allclose(run(scipy.special.ndtr(x), x=V), scipy.special.ndtr(V))
    for call in np.spacing, np.hypot.accumulate, lambda x: np.sum(x, out=np.zeros(())):
        with pytest.raises(TypeError, match="cannot take a symbol"):
            call(x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: snp.asarray(["a"]), TypeError, "array of numbers"),
        (lambda: snp.asarray([300], "uint8"), OverflowError, "300"),
        (lambda: snp.asarray([1.0], copy=False), ValueError, "copy"),
        (lambda: snp.zeros(sym.Variable("x", ("n",)).shape, device="cpu"), ValueError, "no device"),
        (lambda: snp.arange(sym.Variable("n", (), "int64")), TypeError, "decides the length"),
        (lambda: snp.reshape(V, (-2,)), ValueError, "cannot reshape"),
        (lambda: snp.ones((2, 2))[0, 2], IndexError, "out of range"),
        (lambda: snp.expand_dims(V, 2), np.exceptions.AxisError, "axis 2"),
        (lambda: snp.sum(V, where=V > 1), TypeError, "where"),
        (lambda: snp.moveaxis(sym.Variable("x"), (0, 1), (1, 0)), TypeError, "declare"),
    ],
)
def test_bad_calls_say_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_scipy_warns_when_it_drops_a_gradient():
    t = Tensor(np.eye(2), need_grad=True)
    with pytest.warns(RuntimeWarning, match="scipy.linalg .* drops a tensor's gradient") as caught:
        scipy.linalg.det(t)
    assert caught[0].filename == __file__
    with sg.no_grad():
        assert scipy.linalg.det(t) == 1
    assert scipy.linalg.det(t.data) == np.asarray(t)[0, 0] == 1


SCIPY = """
import warnings
import numpy as np, scipy.integrate, scipy.special, scipy.stats
import symgrad as sg
from symgrad import sym

warnings.simplefilter("error")
v = np.array([1.0, 2, 4])
soft, mean = scipy.special.softmax(v), scipy.stats.gmean(v)
for call, value, slope in (
    (lambda x: scipy.special.softmax(x)[0], soft[0], soft[0] * (np.eye(3)[0] - soft)),
    (scipy.stats.gmean, mean, mean / 3 / v),
    (lambda x: scipy.special.gammaln(x)[2], np.log(6), [0, 0, scipy.special.digamma(4)]),
    (scipy.special.logsumexp, scipy.special.logsumexp(v), soft),
):
    t, x = sg.Tensor(v, need_grad=True), sym.Variable("x", (3,), "float64")
    y = call(t)
    y.backward()
    np.testing.assert_allclose([float(y), *t.grad], [value, *slope])
    np.testing.assert_allclose(sg.compile(sg.grad(call(x), x), target="numpy")(x=v), slope)
for call in scipy.integrate.simpson, scipy.special.j0:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(t)
    assert "drops a tensor's gradient" in str(caught[0].message)
"""


@pytest.mark.exhaustive
def test_scipys_functions_give_gradients():
    """In a process of its own, since SciPy reads its switch when it is imported."""
    subprocess.run(
        [sys.executable, "-c", SCIPY], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True
    )


def test_a_ufunc_s_outer_does_not_drop_a_gradient():
    t = sg.Tensor([1.0, 2.0], need_grad=True)
    with pytest.raises(TypeError, match="outer would drop"):
        np.subtract.outer(t, t)
    converted, dispatched = np.subtract.outer(np.asarray(t), t.data), np.outer(t, t)
    assert converted.tolist() == [[0, -1], [1, 0]] and dispatched.need_grad

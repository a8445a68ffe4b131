"""Writes in place, which other names and views see as they do in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
import symgrad.numpy as snp
from symgrad import Tensor, sym
from symgrad.eager import operations

A = np.array([[1.0, 2, 4], [3, 5, 7]])


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setattr(operations, "target_for", lambda place: "numpy")


def aliases(xp, a):
    b, before, total = a, a * a, a.sum()
    same = total
    b *= a
    same += 1
    return a + before + total


def slices(xp, a):
    left = a[:, :-1]
    for row in a:
        row /= row[0]
    a[0][1] = a[1, 2]
    a[1, 1:] += a[0, :-1]
    return left


def rearranged(xp, a):
    diagonal, (top, _) = a.diagonal(), xp.split(a, 2)
    a.T[0] *= a[:, 1]
    a.ravel()[1] = 0
    xp.flip(xp.moveaxis(a[None], 0, 2).transpose(2, 0, 1))[0] += a[0]
    xp.squeeze(top)[2] = diagonal[1]
    xp.unstack(a, axis=1)[1][...] *= 2
    return a + top + diagonal[0]


def copies(xp, a):
    x, _ = xp.meshgrid(a[0], a[1], sparse=True)
    made = a[[0, 1]], a[a > 2.5], a.T.ravel(), a[:, 1:].reshape(-1), a.flatten(), x, xp.diff(a)
    for copy in made:
        copy[0] = 0
    a += 1
    return a + sum(copy.sum() for copy in made)


def parts(xp, a):
    z = a * (1 + 2j)
    z.real[0] *= a[1]
    z.imag = z.real**2
    return abs(z)


def numpys_own(xp, a):
    b, c = np.zeros_like(a), np.copy(a)
    b[1] = c[0]
    np.fill_diagonal(c, a[0, 2])
    b[0].fill(2)
    return b * c + np.full_like(a, a[1, 1])


def ufunc_methods(xp, a):
    np.add.at(a, (0, [1, 1]), a[1, :2] ** 2)
    np.multiply(a, np.add.reduce(a), out=a)
    return np.subtract.outer(np.add.accumulate(a[0]), a)


PROGRAMS = aliases, slices, rearranged, copies, parts, numpys_own, ufunc_methods


@pytest.mark.parametrize(
    ("program", "kind"),
    [
        pytest.param(program, kind, marks=() if program in PROGRAMS[:2] else pytest.mark.exhaustive)
        for program in PROGRAMS
        for kind in ("tensors", "symbols")
        if (program, kind) != (ufunc_methods, "tensors")
    ],
)
def test_values_and_gradients_are_numpys(program, kind):
    def loss(xp, a):
        return (program(xp, a) ** 2).sum()

    both = sg.value_and_grad(lambda a: loss(snp, a))
    value, gradient = (both if kind == "tensors" else sg.jit(both, target="numpy"))(A)
    steps = 1e-6 * np.eye(A.size).reshape(-1, *A.shape)
    slopes = [(loss(np, A + h) - loss(np, A - h)) / 2e-6 for h in steps]
    assert_allclose(value, loss(np, A.copy()))
    assert_allclose(gradient.ravel(), slopes, 1e-6, 1e-5)


@pytest.mark.parametrize("program", [slices, rearranged, copies])
def test_tensors_without_gradients(program):
    assert_allclose(program(snp, snp.asarray(A)).data, program(np, A.copy()))


def test_a_jitted_functions_argument_is_one_array_under_every_name():
    assert_array_equal(sg.jit(lambda a: (aliases(snp, a), a), target="numpy")(A)[1], A * A)


def test_an_array_keeps_its_dtype_and_shape():
    x, whole = snp.zeros(3, "float32"), snp.arange(3)
    x += A[0]
    assert_array_equal(x.data, A[0].astype("float32"), strict=True)
    with pytest.raises(ValueError, match="cannot become"):
        x += A
    with pytest.raises(TypeError, match="int64 cannot become float64"):
        whole /= 2


def test_shared_memory_and_leaves_are_written_through():
    array, w = np.zeros(2), snp.ones(2).apply(need_grad=True)
    x = snp.asarray(array, copy=False)
    x += 1
    with pytest.raises(TypeError, match="only under no_grad"):
        w -= x
    with sg.no_grad():
        w -= x
    assert (array.tolist(), w.tolist(), w.parent, w.need_grad) == ([1, 1], [0, 0], None, True)


def test_a_symbol_of_unknown_rank_takes_what_is_unambiguous():
    y = snp.copy(sym.Variable("x", dtype="float64"))
    rest = y[1:]
    rest += 1
    y[0] *= 2
    assert_array_equal(sg.compile(y, target="numpy")(x=A), [2 * A[0], A[1] + 1])
    with pytest.raises(TypeError, match="declare the inputs' shapes"):
        y[0][1] = 0


def test_other_arrays_never_change():
    t = same = Tensor(A)
    same += 1
    snp.ravel(t)[0] = 9
    assert_array_equal(t.data, A)


def test_jit_sees_a_captured_tensor_change():
    state = snp.zeros(3)
    f = sg.jit(lambda x: x + state, target="numpy")
    f(A[0])
    state += 1
    assert_array_equal(f(A[0]), A[0] + 1)


def test_a_tensor_that_took_a_symbol_has_no_old_value_to_give():
    total = other = snp.zeros(3)
    total += sym.Variable("x", (3,), "float64")
    assert_array_equal(sg.compile(total, target="numpy")(x=A[0]), A[0])
    with pytest.raises(TypeError, match="only that name has the result"):
        other + 1


def test_a_loop_changes_its_carry_and_nothing_outside():
    def step(carry, row):
        carry += row
        return carry, None

    start = snp.zeros(3)
    assert_array_equal(sym.scan(step, start, snp.asarray(A))[0].data, A.sum(0))
    with pytest.raises(TypeError, match=r"x = x \+ y"):
        sym.scan(lambda _, row: step(start, row), snp.zeros(3), snp.asarray(A))
    assert not start.data.any()


def test_views_that_only_the_tape_holds_are_not_read_again():
    u = Tensor(A[0], need_grad=True) * snp.ones(3)
    for _ in range(5):
        u[1:] += u[:-1]
    assert len(u._views) == 0


@pytest.mark.parametrize("wrap", [lambda f: f, sg.jit], ids=["eager", "jit"])
def test_an_update_of_a_captured_tensor_shows_under_all_its_names(wrap):
    with sg.auto_forward():
        total = snp.zeros(2)
    totals, w = [total], sg.Tensor([1.0, 2.0], need_grad=True)

    @wrap
    def add(x):
        for each in totals:
            each += x * w
        snp.sum(total * total).backward()
        return total * 1

    x = sg.Tensor([1.0, 1.0])
    assert add(x).data.tolist() == total.data.tolist() == [1, 2]
    assert w.grad.tolist() == [2, 4]
    add(x)
    assert total.data.tolist() == [2, 4]

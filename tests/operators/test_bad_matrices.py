"""`on_error="nan"`: a bad matrix spoils its own results, and nothing else."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from tests.gpus import GPU

exhaustive = pytest.mark.exhaustive


def log_density(a, b, on_error):
    """Only the factorisation is asked for NaN, which the solve after it has to bear."""
    lower = sym.cholesky(a, on_error=on_error)
    whitened = sym.solve_triangular(lower, b, lower=True)
    return sym.sum(whitened**2, -2, keepdims=True) + sym.log(lower[:, :1, :1])


OPERATORS = {
    "cholesky": lambda a, b, on_error: sym.cholesky(a, on_error=on_error),
    "solve": sym.solve,
    "solve_triangular": sym.solve_triangular,
    "inv": lambda a, b, on_error: sym.inv(a, on_error=on_error),
    "log_density": log_density,
}


def system(size):
    """The second matrix is singular, and the last holds NaN."""
    rng = np.random.default_rng(size)
    a = rng.uniform(-1, 1, (4, size, size))
    a = a @ a.mT + np.eye(size)
    a[1, size // 2] = a[1, :, size // 2] = 0
    a[3, -1, -1] = np.nan
    return a, rng.uniform(1, 2, (4, size, 2))


def results(build, arrays, on_error, target):
    """The value, its gradient, and then the masked value's first and second derivatives."""
    a, b = inputs = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
    y = build(a, b, on_error=on_error)
    masked = sg.grad(sym.where(sym.isfinite(y), y, 0) ** 2, inputs, allow_unused=True)
    outputs = [y, sg.grad(y, a), *masked, sg.grad(masked[0] ** 2, a)]
    return sg.compile(outputs, inputs, target=target)(*arrays)


@pytest.mark.parametrize(
    ("target", "size"),
    [
        ("numpy", 3),
        *(pytest.param(t, n, marks=exhaustive) for t in ("llvm", GPU) for n in (3, 20)),
    ],
)
@pytest.mark.parametrize("name", OPERATORS)
def test_only_bad_matrices_give_nan(name, target, size):
    arrays = system(size)
    found = results(OPERATORS[name], arrays, "nan", target)
    expected = results(OPERATORS[name], [x[::2] for x in arrays], "raise", "numpy")
    for got, good in zip(found, expected, strict=True):
        np.testing.assert_allclose(got[::2], good, 1e-9, 1e-9)
    value, gradient, *masked = (x[1::2] for x in found)
    assert np.isnan(value).all() and np.isnan(gradient[:, *np.triu_indices(size)]).all()
    assert not any(x.any() for x in masked)


@pytest.mark.parametrize("build", [sym.det, lambda a, **mode: sym.slogdet(a, **mode)[1]])
def test_the_gradient_of_a_singular_determinant(build):
    a = sym.Variable("a", (3, 3, 3), "float64")
    y, matrices = build(a, on_error="nan"), system(3)[0][:3]
    outputs = [sg.grad(y, a), sg.grad(sym.where([True, False, True], y, 0), a)]
    gradient, masked = sg.compile(outputs, target="numpy")(a=matrices)
    assert np.isnan(gradient[1]).all() and not masked[1].any()
    assert np.isfinite(masked).all() and np.array_equal(masked[::2], gradient[::2])


def test_a_chain_survives_its_bad_proposals(target):
    def step(state, proposal):
        covariance = sym.eye(2, dtype="float64") + proposal * (1 - np.eye(2))
        score = sym.cholesky(covariance, on_error="nan")[1, 1]
        return sym.where(sym.isnan(score), state, score), None

    proposals = sym.Variable("p", (2, 2), "float64")
    last = sg.vmap(lambda row: sym.scan(step, row[0] * 0, row)[0])(proposals)
    found = sg.compile([last, sg.grad(last, proposals)], target=target)(p=[[0.6, 2], [1, 0.8]])
    np.testing.assert_allclose(found[0], [0.8, 0.6])
    np.testing.assert_allclose(found[1], [[-0.75, 0], [0, -4 / 3]])


def test_on_tensors():
    a = sg.Tensor(np.array([[[4.0]], [[-4.0]]]), need_grad=True)
    lower = sym.cholesky(a, on_error="nan")
    sym.sum(sym.where(sym.isnan(lower), 0, lower)).backward()
    np.testing.assert_equal([lower.data.ravel(), a.grad.ravel()], [[2, np.nan], [0.25, 0]])


def test_the_mode_is_checked():
    with pytest.raises(sg.GraphError, match="expected one of 'raise', 'nan'"):
        sym.inv(np.eye(2), on_error="ignore")

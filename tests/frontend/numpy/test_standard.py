"""The standard's functions against NumPy's, with every kind of operand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
import symgrad.numpy as snp
from symgrad import sym

A = np.array([[0.5, -2.0, 3.0], [4.0, 0.5, -0.0]])
N = np.array([[3, -1, 2], [0, 7, 2]], np.int32)

# Each takes a namespace, a float64 matrix and an int32 one.
CALLS = {
    "true division": lambda xp, a, n: xp.divide(n, 3),
    "a float times integers": lambda xp, a, n: xp.multiply(0.1, n),
    "a root of integers": lambda xp, a, n: xp.sqrt(xp.abs(n)),
    "mixed floats": lambda xp, a, n: xp.add(xp.astype(a, xp.float32), a / 3),
    "float32 and int32": lambda xp, a, n: xp.astype(a, xp.float32) * n / 7,
    "float32 and a number": lambda xp, a, n: xp.astype(a, xp.float32) * 0.1,
    "float32 and an array": lambda xp, a, n: (A / 3) * xp.astype(a, xp.float32),
    "a negative number": lambda xp, a, n: xp.astype(n, xp.uint8) > -1,
    "unsigned and signed": lambda xp, a, n: xp.astype(n, xp.uint64) > xp.astype(n, xp.int64),
    "power": lambda xp, a, n: xp.pow(2.0, n) + xp.square(n) + a**2,
    "signs": lambda xp, a, n: (xp.copysign(n, a), xp.signbit(a), xp.sign(a)),
    "hypot": lambda xp, a, n: (xp.hypot(a * 1e200, 1e200), xp.log10(xp.abs(a) + 1)),
    "nextafter": lambda xp, a, n: (xp.nextafter(a, n) - a, xp.reciprocal(a + 1)),
    "logic": lambda xp, a, n: (xp.logical_xor(a, n), xp.logical_and(a, n), xp.bitwise_invert(n)),
    "round": lambda xp, a, n: (xp.round(a / 7, 2), xp.round(n * 9, -1), xp.round(a)),
    "clip": lambda xp, a, n: (xp.clip(n, 0.5, 2), xp.clip(n, max=2), xp.clip(a, n, 3)),
    "where": lambda xp, a, n: (xp.where(a > 0, n, 0.5), xp.where(n, 1, 0), *xp.where(n > 0)),
    "sums": lambda xp, a, n: (xp.sum(n, 0), xp.prod(n, dtype=xp.int8), xp.count_nonzero(a, axis=1)),
    "moments": lambda xp, a, n: (xp.mean(n), xp.var(n, 1, ddof=1), xp.std(a, correction=1)),
    "extremes": lambda xp, a, n: (xp.max(a, 0, initial=1), xp.min(n), xp.argmax(a, keepdims=True)),
    "running": lambda xp, a, n: (
        xp.cumulative_sum(n, axis=1, include_initial=True),
        xp.cumulative_prod(a, axis=0, include_initial=True),
        xp.cumsum(a),
    ),
    "diff": lambda xp, a, n: (xp.diff(a, 2), xp.diff(n, axis=0, prepend=0.5), xp.diff(n > 0)),
    "joining": lambda xp, a, n: (
        xp.concat([a, n]),
        xp.stack([n, a], 1),
        xp.concat([a, n], axis=None),
    ),
    "axes": lambda xp, a, n: (
        xp.moveaxis(xp.expand_dims(a, (0, -1)), (0, 1), (2, 0)),
        xp.squeeze(xp.reshape(a, (1, -1)), 0),
        xp.matrix_transpose(n),
    ),
    "empty axes": lambda xp, a, n: (xp.reshape(a[:0], (3, 0)), xp.broadcast_to(a[:1], (0, 3))),
    "broadcasting": lambda xp, a, n: (
        *xp.broadcast_arrays(a[:, :1], n[0]),
        *xp.meshgrid(a[0], n[:, 0]),
    ),
    "reordering": lambda xp, a, n: (xp.flip(a), xp.flip(a, 1), xp.roll(a, 1), xp.tile(n, 2)),
    "repeat": lambda xp, a, n: (xp.repeat(a, 2, 0), xp.repeat(a, xp.abs(n[1]), 1)),
    "like": lambda xp, a, n: (xp.zeros_like(n), xp.ones_like(a, dtype=bool), xp.full_like(n, 2.5)),
    "from shapes": lambda xp, a, n: (
        xp.zeros(a.shape),
        xp.full(a.shape[0], 7),
        xp.arange(a.shape[1]) / a.shape[1],
        xp.eye(a.shape[0]) @ a,
        xp.linspace(0, 1, a.shape[1]),
    ),
    "between arrays": lambda xp, a, n: xp.linspace(a[0], n[1], 4),
    "nested lists": lambda xp, a, n: xp.asarray([[a[0, 0], 1], [n[1, 1], 2.5]]),
    "triangles": lambda xp, a, n: (xp.tril(a), xp.triu(n, 1), xp.tril(a[0])),
    "products": lambda xp, a, n: (xp.matmul(a, n.T), xp.vecdot(a, n, axis=0), xp.tensordot(a, n)),
    "sorting": lambda xp, a, n: (xp.sort(a, None), xp.argsort(n, 0, stable=True)),
    "taking": lambda xp, a, n: (xp.take(a, [2, -1], 1), xp.take_along_axis(a, n % 3, 1)),
    "searching": lambda xp, a, n: (
        xp.searchsorted(xp.sort(n, None), a),
        xp.searchsorted(n[0], 2, "right", xp.argsort(n[0])),
        xp.isin(a, n),
    ),
    "sets": lambda xp, a, n: (*xp.unique_all(n), *xp.nonzero(a)),
    "complex": lambda xp, a, n: (
        xp.exp(xp.multiply(1j, n)).real,
        xp.std(xp.asarray(a) + 1j * xp.asarray(n)),
        xp.sort(xp.asarray(n) + 1j * xp.asarray(a), None),
        xp.vecdot(xp.multiply(a, 1j), n),
    ),
    "methods": lambda xp, a, n: (
        n.mean(0),
        a.std(ddof=1),
        a.astype(int).ravel(),
        a.transpose(1, 0).max(axis=1, keepdims=True),
        a.mT.flatten().cumsum(),
        a.clip(0).round(1),
        n.any(1),
    ),
}


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def check(found, call):
    for got, expected in zip(found, listed(call(np, A, N)), strict=True):
        assert_allclose(np.asarray(got), expected, rtol=1e-14, strict=True)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("shape", [A.shape, ("rows", "columns")], ids=["fixed", "named"])
@pytest.mark.parametrize("target", ["numpy", pytest.param("llvm", marks=pytest.mark.exhaustive)])
def test_symbols_give_numpys_results(call, shape, target):
    a, n = sym.Variable("a", shape, "float64"), sym.Variable("n", shape, "int32")
    check(sg.compile(listed(call(snp, a, n)), [a, n], target=target)(A, N), call)


@pytest.mark.parametrize("name", [name for name in CALLS if name not in ("nextafter", "complex")])
def test_dtypes_may_wait_for_the_call(name):
    a, n = sym.Variable("a", A.shape), sym.Variable("n", N.shape)
    results = listed(CALLS[name](snp, snp.asarray(a), snp.asarray(n)))
    check(sg.compile(results, [a, n], target="numpy")(A, N), CALLS[name])


@pytest.mark.exhaustive
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_tensors_give_numpys_results(call):
    check(listed(call(snp, sg.Tensor(A), sg.Tensor(N))), call)

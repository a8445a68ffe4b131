"""Derivatives at kinks and singularities, and sums that would round away: compiled and eager."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.dtypes import DType
from tests.gpus import GPU

nan = np.nan


@pytest.fixture(params=["numpy", "llvm", "eager", pytest.param(GPU, marks=pytest.mark.exhaustive)])
def run(request):
    """Computes the list that `build` makes from one variable, or one tensor, for each array."""

    def run(build, *arrays):
        if request.param == "eager":
            return [np.array(each.data) for each in build(*map(sg.Tensor, arrays))]
        inputs = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
        return sg.compile(list(build(*inputs)), inputs, target=request.param)(*arrays)

    return run


# Kinks


def second_derivatives(function):
    """The gradient, the Hessian, and its first column in the three ways that involve `jvp`."""

    def build(v, along):
        y = sym.sum(function(v))
        slope, tangent = sg.grad(y, v), sg.jvp(y, v, along)
        mixed = [sg.jvp(slope, v, along), sg.grad(tangent, v, allow_unused=True)]
        return [slope, tangent, sg.hessian(y, v), *mixed, sg.jvp(tangent, v, along)]

    return build


def _times_itself(n):
    return n * n


_EYE, _FIRST = np.eye(4), np.eye(4)[0]
SMOOTH = {
    "norm ** 2": (lambda v: sym.norm(v) ** 2, 2 * _EYE),
    "norm ** 3": (lambda v: sym.norm(v) ** 3, 0 * _EYE),
    "square(norm)": (lambda v: sym.square(sym.norm(v, 2)), 2 * _EYE),
    "n * n": (lambda v: _times_itself(sym.norm(v)), 2 * _EYE),
    "norm * norm": (lambda v: sym.norm(v) * sym.norm(v), 2 * _EYE),
    "rows": (lambda v: sym.norm(v.reshape(2, 2), axis=1) ** 2.0, 2 * _EYE),
    "fro": (lambda v: sym.norm(v.reshape(2, 2), "fro", keepdims=True) ** 2, 2 * _EYE),
    "Gaussian": (lambda v: sym.exp(-(sym.norm(3 * v) ** 2)), -18 * _EYE),
    "std ** 2": (lambda v: sym.std(v + 5, ddof=1) ** 2, (2 * _EYE - 0.5) / 3),
    "var": (lambda v: sym.var(v + 5), (2 * _EYE - 0.5) / 4),
    "abs ** 2": (lambda v: abs(v) ** 2, 2 * _EYE),
    "sqrt ** 2": (lambda v: sym.sqrt(sym.sum(v * v)) ** 2, 2 * _EYE),
    "l2_normalize": (lambda v: sym.l2_normalize(v, 0.25, 0) ** 2, 8 * _EYE),
    "clip_by_norm": (lambda v: sym.clip_by_norm(v, 1) ** 2, 2 * _EYE),
    "a like pair": (lambda v: sym.contrastive_loss(v[None], np.zeros((1, 4)), [1]), _EYE),
}


@pytest.mark.parametrize(("function", "expected"), SMOOTH.values(), ids=SMOOTH)
@pytest.mark.sampled(5)
def test_a_squared_norm_has_its_second_derivative_at_zero(run, function, expected):
    slope, tangent, *found = run(second_derivatives(function), np.zeros(4), _FIRST)
    assert not slope.any()
    assert tangent == 0
    wanted = [expected, expected[0], expected[0], expected[0, 0]]
    for got, right in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got, right, atol=1e-14)


KINKED = {
    **{f"ord {p}": lambda v, p=p: sym.norm(v, p) for p in (None, 1, 3, np.inf)},
    **{f"ord {p}, squared": lambda v, p=p: sym.norm(v, p) ** 2 for p in (1, 1.5, 3, np.inf)},
    "matrix": lambda v: sym.norm(v.reshape(2, 2), 1) ** 2,
    "cos(norm)": lambda v: sym.cos(sym.norm(v)),
    "spring": lambda v: (sym.norm(v) - 1) ** 2,
    "hypot": lambda v: sym.sqrt(sym.norm(v[:2]) ** 2 + sym.norm(v[2:]) ** 2),
    "root mean square": lambda v: sym.sqrt(sym.mean(abs(v) ** 2)),
    "checkpoint": sg.checkpoint(sym.norm),
    "vmap": lambda v: sg.vmap(sym.norm)(v.reshape(2, 2)),
    "scan": lambda v: sym.scan(lambda _, row: (None, sym.norm(row)), None, v.reshape(2, 2))[1],
    "std": sym.std,
    "cos(std)": lambda v: sym.cos(sym.std(v)),
    "an unlike pair": lambda v: sym.contrastive_loss(v[None], np.zeros((1, 4)), [0]),
}


@pytest.mark.parametrize("function", KINKED.values(), ids=KINKED)
@pytest.mark.sampled(5)
def test_any_other_second_derivative_at_a_kink_is_nan(run, function):
    slope, tangent, hessian, *others = run(second_derivatives(function), np.zeros(4), _FIRST)
    assert not slope.any()
    assert tangent == 0
    assert np.isnan(np.diag(hessian)).all()
    for each in others:
        assert not np.isfinite(each.flat[0])


def test_a_kink_spoils_only_its_own_unmasked_row(run):
    def build(x, keep):
        y = sym.sum(sym.where(keep, sym.cos(sym.norm(x, axis=1)), 0))
        return [sg.hessian(y, x)]

    x = np.array([[0, 0], [0, 0], [2.0, 0]])
    (hessian,) = run(build, x, np.array([True, False, True]))
    expected = np.diag([0, 0, 0, 0, -np.cos(2), -np.sin(2) / 2])
    expected[:2, :2] = nan
    np.testing.assert_allclose(hessian.reshape(6, 6), expected)


def test_the_distance_of_a_point_from_itself_has_no_kink(run):
    def build(x):
        distances = sym.norm(x[:, None] - x, axis=2)
        return [sg.hessian(sym.sum(sym.cos(distances)), x)]

    (hessian,) = run(build, np.array([[0.0], [1.0]]))
    np.testing.assert_allclose(hessian.reshape(2, 2), 2 * np.cos(1) * np.array([[-1, 1], [1, -1]]))


@pytest.mark.parametrize(
    "function",
    [
        *(lambda v, p=p: sym.norm(v, p) for p in (1, 1.5)),
        lambda v: sym.norm(v + np.array([1, 0]), np.inf),
        lambda v: sym.sum(sym.cos(abs(v))),
        lambda v: sym.layer_norm(v * np.array([1, 0]), [1, 2], [0, 0], epsilon_on="std")[0],
    ],
)
def test_kinks_away_from_the_origin(run, function):
    (hessian,) = run(lambda v: [sg.hessian(function(v), v)], np.array([0.0, 1.0]))
    assert np.isnan(hessian[0, 0])


@pytest.mark.sampled(3)
def test_third_derivatives_at_zero(run):
    def build(v):
        ys = sym.norm(v), sym.cos(sym.norm(v)), sym.norm(v) ** 2
        return [sg.jacobian(sg.hessian(y, v), v) for y in ys]

    kinked, unknown, smooth = run(build, np.zeros(2))
    assert np.isnan(kinked[0, 0, 0])
    assert np.isnan(unknown[0, 0, 0])
    assert not smooth.any()


def test_a_squared_norm_still_has_a_gradient_for_the_norm(run):
    def build(v):
        size = sym.norm(v)
        return [*sg.grad(size**2, [size, v]), sg.grad(size**3, v), sg.hessian(size**3, v)]

    of_size, of_v, of_cube, curvature = run(build, np.array([3.0, 4.0]))
    np.testing.assert_allclose([of_size, *of_v, *of_cube], [10, 6, 8, 45, 60])
    np.testing.assert_allclose(curvature, 15 * np.eye(2) + 0.6 * np.outer([3, 4], [3, 4]))


@pytest.mark.parametrize(("order", "factor"), [(-2, 0.5**0.5), (-1, 0.5), (0.5, 4)])
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_no_order_of_norm_leaves_the_range(run, order, factor, size):
    (got,) = run(lambda v: [sym.norm(v, order)], np.full(2, size, np.float32))
    np.testing.assert_allclose(got, factor * size, rtol=1e-6)


# 16-bit floats

USES = 5000


def _scanned(w):
    return sym.scan(lambda total, _: (total + w, None), sym.zeros_like(w), length=USES)[0]


def _carried(w):
    def step(state, _):
        return (state[0] + state[1], state[1]), None

    return sym.scan(step, (sym.zeros_like(w), w), length=USES)[0][0]


def _nested(w):
    def outer(state, _):
        return sym.scan(lambda s, _: ((s[0] + s[1], s[1]), None), state, length=1)[0], None

    return sym.scan(outer, (sym.zeros_like(w), w), length=USES)[0][0]


def _repeated(w):
    def step(state):
        count, total, carried = state
        return count + 1, total + sym.cond(count < 100, lambda: w, lambda: carried), carried

    return sym.while_loop(lambda s: s[0] < USES, step, (0, sym.zeros_like(w), w), USES + 1)[1]


_ZEROS = np.zeros(USES, int)
MANY_USES = {
    "scan": _scanned,
    "carried": _carried,
    "nested": _nested,
    "while_loop": _repeated,
    "stacked": lambda w: sym.scan(lambda _, __: (None, w * 1), None, length=USES)[1],
    "vmap": lambda w: sg.vmap(lambda row: row + w)(sym.broadcast_to(sym.zeros_like(w), (USES, 1))),
    "broadcast": lambda w: w + _ZEROS,
    "tile": lambda w: sym.tile(w, USES),
    "repeat": lambda w: sym.repeat(w, USES),
    "take": lambda w: sym.take(w, _ZEROS),
    "getitem": lambda w: w[_ZEROS],
    "embedding": lambda w: sym.embedding(_ZEROS, w[None]),
    "scatter_add": lambda w: sym.scatter_add(sym.zeros_like(w), _ZEROS, w),
}
each_half = pytest.mark.parametrize("half", [DType.float16.numpy, DType.bfloat16.numpy], ids=str)


@each_half
@pytest.mark.parametrize("use", MANY_USES.values(), ids=MANY_USES)
@pytest.mark.sampled(5)
def test_many_uses_of_a_half_add_up_in_float32(run, use, half):
    (slope,) = run(lambda w: [sg.grad(sym.sum(use(w)), w)], np.ones(1, half))
    assert (slope.dtype, slope.tolist()) == (half, np.array([USES], half).tolist())


def test_unrolled_uses_of_a_half_add_up_in_float32():
    w = sym.Variable("w", (), "bfloat16")
    assert sg.compile(sg.grad(sum([w] * 600), w), target="numpy")(w=1) == 600


def test_a_number_beyond_float16_is_not_lost(run):
    def build(small, large):
        scaled = small * 1e5
        masked = sym.where(small > 1, small, -1e9)
        return [scaled, sg.grad(scaled, small, small), large / 100_000, large * 1e-8, masked]

    found = run(build, np.array(2**-10, np.float16), np.array(2**15, np.float16))
    expected = [1e5 / 2**10, 1e5 / 2**10, 2**15 / 1e5, 2**15 / 1e8, -np.inf]
    np.testing.assert_array_equal(found, np.array(expected, np.float16), strict=True)


# Determinants


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float32", 1e-25), ("float32", 1e25), ("float64", 1e-200), ("float64", 1e200)],
)
def test_the_slope_of_a_determinant_that_is_out_of_range(run, dtype, size):
    x = (np.array([np.eye(2), [[1, 2], [3, 4]]]) * size).astype(dtype)
    slope, hessian = run(lambda x: [sg.grad(sym.det(x), x), sg.hessian(sym.det(x[1]), x)], x)
    np.testing.assert_allclose(slope, x[:, ::-1, ::-1] * [[1, -1], [-1, 1]], rtol=1e-6)
    expected = np.diag([1, -1, -1, 1])[::-1]
    np.testing.assert_allclose(hessian[1, :, :, 1].reshape(4, 4), expected, atol=1e-5)


def test_the_slope_of_a_determinant_whose_inverse_is_out_of_range(run):
    x = np.array([[1e-30, 1], [0, 1e-30]], np.float32)
    (slope,) = run(lambda x: [sg.grad(sym.det(x), x)], x)
    np.testing.assert_allclose(slope, [[1e-30, 0], [-1, 1e-30]], rtol=1e-6)


DETERMINANTS = {
    "det": sym.det,
    "log(det)": lambda x: sym.log(sym.det(x)),
    "slogdet": lambda x: sym.slogdet(x)[1],
}


@pytest.mark.parametrize("function", DETERMINANTS.values(), ids=DETERMINANTS)
def test_a_singular_matrix_raises_unless_it_is_masked(run, function):
    def masked(x, keep):
        y, alone = sym.sum(sym.where(keep, function(x), 0)), function(x[1])
        return [sg.grad(y, x), sg.hessian(y, x), sg.grad(alone, x), sg.hessian(alone, x)]

    x = np.array([[[1.0, 2], [2, 4]], [[3, 1], [1, 2]]])
    slope, hessian, *expected = run(masked, x, np.array([False, True]))
    assert not slope[0].any()
    np.testing.assert_allclose(slope, expected[0], equal_nan=False)
    np.testing.assert_allclose(hessian, expected[1], atol=1e-14, equal_nan=False)
    for derivative in sg.grad, sg.hessian, lambda y, x: sg.jvp(y, x, sym.ones_like(x)):
        with pytest.raises(ValueError, match="singular"):
            run(lambda x, derivative=derivative: [derivative(sym.sum(function(x)), x)], x)


# Deviations from a large mean

_ONES, _NONE = np.ones(768, np.float32), np.zeros(768, np.float32)
NORMALISATIONS = {
    "layer_norm": lambda x: sym.layer_norm(x, _ONES, _NONE),
    "group_norm": lambda x: sym.group_norm(x[None], _ONES, _NONE)[0],
    "batch_norm": lambda x: sym.batch_norm(x[:, None], _ONES[:1], _NONE[:1], training=True)[:, 0],
}


@pytest.mark.parametrize("spread", [0, 0.002, 1])
@pytest.mark.parametrize("function", NORMALISATIONS.values(), ids=NORMALISATIONS)
def test_normalising_under_a_large_mean(run, function, spread):
    x, g = (np.random.randn(2, 768) * [[spread], [1]] + [[12345.67], [0]]).astype(np.float32)
    y, slope = run(lambda x, g: [y := function(x), sg.grad(y, x, g)], x, g)
    wide = x.astype(float)
    inverse = (wide.var() + 1e-5) ** -0.5
    expected = (wide - wide.mean()) * inverse
    np.testing.assert_allclose(y, expected, atol=2e-6 if spread else 0)
    expected = (g - g.mean() - expected * (g * expected).mean()) * inverse
    np.testing.assert_allclose(slope, expected, atol=2e-6 * inverse)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [3, 768, 100_003])
def test_equal_values_have_no_spread(run, dtype, count):
    def build(x):
        spreads = [sym.var(x, 0), sym.std(x, 0, ddof=1), sym.decov_loss(x)]
        slopes = [sg.grad(each, x) for each in spreads]
        return [*spreads, *slopes, sym.mean_subtraction(x, training=True)]

    x = np.tile(np.array([12345.67, 0.1, -1e20 / 3], dtype), (count, 1))
    for got in run(build, x):
        assert not got.any()


def test_the_spread_of_nearly_equal_values(run):
    x = np.full(768, 12345.67, np.float32)
    x[::3] = np.nextafter(x[0], np.inf)
    variance, slope = run(lambda x: [y := sym.var(x), sg.grad(y, x)], x)
    wide = x.astype(float)
    np.testing.assert_allclose(variance, wide.var(), rtol=1e-5)
    np.testing.assert_allclose(slope, (wide - wide.mean()) / 384, rtol=1e-5)

"""Compiling never changes an answer beyond rounding: each promise, on every target."""

import itertools
import math
import warnings

import numpy as np
import pytest
from scipy import special

import symgrad as sg
from symgrad import sym
from symgrad.ir.ops.arithmetic import chain, chain_both
from symgrad.ir.ops.conversion import cast_like
from symgrad.ir.primitives import Elementwise
from symgrad.ir.shape_rules import broadcasting, same_shape
from symgrad.passes import simplify
from symgrad.passes.decompose import decompose
from symgrad.passes.rewrite import rewrite
from symgrad.symbol import apply, values_of
from tests.gpus import GPU
from tests.operators.cases import ALL, FLOATS, INTEGERS, families

inf, nan = np.inf, np.nan
every_float = pytest.mark.parametrize("dtype", FLOATS)
every_integer = pytest.mark.parametrize("dtype", INTEGERS)


@pytest.fixture(params=["numpy", "llvm", pytest.param(GPU, marks=pytest.mark.exhaustive)])
def target(request):
    return request.param


@pytest.fixture
def run(target):
    """Computes the symbols that `build` makes from one variable for each array."""

    def run(build, *arrays):
        inputs = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
        return sg.compile(build(*inputs), inputs, target=target)(*arrays)

    return run


def quietly(function, *args, **kwargs):
    """A reference's answer. Only references may warn about what they are given here."""
    with warnings.catch_warnings(action="ignore"):
        return function(*args, **kwargs)


def assert_same(got, expected, what="", ulps=0, signed_zeros=True, floor=0):
    """NaNs, infinities and signs of zero agree, and the rest lie within `ulps` of one another.

    For results smaller than `floor`, those are its ULP.
    """
    expected = quietly(np.asarray, expected, got.dtype)
    assert got.shape == expected.shape, what
    same = got == expected
    if got.dtype.kind == "f":
        size = quietly(np.maximum, abs(expected), got.dtype.type(floor))
        same |= quietly(lambda: abs(got - expected) <= ulps * np.spacing(size))
        if signed_zeros:
            same &= np.signbit(got) == np.signbit(expected)
        same |= np.isnan(got) & np.isnan(expected)
    wrong = np.flatnonzero(~same)[:6]
    assert not wrong.size, f"{what} at {wrong}: {got.flat[wrong]}, not {expected.flat[wrong]}"


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 4, info.tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 3]
    sizes += [1 / info.eps - 0.5, 2 / info.eps + 2, info.max, inf]
    return np.array([*sizes, *(-float(size) for size in sizes), nan], dtype)


def integer_edges(dtype):
    info = np.iinfo(dtype)
    near = [info.min, info.max, 0, info.bits, -info.bits, info.max // 2]
    values = {each + step for each in near for step in (-2, -1, 0, 1, 2, 3)}
    return np.array(sorted(each for each in values if info.min <= each <= info.max), dtype)


def combinations(values, count=2):
    return [
        np.array(column) for column in zip(*itertools.product(values, repeat=count), strict=True)
    ]


# Special values


def _elementwise_cases():
    """The table's first case for each elementwise operator on floats, by number of inputs."""
    first = {}
    for case in (case for module in families().values() for case in module.CASES):
        first.setdefault(case.op, case)
    by_count = {}
    for op, case in first.items():
        on_floats = "float64" in case.dtypes and case.inputs.keys() == case.arguments.keys()
        if op.public and op.shape in (broadcasting, same_shape) and on_floats:
            by_count.setdefault(len(case.inputs), []).append(case)
    return by_count


_CORRECTLY_ROUNDED = {
    *("negative", "abs", "add", "subtract", "multiply", "divide", "mod", "floor_divide", "sqrt"),
    *("floor", "ceil", "trunc", "round", "square", "sign", "where", "copy", "block_grad"),
    "elemwise_sum",
}
_CANCELS_AT_ITS_ZEROS = {"lgamma", "logaddexp"}
_EITHER_ZERO = {"maximum", "minimum", "relu", "swish", "silu", "gelu"}


@every_float
@pytest.mark.parametrize(("count", "cases"), _elementwise_cases().items(), ids=lambda _: "")
def test_special_values_through_every_elementwise_operator(run, dtype, count, cases):
    operands = combinations(special_values(dtype), count)
    results = run(lambda *xs: [case.build(xs) for case in cases], *operands)
    for case, got in zip(cases, results, strict=True):
        exact = case.name in _CORRECTLY_ROUNDED
        given = operands if exact else [x.astype(float) for x in operands]
        expected = quietly(case.call, case.reference, given)
        ulps = 0 if exact else 4 if isinstance(case.op, Elementwise) else 16
        floor = 0.5 if case.name in _CANCELS_AT_ITS_ZEROS else 0
        assert_same(got, expected, case.name, ulps, case.name not in _EITHER_ZERO, floor)


# What tempts a simplifier, written once for `m`, which is NumPy or `sym`.
TEMPTATIONS = {
    "known truth": lambda m, x, y: m.where((x < y) & True | (x > y) & False, x, y),
    "x * 0": lambda m, x, y: x * 0,
    "x * zeros": lambda m, x, y: x * m.zeros_like(x),
    "0 / x": lambda m, x, y: 0 / x,
    "x + 0": lambda m, x, y: x + 0,
    "0 + x": lambda m, x, y: 0.0 + x,
    "x + -0": lambda m, x, y: x + -0.0,
    "x - 0": lambda m, x, y: x - 0,
    "x - -0": lambda m, x, y: x - -0.0,
    "0 - x": lambda m, x, y: 0 - x,
    "x * 1": lambda m, x, y: 1 * x * 1,
    "x * -1": lambda m, x, y: x * -1,
    "x - x": lambda m, x, y: x - x,
    "x / x": lambda m, x, y: x / x,
    "x + y - y": lambda m, x, y: x + y - y,
    "x * y / y": lambda m, x, y: x * y / y,
    "x * y + x": lambda m, x, y: x * y + x,
    "x * 3 * 0.1": lambda m, x, y: x * 3 * 0.1,
    "1 / (1 / x)": lambda m, x, y: 1 / (1 / x),
    "x / -4": lambda m, x, y: x / -4,
    "x / 3": lambda m, x, y: x / 3,
    "x / subnormal": lambda m, x, y: x / 2.0**-140,
    "-(x - y)": lambda m, x, y: -(x - y),
    "-(-x)": lambda m, x, y: m.negative(-x),
    "abs(-x)": lambda m, x, y: abs(-x),
    "cast to itself": lambda m, x, y: m.cast(x, x.dtype) if m is sym else x,
    "x == x": lambda m, x, y: m.equal(x, x),
    "not x < y": lambda m, x, y: ~(x < y),
    "where(x < y, x, y)": lambda m, x, y: m.where(x < y, x, y),
    "where(True, x, y)": lambda m, x, y: m.where(True, x, y),
    "x ** 0": lambda m, x, y: x**0,
    "x ** 1": lambda m, x, y: x**1,
    "x ** 2": lambda m, x, y: x**2,
    "x ** -1": lambda m, x, y: x**-1,
    "sqrt(x) ** 2": lambda m, x, y: m.sqrt(x) ** 2,
    "sqrt(x * x)": lambda m, x, y: m.sqrt(x * x),
    "x * -constant": lambda m, x, y: x * -m.zeros_like(x),
    "x + 1 / constant": lambda m, x, y: x + 1 / -m.zeros_like(x).T.reshape(1, -1),
    "sum of one": lambda m, x, y: m.sum(x.reshape(-1, 1), axis=1),
    "max of one": lambda m, x, y: m.max(x.reshape(-1, 1), axis=1),
    "x + sum of none": lambda m, x, y: x + m.sum(y[:0] * 2),
    "views": lambda m, x, y: x.reshape(31, -1).T.T[:].reshape(1, -1).reshape(-1),
}


def _temptations(x, y):
    return [expression(sym, x, y) for expression in TEMPTATIONS.values()]


@every_float
def test_arithmetic_matches_numpy_bit_for_bit(run, dtype):
    drawn = np.random.randn(2, 31 * 4).astype(dtype)
    x, y = np.concatenate([combinations(special_values(dtype)), drawn], axis=1)
    for (name, expression), got in zip(TEMPTATIONS.items(), run(_temptations, x, y), strict=True):
        assert_same(got, quietly(expression, np, x, y), name)


def _moved_halves(x):
    return [x.reshape(-1, 1), sym.take(x, np.arange(x.shape[0])[::-1])]


def test_moving_halves_about_keeps_their_special_values(run):
    x = special_values("float16")
    column, backwards = run(_moved_halves, x)
    assert_same(column, x[:, None], "reshape")
    assert_same(backwards, x[::-1], "take")


def _recomputed_slope(x):
    """The second computation starts from a view."""
    return [sg.grad(sg.checkpoint(lambda v: abs(v) * v)(x[::-1]), x)]


def test_a_checkpoint_keeps_special_values(run):
    x = special_values("float32")
    (plain,) = run(lambda x: [sg.grad((lambda v: abs(v) * v)(x[::-1]), x)], x)
    assert_same(*run(_recomputed_slope, x), plain, "checkpoint")


def _joined_slopes(g):
    x = sym.zeros_like(g)
    cuts = [slice(0, 2), slice(9, 12), slice(2, 7), slice(11, 13)]
    return [sg.grad([x[c] for c in cuts[:n]], x, [g[c] for c in cuts[:n]]) for n in (2, 3, 4)]


def test_the_gradients_of_slices_add_up_from_zero(run):
    g = special_values("float32")
    counts = np.zeros((3, len(g)), int)
    counts[:, [0, 1, 9, 10, 11]], counts[1:, 2:7], counts[2, 11:13] = 1, 1, [2, 1]
    for got, count in zip(run(_joined_slopes, g), counts, strict=True):
        assert_same(got, np.choose(count, [np.zeros_like(g), g + 0, quietly(np.add, g, g) + 0]))


def _overwritten(x):
    return [sym.set_item(sym.ones_like(x), slice(None), x)]


def test_a_write_of_everything_keeps_special_values(run):
    x = special_values("float32")
    assert_same(*run(_overwritten, x), x)


def _masked_slopes(x):
    masks = x > 0, ~(x > 0)
    return [apply(chain, (apply(cast_like, (mask, x), {}), x), {}) for mask in masks]


@every_float
def test_a_seed_that_is_a_mask_keeps_or_drops_special_values(run, dtype):
    x = special_values(dtype)
    for got, mask in zip(run(_masked_slopes, x), (x > 0, ~(x > 0)), strict=True):
        assert_same(got, np.where(mask, x, 0))


def _remainders(n):
    return [n % 1, n % 64]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_a_remainder_by_a_power_of_two_is_floored(run, dtype):
    limits = np.iinfo(dtype)
    n = np.array([limits.min, limits.min + 1, 0, 65, limits.max], dtype)
    for got, expected in zip(run(_remainders, n), _remainders(n), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_every_simplification_rule_meets_the_special_values():
    applied = set()

    def watched(rule):
        def replace(node):
            better = rule.replace(node)
            applied.update([rule.name] if better is not None else [])
            return better

        return rule._replace(replace=replace)

    x, y = (sym.Variable(name, (31 * 31,), "float32") for name in "xy")
    graph = _temptations(x, y) + _slopes(x) + _moved_halves(sym.cast(x, "float16"))
    graph += _recomputed_slope(x) + _joined_slopes(x) + _overwritten(x)
    graph += _products_of_cotangents(x) + _masked_slopes(x) + _remainders(sym.cast(x, "int64"))
    rewrite(decompose(values_of(graph)), map(watched, simplify.RULES))
    assert applied == {rule.name for rule in simplify.RULES}


_FACTORS = (0.0, -0.0, 2.0, -2.0, inf, nan)


def _slopes(g):
    x = sym.zeros_like(g)
    return [sg.grad(x * factor, x, g) for factor in _FACTORS] + [sg.grad(x * g, x)]


@every_float
def test_constant_slopes_keep_a_zero_gradient_zero(run, dtype):
    g = special_values(dtype)
    expected = [np.where(g == 0, g, quietly(np.multiply, g, factor)) for factor in _FACTORS]
    for got, wanted in zip(run(_slopes, g), [*expected, g], strict=True):
        assert_same(got, wanted)


def _products_of_cotangents(g):
    pairs = [pair for factor in _FACTORS for pair in ((g, factor), (factor, g))]
    return [apply(chain_both, pair, {}) for pair in pairs]


@every_float
def test_a_zero_cotangent_wins_on_either_side(run, dtype):
    g = special_values(dtype)
    pairs = [pair for f in _FACTORS for pair in ((g, g.dtype.type(f)), (g.dtype.type(f), g))]
    for got, (a, b) in zip(run(_products_of_cotangents, g), pairs, strict=True):
        assert_same(got, np.where(b == 0, b, np.where(a == 0, a, quietly(np.multiply, a, b))))


@every_float
def test_powers_and_logarithms_keep_their_domains(run, dtype):
    a, b = combinations(special_values(dtype))
    exponents = (0.5, -0.5, 3, -2, -3, 4)
    logged, undone, *powers = run(
        lambda a, b: [sym.log(a**b), sym.exp(sym.log(a)), *(a**each for each in exponents)], a, b
    )
    for got, expected in [(logged, lambda: np.log(a**b)), (undone, lambda: np.exp(np.log(a)))]:
        for kind in (np.isnan, np.isposinf, np.isneginf):
            np.testing.assert_array_equal(kind(got), kind(quietly(expected)))
    for exponent, got in zip(exponents, powers, strict=True):
        assert_same(got, quietly(np.power, a, np.full_like(a, exponent)), exponent, ulps=2)


def test_no_step_of_a_cast_chain_is_skipped(run):
    x = np.array([0.1, -0.0, 1e-50, 1e50, -2.7, 300.5, 2**24 + 1, nan])
    results = run(lambda x: [sym.cast(sym.cast(x, to), "float64") for to in ALL], x)
    for to, got in zip(ALL, results, strict=True):
        assert_same(got, saturated(x, to).astype(float), to)


# Constants


@every_float
def test_constants_keep_all_their_bits(run, dtype):
    numbers = [0.1, 1 / 3, math.pi, 1 + 2**-52, 1, 0.0, -0.0, 5e-324, 1e-45, 1e300, inf, -inf]
    # Arrays that print alike, or that compare equal, must not be merged.
    arrays = [np.zeros(2000), -np.zeros(2000), np.zeros(2000)]
    arrays[2][1000] = 2**-140
    one = np.ones((), dtype)
    results = run(lambda one: [one * each for each in numbers + arrays], one)
    for got, expected in zip(results, numbers + arrays, strict=True):
        assert_same(got, expected)


def test_wide_integer_constants_and_nan_payloads_survive(run):
    payloads = np.array([0x7FC01234, 0xFFC00001], np.uint32)
    first, second, unsigned, signed = run(
        lambda x, u, i: [
            *(sym.where(x > 0, x, each) for each in payloads.view(np.float32)),
            u + (2**64 - 1),
            i + (2**53 + 1),
        ],
        *(np.zeros((), dtype) for dtype in ("float32", "uint64", "int64")),
    )
    assert [first.view(np.uint32), second.view(np.uint32)] == list(payloads)
    assert (int(unsigned), int(signed)) == (2**64 - 1, 2**53 + 1)


# Reductions


@every_float
@pytest.mark.parametrize("shape", [(5, 37), (300, 1001)], ids=str)
def test_softmax_of_a_recomputed_value_is_never_nan(run, dtype, shape):
    """One rounding's difference between the maximum and its element would overflow `exp`."""
    x, y = (np.random.randn(2, *shape) * 1e12).astype(dtype)
    results = run(lambda x, y: [sym.softmax(x * y * 0.1 + x, axis) for axis in (0, 1)], x, y)
    for axis, got in enumerate(results):
        assert_same(got, special.softmax(x * y * 0.1 + x, axis))


@every_float
def test_nan_spreads_as_in_numpy(run, dtype):
    x = np.random.randn(70, 70).astype(dtype)
    np.fill_diagonal(x[:67], nan)  # in every lane, and in the tail
    x[3, 40], x[68], x[69, 69] = nan, -inf, inf
    calls = list(itertools.product(["max", "min", "argmax", "argmin"], [0, 1, None]))
    results = run(lambda x: [getattr(sym, name)(x, axis) for name, axis in calls], x)
    for (name, axis), got in zip(calls, results, strict=True):
        assert_same(got, getattr(np, name)(x, axis), f"{name} over {axis}")


@every_float
def test_clip_with_special_bounds(run, dtype):
    operands = combinations(special_values(dtype), 3)
    assert_same(run(sym.clip, *operands), np.clip(*operands), signed_zeros=False)


@every_float
def test_rows_of_special_values_match_scipy(run, dtype):
    x = np.array(list(itertools.product([-inf, -1e30, 0, 1, inf, nan], repeat=3)), dtype)
    names = ["softmax", "log_softmax", "logsumexp"]
    results = run(lambda x: [getattr(sym, name)(x, 1) for name in names], x)
    for name, got in zip(names, results, strict=True):
        expected = quietly(getattr(special, name), x, 1)
        assert_same(got, expected, name, ulps=8, signed_zeros=False)


@every_float
def test_signs_of_zero_in_totals(run, dtype):
    x = np.array(list(itertools.product([0.0, -0.0], repeat=3)), dtype)
    names = ["sum", "mean", "prod", "cumsum", "cumprod"]
    results = run(lambda x: [getattr(sym, name)(x, 1) for name in names], x)
    for name, got in zip(names, results, strict=True):
        assert_same(got, getattr(np, name)(x, 1), name)


def test_reductions_of_nothing(run):
    x = np.zeros((3, 0), np.float32)
    names = ["sum", "prod", "mean", "logsumexp"]
    results = run(lambda x: [getattr(sym, name)(x, 1) for name in names] + [x @ x.T], x)
    for got, expected in zip(results, [0, 1, nan, -inf, 0], strict=True):
        assert_same(got, np.full(got.shape, expected))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3_000_001,), None),
        ((2, 1_000_003), 1),
        ((1_000_003, 3), 0),
        ((100_003, 33), 0),
        ((64, 33_153), 0),
        ((3, 200_003, 5), 1),
        ((1001, 3, 1003), (0, 2)),
        ((500_001, 2, 3), (0, 2)),
        ((1501, 1503), None),
    ],
    ids=str,
)
def test_long_sums_are_as_good_as_pairwise_ones(run, shape, axis):
    """A running float32 sum of 0.1 is off by a part in a thousand here, and pairwise by 2 ulps."""
    drawn = np.random.default_rng(0).random(shape, np.float32)
    for x in (drawn, np.full(shape, 0.1, np.float32)):
        total, mean, turned = run(lambda x: [sym.sum(x, axis), sym.mean(x, axis), sym.sum(x.T)], x)
        assert_same(total, x.sum(axis, float), "sum", ulps=16)
        assert_same(mean, x.mean(axis, float), "mean", ulps=16)
        assert_same(turned, x.sum(dtype=float), "transposed sum", ulps=16)


def test_layer_norm_does_not_cancel_under_a_large_mean(run):
    x = (np.random.randn(3, 1000) + 1e4).astype(np.float32)
    got = run(lambda x: sym.layer_norm(x, np.ones(1000), np.zeros(1000)), x)
    wide = x.astype(float)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(got, expected, atol=2 * np.spacing(np.float32(1e4)))


# Integers


@every_integer
def test_integer_edges_follow_numpy(run, dtype):
    a, b = combinations(integer_edges(dtype))
    binary = ["add", "subtract", "multiply", "floor_divide", "mod", "left_shift", "right_shift"]
    binary += ["maximum", "minimum", "less", "less_equal"]
    unary = ["negative", "abs", "sign", "square", "invert"]
    # A constant operand takes other paths, in our simplifier and in LLVM's.
    constants = [np.dtype(dtype).type(c) for c in {0, 1, 7, a.min(), a.max(), ~a.dtype.type(0)}]

    def everything(m, a, b):
        results = {name: getattr(m, name)(a, b) for name in binary}
        results |= {name: getattr(m, name)(a) for name in unary}
        for name, c in itertools.product(binary[3:7], constants):
            results[f"{name} by {c}"] = getattr(m, name)(a, c)
        return results

    results = run(lambda a, b: list(everything(sym, a, b).values()), a, b)
    for (name, expected), got in zip(quietly(everything, np, a, b).items(), results, strict=True):
        np.testing.assert_array_equal(got, expected, name, strict=True)


@every_integer
def test_integer_powers_wrap_and_truncate(run, dtype):
    def power(base, exponent):
        return 0 if exponent < 0 and abs(base) != 1 else pow(base, abs(exponent), 2**64)

    a, b = combinations(integer_edges(dtype))
    expected = np.array(list(map(power, a.tolist(), b.tolist())), np.uint64).astype(dtype)
    assert_same(run(sym.power, a, b), expected)


@every_integer
def test_integers_are_compared_with_any_number_exactly(run, dtype):
    x = integer_edges(dtype)
    low, high = int(x[0]), int(x[-1])
    numbers = [low, -1, high, -(2**63), 2**64 - 1, 2**70, -(2**70)]
    numbers += [low - 1, high + 1, 2**63] if x.itemsize < 8 else []
    calls = list(itertools.product(["less", "greater_equal", "equal"], numbers))
    results = run(lambda x: [getattr(sym, name)(x, number) for name, number in calls], x)
    for (name, number), got in zip(calls, results, strict=True):
        assert_same(got, getattr(np, name)(x, number), f"{name} {number}")


def saturated(x, dtype):
    if x.dtype.kind != "f" or dtype not in INTEGERS:
        return quietly(x.astype, dtype)
    info = np.iinfo(dtype)
    held = [0 if math.isnan(v) else min(max(v, info.min), info.max) for v in x.tolist()]
    return np.array(list(map(int, held)), dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS])
def test_casts_saturate_from_floats_and_wrap_from_integers(run, dtype):
    if dtype in FLOATS:
        ends = np.concatenate([integer_edges(each).astype(dtype) for each in INTEGERS])
        x = np.concatenate(
            [special_values(dtype), ends, *np.nextafter(ends, [[-inf], [inf]], dtype=dtype)]
        )
    else:
        x = integer_edges(dtype)
    results = run(lambda v: [sym.cast(each, to) for to in ALL for each in (v, x)], x)
    for to, got in zip(np.repeat(ALL, 2), results, strict=True):
        assert_same(got, saturated(x, to), to)


@pytest.mark.parametrize("label", [3, -2, -4, 2**40, -(2**63), 0.5, nan, inf, 2**64 - 1])
def test_a_bad_label_raises(run, label):
    labels = np.array([label])
    with pytest.raises(IndexError, match="out of range for length 3"):
        run(sym.softmax_cross_entropy, np.zeros((1, 3), np.float32), labels)


_WORDS, _SAMPLES = np.ones((200, 200), np.float32), np.zeros((2, 1), int)
LABELLED = {
    "softmax": sym.softmax_cross_entropy,
    "negative sampling": lambda x, t, **k: sym.negative_sampling_loss(x, t, _WORDS, _SAMPLES, **k),
    "black out": lambda x, t: sym.black_out_loss(x, t, _WORDS, _SAMPLES),
    "samples": lambda x, t: sym.black_out_loss(x, np.zeros(2, int), _WORDS, t[:, None]),
}


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32"])
@pytest.mark.parametrize("loss", LABELLED.values(), ids=LABELLED)
def test_a_negative_label_does_not_count_from_the_end(run, loss, dtype):
    x, labels = np.zeros((2, 200), np.float32), np.array([3, -100], dtype)
    with pytest.raises(IndexError, match="ignore_index"):
        run(loss, x, labels)
    with pytest.raises(IndexError, match="ignore_index"):
        loss(sg.Tensor(x), sg.Tensor(labels))


def test_a_negative_label_can_be_ignored(run):
    x, labels = np.zeros((2, 200), np.float32), np.array([3, -100])
    losses = [LABELLED["softmax"], LABELLED["negative sampling"]]
    found = run(lambda x, t: [loss(x, t, ignore_index=-100) for loss in losses], x, labels)
    np.testing.assert_allclose(found, np.log([200, 4]), rtol=1e-6)


# Gradients


def derivatives(function, order=2):
    """Makes the first derivatives of `sum(function(x))` by `x`, each the gradient of the last."""

    def build(x):
        found = [function(x)]
        for _ in range(order):
            found.append(sg.grad(found[-1], x, allow_unused=True))
        return found[1:]

    return build


def _logistic_slope(x):
    return special.expit(x) * special.expit(-x)


_FAR = np.array([-inf, -1e30, -1e3, 1e3, 1e30, inf])
_SATURATED = np.array([-40.0, -20, -10, 10, 20, 40])
_STEP, _FLAT = [0, 0, 0, 1, 1, 1], [0] * 6

# name: (function, points, first derivatives, second derivatives)
HARD_POINTS = {
    "x ** 0": (lambda x: x**0, [0, -2], [0, 0], [0, 0]),
    "x ** 1": (lambda x: x**1, [0, -2], [1, 1], [0, 0]),
    "x ** 2": (lambda x: x**2, [0, -2], [0, -4], [2, 2]),
    "x ** 3": (lambda x: x**3, [0, -2], [0, 12], [0, -12]),
    "x ** 2.5": (lambda x: x**2.5, [0, 4], [0, 20], [0, 7.5]),
    "x ** array": (lambda x: x ** np.arange(4.0), [0] * 4, [0, 1, 0, 0], [0, 0, 2, 0]),
    "x ** uint8": (lambda x: x ** np.arange(3, dtype="uint8"), [0] * 3, [0, 1, 0], [0, 0, 2]),
    "0 ** x": (lambda x: 0.0**x, [0.5, 2], [0, 0], [0, 0]),
    "1 / x": (lambda x: 2.0**-100 / x, [2.0**-70], [-(2.0**40)], [2.0**111]),
    "big / x": (lambda x: 2.0**100 / x, [2.0**70], [-(2.0**-40)], [2.0**-109]),
    "prod, one zero": (sym.prod, [2, 0, 3], [0, 6, 0], [3, 5, 2]),
    "prod, two zeros": (sym.prod, [0, 5, 0], [0, 0, 0], [5, 0, 5]),
    "cumprod": (sym.cumprod, [2, 0, 3], [1, 8, 0], [4, 6, 2]),
    "sigmoid": (
        sym.sigmoid,
        _SATURATED,
        _logistic_slope(_SATURATED),
        _logistic_slope(_SATURATED) * -np.tanh(_SATURATED / 2),
    ),
    "tanh": (
        sym.tanh,
        _SATURATED,
        np.cosh(_SATURATED) ** -2,
        -2 * np.tanh(_SATURATED) * np.cosh(_SATURATED) ** -2,
    ),
    "softplus": (sym.softplus, _SATURATED, special.expit(_SATURATED), _logistic_slope(_SATURATED)),
    "softplus at 0": (sym.softplus, [0], [0.5], [0.25]),
    "sigmoid at 0": (sym.sigmoid, [0], [0.25], [0]),
    "softsign at 0": (sym.softsign, [0], [1], [0]),
    "expm1": (sym.expm1, [-40], [math.exp(-40)], [math.exp(-40)]),
    **{f"far {n}": (getattr(sym, n), _FAR, _FLAT, _FLAT) for n in ["sigmoid", "tanh", "erf"]},
    **{
        f"far {n}": (getattr(sym, n), _FAR, _STEP, _FLAT)
        for n in ["softplus", "silu", "gelu", "elu"]
    },
    "far gelu, approximate": (lambda x: sym.gelu(x, True), _FAR, _STEP, _FLAT),
    "far log_sigmoid": (sym.log_sigmoid, _FAR, _STEP[::-1], _FLAT),
    "logsumexp, masked": (sym.logsumexp, [-inf, 1e4, 1e4], [0, 0.5, 0.5], [0, 0, 0]),
    "softmax, masked": (lambda x: sym.softmax(x)[1], [-inf, 9, 9], [0, 0.25, -0.25], [0, 0, 0]),
    "log_softmax, masked": (lambda x: sym.log_softmax(x)[1], [-inf, 9, 9], [0, 0.5, -0.5], [0] * 3),
    "cross entropy, masked": (
        lambda x: sym.softmax_cross_entropy(x, 1, axis=0),
        [-inf, -1e4, 1e4],
        [0, -1, 1],
        [0, 0, 0],
    ),
    # The slopes that kinks are given.
    "abs": (sym.abs, [0, -0.0], [0, 0], [0, 0]),
    "relu": (sym.relu, [0], [0], [0]),
    "elu": (lambda x: sym.elu(x, 3), [0], [1], [0]),
    "hard_sigmoid": (lambda x: sym.hard_sigmoid(x, 0.25), [-2, 0, 2], [0, 0.25, 0], [0, 0, 0]),
    "clip": (lambda x: sym.clip(x, -1, 1), [-2, -1, 1, 2], [0, 1, 1, 0], [0] * 4),
    "maximum": (lambda x: sym.maximum(x, 1), [0, 1, 2], [0, 0.5, 1], [0] * 3),
    "minimum": (lambda x: sym.minimum(1, x), [0, 1, 2], [1, 0.5, 0], [0] * 3),
    "max": (sym.max, [3, 1, 3], [0.5, 0, 0.5], [0] * 3),
    "min of infinities": (sym.min, [inf, inf], [0.5, 0.5], [0, 0]),
    "through an integer": (lambda x: x * sym.cast(x, "int32"), [2.5], [2], [0]),
    "through a mask": (lambda x: x * (x > 0), [-1, 1], [0, 1], [0, 0]),
}


@every_float
def test_gradients_at_hard_points(run, dtype):
    functions, points, *_ = zip(*HARD_POINTS.values(), strict=True)
    results = run(
        lambda *xs: [d for f, x in zip(functions, xs, strict=True) for d in derivatives(f)(x)],
        *(np.array(each, dtype) for each in points),
    )
    pairs = zip(HARD_POINTS.items(), results[::2], results[1::2], strict=True)
    for (name, (_, _, slope, curvature)), first, second in pairs:
        assert_same(first, slope, f"{name}'", ulps=8, signed_zeros=False)
        assert_same(second, curvature, f"{name}''", ulps=16, signed_zeros=False)


def _unselected_branches():
    """Every elementwise operator of the table, and some that are not, as functions of one input."""
    branches = {
        case.name: lambda x, case=case, count=count: case.build([x] * count)
        for count, cases in _elementwise_cases().items()
        for case in cases
        if case.op.differentiable
    }
    return branches | {
        "x * log(x)": lambda x: x * sym.log(x),
        "sqrt(log(x)) / x": lambda x: sym.sqrt(sym.log(x)) / x,
        "exp(1 / x) ** 2": lambda x: sym.exp(1 / x) ** 2,
        "x * inf": lambda x: x * inf,
        "x / 0": lambda x: x / 0,
        "clip": lambda x: sym.clip(sym.log(x), -x, x),
        "gelu, approximate": lambda x: sym.gelu(x, approximate=True),
        "cast": lambda x: sym.cast(sym.log(sym.cast(x, "float64")), "float32"),
    }


@pytest.mark.parametrize("cut", ["where", "block_grad"])
def test_what_is_cut_off_adds_exactly_zero(run, cut):
    branches = _unselected_branches()

    def build(x, never):
        def beside(branch):
            if cut == "where":
                return lambda x: sym.where(never, branch(x), 3 * x)
            return lambda x: sym.block_grad(branch(x)) + 3 * x

        return [d for branch in branches.values() for d in derivatives(beside(branch))(x)]

    x = special_values("float32")
    results = run(build, x, np.zeros(x.shape, bool))
    for name, first, second in zip(branches, results[::2], results[1::2], strict=True):
        assert_same(first, np.full(x.shape, 3), f"{name}'")
        assert_same(second, np.zeros(x.shape), f"{name}''", signed_zeros=False)


def test_rows_that_are_not_selected_add_exactly_zero(run):
    x = np.array([[nan, 1, 2], [-inf, -inf, -inf], [inf, 0, 0], [1, 1, 1]], np.float32)
    rows = {
        **{name: getattr(sym, name) for name in ["softmax", "log_softmax", "cumprod"]},
        **{name: getattr(sym, name) for name in ["logsumexp", "max", "prod", "mean"]},
        "layer_norm": lambda x, axis: sym.layer_norm(x, np.ones(3), np.ones(3), epsilon=0),
        "ignored labels": lambda x, axis: sym.softmax_cross_entropy(x, np.full(4, -1)),
    }

    def build(x, never):
        functions = [lambda x, f=f: sym.where(never, f(x, axis=1), 0) for f in rows.values()]
        return [d for function in functions for d in derivatives(function)(x)]

    for name, got in zip(np.repeat(list(rows), 2), run(build, x, np.array(False)), strict=True):
        assert_same(got, np.zeros(x.shape), name, signed_zeros=False)


# Memory and threads


def test_results_alias_nothing_and_arguments_are_never_written(target):
    x, w = sym.Variable("x", (4, 6), "float32"), sym.Variable("w", init=np.ones((4, 6), "float32"))
    fixed, doubled = sym.constant(np.ones(3)), 2 * x
    views = [x, x, +x, x * 1, x.reshape(24), x.T.T, x[1], sym.cast(x, "float32"), sym.block_grad(x)]
    outputs = [*views, w, w.reshape(24), fixed, fixed, doubled, doubled, doubled[1:], w + x]
    function = sg.compile(outputs, updates={w: w + x}, target=target)
    argument = np.arange(24, dtype=np.float32).reshape(4, 6)
    original = argument.copy()

    first = function(x=argument)
    kept = [each.copy() for each in first]
    second = function(x=argument)
    for a, b in itertools.combinations([argument, function.params["w"], *first, *second], 2):
        assert not np.shares_memory(a, b)
    np.testing.assert_equal(first, kept)
    for result in first + second:
        result[...] = -1
    np.testing.assert_array_equal(argument, original)
    np.testing.assert_array_equal(function.params["w"], 1 + 2 * original)
    np.testing.assert_array_equal(function(x=argument)[outputs.index(fixed)], np.ones(3))


def test_a_parameter_keeps_no_hold_on_an_argument(target):
    x, w = sym.Variable("x", (5,), "float64"), sym.Variable("w", init=np.zeros(5))
    function = sg.compile(w + 1, updates={w: x}, target=target)
    argument, stand_in = np.ones(5), np.full(5, 7.0)
    function(x=argument)
    argument[:] = 2
    np.testing.assert_array_equal(function.params["w"], np.ones(5))
    function(x=argument, w=stand_in)
    np.testing.assert_array_equal(stand_in, np.full(5, 7.0))


def test_same_bits_at_any_thread_count(monkeypatch):
    shapes = {"x": (1031, 257), "w": (129, 257), "long": (2_000_003,)}
    arrays = {name: np.random.randn(*shape).astype(np.float32) for name, shape in shapes.items()}
    x, w, long = (sym.Variable(name, shape, "float32") for name, shape in shapes.items())
    hidden = sym.layer_norm(sym.gelu(sym.dense(x, w, use_bias=False)))
    loss = sym.softmax_cross_entropy(hidden, np.arange(1031) % 129)
    outputs = [loss, *sg.grad(loss, loss.list_input_variables())]
    outputs += [sym.sum(long), long @ long, sym.logsumexp(long), sym.sum(x, 0), sym.cumsum(x, 0)]

    def bits(threads):
        monkeypatch.setenv("SYMGRAD_NUM_THREADS", str(threads))
        function = sg.compile(outputs, target="llvm")
        return [each.tobytes() for _ in range(3) for each in function(**arrays)]

    alone = bits(1)
    for threads in (2, 3, 8):
        assert bits(threads) == alone

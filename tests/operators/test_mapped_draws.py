"""Draws under `vmap`, and with tensors as parameters. The seeds are fixed."""

import numpy as np
import pytest
from scipy import special, stats

import symgrad as sg
from symgrad import sym
from symgrad.ir.ops.gamma_quantiles import gamma_quantile_slope
from symgrad.symbol import apply
from tests.gpus import GPU
from tests.operators.test_random import assert_follows, assert_frequencies, assert_independent

_COUNT = 4000
_UNIFORM = stats.uniform()


def uniform():
    return sym.rand_uniform(dtype="float64")


def rows(*shape):
    return sym.zeros(shape, "float64")


def interpreted(outputs, **inputs):
    return sg.compile(outputs, target="numpy")(**inputs)


@pytest.fixture(autouse=True)
def _seeded():
    sg.seed(1)


def test_examples_calls_and_nodes_are_independent():
    f = sg.compile(sg.vmap(lambda _: [uniform(), uniform()])(rows(_COUNT)), target="numpy")
    (first, second), (again, _) = f(), f()
    assert_follows(first, _UNIFORM)
    assert_independent(first[::2], first[1::2])
    assert_independent(first, second)
    assert_independent(first, again)
    assert not np.isin(again, first).any()


def test_a_draw_made_outside_is_shared():
    noise = uniform()
    assert len(set(interpreted(sg.vmap(lambda x: x + noise)(rows(5))))) == 1


def _in_scan(x):
    return sym.scan(lambda *_: (None, uniform()), None, length=3)[1]


def _in_cond(x):
    return sym.cond(uniform() < 0.5, uniform, lambda: 1 - uniform())


def _in_while(x):
    """Rejection sampling, so the examples stop at different times."""
    return sym.while_loop(lambda u: u >= 0.25, lambda _: uniform(), x + 1) * 4


def _in_vmap(x):
    return sg.vmap(lambda _: uniform())(rows(3))


def _in_vmap_in_scan(x):
    return sym.scan(lambda *_: (None, _in_vmap(x)), None, length=2)[1]


def _in_checkpoint(x):
    return sg.checkpoint(lambda: x + uniform())()


_NESTED = [_in_scan, _in_cond, _in_while, _in_vmap, _in_vmap_in_scan, _in_checkpoint]


@pytest.mark.parametrize("example", _NESTED)
def test_no_nesting_repeats_a_draw(example):
    f = sg.compile(sg.vmap(example)(rows(_COUNT)), target="numpy")
    drawn = np.stack([f(), f()])
    assert len(np.unique(drawn)) == drawn.size
    assert_follows(drawn, _UNIFORM)
    assert_independent(*drawn)


@pytest.mark.parametrize("target", ["llvm", pytest.param(GPU, marks=pytest.mark.exhaustive)])
def test_every_target_draws_alike_at_any_batch_length(target):
    x = sym.Variable("x", "batch", "float64")
    drawn = sg.vmap(lambda x: [_in_while(x), _in_vmap_in_scan(x)])(x)
    f = sg.compile(drawn, target=target)
    reference = sg.compile(drawn, params=dict(f.params), target="numpy")
    for length in 5, 19, 0:
        np.testing.assert_equal(f(x=np.zeros(length)), reference(x=np.zeros(length)))


def test_gradients_see_the_draws_of_the_forward_pass():
    x = sym.Variable("x", (6, 50), "float64")

    def example(row):
        kept, _ = sym.scan(lambda v, _: (sym.dropout(v, 0.25, True), None), row, length=2)
        return kept, sg.grad(kept, row)

    kept, inside = sg.vmap(example)(x)
    kept, *gradients = interpreted([kept, inside, sg.grad(kept, x)], x=np.ones(x.shape))
    assert len(np.unique(kept, axis=0)) == 6
    np.testing.assert_allclose(gradients, [kept, kept])


def test_on_tensors():
    mu, sigma = (sg.Tensor(np.full(50, value), need_grad=True) for value in (1.0, 2.0))
    drawn = sg.vmap(sym.randn)(mu, sigma)
    assert len(set(drawn.data)) == 50
    sym.sum(drawn).backward()
    np.testing.assert_allclose([mu.grad, sigma.grad], [np.ones(50), (drawn.data - 1) / 2])
    assert sym.rand_binomial(3, sigma / 2).data.tolist() == [3] * 50


def test_other_state_is_refused_at_any_depth():
    counter = sym.Variable("counter", 2, "uint64", init=0, trainable=False)

    def counting(*_):
        return None, sym.assign(counter, counter + sym.randint(0, 9, dtype="uint64"))

    for example in lambda x: counting()[1], lambda x: sym.scan(counting, None, length=2)[1]:
        with pytest.raises(sg.GraphError, match="cannot change state"):
            sg.vmap(example)(rows(3))


def test_a_saved_function_continues_its_draws(tmp_path):
    x = sym.Variable("x", 3, "float64")
    drawn = sg.vmap(lambda x: sym.rand_gamma(x) + sym.rand_binomial(5, 1 / x))(x)
    f = sg.compile(drawn, target="numpy")
    sg.save(tmp_path / "f", f)
    np.testing.assert_equal(sg.load(tmp_path / "f", target="numpy")(x=[1, 2, 3]), f(x=[1, 2, 3]))


@pytest.mark.parametrize("name", ["randn", "rand_uniform", "randint", "rand_gamma"])
def test_a_seed_draws_the_same_for_tensors_as_for_numbers(name):
    draw, first = getattr(sym, name), sym.constant(2, "int32" if name == "randint" else "float32")
    np.testing.assert_equal(*interpreted([draw(x, 7, 100, seed=3) for x in (2, first)]))


def test_each_element_follows_its_own_parameters():
    k, n, p = [0.05, 0.99, 1, 30], [1, 60, 70, 3000, 2**32], [0.3, 0.5, 0.5, 0.9, 7e-9]
    gammas = sym.rand_gamma(np.array(k), 2, (_COUNT, 4), dtype="float64")
    counts = sym.rand_binomial(n, p, (_COUNT, 5), dtype="int64")
    wide = sym.randint([-3, -(2**62)], [4, 3 * 2**61], (_COUNT, 2))
    coins = sym.rand_binomial(1, [0.2, 0.9], (_COUNT, 2))
    gammas, counts, wide, coins = (x.T for x in interpreted([gammas, counts, wide, coins]))
    for values, shape in zip(gammas, k, strict=True):
        assert_follows(values, stats.gamma(shape, scale=2))
    for values, binomial in zip(counts, map(stats.binom, n, p), strict=True):
        edges = np.unique(binomial.ppf(np.linspace(0.01, 0.99, 20)))
        chances = np.diff(binomial.cdf(edges), prepend=0, append=1)
        assert_frequencies(np.searchsorted(edges, values), chances)
    assert_frequencies(wide[0] + 3, np.ones(7))
    assert_frequencies((wide[1] >> 61) + 2, np.ones(5))
    assert_frequencies(2 * coins[0] + coins[1], np.outer([0.8, 0.2], [0.1, 0.9]).ravel())


def test_a_gamma_draws_slope_over_all_shapes_and_both_tails():
    k, chances = np.geomspace(0.05, 1e4, 25)[:, None], np.array([1e-9, 0.01, 0.4, 0.6, 0.99])
    for inverse in special.gammaincinv, special.gammainccinv:
        steps = [inverse(k * (1 + step * 1e-5), chances) for step in (-2, -1, 1, 2)]
        expected = np.tensordot([1, -8, 8, -1], steps, 1) / (12e-5 * k)
        x = sym.constant(inverse(k, chances), "float64")
        found = interpreted(apply(gamma_quantile_slope, (x, k), {}))
        np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_a_gamma_draw_has_the_derivatives_of_its_quantile():
    k, at = sym.Variable("k", 30, "float64"), np.geomspace(0.3, 30, 30)
    drawn = sym.rand_gamma(k, 2)
    first = sg.grad(drawn, k)
    drawn, first, second = interpreted([drawn, first, sg.grad(first, k)], k=at)
    chances, step = special.gammainc(at, drawn / 2), 1e-4 * at
    behind, ahead = (2 * special.gammaincinv(at + sign * step, chances) for sign in (-1, 1))
    np.testing.assert_allclose(first, (ahead - behind) / (2 * step), 1e-5)
    np.testing.assert_allclose(second, (ahead - 2 * drawn + behind) / step**2, 1e-4, 1e-6)


def test_a_gamma_draw_that_underflows_has_a_gradient_of_zero():
    k = sym.Variable("k", 20, "float32")
    drawn = sym.rand_gamma(k)
    assert not np.any(interpreted([drawn, sg.grad(drawn, k)], k=np.full(20, 1e-7)))


def test_a_bad_parameter_spoils_only_its_own_continuous_draw():
    x = sym.Variable("x", 3, "float64")
    for drawn in sym.randn(sigma=x), sym.rand_uniform(high=x), sym.rand_gamma(x):
        masked = sym.where(sym.isnan(drawn), 0, drawn)
        values, gradient = interpreted([drawn, sg.grad(masked, x)], x=[2, -1, np.nan])
        assert np.isnan(values).tolist() == [False, True, True]
        assert gradient[0] != 0 and gradient[1:].tolist() == [0, 0]


def test_a_bad_parameter_of_a_count_fails_the_call():
    for drawn, message in [
        (sym.randint([0, 3], 3), "low must be below high"),
        (sym.randint([-1], 3, dtype="uint8"), "low does not fit uint8"),
        (sym.randint(0, [257], dtype="uint8"), "high does not fit uint8"),
        (sym.rand_binomial([2.5]), "n must be a whole number"),
        (sym.rand_binomial([256], dtype="uint8"), "from 0 to 255"),
        (sym.rand_binomial(3, [np.nan]), "p must lie between 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            interpreted(drawn)

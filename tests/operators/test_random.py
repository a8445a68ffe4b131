"""What random operators draw. Seeds are fixed, so no test here passes or fails by chance."""

import numpy as np
import pytest
from scipy import stats

import symgrad as sg
from symgrad import sym
from symgrad.ir.streams import StreamStart

_COUNT = 100_000
_UNLIKELY = 1e-3


def drawn(symbol, **inputs):
    return sg.compile(symbol)(**inputs)


def assert_follows(values, distribution):
    assert stats.kstest(np.ravel(values), distribution.cdf).pvalue > _UNLIKELY


def assert_frequencies(values, chances):
    """`values` are positions in `chances`."""
    counts = np.bincount(np.ravel(values).astype(int), minlength=len(chances))
    expected = np.divide(chances, np.sum(chances)) * counts.sum()
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > _UNLIKELY


def assert_independent(first, second):
    """For numbers that are uniform from 0 to 1."""
    assert_frequencies(np.floor(first * 8) * 8 + np.floor(second * 8), np.ones(64))


@pytest.mark.parametrize("target", ["llvm", "numpy"])
def test_the_bits_are_those_published_for_splitmix64(target):
    gamma = 0x9E3779B97F4A7C15
    counter = 1234567 * pow(gamma, -1, 2**64) % 2**64 + 1
    words = sym.randint(0, 2**64, shape=2, dtype="uint64", name="r")
    f = sg.compile(words, params={"r_stream": np.array([gamma, counter], "uint64")}, target=target)
    assert [*f(), *f()] == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
        4593380528125082431,
    ]


def test_every_key_is_odd_and_irregular():
    for seed in range(500):
        key = int(StreamStart(seed)((2,))[0])
        assert key % 2 == 1 and (key ^ key >> 1).bit_count() >= 24


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous_distributions(dtype):
    options = {"shape": _COUNT, "dtype": dtype}
    pairs = {
        sym.rand_uniform(-2, 3, **options): stats.uniform(-2, 5),
        sym.randn(1, 2, **options): stats.norm(1, 2),
        sym.rand_gamma(0.2, 3, **options): stats.gamma(0.2, scale=3),
        sym.rand_gamma(1, 1, **options): stats.expon(),
        sym.rand_gamma(1e6, 2, **options): stats.gamma(1e6, scale=2),
    }
    for values, distribution in zip(drawn(list(pairs)), pairs.values(), strict=True):
        assert_follows(values, distribution)


@pytest.mark.parametrize(("n", "p"), [(1, 0.3), (400, 0.5), (405, 0.5), (3000, 0.9), (2**32, 0.3)])
def test_binomial(n, p):
    values = drawn(sym.rand_binomial(n, p, _COUNT, dtype="int64"))
    edges = np.unique(stats.binom.ppf(np.linspace(0.001, 0.999, 60), n, p))
    chances = np.diff(stats.binom.cdf(edges, n, p), prepend=0, append=1)
    assert_frequencies(np.searchsorted(edges, values), chances)


def test_integers_are_even_over_narrow_and_wide_ranges():
    wide = sym.randint(0, 3 * 2**62, _COUNT, dtype="uint64")
    narrow, wide = drawn([sym.randint(-3, 4, _COUNT), wide])
    assert_frequencies(narrow + 3, np.ones(7))
    assert_frequencies(wide >> 60, np.ones(12))
    assert_frequencies(wide % 3, np.ones(3))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_rounding_never_reaches_high(dtype):
    values = drawn(sym.rand_uniform(64 - 2**-14, 64, 1000, dtype=dtype))
    assert 63.5 < values.astype(float).max() < 64


def test_nodes_calls_trips_and_neighbours_are_independent():
    _, trips = sym.scan(lambda *_: (None, sym.rand_uniform(shape=_COUNT)), None, length=2)
    f = sg.compile([sym.rand_uniform(shape=_COUNT), sym.rand_uniform(shape=_COUNT), trips])
    (first, second, trips), (again, _, trips_again) = f(), f()
    assert_independent(first, second)
    assert_independent(first, again)
    assert_independent(first[::2], first[1::2])
    assert_independent(*trips)
    assert_independent(trips[0], trips_again[0])


def test_small_calls_add_up_to_one_large_one():
    small = sg.compile(sym.rand_uniform(seed=7))
    whole = drawn(sym.rand_uniform(shape=50, seed=7))
    np.testing.assert_array_equal([small() for _ in whole], whole)


def test_draws_are_the_same_on_every_target_and_thread_count(monkeypatch):
    shape = (301, 1001)
    ones = sym.ones(shape)
    exact = [sym.rand_uniform(shape=shape, seed=1), sym.dropout(ones, 0.3, True, seed=2)]
    outputs = [*exact, sym.randint(0, 1000, shape, seed=3), sym.randn(shape=shape, seed=4)]

    def second_draw(target):
        f = sg.compile(outputs, target=target)
        return (f(), f())[1]

    results = []
    for threads in "128":
        monkeypatch.setenv("SYMGRAD_NUM_THREADS", threads)
        results.append(second_draw("llvm"))
        np.testing.assert_equal(results[-1], results[0])
    *expected, normal = second_draw("numpy")
    np.testing.assert_equal(results[0][:-1], expected)
    np.testing.assert_allclose(results[0][-1], normal, atol=1e-5)


def test_the_global_seed_repeats_weights_and_draws_but_leaves_other_seeds_alone():
    def run(seed):
        sg.seed(seed)
        outputs = [sym.dense(np.ones((1, 3), "float32"), units=2), sym.randn(), sym.randn(seed=0)]
        return sg.compile(outputs, target="numpy")()

    np.testing.assert_equal(run(2**70), run(2**70))
    assert [np.array_equal(*pair) for pair in zip(run(1), run(2), strict=True)] == [0, 0, 1]
    with pytest.raises(sg.InputError, match="must not be negative"):
        sg.seed(-1)


def test_a_snapshot_of_the_parameters_resumes_the_stream():
    noise = sym.randn(shape=5)
    f = sg.compile(noise)
    f()
    resumed = sg.compile(noise, params=dict(f.params))
    np.testing.assert_array_equal(resumed(), f())


def test_a_shape_may_name_a_length():
    x = sym.Variable("x", ("batch", 3), "float32")
    f = sg.compile([x, sym.randn(shape=("batch", 2))], target="numpy")
    assert [f(x=np.zeros((n, 3)))[1].shape for n in (4, 6)] == [(4, 2), (6, 2)]


def test_dropout():
    x = sym.Variable("x", _COUNT, "float32")
    kept = drawn(sym.dropout(x, 0.25, training=True), x=np.full(_COUNT, np.inf))
    assert set(kept) == {0, np.inf}
    assert_frequencies(kept > 0, [0.25, 0.75])
    assert sym.dropout(x).list_input_names() == ["x"]


@pytest.mark.parametrize("scale", [1e-300, 1e307])
def test_choice_follows_the_weights_at_any_scale(scale):
    weights = np.array([0, 3, 1, 0, 0, 7, 2, 5, 1, 9, 0.0])
    picks = drawn(sym.random_choice(np.arange(11), weights * scale, _COUNT))
    assert_frequencies(picks, weights)


def test_choice_without_replacement_follows_the_weights_that_are_left():
    weights = np.array([1, 0, 2, 5.0])
    rows = [sym.broadcast_to(each, (_COUNT, 4)) for each in (np.arange(4), weights)]
    first, second = drawn(sym.random_choice(*rows, shape=2, replace=False)).T
    chances = np.outer(weights / (8 - weights), weights) * (1 - np.eye(4))
    assert_frequencies(first * 4 + second, chances.ravel())


@pytest.mark.parametrize("target", ["llvm", "numpy"])
def test_bad_weights_fail_the_call_and_leave_the_stream_alone(target):
    weights = sym.Variable("w", 3, "float32")
    picks = sym.random_choice(np.arange(3), weights, shape=2, replace=False)
    f = sg.compile(picks, [weights], target=target)
    before = dict(f.params)
    for bad in [0, 0, 0], [1, -1, 1], [1, np.nan, 1], [1, np.inf, 1]:
        with pytest.raises(ValueError, match="weights must be finite"):
            f(bad)
    with pytest.raises(ValueError, match="fewer than 2 weights"):
        f([0, 1, 0])
    np.testing.assert_equal(dict(f.params), before)
    assert sorted(f([1, 0, 1])) == [0, 2]


def test_every_crop_flip_and_shift_is_as_likely():
    grids = sym.broadcast_to(np.arange(25).reshape(5, 5), (10_000, 5, 5))
    changes = [sym.random_crop(grids, (3, 4)), sym.random_flip(grids, (1, 2))]
    crops, flips, shifts = drawn([*changes, sym.random_shift(grids, (1, 2))])
    assert_frequencies(crops[:, 0, 0], np.isin(range(25), [0, 1, 5, 6, 10, 11]))
    assert_frequencies(flips[:, 0, 0], np.isin(range(25), [0, 4, 20, 24]))
    assert_frequencies(shifts[:, 2, 2], np.isin(range(25), range(5, 20)))


class TestImageAugmentation:
    """Each pixel of a 9 by 9 image holds its own offset from the middle, down and across."""

    IMAGE = np.indices((9, 9)) - 4.0

    def augmented(self, image=IMAGE, **options):
        images = sym.broadcast_to(sym.constant(image, "float64"), (1000, *image.shape))
        return sg.compile(sym.image_augmentation(images, **options), target="numpy")()

    def steps(self, **options):
        """How far down and across the source moves for one pixel down, and for one across."""
        out = self.augmented(shape=(3, 3), **options)
        inside = out[abs(out).max((1, 2, 3)) < 4]
        return (inside[..., 2, 1] - inside[..., 1, 1]).T, (inside[..., 1, 2] - inside[..., 1, 1]).T

    def test_zoom_and_aspect_ratio(self):
        (down, _), (_, across) = self.steps(min_scale=1.5, max_scale=3, aspect_ratio=1.2)
        assert_follows((down * across) ** -0.5, stats.loguniform(1.5, 3))
        assert_follows(down / across, stats.loguniform(1 / 1.2, 1.2))

    def test_rotation(self):
        out = self.augmented(angle=0.7)
        np.testing.assert_allclose(np.hypot(*out[..., 3, 6].T), np.hypot(1, 2))
        assert_follows(np.arctan2(*out[..., 4, 6].T), stats.uniform(-0.7, 1.4))

    def test_distortion(self):
        bulge, radius_squared = self.augmented(distortion=0.3)[:, 1, 4, 5], 4.5**-2
        strength = (1 - bulge) / (bulge - radius_squared)
        assert_follows(np.log1p(strength), stats.uniform(-0.3, 0.6))

    def test_flips(self):
        down, across = self.augmented(flip_lr=True, flip_ud=True)[..., 0, 0].T > 0
        assert_frequencies(2 * down + across, np.ones(4))
        assert set(self.augmented(flip_lr=True)[:, 0, 0, 0]) == {-4}

    @pytest.mark.parametrize("each", [False, True])
    def test_brightness_and_contrast(self, each):
        options = {"brightness_each": each, "contrast_each": not each, "contrast_center": 5}
        out = self.augmented(np.array([[[5.0, 6]]] * 2), brightness=2, contrast=3, **options)
        factor = out[..., 0, 1] - out[..., 0, 0]
        shift = (out[..., 0, 0] - 5) / factor
        assert_follows(factor[:, 0], stats.loguniform(1 / 3, 3))
        assert_follows(shift[:, 0], stats.uniform(-2, 4))
        assert (np.allclose(*factor.T), np.allclose(*shift.T)) == (each, not each)

    def test_noise(self):
        out = self.augmented(np.zeros((1, 20, 20)), noise=3)
        assert_follows(out.std((1, 2, 3)), stats.uniform(0, 3))

    def test_every_option_at_once_compiles_to_the_same(self):
        amounts = ["max_scale", "angle", "aspect_ratio", "distortion", "brightness", "contrast"]
        options = dict.fromkeys([*amounts, "noise"], 1.3) | {"flip_lr": True, "flip_ud": True}
        images = sym.constant(np.stack([self.IMAGE] * 3), "float64")
        out = sym.image_augmentation(images, (7, 11), (1, 2), seed=1, **options)
        np.testing.assert_allclose(drawn(out), sg.compile(out, target="numpy")(), atol=1e-12)

    def test_there_is_no_gradient(self):
        x = sym.Variable("x", (1, 2, 2), "float32")
        with pytest.raises(sg.GraphError, match="image_augmentation has no gradient"):
            sg.grad(sym.image_augmentation(x), x)

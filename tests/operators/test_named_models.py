"""Models and layers over many sizes: how many variants they take, and what they compute."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym
from tests.lengths import watching_compiles


def conv(x, channels, **options):
    return sym.conv2d(x, channels=channels, kernel_size=3, padding=1, **options)


def classifier(x):
    x = sym.relu(sym.batch_norm(conv(x, 3, strides=2), training=True))
    x = sym.max_pool2d(x, 2, strides=2)
    x = sym.relu(conv(x, 4, strides=2))
    return sym.dense(sym.flatten(sym.global_avg_pool2d(x)), units=3)


def u_net(x):
    """One decoder stage is a transposed convolution, and the other interpolates."""
    top = sym.relu(conv(x, 2))
    middle = sym.relu(conv(sym.max_pool2d(top, 2, strides=2), 3))
    bottom = sym.relu(conv(middle, 4, strides=2))
    up = sym.conv2d_transpose(
        bottom, channels=3, kernel_size=3, strides=2, padding=1, output_size=middle.shape[2:]
    )
    up = sym.interpolate(conv(sym.concatenate(up, middle), 2), top.shape[2:], mode="bilinear")
    return sym.mean(conv(sym.concatenate(up, top), 3), (2, 3))


def deep(x):
    """Five halvings leave a length of 1 below 33, which is a variant for each axis."""
    for _ in range(5):
        x = sym.relu(conv(x, 3, strides=2))
    return sym.flatten(sym.global_max_pool2d(x))


def same_padded(x):
    """TensorFlow's rule, under which the padding follows the parity."""
    before, after = [n % 2 for n in x.shape[2:]], [1, 1]
    x = sym.conv2d(
        conv(x, 4, groups=2), channels=3, kernel_size=3, strides=2, padding=before + after
    )
    return sym.mean(sym.avg_pool2d(x, 3, strides=2, ceil_mode=True), (2, 3))


def slow(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("model", "most"), [(classifier, 1), slow(u_net, 2), slow(deep, 4), slow(same_padded, 1)]
)
def test_training_on_200_image_sizes(model, most):
    x, labels = sym.Variable("x", (2, 2, "h", "w"), "float32"), sym.Variable("y", (2,), "int64")
    loss = sym.softmax_cross_entropy(model(x), labels)
    rng = np.random.default_rng(0)
    sizes = [(20 + at // 141, 20 + at % 141) for at in rng.permutation(141 * 141)[:197]]
    updates = optim.SGD(0.1).updates(loss)
    with watching_compiles() as compiles:
        step = sg.compile(loss, [x, labels], updates=updates, target="llvm")
        for size in sizes:
            step(rng.standard_normal((2, 2, *size), np.float32), [0, 2])
        reference = sg.compile(loss, [x, labels], updates=updates, target="numpy")
        for size in [(20, 20), (21, 46), (35, 23)]:
            images = rng.standard_normal((2, 2, *size), np.float32)
            for name, value in step.params.items():
                reference.params[name] = np.array(value)
            np.testing.assert_allclose(step(images, [0, 2]), reference(images, [0, 2]), 1e-5)
            for name, value in step.params.items():
                np.testing.assert_allclose(value, reference.params[name], 1e-4, 1e-6)
    assert len(compiles) <= most + 3  # the interpreter takes each of its sizes afresh


def named_and_fixed(build, declared, shapes):
    """Yields the results for each shape with and without names, and the variants so far."""
    x, rng = sym.Variable("x", declared, "float32"), np.random.default_rng(0)
    with watching_compiles() as compiles:
        named = sg.compile(build(x), [x], target="llvm")
        for shape in shapes:
            data, fixed = (
                rng.standard_normal(shape, np.float32),
                sym.Variable("x", shape, "float32"),
            )
            results = named(data), sg.compile(build(fixed), [fixed], target="numpy")(data)
            yield *results, sum(step.env is not None for step in compiles.steps)


@pytest.mark.parametrize(
    ("lengths", "count"), [([16, 127, 128, 255], 2), slow([513, 640, 641, 642, 1025], 1)]
)
def test_causal_attention_does_not_guard_on_remainders(lengths, count):
    def build(x):
        y = sym.attention(x, 2 * x, x + 1, causal=True)
        return [y, sg.grad(sym.sum(y * y), x)]

    for got, wanted, variants in named_and_fixed(build, ("n", 4), [(n, 4) for n in lengths]):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-4)
        assert 1 <= variants <= count


@pytest.mark.parametrize(
    "build",
    [
        lambda x: sym.interpolate(x, 20, mode="linear", axes=0),
        slow(lambda x: sym.interpolate(x, scale_factor=1 / 3, mode="cubic", axes=0)),
        slow(lambda x: sym.interpolate(x, scale_factor=0.7, axes=0)),
        slow(
            lambda x: sym.interpolate(
                x, 20, axes=0, coordinates="tf_half_pixel_for_nn", rounding="ceil"
            )
        ),
        slow(lambda x: sym.roll(x, x.shape[0] // 3 - 7, 0)),
    ],
)
def test_names_change_no_bit(build):
    for got, wanted, _ in named_and_fixed(build, ("n", 2), [(n, 2) for n in (20, 21, 24, 90)]):
        np.testing.assert_array_equal(got, wanted)


def test_resizing_to_the_same_length_keeps_infinities_apart():
    x, data = sym.Variable("x", ("n",), "float32"), np.float32([1, np.inf, 2, np.nan, 3])
    with watching_compiles():
        resize = sg.compile(sym.interpolate(x, 5, mode="cubic", axes=0), [x])
        np.testing.assert_array_equal(resize(data), data)


def test_a_stream_advances_as_it_does_at_fixed_shapes():
    def draws(target):
        x = sym.Variable("x", ("n", 3), "float32")
        drawn = sym.dropout(x, training=True, seed=3)
        draw = sg.compile(drawn + sym.randint(0, x.shape[0], x.shape, seed=5), [x], target=target)
        return np.concatenate([draw(np.ones((n, 3), np.float32)) for n in (5, 9, 2)])

    with watching_compiles():
        np.testing.assert_array_equal(draws("llvm"), draws("numpy"))

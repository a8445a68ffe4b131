"""NaN, infinities and empty axes, where ONNX leaves the result open or onnxruntime differs."""

import numpy as np
import pytest
from scipy import special

import symgrad as sg
from symgrad import sym
from tests.frontend.onnx.models import assert_matches_onnxruntime, in_onnxruntime, normal
from tests.frontend.onnx.writing.written import assert_survives, saved

ORDERINGS = {
    "max": lambda x: [sym.max(x, axis=3), sym.min(x, axis=2), sym.max(x, axis=(2, 3))],
    "argmax": lambda x: [sym.argmax(x, axis=3), sym.argmin(x, axis=2, keepdims=True)],
    "sort": lambda x: [sym.sort(x), sym.argsort(x), sym.argsort(x, axis=2)],
    "top_k": lambda x: [*sym.top_k(x, 3), *sym.top_k(x, 4, axis=2)],
    "pool": lambda x: [sym.max_pool2d(x, 2, strides=2), sym.global_max_pool2d(x)],
    "padded pool": lambda x: [sym.max_pool2d(x, 3, strides=1, padding=1, layout="NHWC")],
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("build", ORDERINGS.values(), ids=ORDERINGS)
def test_nan_and_infinity_keep_their_places_in_the_order(path, build, dtype):
    values = [np.nan, np.inf, np.finfo(dtype).max, 1, 0, -0.0, np.finfo(dtype).min, -np.inf]
    rng, shape = np.random.default_rng(0), (3, 8, 4, 20)
    odds = [[1 / 8] * 8, [0.01, *[0.01] * 6, 0.93]]
    calls = [{"x": rng.choice(values, shape, p=each).astype(dtype)} for each in odds]
    assert_survives(path, build(sym.Variable("x", ("n", *shape[1:]), dtype)), *calls)


def test_gelu_of_minus_infinity_is_zero(path):
    x = sym.Variable("x", ("n",), "float32")
    call = {"x": np.float32([-np.inf, -1e30, -70, -1, np.nan, 1e30, np.inf])}
    assert_survives(path, [sym.gelu(x), sym.gelu(x, approximate=True)], call)


@pytest.mark.parametrize(("dtype", "end", "tolerance"), [("f4", 9, 1e-5), ("f8", 26, 1e-12)])
def test_erfc_is_accurate_in_its_tail(path, dtype, end, tolerance):
    x = np.array([*np.linspace(-6, end, 500), 40, np.inf, -np.inf, np.nan], dtype)
    (found,) = in_onnxruntime(saved(path, sym.erfc(sym.Variable("x", ("n",), x.dtype))), {"x": x})
    np.testing.assert_allclose(found, special.erfc(x.astype(float)), tolerance)


EMPTY = {
    "mean": lambda x: [sym.mean(x), sym.mean(x, axis=0), sym.mean(x, axis=1)],
    "cumprod": lambda x: [sym.cumprod(x, axis=0), sym.cumprod(x, axis=1)],
    "scan": lambda x: [*sym.scan(lambda h, row: (h * row, h + row), sym.sum(x, axis=0) + 1, x)],
}


@pytest.mark.parametrize("build", EMPTY.values(), ids=EMPTY)
def test_an_open_length_may_be_zero(path, build):
    calls = [{"x": normal(*shape)} for shape in [(0, 3), (2, 0), (2, 3)]]
    model = assert_survives(path, build(sym.Variable("x", ("n", "m"), "float32")), *calls)
    assert_matches_onnxruntime(model, *calls)


def test_a_pooled_convolution_loads_back_and_trains(path):
    x = sym.Variable("x", ("n", 1, 6, 6), "float32")
    y = sym.max_pool2d(sym.conv2d(x, channels=2, kernel_size=3, name="c"), 2, strides=2)
    f = sg.compile([y, sg.grad(y, x)], target="numpy")
    model = sg.onnx.load(saved(path, {"y": y}, params=f.params))
    assert model["y"].shape == ("n", 2, 2, 2) and model.trainable.keys() == ["c_weight", "c_bias"]
    again = sg.compile([model["y"], sg.grad(model["y"], model["x"])], target="numpy")
    for found, wanted in zip(again(x=normal(3, 1, 6, 6)), f(x=normal(3, 1, 6, 6)), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)


def test_numbers_that_are_neutral_only_in_float32_count(path):
    x, near_one = abs(sym.Variable("x", (2,), "float64")), 1 + 1e-10
    ys = [
        3 * y for y in (x + 1e-50, 1e-50 + x, x - 1e-50, x * near_one, near_one * x, x / near_one)
    ]
    model, given = saved(path, sg.compile(ys, target="numpy")), {"x": np.array([0.0, 1.0])}
    expected = sg.compile(ys, target="numpy")(**given)
    np.testing.assert_array_equal(in_onnxruntime(model, given), expected)

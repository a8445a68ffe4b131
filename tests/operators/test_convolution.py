"""What the table cannot show of convolution and pooling: their plans, ties, and larger sizes."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import graph_util, sym
from symgrad.compiler.kernel.loops import Matmul
from tests.operators.tables import convolution
from tests.plans import plan_of


@pytest.fixture(params=["llvm", "numpy"])
def target(request):
    return request.param


def products(plan):
    stages = (stage for launch in plan.launches for stage in launch.kernel.stages)
    return [stage for stage in stages if isinstance(stage, Matmul)]


def largest_buffer(plan):
    """In elements, tile-local ones included."""
    kernels = [launch.kernel for launch in plan.launches]
    return max(buffer.size for each in kernels for buffer in (*each.buffers, *each.local))


def with_gradients(operator, data, weight, dtype="float32", **attrs):
    x, w = sym.Variable("x", data, dtype), sym.Variable("w", weight, dtype)
    y = getattr(sym, operator)(x, w, use_bias=False, **attrs)
    return [y, *sg.grad(y, [x, w], sym.Variable("g", y.shape, dtype))]


@pytest.mark.parametrize("batch", [1, 64])
@pytest.mark.parametrize(
    ("operator", "weight", "attrs"),
    [
        ("conv2d", (16, 16, 5, 5), {"padding": 2}),
        ("conv2d", (16, 16, 5, 5), {}),
        ("conv2d", (16, 16, 5, 1), {}),
        ("conv2d", (16, 16, 7, 7), {"strides": 2, "padding": 3}),
        ("conv2d", (16, 16, 3, 3), {"dilation": 2}),
        ("conv2d", (32, 8, 5, 5), {"groups": 2}),
        ("conv2d_transpose", (16, 4, 6, 6), {"strides": 2, "padding": 2}),
    ],
    ids=str,
)
def test_convolution_multiplies_its_patches_where_they_lie(batch, operator, weight, attrs):
    data = (batch, 16, 96, 96)
    results = with_gradients(operator, data, weight, **attrs)
    plan = plan_of(results)
    assert largest_buffer(plan) < 1.5 * max(np.prod(data), np.prod(results[0].shape))
    assert [product.packs for product in products(plan)] == [()] * 3


def test_second_derivatives_store_no_patches_either():
    y, *first = with_gradients("conv2d", (4, 8, 64, 64), (8, 8, 5, 5), padding=2)
    penalty = sum(sym.sum(each * each) for each in first)
    plan = plan_of(sg.grad(penalty, penalty.list_input_variables()))
    assert largest_buffer(plan) < 1.5 * np.prod(y.shape)


@pytest.mark.parametrize(
    ("dtype", "outputs", "groups"), [("float32", 16, 16), ("float32", 1, 1), ("int32", 16, 1)]
)
def test_convolution_as_loops_stores_no_terms(dtype, outputs, groups):
    data = (4, 16, 48, 48)
    results = with_gradients("conv2d", data, (outputs, 16 // groups, 5, 5), dtype, groups=groups)
    assert largest_buffer(plan_of(results)) < 1.5 * np.prod(data)


@pytest.mark.parametrize(
    ("operator", "data", "weight", "attrs"),
    [
        ("conv2d", (9, 19, 17, 23), (37, 19, 3, 3), {"padding": 1}),
        ("conv2d", (1, 34, 33, 35), (18, 17, 3, 2), {"groups": 2, "strides": 2, "dilation": 2}),
        ("conv2d", (33, 20, 5, 4), (21, 20, 4, 4), {}),
        ("conv2d", (7, 33, 21, 19), (35, 33, 1, 1), {"strides": 2}),
        ("conv2d", (5, 19, 15, 13), (19, 1, 3, 3), {"groups": 19, "padding": 1}),
        ("conv_transpose_nd", (3, 17, 5, 9, 7), (17, 6, 2, 3, 4), {"strides": 2, "padding": 1}),
    ],
    ids=str,
)
def test_convolutions_that_take_many_tiles(operator, data, weight, attrs):
    """Small whole numbers sum exactly in any order. The gradients are the unique adjoints."""
    results = with_gradients(operator, data, weight, **attrs)
    rng = np.random.default_rng(0)
    x, w, g, dx, dw = (
        rng.integers(-4, 5, shape).astype(float)
        for shape in (data, weight, results[0].shape, data, weight)
    )
    y, gx, gw = sg.compile(results)(x=x, w=w, g=g)
    reference = getattr(convolution, operator)
    np.testing.assert_array_equal(y, reference(x, w, **attrs))
    assert np.vdot(gx, dx) == np.vdot(g, reference(dx, w, **attrs))
    assert np.vdot(gw, dw) == np.vdot(g, reference(x, dw, **attrs))


@pytest.mark.parametrize("layout", ["OIHW", "OHWI", "HWIO", "HWOI"])
def test_a_missing_weight_is_inferred_and_initialised(layout):
    x = sym.Variable("x", ("n", 40, 9, 9))
    y = sym.conv2d(x, channels=60, kernel_size=3, strides=2, kernel_layout=layout, name="conv")
    assert y.shape == ("n", 60, 4, 4)
    function = sg.compile(y, target="numpy")
    function(x=np.zeros((1, 40, 9, 9)))
    weight = function.params["conv_weight"]
    assert weight.shape == tuple(map({"O": 60, "I": 40, "H": 3, "W": 3}.get, layout))
    assert weight.var() == pytest.approx(2 / (9 * 100), rel=0.1)


@pytest.mark.parametrize(
    ("row", "winners"),
    [
        ([1, 1, 1, 1], [0, 0, 1, 2, 3]),
        ([-np.inf] * 4, [0, 0, 1, 2, 3]),
        ([0, np.nan, np.nan, 5], [0, 1, 1, 2, 3]),
    ],
    ids=["ties", "padding", "nan"],
)
def test_the_first_real_maximum_wins(row, winners, target):
    x = sym.Variable("x", (1, 1, 4), "float32")
    y, indices = sym.max_pool_nd(x, 2, padding=1, return_indices=True)
    results = sg.compile([y, indices, sg.grad(y, x)], target=target)(x=[[row]])
    expected = [np.take(row, winners), winners, np.bincount(winners)]
    np.testing.assert_equal([each[0, 0] for each in results], expected)


def test_a_window_in_the_padding_has_no_winner(target):
    x = sym.Variable("x", (1, 1, 2), "float32")
    y, indices = sym.max_pool_nd(x, 1, strides=2, ceil_mode=True, return_indices=True)
    results = sg.compile([y, indices, sg.grad(y, x)], target=target)(x=[[[3, 4]]])
    assert [each[0, 0].tolist() for each in results] == [[3, -np.inf], [0, -1], [1, 0]]


def test_a_region_s_first_maximum_wins_and_its_image_must_exist(target):
    x, rois = sym.Variable("x", (1, 1, 3, 3), "float32"), sym.Variable("rois", (1, 5))
    y = sym.roi_pool2d(x, rois, 1)
    gradients = sg.compile(sg.grad(y, [x, rois]), target=target)
    image = np.array([[[[9, 9, 9], [9, 0, 7], [9, 7, 7]]]])
    gx, grois = gradients(x=image, rois=[[0, 1, 1, 1e30, 2]])
    assert np.argwhere(gx[0, 0]).tolist() == [[1, 2]]
    assert not grois.any()
    with pytest.raises(IndexError):
        gradients(x=image, rois=[[1, 0, 0, 1, 1]])


def test_unpooling_checks_its_indices(target):
    y = sym.max_unpool_nd(sym.Variable("x"), sym.Variable("at", dtype="int64"), 3)
    with pytest.raises(IndexError):
        sg.compile(y, target=target)(x=np.ones((1, 1, 2)), at=[[[0, 3]]])


def test_a_cnn_s_gradient_graph_has_the_same_inputs_and_gives_their_shapes():
    h = sym.Variable("data", (4, 3, 28, 28))
    for channels in 20, 50:
        h = sym.tanh(sym.conv2d(h, channels=channels, kernel_size=(5, 5)))
        h = sym.max_pool2d(h, pool_size=(2, 2), strides=(2, 2))
    logits = sym.dense(sym.relu(sym.dense(sym.flatten(h), units=30)), units=10)
    loss = sym.softmax_cross_entropy(logits, sym.Variable("label", (4,)))
    graph = graph_util.get_gradient_graph(loss, loss.list_input_variables())
    assert graph.symbol.list_input_names() == loss.list_input_names()
    inputs, outputs = graph_util.infer_shape(graph)
    assert inputs[:3] == [[4, 3, 28, 28], [20, 3, 5, 5], [20]]
    assert outputs == inputs


@pytest.mark.sampled(4)
@pytest.mark.parametrize("kernel_layout", ["OIHW", "HWIO", "OHWI", "HWOI"])
@pytest.mark.parametrize("window", [(2, 1, 1), (1, 1, 1), ((2, 3), (0, 2), (2, 1))])
def test_gradients_on_stored_patches_match_the_implicit_ones(kernel_layout, window):
    """With 128 outputs the CPU goes through im2col. The interpreter never does."""
    options = dict(zip(("strides", "padding", "dilation"), window, strict=True))
    x = sym.Variable("x", ("batch", 5, 7, 6), "float64")
    lengths = {"O": 128, "I": 5, "H": 3, "W": 2}
    w = sym.Variable("w", [lengths[axis] for axis in kernel_layout], "float64")

    y = sym.conv2d(x, w, use_bias=False, kernel_layout=kernel_layout, **options)
    first = sg.grad(sym.sum(sym.sin(y)), [x, w])
    derivatives = [y, *first, *sg.grad(sum(sym.sum(g * g) for g in first), [x, w])]
    arrays = np.random.randn(3, 5, 7, 6), np.random.randn(*w.shape)
    expected = sg.compile(derivatives, [x, w], target="numpy")(*arrays)
    for ours, theirs in zip(sg.compile(derivatives, [x, w])(*arrays), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("size", "depth"), [(4, 8 * 4 * 4), (64, 64)])
def test_a_weight_s_gradient_is_one_deep_matmul_only_where_patches_are_few(size, depth):
    x = sym.Variable("x", (8, 16, size, size), "float32")
    g = sym.Variable("g", (8, 128, size, size), "float32")
    w = sym.Variable("w", (128, 16, 3, 3), "float32")
    plan = plan_of([sg.grad(sym.conv2d(x, w, use_bias=False, padding=1), w, g)])
    assert {product.depth.length for product in products(plan)} == {depth}


@pytest.mark.parametrize(("init", "depth"), [(None, 16 * 3 * 3), (1.0, 16 * 3)])
def test_only_a_weight_that_cannot_be_prepacked_is_read_in_its_own_order(init, depth):
    x = sym.Variable("x", (2, 16, 4, 4), "float32")
    w = sym.Variable("w", (128, 16, 3, 3), "float32", init=init)
    plan = plan_of([sym.conv2d(x, w, use_bias=False, padding=1)])
    assert {product.depth.length for product in products(plan)} == {depth}

"""What fuses, read off the plan."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym
from symgrad.compiler.kernel.loops import Matmul, Nest
from tests.machines import AVX2, AVX512
from tests.plans import plan_of, stages_of


def data(name, *shape, dtype="float32"):
    return sym.Variable(name, shape, dtype)


def weight(name, *shape):
    return sym.Variable(name, shape, "float32", init=0.5)


def stages(plan):
    return [stage for launch in plan.launches for stage in launch.kernel.stages]


def test_an_elementwise_chain_is_one_loop():
    x, row = data("x", 300, 500), data("row", 500)
    plan = plan_of(sym.tanh(x * row + 1) / (2 + x.T.T))
    assert [type(stage) for stage in stages(plan)] == [Nest]
    assert plan.arena.nbytes == plan.scratch_bytes == 0


def test_a_reduction_takes_in_its_producer_and_its_consumer():
    x, y = data("x", 300, 500), data("y", 300, 500)
    plan = plan_of(sym.sqrt(sym.sum((x - y) ** 2, axis=1)))
    assert len(plan.launches) == 1 and plan.arena.nbytes == 0
    assert plan.scratch_bytes <= 300 * 4


def test_softmax_and_layer_norm_run_row_by_row_in_one_kernel():
    plan = plan_of(sym.softmax(sym.layer_norm(data("x", 16, 256, 1000))))
    assert len(plan.launches) == 1 and plan.launches[0].tasks > 1
    assert plan.arena.nbytes == 0 and plan.scratch_bytes < 256 << 10


def test_a_product_takes_in_its_epilogue():
    plan = plan_of(sym.relu(sym.dense(data("x", 128, 784), units=512)))
    (launch,) = plan.launches
    assert [type(stage) for stage in launch.kernel.stages] == [Matmul, Nest]
    assert plan.arena.nbytes == 0


def test_a_convolution_of_one_image_writes_straight_into_the_next_ones_padding():
    y = data("x", 1, 64, 56, 56)
    for name in "ab":
        y = sym.relu(sym.conv2d(y, weight(name, 64, 64, 3, 3), padding=1, use_bias=False))
    first = next(
        launch.kernel
        for launch in plan_of(y).launches
        if any(isinstance(stage, Matmul) for stage in launch.kernel.stages)
    )
    assert [buffer.size for buffer in first.written] == [58 * 58 * 64]


def test_a_thin_product_stores_none_of_its_terms():
    plan = plan_of(data("a", 500, 600, dtype="int32") @ data("b", 600, 700, dtype="int32"))
    assert plan.arena.nbytes + plan.scratch_bytes < 500 * 700 * 4


def test_a_step_over_whole_rows_writes_no_intermediate_of_full_size():
    rows, columns = 4096, 1024
    x, labels = data("x", rows, columns), data("labels", rows, dtype="int64")
    scale, shift, gamma, beta = (weight(name, columns) for name in "abcd")
    hidden = sym.gelu(sym.layer_norm(x * scale + shift, gamma, beta))
    loss = sym.softmax_cross_entropy(hidden * sym.sigmoid(hidden) + x, labels)
    plan = plan_of(loss, optim.SGD(0.1).updates(loss))
    assert len(plan.in_place) == 4
    # Everything that the step writes, put together, is far smaller than one such array.
    assert plan.arena.nbytes + plan.scratch_bytes < rows * columns * 4 / 8


def test_an_optimiser_runs_behind_the_weight_gradient_and_in_place():
    w = weight("w", 512, 784)
    loss = sym.sum(sym.tanh(sym.dense(data("x", 128, 784), w, use_bias=False)))
    plan = plan_of(loss, optim.Adam().updates(loss))
    assert not plan.commits
    assert all(buffer.size < 512 * 784 for buffer in plan.arena.offsets)


@pytest.mark.parametrize("machine", [AVX512, AVX2], ids=["large L2", "small L2"])
def test_a_weight_is_updated_by_the_cores_that_multiplied_by_it_if_they_still_hold_it(machine):
    w = weight("w", 784, 512)
    loss = sym.softmax_cross_entropy(
        sym.relu(data("x", 128, 784) @ w), data("t", 128, dtype="int64")
    )
    plan = stages_of(loss, optim.Adam().updates(loss), machine).plan
    forward, backward = (stage for stage in stages(plan) if isinstance(stage, Matmul))
    assert forward.columns.is_tiled
    assert (backward.columns if machine is AVX512 else backward.rows).is_tiled


def test_an_update_waits_for_what_can_fail_and_for_readers_of_the_old_value():
    a, b = weight("a", 300, 300), weight("b", 300, 300)
    assert plan_of([], {a: a.T}).commits
    swap = sg.compile([], updates={a: b + 1, b: a.T}, params={"a": np.tri(300)})
    swap()
    np.testing.assert_array_equal(swap.params["a"], 1.5)
    np.testing.assert_array_equal(swap.params["b"], np.tri(300).T)

    loss = sym.softmax_cross_entropy(b, data("labels", 300, dtype="int64"))
    plan = plan_of(loss, {a: a + 1})
    (last_failure,) = [i for i, launch in enumerate(plan.launches) if launch.faults]
    writers = [i for i, each in enumerate(plan.launches) if plan.in_place.keys() & each.buffers]
    assert all(writer > last_failure for writer in writers)


def test_a_long_chain_reuses_its_space():
    x = data("x", 600, 600)
    for _ in range(20):
        x = sym.exp(x - sym.sum(x))
    assert plan_of(x).arena.nbytes < 3 * 600 * 600 * 4


def test_a_large_output_is_computed_in_the_place_of_its_last_temporary():
    x = sym.Variable("x", (300_000,), "float64")
    powers = sym.exp(x)
    shares = powers / sym.sum(powers)
    assert plan_of([shares]).arena.nbytes < 4096
    array = np.random.default_rng(0).standard_normal(x.shape)
    # In the others the temporary is read out of step, later, or is an output itself.
    others = [shares + powers[::-1]], [shares, powers * sym.sum(shares)], [shares, powers]
    for outputs in [shares], *others:
        found, expected = (sg.compile(outputs, [x], target=t)(array) for t in ("llvm", "numpy"))
        np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("cuts", [(1, 1), (1, 1, 2), (0, 1, 1, 0, 2)])
def test_gradients_of_the_same_slice_are_added_before_they_are_joined(cuts):
    x = sym.Variable("x", (3, 4), "float64")
    weights = [sym.Variable(f"w{at}", (4,), "float64") for at in range(len(cuts))]
    gradient = sg.grad(sum(sym.sum(x[at] * w) for at, w in zip(cuts, weights, strict=True)), x)
    statements = (s for launch in plan_of([gradient]).launches for s in launch.statements)
    assert all(s.iterations < 12 for s in statements)
    arrays = [np.array([-0.0, 0.0, 1.0, -0.0 if at % 2 else 2.0]) for at in range(len(cuts))]
    functions = (sg.compile(gradient, [x, *weights], target=t) for t in ("llvm", "numpy"))
    found, expected = (function(np.ones(x.shape), *arrays) for function in functions)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("batch", [5, pytest.param("n", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("side", [11, pytest.param(8, marks=pytest.mark.exhaustive)])
def test_a_convolutions_weight_gradient_takes_several_lines_at_a_time(batch, side):
    def gradient(batch):
        x, w = data("x", batch, 5, side, side), data("w", 19, 5, 3, 3)
        return sg.grad(sym.sum(sym.conv2d(x, w, padding=1, use_bias=False) ** 2), w)

    joined = [x.joined for x in stages(plan_of(gradient(5))) if isinstance(x, Matmul)]
    assert joined[-1].matmuls == 64 // side
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-2, 3, s).astype("f") for s in [(5, 5, side, side), (19, 5, 3, 3)])
    ours, expected = (sg.compile(gradient(batch), target=t)(x=x, w=w) for t in ("llvm", "numpy"))
    np.testing.assert_array_equal(ours, expected)

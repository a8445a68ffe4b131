"""The GPU's matrix kernel. Values are small whole numbers, so results are exact."""

import itertools

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler.cuda.contraction import Contraction
from symgrad.compiler.kernel.loops import Blocking, Matmul
from symgrad.runtime.cuda import cache
from tests import ptxas
from tests.compiler.cuda.test_nests import run, whole
from tests.gpus import GPU, gpu_kernels, gpu_stages

pytestmark = pytest.mark.usefixtures("assembled")
exhaustive = pytest.mark.exhaustive


@pytest.fixture
def force(monkeypatch):
    """Small products would never choose the large tiles."""
    monkeypatch.setattr(cache, "store_program", lambda key, program: None)
    monkeypatch.setattr(cache, "load_program", lambda key: None)
    return lambda blocking: monkeypatch.setattr(Contraction, "best_blocking", lambda *_: blocking)


def blockings(outputs):
    stages = (each.kernel.stages[0] for each in gpu_stages(outputs).plan.launches)
    return [stage.blocking for stage in stages if isinstance(stage, Matmul)]


def check_product(m, n, k, flip_a=False, flip_b=False, dtype="float32"):
    a, b = whole((m, k), dtype), whole((k, n), dtype, seed=1)
    given = a.T.copy() if flip_a else a, b.T.copy() if flip_b else b
    got = run(lambda a, b: sym.matmul(a, b, flip_a, flip_b), *given)
    np.testing.assert_array_equal(got, (a.astype(float) @ b.astype(float)).astype(dtype))


@pytest.mark.parametrize("flips", list(itertools.product([False, True], repeat=2)), ids=str)
@pytest.mark.parametrize("sizes", [(37, 53, 71), (36, 40, 44)], ids=str)
def test_every_orientation(sizes, flips):
    check_product(*sizes, *flips)


@pytest.mark.parametrize("sizes", [(19, 23, 17), (36, 40, 44)], ids=str)
def test_float64(sizes):
    check_product(*sizes, flip_b=True, dtype="float64")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("sizes", [(36, 40, 44), (37, 53, 71)], ids=str)
@pytest.mark.sampled(3)
def test_16_bit_operands_are_read_as_stored(sizes, dtype):
    def layer(x, w):
        return x[1:] @ w.T

    m, n, k = sizes
    x, w = whole((m + 1, k), dtype), whole((n, k), dtype, seed=1)
    plan = gpu_stages(
        layer(sym.Variable("x", x.shape, dtype), sym.Variable("w", w.shape, dtype))
    ).plan
    assert len(plan.launches) == 1 and plan.arena.nbytes == 0
    expected = layer(x.astype(float), w.astype(float)).astype(x.dtype)
    np.testing.assert_array_equal(run(layer, x, w), expected, strict=True)


def test_a_16_bit_state_in_a_persistent_kernel():
    def recurrent(h, w):
        return sym.scan(lambda h, _: (sym.clip(h @ w, -3, 3), None), h, length=4)[0]

    h, w = whole((16, 32), "bfloat16"), whole((32, 32), "bfloat16", seed=1)
    inputs = (sym.Variable(name, x.shape, x.dtype) for name, x in zip("hw", (h, w), strict=True))
    assert any(launch.kernel.recurrence for launch in gpu_stages(recurrent(*inputs)).plan.launches)
    np.testing.assert_array_equal(run(recurrent, h, w), run(recurrent, h, w, target="numpy"))


_BLOCKINGS = [
    Blocking(128, 128, 8),
    Blocking(128, 32, 16, splits=3),
    *(
        pytest.param(Blocking(rows, columns, 16), marks=exhaustive)
        for rows, columns in itertools.product([32, 64, 128], repeat=2)
    ),
]


@pytest.mark.parametrize("blocking", _BLOCKINGS, ids=str)
@pytest.mark.parametrize(
    "case",
    [(132, 136, 52, False, False), pytest.param((131, 133, 50, True, True), marks=exhaustive)],
    ids=str,
)
def test_every_blocking(case, blocking, force):
    force(blocking)
    check_product(*case)


def test_padding_the_depth_does_not_turn_infinity_into_nan():
    a, b = np.ones((20, 21), "float32"), np.ones((21, 20), "float32")
    a[3, -1] = b[-1, 5] = np.inf
    np.testing.assert_array_equal(run(sym.matmul, a, b), a[:, :1] * 20 + a[:, -1:] * b[-1:])


def test_a_small_result_shares_out_a_long_depth():
    a, b = sym.Variable("a", (20, 5000), "float32"), sym.Variable("b", (5000, 24), "float32")
    assert [each.splits > 1 for each in blockings(a @ b)] == [True]
    check_product(20, 24, 5000)


def test_stacks_and_views():
    a, b = whole((3, 2, 41, 40)), whole((2, 20, 22), seed=1)
    got = run(lambda a, b: a[:, :, 1:, ::-2] @ b, a, b)
    np.testing.assert_array_equal(got, a[:, :, 1:, ::-2] @ b)


@pytest.mark.parametrize("units", [24, 23])
def test_bias_and_activation_run_in_the_product_kernel(units):
    def layer(x, w, b):
        return sym.relu(sym.dense(x, w, b))

    arrays = x, w, b = whole((300, 20)), whole((units, 20), seed=1), whole((units,), seed=2)
    plan = gpu_stages(
        layer(*(sym.Variable(n, a.shape, 0) for n, a in zip("xwb", arrays, strict=True)))
    ).plan
    assert len(plan.launches) == 1 and plan.arena.nbytes == 0
    np.testing.assert_array_equal(run(layer, *arrays), np.maximum(x @ w.T + b, 0))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_epilogue_does_not_overwrite_a_factor_that_other_blocks_still_read(dtype):
    start = whole((70, 70), dtype)
    w = sym.Variable("w", init=start)
    step = sg.compile([], updates={w: w - w @ w}, target=GPU)
    step()
    np.testing.assert_array_equal(step.params["w"], start - start @ start)


def test_convolution_and_its_gradients_are_implicit_products():
    def both(x, w):
        y = sym.conv2d(x, w, use_bias=False, padding=1, strides=2)
        return [y, *sg.grad(sym.sum(y * y), [x, w])]

    x, w = whole((3, 8, 11, 10)), whole((12, 8, 3, 3), seed=1)
    for got, expected in zip(run(both, x, w), run(both, x, w, target="numpy"), strict=True):
        np.testing.assert_array_equal(got, expected)
    image = sym.Variable("x", (32, 64, 32, 32), "float32")
    plan = gpu_stages(both(image, sym.Variable("w", (64, 64, 3, 3), "float32"))).plan
    assert max(buffer.size for buffer in plan.arena.offsets) < 1.3 * np.prod(image.shape)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
def test_the_product_kernel_keeps_everything_in_registers(architecture):
    a, b = (sym.Variable(name, (4096, 4096), "float32") for name in "ab")
    assert blockings(a @ b) == [Blocking(128, 128, 8)]
    wide = sym.Variable("wide", (2047, 2047), "float64")
    kernels = gpu_kernels([a @ b, a.T @ b, sym.gelu(b @ a.T + a[0]), wide @ wide])
    usage = ptxas.assemble(kernels, architecture)
    assert [(each.spilled_bytes, each.stack_bytes) for each in usage] == [(0, 0)] * 4
    assert usage[0].registers <= 128  # so that two blocks share a multiprocessor


@pytest.mark.parametrize(("length", "dtype"), [(64, "bfloat16"), (768, "float32")])
@exhaustive
def test_attention_keeps_everything_in_registers(length, dtype):
    q, k, v = (sym.Variable(name, (4, 8, length, 64), dtype) for name in "qkv")
    y = sym.attention(q, k, v, causal=True)
    kernels = gpu_kernels([y, *sg.grad(sym.sum(y * y), [q, k, v])])
    assert {each.spilled_bytes for each in ptxas.assemble(kernels, "sm_90")} == {0}


class TestTensorCores:
    @staticmethod
    def source(dtype, **options):
        a = sym.Variable("a", (512, 512), dtype)
        kernels = gpu_kernels(a @ a, **options)
        usage = ptxas.assemble(kernels, options.get("architecture", "sm_90"))
        assert not any(each.spilled_bytes for each in usage)
        return "".join(each.source for each in kernels)

    def test_they_are_off_by_default(self):
        assert "mma" not in self.source("float16") + self.source("float32")

    @pytest.mark.parametrize(
        ("dtype", "name"), [("float32", "tf32"), ("float16", "f32.f32"), ("bfloat16", "bf16")]
    )
    def test_each_architecture_gets_what_it_has(self, dtype, name):
        assert f"row.col.{name}" in self.source(dtype, tensor_cores=True, architecture="sm_80")
        oldest = self.source(dtype, tensor_cores=True, architecture="sm_75")
        assert ("mma" in oldest) == (dtype == "float16")

    @pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
    @pytest.mark.parametrize(
        "blocking",
        [Blocking(32, 64, 16), pytest.param(Blocking(128, 128, 16), marks=exhaustive)],
        ids=str,
    )
    def test_values(self, dtype, blocking, force, monkeypatch):
        monkeypatch.setenv("SYMGRAD_TENSOR_CORES", "1")
        force(blocking)
        check_product(133, 70, 27, dtype=dtype)

    def test_a_wrong_setting(self, monkeypatch):
        monkeypatch.setenv("SYMGRAD_TENSOR_CORES", "yes")
        with pytest.raises(sg.InputError, match="SYMGRAD_TENSOR_CORES must be 0 or 1"):
            check_product(20, 20, 20)

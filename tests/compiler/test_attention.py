"""The attention routines against the composition, which the "numpy" target runs."""

import itertools

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import sym
from symgrad.compiler.bisection.statements import interpret_statements
from symgrad.ir.ops import fused_attention as choice
from symgrad.ir.ops.fused_attention import fused_attention, fused_attention_gradient
from symgrad.runtime import native
from tests import machines
from tests.compiler.test_routines import each_machine  # noqa: F401
from tests.gpus import GPU
from tests.operators.tables.attention import attention as reference
from tests.plans import compilation_of, stages_of

slow = pytest.mark.exhaustive


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(choice, "MOST_SCORES", 0)


def normal(*shapes, dtype="float32"):
    return [np.random.randn(*shape).astype(dtype) for shape in shapes]


def variables(arrays):
    return [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]


def with_gradients(out, inputs):
    return [out, *sg.grad(sym.sum(sym.sin(out)), inputs)]


def on_both(outputs, inputs, routines=(fused_attention, fused_attention_gradient)):
    assert stages_of(outputs).graph().operators.issuperset(routines)
    return [sg.compile(outputs, inputs, target=target) for target in ("llvm", "numpy")]


def assert_agree(functions, *arrays):
    for got, wanted in zip(*(f(*arrays) for f in functions), strict=True):
        tolerance = 200 * np.finfo(got.dtype).eps
        assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def check(build, arrays):
    inputs = variables(arrays)
    assert_agree(on_both(with_gradients(build(*inputs), inputs), inputs), *arrays)


def some(*shape):
    return np.random.rand(*shape) < 0.7


def window(queries, keys):
    return abs(np.arange(queries)[:, None] - np.arange(keys)) < 30


OPTIONS = {
    "causal": lambda n, m: {"causal": True},
    "everything": lambda n, m: {
        "mask": window(n, m) & some(4, n, m),
        "causal": True,
        "offset": np.array([[m - n], [-20]]),
        "key_length": np.array([[m - 3], [m + 5]]),
        "dropout": 0.3,
        "seed": 1,
        "scale": 0.2,
    },
    "plain": lambda n, m: {},
    "padding": lambda n, m: {"mask": np.arange(m) < np.reshape([m // 3, 0], (2, 1, 1, 1))},
    "queries": lambda n, m: {"mask": some(n, 1)},
    "transposed": lambda n, m: {"mask": sym.transpose(sym.constant(window(m, n)))},
    "added": lambda n, m: {"mask": np.where(window(n, m), np.random.randn(n, m), -np.inf)},
    "far below": lambda n, m: {"mask": np.where(some(n, 1), 0, -1e30)},
    "length by head": lambda n, m: {"key_length": np.array([0, 1, m // 2, m])},
}


def check_options(name, queries, keys, features, dtype):
    shapes = (2, 4, queries, features), (2, 2, keys, features), (2, keys, features + 3)
    options = OPTIONS[name](queries, keys)
    if isinstance(mask := options.get("mask"), np.ndarray) and mask.dtype != bool:
        options["mask"] = mask.astype(dtype)
    check(lambda *qkv: sym.attention(*qkv, grouped=True, **options), normal(*shapes, dtype=dtype))


@pytest.mark.parametrize("name", ["causal", "everything"])
def test_several_panels_and_blocks(name):
    check_options(name, 251, 290, 9, "float32")


@slow
@pytest.mark.usefixtures("each_machine")
@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("sizes", [(270, 261, 16, "float32"), (2, 2100, 1, "float64")], ids=str)
def test_every_option(name, sizes):
    check_options(name, *sizes)


@slow
@pytest.mark.usefixtures("each_machine")
@pytest.mark.parametrize("queries", [1, 4, 241])
def test_few_rows_take_dot_products(queries):
    check_options("everything", queries, 139, 32, "float32")


@slow
@pytest.mark.parametrize("machine", [machines.AVX512, machines.NEON], ids=["AVX512", "NEON"])
def test_other_machines_compile(machine):
    inputs = variables(normal(*[(2, 99, 8)] * 3))
    outputs = with_gradients(sym.attention(*inputs, some(99), dropout=0.1), inputs)
    sources = [unit.source for unit in stages_of(outputs, processor=machine).code]
    assert sum("fused_attention" in native.assembly(text, machine) for text in sources) >= 3


def test_views_are_read_in_place():
    def build(x):
        q, k, v = sym.unstack(sym.transpose(x, (2, 0, 3, 1, 4)))
        return sym.attention(q[..., ::-1], k, v[:, :, ::-1], causal=True)

    check(build, arrays := normal((2, 100, 3, 2, 8)))
    step = sg.compile(build(*variables(arrays)), target="numpy")._definition.declared_step()
    stages = compilation_of(step)
    assert [statement.op for statement in stages.bufferized.phases[0]] == [fused_attention, None]
    (replayed,) = interpret_statements(stages.fused, step, arrays)
    assert_allclose(replayed, sg.compile(build(*variables(arrays)))(x0=arrays[0]), atol=1e-5)


@pytest.mark.parametrize("kind", [bool, *(pytest.param(x, marks=slow) for x in (float, "offset"))])
def test_nan_and_infinities_spread_as_in_the_composition(kind):
    """Key 290 is in a block that the mask hides wholly, and query 5 sees nothing."""
    mask = some(70, 300) & (np.arange(300) < 200) & (np.arange(70) != 5)[:, None]
    mask = mask if kind is bool else np.where(mask, 0, -np.inf).astype("float32")
    clean = normal((70, 3), (300, 3), (300, 3), (70, 3))
    *inputs, seed = variables(clean)
    options = {"causal": True, "offset": -6} if kind == "offset" else {"mask": mask}
    out = sym.attention(*inputs, **options)
    functions = on_both([out, *sg.grad([out], inputs, [seed])], [*inputs, seed])
    assert not functions[0](*clean)[0][5].any()
    for operand, row in [
        *itertools.product((0, 3), (5, 13)),
        *itertools.product((1, 2), (7, 60, 290)),
    ]:
        for number in np.nan, np.inf, -np.inf:
            arrays = [x.copy() for x in clean]
            arrays[operand][row, 1] = number
            for got, wanted in zip(*(f(*arrays) for f in functions), strict=True):
                assert_array_equal(is_finite := np.isfinite(got), np.isfinite(wanted))
                assert_allclose(got[is_finite], wanted[is_finite], atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", pytest.param(bfloat16, marks=slow)])
def test_a_cache_is_neither_copied_nor_read_past_its_end(dtype):
    empty = np.full((2, 4096, 3, 16), np.nan, dtype)
    cache, at = sym.Variable("cache", init=empty), sym.Variable("at", (), "int32")
    q, new = variables([*normal((9, 1, 16)), *normal((2, 1, 3, 16), dtype=dtype)])
    updated = sym.dynamic_update_slice(cache, new, [0, at])
    k, v = sym.unstack(sym.cast(sym.swapaxes(updated, 1, 2), "float32"))
    out = sym.attention(q, k, v, causal=True, grouped=True, offset=at)
    assert stages_of([out], {cache: updated}).plan.arena.nbytes < 4096
    step = sg.compile(out, [q, new, at], updates={cache: updated})
    queries, (held,) = normal((260, 9, 1, 16))[0], normal((2, 260, 3, 16), dtype=dtype)
    for i, query in enumerate(queries):
        wanted = reference(query, *held[:, : i + 1].swapaxes(1, 2).astype(float), grouped=True)
        assert_allclose(step(query, held[:, i : i + 1], i), wanted, atol=2e-6)


@pytest.mark.parametrize("target", ["llvm", "numpy", pytest.param(GPU, marks=slow)])
def test_what_lies_past_the_length_is_ignored(target):
    arrays = normal((2, 3, 4), (2, 9, 4), (2, 9, 4))
    *inputs, length = variables([*arrays, np.int64(0)])
    outputs = with_gradients(sym.attention(*inputs, key_length=length), inputs)
    f = sg.compile(outputs, [*inputs, length], target=target)
    assert_allclose(f(*arrays, 2**62)[0], reference(*arrays), atol=1e-6)
    wanted = f(*arrays, 5)
    arrays[1][:, 5:], arrays[2][:, 5:] = np.nan, np.inf
    for pair in zip(f(*arrays, 5), wanted, strict=True):
        assert_array_equal(*pair)
    assert not any(x.any() for x in f(*arrays, -(2**62)))


def test_dropout_zeroes_weights_independently_and_anew():
    zeros, eye = np.zeros((4, 256, 1), "float32"), np.eye(256, dtype="float32")
    f = sg.compile(sym.attention(zeros, zeros, eye, dropout=0.25), target="numpy")
    weights = np.stack([f(), f()])
    assert_allclose(np.unique(weights), [0, 1 / 256 / 0.75])
    dropped = (weights == 0) - 0.25
    assert abs(dropped.mean()) < 0.003
    assert all(abs(np.mean(dropped * np.roll(dropped, 1, axis))) < 0.002 for axis in range(4))


def test_bits_do_not_depend_on_the_threads(monkeypatch):
    inputs = variables(arrays := normal(*[(1, 700, 8)] * 3))
    outputs, results = with_gradients(sym.attention(*inputs, causal=True), inputs), set()
    for threads in "15":
        monkeypatch.setenv("SYMGRAD_NUM_THREADS", threads)
        results.add(np.stack(sg.compile(outputs, inputs)(*arrays)).tobytes())
    assert len(results) == 1


def squared(out, x):
    return sym.sum(out * x)


TRANSFORMS = {
    "second derivative": lambda attend, x: sg.grad(
        squared(sg.grad(squared(attend(x), x), x), x), x
    ),
    "forward mode": lambda attend, x: sg.jvp(attend(x), x, sym.cos(x)),
    "vmap": lambda attend, x: sg.vmap(attend)(x),
    "scan": lambda attend, x: sym.scan(lambda h, row: (attend(h + row), None), x[0], x)[0],
    "checkpoint": lambda attend, x: sg.checkpoint(attend)(x),
    "learned mask": lambda attend, x: sym.attention(x, x, x, x[:, None, :, 0]),
}


@slow
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_under_transformations(transform):
    (x,) = variables(arrays := normal((2, 100, 4), dtype="float64"))
    out = transform(lambda x: sym.attention(x, x / 2, x + 1, causal=True, key_length=90), x)
    for pair in zip(*(f(*arrays) for f in on_both(with_gradients(out, [x]), [x], ())), strict=True):
        assert_allclose(*pair, atol=1e-9)


@slow
def test_named_lengths_and_tensors():
    def build(q, k, v):
        return sym.attention(q, k, v, causal=True, grouped=True, offset=k.shape[1] - q.shape[1])

    inputs = [sym.Variable("q", (4, "n", 8), "float32")]
    inputs += [sym.Variable(x, (2, "m", 8), "float32") for x in "kv"]
    outputs = with_gradients(build(*inputs), inputs)
    functions = [sg.compile(outputs, inputs, target=target) for target in ("llvm", "numpy")]
    for n, m in (1, 1), (1, 40), (5, 40), (300, 301):
        assert_agree(functions, *(arrays := normal((4, n, 8), (2, m, 8), (2, m, 8))))
        tensors = [sg.Tensor(x, need_grad=True) for x in arrays]
        sym.sum(sym.sin(out := build(*tensors))).backward()
        eager = [np.asarray(x) for x in (out, *(x.grad for x in tensors))]
        assert_agree([lambda *_, eager=eager: eager, functions[1]], *arrays)

"""Open lengths as values. The reference is the same program on eager tensors, whose are ints."""

import copy
import math
import pickle

import numpy as np
import pytest

import symgrad as sg
from symgrad import graph_util, nn, sym
from tests.lengths import watching_compiles

TABLE = np.linspace(-1, 1, 40 * 4).reshape(40, 4)


def heads(x):
    B, T, C = x.shape
    q = sym.transpose(sym.tanh(x).reshape(B, T, 2, C // 2), (0, 2, 1, 3))
    scores = q @ sym.swapaxes(q, 2, 3) * T**-0.5 * sym.tril(sym.ones((T, T), "float64"))
    return sym.transpose(scores @ q, (0, 2, 1, 3)).reshape(B, T, -1)


def recurrence(x):
    B, T, _ = x.shape
    first = sym.zeros((B, 4), "float64")
    return sym.scan(
        lambda h, row: (h * 0.5 + row / T, h.reshape(B * 2, 2)), first, sym.swapaxes(x, 0, 1)
    )[1]


def cached(x):
    start = sym.cast(sym.sum(x) * 0 + 3, "int64")
    stop = start + x.shape[1] if isinstance(x, sym.Symbol) else 3 + x.shape[1]
    cache = sym.zeros_like(sym.pad(x[:, :0], [(0, 0), (0, 40), (0, 0)]))
    return sym.set_item(cache, (slice(None), slice(start, stop)), x)


def derived(x):
    y = sym.concatenate([x[:, ::2], x], axis=1)
    return y.reshape(y.shape[0], y.shape[1] * 2, 2) / y.shape[1]


PROGRAMS = {
    "merge": lambda x: x.reshape((x.shape[0] * x.shape[1], -1)),
    "arange": lambda x: x * sym.arange(x.shape[1])[:, None],
    "table": lambda x: x + sym.constant(TABLE)[: x.shape[1]],
    "mean": lambda x: sym.sum(x) / x.size + x / x.shape[0] - (x.shape[1] - 1) % 3,
    "reflected": lambda x: (
        2 / x.shape[0] * x + np.float64(3) * x.shape[1] + np.sqrt(x.shape[1]) * x
    ),
    "last": lambda x: x[:, x.shape[1] - 1] + sym.sum(x[:, x.shape[1] // 2 :], 1),
    "picked": lambda x: x[sym.arange(x.shape[0]), x.shape[1] - 1],
    "halves": lambda x: sym.split(x, [math.ceil(x.shape[1] / 2)])[0],
    "tile": lambda x: sym.tile(x, (1, x.shape[0], 1)),
    "broadcast": lambda x: sym.broadcast_to(x[:1, :1], (x.shape[1], x.shape[0], 4)),
    "pad": lambda x: sym.pad(x, [(0, 0), (0, 40 - x.shape[1]), (0, 0)]),
    "heads": heads,
    "derived": derived,
    "window": cached,
    "scan": recurrence,
    "counted": lambda x: sym.scan(lambda h, _: (h * 0.9 + x, None), x, length=x.shape[1] + 1)[0],
    "cond": lambda x: sym.cond(x.shape[1] > 3, lambda: x / x.shape[1], lambda: x * x.shape[0]),
    "vmap": lambda x: sg.vmap(lambda r: r.reshape(r.shape[0] * 2, 2) / x.shape[0])(x),
    "checkpoint": lambda x: sg.checkpoint(heads)(x * 2),
}
QUICK = ["heads", "scan"]


def sample(batch, time):
    return np.random.default_rng(batch + time).normal(size=(batch, time, 4))


def with_gradient(program, x):
    y = program(x)
    return [y, sg.grad(sym.sum(sym.sin(y)), x)]


def check(function, program, *lengths):
    data = sample(*lengths)
    with sg.auto_forward():
        wanted = [y.data for y in with_gradient(program, sg.Tensor(data, need_grad=True))]
    for got, want in zip(function(x=data), wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-12)


def built(name, shape):
    return with_gradient(PROGRAMS[name], sym.Variable("x", shape, "float64"))


def fixed(name, *lengths):
    function = sg.compile(built(name, (*lengths, 4)), target="numpy")
    return function(x=sample(*lengths))


def assert_as_fixed(function, name, *lengths):
    for got, want in zip(function(x=sample(*lengths)), fixed(name, *lengths), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("shape", [("batch", "time", 4), (None, None, 4)])
def test_an_open_length_means_what_an_int_does(name, shape, tmp_path):
    outputs = sym.Group(built(name, shape))
    sg.save(tmp_path / "f.sg", sg.compile(outputs, target="numpy"))
    copies = (
        sg.load(tmp_path / "f.sg"),
        sg.compile(pickle.loads(pickle.dumps(outputs)), target="numpy"),
    )
    for function, lengths in zip(copies, [(3, 5), (1, 1)], strict=True):
        assert_as_fixed(function, name, *lengths)


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.exhaustive) for n in PROGRAMS]
)
def test_one_variant_serves_a_range(name):
    function = sg.compile(built(name, ("batch", "time", 4)))
    with watching_compiles() as compiles:
        for lengths in (3, 5), (4, 9), (7, 8):
            function(x=sample(*lengths))
    assert len(compiles) == 1
    assert_as_fixed(function, name, 4, 9)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", PROGRAMS)
def test_eager_tensors_agree(name):
    check(sg.compile(built(name, (None, "time", 4)), target="numpy"), PROGRAMS[name], 3, 5)


def test_a_length_of_zero_is_not_a_code():
    x = sym.Variable("x", ("batch", "time", 4))
    B, T, _ = x.shape
    rows = x.reshape(B * T, -1)
    outputs = [rows.reshape(B, T, -1), sym.broadcast_to(sym.ones((1, 1)), (B, T)), x * T**-0.5]
    function = sg.compile(outputs, target="numpy")
    for shape in (0, 3), (2, 0):
        found = function(x=np.zeros((*shape, 4), "float32"))
        assert [y.shape for y in found] == [(*shape, 4), shape, (*shape, 4)]


def test_a_shape_still_reads_as_it_was_declared():
    x = sym.Variable("x", ("batch", None, 3))
    assert x.shape == ("batch", None, 3) != ("other", None, 3) and x.shape != ("batch", 2, 3)
    assert str(x.shape) == "('batch', None, 3)" and {x.shape: 1}["batch", None, 3]
    assert isinstance(name := x.shape[0], str) and f"<{name}" + name + ">" == "<batchbatch>"
    assert name + "es" == "batches"
    assert pickle.loads(pickle.dumps(x.shape)) == copy.deepcopy(x.shape) == x.shape
    target = sym.Variable("t", x.shape)
    assert target.shape == sym.zeros(x.shape).shape == x.shape
    assert target.list_input_names() == ["t"]
    assert graph_util.infer_shape(-sym.Variable("u"), u=x.shape)[1] == [["batch", None, 3]]


@pytest.mark.parametrize("shape", [("batch", "time", 8), (None, None, 8)])
def test_types_stay_informative(shape):
    x = sym.Variable("x", shape)
    B, T, C = x.shape
    q = nn.Dense(8, base_axis=-1)(x + sym.constant(np.ones((40, 8), "float32"))[:T])
    assert q.reshape(B, T, 2, -1).shape == (*shape[:2], 2, 4)
    assert sym.tanh(q.reshape(-1, C)).reshape(B, T, -1).shape == shape
    assert x.reshape(B * T, -1).shape == (None, 8)
    assert x.reshape(B, -1).shape == (shape[0], None)
    assert x[:, :2].reshape(B, -1).shape == (shape[0], None)  # it may have one step
    assert sym.constant(TABLE)[:T].shape == (None, 4)
    assert (sym.arange(T).shape, sym.arange(T).dtype) == ((shape[1],), "int64")
    assert sym.full((B, 2), 1 / T).ndim == 2
    image = sym.conv2d(sym.Variable("image", ("n", 1, None, None)), channels=3, kernel_size=(3, 3))
    n, _, height, width = image.shape
    assert sym.relu(image).reshape(n, -1, height * width).shape == ("n", 3, None)


@pytest.mark.parametrize(
    "use",
    [range, int, float, math.sqrt, lambda n: TABLE[:n], lambda n: [0] * n, lambda n: bool(n - 1)],
)
@pytest.mark.parametrize("dim", ["time", None])
def test_python_cannot_count_by_an_open_length(use, dim):
    with pytest.raises(TypeError, match="not known until the function is called"):
        use(sym.Variable("x", (dim,)).shape[0])


def test_python_cannot_branch_by_an_open_length():
    (T,) = sym.Variable("x", ("time",)).shape
    for condition in T > 3, T > 3, T % 2 == 0:
        with pytest.raises(TypeError, match=r"sym\.cond"):
            bool(condition)
    with pytest.raises(sg.GraphError, match="number of outputs"):
        sym.split(sym.Variable("y", (2, 6)), T)


@pytest.mark.parametrize("target", ["numpy", pytest.param("llvm", marks=pytest.mark.exhaustive)])
def test_a_length_is_weakly_typed(target):
    (n,) = sym.Variable("x", ("n",), "float32").shape
    small, half = sym.constant(np.uint8([1, 200])), sym.constant([1, 60000], "float16")
    outputs = [small < n, half / n, small * n**0.5, n, sym.constant((n, 2), "int32")]
    function = sg.compile(outputs, target=target)
    for length in 7, 100_000:
        found = function(x=np.zeros(length, "float32"))
        assert [y.dtype for y in found] == ["bool", "float16", "float32", "int64", "int32"]
        assert found[0].tolist() == [True, length > 200] and found[4].tolist() == [length, 2]
        np.testing.assert_array_equal(found[1], np.float16(np.float32([1, 60000]) / length))
    with pytest.raises(sg.GraphError, match="300 does not fit uint8"):
        sg.compile(small + n, target=target)(x=np.zeros(300, "float32"))


def test_random_shapes_advance_their_stream():
    x = sym.Variable("x", ("n", 2), "float32")
    noise = sg.compile(sym.randn(shape=x.shape, seed=1), target="numpy")
    reference = sg.compile(sym.randn(shape=(3, 2), seed=1), target="numpy")
    for _ in range(2):
        np.testing.assert_array_equal(noise(x=np.zeros((3, 2))), reference())


def test_a_weight_sliced_by_a_length_is_trained():
    x = sym.Variable("x", ("time", 4), "float64")
    table = nn.Weight("positions", TABLE)
    loss = sym.sum(x * table[: x.shape[0]]) + sym.sum(table / x.shape[0])
    found = sg.compile(sg.grad(loss, table), target="numpy")(x=np.ones((2, 4)))
    np.testing.assert_array_equal(found[:, 0], [1.5, 1.5] + [0.5] * 38)


@pytest.mark.parametrize(
    ("build", "relation"),
    [
        (lambda x, y: x + y, r"shapes \(n, 2\) and \(m, 2\) do not broadcast"),
        (lambda x, y: x.reshape(y.shape[0], 4), r"the 2\*n elements of \(n, 2\) as \(m, 4\)"),
        (lambda x, y: sym.concatenate([x, x], axis=0) * y, r"\(2\*n, 2\) and \(m, 2\)"),
        (lambda x, y: sym.sum(x.reshape(-1, 4)) + y, r"\(-1, 4\) span the elements of \(n, 2\)"),
    ],
)
def test_a_broken_relation_is_named_before_anything_runs(build, relation, target):
    x, y = sym.Variable("x", ("n", 2), "float32"), sym.Variable("y", ("m", 2), "float32")
    calls = sym.Variable("calls", init=0.0)
    function = sg.compile(build(x, y), [x, y], updates={calls: calls + 1}, target=target)
    with pytest.raises(sg.InputError, match=f"by name: .*{relation}.*\n  where n = 3, m = 5"):
        function(np.ones((3, 2)), np.ones((5, 2)))
    assert function.params["calls"] == 0


def test_a_window_cannot_have_a_negative_length():
    x, i = sym.Variable("x", ("n",), "float32"), sym.Variable("i", (), "int64")
    function = sg.compile(x[i : i + (x.shape[0] - 3)], target="numpy")
    assert function(x=np.arange(5), i=1).tolist() == [1, 2]
    with pytest.raises(sg.InputError, match="ends before it starts"):
        function(x=np.arange(2), i=1)


def test_unpooling_restores_open_lengths():
    x = sym.Variable("x", (1, 1, "width"), "float32")
    pooled = nn.MaxPoolNd(2, strides=2)(x)
    function = sg.compile(nn.MaxUnpoolNd()(pooled, pooled), [x], target="numpy")
    assert function([[[1, 2, 4, 3, 9]]]).tolist() == [[[0, 2, 4, 0, 0]]]

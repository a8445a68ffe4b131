"""Nodes that draw random numbers, and the others that only training uses."""

import numpy as np
import onnx
import pytest
from scipy import stats

import symgrad as sg
from symgrad import sym
from tests.frontend.onnx.models import in_onnxruntime, normal, one_node, parsed
from tests.lengths import watching_compiles

MANY = np.zeros(4000, np.float32)


def compiled(model, target="numpy"):
    return sg.compile(sg.onnx.load(model).outputs, target=target)


@pytest.mark.parametrize(
    ("kind", "arrays", "attributes", "distribution"),
    [
        ("RandomNormal", [], {"shape": [4000], "mean": 2.0, "scale": 3.0}, stats.norm(2, 3)),
        ("RandomNormalLike", [MANY.astype(int)], {"dtype": 11}, stats.norm()),
        ("RandomUniform", [], {"shape": [4000], "low": -1.0, "high": 3.0}, stats.uniform(-1, 4)),
        ("RandomUniformLike", [MANY], {}, stats.uniform()),
    ],
)
def test_each_call_draws_afresh_from_the_distribution(kind, arrays, attributes, distribution):
    model, arguments = one_node(kind, *arrays, seed=1.5, **attributes)
    function = compiled(model)
    (first,), (second,), (expected,) = (
        *(function(**arguments) for _ in range(2)),
        in_onnxruntime(model, arguments),
    )
    assert (first.shape, first.dtype) == (expected.shape, expected.dtype)
    assert stats.kstest(first, distribution.cdf).pvalue > 0.001
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
    np.testing.assert_array_equal(compiled(model)(**arguments)[0], first)


def test_without_a_seed_nodes_are_independent_and_follow_the_global_one():
    model = parsed("g (float[n] x) => (a, b) { a = RandomNormalLike(x)  b = RandomNormalLike(x) }")

    def drawn(seed, target="numpy"):
        sg.seed(seed)
        return compiled(model, target)(x=MANY)

    assert abs(np.corrcoef(*drawn(0))[0, 1]) < 0.06
    np.testing.assert_allclose(drawn(0, "llvm"), drawn(0), atol=1e-5)
    assert not np.array_equal(drawn(0), drawn(1))


def test_discrete_draws_have_their_chances():
    model, arguments = one_node("Bernoulli", MANY + np.float32([[0], [0.2], [1]]), seed=0.0)
    np.testing.assert_allclose(compiled(model)(**arguments)[0].mean(1), [0, 0.2, 1], atol=0.02)
    logits = np.float32([[0, np.log(3), -np.inf]]) + 200
    model, arguments = one_node("Multinomial", logits, sample_size=4000, seed=0.0)
    (picks,) = compiled(model)(**arguments)
    assert (picks.shape, picks.dtype) == ((1, 4000), np.int32)
    np.testing.assert_allclose(np.bincount(picks[0]) / 4000, [0.25, 0.75], atol=0.02)


DROPOUT = (
    "g (float[n] x, bool training) => (y, mask) { y, mask = Dropout <seed = 3> (x, p, training) }"
)


def test_dropout_has_one_mask_for_its_result_and_its_gradient():
    model, x = sg.onnx.load(parsed(DROPOUT, p=np.float32(0.25))), normal(4000)
    outputs = [*model.outputs, sg.grad(sym.sum(model["y"]), model["x"])]
    function = sg.compile(outputs, target="numpy")
    y, mask, slope = function(x=x, training=True)
    assert mask.mean() == pytest.approx(0.75, abs=0.02)
    np.testing.assert_allclose([y, slope], [x * mask / 0.75, mask / 0.75], 1e-6)
    np.testing.assert_array_equal(function(x=x, training=False)[0], x)


NESTED = {
    "Loop": """y = Loop(three, "") <body = outer (int64 i, bool a) => (b, rows) {
        b = Identity(a)
        rows = Loop(three, "") <body = inner (int64 j, bool c) => (d, row) {
            d = Identity(c)  row = RandomUniform <shape = [3], dtype = 11> () }> }>""",
    "Scan": """y = Scan(x) <num_scan_inputs = 1, body = f (float[] row) => (drawn) {
        drawn = RandomUniformLike <dtype = 11> (row) }>""",
}


@pytest.mark.parametrize("name", NESTED)
def test_each_iteration_draws_afresh(name, tmp_path):
    model = sg.onnx.load(parsed(f"g (float[3, 9] x) => (y) {{ {NESTED[name]} }}", three=3))
    function, call = sg.compile(model.outputs, model.inputs, target="numpy"), {"x": normal(3, 9)}
    assert np.unique([function(**call), function(**call)]).size == 54
    sg.onnx.save(tmp_path / "again.onnx", model)
    assert np.unique(in_onnxruntime(onnx.load(tmp_path / "again.onnx"), call)).size == 27


@pytest.mark.exhaustive
def test_a_random_length_compiles_nothing_new():
    graph = """g () => (y) {
        u = RandomUniform <shape = [1], low = 20.0, high = 200.0, seed = 1.0> ()
        n = Cast <to = 7> (u)  y = ConstantOfShape(n) }"""
    with watching_compiles() as seen:
        function = compiled(parsed(graph), "llvm")
        assert len({function()[0].size for _ in range(9)}) > 5
    assert len(seen) == 2


def test_a_saved_function_continues_its_stream(tmp_path):
    function = compiled(one_node("RandomNormal", shape=[3])[0])
    function()
    sg.save(tmp_path / "noise.sg", function)
    np.testing.assert_array_equal(sg.load(tmp_path / "noise.sg")(), function())


def test_a_gradient_through_noise_is_not_written(tmp_path):
    model = sg.onnx.load(
        parsed(DROPOUT.replace(", bool training", ""), p=np.float32(0.5), training=True)
    )
    with pytest.raises(sg.GraphError, match="cannot be written"):
        sg.onnx.save(tmp_path / "slope.onnx", sg.grad(sym.sum(model["y"]), model["x"]))


@pytest.mark.parametrize(
    ("opset", "mode", "more"), [(21, "training_mode = 1,", ""), (9, "", ", a, b")]
)
def test_batch_norm_in_training_gives_the_next_statistics(opset, mode, more):
    graph = f"""g (float[n, 2] x) => (y) {{
        y, next_mean, next_var{more} = BatchNormalization <{mode} momentum = 0.75> (
            x, scale, bias, mean, var) }}"""
    ones, x = np.ones(2, np.float32), normal(50, 2) + 3
    model = sg.onnx.load(parsed(graph, opset, scale=ones, bias=0 * ones, mean=0 * ones, var=ones))
    updates = {model["mean"]: model["next_mean"], model["var"]: model["next_var"]}
    step = sg.compile(model["y"], updates=updates, target="numpy")
    np.testing.assert_allclose(step(x=x), (x - x.mean(0)) / x.std(0), atol=1e-4)
    np.testing.assert_allclose(step.params["mean"], x.mean(0) / 4, 1e-5)
    np.testing.assert_allclose(step.params["var"], 0.75 + x.var(0) / 4, 1e-5)

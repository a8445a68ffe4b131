"""What ONNX infers of shapes, and what a file states of them, may be wrong."""

import numpy as np
import onnx
import pytest

import symgrad as sg
from symgrad import sym
from tests.frontend.onnx.models import assert_matches_onnxruntime, in_onnxruntime, normal, parsed

WINDOWS = "<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>"


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("opset", [18, 22])
@pytest.mark.parametrize("is_stated", [False, True])
def test_no_window_starts_in_the_padding(kind, opset, is_stated):
    model = parsed(f"g (float[n, 1, 3] x) => (y) {{ y = {kind} {WINDOWS} (x) }}", opset)
    model = onnx.shape_inference.infer_shapes(model) if is_stated else model
    assert sg.onnx.load(model)["y"].shape == ("n", 1, 2)
    assert_matches_onnxruntime(model, {"x": normal(4, 1, 3)})


@pytest.mark.parametrize(
    "pooled",
    [
        f"pooled = MaxPool {WINDOWS} (x)",
        f"pooled, at = MaxPool {WINDOWS} (x)",
        # No sample length suits this, so the check goes on from ONNX's word for it.
        f"lines = Reshape(rows, shape)  pooled = MaxPool {WINDOWS} (lines)",
        f"""pooled = If(true) <
            then_branch = a () => (u) {{ u = MaxPool {WINDOWS} (x) }},
            else_branch = b () => (v) {{ v = AveragePool {WINDOWS} (x) }}
        >""",
    ],
)
def test_what_follows_a_wrong_forecast_is_corrected_too(pooled, tmp_path):
    text = f"""g (float[n, 1, 3] x, float[n, m] rows) => (y) {{
        {pooled}
        twice = Concat <axis = 2> (pooled, pooled)
        y = Flatten(twice)
    }}"""
    model, call = parsed(text, 18, shape=[0, 1, 3], true=True), {"x": normal(5, 1, 3)}
    call["rows"] = normal(5, 3)
    loaded = sg.onnx.load(model)
    f = sg.compile(sym.dense(loaded["y"], units=7, name="head"), loaded.inputs, target="numpy")
    assert f.params["head_weight"].shape == (7, 4)
    assert f(**call).shape == (5, 7)
    sg.onnx.save(tmp_path / "again.onnx", loaded)
    (found,) = in_onnxruntime(onnx.load(tmp_path / "again.onnx"), call)
    np.testing.assert_array_equal(found, in_onnxruntime(model, call)[0], strict=True)


@pytest.mark.parametrize("stale", ["float[1, 3]", "float[n, 7]", "float[n]"])
def test_what_a_subgraph_declares_binds_nobody(stale):
    text = f"""g (float[n, 2, 3] x, bool c) => (y) {{
        z = If(c) <
            then_branch = a () => ({stale} u) {{ u = Abs(x) }},
            else_branch = b () => ({stale} v) {{ v = Neg(x) }}
        >
        y = Softmax(z)
    }}"""
    x, y = normal(4, 2, 3), sg.onnx.load(parsed(text, 11))["y"]
    expected = np.exp(-x) / np.exp(-x).sum((1, 2), keepdims=True)
    np.testing.assert_allclose(sg.compile(y, target="numpy")(x=x, c=False), expected, 1e-5)


@pytest.mark.parametrize("stale", ["float[n, 7]", "float[n]", "float[1, 7, 1]"])
def test_a_stale_statement_does_not_reach_what_is_built_on_it(stale, tmp_path):
    text = f"g (float[n, m] x) => ({stale} y) {{ s = Shape(x)  t = Abs(s)  y = Reshape(x, t) }}"
    model = parsed(text)
    product = sg.onnx.load(model)["y"] @ normal(3, 2)
    x = normal(4, 3)
    np.testing.assert_allclose(sg.compile(product, target="numpy")(x=x), x @ normal(3, 2), 1e-5)
    sg.onnx.save(tmp_path / "again.onnx", sg.onnx.load(model))
    (y,) = onnx.load(tmp_path / "again.onnx").graph.output
    assert [dim.HasField("dim_value") for dim in y.type.tensor_type.shape.dim] == [False, False]

"""Quantised files reach the integer kernels, and give the standard's results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

import symgrad as sg
import symgrad.onnx
from tests.compiler.test_integer_products import kernels, random
from tests.frontend.onnx.models import parsed

# The reference evaluator is the oracle, as onnxruntime's kernels saturate on some processors.
CONSTANTS = {
    "zero": np.uint8(131),
    "even": np.uint8(130),  # the reference QLinearConv rounds ties after adding its zero point
    "w_zero": np.int8(-3),
    "scale": np.float32(2**-5),
    "y_scale": np.float32(4),
    "matrix": random("int8", 72, 64),
    "kernel": random("int8", 32, 16, 3, 3),
}
ROWS, IMAGE = (2, 9, 72), (1, 16, 7, 9)
BOTH = "x, scale, zero, {}, scale, w_zero, y_scale, {}"
QDQ = "a = DequantizeLinear(x, scale, zero)\n b = DequantizeLinear({}, scale, w_zero)\n y = {}"
GRAPHS = {
    "MatMulInteger": (ROWS, "int32", "y = MatMulInteger(x, matrix, zero, w_zero)"),
    "QLinearMatMul": (ROWS, "uint8", f"y = QLinearMatMul({BOTH.format('matrix', 'zero')})"),
    "ConvInteger": (IMAGE, "int32", "y = ConvInteger<pads=[1,1,1,1]>(x, kernel, zero, w_zero)"),
    "QLinearConv": (
        IMAGE,
        "uint8",
        f"y = QLinearConv<pads=[1,0,1,2]>({BOTH.format('kernel', 'even')})",
    ),
    "QDQ MatMul": (ROWS, "float", QDQ.format("matrix", "MatMul(a, b)")),
    "QDQ Conv": (IMAGE, "float", QDQ.format("kernel", "Conv<pads=[1,1,1,1]>(a, b)")),
    "DynamicQuantizeLinear": (
        ROWS,
        "int32",
        "f = Cast<to=1>(x)\n q, s, z = DynamicQuantizeLinear(f)\n y = MatMulInteger(q, matrix, z)",
    ),
}
QUICK = "QLinearMatMul", "QDQ Conv"


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.exhaustive) for x in GRAPHS]
)
def test_a_quantised_product(name):
    shape, dtype, body = GRAPHS[name]
    signature = f"g (uint8{list(shape)} x) => ({dtype}[{', '.join('?' * len(shape))}] y)"
    model = parsed(f"{signature} {{ {body} }}", **{n: x for n, x in CONSTANTS.items() if n in body})
    outputs, x = sg.onnx.load(model).outputs, random("uint8", *shape)
    assert [dtype.is_integer for dtype in kernels(outputs)] == [True]
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    assert_allclose(sg.compile(outputs)(x=x)[0], expected, rtol=0, atol=0, strict=True)

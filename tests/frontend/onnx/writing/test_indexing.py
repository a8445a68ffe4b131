"""Reads and writes at run-time positions, along axes whose lengths stay open."""

import numpy as np
import onnxruntime
import pytest

import symgrad as sg
from symgrad import sym

X = sym.Variable("x", ("b", 6), "float32")
AT, IDS = sym.Variable("at", (), "int64"), sym.Variable("ids", ("n",), "int64")

PROGRAMS = {
    "row": lambda: sym.set_item(X, AT, 2.0),
    "column": lambda: sym.set_item(X.T, (slice(None), AT), 3.0),
    "rows": lambda: sym.set_item(X, IDS, X[IDS] * 2),
    "elements": lambda: sym.set_item(X, (IDS, IDS), 1.0),
    "window": lambda: X[AT : AT + 1, 1:],
    "window_and_index": lambda: sym.set_item(X, (IDS, ..., slice(AT, AT + 4, 2)), 0.5),
    "dynamic_slice": lambda: sym.dynamic_slice(X, [AT, 1], (1, 3)),
    "update_slice": lambda: sym.dynamic_update_slice(X, X[0][None, :4] * 2, [AT]),
    "halves": lambda: sym.cast(sym.scatter_add(sym.cast(X, "float16"), IDS, 0.25), "float32"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_open_lengths(name, tmp_path):
    y = PROGRAMS[name]()
    outputs = {"y": y + 0 * sym.cast(sym.sum(IDS) + AT, "float32")}
    outputs["gradient"] = sg.grad(sym.sum(y * y), X)
    sg.onnx.save(tmp_path / "m.onnx", outputs)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    reference = sg.compile([*outputs.values()], target="numpy")
    for rows, count in (1, 1), (5, 9):
        x = np.arange(rows * 6, dtype="float32").reshape(rows, 6)
        given = {"x": x, "at": np.array(rows // 2), "ids": np.arange(count) % rows}
        for got, expected in zip(session.run(None, given), reference(**given), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)

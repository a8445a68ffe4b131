import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from symgrad import sym
from symgrad.symbol import values_of
from symgrad.tools.indices import integer_limits
from symgrad.tools.model import Model

DIMS = "--dim", "batch=2", "--dim", "length=5"


def test_named_dimensions_take_lengths_one_by_one(tagger, output, error):
    assert "%tokens: int64[batch, length]" in output("ir", "net.onnx")
    assert "%tokens: int64[2, length]" in output("ir", "net.onnx", "--dim", "batch=2")
    assert "%scale: float32[2, 5]" in output("ir", "net.onnx", "--shape", "tokens=2,5")
    message = error("profile", "net.onnx", "--dim", "batch=2", "--shape", "unused=1")
    assert message.endswith("fill in --dim length=?\n")


def test_a_nameless_dimension_needs_a_shape(write_onnx, error):
    write_onnx("g (float[?, n] x) => (float[?, n] y) { y = Relu(x) }")
    assert "fill in --shape x=?,n" in error("profile", "net.onnx")


def test_run_names_outputs_as_the_file_does(tagger, output):
    scale, tokens = np.array([[1.0, 2.0, 0.5]]), np.array([[3, 49, 0]])
    np.savez("inputs.npz", scale=scale, tokens=tokens, unused=np.zeros(1))
    output("run", "net.onnx", "--input", "inputs.npz", "--output", "out.npz")
    with np.load("out.npz") as found:
        assert found.files == ["scores", "embedded"]
        for array, expected in zip(found.values(), tagger(scale, tokens), strict=True):
            np.testing.assert_allclose(array, expected, atol=1e-5)


def test_gradients_are_checked_in_float64(tagger, output):
    printed = output("check", "net.onnx", *DIMS, "--elements", "20")
    assert "in float64" in printed and printed.endswith("passed\n")
    assert "weight: 20 of 1920 elements checked\n" in printed


def test_a_profile_names_the_files_nodes(tagger, output):
    assert "MatMul" in output("profile", "net.onnx", *DIMS, "--grad")


def test_a_file_is_cut_at_a_name_and_may_have_any_name(tagger, output):
    Path("net.onnx").rename("10:30")
    printed = output("ir", "10:30:product")
    assert "MatMul" in printed and "Tanh" not in printed


def test_a_script_may_name_a_loaded_model(tagger, write, output):
    write("import symgrad.onnx\nit = symgrad.onnx.load('net.onnx').freeze('table')")
    np.savez("inputs.npz", scale=[[1.0]], tokens=[[3]])
    printed = output("run", "model.py:it", "--input", "inputs.npz", "--target", "numpy")
    assert [line.partition(":")[0] for line in printed.splitlines()] == ["scores", "embedded"]


def test_only_run_takes_an_input_that_decides_a_shape(write_onnx, output, error):
    write_onnx("g (float[6] x, int64[2] to) => (float[?, ?] y) { y = Reshape(x, to) }")
    np.savez("inputs.npz", x=np.arange(6), to=[3, -1])
    assert output("run", "net.onnx", "--input", "inputs.npz").startswith("y: float32[3, 2] =")
    assert "Reshape" in output("ir", "net.onnx")
    for command in (["ir", "--stage", "plan"], ["check"], ["profile"], ["export"]):
        assert "depend on the values in the input 'to'" in error(*command, "net.onnx")


def test_a_wrong_file_is_explained(tagger, error):
    assert "no value called 'score'" in error("ir", "net.onnx:score")
    Path("net.onnx").write_bytes(Path("net.onnx").read_bytes()[:-50])
    assert "'net.onnx' is truncated" in error("ir", "net.onnx")


def test_only_onnx_files_need_the_package(tagger):
    script = """
import contextlib, sys
sys.modules["onnx"] = None
from symgrad.tools.cli import main
for source in ("model.py:loss", "net.onnx"):
    with contextlib.suppress(SystemExit):
        main(["ir", source])
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "softmax_cross_entropy" in ended.stdout
    assert ended.stderr.startswith(
        "error: cannot read 'net.onnx': ONNX files need the onnx package"
    )


@pytest.mark.parametrize(
    ("use", "limit"),
    [
        (lambda table, i: sym.take(table, i.reshape((2, 2)), 0), 300),
        (lambda table, i: sym.take(table, i, 0)[:, :4] + sym.take(table, i, 1)[:4], 7),
        (lambda table, i: sym.take(table, i, 0) + sym.take(table, i + 1, 0), 2),
        (lambda table, i: table[0, :4] * i, 2),
    ],
)
def test_made_up_indices_cover_their_table(use, limit):
    table, indices = sym.Variable("table", (300, 7), "float32"), sym.Variable("i", (4,), "int32")
    step = Model.of(values_of(use(table, indices))).step("a test")
    assert integer_limits(step.results) == {"i": limit}

import sys
import textwrap
from typing import NamedTuple

import numpy as np
import pytest

from symgrad.tools.cli import main

MODEL = """\
import symgrad as sg
from symgrad import optim, sym

x = sym.Variable("x", shape=("batch", 6), dtype="float32")
t = sym.Variable("t", shape=("batch",), dtype="int64")
hidden = sym.relu(sym.dense(x, units=8, name="fc1"))
logits = sym.dense(hidden, units=3, name="fc2")
loss = sym.softmax_cross_entropy(logits, t)
step = sg.compile(loss, updates=optim.SGD(lr=sym.Variable("rate", ())).updates(loss))
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Writes `model.py` in a fresh working folder: a small classifier, and then any more code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("SYMGRAD_TEST_TARGETS", raising=False)

    def write(more=""):
        (tmp_path / "model.py").write_text(MODEL + textwrap.dedent(more))

    write()
    return write


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        return Result(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def output(run):
    def output(*arguments):
        status, out, err = run(*arguments)
        assert (status, err) == (0, "")
        return out

    return output


@pytest.fixture
def error(run):
    def error(*arguments):
        status, _, err = run(*arguments)
        assert status != 0
        assert err.startswith("error: ") and err.count("error: ") == 1 and "Traceback" not in err
        return err

    return error


@pytest.fixture
def write_onnx():
    """Writes `net.onnx`, given its graph in ONNX's text syntax, and its weights."""

    def write_onnx(graph, **weights):
        import onnx

        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(w, n) for n, w in weights.items()
        )
        onnx.save(model, "net.onnx")

    return write_onnx


@pytest.fixture
def tagger(write_onnx):
    """Writes a small `net.onnx` that scores tokens, and gives what it computes."""
    rng = np.random.default_rng(0)
    table, weight = (rng.normal(size=shape).astype("float32") for shape in [(50, 40), (40, 48)])
    write_onnx(
        """
        tagger (float[batch, length] scale, int64[batch, length] tokens, float[1] unused)
            => (float[batch, length, 48] scores, float[batch, length, 40] embedded) {
            embedded = Gather(table, tokens)
            product = MatMul(embedded, weight)
            last = Constant<value_ints = [2]>()
            half = Constant<value_float = 0.5>()
            factor = Unsqueeze(scale, last)
            scaled = Mul(product, factor)
            halved = Mul(scaled, half)
            scores = Tanh(halved)
        }
        """,
        table=table,
        weight=weight,
    )

    def tagger(scale, tokens, weight=weight):
        return np.tanh(table[tokens] @ weight * scale[..., None] / 2), table[tokens]

    return tagger

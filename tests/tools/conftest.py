import sys
import textwrap
from typing import NamedTuple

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

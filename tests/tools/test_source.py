import sys
from pathlib import Path

import pytest

TINY = 'from symgrad import sym\ny = sym.exp(sym.Variable("x"))  # é\n'


@pytest.mark.parametrize(
    "definition",
    [
        "it = loss",
        "it = [logits, loss]",
        "it = sym.Group([loss])",
        "it = sg.graph_util.Graph(loss)",
        "it = step",
        "it = lambda: (loss,)",
        "def it(): return step",
        "it = sg.jit(lambda x, t: sym.softmax_cross_entropy(x, t))",
        "it = sg.jit(lambda d: sym.softmax_cross_entropy(d[0], [0]), target='numpy')\n"
        "it([sg.Tensor([[1.0, 2.0]])])",
    ],
)
def test_each_kind_of_graph_is_found(definition, write, output):
    write(definition)
    assert "softmax_cross_entropy(" in output("ir", "model.py:it")


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("bom.py", TINY.encode("utf-8-sig")),
        ("crlf.py", TINY.replace("\n", "\r\n").encode("utf-8-sig")),
        ("latin.py", b"# coding: latin-1\n" + TINY.encode("latin-1")),
        ("my models/run 2.py", TINY.encode()),
        ("c:/10:30 é.py", TINY.encode()),
        ("symgrad.py", TINY.encode()),
        ("no_suffix", TINY.encode()),
    ],
)
def test_files_load_as_people_save_them(path, content, output):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(content)
    assert "exp(%x)" in output("ir", f"{path}:y")


def test_the_file_imports_its_neighbours(output):
    Path("nets").mkdir()
    Path("nets/a_neighbour.py").write_text(TINY, "utf-8")
    Path("nets/net.py").write_text("from a_neighbour import y")
    assert "exp(%x)" in output("ir", "nets/net.py:y")
    del sys.modules["a_neighbour"]


def test_the_file_runs_as_a_module_that_is_not_main(write, run):
    write("""
        import argparse, dataclasses
        argparse.ArgumentParser().parse_args()
        @dataclasses.dataclass
        class Settings:
            units: "int" = 3
        print("chatter")
        if __name__ == "__main__":
            raise RuntimeError
    """)
    status, out, err = run("ir", "model.py:loss")
    assert (status, err) == (0, "chatter\n") and out.startswith("graph(")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.py:loss", "no such file: 'absent.py'"),
        ("absent.py", "no such file: 'absent.py'"),
        (".:loss", "'.' is not a file"),
        ("model.py", "as in model.py:loss"),
        ("model.py:", "as in model.py:loss"),
        ("model.py:los", "no 'los'; it has: x, t, hidden, logits, loss, step"),
        ("model.py:sg", "is module, not a symbol"),
    ],
)
def test_a_wrong_source_is_explained(source, message, error):
    assert message in error("ir", source)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("it = (", "model.py:10: SyntaxError"),
        ("it = 1 / 0", "model.py:10: ZeroDivisionError: division by zero"),
        ("import json\njson.loads('')", "model.py:11: JSONDecodeError"),
        ("raise SystemExit(0)", "model.py:10: SystemExit"),
        ("it = x + logits", "model.py:10: GraphError: add"),
        ("def it():\n    return missing", "model.py:11: NameError"),
        ("def it(units): pass", "model.py:it: TypeError: it() missing 1 required"),
        ("def it(): pass", "model.py:it returns NoneType"),
        ("it = [loss, 3]", "model.py:it is list"),
        ("it = []", "model.py:it is list"),
        ("it = x + sym.Variable('x')", "two different variables are called 'x'"),
        ("\0", "null bytes"),
    ],
)
def test_a_fault_in_the_file_is_located(code, message, write, error):
    write(code)
    assert message in error("ir", "model.py:it", "--shape", "x=2,6")


def test_an_interrupt_is_no_traceback(write, run):
    write("raise KeyboardInterrupt")
    status, _, err = run("ir", "model.py:loss")
    assert (status, err.strip()) == (130, "error: interrupted")


def test_a_jitted_step_is_exported(write, output):
    write("""
        import numpy as np
        layer = sg.nn.Dense(2)
        sgd = optim.SGD(params=layer)

        @sg.jit
        def train(batch):
            sgd.zero_grad()
            loss = sym.sum(layer(batch["x"]))
            loss.backward()
            sgd.step()
            return loss

        train.graph({"x": np.ones((4, 3), "float32")})
    """)
    output("export", "model.py:train", "--name", "train", "--output", "out")
    assert "batch_x" in Path("out/train.h").read_text()

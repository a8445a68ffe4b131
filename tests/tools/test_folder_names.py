"""Nothing that is made to be passed on tells where its author's files were."""

import copy
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symgrad as sg
from symgrad.ir import tensor_file
from symgrad.ir.origin import without_folders

MORE = """
rows = sym.scan(lambda h, row: (h + row, h), sym.zeros_like(logits[0]), logits)[1]
picked = sym.take(rows, t, axis=0, name="pick")
lookup = sg.compile(picked, target="numpy")
stuck = sym.cast(sym.argsort(logits), "float32") + sym.Variable("open", dtype="float32")
"""
FAILING = {"x": [[0.0] * 6], "t": [7]}


@pytest.fixture
def script(write):
    write(MORE)
    (folder := Path("private plans").resolve()).mkdir()
    return str(Path("model.py").rename(folder / "model.py"))


def assert_tells_nothing(data):
    for folder in "private plans", sys.prefix, str(Path(__file__).parents[2]):
        assert folder.encode() not in data


@pytest.mark.parametrize("name", ["picked", "lookup", "step"])
def test_saved_files_and_pickles(script, name):
    made = runpy.run_path(script)[name]
    sg.save("first.sg", made)
    sg.save("second.sg", sg.load("first.sg"))
    pickles = pickle.dumps(made), pickle.dumps(copy.deepcopy(made))
    for data in (Path("first.sg").read_bytes(), Path("second.sg").read_bytes(), *pickles):
        assert b"model.py" in data
        assert_tells_nothing(data)


@pytest.mark.parametrize("folder", [b"/home/private plans/", rb"C:\\private plans\\"])
def test_an_older_file_loses_its_folders_when_it_is_saved_again(script, folder):
    sg.save("old.sg", runpy.run_path(script)["picked"])
    arrays, metadata = tensor_file.read("old.sg")
    text = arrays["symgrad:graph"].tobytes().replace(b"model.py", folder + b"model.py")
    tensor_file.write("old.sg", {**arrays, "symgrad:graph": np.frombuffer(text, "u1")}, metadata)
    sg.save("new.sg", sg.load("old.sg"))
    assert_tells_nothing(Path("new.sg").read_bytes())


def test_onnx_files(script):
    sg.onnx.save("model.onnx", runpy.run_path(script)["lookup"])
    assert_tells_nothing(Path("model.onnx").read_bytes())


@pytest.mark.parametrize(
    ("command", "name", "options"),
    [
        ("export", "picked", ["--dim", "batch=2"]),
        ("view", "picked", ["--dim", "batch=2", "--grad", "--stage", "asm"]),
        ("view", "stuck", []),  # whose page quotes errors
    ],
)
def test_what_commands_write(script, run, command, name, options):
    assert run(command, f"{script}:{name}", *options).status == 0
    written = b"".join(path.read_bytes() for path in Path().iterdir() if path.is_file())
    assert b"model.py:" in written
    assert_tells_nothing(written)


def test_copies_still_point_at_the_line(script):
    function = runpy.run_path(script)["lookup"]
    for each in function, copy.deepcopy(function), pickle.loads(pickle.dumps(function)):
        with pytest.raises(IndexError) as raised:
            each(**FAILING)
        assert f"'pick' at {script}:12: picked = sym.take(" in str(raised.value)
        assert "'pick' at model.py:12: picked = sym.take(" in without_folders(str(raised.value))


def test_a_later_run_of_the_script_finds_the_line(script):
    sg.save("lookup.sg", runpy.run_path(script)["lookup"])
    with open(script, "a") as file:
        file.write(f"sg.load('lookup.sg')(**{FAILING})")
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert f"'pick' at {script}:12: picked = sym.take(" in ended.stderr

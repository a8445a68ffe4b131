"""Large initialisers are read straight from the file, and parameters share their pages."""

import gc
import os
import pickle
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import symgrad as sg
from symgrad import sym
from tests.frontend.onnx.models import normal, parsed

TEXT = "g (float[n, 128] x) => (y) { h = MatMul(x, w)  s = Add(h, b)  y = MatMul(s, v) }"
WEIGHTS = {"w": normal(128, 129), "b": normal(129), "v": normal(129, 200, seed=1)}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares the pages")


@pytest.fixture
def path(tmp_path):
    onnx.save(parsed(TEXT, **WEIGHTS), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def resident():
    return 1024 * int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def assert_has_the_weights(function):
    for name, array in WEIGHTS.items():
        np.testing.assert_array_equal(function.params[name], array, strict=True)


def test_a_later_change_to_the_file_does_not_show(path):
    model = sg.onnx.load(path)
    path.write_bytes(b"")
    assert_has_the_weights(sg.compile(model.outputs, target="numpy"))
    assert_has_the_weights(sg.compile(pickle.loads(pickle.dumps(model["y"])), target="numpy"))


def test_training_one_function_leaves_the_others_alone(path):
    model = sg.onnx.load(path)
    w, earlier = model["w"], sg.compile(model.outputs, target="numpy")
    step = sg.compile(sym.sum(w), updates={w: w + 1})
    step()
    np.testing.assert_array_equal(step.params["w"], WEIGHTS["w"] + 1)
    assert_has_the_weights(earlier)
    assert_has_the_weights(sg.compile(model.outputs, target="numpy"))


def test_a_large_file_cut_anywhere_is_refused(path):
    data = path.read_bytes()
    for length in (*range(70_000, len(data), 9001), len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(sg.InputError, match="truncated"):
            sg.onnx.load(path)


def test_data_that_does_not_fit_its_shape_is_named(path):
    model = onnx.load(path)
    model.graph.initializer[0].raw_data += bytes(4)
    onnx.save(model, path)
    with pytest.raises(sg.InputError, match="the tensor 'w' is damaged"):
        sg.onnx.load(path)


@on_linux
def test_weights_load_where_no_temporary_file_can_be_made(path, monkeypatch):
    def refuse():
        raise PermissionError

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    assert_has_the_weights(sg.compile(sg.onnx.load(path).outputs, target="numpy"))


@on_linux
def test_a_model_that_is_only_run_holds_its_weights_once(tmp_path):
    table = np.ones((4096, 2048), np.float32)
    onnx.save(parsed("g () => (y) { y = ReduceMax(t) }", t=table), tmp_path / "table.onnx")
    gc.collect()
    before, descriptors = resident(), len(os.listdir("/proc/self/fd"))
    function = sg.compile(sg.onnx.load(tmp_path / "table.onnx")["y"], target="numpy")
    assert function() == 1
    assert resident() - before < 1.5 * table.nbytes
    del function
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) <= descriptors


@on_linux
def test_a_packed_weight_is_held_once_and_can_still_be_read_and_written(tmp_path):
    w, x = np.ones((4096, 2048), np.float32), np.ones((32, 4096), np.float32)
    text = "g (float[32, 4096] x) => (y) { y = MatMul(x, w) }"
    onnx.save(parsed(text, w=w), tmp_path / "model.onnx")
    model = sg.onnx.load(tmp_path / "model.onnx")
    function, before = sg.compile(model.outputs), resident()
    assert (function(x=x)[0] == 4096).all()
    assert resident() - before < 1.5 * w.nbytes
    assert (function.params["w"] == 1).all()
    function.params["w"] = 2 * w
    assert (function(x=x)[0] == 8192).all()
    assert (function.params["w"] == 2).all()

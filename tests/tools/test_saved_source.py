import runpy
from pathlib import Path

import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir import tensor_file

SHAPES = "--shape", "x=4,6"


@pytest.fixture
def model():
    return runpy.run_path("model.py")


@pytest.mark.parametrize("name", ["loss", "step"])
@pytest.mark.parametrize("stage", ["graph", "inferred", "plan"])
def test_a_saved_file_prints_as_its_source_does(name, stage, model, output):
    sg.save("model.sg", model[name])
    options = "--grad", "--stage", stage, *SHAPES
    assert output("ir", "model.sg", *options) == output("ir", f"model.py:{name}", *options)


@pytest.mark.parametrize("file", ["checkpoint", "10:30 é.safetensors", "misnamed.py"])
def test_a_saved_file_may_have_any_name(file, model, output):
    sg.save(file, model["loss"])
    assert "softmax_cross_entropy(" in output("ir", file)


def test_a_saved_function_is_checked_at_its_saved_weights(output):
    w = sym.Variable("w", (3,), "float64", init=-1.0)
    x = sym.dropout(sym.Variable("x", (3,)), 0.5, training=True)
    f = sg.compile(sym.log(w) * x, target="numpy")
    f.params["w"] = [1, 2, 3]  # at its init, the logarithm has no value
    sg.save("model.sg", f)
    printed = output("check", "model.sg", "--target", "numpy")
    assert "w: 3 of 3 elements checked" in printed and printed.endswith("passed\n")


def test_a_saved_loop_beside_16_bit_floats_is_checked(output):
    h, _ = sym.scan(lambda h, _: (sym.tanh(h), None), sym.Variable("x", (3,), "float32"), length=2)
    sg.save("model.sg", h * sym.cast(sym.constant([1.5], "float16"), "float32"))
    assert "x: 3 of 3 elements checked" in output("check", "model.sg", "--target", "numpy")


def test_the_saved_target_need_not_exist_here(model, output):
    sg.save("model.sg", model["step"])
    arrays, metadata = tensor_file.read("model.sg")
    text = arrays["symgrad:graph"].tobytes().replace(b'"llvm"', b'"cuda:99"')
    tensor_file.write("model.sg", {**arrays, "symgrad:graph": memoryview(text)}, metadata)
    with pytest.raises(sg.InputError, match="cannot compile"):
        sg.load("model.sg")
    assert "softmax_cross_entropy(" in output("ir", "model.sg")


def test_the_saved_memory_limit_holds(model, error):
    sg.save("model.sg", sg.compile(model["logits"], memory_limit=4096))
    assert "memory_limit" in error("ir", "model.sg", "--stage", "plan", "--shape", "x=4096,6")


def test_a_wrong_saved_file_is_explained(model, error):
    sg.save("model.sg", model["step"])
    assert "holds one graph: leave out :loss" in error("ir", "model.sg:loss")
    Path("model.sg").write_bytes(Path("model.sg").read_bytes()[:-1])
    assert "'model.sg' is truncated" in error("check", "model.sg")
    Path("model.sg").write_bytes(b"")
    assert "'model.sg' is empty" in error("ir", "model.sg")

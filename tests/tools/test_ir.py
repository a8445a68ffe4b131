import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from symgrad.tools.stages import STAGES

PRIMITIVE = "checked_label("
SIGNS = dict.fromkeys(STAGES, PRIMITIVE) | {
    "graph": "%fc1_weight,",
    "inferred": "%fc1_weight: float32[8, 6]",
    "fused": "%fc1_weight",
    "loops": "for ",
    "plan": "launch ",
    "llvm": "define ",
    "asm": ".text",
    "ptx": ".target sm_80",
}


@pytest.mark.parametrize("source", [["model.py:loss", "--grad"], ["model.py:step"]])
@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage != "ptx"])
def test_every_stage_prints(stage, source, output):
    assert SIGNS[stage] in output("ir", *source, "--stage", stage, "--shape", "x=4,6")


@pytest.mark.parametrize("stage", ["fused", "loops", "plan", "llvm", "ptx"])
def test_a_gpus_stages_need_no_gpu_and_no_pycuda(stage, output, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda", None)
    options = "--target", "cuda", "--arch", "sm_80", "--shape", "x=400,6"
    assert SIGNS[stage] in output("ir", "model.py:loss", "--stage", stage, *options)


def test_the_default_is_what_can_be_inferred_with_shapes_unknown(output):
    text = output("ir", "model.py:loss")
    assert "float32[batch, 8] = relu" in text and "%fc2_weight: float32[3, 8]" in text


SEQUENCES = """
    words = sym.Variable("words", ("batch", "seq", 6), "float32")
    rows = sym.mean(sym.dense(sym.reshape(words, (-1, 6)), units=8), axis=0)
    summed = sym.Variable("a", ("n",), "float32") + sym.Variable("b", (None,), "float32")
    placed = words + sym.Variable("table", init=0.0, shape=(50, 6))[:20]
"""


@pytest.mark.parametrize("stage", ["optimized", "fused", "loops", "plan"])
def test_open_lengths_show_as_expressions_with_every_atom_defined(stage, write, output):
    write(SEQUENCES)
    text, _, legend = output("ir", "model.py:rows", "--stage", stage).rpartition("\nwhere\n")
    assert "batch*seq" in text and "16 <= batch <= 255\n  16 <= seq <= 255" in legend
    defined = re.findall(r"^  (\$\d+) = ", legend, re.MULTILINE)
    assert set(re.findall(r"\$\d+", text + legend)) == set(defined)


def test_inferred_types_hold_at_every_size(write, output):
    write(SEQUENCES)
    text = output("ir", "model.py:rows")
    assert "float32[batch*seq, 8] = dense" in text and "where" not in text


def test_open_chooses_the_variant_that_serves_a_size(write, output):
    write(SEQUENCES)
    command = "ir", "model.py:rows", "--stage", "fused"
    text = output(*command, "--open", "batch=1", "--open", "seq=300")
    assert "float32[seq, 8]" in text and "batch" not in text and "256 <= seq <= 4095" in text
    assert "float32[4*seq, 8]" in output(*command, "--dim", "batch=4")


def test_the_default_variant_is_one_that_the_graph_takes(write, output):
    write(SEQUENCES)
    text = output("ir", "model.py:summed", "--stage", "decomposed")
    assert "%b: float32[n]" in text and re.search(r"b\.0 == n|n == b\.0", text)
    assert "seq == 20" in output("ir", "model.py:placed", "--stage", "decomposed")


def test_only_the_tightest_bound_is_listed(write, output):
    write("""
        s = sym.Variable("s", ("seq", 6), "float32")
        y = s + sym.Variable("table", (50, 6), init=0.5)[: s.shape[0]]
    """)
    assert output("ir", "model.py:y", "--stage", "fused").endswith("where\n  16 <= seq <= 50\n")


@pytest.mark.parametrize("shape", ["5,2", "(5, 2)", "[5,2,]"])
def test_shapes_and_dtypes_beat_the_declarations(shape, output):
    text = output("ir", "model.py:loss", "--shape", f"x={shape}", "--dtype", "x=float64")
    assert "%fc1_weight: float64[8, 2]" in text and "%t: int64[5]" in text


def test_an_empty_shape_is_a_scalar(output):
    assert "%x: float32[]," in output("ir", "model.py:x", "--shape", "x=")


def test_a_parameter_that_starts_as_a_number_is_a_scalar(write, output):
    write("scaled = x * sym.Variable('gain', init=2.0)")
    text = output("ir", "model.py:scaled", "--shape", "x=1,6", "--stage", "optimized")
    assert "%gain: float32[]" in text


def test_grad_adds_the_gradient_of_each_float_input(write, output):
    write("both = [loss, sym.argmax(logits, axis=1)]")
    returned = output("ir", "model.py:both", "--grad").splitlines()[-2]
    assert len(returned.split(",")) == 2 + 5


def test_a_compiled_function_keeps_its_updates_and_the_types_of_its_params(write, output):
    write("""
        import numpy as np
        w = sym.Variable("w")
        decay = sg.compile(sym.sum(w), params={"w": np.ones(7)}, updates={w: w / 2}, target="numpy")
    """)
    assert "%w: float64[7]" in output("ir", "model.py:decay")
    assert "%w" in output("ir", "model.py:decay", "--stage", "plan").partition("\n")[2]
    assert output("ir", "model.py:decay").splitlines()[-2].count("%") == 2


def test_the_numpy_target_ends_at_decomposed(output, error):
    command = ("ir", "model.py:loss", "--shape", "x=4,6", "--target", "numpy", "--stage")
    assert PRIMITIVE in output(*command, "decomposed")
    assert "has no later stage" in error(*command, "simplified")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--stage decomposed --target numpy", "fill in --dim batch=?\n"),
        ("--stage decomposed --target numpy --open batch=3", "takes one size at a time"),
        ("--open rows=2", "--open: no input has an open length 'rows'; there are: batch"),
        ("--open batch=2 --dim batch=2", "no input has an open length 'batch'"),
        ("--open batch=1..4", "a whole number"),
        ("--dim rows=2", "--dim: no dimension is called 'rows'; there are: batch"),
        ("--dim batch=two", "a whole number"),
        ("--stage ptx", "stage 'ptx' needs --target cuda"),
        ("--target cuda --stage asm", "stage 'asm' needs --target llvm"),
        ("--target metal", "there is no target 'metal'"),
        ("--stage parsed", "no stage 'parsed'; the stages are graph, inferred"),
        ("--shape 2,3", "write it as NAME=2,3"),
        ("--shape x=2,-3", "whole numbers"),
        ("--shape x=2,,3", "whole numbers"),
        ("--shape x=2,6 --shape x=3,6", "given twice"),
        ("--shape y=2", "--shape: there is no variable 'y'; there are: x, t, fc1_weight"),
        ("--shape x=99999999999999999999,6", "more elements than any memory holds"),
        ("--dtype x=float33", "not a supported dtype"),
        ("--dtype y=int8", "--dtype: there is no variable 'y'"),
        ("--shape x=4,6 --shape t=5", "model.py:8: loss ="),
        ("--verbose", "No such option"),
    ],
)
def test_a_wrong_option_is_explained(options, message, error):
    assert message in error("ir", "model.py:loss", *options.split())


def test_grad_needs_a_float_input(error):
    assert "no float output depends on a float input" in error("ir", "model.py:t", "--grad")


def test_with_no_arguments_it_prints_its_help(run):
    status, _, err = run()
    assert status == 2 and "Usage: symgrad" in err


def test_the_installed_command_runs():
    command = Path(sysconfig.get_path("scripts"), "symgrad")
    ran = subprocess.run([command, "ir", "model.py:loss"], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "") and "relu(" in ran.stdout


def test_a_closed_pipe_is_one_message():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "symgrad.tools", "ir", "model.py:loss"]
    ran = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (ran.returncode, ran.stderr) == (1, "error: cannot write the output: Broken pipe\n")


def test_a_complex_dtype_can_be_overridden(write, output):
    write('y = abs(sym.Variable("z", (3,), "complex64") + 1j)')
    assert "float64[3]" in output("ir", "model.py:y", "--dtype", "z=complex128", "--stage", "split")

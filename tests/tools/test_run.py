import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import symgrad as sg

X, T = np.linspace(-1, 1, 12).reshape(2, 6), np.array([2, 0])
QUICK = "--target", "numpy"


@pytest.fixture(autouse=True)
def files(write):
    np.save("x.npy", X)
    np.save("t.npy", T)
    np.savez_compressed("both.npz", x=X, t=T)


def saved(file="out.npz"):
    with np.load(file) as arrays:
        return dict(arrays)


@pytest.mark.parametrize("target", ["llvm", "numpy", "cuda-sim"])
def test_a_saved_function_gives_its_outputs(target, output):
    step = runpy.run_path("model.py")["step"]
    sg.save("model.sg", step)
    inputs = "--input", "x=x.npy", "--input", "t=t.npy"
    assert output("run", "model.sg", *inputs, "--output", "out.npz", "--target", target) == ""
    np.testing.assert_allclose(saved()["output0"], step(x=X, t=T, rate=0.1), rtol=1e-6)


def test_outputs_have_their_symbols_names(write, output):
    write("""
        parts = sym.split(x, 2, axis=1, name="part")
        half = sym.cast(x, "bfloat16", name="file")
        it = [logits, logits, t, -x, *parts, half, sym.copy(x, name="../a/b")]
    """)
    output("run", "model.py:it", "--input", "both.npz", "--output", "out", *QUICK)
    arrays = saved("out")
    assert [*arrays] == ["fc2", "fc2_2", "t", "output3", "part0", "part1", "file", "../a/b"]
    np.testing.assert_allclose(arrays["file"], X, rtol=1e-2)


def test_complex_results_are_summarised_by_magnitude(write, output):
    write("turned = 1j * sym.Variable('z', (9,), 'complex128')")
    np.save("z.npy", np.full(9, 3 + 4j))
    text = output("run", "model.py:turned", "--input", "z.npy", *QUICK)
    assert "magnitudes: min 5.0, mean 5, max 5.0" in text


def test_without_an_output_file_each_is_summarised(write, output):
    write(r"""
        named = {"x": x, "t": t, "none": x[:0], "log": sym.log(x * 0 - (x > 0)), "a\nb": x > 2}
        it = [sym.copy(value, name=name) for name, value in named.items()]
    """)
    np.save("x.npy", np.arange(-4, 8).reshape(2, 6))
    assert output("run", "model.py:it", "--input=x=x.npy", "--input=t=t.npy", *QUICK) == (
        "x: float32[2, 6] min -4.0, mean 1.5, max 7.0\n"
        "t: int64[2] = 2, 0\n"
        "none: float32[0, 6]\n"
        "log: float32[2, 6] min -inf, mean -inf, max -inf, 7 NaN\n"
        "'a\\nb': bool[2, 6] min False, mean 0.416667, max True\n"
    )


@pytest.mark.parametrize("item", ["lr=0.1.npy", "x=lr=0.1.npy"])
def test_a_lone_input_needs_no_name_and_a_path_may_hold_an_equals_sign(item, output):
    Path("x.npy").rename("lr=0.1.npy")
    assert output("run", "model.py:x", "--input", item, *QUICK).startswith("x: float32[2, 6]")


def test_weights_and_inputs_stand_in_for_parameters(output):
    safetensors.numpy.save_file({"fc1_weight": np.zeros((8, 6)), "fc1_bias": np.ones(8)}, "weights")
    command = "run", "model.py:hidden", "--input", "x.npy", "--weights", "weights", *QUICK
    assert "min 1.0, mean 1, max 1.0" in output(*command)
    np.save("bias.npy", np.full(8, 2))
    assert "min 2.0, mean 2, max 2.0" in output(*command, "--input", "fc1_bias=bias.npy")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("", "no --input gives x, t"),
        ("x.npy", "say which input 'x.npy' is"),
        ("y=x.npy", "--input: there is no variable 'y'; there are: x, t"),
        ("x=absent.npy", "cannot read 'absent.npy': No such file"),
        ("x=both.npz", "leave out x="),
        ("x=x.npy both.npz", "'x' is given twice"),
        ("x=t.npy t=t.npy", "'x' has shape (2,)"),
        ("x=x.npy t=far.npy", "error: a label is out of range"),
        ("x=model.py", "neither an .npy nor an .npz file"),
        ("x=pickled.npy", "Object arrays cannot be loaded"),
        ("pickled.npz", "Object arrays cannot be loaded"),
        ("x=short.npy", "cannot read 'short.npy'"),
        ("short.npz", "cannot read 'short.npz'"),
        ("text.zip", "cannot read 'text.zip'"),
    ],
)
def test_a_wrong_input_is_explained(inputs, message, error):
    np.save("far.npy", T + 5)
    np.save("pickled.npy", np.array([print]))
    np.savez("pickled.npz", x=np.array([print]))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("short.npz").write_bytes(Path("both.npz").read_bytes()[:-30])
    with zipfile.ZipFile("text.zip", "w") as archive:
        archive.writestr("x", "some text")
    options = (f"--input={each}" for each in inputs.split())
    assert message in error("run", "model.py:loss", *options, "--output", "out.npz", *QUICK)
    assert not Path("out.npz").exists()


def test_an_output_that_cannot_be_written_is_explained(error):
    command = "run", "model.py:x", "--input", "x.npy", *QUICK, "--output"
    assert "cannot write 'absent/out.npz': there is no folder" in error(*command, "absent/out.npz")

"""Each compile is logged with its reason, and many give one warning."""

import inspect
import logging
import re
import warnings

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad._functions import recompiles
from tests.frontend.onnx.models import parsed


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "symgrad.compile")
    return caplog


def reasons(log):
    return [re.sub(r".*\.py:\d+: ", "", message) for message in log.messages]


def test_each_compile_is_logged_with_what_changed(log):
    f = sg.compile(sym.Variable("x") * sym.Variable("w", init=np.float32(2)), target="numpy")
    g = sg.compile(-sym.Variable("x"), target="numpy")
    for length in (2, 2, 3, 2):
        f(x=np.ones(length))
    f(x=np.ones(3), w=1)
    for data in (np.ones(2, "int8"), np.ones(2), [1.0, 2.0], np.ones(5, "int8")):
        g(x=data)
    assert reasons(log) == [
        "the first time, for ('x': (2,))",
        "the shape of 'x' changed from (2,) to (3,)",
        "'w' is now passed",
        "the first time, for ('x': int8[2])",
        "the dtype of 'x' changed from int8 to float64",
        "the dtype of 'x' changed from float64 to Python's float64",
        "the shape of 'x' changed from (2,) to (5,)",
    ]


def test_a_value_that_decides_a_shape_is_a_reason(log):
    model = parsed("g (float[6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }")
    f = sg.compile(sg.onnx.load(model)["y"], target="numpy")
    f(x=np.ones(6), shape=[2, 3])
    f(x=np.ones(6), shape=[3, 2])
    assert reasons(log)[1:] == ["the value of 'shape' changed from [2, 3] to [3, 2]"]


@pytest.mark.parametrize("target", ["llvm", "cuda-sim"])
def test_the_log_gives_the_time_the_line_and_the_use_of_the_cache(
    log, target, monkeypatch, tmp_path
):
    monkeypatch.setenv("SYMGRAD_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        sg.compile(-sym.Variable("x", (2,), "float32"), target=target)
    place = f"{__file__}:{inspect.currentframe().f_lineno - 1}"
    assert [re.sub(r"\d+\.\d{3} s", "T", message) for message in log.messages] == [
        f"compiled <Function (x: float32[2]) on {target}> in T{source} at {place}:"
        " the first time, for ('x': (2,))"
        for source in ("", " from the disk cache")
    ]


def test_a_call_that_fails_does_not_make_the_next_compile_again(log):
    f = sg.compile(sym.log(sym.Variable("x")), target="numpy", debug=True)
    for _ in range(2):
        with pytest.raises(FloatingPointError):
            f(x=[-1.0])
    assert len(log.messages) == 1


def test_many_compiles_give_one_warning_at_the_callers_line():
    f = sg.compile(sym.Variable("x") + sym.Variable("y"), target="numpy")
    with pytest.warns(sg.RecompileWarning) as caught:
        for length in range(100):
            f(x=np.ones(length), y=np.ones(1))
    line = inspect.currentframe().f_lineno - 1
    (warning,) = caught
    assert (warning.filename, warning.lineno) == (__file__, line)
    expected = "varies: the shape of 'x' ((0,), (1,), (2,), ...). To compile less, name the lengths"
    assert expected in str(warning.message)


def test_a_warning_that_is_an_error_makes_no_update_and_is_not_repeated():
    calls = sym.Variable("calls", init=0.0)
    f = sg.compile(sym.Variable("x"), updates={calls: calls + 1}, target="numpy")
    with warnings.catch_warnings(action="error"):
        for length in [*range(15), *range(15)]:
            f(x=np.ones(length))
        with pytest.raises(sg.RecompileWarning):
            f(x=np.ones(15))
        f(x=np.ones(15))
    assert f.params["calls"] == 31


def test_eager_tensors_neither_warn_nor_log(log):
    with warnings.catch_warnings(action="error"):
        for length in range(5, 25):
            assert (sg.Tensor(np.ones(length, "float32")) * 2).data.sum() == 2 * length
    assert log.messages == []


def test_the_log_says_which_calls_a_variant_serves(log):
    x = sym.Variable("x", ("batch", None), "float32")
    f = sg.compile(sym.sum(x[:, :20]))
    for shape in (3, 17), (1, 30):
        f(x=np.ones(shape))
    first, second = (reason.partition("; it serves ")[2] for reason in reasons(log))
    assert first == "batch from 2 to 15, x.1 from 16 to 19"
    assert second == "batch = 1, x.1 from 20 to 255"


def test_the_log_and_the_warning_name_what_fixed_a_length(log, monkeypatch):
    monkeypatch.setattr(recompiles, "MANY", 2)
    x = sym.Variable("x", ("n",), "float32")
    f = sg.compile(sym.leaky_relu(x, alpha=1 / x.shape[0]))
    cause = f"leaky_relu at test_recompiles.py:{inspect.currentframe().f_lineno - 1} fixes n"
    f(x=np.ones(3))
    assert reasons(log)[0].endswith(f"it serves n = 3; {cause}")
    with pytest.warns(sg.RecompileWarning, match=f"avoid what fixes them \\({cause}\\)"):
        f(x=np.ones(4))


def test_variants_for_ranges_give_no_warning(monkeypatch):
    monkeypatch.setattr(recompiles, "MANY", 2)
    f = sg.compile(-sym.Variable("x", ("n",), "float32"))
    with warnings.catch_warnings(action="error"):
        assert [f(x=np.ones(length)).size for length in (1, 2, 20)] == [1, 2, 20]


def test_the_warning_names_an_option_that_fixes_lengths():
    f = sg.compile(-sym.Variable("x", ("n",), "float32"), target="numpy")
    with pytest.warns(sg.RecompileWarning, match="the target 'numpy' fixes every length") as caught:
        for length in range(16):
            f(x=np.ones(length))
    assert "name the lengths" not in str(caught[0].message)

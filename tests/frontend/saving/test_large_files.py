"""Loading holds each large weight once, and never depends on the file afterwards."""

import subprocess
import sys

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym

_PEAK_GROWTH = r"""
import re, sys, numpy as np, symgrad as sg
def status(field):
    return 1024 * int(re.search(field + r":\s*(\d+)", open("/proc/self/status").read())[1])
before, x = status("VmRSS"), np.ones((1, 1024), np.float32)
if sys.argv[1] == "function":
    assert sg.load(sys.argv[2], target="numpy")(x).shape == (1, 1024)
else:
    sg.nn.load_parameters(sys.argv[2])
print(status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares the pages")
@pytest.mark.parametrize("kind", ["function", "weights"])
def test_loading_makes_no_second_copy(tmp_path, kind):
    h = x = sym.Variable("x", (1, 1024), "float32")
    for layer in range(16):
        h = h @ sym.Variable(f"layer{layer}/w", (1024, 1024), "float32", init=0.001)
    sg.save(tmp_path / "f.sg", sg.compile(h, [x], target="numpy"))
    command = [sys.executable, "-c", _PEAK_GROWTH, kind, tmp_path / "f.sg"]
    assert int(subprocess.check_output(command)) < 1.4 * (64 << 20)


def test_loaded_functions_share_nothing_that_shows(tmp_path):
    first = np.random.rand(200, 200).astype(np.float32)
    w, path = sym.Variable("w", init=first), tmp_path / "f.sg"
    sg.save(path, sg.compile([], updates={w: w + 1}))
    trained, idle = sg.load(path), sg.load(path)
    path.write_bytes(b"")
    trained()
    np.testing.assert_array_equal([trained.params["w"], idle.params["w"]], [first + 1, first])

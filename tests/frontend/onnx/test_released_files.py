"""Saved functions that hold ONNX nodes load without the onnx package.

Release 0.1.0 wrote the files in `fixtures/`, which are never written again. Each holds the result
of Mul, Resize and Loop nodes, and its gradient with respect to the weight of the Mul.
"""

import subprocess
import sys
from pathlib import Path

import pytest

FIXTURES = Path(__file__).with_name("fixtures")

_CALL = """
import pathlib, pickle, sys
sys.modules["onnx"] = None
import numpy as np
import symgrad as sg
path = pathlib.Path(sys.argv[1])
function = sg.load(path) if path.suffix == ".sg" else pickle.loads(path.read_bytes())
y, gradient = function(x=np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2))
np.testing.assert_array_equal(y, [[[[0, -2, -6, -8], [8, 0, -16, -24]]]])
np.testing.assert_array_equal(gradient, [16, 32])
"""


def run(code, *arguments):
    job = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert job.returncode == 0, job.stderr
    return job.stdout


@pytest.mark.parametrize("suffix", ["sg", "pickle"])
def test_a_released_file_runs_without_the_onnx_package(suffix):
    run(_CALL, FIXTURES / f"release-0.1.0.{suffix}")


def test_importing_symgrad_imports_neither_onnx_nor_the_converters():
    late = "{'onnx', 'symgrad.onnx.model', 'symgrad.onnx.ops.elementwise'}"
    assert run(f"import sys, symgrad; print({late} & set(sys.modules))") == "set()\n"

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

import symgrad as sg

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_demo_reads_held_out_digits():
    command = [sys.executable, "-W", "error", EXAMPLES / "digits.py"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stderr) == (0, "")
    assert "\x1b" not in run.stdout, "terminal codes went into a pipe"
    assert re.search(r"time per step: [\d.]+ ms", run.stdout)
    accuracy = re.fullmatch(r"held-out accuracy: (\d+\.\d)%", run.stdout.splitlines()[-1])
    assert float(accuracy[1]) >= 93


def test_model_has_a_loss_with_declared_shapes():
    model = runpy.run_path(str(EXAMPLES / "model.py"))
    assert model["loss"].shape == ()
    loss = sg.compile(model["loss"], target="numpy")
    uniform_guess = loss(x=np.zeros(model["x"].shape), labels=np.zeros(model["labels"].shape))
    np.testing.assert_allclose(uniform_guess, np.log(10), rtol=1e-6)

"""`make gpu-check`, on the simulator. Nothing here depends on how fast it is."""

import subprocess
import sys
import time

import pytest

from benchmarks.contenders import ROOT
from benchmarks.gpu_check import problems, report
from benchmarks.gpu_check.parts import Session

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the check needs Linux")


def gpu_check(*arguments):
    command = [sys.executable, "-m", "benchmarks.gpu_check", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_figures_become_rates_and_shares():
    ours = {"driver-copy": 2**30 / 3e12, "copy": 2**30 / 2.7e12, "product": 2 * 4096**3 / 4e13}
    text = report.timings({"symgrad": ours, "torch": {"product": 2 * 4096**3 / 5e13}}, small=False)
    rows = {cells[1]: cells[2:4] for line in text.splitlines()[:-3] if (cells := _cells(line))}
    assert rows["x + 1, GB/s"] == ["2700", "-"]
    assert rows["float32 product, TFLOP/s"] == ["40", "50"]
    assert "x + 1 has 90% of the speed" in text and "The product has 80% of the speed" in text


def _cells(line):
    return [cell.strip() for cell in line.split("|")]


def test_a_part_that_had_no_time_has_not_passed(tmp_path):
    verdict = Session("cuda-sim", "small", str(tmp_path), time.monotonic()).test([], 60, True)
    assert (verdict.text, verdict.is_good) == ("out of time", False)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("body", "text"), [("assert False", "1 failed"), ("pytest.skip()", "1 skipped")]
)
def test_a_part_must_pass_a_test_and_fail_none(tmp_path, body, text):
    (tmp_path / "test_one.py").write_text(f"import pytest\ndef test_one(): {body}")
    session = Session("cuda-sim", "small", str(tmp_path), time.monotonic() + 600)
    verdict = session.test([tmp_path / "test_one.py"], 600, is_sample=True)
    assert (verdict.text, verdict.is_good) == (text, False)


@pytest.mark.exhaustive
def test_the_command_checks_and_times_every_workload():
    run = gpu_check("--target=cuda-sim", "--small", "--only=workloads,timings", "--seconds=3000")
    assert run.returncode == 0, run.stdout + run.stderr
    rows = {cells[1]: cells[2] for cells in map(_cells, run.stdout.splitlines()) if len(cells) > 3}
    assert rows["workloads"] == rows["timings"] == "ok"
    assert all(float(rows[f"{name}, ms a step"]) > 0 for name in problems.WORKLOADS)

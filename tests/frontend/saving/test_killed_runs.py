"""A run that is killed, even during a save, resumes and gives the losses of an unbroken one."""

import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.frontend.saving.training_run import STEPS

SCRIPT = Path(__file__).with_name("training_run.py")


def run(*arguments, kill_after="stopped", delay=0):
    """The losses that a process prints, by step, until it ends or prints the word `kill_after`."""
    losses = {}
    command = [sys.executable, SCRIPT, *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            for word, *loss in map(str.split, child.stdout):
                if loss:
                    losses[int(word)] = loss[0]
                if word == kill_after:
                    time.sleep(delay)
                    child.kill()
            assert child.wait() in (0, -signal.SIGKILL)
        finally:
            child.kill()
    return losses


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    losses = run(tmp_path_factory.mktemp("unbroken") / "run.sg", "whole")
    assert len(set(losses.values())) == STEPS
    return losses


def test_a_kill_at_each_moment_of_a_save(unbroken, tmp_path):
    lives = [
        (("whole", 5, "training"), range(1, 6)),
        (("whole", 9, "writing"), range(4, 10)),
        (("into", 12, "written"), range(7, 13)),
        (("whole", 15, "renamed"), range(10, 16)),
        (("into",), range(16, STEPS + 1)),
    ]
    for arguments, steps in lives:
        assert run(tmp_path / "run.sg", *arguments) == {step: unbroken[step] for step in steps}


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(3))
def test_kills_at_random_times(seed, unbroken, tmp_path):
    rng, seen = random.Random(seed), {}
    for saving_step in [*range(3, STEPS, 3), None]:
        way, delay = rng.choice(["whole", "into"]), rng.uniform(0, 0.02)
        losses = run(tmp_path / "run.sg", way, kill_after=str(saving_step), delay=delay)
        assert losses.items() <= unbroken.items()
        seen |= losses
    assert seen == unbroken

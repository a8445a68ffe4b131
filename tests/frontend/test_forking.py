"""Other processes draw other numbers, and copies within one go on with the same."""

import copy
import json
import os
import pickle
import subprocess
import sys

import pytest

import symgrad as sg
from symgrad import sym

PROGRAM = """
import multiprocessing, sys
import symgrad as sg
from symgrad import sym

def call(function):
    return float(function()[0])

def inherited(results):
    with sg.auto_forward():
        results.put((call(free), call(fixed), float(sym.randn(shape=(1,)))))

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    for _ in range(2):
        sg.seed(0)
        free, fixed = (sg.compile(sym.randn(shape=(1,), seed=n), target="numpy") for n in (-1, 7))
        with context.Pool(2) as pool:
            print(pool.map(call, [free] * 4 + [fixed] * 2, chunksize=1))
        if sys.argv[1] == "fork":
            results = context.SimpleQueue()
            for _ in range(2):
                child = context.Process(target=inherited, args=(results,))
                child.start()
                print(list(results.get()))
                child.join()
"""


def draws(tmp_path, method):
    script = tmp_path / "program.py"
    script.write_text(PROGRAM)
    done = subprocess.run([sys.executable, script, method], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert lines[: len(lines) // 2] == lines[len(lines) // 2 :]  # `sg.seed` repeats them
    assert len(set(lines[0][:4])) == 4 and lines[0][4] == lines[0][5]
    return lines


def test_each_task_of_a_pool_draws_its_own_numbers(tmp_path):
    assert len(draws(tmp_path, "spawn")) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_each_forked_child_draws_its_own_numbers(tmp_path):
    _, first, second, *_ = draws(tmp_path, "fork")
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, True, False]


def test_copies_go_on_with_the_same_stream():
    function = sg.compile(sym.randn(shape=()), target="numpy")
    function()
    assert copy.deepcopy(function)() == pickle.loads(pickle.dumps(function))() == function()

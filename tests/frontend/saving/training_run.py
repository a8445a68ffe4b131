"""A training run for tests to kill: `python training_run.py CHECKPOINT {whole,into} [STEP MOMENT]`.

It prints the bits of each loss. Given a step, it stops at a moment of the save after that step,
prints `stopped`, and waits for its death.
"""

import os
import sys

import numpy as np
import safetensors.numpy

import symgrad as sg
from symgrad import nn, optim, sym

STEPS, SAVE_EVERY = 24, 3


def compiled_step():
    model = nn.Sequential(nn.Dense(16), nn.BatchNorm(), sym.relu, nn.Dropout(0.3), nn.Dense(3))
    x, t = sym.Variable("x", (32, 8), "float32"), sym.Variable("t", (32,), "int64")
    done = sym.Variable("done", (), "int64", init=0)
    loss = sym.softmax_cross_entropy(model(x), t)
    optimiser = optim.Adam(optim.Warmup(optim.CosineDecay(0.05, STEPS), 5))
    return sg.compile(loss, [x, t], updates={**optimiser.updates(loss), done: done + 1})


def stop():
    print("stopped", flush=True)
    sys.stdin.read()
    os._exit(1)


def stop_during_next_save(moment):
    save_file, replace = safetensors.numpy.save_file, os.replace

    def write_half(arrays, path, metadata):
        save_file(arrays, path, metadata)
        os.truncate(path, os.path.getsize(path) // 2)
        stop()

    if moment == "writing":
        safetensors.numpy.save_file = write_half
    elif moment == "written":
        os.replace = lambda *paths: stop()
    else:
        os.replace = lambda *paths: (replace(*paths), stop())


def main(checkpoint, way, last_step=None, moment=None):
    resumes = os.path.exists(checkpoint)
    if not resumes:  # a later start has other weights and streams until it loads
        sg.seed(0)
    if resumes and way == "whole":
        step = sg.load(checkpoint)
    else:
        step = compiled_step()
        if resumes:
            sg.load(checkpoint, into=step)
    assert any(name.endswith("_stream") for name in step.params)
    for number in range(step.params["done"] + 1, STEPS + 1):
        x = np.random.default_rng(number).normal(size=(32, 8))
        print(number, step(x, x[:, :3].argmax(axis=1)).tobytes().hex(), flush=True)
        if str(number) == last_step:
            stop() if moment == "training" else stop_during_next_save(moment)
        if number % SAVE_EVERY == 0:
            sg.save(checkpoint, step)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Trains one classifier in several processes: `mpiexec -n 2 python examples/data_parallel.py`.

Each rank takes a share of every batch, and the step averages the ranks' gradients. So the weights
come out the same, to rounding, however many ranks there are. The data are three spiral arms.
"""

import argparse

import numpy as np

import symgrad as sg
from symgrad import distributed, optim, sym

ARMS = 3
BATCH = 240


def spirals(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    labels = rng.integers(ARMS, size=count)
    radius = rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * (labels / ARMS + 0.75 * radius) + rng.normal(0, 0.2, count)
    return radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1), labels


def build_model(steps: int) -> tuple[sg.Function, sg.Function]:
    points = sym.Variable("points", shape=("batch", 2), dtype="float32")
    labels = sym.Variable("labels", shape=("batch",), dtype="int64")
    hidden = sym.relu(sym.dense(points, units=64))
    hidden = sym.relu(sym.dense(hidden, units=64))
    logits = sym.dense(hidden, units=ARMS)
    loss = sym.softmax_cross_entropy(logits, labels)

    adam = optim.Adam(optim.CosineDecay(0.02, steps), transform=distributed.average)
    step = sg.compile(distributed.average(loss), [points, labels], updates=adam.updates(loss))
    distributed.synchronize(step)  # every rank starts from rank 0's weights
    return step, sg.compile(sym.argmax(logits, axis=1), [points], params=step.params)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps
    rank, size = distributed.rank(), distributed.size()
    if BATCH % size:
        parser.error(f"{size} ranks cannot share a batch of {BATCH} equally")
    report = print if rank == 0 else lambda text: None
    mine = slice(rank, None, size)

    sg.seed(0)
    rng = np.random.default_rng(0)  # the same on all ranks, which so agree on each batch
    step, predict = build_model(steps)
    report(f"{size} ranks, each with {BATCH // size} of a batch's {BATCH} points")
    for count in range(1, steps + 1):
        points, labels = spirals(rng, BATCH)
        loss = step(points[mine], labels[mine])
        if count % 100 == 0:
            report(f"step {count}: loss {loss:.4f}")

    points, labels = spirals(rng, 10 * BATCH)
    accuracy = distributed.average(np.mean(predict(points[mine]) == labels[mine]))
    report(f"held-out accuracy: {accuracy:.1%}")


if __name__ == "__main__":
    main()

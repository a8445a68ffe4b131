"""Trains an LSTM on sequences of unequal length, to add the two numbers that are marked in each.

    python examples/lstm_sequences.py [--steps 2000] [--longest 40]

This is the adding problem of Hochreiter and Schmidhuber. Batches are padded and masked, so one
compiled step serves every length.
"""

import argparse

import numpy as np

import symgrad as sg
from symgrad import nn, optim, sym

BATCH = 64
UNITS = 64


class Adder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(UNITS)
        self.answer = nn.Dense(1)

    def forward(self, padded: sg.Array, mask: sg.Array | None = None) -> sg.Array:
        h, _ = self.lstm(padded, mask)
        return self.answer(h[:, -1])[:, 0]  # masked steps have carried each last state to the end


def problem(longest: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Steps of (number, mark), and the sum of the marked numbers."""
    length = rng.integers(2, longest + 1)
    numbers, marks = rng.random(length), np.zeros(length)
    marks[rng.choice(length, 2, replace=False)] = 1
    return np.stack([numbers, marks], axis=1), float(numbers @ marks)


def batch(
    size: int, longest: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    padded, mask = np.zeros((size, longest, 2), np.float32), np.zeros((size, longest), bool)
    sums = np.zeros(size, np.float32)
    for row in range(size):
        steps, sums[row] = problem(longest, rng)
        padded[row, : len(steps)], mask[row, : len(steps)] = steps, True
    return padded, mask, sums


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--longest", type=int, default=40)
    options = parser.parse_args(arguments)
    if options.steps < 1 or options.longest < 2:
        parser.error("--steps must be at least 1, and --longest at least 2")

    sg.seed(0)
    rng = np.random.default_rng(0)
    model = Adder()
    inputs = padded, mask, sums = (
        sym.Variable("padded", ("batch", "steps", 2), "float32"),
        sym.Variable("mask", ("batch", "steps"), "bool"),
        sym.Variable("sums", ("batch",), "float32"),
    )
    loss = sym.mse_loss(model(padded, mask), sums)
    optimiser = optim.Adam(optim.CosineDecay(1e-2, options.steps), clip_norm=1.0)
    step = sg.compile(loss, inputs, updates=optimiser.updates(loss))
    for count in range(1, options.steps + 1):
        error = step(*batch(BATCH, options.longest, rng))
        if count % 500 == 0:
            print(f"step {count}: squared error {error:.5f}", flush=True)

    unseen = batch(1000, options.longest, rng)
    print(f"always answering the mean is off by {unseen[2].std():.4f} (root mean square)")
    print(f"the model is off by {np.sqrt(sg.compile(loss, inputs)(*unseen)):.4f}")

    # The same model on a tensor runs at once, here on one sequence with no padding.
    steps, total = problem(options.longest, rng)
    answer = model.eval()(sg.Tensor(steps[None].astype(np.float32)))
    print(
        f"a sequence of {len(steps)} steps adds up to {total:.3f}: it says {float(answer[0]):.3f}"
    )


if __name__ == "__main__":
    main()

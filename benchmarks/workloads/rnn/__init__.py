"""A peephole LSTM, written out in a loop, with a squared error on its last state; Adam."""

from benchmarks.data import normal
from benchmarks.workloads import BATCHES, Adam, Problem, Work

NOT_RUN = {"torch.compile": "it unrolls a Python loop, and so compiles every step on its own"}
ODD_SIZES = {"steps": 101, "batch": 17, "inputs": 31, "hidden": 63}


def problem(rng, steps=100, batch=16, inputs=32, hidden=64):
    weights = {
        "w": normal(rng, inputs, 4 * hidden, scale=inputs**-0.5),
        "wr": normal(rng, hidden, 4 * hidden, scale=hidden**-0.5),
        "b": normal(rng, 4 * hidden, scale=0.01),
        **{f"peep_{gate}": normal(rng, hidden, scale=0.1) for gate in "fio"},
    }
    weights["b"][hidden : 2 * hidden] += 1  # the forget gate starts open
    batches = [
        (normal(rng, steps, batch, inputs), normal(rng, batch, hidden, scale=0.3))
        for _ in range(BATCHES)
    ]
    # Each product has two backward ones, but the batch needs no gradient.
    operations = 2 * steps * batch * 4 * hidden * (3 * hidden + 2 * inputs)
    return Problem(weights, batches, Adam(), Work(operations), (("steps", "batch"), ("batch",)))

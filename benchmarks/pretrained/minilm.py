"""MiniLM's inference, by default on 8 padded texts of 128 tokens."""

from benchmarks.models import MODELS, minilm
from benchmarks.pretrained import Problem
from benchmarks.workloads import BATCHES, Work

MODEL = MODELS["minilm"]


def operations(batch, length):
    # For each token: four projections, attention's two products, and the two wide layers.
    multiply_adds = minilm.LAYERS * minilm.WIDTH * 2 * (2 * minilm.WIDTH + length + minilm.HIDDEN)
    return 2 * batch * length * multiply_adds


def problem(rng, batch=8, length=128):
    batches = [minilm.inputs(rng, batch, length) for _ in range(BATCHES)]
    return Problem(batches, Work(operations(batch, length)))

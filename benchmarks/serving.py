"""MiniLM's inference on 100 requests, with batches of 1 to 8 and lengths of 8 to 128."""

import numpy as np

from benchmarks.models import MODELS, minilm
from benchmarks.pretrained import Problem
from benchmarks.pretrained import minilm as fixed
from benchmarks.workloads import Work

MODEL = MODELS["minilm"]
CONTENDERS = "symgrad", "onnxruntime", "openvino"
SHORTEST = 8

# A step serves every request, which takes seconds.
CHECKED_CALLS = 1
MOST_WINDOWS = 7


def problem(rng, requests=100, batch=8, length=128):
    """`batch` and `length` are the largest. Both are log-uniform, as short requests are common."""
    ends = np.log([(1, min(SHORTEST, length)), (batch + 1, length + 1)])
    shapes = np.exp(rng.uniform(*ends, (requests, 2))).astype(int).tolist()
    operations = sum(fixed.operations(*shape) for shape in shapes)
    return Problem([minilm.inputs(rng, *shape) for shape in shapes], Work(operations))

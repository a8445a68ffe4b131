"""ResNet-18's inference, by default on one image of 224 x 224."""

import math

from benchmarks.models import MODELS, resnet18
from benchmarks.pretrained import Problem
from benchmarks.workloads import BATCHES, Work

MODEL = MODELS["resnet18"]


def problem(rng, batch=1, side=224):
    batches = [resnet18.inputs(rng, batch, side, side) for _ in range(BATCHES)]
    return Problem(batches, Work(2 * batch * multiply_adds(side)))


def multiply_adds(side):
    first, *_, last = resnet18.WIDTHS
    total = math.ceil(side / 2) ** 2 * 7 * 7 * 3 * first + last * resnet18.CLASSES
    for stage, width in enumerate(resnet18.WIDTHS):
        # After the first stage, the first of the four convolutions and the shortcut widen.
        depth = 4 * 9 * width if stage == 0 else 3 * 9 * width + (9 + 1) * width // 2
        total += math.ceil(side / 2 ** (stage + 2)) ** 2 * depth * width
    return total

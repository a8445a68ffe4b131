"""A step of fine-tuning all of MiniLM as a classifier by Adam, by default on 8 x 128 tokens."""

from benchmarks.data import labels, normal
from benchmarks.models.minilm import WIDTH
from benchmarks.pretrained import Problem, Tuning, minilm
from benchmarks.workloads import Adam, Work

MODEL = minilm.MODEL
NOT_RUN = dict.fromkeys(("onnxruntime", "openvino"), "it does not train")


def problem(rng, batch=8, length=128, classes=4):
    forward = minilm.problem(rng, batch, length)
    batches = [each | {"labels": labels(rng, batch, classes=classes)} for each in forward.batches]
    head = {
        "weight": normal(rng, WIDTH, classes, scale=WIDTH**-0.5),
        "bias": normal(rng, classes, scale=0.01),
    }
    return Problem(batches, Work(3 * forward.work.operations), Tuning(head, Adam(2e-5)))

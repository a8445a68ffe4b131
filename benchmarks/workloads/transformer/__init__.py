"""A causal language model of pre-norm blocks with GELU layers, trained by Adam."""

from benchmarks.data import labels, normal
from benchmarks.workloads import BATCHES, Adam, Problem, Work

BLOCKS = 2
EPSILON = 1e-5
NOT_RUN = {"pytensor": "it has no attention operator, and no model is written without one"}
ODD_SIZES = {
    "batch": 7,
    "length": 131,
    "heads": 5,
    "head_width": 27,
    "hidden": 509,
    "vocabulary": 251,
}


def problem(rng, batch=8, length=128, heads=4, head_width=32, hidden=512, vocabulary=256):
    width = heads * head_width
    weights = {
        "tokens": normal(rng, vocabulary, width),
        "positions": normal(rng, length, width, scale=0.1),
    }
    sublayers = {
        "qkv": (width, 3 * width),
        "merge": (width, width),
        "up": (width, hidden),
        "down": (hidden, width),
    }
    layers = {f"{name}{i}": shape for i in range(BLOCKS) for name, shape in sublayers.items()}
    layers["logits"] = (width, vocabulary)
    for name, (fan_in, fan_out) in layers.items():
        weights[f"{name}_w"] = normal(rng, fan_in, fan_out, scale=fan_in**-0.5)
        weights[f"{name}_b"] = normal(rng, fan_out, scale=0.01)
        if name.startswith(("qkv", "up", "logits")):  # these have a layer norm before them
            weights[f"{name}_gamma"] = normal(rng, width, mean=1, scale=0.01)
            weights[f"{name}_beta"] = normal(rng, width, scale=0.01)
    for i in range(BLOCKS):  # the models read the number of heads off this shape
        weights[f"qkv{i}_b"] = weights[f"qkv{i}_b"].reshape(3, heads, head_width)
    batches = [
        tuple(labels(rng, batch, length, classes=vocabulary) for _ in range(2))
        for _ in range(BATCHES)
    ]
    # Every product has two backward ones. Attention's two are counted whole, masked half included.
    per_token = sum(rows * columns for rows, columns in layers.values())
    per_token += BLOCKS * 2 * length * width
    work = Work(3 * 2 * batch * length * per_token)
    return Problem(weights, batches, Adam(), work, (("batch", "length"),) * 2)

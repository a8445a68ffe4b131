"""A causal language model, whose output layer is its embedding."""

from benchmarks.models.text import padded_tokens

REPOSITORY = "distilbert/distilgpt2"
FREE_AXES = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")}
OTHER_SIZES = {"batch": 3, "length": 19}
VOCABULARY = 50257


def inputs(rng, batch=1, length=64):
    return padded_tokens(rng, batch, length, VOCABULARY)

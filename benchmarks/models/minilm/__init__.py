"""A sentence encoder with BERT's layout, in the ONNX file that its users download."""

from benchmarks.data import labels
from benchmarks.models.text import padded_tokens

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
PUBLISHED = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
OTHER_SIZES = {"batch": 3, "length": 19}
VOCABULARY, WIDTH, HIDDEN, LAYERS = 30522, 384, 1536, 6


def inputs(rng, batch=8, length=128):
    tokens = padded_tokens(rng, batch, length, VOCABULARY)
    return tokens | {"token_type_ids": labels(rng, batch, length, classes=2)}

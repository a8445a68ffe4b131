"""BERT classifies padded texts, by default with 4 layers of width 256 on 8 x 128 tokens."""

import numpy as np

from benchmarks.data import labels
from benchmarks.pytorch.support import Training

VOCABULARY = 30522


def problem(rng, batch=8, length=128, width=256, layers=4):
    def texts():
        lengths = rng.integers(length // 2, length + 1, (batch, 1))
        return {
            "input_ids": labels(rng, batch, length, classes=VOCABULARY),
            "attention_mask": (np.arange(length) < lengths).astype(np.int64),
            "labels": labels(rng, batch, classes=2),
        }

    config = {
        "vocab_size": VOCABULARY,
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 64,
        "problem_type": "single_label_classification",  # or the second call compiles again
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    }
    return Training("BertForSequenceClassification", config, [texts(), texts()])

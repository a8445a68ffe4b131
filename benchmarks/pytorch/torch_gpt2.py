"""GPT-2 predicts 4,096 words, by default with 4 layers of width 256 on 8 x 128 tokens."""

from benchmarks.data import labels
from benchmarks.pytorch.support import Training


def problem(rng, batch=8, length=128, width=256, layers=4, vocabulary=4096):
    config = {
        "vocab_size": vocabulary,
        "n_positions": length,
        "n_embd": width,
        "n_layer": layers,
        "n_head": width // 64,
        "use_cache": False,
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
        **dict.fromkeys(("bos_token_id", "eos_token_id"), 0),
    }
    texts = [labels(rng, batch, length, classes=vocabulary) for _ in range(2)]
    return Training("GPT2LMHeadModel", config, [{"input_ids": x, "labels": x} for x in texts])

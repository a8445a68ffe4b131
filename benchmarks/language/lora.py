"""A LoRA step on distilgpt2 by Adam, by default of rank 8 on 4 x 128 tokens.

Each layer's projection to queries, keys and values has an adapter. There is no dropout.
"""

import itertools

import numpy as np

from benchmarks.data import labels, normal
from benchmarks.models import distilgpt2

REPOSITORY = distilgpt2.REPOSITORY
REQUIRED = 1.5
CHECKED_CALLS = 3  # the third shows what the first learnt
LAYERS, WIDTH, HEADS, RATE = 6, 768, 12, 1e-3


def problem(rng, batch=4, length=128, rank=8):
    adapters = [
        (normal(rng, WIDTH, rank, scale=WIDTH**-0.5), normal(rng, rank, 3 * WIDTH, scale=0.01))
        for _ in range(LAYERS)
    ]
    batches = [labels(rng, batch, length + 1, classes=distilgpt2.VOCABULARY) for _ in range(2)]
    return adapters, batches


def with_symgrad(folder):
    from safetensors import safe_open

    import symgrad as sg
    from symgrad import nn, optim, sym

    def frozen(name):
        with safe_open(folder / "model.safetensors", "numpy") as file:
            array = file.get_tensor(f"transformer.{name}")
        return nn.Weight(name, array, trainable=False)

    def affine(x, path):
        return x @ frozen(f"{path}.weight") + frozen(f"{path}.bias")

    def norm(x, path):
        return sym.layer_norm(x, frozen(f"{path}.weight"), frozen(f"{path}.bias"), -1, 1e-5)

    def block(x, path, adapter):
        down, up = (sym.Variable(f"{path}.lora{at}", init=a) for at, a in enumerate(adapter))
        h = norm(x, f"{path}.ln_1")
        parts = sym.split(affine(h, f"{path}.attn.c_attn") + h @ down @ up, 3, axis=-1)
        q, k, v = (sym.swapaxes(part.reshape(*x.shape[:2], HEADS, -1), 1, 2) for part in parts)
        mixed = sym.swapaxes(sym.attention(q, k, v, causal=True), 1, 2).reshape(x.shape)
        x = x + affine(mixed, f"{path}.attn.c_proj")
        hidden = sym.gelu(affine(norm(x, f"{path}.ln_2"), f"{path}.mlp.c_fc"), approximate=True)
        return x + affine(hidden, f"{path}.mlp.c_proj")

    def build(adapters, batches):
        runs, table = sym.Variable("runs", batches[0].shape, "int64"), frozen("wte.weight").variable
        x = sym.embedding(runs[:, :-1], table) + frozen("wpe.weight").variable[: runs.shape[1] - 1]
        for number, adapter in enumerate(adapters):
            x = block(x, f"h.{number}", adapter)
        loss = sym.softmax_cross_entropy(norm(x, "ln_f") @ table.T, runs[:, 1:], axis=-1)
        step = sg.compile(loss, [runs], updates=optim.Adam(RATE).updates(loss))
        rotation = itertools.cycle(batches)
        return lambda: float(step(next(rotation)))

    return build


def with_torch(folder):
    import torch
    from transformers import GPT2LMHeadModel

    def build(adapters, batches):
        model = GPT2LMHeadModel.from_pretrained(folder).eval().requires_grad_(False)
        pairs = [[torch.tensor(array, requires_grad=True) for array in pair] for pair in adapters]
        for block, (down, up) in zip(model.transformer.h, pairs, strict=True):
            block.attn.c_attn.register_forward_hook(
                lambda _, inputs, output, down=down, up=up: output + inputs[0] @ down @ up
            )
        optimizer = torch.optim.Adam(itertools.chain(*pairs), RATE, fused=True)
        rotation = itertools.cycle(map(torch.from_numpy, batches))

        def loss_of(runs):  # a function, so that the logits are freed before the backward pass
            logits = model(runs[:, :-1], use_cache=False).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), runs[:, 1:].flatten())

        def step():
            optimizer.zero_grad()
            (loss := loss_of(next(rotation))).backward()
            optimizer.step()
            return loss.item()

        return step

    return build


def tokens(adapters, batches):
    return np.size(batches[0][:, 1:])


VERSIONS = {("symgrad", ""): with_symgrad, ("torch", ""): with_torch}

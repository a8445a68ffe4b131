"""Low-rank adapters (LoRA) for the model of llama.py, saved in the format of the PEFT library."""

import json
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from llama import Llama
from llama_files import Checkpoint, read_json
from safetensors.numpy import save_file

import symgrad as sg
from symgrad import nn, optim, sym

CONFIG, ARRAYS = "adapter_config.json", "adapter_model.safetensors"
TARGETS = "q_proj", "v_proj"
UNSUPPORTED = "use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "alora_invocation_tokens"


class Adapter(nn.Module):
    """What is added to a frozen matrix's result: `scale * x @ down.T @ up.T`."""

    def __init__(self, path: str, down: np.ndarray, up: np.ndarray, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.down, self.up = (
            nn.Weight(name, array, dtype="float32")
            for name, array in zip(names_for(path), (down, up), strict=True)
        )

    def forward(self, x: sg.Array) -> sg.Array:
        return self.scale * (x @ self.down.T) @ self.up.T


def names_for(path: str) -> list[str]:
    return [f"base_model.model.{path}.lora_{half}.weight" for half in "AB"]


def add_adapters(model: Llama, rank: int, rng: np.random.Generator) -> None:
    """They start at zero, so the model's results are as they were."""
    for layer in model.projections():
        if layer.path.endswith(TARGETS):
            outputs, inputs = layer.weight.shape
            down = rng.uniform(-1, 1, (rank, inputs)) / math.sqrt(inputs)
            layer.adapter = Adapter(layer.path, down, np.zeros((outputs, rank)), scale=2.0)


def save_adapters(model: Llama, folder: Path, base_name: str) -> None:
    adapters = {x.path: x.adapter for x in model.projections() if isinstance(x.adapter, Adapter)}
    first, *_ = adapters.values()
    rank = len(first.down)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_name,
        "r": rank,
        "lora_alpha": first.scale * rank,
        "target_modules": list(adapters),
    }
    save_file({weight.name: weight.data for weight in model.parameters()}, folder / ARRAYS)
    (folder / CONFIG).write_text(json.dumps(config, indent=2))


def load_adapters(model: Llama, folder: Path) -> None:
    """They stay apart from the matrices, since rounding a sum to 8 or 16 bits would lose them."""
    config, checkpoint = read_json(folder / CONFIG), Checkpoint(folder / ARRAYS)
    is_plain = config.get("peft_type") == "LORA" and not any(map(config.get, UNSUPPORTED))
    if not (is_plain and config.get("r") and "lora_alpha" in config and checkpoint.left):
        raise ValueError(f"{folder} does not hold a plain LoRA adapter")
    for layer in model.projections():
        if (names := names_for(layer.path))[0] in checkpoint.left:
            down, up = map(checkpoint.take, names)
            if (len(up), down.shape[-1]) != layer.weight.shape:
                raise ValueError(f"{folder} is for another model: it does not fit {layer.path}")
            layer.adapter = Adapter(layer.path, down, up, config["lora_alpha"] / config["r"])
    checkpoint.check_all_taken()


def next_token_loss(model: Llama, runs: sg.Symbol) -> sg.Array:
    """The mean cross-entropy of each token of each run, given those before it."""
    logits = model.head(model(runs[:, :-1]))
    return sym.softmax_cross_entropy(logits, runs[:, 1:], axis=-1)


def training_step(model: Llama, shape: tuple[int, int], steps: int, rate: float) -> sg.Function:
    """A function that takes runs of tokens, moves the adapters, and returns the loss."""
    runs = sym.Variable("runs", shape, "int64")
    loss = next_token_loss(model, runs)
    schedule = optim.Warmup(optim.LinearDecay(rate, steps), steps // 10 + 1)
    return sg.compile(loss, [runs], updates=optim.Adam(schedule, clip_norm=1.0).updates(loss))


def perplexity_of(model: Llama, tokens: np.ndarray, length: int) -> Callable[[], float]:
    """A function that measures it on `tokens`, cut into runs, with the adapters of the moment."""
    length = min(length, len(tokens) - 1)
    run = sym.Variable("run", (1, length + 1), "int64")
    loss = sg.compile(next_token_loss(model, run), [run])
    runs = np.lib.stride_tricks.sliding_window_view(tokens, length + 1)[::length]
    return lambda: np.exp(np.mean([loss(each[None]) for each in runs], dtype="float64"))

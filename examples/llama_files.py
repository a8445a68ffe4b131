"""Reads a Llama-style model's files, laid out as on Hugging Face, for chat.py."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, in which most such files are)
import numpy as np
from safetensors import SafetensorError, safe_open

FAMILIES = "llama", "mistral", "qwen2"
WANTED = ["*.json", "model*.safetensors", "chat_template.jinja"]


def find_folder(model: str) -> Path:
    """`model` if it is a folder, or else the download of that name."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=WANTED))
    except (OSError, ValueError) as problem:
        reason = str(problem).strip().partition("\n")[0]
        raise ValueError(f"{model} is no folder, and fetching it failed: {reason}") from None


def read_json(path: Path, required: bool = True) -> Any:
    if not required and not path.exists():
        return {}
    try:
        return json.loads(path.read_bytes())
    except ValueError as problem:
        raise ValueError(f"{path} is not JSON: {problem}") from None


@dataclass(frozen=True)
class Config:
    layers: int
    heads: int
    key_heads: int
    head_width: int
    epsilon: float
    longest: int  # tokens
    is_tied: bool
    frequencies: np.ndarray  # of the rotary embedding, in radians a position

    @staticmethod
    def read(folder: Path) -> "Config":
        path = folder / "config.json"
        given = {key: value for key, value in read_json(path).items() if value is not None}
        if (family := given.get("model_type")) not in FAMILIES:
            raise ValueError(f"{path} is of a {family} model, not one of {', '.join(FAMILIES)}")
        if given.get("hidden_act", "silu") != "silu" or "quantization_config" in given:
            raise ValueError(f"{path}: only models with SiLU and float weights are supported")
        try:
            heads, longest = given["num_attention_heads"], given["max_position_embeddings"]
            if given.get("use_sliding_window", family == "mistral"):
                longest = min(longest, given.get("sliding_window", longest))  # so none slides out
            head_width = given.get("head_dim", given["hidden_size"] // heads)
            rope = given | given.get("rope_parameters", {}) | given.get("rope_scaling", {})
            return Config(
                layers=given["num_hidden_layers"],
                heads=heads,
                key_heads=given.get("num_key_value_heads", heads),
                head_width=head_width,
                epsilon=given.get("rms_norm_eps", 1e-6),
                longest=longest,
                is_tied=given.get("tie_word_embeddings", False),
                frequencies=rotary_frequencies(rope, head_width),
            )
        except KeyError as key:
            raise ValueError(f"{path} has no {key}") from None


def rotary_frequencies(rope: dict[str, Any], width: int) -> np.ndarray:
    base: float = rope.get("rope_theta", 10_000)
    plain: np.ndarray = 1 / base ** (np.arange(0, width, 2, dtype="float32") / width)
    match rope.get("rope_type", rope.get("type", "default")):
        case "default":
            return plain
        case "linear":
            return np.asarray(plain / rope["factor"])
        case "llama3":  # slows those that make few turns over the original context
            turns = plain * rope["original_max_position_embeddings"] / (2 * math.pi)
            low, high = rope["low_freq_factor"], rope["high_freq_factor"]
            kept = np.clip((turns - low) / (high - low), 0, 1)
            return np.asarray(plain * (kept + (1 - kept) / rope["factor"]))
        case other:
            raise ValueError(f"rotary embeddings of the type {other!r} are not supported")


class Checkpoint:
    """The arrays of some safetensors files. Each is read when it is taken, and only once."""

    def __init__(self, *paths: Path) -> None:
        self.left: dict[str, Path] = {}
        self._name = paths[0] if len(paths) == 1 else paths[0].parent
        for path in paths:
            try:
                with safe_open(path, "numpy") as file:
                    self.left |= dict.fromkeys(file.keys(), path)
            except SafetensorError as problem:
                raise ValueError(f"{path} is damaged: {problem}") from None

    @staticmethod
    def of_model(folder: Path) -> "Checkpoint":
        shards = read_json(folder / "model.safetensors.index.json", required=False)
        names = set(shards.get("weight_map", {}).values()) or ["model.safetensors"]
        return Checkpoint(*(folder / name for name in sorted(names)))

    def take(self, name: str) -> np.ndarray:
        if name not in self.left:
            raise ValueError(f"{self._name} has no {name}")
        # A file that stayed open would keep every page that was read in this process's memory.
        with safe_open(self.left.pop(name), "numpy") as file:
            return np.asarray(file.get_tensor(name))

    def check_all_taken(self, *spare: str) -> None:
        if unused := [name for name in self.left if not name.endswith(spare)]:
            raise ValueError(f"{self._name} has {unused[0]}, for which the model has no place")

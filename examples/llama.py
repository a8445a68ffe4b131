"""A Llama-style language model with a key/value cache and LoRA, for chat.py."""

import itertools
import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import SupportsInt

import numpy as np
from llama_files import Checkpoint, Config

import symgrad as sg
from symgrad import nn, sym

WIDTHS = "float32", "bfloat16", "int8"
SHORTEST_CHUNK, LONGEST_CHUNK = 16, 255  # one range of a named length, so one variant

Transform = Callable[[sg.Array], sg.Array]
Attention = Callable[[sg.Array, sg.Array, sg.Array], sg.Array]


class Linear(nn.Module):
    """A frozen matrix, stored in any of the `WIDTHS`. It computes in float32."""

    def __init__(self, checkpoint: Checkpoint, path: str, width: str) -> None:
        super().__init__()
        self.path, self.bias = path, None
        self.adapter: Transform | None = None
        name, dtype = f"{path}.weight", "float32" if width == "int8" else width
        self.weight = nn.Weight(name, checkpoint.take(name), dtype=dtype)
        if f"{path}.bias" in checkpoint.left:
            self.bias = vector(checkpoint, f"{path}.bias")
        if width == "int8":  # matrix by matrix, so that the floats are never all in memory
            sg.quantize_weights(self)

    def forward(self, x: sg.Array) -> sg.Array:
        weight = sym.cast(self.weight, "float32")
        y = sym.dense(x, weight, self.bias, use_bias=self.bias is not None)
        return y if self.adapter is None else y + self.adapter(x)


def vector(checkpoint: Checkpoint, name: str) -> nn.Weight:
    return nn.Weight(name, checkpoint.take(name), dtype="float32")


def rotary_embedding(positions: sg.Array, frequencies: np.ndarray) -> Transform:
    """The function that turns each pair (i, i + width / 2) of a head by its position's angle."""
    angles = sym.cast(positions, "float32")[:, None, None] * frequencies
    cos, sin = sym.cos(angles), sym.sin(angles) * np.array([[-1], [1]], "float32")

    def rotate(x: sg.Array) -> sg.Array:
        halves = x.reshape(*x.shape[:-1], 2, -1)
        return (halves * cos + sym.flip(halves, axis=-2) * sin).reshape(x.shape)

    return rotate


class Block(nn.Module):
    def __init__(self, checkpoint: Checkpoint, path: str, config: Config, width: str) -> None:
        super().__init__()
        self.config = config
        self.attention_gain = vector(checkpoint, f"{path}.input_layernorm.weight")
        self.mlp_gain = vector(checkpoint, f"{path}.post_attention_layernorm.weight")
        self.query, self.key, self.value, self.output = (
            Linear(checkpoint, f"{path}.self_attn.{role}_proj", width) for role in "qkvo"
        )
        self.gate, self.up, self.down = (
            Linear(checkpoint, f"{path}.mlp.{role}_proj", width) for role in ("gate", "up", "down")
        )

    def forward(self, x: sg.Array, rotate: Transform, attend: Attention) -> sg.Array:
        batch, time, _ = x.shape

        def heads(y: sg.Array) -> sg.Array:
            return sym.swapaxes(y.reshape(batch, time, -1, self.config.head_width), 1, 2)

        h = sym.rms_norm(x, self.attention_gain, self.config.epsilon)
        q, k, v = (heads(project(h)) for project in (self.query, self.key, self.value))
        mixed = attend(rotate(q), rotate(k), v)
        x = x + self.output(sym.swapaxes(mixed, 1, 2).reshape(batch, time, -1))
        h = sym.rms_norm(x, self.mlp_gain, self.config.epsilon)
        return x + self.down(sym.silu(self.gate(h)) * self.up(h))


def causal_attention(
    q: sg.Array, k: sg.Array, v: sg.Array, offset: sg.Array | None = None
) -> sg.Array:
    return sym.attention(q, k, v, causal=True, grouped=True, offset=offset)


class Llama(nn.Module):
    """The frozen model in a folder. A call gives a vector for each token, and `head` its logits."""

    def __init__(self, folder: Path, width: str = "float32") -> None:
        super().__init__()
        self.config = config = Config.read(folder)
        checkpoint = Checkpoint.of_model(folder)
        self.table = Linear(checkpoint, "model.embed_tokens", width)
        self.head = self.table if config.is_tied else Linear(checkpoint, "lm_head", width)
        self.blocks = [
            Block(checkpoint, f"model.layers.{number}", config, width)
            for number in range(config.layers)
        ]
        self.gain = vector(checkpoint, "model.norm.weight")
        checkpoint.check_all_taken("lm_head.weight", "rotary_emb.inv_freq")
        self.freeze()

    def projections(self) -> list[Linear]:
        """The `Linear` layers of the blocks."""
        return [x for block in self.blocks for x in vars(block).values() if isinstance(x, Linear)]

    def forward(
        self, tokens: sg.Array, start: sg.Array | int = 0, attend: Attention = causal_attention
    ) -> sg.Array:
        """`tokens` is (batch, time), and its first column stands at the position `start`."""
        rotate = rotary_embedding(start + sym.arange(tokens.shape[1]), self.config.frequencies)
        x = sym.cast(sym.embedding(tokens, self.table.weight), "float32")
        for block in self.blocks:
            x = block(x, rotate, attend)
        return sym.rms_norm(x, self.gain, self.config.epsilon)


class Decoder:
    """Feeds a model tokens, and keeps their keys and values in parameters, written in place."""

    def __init__(self, model: Llama, context: int, target: str = "llvm") -> None:
        self.context = min(context, model.config.longest)
        self.held: list[int] = []  # the tokens whose keys and values are in the cache
        tokens = sym.Variable("tokens", (1, "time"), "int64")
        start, last = (sym.Variable(name, (), "int64") for name in ("start", "last"))
        room = self.context + SHORTEST_CHUNK
        updates: dict[sg.Symbol, sg.Array] = {}

        def cached(fresh: sg.Array) -> sg.Array:
            shape = (1, model.config.key_heads, room, model.config.head_width)
            cache = sym.Variable(f"cache{len(updates)}", shape, "float32", 0.0, trainable=False)
            updates[cache] = sym.dynamic_update_slice(cache, fresh, [0, 0, start])
            return updates[cache]

        def attend(q: sg.Array, k: sg.Array, v: sg.Array) -> sg.Array:
            return causal_attention(q, cached(k), cached(v), offset=start)

        logits = model.head(model(tokens, start, attend)[:, last])[0]
        self.step = sg.compile(logits, [tokens, start, last], updates=updates, target=target)

    def feed(self, tokens: list[int]) -> np.ndarray:
        """Appends tokens to those that it holds, and returns the logits of the next."""
        if (total := len(self.held) + len(tokens)) > self.context:
            raise ValueError(f"there are {total} tokens, and the context holds {self.context}")
        for at in range(0, len(tokens), LONGEST_CHUNK):
            chunk = tokens[at : at + LONGEST_CHUNK]
            # No token sees the padding, which comes after it, and later tokens overwrite that.
            padding = [0] * (SHORTEST_CHUNK - len(chunk)) if len(chunk) > 1 else []
            arguments = [[*chunk, *padding]], len(self.held), len(chunk) - 1
            logits: np.ndarray = self.step(*(np.array(argument, "int64") for argument in arguments))
            self.held += chunk
        return logits

    def rewind(self, length: int) -> None:
        """Forgets all tokens but the first `length`."""
        del self.held[length:]

    def generate(
        self, prompt: list[int], choose: Callable[[np.ndarray], SupportsInt] = np.argmax
    ) -> Iterator[int]:
        """Yields the tokens that follow a list of them, until the context is full.

        As much of the prompt's start as is in the cache already is not computed again.
        """
        self.rewind(sum(itertools.takewhile(bool, map(operator.eq, self.held, prompt[:-1]))))
        yield (token := int(choose(self.feed(prompt[len(self.held) :]))))
        while len(self.held) < self.context:
            yield (token := int(choose(self.feed([token]))))

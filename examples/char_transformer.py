"""Trains a small transformer to predict the next character of a text, then lets it write.

    python examples/char_transformer.py [FILE] [--steps 1000] [--encoding NAME]

Without a file, it reads the help topics that come with Python.
"""

import argparse
from pydoc_data.topics import topics

import numpy as np
from text_files import read_text

import symgrad as sg
from symgrad import nn, optim, sym

CONTEXT = 64
WIDTH = 96
HEADS = 4
BLOCKS = 2
BATCH = 16
SHORTEST_TEXT = 10 * (CONTEXT + 1)  # so that the held-out tenth fills the context


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(), nn.MultiHeadAttention(HEADS, causal=True))
        self.mix = nn.Sequential(
            nn.LayerNorm(), nn.Dense(4 * WIDTH, base_axis=-1), sym.gelu, nn.Dense(WIDTH, -1)
        )

    def forward(self, x: sg.Array) -> sg.Array:
        x = x + self.attend(x)
        return x + self.mix(x)


class Transformer(nn.Module):
    def __init__(self, characters: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(characters, WIDTH, initializer=nn.initializers.normal(0.3))
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        self.predict = nn.Sequential(nn.LayerNorm(), nn.Dense(characters, base_axis=-1))

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.positions = self.param("positions", (*input_shape, WIDTH), nn.initializers.normal(0.3))

    def forward(self, tokens: sg.Array) -> sg.Array:
        return self.predict(self.blocks(self.embed(tokens) + self.positions))


def windows(tokens: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A batch of random runs of the text, each with one character more than the context."""
    starts = rng.integers(len(tokens) - CONTEXT, size=(BATCH, 1))
    return np.take(tokens, starts + np.arange(CONTEXT + 1))


def write(
    next_logits: sg.Function,
    start: np.ndarray,
    length: int,
    rng: np.random.Generator,
    temperature: float = 0.7,
) -> list[int]:
    tokens = list(start)
    for _ in range(length):
        logits = next_logits([tokens[-CONTEXT:]])[0]
        tokens.append(np.argmax(logits / temperature + rng.gumbel(size=logits.shape)))
    return tokens[len(start) :]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--encoding", help="by default UTF-8, or what a byte-order mark says")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        is_given = options.file is not None
        text = read_text(options.file, options.encoding) if is_given else "".join(topics.values())
    except (OSError, LookupError, ValueError) as problem:
        parser.error(str(problem))
    if len(text) < SHORTEST_TEXT:
        parser.error(f"{options.file} has {len(text)} characters, and {SHORTEST_TEXT} are needed")

    codes, tokens = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    training, held_out = np.split(tokens, [len(tokens) - len(tokens) // 10])
    shares = np.bincount(tokens) / len(tokens)
    print(f"{len(tokens):,} characters of {len(codes)} kinds")
    print(f"by their frequencies alone: {np.sum(shares * np.log2(1 / shares)):.2f} bits each")

    sg.seed(0)
    rng = np.random.default_rng(0)
    model = Transformer(len(codes))
    runs = sym.Variable("runs", (BATCH, CONTEXT + 1), "int64")
    loss = sym.softmax_cross_entropy(model(runs[:, :-1]), runs[:, 1:], axis=-1)
    warmup = options.steps // 20 + 1
    schedule = optim.Warmup(optim.CosineDecay(5e-3, options.steps), warmup)
    step = sg.compile(loss, [runs], updates=optim.AdamW(schedule, clip_norm=1.0).updates(loss))
    for count in range(1, options.steps + 1):
        nats = step(windows(training, rng))
        if count % 250 == 0:
            print(f"step {count}: {nats / np.log(2):.2f} bits each", flush=True)

    test = sg.compile(loss, [runs])
    nats = np.mean([test(windows(held_out, rng)) for _ in range(20)])
    print(f"held out: {nats / np.log(2):.2f} bits each\n")

    context = sym.Variable("context", (1, CONTEXT), "int64")
    next_logits = sg.compile(model(context)[:, -1], [context])
    written = "".join(map(chr, codes[write(next_logits, held_out[:CONTEXT], 400, rng)]))
    print("".join(c if c.isprintable() or c in "\n\t" else "?" for c in written))


if __name__ == "__main__":
    main()

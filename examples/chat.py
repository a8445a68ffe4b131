"""Streams replies from a small language model, and fine-tunes it with LoRA on a text file.

    python examples/chat.py ["What is a compiler?"] [--weights int8] [--adapter FOLDER]
    python examples/chat.py --tune FILE [--output adapter]

It downloads SmolLM2-135M-Instruct from Hugging Face. Without a prompt it reads one from each line
of its input, and remembers the conversation.
"""

import argparse
import io
import itertools
import math
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import jinja2.sandbox
import lora
import numpy as np
from llama import WIDTHS, Decoder, Llama
from llama_files import find_folder, read_json
from rich.progress import Progress
from text_files import read_text
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

FEWEST_TOKENS = 100
MOST_HELD_OUT = 1024  # tokens


def load_tokenizer(folder: Path) -> Tokenizer:
    text = (path := folder / "tokenizer.json").read_text("utf-8")
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as problem:  # the library raises nothing narrower
        raise ValueError(f"{path} is damaged: {problem}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class ChatFormat:
    """How a model wants a conversation spelt. One that has no template just continues the text."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer = load_tokenizer(folder)
        config = read_json(folder / "tokenizer_config.json", required=False)
        self.names = {
            key: token["content"] if isinstance(token, dict) else token
            for key, token in config.items()
            if key.endswith("_token")
        }
        file = folder / "chat_template.jinja"
        source = file.read_text("utf-8") if file.exists() else config.get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}["default"]
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.globals["strftime_now"] = datetime.now().strftime
        self.template = source and sandbox.from_string(source)
        self.stops: set[int] = set()
        for name in "config.json", "generation_config.json":
            self.stops.update(np.ravel(read_json(folder / name, False).get("eos_token_id")))

    def encode(self, messages: list[dict[str, str]]) -> list[int]:
        if not self.template:
            return [*self.tokenizer.encode("".join(each["content"] for each in messages)).ids]
        text = self.template.render(messages=messages, add_generation_prompt=True, **self.names)
        return [*self.tokenizer.encode(text, add_special_tokens=False).ids]


def prompts() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def talk(model: Llama, folder: Path, options: argparse.Namespace, rng: np.random.Generator) -> None:
    chat, decoder, messages = ChatFormat(folder), Decoder(model, options.context), []

    def choose(logits: np.ndarray) -> np.intp:
        noise = options.temperature * rng.gumbel(size=len(logits)) if options.temperature else 0
        return np.argmax(logits + noise)

    for prompt in prompts() if options.prompt is None else [options.prompt]:
        messages.append({"role": "user", "content": prompt})
        tokens = decoder.generate(chat.encode(messages), choose)
        stream, reply, times = DecodeStream(skip_special_tokens=True), "", []
        for token in itertools.islice(tokens, options.tokens):
            if token in chat.stops:
                break
            times.append(time.perf_counter())
            piece = stream.step(chat.tokenizer, token) or ""  # a letter may take several tokens
            print(piece, end="", flush=True)
            reply += piece
        else:
            print(" [cut short by --tokens or --context]", end="")
        print(flush=True)
        messages.append({"role": "assistant", "content": reply})
        if len(times) > 2:  # the first two wait for the compiler
            speed = (len(times) - 2) / (times[-1] - times[1])
            print(f"({len(times)} tokens, {speed:.1f} a second)", file=sys.stderr)


def read_tokens(folder: Path, options: argparse.Namespace) -> np.ndarray:
    text = read_text(options.tune, options.encoding).strip()
    if not text:
        raise ValueError(f"{options.tune} is empty")
    tokens = np.array(load_tokenizer(folder).encode(text).ids)
    if len(tokens) < FEWEST_TOKENS:
        raise ValueError(f"{options.tune} has {len(tokens)} tokens, and {FEWEST_TOKENS} are needed")
    return tokens


def tune(
    model: Llama, tokens: np.ndarray, options: argparse.Namespace, rng: np.random.Generator
) -> None:
    training, held_out = np.split(tokens, [-min(len(tokens) // 10, MOST_HELD_OUT)])
    print(f"{len(training):,} tokens to train on, and the last {len(held_out):,} held out")
    if not options.adapter:
        lora.add_adapters(model, options.rank, rng)
    print(f"tuning {sum(weight.size for weight in model.parameters()):,} numbers", flush=True)
    length = min(options.length, len(training) - 1, model.config.longest)
    steps = options.steps or min(math.ceil(3 * len(training) / (options.batch * length)) + 10, 200)
    perplexity = lora.perplexity_of(model, held_out, length)
    print(f"held-out perplexity before tuning: {perplexity():.2f}", flush=True)

    with Progress() as progress:
        bar = progress.add_task("compiling", total=steps)
        step = lora.training_step(model, (options.batch, length + 1), steps, options.rate)
        for _ in range(steps):
            starts = rng.integers(len(training) - length, size=(options.batch, 1))
            loss = step(training[starts + np.arange(length + 1)])
            if not np.isfinite(loss):
                raise ValueError(f"the loss became {loss}: try a lower --rate")
            progress.update(bar, advance=1, description=f"loss {loss:.2f}")
    lora.save_adapters(model, options.output, options.model)
    print(f"held-out perplexity after tuning: {perplexity():.2f}")
    print(f"to use the result, pass --adapter {options.output}")


def run(options: argparse.Namespace) -> None:
    if options.tune:
        read_text(options.tune, options.encoding)  # so that a wrong file fails before any download
    folder, rng = find_folder(options.model), np.random.default_rng(options.seed)
    if options.tune:
        tokens = read_tokens(folder, options)
        options.output.mkdir(parents=True, exist_ok=True)  # now, as failing later would waste a run
    model = Llama(folder, options.weights)
    if options.adapter:
        lora.load_adapters(model, options.adapter)
    if options.tune:
        tune(model, tokens, options, rng)
    if options.prompt is not None or not options.tune:
        talk(model, folder, options, rng)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    option = parser.add_argument
    option("prompt", nargs="?")
    option("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name, or a folder")
    option("--weights", choices=WIDTHS, default="bfloat16", help="how the matrices are stored")
    option("--adapter", type=Path, help="a folder that --tune wrote")
    option("--tokens", type=count, default=256, help="the most in a reply")
    option("--context", type=count, default=2048, help="the most tokens in a conversation")
    option("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    option("--seed", type=int)
    option = parser.add_argument_group("fine-tuning").add_argument
    option("--tune", type=Path, metavar="FILE", help="a plain text file")
    option("--encoding", help="by default UTF-8, or what a byte-order mark says")
    option("--output", type=Path, default="adapter", help="the folder for the result")
    option("--steps", type=count, help="by default about three passes, and at most 200 steps")
    option("--batch", type=count, default=2)
    option("--length", type=count, default=128, help="the tokens in each run of a batch")
    option("--rank", type=count, default=8)
    option("--rate", type=float, default=1e-3, help="the highest learning rate")
    options = parser.parse_args(arguments)
    if not (0 < options.rate < math.inf and 0 <= options.temperature < math.inf):
        parser.error("--rate must be positive, and --temperature 0 or more")
    if options.prompt is not None and not options.prompt.strip():
        parser.error("the prompt is empty")
    try:
        run(options)
    except (OSError, LookupError, ValueError, jinja2.TemplateError) as problem:
        parser.exit(2, f"{parser.prog}: error: {problem}\n")
    except KeyboardInterrupt:
        parser.exit(130, "\n")


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack a reply's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    main()

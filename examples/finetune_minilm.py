"""Fine-tunes a pretrained ONNX sentence encoder to classify the texts of a CSV file.

    python examples/finetune_minilm.py [FILE] [--text-column text] [--label-column label]

It downloads MiniLM from Hugging Face, and saves the classifier as ONNX. Without a file it reads
feedback.csv: 200 messages about an imaginary app, which are model-written and model-labelled.
"""

import argparse
import io
import json
import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from labelled_texts import read_labelled
from rich.progress import Progress
from tokenizers import Tokenizer

import symgrad as sg
from symgrad import optim, sym

BATCH = 16
LONGEST = 128  # tokens
SHARPNESS = 20  # turns cosines into logits
INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

Rows = list[tuple[str, int]]


def model_file(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    try:
        return Path(hf_hub_download(model, name))
    except (OSError, ValueError) as problem:
        reason = str(problem).strip().partition("\n")[0]
        raise ValueError(f"{model} is no folder, and fetching {name} failed: {reason}") from None


def load_model(model: str, frozen: list[str]) -> tuple[sg.onnx.Model, Tokenizer]:
    encoder = sg.onnx.load(model_file(model, "onnx/model.onnx")).freeze(*frozen)
    if not {"input_ids", "attention_mask"} <= set(encoder.inputs.keys()) <= set(INPUTS):
        raise ValueError(f"{model} is not a text encoder: it takes {encoder.inputs.keys()}")
    tokenizer = Tokenizer.from_file(str(model_file(model, "tokenizer.json")))
    tokenizer.enable_truncation(LONGEST)
    tokenizer.enable_padding(pad_id=tokenizer.padding["pad_id"] if tokenizer.padding else 0)
    return encoder, tokenizer


def split(
    groups: dict[str, list[str]], share: float, rng: np.random.Generator
) -> tuple[Rows, Rows]:
    """Rows of (text, class) to train on and to hold out. Both have some of every class."""
    training, held_out = [], []
    for number, texts in enumerate(groups.values()):
        rows = [(texts[index], number) for index in rng.permutation(len(texts))]
        count = np.clip(round(share * len(rows)), 1, len(rows) - 1)
        held_out += rows[:count]
        training += rows[count:]
    return training, held_out


def classes_of(rows: Rows) -> np.ndarray:
    return np.array([number for _, number in rows])


def batches(
    rows: Rows, encoder: sg.onnx.Model, tokenizer: Tokenizer
) -> Iterator[tuple[dict[str, np.ndarray], np.ndarray]]:
    """Yields the encoder's arguments and the classes. The first rows fill up the last batch."""
    used = {"attention_mask", *encoder.outputs[0].list_input_names()}
    for start in range(0, len(rows), BATCH):
        batch = [rows[index % len(rows)] for index in range(start, start + BATCH)]
        encodings = tokenizer.encode_batch([text for text, _ in batch])
        arguments = {
            name: np.array([getattr(each, field) for each in encodings])
            for name, field in INPUTS.items()
            if name in used
        }
        yield arguments, classes_of(batch)


def embedding_of(encoder: sg.onnx.Model) -> sg.Symbol:
    """The mean over each text's tokens, scaled to length 1."""
    mask = sym.cast(encoder.inputs["attention_mask"], "float32")[:, :, None]
    return sym.l2_normalize(sym.sum(encoder.outputs[0] * mask, axis=1), eps=1e-12, axis=1)


def centres(embeddings: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A column of length 1 for each class."""
    sums = np.stack([embeddings[classes == each].sum(axis=0) for each in np.unique(classes)], 1)
    return np.asarray(sums / np.linalg.norm(sums, axis=0))


def fine_tune(
    encoder: sg.onnx.Model,
    tokenizer: Tokenizer,
    training: Rows,
    held_out: Rows,
    options: argparse.Namespace,
    rng: np.random.Generator,
) -> tuple[sg.Symbol, Mapping[str, np.ndarray]]:
    """Returns the classifier's logits, and the tuned values of their weights."""
    embedding = embedding_of(encoder)
    embed = sg.compile(embedding)

    def embeddings(rows: Rows) -> np.ndarray:
        parts = [embed(**arguments) for arguments, _ in batches(rows, encoder, tokenizer)]
        return np.concatenate(parts)[: len(rows)]

    def accuracy(head: np.ndarray) -> float:
        return float(np.mean((embeddings(held_out) @ head).argmax(axis=1) == classes_of(held_out)))

    # A random head would send the encoder noise for the first steps, and there may be few.
    head = centres(embeddings(training), classes_of(training))
    print(f"by the nearest class's centre, before tuning: {accuracy(head):.1%}", flush=True)

    logits = SHARPNESS * embedding @ sym.Variable("head", init=head)
    loss = sym.softmax_cross_entropy(logits, sym.Variable("classes", (BATCH,), "int64"))
    steps = options.epochs * math.ceil(len(training) / BATCH)
    schedule = optim.Warmup(optim.LinearDecay(options.rate, steps), steps // 10 + 1)
    updates = optim.AdamW(schedule, clip_norm=1.0).updates(loss)
    step = sg.compile(loss, params=embed.params, updates=updates)

    with Progress() as progress:
        bar = progress.add_task("tuning", total=steps)
        for epoch in range(1, options.epochs + 1):
            shuffled, losses = [training[index] for index in rng.permutation(len(training))], []
            for arguments, classes in batches(shuffled, encoder, tokenizer):
                losses.append(step(**arguments, classes=classes))
                if not np.isfinite(losses[-1]):
                    raise ValueError(f"the loss became {losses[-1]}: try a lower --rate")
                progress.advance(bar)
            score = accuracy(step.params["head"])
            print(f"epoch {epoch}: loss {np.mean(losses):.3f}, held out {score:.1%}", flush=True)
    print(f"held-out accuracy: {score:.1%}")
    return logits, step.params


def run(options: argparse.Namespace) -> None:
    groups = read_labelled(
        options.file, options.text_column, options.label_column, options.encoding
    )
    print("texts:", ", ".join(f"{len(texts)} {label!r}" for label, texts in groups.items()))
    rng = np.random.default_rng(0)
    training, held_out = split(groups, options.held_out, rng)
    print(f"{len(training)} to train on, {len(held_out)} held out")

    encoder, tokenizer = load_model(options.model, options.freeze)
    numbers = sum(math.prod(weight.shape) for weight in encoder.trainable)
    print(f"tuning {len(encoder.trainable)} of the encoder's weights, with {numbers:,} numbers")
    options.output.mkdir(parents=True, exist_ok=True)  # now, as failing later would waste the run
    logits, params = fine_tune(encoder, tokenizer, training, held_out, options, rng)

    sg.onnx.save(options.output / "classifier.onnx", {"logits": logits}, params=params)
    tokenizer.save(str(options.output / "tokenizer.json"))
    (options.output / "labels.json").write_text(json.dumps(list(groups)), "utf-8")
    print(f"classifier.onnx, tokenizer.json and labels.json are in {options.output}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    option = parser.add_argument
    option("file", nargs="?", default=Path(__file__).with_name("feedback.csv"))
    option("--text-column", default="text")
    option("--label-column", default="label")
    option("--encoding", default="utf-8")
    option("--model", default="Xenova/all-MiniLM-L6-v2", help="a Hugging Face name, or a folder")
    option("--freeze", action="append", default=[], metavar="PATTERN", help="as in 'embeddings.*'")
    option("--epochs", type=int, default=4)
    option("--rate", type=float, default=1e-4, help="the highest learning rate")
    option("--held-out", type=float, default=0.2, help="the share of each label's texts")
    option("--output", type=Path, default="classifier", help="the folder for the result")
    options = parser.parse_args(arguments)
    if options.epochs < 1 or not 0 < options.rate < math.inf or not 0 < options.held_out < 1:
        parser.error("--epochs and --rate must be positive, and --held-out between 0 and 1")
    if options.output.resolve() == Path(options.model).resolve():
        parser.error("--output must not be the model's own folder")
    try:
        run(options)
    except (OSError, LookupError, ValueError) as problem:
        parser.exit(2, f"{parser.prog}: error: {problem}\n")


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack a label's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    main()

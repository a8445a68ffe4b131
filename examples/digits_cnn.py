"""Trains a convolutional network on augmented digits, plots its loss, and tests it on unseen ones.

    python examples/digits_cnn.py [--epochs 15] [--plot loss.png]

The augmentation is part of the compiled step. digits.py says where the data come from.
"""

import argparse

import numpy as np
from digits import SIDE, load_digits
from matplotlib.figure import Figure

import symgrad as sg
from symgrad import nn, optim, sym

BATCH = 50


def block(channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, padding=1, use_bias=False, weight_decay=1e-4),
        nn.BatchNorm(),
        sym.relu,
        nn.MaxPool2d(2, strides=2),
    )


def augmented(images: sg.Symbol) -> sg.Symbol:
    """Zooms, turns and moves each image a little, anew on every call."""
    return sym.image_augmentation(images, pad=(2, 2), min_scale=0.9, max_scale=1.1, angle=0.2)


def compile_model(steps: int) -> tuple[sg.Function, sg.Function]:
    """The training step, and a function that tests the same live weights."""
    model = nn.Sequential(block(16), block(32), block(64), nn.Dropout(0.2), nn.Dense(10))
    images = sym.Variable("images", ("batch", 1, SIDE, SIDE), "float32")
    labels = sym.Variable("labels", ("batch",), "int64")

    loss = sym.softmax_cross_entropy(model.train()(augmented(images)), labels)
    optimiser = optim.Adam(optim.CosineDecay(3e-3, steps))
    step = sg.compile(loss, [images, labels], updates=optimiser.updates(loss))

    logits = model.eval()(images)
    accuracy = sym.mean(sym.equal(sym.argmax(logits, axis=1), labels))
    test = sg.compile([sym.softmax_cross_entropy(logits, labels), accuracy], [images, labels])
    return step, test


def plot(training_losses: list[float], held_out_losses: list[float], path: str) -> None:
    epochs = len(held_out_losses)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    moments = np.linspace(0, epochs, len(training_losses) + 1)[1:]
    axes.plot(moments, training_losses, linewidth=0.5, alpha=0.6, label="augmented batch")
    axes.plot(range(1, epochs + 1), held_out_losses, marker="o", label="held-out digits")
    axes.set(xlabel="epoch", ylabel="cross-entropy", yscale="log")
    axes.legend()
    figure.savefig(path)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--plot", default="loss.png", help="where the plot goes")
    options = parser.parse_args(arguments)
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    sg.seed(0)
    rng = np.random.default_rng(0)
    images, labels = load_digits(rng)
    images = images[:, None]
    held_out, training = np.split(np.arange(len(images)), [len(images) // 5])
    step, test = compile_model(options.epochs * len(training) // BATCH)

    training_losses, held_out_losses = [], []
    for epoch in range(1, options.epochs + 1):
        for batch in rng.permutation(training).reshape(-1, BATCH):
            training_losses.append(step(images[batch], labels[batch]))
        loss, accuracy = test(images[held_out], labels[held_out])
        held_out_losses.append(loss)
        print(f"epoch {epoch}: held-out loss {loss:.3f}", flush=True)

    print(f"held-out accuracy: {accuracy:.1%}")
    plot(training_losses, held_out_losses, options.plot)
    print(f"the plot is in {options.plot}")


if __name__ == "__main__":
    main()

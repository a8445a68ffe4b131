"""Writes the file of today's format version, once: `python -m tests.frontend.saving.fixture`.

Files in `fixtures/` stand for those that users have kept, so none is ever changed or written again.
"""

import sys
from pathlib import Path

import numpy as np

import symgrad as sg
from symgrad import nn, optim, sym
from symgrad.ir.file_format.versions import current_version

FIXTURES = Path(__file__).with_name("fixtures")
IMAGES = np.sin(np.arange(3 * 36)).reshape(3, 1, 6, 6)
LABELS = np.array([2, 0, 1])


def loss_of_every_kind():
    """It has each kind of attribute, and each operator that derives some of its own."""
    x, t = sym.Variable("x", ("batch", 1, 6, 6), "float32"), sym.Variable("t", ("batch",), "int64")
    h = sym.conv2d(x, channels=2, kernel_size=3, name="conv")
    h = sym.batch_norm(h, training=True, name="norm")[..., ::2, :] * [1, 2, 3, 4]
    h = sym.dropout(sym.flatten(h), 0.25, training=True, name="drop") * np.linspace(1, 2, 16)
    first, second = sym.unstack(sym.reshape(h, (-1, 2, 8)), axis=1)
    decay = sym.Variable("decay", init=0.5)
    h, _ = sym.scan(lambda h, _: (sym.tanh(h * decay + second), None), first, length=2)
    h = sym.cond(sym.sum(t) > 0, lambda: sg.vmap(sym.softmax)(h), lambda: h)
    h = sym.while_loop(lambda h: sym.max(h) < 0.25, sg.checkpoint(lambda h: h * 1.5), h, 3)
    h = sym.custom_gradient(sym.clip(h, -np.inf, 0.9), h, lambda g: g / 2)
    h += sym.rand_uniform(0, 0.1, (8,), name="noise")
    h *= sym.cast(sym.constant([1.5], "bfloat16"), "float32")
    return sym.softmax_cross_entropy(sym.dense(h, units=3, name="out"), t)


def run_of_every_kind():
    """A checkpoint's entries: two functions that share a layer, and one of each other kind."""
    nn.clear_parameters()
    layer = nn.Dense(1, input_size=1, initializer=1, name="fc")
    groups = [{"params": layer.params["weight"], "lr": 0.25}, {"params": layer.params["bias"]}]
    sgd = optim.SGD(0.5, params=groups, accumulate=2)
    y = sym.sum(layer(sym.Variable("x", (1, 1), "float32")))
    step = sg.compile([], ["x"], updates=sgd.updates(y), target="numpy")
    run = {"step": step, "predict": sg.compile(y, ["x"], target="numpy"), "layer": layer}
    return run | {"sgd": sgd, "rng": np.random.default_rng(), "log": None}


def write_checkpoint():
    run = run_of_every_kind()
    run["step"]([[1]])
    run |= {"rng": np.random.default_rng(0), "log": {"best": (3, np.float32(0.5))}}
    sg.save(FIXTURES / f"v{current_version()}-checkpoint.sg", run)


def main():
    function, symbol = (FIXTURES / f"v{current_version()}-{k}.sg" for k in ("function", "symbol"))
    if function.exists() or symbol.exists():
        sys.exit(f"{function.name} exists, and must stay as it is")
    write_checkpoint()
    sg.seed(0)
    loss = loss_of_every_kind()
    step = sg.compile(loss, ["x", "t"], updates=optim.Adam(0.05).updates(loss))
    sg.save(symbol, loss)  # before its first values are out of date
    step(IMAGES, LABELS)
    sg.save(function, step)
    print("For test_fixtures.py:", [float(step(IMAGES, LABELS)) for _ in range(3)])


if __name__ == "__main__":
    main()

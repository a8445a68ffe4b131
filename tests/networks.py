"""Deep models as losses, with every shape declared. `wrap` is applied to each block."""

import numpy as np

from symgrad import sym


def _as_it_is(block):
    return block


def residual_mlp(layers, batch, width, dtype="float32", wrap=_as_it_is, dropout=0.0):
    def block(h, i):
        z = sym.relu(sym.dense(h, units=width, name=f"fc{i}"))
        return h + 0.1 * sym.dropout(z, dropout, training=dropout > 0, name=f"drop{i}")

    h = sym.Variable("x", (batch, width), dtype)
    for i in range(layers):
        h = wrap(block)(h, i)
    return sym.mean(h * h)


def resnet(blocks, batch, side, channels, dtype="float32", wrap=_as_it_is):
    def layer(h, name):
        h = sym.conv2d(h, channels=channels, kernel_size=3, padding=1, use_bias=False, name=name)
        return sym.batch_norm(h, training=True, name=f"{name}_norm")

    def block(h, i):
        return sym.relu(h + layer(sym.relu(layer(h, f"first{i}")), f"second{i}"))

    h = sym.relu(layer(sym.Variable("x", (batch, 3, side, side), dtype), "stem"))
    for i in range(blocks):
        h = wrap(block)(h, i)
    logits = sym.dense(sym.mean(sym.max_pool2d(h, 2, 2), (2, 3)), units=3, name="fc")
    return sym.softmax_cross_entropy(logits, sym.Variable("t", (batch,), "int64"))


def transformer(blocks, batch, length, width, heads=2, dtype="float32", wrap=_as_it_is):
    def normed_dense(h, units, name):
        return sym.dense(sym.layer_norm(h, name=f"{name}_norm"), units=units, name=name)

    def block(h, i):
        qkv = normed_dense(h, 3 * width, f"qkv{i}").reshape(batch, length, 3, heads, -1)
        mixed = sym.attention(*sym.unstack(sym.transpose(qkv, (2, 0, 3, 1, 4))), causal=True)
        merged = sym.swapaxes(mixed, 1, 2).reshape(batch, length, width)
        h = h + sym.dense(merged, units=width, name=f"merge{i}")
        hidden = sym.gelu(normed_dense(h, 4 * width, f"up{i}"))
        return h + sym.dense(hidden, units=width, name=f"down{i}")

    tokens = sym.Variable("t", (batch, length), "int64")
    h = sym.embedding(tokens, sym.Variable("table", dtype=dtype, init=np.eye(3, width)))
    for i in range(blocks):
        h = wrap(block)(h, i)
    return sym.softmax_cross_entropy(sym.dense(h, units=3, name="fc"), tokens, axis=-1)


def batch_for(loss):
    """Random arguments."""
    rng = np.random.default_rng(0)
    inputs = (x for x in loss.list_input_variables() if x.name in ("x", "t"))
    return {
        x.name: rng.integers(0, 3, x.shape) if x.name == "t" else rng.normal(size=x.shape)
        for x in inputs
    }

"""The layers written out with NumPy and SciPy, one sample or one step at a time."""

import numpy as np
from scipy import signal
from scipy.special import expit, softmax


def dense(x, w, base_axis=1):
    return x.reshape(*x.shape[:base_axis], -1) @ w["weight"].T + w.get("bias", 0)


def _dilated(array, step):
    spread = np.zeros([step * (length - 1) + 1 for length in array.shape])
    spread[(slice(None, None, step),) * array.ndim] = array
    return spread


def _plus_bias(y, w):
    return y + w["bias"].reshape(-1, *[1] * (y.ndim - 2))


def convolution(x, w, strides=1, padding=0, dilation=1, groups=1):
    def channel(sample, index):
        kernels = w["weight"][index]
        inputs = np.split(sample, groups)[index * groups // len(w["weight"])]
        total = sum(
            signal.correlate(np.pad(plane, padding), _dilated(kernel, dilation), "valid")
            for plane, kernel in zip(inputs, kernels, strict=True)
        )
        return total[(slice(None, None, strides),) * total.ndim]

    return _plus_bias(np.array([[channel(s, i) for i in range(len(w["bias"]))] for s in x]), w)


def transposed_convolution(x, w, strides=1, padding=0, dilation=1, groups=1):
    def channel(sample, index):
        group, column = divmod(index, w["weight"].shape[1])
        pairs = np.split(sample, groups)[group], np.split(w["weight"], groups)[group][:, column]
        total = sum(
            signal.convolve(_dilated(plane, strides), _dilated(kernel, dilation))
            for plane, kernel in zip(*pairs, strict=True)
        )
        return total[(slice(padding, -padding or None),) * total.ndim]

    return _plus_bias(np.array([[channel(s, i) for i in range(len(w["bias"]))] for s in x]), w)


def max_pool(x, size, strides=1, padding=0):
    axes = tuple(range(2, x.ndim))
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * len(axes), constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(x, (size,) * len(axes), axes)
    peaks = windows.max(axis=tuple(range(-len(axes), 0)))
    return peaks[(..., *[slice(None, None, strides)] * len(axes))]


def max_unpool(values, x, size):
    """For a stride of 1."""
    out = np.zeros_like(x)
    for place in np.ndindex(values.shape):
        window = (*place[:2], *(slice(start, start + size) for start in place[2:]))
        out[window] += values[place] * (x[window] == x[window].max())
    return out


def standardised(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def attention(x, w, heads, memory=None, visible=True):
    def project(role, rows):
        return rows @ w[f"{role}_weight"].T + w.get(f"{role}_bias", 0)

    memory = x if memory is None else memory
    parts = project("query", x), project("key", memory), project("value", memory)
    mixed = [
        softmax(np.where(visible, q @ k.mT / np.sqrt(q.shape[-1]), -np.inf), axis=-1) @ v
        for q, k, v in zip(*(np.split(part, heads, axis=-1) for part in parts), strict=True)
    ]
    return project("output", np.concatenate(mixed, axis=-1))


def lstm_step(x, h, c, w):
    a, f, i, o = np.split(x @ w["weight"] + h @ w["recurrent_weight"] + w.get("bias", 0), 4, -1)
    to_f, to_i, to_o = np.split(w.get("peephole", np.zeros(3)), 3)
    c = expit(i + to_i * c) * np.tanh(a) + expit(f + to_f * c) * c
    return expit(o + to_o * c) * np.tanh(c), c


def simple_step(cell, x, h, w, suffix=""):
    fresh = x @ w[f"weight{suffix}"] + w.get(f"bias{suffix}", 0)
    recurrent = h @ w[f"recurrent_weight{suffix}"]
    if cell != "gru":
        return np.tanh(fresh + recurrent) if cell == "tanh" else np.maximum(fresh + recurrent, 0)
    z, r, _ = np.split(expit(fresh + recurrent), 3, -1)
    units = h.shape[-1]
    return z * h + (1 - z) * np.tanh(fresh[..., -units:] + r * recurrent[..., -units:])


def cell_steps(xs, w, gru=False):
    h = c = np.zeros((xs.shape[1], len(w["recurrent_weight"])))
    states = []
    for x in xs:
        h, c = (simple_step("gru", x, h, w), c) if gru else lstm_step(x, h, c, w)
        states.append(h)
    return states


def lstm(x, w, mask=None, h=None, c=None):
    hs, cs = np.zeros((2, *x.shape[:2], len(w["recurrent_weight"])))
    for row, sequence in enumerate(x):
        state = (hs[row, 0], cs[row, 0]) if h is None else (h[row], c[row])
        for step, features in enumerate(sequence):
            if mask is None or mask[row, step]:
                state = lstm_step(features, *state, w)
            hs[row, step], cs[row, step] = state
    return [hs, cs]


def rnn(cell, first, sequences, w):
    """The last states, and then each sequence's outputs."""
    suffixes = [name.removeprefix("weight") for name in w if name.startswith("weight")]
    directions = 1 + suffixes[-1].endswith("reverse")
    last, outputs = np.zeros_like(first), []
    for row, xs in enumerate(sequences):
        for layer in range(0, len(suffixes), directions):
            sides = []
            for index in range(layer, layer + directions):
                order = slice(None, None, -1 if index > layer else 1)
                h, states = first[index, row], []
                for x in xs[order]:
                    states.append(h := simple_step(cell, x, h, w, suffixes[index]))
                last[index, row] = h
                sides.append(np.array(states)[order])
            xs = np.concatenate(sides, axis=1)
        outputs.append(xs)
    return [last, *outputs]

"""Trains eagerly at a new batch size and rate in each step, and prints how often LLVM ran."""

import json
import sys

import numpy as np

import symgrad as sg
from symgrad import nn, optim, sym
from symgrad.runtime import workers


def mlp():
    hidden, out = nn.Dense(64), nn.Dense(10)
    return [hidden, out], lambda batch: (batch, 48), lambda x: out(sym.relu(hidden(x)))


def cnn():
    convolution, norm, out = nn.Conv2d(10, 3), nn.BatchNorm(), nn.Dense(10)

    def logits(x):
        features = sym.max_pool2d(sym.relu(norm(convolution(x))), 2, 2)
        return out(sym.dropout(sym.mean(features, (2, 3)), 0.25))

    return [convolution, norm, out], lambda batch: (batch, 3, 12, 12), logits


def lstm():
    """Its sequences change length too."""
    cell, out = nn.LSTM(16), nn.Dense(10)
    return [cell, out], lambda n: (n, 6 + n % 13, 10), lambda x: out(cell(x)[0][:, -1])


def compiles_in_each_step(model, batches):
    counts, submit = [0], workers.submit

    def counted(*job):
        counts[-1] += 1
        return submit(*job)

    workers.submit = counted
    layers, shape, logits = model()
    optimizer = optim.Adam(params=layers)
    for step, batch in enumerate(batches):
        x = sg.Tensor(np.random.randn(*shape(batch)).astype("float32"))
        loss = sym.softmax_cross_entropy(logits(x), np.arange(batch) % 10)
        optimizer.lr = 0.01 / (1 + step)
        optimizer.zero_grad()
        (loss * (1 + 0.1 * step)).backward()
        optimizer.step()
        assert np.isfinite(float(loss))
        counts.append(0)
    return counts[:-1]


if __name__ == "__main__":
    model = {"mlp": mlp, "cnn": cnn, "lstm": lstm}[sys.argv[1]]
    print(json.dumps(compiles_in_each_step(model, json.loads(sys.argv[2]))))

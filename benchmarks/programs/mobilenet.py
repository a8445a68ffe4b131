"""A training step of the stem and the first six blocks of MobileNetV3-Large, by SGD.

The last three blocks have hard-swish and squeeze-and-excitation. torch runs channels-last.
"""

from types import SimpleNamespace
from typing import NamedTuple

from benchmarks.data import labels, normal

RATE, EPSILON, STEM = 0.01, 1e-5, 16
REQUIRED = 2
tolerance = 1e-3  # the loss of each call follows from all the steps before it


class Block(NamedTuple):
    taps: int
    hidden: int
    outputs: int
    stride: int
    is_gated: bool


BLOCKS = [
    Block(3, 16, 16, 1, False),
    Block(3, 64, 24, 2, False),
    Block(3, 72, 24, 1, False),
    Block(5, 72, 40, 2, True),
    Block(5, 120, 40, 1, True),
    Block(5, 120, 40, 1, True),
]


def problem(rng, batch=16, side=96, classes=10):
    weights = {}

    def convolution(name, outputs, inputs, taps=1):
        weights[name] = normal(rng, outputs, inputs, taps, taps, scale=inputs**-0.5 / taps)
        weights[f"{name}_gamma"] = normal(rng, outputs, mean=1.0, scale=0.1)
        weights[f"{name}_beta"] = normal(rng, outputs, scale=0.1)

    def dense(name, outputs, inputs):
        weights[name] = normal(rng, outputs, inputs, scale=inputs**-0.5)
        weights[f"{name}_bias"] = normal(rng, outputs, scale=0.1)

    convolution("stem", inputs := STEM, 3, 3)
    for i, (taps, hidden, outputs, _, is_gated) in enumerate(BLOCKS):
        if hidden != inputs:
            convolution(f"expand{i}", hidden, inputs)
        convolution(f"depthwise{i}", hidden, 1, taps)
        if is_gated:
            dense(f"squeeze{i}", hidden // 4, hidden)
            dense(f"excite{i}", hidden, hidden // 4)
        convolution(f"project{i}", inputs := outputs, hidden)
    dense("head", classes, inputs)
    return weights, normal(rng, batch, 3, side, side), labels(rng, batch, classes=classes)


def logits(layers, weights, x):
    """`layers` has a framework's operators."""

    def normalised(name, h, stride=1):
        _, inputs, taps, _ = weights[name].shape
        h = layers.conv(h, weights[name], stride, taps // 2, h.shape[1] // inputs)
        return layers.norm(h, weights[f"{name}_gamma"], weights[f"{name}_beta"])

    def dense(name, h):
        return layers.dense(h, weights[name], weights[f"{name}_bias"])

    x = layers.hard_swish(normalised("stem", x, 2))
    for i, (_, hidden, outputs, stride, is_gated) in enumerate(BLOCKS):
        activation = layers.hard_swish if is_gated else layers.relu
        h = activation(normalised(f"expand{i}", x)) if hidden != x.shape[1] else x
        h = activation(normalised(f"depthwise{i}", h, stride))
        if is_gated:
            gate = dense(f"excite{i}", layers.relu(dense(f"squeeze{i}", layers.pool(h))))
            h = h * layers.hard_sigmoid(gate)[:, :, None, None]
        h = normalised(f"project{i}", h)
        x = x + h if (stride, outputs) == (1, x.shape[1]) else h
    return dense("head", layers.pool(x))


def training_step(arrays, images, targets):
    import symgrad as sg
    from symgrad import optim, sym

    layers = SimpleNamespace(
        conv=lambda h, w, stride, padding, groups: sym.conv2d(
            h, w, strides=stride, padding=padding, groups=groups, use_bias=False
        ),
        norm=lambda h, gamma, beta: sym.batch_norm(h, gamma, beta, epsilon=EPSILON, training=True),
        dense=sym.dense,
        pool=lambda h: sym.mean(h, (2, 3)),
        relu=sym.relu,
        hard_sigmoid=lambda h: sym.hard_sigmoid(h, 1 / 6),
        hard_swish=lambda h: h * sym.hard_sigmoid(h, 1 / 6),
    )
    weights = {name: sym.Variable(name, init=value) for name, value in arrays.items()}
    x, t = sym.Variable("x", images.shape, images.dtype), sym.Variable("t", targets.shape, "int64")
    loss = sym.softmax_cross_entropy(logits(layers, weights, x), t)
    return sg.compile(loss, [x, t], updates=optim.SGD(RATE).updates(loss))


def with_symgrad(arrays, images, targets):
    step = training_step(arrays, images, targets)
    return lambda: float(step(images, targets))


def with_torch(arrays, images, targets):
    import torch
    from torch.nn import functional

    from benchmarks.frameworks.with_torch import parameter

    layers = SimpleNamespace(
        conv=lambda h, w, stride, padding, groups: functional.conv2d(
            h, w, None, stride, padding, groups=groups
        ),
        norm=lambda h, gamma, beta: functional.batch_norm(
            h, None, None, gamma, beta, True, eps=EPSILON
        ),
        dense=functional.linear,
        pool=lambda h: h.mean((2, 3)),
        relu=torch.relu_,
        hard_sigmoid=functional.hardsigmoid,
        hard_swish=functional.hardswish,
    )
    weights = {name: parameter(value).requires_grad_() for name, value in arrays.items()}
    optimizer = torch.optim.SGD(weights.values(), RATE, fused=True)

    def step():
        x = torch.from_numpy(images).contiguous(memory_format=torch.channels_last)
        optimizer.zero_grad()
        loss = functional.cross_entropy(logits(layers, weights, x), torch.from_numpy(targets))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


VERSIONS = {("symgrad", ""): with_symgrad, ("torch", ""): with_torch}

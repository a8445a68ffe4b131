"""What a type checker must infer, accept and reject. `make lint` checks it, and nothing runs it.

Under `--strict` an ignore that is not needed is an error, so each one below asserts a rejection.
"""

from collections.abc import Sequence
from typing import Any, TypeVar, assert_type

import numpy as np
import numpy.typing as npt

import symgrad as sg
import symgrad.numpy as snp
from symgrad import Array, Symbol, Tensor, nn, optim, special, sym

Same = TypeVar("Same", Symbol, Tensor)
Floats = npt.NDArray[np.float32]


def mistakes(x: Symbol, t: Tensor) -> None:
    sym.conv2dd(x)  # type: ignore[attr-defined]
    sym.sum(x, dim=0)  # type: ignore[call-arg]
    sym.conv2d(x, layout="nchw")  # type: ignore[arg-type]
    sym.add(x)  # type: ignore[call-arg]
    sym.relu(None)  # type: ignore[arg-type]
    sg.tensor([1.0])  # type: ignore[attr-defined]
    sg.jit(abs, donate_argnums=0)  # type: ignore[call-overload]
    snp.cat([x, x])  # type: ignore[attr-defined]
    snp.mean(x, keepdim=True)  # type: ignore[call-arg]
    snp.linalg.inverse(x)  # type: ignore[attr-defined]
    snp.fft.fft(x, dim=0)  # type: ignore[call-arg]
    special.gammaln(x, out=x)  # type: ignore[call-arg]
    nn.Linear(3, 4)  # type: ignore[attr-defined]
    nn.Dense(4, bias=False)  # type: ignore[call-arg]
    nn.Dense(4).state_dict()  # type: ignore[attr-defined]
    nn.MultiHeadAttention(2)(x, attn_mask=x)  # type: ignore[call-arg]
    optim.Adam(betas=(0.9, 0.99))  # type: ignore[call-arg]
    x.sum(dim=0)  # type: ignore[call-arg]
    (x == x).float()  # type: ignore[attr-defined]
    sym.relu(t).detach()  # type: ignore[attr-defined]
    sym.relu(t).list_input_names()  # type: ignore[attr-defined]


def kinds_of_results(x: Symbol, t: Tensor, w: nn.Weight, either: Array, data: Floats) -> None:
    assert_type(sym.relu(x, name="hidden"), Symbol)
    assert_type(sym.relu(t), Tensor)
    assert_type(sym.relu(w), Tensor)
    assert_type(sym.relu(either), Array)
    assert_type(sym.relu(data), Symbol)
    assert_type(sym.dense(x, w), Symbol)
    assert_type(sym.dense(data, w), Tensor)
    assert_type(sym.where(t > 0, x, 0), Symbol)
    assert_type(sym.concatenate([t, w], axis=0), Tensor)
    assert_type(sym.stack(t, x), Symbol)
    assert_type(sym.randn(shape=(x.shape[0], 3)), Symbol)
    assert_type(sym.randn(t, 1.0), Tensor)
    assert_type(sym.zeros(("batch", 3), np.float32), Symbol)
    assert_type(snp.sin(x), Symbol)
    assert_type(snp.sin(data), Tensor)
    assert_type(snp.array([[x, 1.0], [0, t]]), Symbol)
    assert_type(snp.where(t > 0, x, 0), Symbol)
    assert_type(snp.linspace(0, 1, 5), Tensor)
    assert_type(snp.fft.rfft(either), Array)
    assert_type(special.logsumexp(x, axis=(0, 1)), Symbol)
    assert_type(sg.grad(x, w), Symbol)
    assert_type(sg.grad(t, [t, w]), Sequence[Tensor])


def several_results(x: Symbol, t: Tensor) -> None:
    assert_type(sym.top_k(x, 2), tuple[Symbol, Symbol])
    assert_type(sym.svd(t), tuple[Tensor, Tensor, Tensor])
    assert_type(sym.split(t, 2), tuple[Tensor, ...])
    assert_type(sym.max(t, axis=1), Tensor)
    assert_type(sym.max(t, axis=1, with_index=True), tuple[Tensor, ...])
    assert_type(sym.batch_norm(x, training=True), Symbol)
    assert_type(snp.unique(t, return_counts=True), tuple[Tensor, ...])
    assert_type(snp.where(t), tuple[Tensor, ...])
    assert_type(snp.linalg.svd(x).S, Symbol)
    assert_type(nn.LSTM(4)(t), tuple[Tensor, Tensor])


def operators_and_methods(x: Symbol, t: Tensor, w: nn.Weight, either: Array, data: Floats) -> None:
    assert_type(2 * x @ w - 1, Symbol)
    assert_type(data @ x, Symbol)
    assert_type(data @ t, Tensor)
    assert_type(t * x, Symbol)
    assert_type(t * either, Array)
    assert_type(-(w**2) / data, Tensor)
    assert_type(w.T[0].sum(), Tensor)
    assert_type((x == t).mean(axis=0), Symbol)
    assert_type(x.reshape(x.shape[0] * x.shape[1], -1), Symbol)
    assert_type(either.reshape(-1).astype("float32"), Array)
    assert_type(float(either.sum()), float)


def keeps_its_kind(x: Same) -> Same:
    return sym.tanh(x) + snp.sum(x * x, axis=0) / len(x)


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Dense(4), sym.relu, nn.Dense(4))

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.gain = self.param("gain", input_shape, 1.0)

    def forward(self, x: Same) -> Same:
        return x * self.gain + self.layers(x)


def models(x: Symbol, t: Tensor, data: Floats) -> None:
    assert_type(nn.Dense(4)(data), Tensor)
    assert_type(nn.Dense(4).eval()(x), Symbol)
    assert_type(Residual()(x), Symbol)
    assert_type(Residual().train()(t), Tensor)
    assert_type(sg.vmap(keeps_its_kind)(x), Symbol)


def transforms(x: Symbol, t: Tensor, data: Floats) -> None:
    def loss(w: Array, scale: float = 1.0) -> Array:
        return scale * snp.sum(w * w)

    assert_type(sg.jit(loss)(t), Array)
    assert_type(sg.vmap(loss)(t), Array)
    sg.jit(sg.value_and_grad(loss))(data, scale=2.0)
    sg.grad(loss)(3.0)
    sg.grad(snp.sin)(3.0)
    sg.jit(snp.sin)(data)
    sg.jit(keeps_its_kind)(t)
    sg.jit(nn.Sequential(nn.Dense(2)))(data)
    sg.vmap(nn.Dense(2))(x)
    sg.vmap(nn.Sequential(nn.Dense(2)))(x)
    sg.checkpoint(nn.Sequential(nn.Dense(2)))(x)
    sg.jacobian(Residual())(x)
    sg.compile(sg.grad(np.sum(np.sin(x) ** 3), x), [x])
    np.allclose(t, np.asarray(t) * 2)


def training(data: Floats, labels: npt.NDArray[np.int64]) -> float:
    model = nn.Sequential(Residual(), nn.Dense(2))
    optimiser = optim.Adam(optim.CosineDecay(1e-3, 100), params=model)
    optim.SGD(0.1).lr *= 0.5

    @sg.jit
    def step(x: Floats, y: npt.NDArray[Any]) -> Tensor:
        loss = sym.softmax_cross_entropy(model(x), y)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss

    return float(step(data, labels))

"""Whole recurrent layers, which `convert` makes loops. torch would unroll them."""

from collections.abc import Callable, Sequence
from typing import Any

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import rule

_State = tuple[Symbol, ...]
_Cell = Callable[[Symbol, _State, Sequence[Symbol]], _State]
"""From an input, the state, and torch's weights for one layer and direction to the next state."""


def _in_our_order(weights: Sequence[Symbol], order: Sequence[int]) -> list[Symbol]:
    """torch stacks the gates' blocks along axis 0, and we along the last, in another order."""
    blocks = (sym.split(w, len(order), axis=0) for w in weights)
    return [sym.concatenate(*(gates[at] for at in order), axis=0).T for gates in blocks]


def _lstm(x: Symbol, state: _State, weights: Sequence[Symbol]) -> _State:
    has_projection = len(weights) % 2
    w, wr, *biases = _in_our_order(weights[: len(weights) - has_projection], (2, 1, 0, 3))
    (h, c), bias = state, sum(biases) if biases else None
    if not has_projection:
        return (*sym.lstm_cell(x, h, c, w, wr, bias),)
    # A projected `h` is narrower than our cell takes, so it goes in as part of the input.
    both, stacked = sym.concatenate(x, h, axis=1), sym.concatenate(w, wr, axis=0)
    unread = sym.zeros((c.shape[1], w.shape[1]), x.dtype)
    h, c = sym.lstm_cell(both, None, c, stacked, unread, bias)
    return h @ weights[-1].T, c


def _gru(x: Symbol, state: _State, weights: Sequence[Symbol]) -> _State:
    return (sym.gru_cell(x, *state, *_in_our_order(weights, (1, 0, 2))),)


def _elman(activation: Callable[[Symbol], Symbol]) -> _Cell:
    def cell(x: Symbol, state: _State, weights: Sequence[Symbol]) -> _State:
        w, wr, *biases = weights
        return (activation(sum(biases, x @ w.T + state[0] @ wr.T)),)

    return cell


def _along(cell: _Cell, xs: Symbol, first: _State, weights: Sequence[Symbol], reverse: bool) -> Any:
    def step(state: _State, x: Symbol) -> tuple[_State, Symbol]:
        following = cell(x, state, weights)
        return following, following[0]

    return sym.scan(step, first, xs, reverse=reverse)


def _stacked(name: str, cell: _Cell) -> None:
    @rule(f"{name}.input")
    def _(
        xs: Symbol,
        first: Symbol | Sequence[Symbol],
        weights: Sequence[Symbol],
        has_biases: bool,
        layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Symbol]:
        xs = sym.swapaxes(xs, 0, 1) if batch_first else xs
        firsts, directions = [first] if isinstance(first, Symbol) else first, 1 + bidirectional
        count, lasts = len(weights) // (layers * directions), []
        for layer in range(layers):
            xs = sym.dropout(xs, dropout, train and bool(layer and dropout))
            outputs: list[Symbol] = []
            for at in range(layer * directions, (layer + 1) * directions):
                own, state = weights[at * count :][:count], (*(x[at] for x in firsts),)
                last, ys = _along(cell, xs, state, own, reverse=bool(outputs))
                lasts.append(last)
                outputs.append(ys)
            xs = sym.concatenate(*outputs, axis=2)
        states = [sym.stack(*same) for same in zip(*lasts, strict=True)]
        return [sym.swapaxes(xs, 0, 1) if batch_first else xs, *states]


_stacked("lstm", _lstm)
_stacked("gru", _gru)
_stacked("rnn_relu", _elman(sym.relu))
_stacked("rnn_tanh", _elman(sym.tanh))

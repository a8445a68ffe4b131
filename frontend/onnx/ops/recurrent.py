"""`RNN`, `GRU` and `LSTM`. Each direction is one matmul of all the inputs, and then a `scan`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from symgrad.ir.body import body_of
from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.graph import Value
from symgrad.ir.ops.activations import clip as clipped
from symgrad.ir.ops.activations import elu, hard_sigmoid, leaky_relu, relu, softplus, softsign
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.products import matmul
from symgrad.ir.ops.reshaping import stack, swapaxes
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import sigmoid, tanh
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.types import Ints
from symgrad.onnx.ops.registry import converts
from symgrad.passes.control.rows import row_types
from symgrad.passes.control.scan import scan

_Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
_Activation: TypeAlias = Callable[[Value], Value]

# Each activation, with the defaults of the alpha and the beta that it takes, if any.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (relu, ()),
    "tanh": (tanh, ()),
    "sigmoid": (sigmoid, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: where(x >= alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "elu": (elu, (1.0,)),
    "softsign": (softsign, ()),
    "softplus": (softplus, ()),
}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[_Activation]:
    """Binds each activation's parameters. It consumes an alpha or a beta only if it takes one."""
    supplies = iter(alphas), iter(betas)

    def bound(name: str) -> _Activation:
        if name.lower() not in _ACTIVATIONS:
            raise TypeMismatch(f"the activation {name!r:.60} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        arguments = list(map(next, supplies, defaults))
        return lambda x: function(x, *arguments)

    return list(map(bound, names))


def _blocks(data: Value, count: int) -> list[Value]:
    size = data.shape[-1] // count
    return [slice_axis(data, data.ndim - 1, at * size, size) for at in range(count)]


def _check_shape(name: str, given: Value | None, shape: Ints) -> None:
    if given is not None and given.shape != shape:
        raise TypeMismatch(f"{name} has the shape {given.shape}, not {shape}")


class _CellInputs(NamedTuple):
    """The inputs of a cell for one time step in one direction."""

    activations: Sequence[_Activation]
    limit: float | None
    states: Sequence[Value]
    inputs: Value
    """`x @ W.T` plus its bias."""
    recurrence: Value
    """`R.T`."""
    bias: Value
    """The bias of the recurrent matmul."""
    peepholes: Value | None = None

    def gate(self, which: int, total: Value) -> Value:
        held = total if self.limit is None else clipped(total, -self.limit, self.limit)
        return self.activations[which](held)

    def recurrent(self) -> Value:
        return matmul(self.states[0], self.recurrence) + self.bias


def _plain_cell(step: _CellInputs) -> list[Value]:
    return [step.gate(0, step.inputs + step.recurrent())]


def _gru_cell(step: _CellInputs, linear_before_reset: int) -> list[Value]:
    (h,), (to_update, to_reset, to_candidate) = step.states, _blocks(step.inputs, 3)
    if linear_before_reset:
        from_update, from_reset, from_candidate = _blocks(step.recurrent(), 3)
        from_candidate = step.gate(0, to_reset + from_reset) * from_candidate
    else:
        size = h.shape[-1]
        gates = matmul(h, slice_axis(step.recurrence, 1, 0, 2 * size))
        from_update, from_reset = _blocks(gates + slice_axis(step.bias, 0, 0, 2 * size), 2)
        kept = step.gate(0, to_reset + from_reset) * h
        from_candidate = matmul(kept, _blocks(step.recurrence, 3)[2]) + _blocks(step.bias, 3)[2]
    update = step.gate(0, to_update + from_update)
    return [(1 - update) * step.gate(1, to_candidate + from_candidate) + update * h]


def _lstm_cell(step: _CellInputs, input_forget: int) -> list[Value]:
    sums, c = _blocks(step.inputs + step.recurrent(), 4), step.states[1]

    def gate(block: int, seen: Value) -> Value:
        if step.peepholes is None:
            return step.gate(0, sums[block])
        return step.gate(0, sums[block] + _blocks(step.peepholes, 3)[block] * seen)

    admitted = gate(0, c)
    kept = 1 - admitted if input_forget else gate(2, c)
    c = kept * c + admitted * step.gate(1, sums[3])
    return [gate(1, c) * step.activations[2](c), c]


@dataclass
class _RecurrentLayer:
    cell: Callable[[_CellInputs], list[Value]]
    gates: int
    usual_activations: Sequence[str]
    activations: Sequence[_Activation]
    limit: float | None
    direction: _Direction
    hidden_size: int | None
    layout: int

    def __call__(
        self,
        x: Value,
        w: Value,
        r: Value,
        bias: Value | None,
        lengths: Value | None,
        initial: Sequence[Value | None],
        peepholes: Value | None = None,
    ) -> list[Value]:
        """The outputs of all time steps, and then the final value of each state."""
        if x.ndim != 3 or r.ndim != 3:
            raise TypeMismatch("X and R must have 3 axes")
        x = swapaxes(x, 0, 1) if self.layout else x
        (times, batch, features), size = x.shape, self.hidden_size or r.shape[2]
        count, width = 2 if self.direction == "bidirectional" else 1, self.gates * size
        _check_shape("W", w, (count, width, features))
        _check_shape("R", r, (count, width, size))
        _check_shape("B", bias, (count, 2 * width))
        _check_shape("sequence_lens", lengths, (batch,))
        _check_shape("P", peepholes, (count, 3 * size))
        zeros = full((batch, count, size) if self.layout else (count, batch, size), 0, x.dtype)
        for state in initial:
            _check_shape("an initial state", state, zeros.shape)
        starts = [moveaxis(zeros if s is None else s, self.layout, 0) for s in initial]
        bias = full((count, 2 * width), 0, x.dtype) if bias is None else bias

        masks = []
        if lengths is not None:
            fits = (lengths >= 0) & (lengths <= times)
            lengths = checked(lengths, fits, f"sequence_lens must be from 0 to {times}")
            masks = [reshape_to(iota(times), (times, 1, 1)) < reshape_to(lengths, (batch, 1))]
            x = where(masks[0], x, 0)  # or a NaN in the padding would reach the gradient of W
            # The standard leaves it open. In onnxruntime an empty sequence ends in zeros.
            starts = [where(reshape_to(lengths, (batch, 1)) > 0, start, 0) for start in starts]

        def run(at: int) -> list[Value]:
            ahead, behind = _blocks(getitem(bias, at), 2)
            inputs = matmul(x, getitem(w, at), transpose_b=True) + ahead
            shared = [swapaxes(getitem(r, at), 0, 1), behind]
            shared += [] if peepholes is None else [getitem(peepholes, at)]
            return self._scanned(at, [getitem(s, at) for s in starts], [inputs, *masks], shared)

        *finals, outputs = zip(*map(run, range(count)), strict=True)
        stacked = stack(*outputs, axis=1)
        last = [stack(*directions, axis=self.layout) for directions in finals]
        return [moveaxis(stacked, 2, 0) if self.layout else stacked, *last]

    def _activations_of(self, direction: int) -> Sequence[_Activation]:
        count = len(self.usual_activations)
        if not self.activations:
            return _activations(self.usual_activations, (), ())
        if len(self.activations) not in ((direction + 1) * count, 2 * count):
            raise TypeMismatch(f"it needs {count} activations for each direction")
        return self.activations[direction * count :][:count]

    def _scanned(
        self, direction: int, start: list[Value], stacks: list[Value], shared: list[Value]
    ) -> list[Value]:
        """Scans one direction. `stacks` has the projected inputs, then any mask of valid steps."""
        carries, own = len(start), len(start) + len(stacks)
        activations = self._activations_of(direction)

        def iteration(*values: Value) -> list[Value]:
            old, (inputs, *masks) = values[:carries], values[carries:own]
            new = self.cell(_CellInputs(activations, self.limit, old, inputs, *values[own:]))
            if not masks:
                return [*new, new[0]]
            return [*map(partial(where, masks[0]), new, old), where(masks[0], new[0], 0)]

        operands = [*start, *stacks, *shared]
        results = scan.outputs(
            *operands,
            bodies=(body_of(row_types(operands, carries, len(stacks)), iteration),),
            carries=carries,
            scanned=len(stacks),
            reverse=direction == 1 or self.direction == "reverse",
        )
        return list(results)


@converts("RNN")
def _rnn(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: _Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    chosen = _activations(activations, activation_alpha, activation_beta)
    layer = _RecurrentLayer(_plain_cell, 1, ["Tanh"], chosen, clip, direction, hidden_size, layout)
    return layer(x, w, r, bias, lengths, [initial_h])


@converts("GRU")
def _gru(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: _Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    cell = partial(_gru_cell, linear_before_reset=linear_before_reset)
    chosen = _activations(activations, activation_alpha, activation_beta)
    layer = _RecurrentLayer(
        cell, 3, ["Sigmoid", "Tanh"], chosen, clip, direction, hidden_size, layout
    )
    return layer(x, w, r, bias, lengths, [initial_h])


@converts("LSTM")
def _lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: _Direction = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    cell, usual = partial(_lstm_cell, input_forget=input_forget), ["Sigmoid", "Tanh", "Tanh"]
    chosen = _activations(activations, activation_alpha, activation_beta)
    layer = _RecurrentLayer(cell, 4, usual, chosen, clip, direction, hidden_size, layout)
    return layer(x, w, r, bias, lengths, [initial_h, initial_c], peepholes)

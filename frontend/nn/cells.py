"""Recurrent layers that take one step a call, and keep their state until it is reset."""

import re
from typing import Unpack

import numpy as np

from symgrad import sym
from symgrad._checks import check_count, check_flag
from symgrad.eager import modes
from symgrad.eager.calls import is_eager
from symgrad.eager.tracing import control_flow_start
from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import Array, widened_array
from symgrad.ir.errors import InputError
from symgrad.ir.graph import next_serial
from symgrad.ir.types import Ints, Shape
from symgrad.nn.conventions import WIDTH_FIRST
from symgrad.nn.layer import WeightedLayer, WeightOptions, row_blocks
from symgrad.nn.operands import Operand
from symgrad.symbol import Symbol

LSTM_GATES = 2, 1, 0, 3
"""Where PyTorch has the candidate, and the forget, input and output gates."""
GRU_GATES = 1, 0, 2
"""Where it has the update and reset gates, and the candidate."""


class Recurrent(WeightedLayer):
    """Its weights are those of `sym.lstm_cell` and `sym.gru_cell`, with a block for each gate."""

    _channel_axis = 1
    _pytorch_gates: Ints
    """For each of its blocks, the position of PyTorch's."""

    def __init__(self, units: int, **options: Unpack[WeightOptions]) -> None:
        super().__init__(**options)
        self.units = check_count("units", units)

    def _make_gates(self, features: int | str | None, gates: int, suffix: str = "") -> None:
        width = gates * self.units
        self._weight(f"weight{suffix}", (features, width))
        self._weight(f"recurrent_weight{suffix}", (self.units, width))
        first = np.zeros((gates, self.units))
        if gates == 4:
            first[1] = 1  # the forget gate's bias
        self._bias(f"bias{suffix}", (width,), first.ravel())

    def _from_pytorch(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """PyTorch's weights are transposed, with the gates in another order, and two biases."""
        found: dict[str, Array] = {}
        for name, array in arrays.items():
            if not (parts := re.fullmatch(r"(weight|bias)_(ih|hh)(?:_l(\d+)(_reverse)?)?", name)):
                found[name] = array
                continue
            kind, side, layer, reverse = parts.groups("")
            blocks = row_blocks(name, widened_array(array), len(self._pytorch_gates))
            if (kind, side, len(blocks)) == ("bias", "hh", 3) and blocks[2].any():
                raise InputError(
                    f"PyTorch's GRU adds {name!r} before its reset gate, where this layer has no"
                    " bias: use sym.gru_cell, which takes both, or symgrad.torch.convert"
                )
            array = np.concatenate([blocks[at] for at in self._pytorch_gates]).T
            own = (
                "recurrent_" * (name.startswith("weight_hh")) + kind + self._suffix(layer, reverse)
            )
            if own in found and found[own].shape != array.shape:
                raise InputError(f"{name!r} has shape {array.shape}, not {found[own].shape}")
            found[own] = found[own] + array if own in found else array
        return found

    def _suffix(self, layer: str, reverse: str) -> str:
        """What the weights' names end in, for a layer of a stack and a direction."""
        return "" if layer in ("", "0") and not reverse else f"_{layer}{reverse}"

    def _gates(self, suffix: str = "") -> tuple[Operand, Operand, Operand]:
        weights = self.params
        bias = weights.get(f"bias{suffix}")
        return weights[f"weight{suffix}"], weights[f"recurrent_weight{suffix}"], bias


class RecurrentCell(Recurrent):
    """Takes one step a call."""

    _state: Operand = None
    _has_stepped_on_tensors = False

    @property
    def state(self) -> Operand:
        """What the next call starts from. `None` stands for zeros."""
        return self._state

    @state.setter
    def state(self, state: Operand) -> None:
        self._state, self._has_stepped_on_tensors, self._set_at = state, False, next_serial()

    def _check_continues(self, x: Operand) -> None:
        if self._set_at < control_flow_start():
            raise TypeMismatch(
                "a loop or a branch calls its function just once, so the cell cannot keep its state"
                " there: carry the state, with cell.reset(state) before the call and cell.state"
                " after it, or use nn.RNN or nn.LSTM"
            )
        # The steps of a debugging run would otherwise become the start of a compiled sequence.
        is_debugged = self._has_stepped_on_tensors and self._state is not None
        if is_debugged and isinstance(x, Symbol) and not modes.recorder():
            raise TypeMismatch(
                "its state is from a sequence of tensors: reset() it before a symbol"
            )
        self._has_stepped_on_tensors = is_eager([x])


class LSTMCell(RecurrentCell):
    """One step of a long short-term memory. It returns `h`, and keeps `(h, c)` as `state`.

    Args:
        units: The width of `h` and of `c`.
        peephole: Whether the gates also see `c`.
        **options: The keywords that `Dense` takes, such as `name` and `initializer`.

    Example:
        >>> cell = nn.LSTMCell(16)
        >>> [cell(sym.Variable(f"x{t}", (8, 5))).shape for t in range(2)]
        [(8, 16), (8, 16)]
    """

    _pytorch_gates = LSTM_GATES

    def __init__(
        self, units: int, peephole: bool = False, **options: Unpack[WeightOptions]
    ) -> None:
        super().__init__(units, **options)
        self.peephole, self.state = check_flag("peephole", peephole, WIDTH_FIRST), None

    def build(self, input_shape: Shape) -> None:
        self._make_gates(self._whole(input_shape)[-1], 4)
        if self.peephole:
            self._weight("peephole", (3 * self.units,))

    def forward(self, x: Operand) -> Operand:
        """The next `h`, (batch, units), for the input `x`, (batch, features)."""
        self._check_continues(x)
        h, c = self.state or (None, None)
        h, c = sym.lstm_cell(x, h, c, *self._gates(), self.params.get("peephole"))
        self._state = h, c
        return h

    def reset(self, state: tuple[Operand, Operand] | None = None) -> None:
        """Starts a new sequence, from zeros or from a `state` `(h, c)`."""
        self.state = state


class GRUCell(RecurrentCell):
    """One step of a gated recurrent unit. It returns `h`, and keeps it as `state`.

    Args:
        units: The width of `h`.
        **options: The keywords that `Dense` takes, such as `name` and `initializer`.

    Example:
        >>> nn.GRUCell(16)(sym.Variable("x", (8, 5))).shape
        (8, 16)
    """

    _pytorch_gates = GRU_GATES

    def __init__(self, units: int, **options: Unpack[WeightOptions]) -> None:
        super().__init__(units, **options)
        self.state = None

    def build(self, input_shape: Shape) -> None:
        self._make_gates(self._whole(input_shape)[-1], 3)

    def forward(self, x: Operand) -> Operand:
        """The next `h`, (batch, units), for the input `x`, (batch, features)."""
        self._check_continues(x)
        self._state = sym.gru_cell(x, self.state, *self._gates())
        return self._state

    def reset(self, state: Operand = None) -> None:
        """Starts a new sequence, from zeros or with `state` as `h`."""
        self.state = state

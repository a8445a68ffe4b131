"""Recurrent layers that run along whole sequences, as one native loop."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np

from symgrad import sym
from symgrad._checks import check_choice, check_count, check_number
from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.types import Shape
from symgrad.nn.cells import GRU_GATES, LSTM_GATES, Recurrent
from symgrad.nn.layer import WeightOptions
from symgrad.nn.operands import Operand, alike, shape_of

if TYPE_CHECKING:
    from symgrad._typing import Kind
    from symgrad._typing import Operand as AnyOperand

State: TypeAlias = tuple[Operand, ...]


def _time_major(x: Operand, mask: Any) -> tuple[Operand, Operand]:
    """A (B, T, F) batch as (T, B, F), and which of its steps count, as (T, B, 1) or `None`."""
    if len(shape := shape_of(x)) != 3 or shape[1] == 0:
        raise TypeMismatch(
            f"the input must be (batch, steps, features) with some steps, not {shape}"
        )
    steps = sym.swapaxes(x, 0, 1)
    if mask is None:
        return steps, None
    mask = alike(mask, x)
    if (found := shape_of(mask))[2:] not in ((), (1,)) or _differ(found[:2], shape[:2]):
        raise TypeMismatch(f"the mask must be (batch, steps), which is {shape[:2]}, not {found}")
    live = sym.cast(sym.reshape(sym.swapaxes(mask, 0, 1), (0, 0, 1)), "bool")
    return sym.where(live, steps, 0), live  # a NaN in the padding would reach the gradients


def _differ(first: Shape, second: Shape) -> bool:
    if len(first) != len(second):
        return True
    pairs = zip(first, second, strict=True)
    return any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)


def _masked_scan(
    step: Callable[[Operand, State], State],
    state: State,
    rows: Operand,
    live: Operand,
    reverse: bool = False,
) -> tuple[State, State]:
    """Scans `step` over `rows`, and returns the last state and the stacked states.

    Where the mask `live` is false, the state carries over unchanged.
    """

    def masked_step(old: State, row: State) -> tuple[State, State]:
        new = step(row[0], old)
        if live is not None:
            new = tuple(sym.where(row[1], *pair) for pair in zip(new, old, strict=True))
        return new, new

    return sym.scan(masked_step, state, (rows,) if live is None else (rows, live), reverse=reverse)


class _SequenceLayer(Recurrent):
    """Projects the inputs of all steps in one matmul, which leaves the loop one matmul a step."""

    def _projected(self, steps: Operand, suffix: str = "") -> Operand:
        weight, _, bias = self._gates(suffix)
        return sym.dense(steps, weight, bias, use_bias=bias is not None, weight_layout="IO")

    def _first(self, projected: Operand, given: Any) -> Operand:
        zeros = sym.zeros_like(projected[0, :, : self.units])
        return zeros if given is None else sym.elemwise_add(zeros, given)


class LSTM(_SequenceLayer):
    """A long short-term memory along axis 1 of (batch, steps, features) data.

    The weights are those of `LSTMCell`.

    Args:
        units: The width of `h` and of `c`.
        dropout: The probability that training zeroes each input. Evaluation multiplies the inputs
            by `1 - dropout` instead.
        **options: The keywords that `Dense` takes, such as `name` and `initializer`.

    Example:
        >>> h, c = nn.LSTM(16)(sym.Variable("x", (8, 20, 5)))
        >>> h.shape
        (8, 20, 16)
    """

    _pytorch_gates = LSTM_GATES

    def __init__(self, units: int, dropout: float = 0.0, **options: Unpack[WeightOptions]) -> None:
        super().__init__(units, **options)
        self.dropout = check_number("dropout", dropout, most=1)

    def build(self, input_shape: Shape) -> None:
        self._make_gates(self._whole(input_shape)[-1], 4)

    def forward(
        self, x: Operand, mask: Any = None, initial_state: Sequence[Any] | None = None
    ) -> tuple[Operand, Operand]:
        """Runs along a batch of sequences.

        Args:
            x: The inputs, (batch, steps, features).
            mask: Where this (batch, steps) mask is 0, a step carries the state over. So the last
                step holds the last state of every sequence.
            initial_state: The first `(h, c)`, each (batch, units). By default they are zeros.

        Returns:
            `h` and `c` at every step, each (batch, steps, units).
        """
        if initial_state is not None and len(initial_state) != 2:
            raise TypeMismatch("initial_state must be a pair (h, c)")
        steps, live = _time_major(x, mask)
        if self.dropout:
            steps = sym.dropout(steps, self.dropout, self.training, scale_at="test")
        rows = self._projected(steps)
        given = (None, None) if initial_state is None else initial_state
        _, (h, c) = _masked_scan(self._step, tuple(self._first(rows, s) for s in given), rows, live)
        return sym.swapaxes(h, 0, 1), sym.swapaxes(c, 0, 1)

    if TYPE_CHECKING:

        def __call__(  # type: ignore[override]
            self, x: AnyOperand[Kind], mask: Any = None, initial_state: Sequence[Any] | None = None
        ) -> tuple[Kind, Kind]: ...

    def _step(self, row: Operand, state: State) -> State:
        h, c = state
        candidate, forget, admit, emit = sym.split(row + h @ self.params["recurrent_weight"], 4)
        c = sym.sigmoid(admit) * sym.tanh(candidate) + sym.sigmoid(forget) * c
        return sym.sigmoid(emit) * sym.tanh(c), c


class RNN(_SequenceLayer):
    """A stack of recurrent layers over sequences of unequal length.

    The weights' names end in the layer's number, and then in `_reverse` for the second direction.

    Args:
        units: The width of each layer's state.
        cell: `'tanh'`, `'relu'` or `'gru'`.
        num_layers: The number of layers, each of which reads the outputs of the one below.
        bidirectional: Whether each layer also runs backwards, and joins the two outputs.
        dropout: The rate of the dropout between layers, in training.
        **options: The keywords that `Dense` takes, such as `name` and `initializer`.

    Example:
        >>> states, outputs = nn.RNN(16, "gru", 2)(None, sym.Variable("x", (8, 20, 5)))
        >>> states.shape, outputs.shape
        ((2, 8, 16), (8, 20, 16))
    """

    def __init__(
        self,
        units: int,
        cell: str = "tanh",
        num_layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        **options: Unpack[WeightOptions],
    ) -> None:
        super().__init__(units, **options)
        self.cell = check_choice("cell", cell, ("tanh", "relu", "gru"))
        self._pytorch_gates = GRU_GATES if cell == "gru" else (0,)
        self.num_layers, self.bidirectional = check_count("num_layers", num_layers), bidirectional
        self.dropout = check_number("dropout", dropout, most=1)

    def build(self, input_shape: Shape) -> None:
        features = self._whole(input_shape)[-1]
        for layer in range(self.num_layers):
            for suffix in self._directions(layer):
                self._make_gates(features, 3 if self.cell == "gru" else 1, suffix)
            features = self.units * len(self._directions(layer))

    def forward(self, h: Any, xs: Any, mask: Any = None) -> tuple[Operand, Operand]:
        """Runs along a batch of sequences.

        Args:
            h: The first states, (layers * directions, batch, units), or `None` for zeros.
            xs: A list of (steps, features) sequences, or one padded (batch, steps, features) batch.
            mask: Which steps of a padded batch count, as for `LSTM`.

        Returns:
            The last states, shaped like `h`, and the top layer's outputs, in the form of `xs`.
        """
        if not isinstance(xs, list | tuple):
            return self._run(h, self._operand(xs), mask)
        if mask is not None:
            raise TypeMismatch("a list of sequences has no padding, and so takes no mask")
        xs = list(map(self._operand, xs))
        if not xs or any(len(shape_of(x)) != 2 for x in xs):
            raise TypeMismatch("needs one or more sequences, each of shape (steps, features)")
        mask = sym.pad_sequence([sym.ones_like(x[:, 0]) for x in xs], batch_first=True)
        last, padded = self._run(h, sym.pad_sequence(xs, batch_first=True), mask)
        outputs = zip(sym.unstack(padded), xs, strict=True)
        return last, [sym.slice_like(y, x, axis=0) for y, x in outputs]

    def _run(self, h: Any, x: Operand, mask: Any) -> tuple[Operand, Operand]:
        steps, live = _time_major(x, mask)
        count = self.num_layers * len(self._directions(0))
        if h is not None and _differ(shape_of(h), wanted := (count, shape_of(x)[0], self.units)):
            raise TypeMismatch(f"the state must have the shape {wanted}, not {shape_of(h)}")
        finals: list[Operand] = []
        for layer in range(self.num_layers):
            if layer and self.dropout and self.training:
                steps = sym.dropout(steps, self.dropout, training=True)
            outputs = []
            for reverse, suffix in enumerate(self._directions(layer)):
                rows = self._projected(steps, suffix)
                first = self._first(rows, None if h is None else h[len(finals)])
                (last,), (states,) = _masked_scan(
                    self._step(suffix), (first,), rows, live, reverse == 1
                )
                finals.append(last)
                outputs.append(states)
            steps = sym.concatenate(outputs, axis=2)
        return sym.stack(finals), sym.swapaxes(steps, 0, 1)

    def _step(self, suffix: str) -> Callable[[Operand, State], State]:
        weight = self.params[f"recurrent_weight{suffix}"]

        def step(row: Operand, state: State) -> State:
            (h,) = state
            if self.cell != "gru":
                return ((sym.tanh if self.cell == "tanh" else sym.relu)(row + h @ weight),)
            x_update, x_reset, x_candidate = sym.split(row, 3)
            h_update, h_reset, h_candidate = sym.split(h @ weight, 3)
            update = sym.sigmoid(x_update + h_update)
            candidate = sym.tanh(x_candidate + sym.sigmoid(x_reset + h_reset) * h_candidate)
            return (candidate + update * (h - candidate),)

        return step

    def _directions(self, layer: int) -> list[str]:
        return [f"_{layer}", f"_{layer}_reverse"] if self.bidirectional else [f"_{layer}"]

    def _suffix(self, layer: str, reverse: str) -> str:
        return f"_{layer or 0}{reverse}"

    def _operand(self, x: Any) -> Operand:
        return self._as_tensor(x) if isinstance(x, np.ndarray) else x

    def __call__(self, h: Any, xs: Any, mask: Any = None) -> Any:
        """The result of `forward(h, xs, mask)`."""
        return self._labelled_call(h=h, xs=xs, mask=mask)  # or the states would pass for data

    def _shape_to_build(self, /, *args: Any, **kwargs: Any) -> Shape:
        xs = kwargs["xs"]
        return shape_of(xs[0] if isinstance(xs, list | tuple) and xs else xs)

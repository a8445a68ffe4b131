"""One step of a recurrent network. `scan` runs one along a sequence.

Args:
    x: The input, (..., inputs).
    h: The hidden state, (..., H), or `None` for zeros.
"""

from symgrad.ir.constraints import Rule, Slot, TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import floats, tie_dtypes
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.special import sigmoid, tanh
from symgrad.ir.ops.views import slice_axis
from symgrad.ir.shape_rules import replaced, tie_shapes
from symgrad.ir.types import Dim, TensorType, is_known, product


def _cell_dtypes(t: Typing) -> None:
    tie_dtypes(*t.outputs)
    floats(t)
    tie_dtypes(*t.outputs)


def _units_in(width: Dim, gates: int) -> Dim:
    if is_known(width) and width % gates:
        raise TypeMismatch(f"length {width} does not split into {gates} gates")
    return width // gates if is_known(width) else None


def _length(slot: Slot, axis: int) -> Dim:
    return None if slot.shape is None else slot.shape[axis]


def _gated_shapes(gates: int) -> Rule:
    def rule(t: Typing) -> None:
        x, w, wr = t["x"], t["w"], t["wr"]
        states = [t["h"], t["c"], *t.outputs]
        tie_shapes(*states)
        if () in (x.shape, t.out.shape):
            raise TypeMismatch("the input and the state each need an axis of features")
        w.unify_shape((_length(x, -1), None))
        wr.unify_shape((_length(t.out, -1), _length(w, 1)))
        units = same_dim(_length(wr, 0), _units_in(_length(wr, 1), gates))
        width = product([gates, units])
        w.unify_shape((None, width))
        wr.unify_shape((units, width))
        t["b"].unify_shape((width,))
        t["br"].unify_shape((width,))
        t["peephole"].unify_shape((product([3, units]),))
        if x.shape is not None:
            t.out.unify_shape((*x.shape[:-1], units))
        if t.out.shape is not None:
            x.unify_shape((*t.out.shape[:-1], _length(w, 0)))
        tie_shapes(*states)

    return rule


def _blocks(data: Value, count: int) -> list[Value]:
    units = data.shape[-1] // count
    return [slice_axis(data, -1, block * units, units) for block in range(count)]


def _plus(total: Value, term: Value | None) -> Value:
    return total if term is None else total + term


@composition(_gated_shapes(4), _cell_dtypes, output_count=lambda attrs: 2)
def lstm_cell(
    x: Value,
    h: Value | None,
    c: Value | None,
    w: Value,
    wr: Value,
    b: Value | None = None,
    peephole: Value | None = None,
    *,
    results: list[TensorType],
) -> tuple[Value, Value]:
    """One step of a long short-term memory with H units.

    `x @ w + h @ wr + b` splits into candidate, forget, input and output blocks, which is not
    PyTorch's order. Then `c' = sigmoid(input) * tanh(candidate) + sigmoid(forget) * c` and
    `h' = sigmoid(output) * tanh(c')`.

    Args:
        c: The cell state, likewise.
        w: The input weights, (inputs, 4H).
        wr: The recurrent weights, (H, 4H).
        b: An optional bias, (4H,).
        peephole: Optional weights, (3H,), in blocks forget, input and output. Each is added to its
            gate, the first two times the old `c`, and the last times the new one.

    Returns:
        The next `(h, c)`.
    """
    if c is None:
        c = full(results[0].shape, 0, x.dtype)
    gates = _plus(_plus(x @ w, b), None if h is None else h @ wr)
    candidate, forget, input_gate, output_gate = _blocks(gates, 4)
    if peephole is not None:
        to_forget, to_input, to_output = _blocks(peephole, 3)
        forget, input_gate = forget + to_forget * c, input_gate + to_input * c
    c = sigmoid(input_gate) * tanh(candidate) + sigmoid(forget) * c
    if peephole is not None:
        output_gate += to_output * c
    return sigmoid(output_gate) * tanh(c), c


@composition(_gated_shapes(3), _cell_dtypes)
def gru_cell(
    x: Value,
    h: Value | None,
    w: Value,
    wr: Value,
    b: Value | None = None,
    br: Value | None = None,
    *,
    result: TensorType,
) -> Value:
    """One step of a gated recurrent unit with H units.

    `x @ w + b` and `h @ wr + br` each split into update, reset and candidate blocks. The gates `z`
    and `r` are the sigmoids of their two blocks' sums, and the new candidate is
    `n = tanh(x's candidate + r * h's candidate)`.

    Args:
        w: The input weights, (inputs, 3H).
        wr: The recurrent weights, (H, 3H).
        b: An optional input bias, (3H,).
        br: An optional recurrent bias, (3H,).

    Returns:
        The next hidden state, `z * h + (1 - z) * n`.
    """
    fresh = _plus(x @ w, b)
    if h is None:
        h, recurrent = full(result.shape, 0, x.dtype), full(fresh.shape, 0, x.dtype)
    else:
        recurrent = h @ wr
    x_update, x_reset, x_candidate = _blocks(fresh, 3)
    h_update, h_reset, h_candidate = _blocks(_plus(recurrent, br), 3)
    update = x_update + h_update
    candidate = tanh(x_candidate + sigmoid(x_reset + h_reset) * h_candidate)
    return sigmoid(update) * h + sigmoid(-update) * candidate


def _tree_shapes(t: Typing) -> None:
    states, inputs = [t["c1"], t["c2"], *t.outputs], [t["x1"], t["x2"]]
    tie_shapes(*states)
    tie_shapes(*inputs)
    state, gates = t.out.shape, t["x1"].shape
    if any(shape is not None and len(shape) < 2 for shape in (state, gates)):
        raise TypeMismatch("needs a batch axis and an axis of units")
    if gates is not None:
        t.out.unify_shape(replaced(gates, 1, _units_in(gates[1], 4)))
    if state is not None:
        t["x1"].unify_shape(replaced(state, 1, product([4, state[1]])))
    tie_shapes(*states)
    tie_shapes(*inputs)


def _child(c: Value, x: Value) -> tuple[Value, Value]:
    """What a child adds to its parent's memory, and to its output gate."""
    units = c.shape[1]
    candidate, input_gate, forget, output_gate = (
        slice_axis(x, 1, gate, units, 4) for gate in range(4)
    )
    return tanh(candidate) * sigmoid(input_gate) + sigmoid(forget) * c, output_gate


@composition(_tree_shapes, _cell_dtypes, output_count=lambda attrs: 2)
def slstm(c1: Value, c2: Value, x1: Value, x2: Value) -> tuple[Value, Value]:
    """One node of a tree LSTM, which combines two children.

    Args:
        c1: The first child's cell state, (N, H, ...).
        c2: The second child's.
        x1: The first child's gate inputs, (N, 4H, ...). Entries `4j` to `4j + 3` are the `a`, `i`,
            `f` and `o` of unit j.
        x2: The second child's.

    Returns:
        `(c, h)`. `c` is the sum over both children of
        `tanh(a) * sigmoid(i) + sigmoid(f) * c_child`, and `h = sigmoid(o1 + o2) * tanh(c)`.
    """
    (memory1, output1), (memory2, output2) = _child(c1, x1), _child(c2, x2)
    c = memory1 + memory2
    return c, sigmoid(output1 + output2) * tanh(c)

"""Matrix products."""

import math
from typing import Annotated, Any, Literal

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import numbers
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Value
from symgrad.ir.initializers import glorot_normal
from symgrad.ir.op import composition
from symgrad.ir.ops.parts import conj_if_complex
from symgrad.ir.ops.reshaping import swapaxes
from symgrad.ir.ops.views import broadcast, reshape_to, transpose
from symgrad.ir.primitives import Contraction
from symgrad.ir.shape_rules import axis_index, broadcast_shapes, forwards
from symgrad.ir.signature import Learned
from symgrad.ir.types import Dim, Ints, Shape, TensorType, is_known, product


def _check_inner(left: Dim, right: Dim) -> None:
    if is_known(left) and is_known(right) and left != right:
        raise TypeMismatch(f"the contracted axes have lengths {left} and {right}")


def _contracted(lhs: Shape, rhs: Shape) -> Shape:
    _check_inner(lhs[-1], rhs[-2])
    return (*(same_dim(*dims) for dims in zip(lhs[:-2], rhs[:-2], strict=True)), lhs[-2], rhs[-1])


@Contraction(forwards(_contracted), numbers, public=False).define
def contract(lhs: Array, rhs: Array) -> Any:
    """The batched matmul of two stacks of matrices with the same batch axes."""
    return lhs @ rhs


# These rules need no types. Deferring them lets zero propagation skip a zero `g`.
@contract.gradient_of("lhs", typed=True)
def _(g: Value, out: Value, lhs: Value, rhs: Value) -> Value:
    return contract(g, swapaxes(conj_if_complex(rhs), -1, -2))


@contract.gradient_of("rhs", typed=True)
def _(g: Value, out: Value, lhs: Value, rhs: Value) -> Value:
    return contract(swapaxes(conj_if_complex(lhs), -1, -2), g)


def _swapped_if(flag: bool, shape: Shape) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if flag and len(shape) > 1 else shape


def _multiplied(lhs: Shape, rhs: Shape, transpose_a: bool, transpose_b: bool) -> Shape:
    if not lhs or not rhs:
        raise TypeMismatch("a scalar is not a matrix: use * instead")
    lhs, rhs = _swapped_if(transpose_a, lhs), _swapped_if(transpose_b, rhs)
    _check_inner(lhs[-1], rhs[-2:][0])
    return broadcast_shapes(lhs[:-2], rhs[:-2]) + lhs[-2:-1] + (rhs[-1:] if len(rhs) > 1 else ())


def _as_matrix(data: Value, split: int) -> Value:
    return reshape_to(data, [math.prod(data.shape[:split]), math.prod(data.shape[split:])])


@composition(forwards(_multiplied), numbers, takes_complex=True)
def matmul(
    lhs: Value,
    rhs: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    *,
    result: TensorType,
) -> Value:
    """The matrix product `lhs @ rhs`, as in NumPy.

    Args:
        lhs: Matrices (..., m, k), or a vector (k,).
        rhs: Matrices (..., k, n), or a vector (k,). Leading axes broadcast.
        transpose_a: Whether to swap the last two axes of `lhs` first.
        transpose_b: The same for `rhs`.

    Returns:
        A tensor of shape (..., m, n), without the axis that a vector lacks.

    Example:
        >>> sym.matmul(sg.Tensor([[1.0, 2.0], [3.0, 4.0]]), [1.0, 10.0])
        Tensor([21., 43.], float64)
    """
    if transpose_a and lhs.ndim > 1:
        lhs = swapaxes(lhs, -1, -2)
    if transpose_b and rhs.ndim > 1:
        rhs = swapaxes(rhs, -1, -2)
    if rhs.ndim <= 2:  # one tall matmul, not a batch of short ones
        return reshape_to(contract(_as_matrix(lhs, -1), _as_matrix(rhs, 1)), result.shape)
    batch = broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
    stacks = [broadcast(operand, (*batch, *(1, *operand.shape)[-2:])) for operand in (lhs, rhs)]
    return reshape_to(contract(*stacks), result.shape)


def _dotted(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        return a + b
    _check_inner(a[-1], b[-2:][0])
    return a[:-1] + b[:-2] + (b[-1:] if len(b) > 1 else ())


@composition(forwards(_dotted), numbers, takes_complex=True)
def dot(a: Value, b: Value, *, result: TensorType) -> Value:
    """The dot product, as in NumPy. A scalar operand just multiplies the other.

    Args:
        a: A tensor, whose last axis is summed over.
        b: A tensor, whose last axis but one is summed over, or a vector.

    Returns:
        A tensor with the other axes of `a`, and then those of `b`.

    Example:
        >>> float(sym.dot(sg.Tensor([1.0, 2.0]), [3.0, 4.0]))
        11.0
    """
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if b.ndim > 2:
        b = transpose(b, [b.ndim - 2, *range(b.ndim - 2), b.ndim - 1])
    return reshape_to(contract(_as_matrix(a, -1), _as_matrix(b, 1)), result.shape)


def _dense_shapes(t: Typing) -> None:
    data, weight, bias = t["data"], t["weight"], t["bias"]
    inputs_first = t.attrs["weight_layout"] == "IO"
    units: Shape | None = t.attrs["units"] or bias.shape or None
    if any(length < 0 for length in t.attrs["units"] or ()):
        raise TypeMismatch("units must not be negative")
    features: Dim = None
    if weight.shape is not None:
        if len(weight.shape) < 2:
            raise TypeMismatch("the weight needs an axis of inputs and one of units")
        features = weight.shape[0 if inputs_first else -1]
        units = units or (weight.shape[1:] if inputs_first else weight.shape[:-1])
    if data.shape is not None:
        base = t.attrs["base_axis"]
        base = axis_index(-1 if base is None else base, len(data.shape))
        _check_inner(product(data.shape[base:]), features)
        features = same_dim(features, product(data.shape[base:]))
        if base == len(data.shape) - 1:
            data.unify_shape((*data.shape[:-1], features))
        t.out.unify_shape(data.shape[:base] + (units or (None,)))
    if units is not None:
        weight.unify_shape((features, *units) if inputs_first else (*units, features))
        assert weight.shape is not None
        bias.unify_shape(weight.shape[1:] if inputs_first else weight.shape[:-1])


@composition(_dense_shapes, numbers, takes_complex=True)
def dense(
    data: Value,
    weight: Annotated[Value, Learned(glorot_normal)],
    bias: Annotated[Value | None, Learned(0.0, unless_off="use_bias")] = None,
    units: Ints | None = None,
    use_bias: bool = True,
    base_axis: int | None = None,
    weight_layout: Literal["OI", "IO"] = "OI",
    *,
    result: TensorType,
) -> Value:
    """A fully connected layer, `data @ weight.T + bias`.

    Args:
        data: The input, (..., inputs).
        weight: The weights, (units, inputs).
        bias: The bias, (units,).
        units: The number of outputs, or their shape. It may be left out if the weight gives it.
        use_bias: Whether a bias is added.
        base_axis: If given, the axes of `data` from this one on are merged into `inputs`.
        weight_layout: `'OI'`, or `'IO'` for a weight of shape (inputs, units).

    Returns:
        A tensor of shape (..., units).

    Example:
        >>> y = sym.dense(sym.Variable("x", shape=(8, 4)), units=3, name="fc")
        >>> y.shape, y.list_input_names()
        ((8, 3), ['x', 'fc_weight', 'fc_bias'])
    """
    matrix = _as_matrix(weight, 1) if weight_layout == "IO" else transpose(_as_matrix(weight, -1))
    rows = _as_matrix(data, -1 if base_axis is None else base_axis)
    out = reshape_to(contract(rows, matrix), result.shape)
    return out + bias if use_bias and bias is not None else out

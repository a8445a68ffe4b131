"""General contractions, as sequences of matrix products."""

import math
import operator
from collections.abc import Container, Iterable, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import numbers
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.views import reshape_to, slice_axis, transpose
from symgrad.ir.shape_rules import axis_indices, broadcast_shapes, forwards
from symgrad.ir.sizes import typical
from symgrad.ir.subscripts import (
    Equation,
    Labels,
    Order,
    as_subscripts,
    contraction_order,
    input_terms,
)
from symgrad.ir.types import MAX_RANK, Dim, Ints, Shape


class _Term(NamedTuple):
    """A typed value with labelled axes."""

    value: Value
    labels: Labels

    def lengths(self, labels: Iterable[str]) -> Ints:
        """An axis that the term lacks has length 1."""
        known = dict(zip(self.labels, self.value.shape, strict=True))
        return tuple(known.get(label, 1) for label in labels)

    def arranged(self, *groups: Sequence[str]) -> Value:
        """The value with one axis for each group of labels."""
        order = [self.labels.index(x) for group in groups for x in group if x in self.labels]
        shape = [math.prod(self.lengths(group)) for group in groups]
        return reshape_to(transpose(self.value, order), shape)

    def without_unit_axes(self) -> "_Term":
        """Drops unit axes, so that a label has one length in all the terms that have it."""
        axes = [axis for axis, length in enumerate(self.value.shape) if length != 1]
        shape = [self.value.shape[axis] for axis in axes]
        return _Term(reshape_to(self.value, shape), tuple(self.labels[axis] for axis in axes))

    def diagonal(self, label: str) -> "_Term":
        """Merges the axes that share `label` into one, which comes last."""
        shared = [axis for axis, name in enumerate(self.labels) if name == label]
        others = [axis for axis, name in enumerate(self.labels) if name != label]
        length, labels = self.value.shape[shared[0]], [self.labels[axis] for axis in others]
        moved = transpose(self.value, others + shared)
        flat = reshape_to(moved, (*moved.shape[: len(others)], length ** len(shared)))
        step = sum(length**power for power in range(len(shared)))
        return _Term(slice_axis(flat, -1, 0, length, step), (*labels, label))

    def summed_to(self, kept: Container[str]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        labels = tuple(label for label in self.labels if label in kept)
        return _Term(reshape_to(reduce_sum(self.value, axes), self.lengths(labels)), labels)


def _operand(value: Value, labels: Labels) -> _Term:
    term = _Term(value, labels).without_unit_axes()
    for label in dict.fromkeys(term.labels):
        if term.labels.count(label) > 1:
            term = term.diagonal(label)
    return term


def _singly(labels: Iterable[str]) -> list[Labels]:
    return [(label,) for label in labels]


def _contract_pair(left: _Term, right: _Term, kept: Container[str]) -> _Term:
    """Contracts two terms, summing over the shared axes that are not `kept`."""
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    batch = [label for label in left.labels if label in right.labels and label in kept]
    inner = [label for label in left.labels if label in right.labels and label not in kept]
    if not inner or not (rows or columns):  # not a matmul, so use operators that fuse
        labels = (*left.labels, *columns)
        products = left.arranged(*_singly(labels)) * right.arranged(*_singly(labels))
        return _Term(products, labels).summed_to(kept)
    stacks = contract(
        left.arranged(*_singly(batch), rows, inner), right.arranged(*_singly(batch), inner, columns)
    )
    shape = left.lengths(batch + rows) + right.lengths(columns)
    return _Term(reshape_to(stacks, shape), (*batch, *rows, *columns))


def _positions(order: Order) -> list[int]:
    return [order] if isinstance(order, int) else _positions(order[0]) + _positions(order[1])


def _multiplied(terms: Sequence[_Term], order: Order, kept: set[str]) -> _Term:
    if isinstance(order, int):
        return terms[order].summed_to(kept)
    left, right = (
        _multiplied(terms, mine, kept.union(*(terms[i].labels for i in _positions(theirs))))
        for mine, theirs in (order, order[::-1])
    )
    return _contract_pair(left, right, kept)


def _lengths(shapes: Sequence[Shape], inputs: Sequence[Labels]) -> dict[str, Dim]:
    """Between operands a length of 1 broadcasts, but not within one."""
    lengths: dict[str, Dim] = {}
    for shape, labels in zip(shapes, inputs, strict=True):
        own: dict[str, Dim] = {}
        for label, dim in zip(labels, shape, strict=True):
            try:
                own[label] = same_dim(own.get(label), dim)
                (lengths[label],) = broadcast_shapes((lengths.get(label, 1),), (own[label],))
            except TypeMismatch:
                name, other = label if label.isalpha() else "...", lengths[label]
                raise TypeMismatch(f"{name!r} stands for lengths {other} and {dim}") from None
    return lengths


def _einsum_shapes(t: Typing) -> None:
    spec = t.attrs["spec"]
    if (count := len(input_terms(spec))) != len(t.inputs):
        raise TypeMismatch(f"{spec!r} has subscripts for {count} operands, not {len(t.inputs)}")
    shapes = [slot.shape for slot in t.inputs if slot.shape is not None]
    if len(shapes) == count:
        inputs, output = Equation.read(spec, list(map(len, shapes)))
        lengths = _lengths(shapes, inputs)
        t.out.unify_shape(tuple(lengths[label] for label in output))


@composition(_einsum_shapes, numbers, takes_complex=True)
def einsum(spec: Annotated[str, as_subscripts], *operands: Value) -> Value:
    """Sums products over labelled axes, as NumPy's `einsum` does.

    Operands are multiplied in pairs, on the matrix kernels, in the order that takes the fewest
    multiplications; with more than eight, the first pairs are chosen greedily.

    Args:
        spec: The subscripts, such as `"bij,bjk->bik"`. An implicit output, `...`, repeated
            subscripts and axes of length 1 mean what they do in NumPy.
        *operands: A tensor for each term of `spec`.

    Returns:
        A tensor with the axes of the output term.

    Example:
        >>> sym.einsum("ij,j->i", sg.Tensor([[1, 2], [3, 4]]), sg.Tensor([1, 10]))
        Tensor([21, 43], int64)
    """
    inputs, output = Equation.read(spec, [operand.ndim for operand in operands])
    terms = list(map(_operand, operands, inputs))
    lengths = {x: typical(term.lengths([x])[0]) for term in terms for x in term.labels}
    order = contraction_order(Equation([term.labels for term in terms], output), lengths)
    return _multiplied(terms, order, set(output)).arranged(*_singly(output))


_AxisPairs: TypeAlias = tuple[Ints, Ints]


def _axis_pairs(axes: Any) -> _AxisPairs:
    if not isinstance(axes, Iterable):
        if not 0 <= operator.index(axes) <= MAX_RANK:
            raise ValueError(f"cannot sum over {axes} axes")
        return tuple(range(-axes, 0)), tuple(range(axes))
    first, second = (
        tuple(map(operator.index, side if isinstance(side, Iterable) else [side])) for side in axes
    )
    if len(first) != len(second):
        raise ValueError(f"{first} and {second} must list equally many axes")
    return first, second


def _other_axes(rank: int, axes: Ints) -> Ints:
    listed = axis_indices(axes, rank)
    return tuple(axis for axis in range(rank) if axis not in listed)


def _tensor_dotted(a: Shape, b: Shape, axes: _AxisPairs) -> Shape:
    rows, columns = _other_axes(len(a), axes[0]), _other_axes(len(b), axes[1])
    for left, right in zip(*axes, strict=True):
        same_dim(a[left], b[right])
    return (*(a[axis] for axis in rows), *(b[axis] for axis in columns))


@composition(forwards(_tensor_dotted), numbers, takes_complex=True)
def tensordot(a: Value, b: Value, axes: Annotated[Any, _axis_pairs] = 2) -> Value:
    """Sums products over pairs of axes, as NumPy's `tensordot` does.

    Args:
        a: The first tensor.
        b: The second tensor.
        axes: How many of the last axes of `a` pair with the first of `b`, or a pair that lists the
            axes of each.

    Returns:
        A tensor with the other axes of `a`, and then those of `b`.
    """
    left, right = [f"a{axis}" for axis in range(a.ndim)], [f"b{axis}" for axis in range(b.ndim)]
    for mine, theirs in zip(*axes, strict=True):
        right[theirs] = left[mine]
    return _contract_pair(
        _Term(a, tuple(left)), _Term(b, tuple(right)), set(left) ^ set(right)
    ).value

"""Chooses the lengths at which to try out an operator whose operands' shapes are not all fixed."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from symgrad.ir.constraints import Slot, TypeMismatch, Typing
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Attrs, Node
from symgrad.ir.op import Op
from symgrad.ir.ops.deferred import vjp
from symgrad.ir.types import Dim, Shape, TensorType
from symgrad.onnx.writing.builder import Tensor, Unwritable
from symgrad.onnx.writing.formulas import Sampled

Lengths: TypeAlias = Mapping[str, int]

_USUAL = (24, 840)  # rich in divisors, for the operators that cut an axis into equal parts
_SHORT = (1, 2, 3, 4, 5)
_LONG, _LONGEST = 1009, 1 << 22
_LARGEST_TIE = 3  # the names that are left after this are tied all together
_surveys = itertools.count()


class Sample(NamedTuple):
    """One node, with every length fixed."""

    inputs: Sequence[TensorType]
    outputs: Sequence[TensorType]
    attrs: Attrs


def survey(node: Node, operands: Sequence[Tensor]) -> tuple[int, list[Sample]]:
    """The number of a survey, and its samples. A node inside an expansion has that one's."""
    names = [*dict.fromkeys(dim for x in operands for dim in x.shape if isinstance(dim, str))]
    sampled = [x for x in (*names, *leaves(node.attrs)) if isinstance(x, Sampled)]
    if len({x.survey for x in sampled}) == 1 and set(sampled).issuperset(names):
        count = len(sampled[0].values)
        return sampled[0].survey, [_inherited(node, operands, index) for index in range(count)]
    if any(isinstance(x, Sampled) for x in leaves(node.attrs)):
        raise Unwritable("an attribute depends on a length that is not fixed")
    return next(_surveys), _Search(node, operands).samples()


def leaves(attribute: Any) -> Iterator[Any]:
    if isinstance(attribute, slice):
        yield from (attribute.start, attribute.stop, attribute.step)
    elif isinstance(attribute, tuple | Mapping):
        for each in attribute.values() if isinstance(attribute, Mapping) else attribute:
            yield from leaves(each)
    else:
        yield attribute


def map_leaves(combine: Callable[..., Any], *attributes: Any) -> Any:
    """Walks attributes of one structure side by side. Where they part, that is a leaf."""
    first = attributes[0]
    if any(type(each) is not type(first) for each in attributes):
        return combine(*attributes)
    if isinstance(first, slice):
        return slice(*map_leaves(combine, *((x.start, x.stop, x.step) for x in attributes)))
    if isinstance(first, Mapping) and all(each.keys() == first.keys() for each in attributes):
        return {key: map_leaves(combine, *(x[key] for x in attributes)) for key in first}
    if isinstance(first, tuple) and all(len(each) == len(first) for each in attributes):
        parts = [map_leaves(combine, *each) for each in zip(*attributes, strict=True)]
        return getattr(first, "_make", tuple)(parts)
    return combine(*attributes)


def _inherited(node: Node, operands: Sequence[Tensor], index: int) -> Sample:
    given = Sample(tuple(x.type for x in operands), tuple(y.type for y in node.outputs), node.attrs)
    sample: Sample = map_leaves(lambda x: x.values[index] if isinstance(x, Sampled) else x, given)
    inputs = [*map(Slot, sample.inputs)]
    outputs = [Slot(_at(each, {})) for each in sample.outputs]
    if not all(slot.type.is_complete for slot in outputs):
        node.op.shape(Typing(inputs, node.roles, outputs, sample.attrs))
    return sample._replace(outputs=[slot.type for slot in outputs])


def _at(known: TensorType, lengths: Lengths) -> TensorType:
    def dim_at(dim: Dim) -> Dim:
        return lengths.get(dim) if isinstance(dim, str) else dim

    shape: Shape | None = known.shape and tuple(map(dim_at, known.shape))
    return TensorType(shape, known.dtype)


def _seed_count(op: Op, attrs: Attrs) -> int:
    """How many of the first operands are gradients, whose shapes follow from the others'."""
    if op is not vjp:
        return 0
    return len(attrs["seeded"]) + _seed_count(attrs["of"].op, attrs["of"].attrs)


def _shape_seeds(op: Op, attrs: Attrs, inputs: Sequence[Slot]) -> None:
    """The type rule of a `vjp` takes the shapes of its seeds on trust."""
    if op is vjp:
        (of, roles, of_attrs), operands = attrs["of"], inputs[len(attrs["seeded"]) :]
        _shape_seeds(of, of_attrs, operands)
        results = [Slot(TensorType()) for _ in range(of.output_count(of_attrs))]
        for rule in (of.shape, of.dtype):
            rule(Typing(operands, roles, results, of_attrs))
        for index, seed in zip(attrs["seeded"], inputs, strict=False):
            seed.unify_shape(results[index].shape)


class _Search:
    """Moves each length over its whole range, together with those that the operator ties to it."""

    def __init__(self, node: Node, operands: Sequence[Tensor]) -> None:
        self._node, self._operands = node, operands
        free = operands[_seed_count(node.op, node.attrs) :]
        dims = dict.fromkeys(dim for x in free for dim in x.shape)
        self._names = [dim for dim in dims if isinstance(dim, str)]
        self._fixed = [dim for dim in dims if isinstance(dim, int)]

    def samples(self) -> list[Sample]:
        starts = (n for n in (*_USUAL, *self._fixed) if self._sample(dict.fromkeys(self._names, n)))
        if (start := next(starts, None)) is None:
            raise Unwritable("no lengths were found at which to work out what it does")
        usual = dict.fromkeys(self._names, start)
        tried = {tuple(each.values()): each for each in self._trials(usual, start)}
        found = {key: sample for key, each in tried.items() if (sample := self._sample(each))}
        for lengths in zip(*found, strict=True):
            if len(set(lengths)) == 1 and start not in self._fixed:
                raise Unwritable("too few lengths were found at which to work out what it does")
        return [*found.values()]

    def _trials(self, usual: Lengths, start: int) -> Iterator[Lengths]:
        # An expansion changes its ways near 1, or near some number that the node holds.
        numbers = [abs(x) for x in leaves(self._node.attrs) if type(x) is int] + self._fixed
        long = min(max([_LONG, *(2 * number + 1 for number in numbers)]), _LONGEST)
        probes = [
            *_SHORT,
            start + 1,
            start + 2,
            2 * start,
            long,
            long - long % (start or 1) + start,
        ]
        ties = self._ties(usual, 2 * start)
        yield usual
        for tie, length in itertools.product(ties, probes):
            yield {**usual, **dict.fromkeys(tie, length)}
        for name in usual:
            yield {**usual, name: 1}  # which may broadcast
        for unit, order in itertools.product((1, start), (ties, ties[::-1])):
            apart = {name: unit * (2 + 3 * rank) for rank, tie in enumerate(order) for name in tie}
            yield {**usual, **apart}
        yield dict.fromkeys(usual, 1)

    def _ties(self, usual: Lengths, other: int) -> list[Sequence[str]]:
        """The least sets of names that can change their length together."""
        ties: list[Sequence[str]] = []
        left = set(usual)
        for size in range(1, _LARGEST_TIE + 1):
            for tie in itertools.combinations(usual, size):
                if left.issuperset(tie) and self._sample({**usual, **dict.fromkeys(tie, other)}):
                    ties.append(tie)
                    left.difference_update(tie)
        return [*ties, [*left]] if left else ties

    def _sample(self, lengths: Lengths) -> Sample | None:
        """The node at these lengths, if the operator takes them."""
        node = self._node
        inputs = [Slot(_at(x.type, lengths)) for x in self._operands]
        outputs = [Slot(_at(y.type, lengths)) for y in node.outputs]
        for slot, operand in zip(inputs, self._operands, strict=True):
            slot.constant_value = operand.array
        with contextlib.suppress(TypeMismatch, GraphError):
            _shape_seeds(node.op, node.attrs, inputs)
            for rule in (node.op.shape, node.op.dtype):
                rule(Typing(inputs, node.roles, outputs, node.attrs))
            if all(slot.type.is_complete for slot in (*inputs, *outputs)):
                return Sample([x.type for x in inputs], [y.type for y in outputs], node.attrs)
        return None

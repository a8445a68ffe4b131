"""Chooses the sample lengths at which to expand an operator whose operands have symbolic shapes.

The samples for one node form a *survey*, which has a serial number. Nodes inside that node's
expansion reuse its survey, so that their `Sampled` lengths can be compared.
"""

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
from symgrad.onnx.writing.builder import OnnxValue, Unwritable
from symgrad.onnx.writing.formulas import Sampled

Lengths: TypeAlias = Mapping[str, int]

_USUAL = (24, 840)  # rich in divisors, for the operators that cut an axis into equal parts
_SHORT = (1, 2, 3, 4, 5)
_LONG, _LONGEST = 1009, 1 << 22
_LARGEST_TIE = 3  # names in no tie up to this size are varied all together
_surveys = itertools.count()


class Sample(NamedTuple):
    """One node, with every length fixed."""

    inputs: Sequence[TensorType]
    outputs: Sequence[TensorType]
    attrs: Attrs


def survey(node: Node, operands: Sequence[OnnxValue]) -> tuple[int, list[Sample]]:
    """The serial number and the samples of a new survey, or of the enclosing expansion's."""
    names = [*dict.fromkeys(dim for x in operands for dim in x.shape if isinstance(dim, str))]
    sampled = [x for x in (*names, *leaves(node.attrs)) if isinstance(x, Sampled)]
    if len({x.survey for x in sampled}) == 1 and set(sampled).issuperset(names):
        count = len(sampled[0].values)
        return sampled[0].survey, [_inherited(node, operands, index) for index in range(count)]
    if any(isinstance(x, Sampled) for x in leaves(node.attrs)):
        raise Unwritable("an attribute depends on a length that is not fixed")
    return next(_surveys), _LengthSearch(node, operands).samples()


def leaves(attribute: Any) -> Iterator[Any]:
    if isinstance(attribute, slice):
        yield from (attribute.start, attribute.stop, attribute.step)
    elif isinstance(attribute, tuple | Mapping):
        for part in attribute.values() if isinstance(attribute, Mapping) else attribute:
            yield from leaves(part)
    else:
        yield attribute


def map_leaves(combine: Callable[..., Any], *attributes: Any) -> Any:
    """Maps `combine` over the leaves of nested attributes. Parts of unlike structure are leaves."""
    first = attributes[0]
    if any(type(other) is not type(first) for other in attributes):
        return combine(*attributes)
    if isinstance(first, slice):
        return slice(*map_leaves(combine, *((x.start, x.stop, x.step) for x in attributes)))
    if isinstance(first, Mapping) and all(other.keys() == first.keys() for other in attributes):
        return {key: map_leaves(combine, *(x[key] for x in attributes)) for key in first}
    if isinstance(first, tuple) and all(len(other) == len(first) for other in attributes):
        parts = [map_leaves(combine, *versions) for versions in zip(*attributes, strict=True)]
        return getattr(first, "_make", tuple)(parts)
    return combine(*attributes)


def _inherited(node: Node, operands: Sequence[OnnxValue], index: int) -> Sample:
    given = Sample(tuple(x.type for x in operands), tuple(y.type for y in node.outputs), node.attrs)
    sample: Sample = map_leaves(lambda x: x.values[index] if isinstance(x, Sampled) else x, given)
    inputs = [*map(Slot, sample.inputs)]
    outputs = [Slot(_at(output, {})) for output in sample.outputs]
    if not all(slot.type.is_complete for slot in outputs):
        node.op.shape(Typing(inputs, node.roles, outputs, sample.attrs))
    return sample._replace(outputs=[slot.type for slot in outputs])


def _at(known: TensorType, lengths: Lengths) -> TensorType:
    def dim_at(dim: Dim) -> Dim:
        return lengths.get(dim) if isinstance(dim, str) else dim

    shape: Shape | None = known.shape and tuple(map(dim_at, known.shape))
    return TensorType(shape, known.dtype)


def _cotangent_count(op: Op, attrs: Attrs) -> int:
    """How many leading operands are cotangents, whose shapes follow from the other operands'."""
    if op is not vjp:
        return 0
    return len(attrs["seeded"]) + _cotangent_count(attrs["of"].op, attrs["of"].attrs)


def _shape_cotangents(op: Op, attrs: Attrs, inputs: Sequence[Slot]) -> None:
    """Gives a `vjp`'s cotangents the forward outputs' shapes, which its type rule does not do."""
    if op is vjp:
        (of, roles, of_attrs), operands = attrs["of"], inputs[len(attrs["seeded"]) :]
        _shape_cotangents(of, of_attrs, operands)
        results = [Slot(TensorType()) for _ in range(of.output_count(of_attrs))]
        for rule in (of.shape, of.dtype):
            rule(Typing(operands, roles, results, of_attrs))
        for index, cotangent in zip(attrs["seeded"], inputs, strict=False):
            cotangent.unify_shape(results[index].shape)


class _LengthSearch:
    """Varies each named length from short to long, along with those that must equal it."""

    def __init__(self, node: Node, operands: Sequence[OnnxValue]) -> None:
        self._node, self._operands = node, operands
        free = operands[_cotangent_count(node.op, node.attrs) :]
        dims = dict.fromkeys(dim for x in free for dim in x.shape)
        self._names = [dim for dim in dims if isinstance(dim, str)]
        self._fixed = [dim for dim in dims if isinstance(dim, int)]

    def samples(self) -> list[Sample]:
        starts = (n for n in (*_USUAL, *self._fixed) if self._sample(dict.fromkeys(self._names, n)))
        if (start := next(starts, None)) is None:
            raise Unwritable("no lengths were found at which to work out what it does")
        usual = dict.fromkeys(self._names, start)
        tried = {tuple(trial.values()): trial for trial in self._trials(usual, start)}
        found = {key: sample for key, trial in tried.items() if (sample := self._sample(trial))}
        for lengths in zip(*found, strict=True):
            if len(set(lengths)) == 1 and start not in self._fixed:
                raise Unwritable("too few lengths were found at which to work out what it does")
        return [*found.values()]

    def _trials(self, usual: Lengths, start: int) -> Iterator[Lengths]:
        # Expansions have special cases near 1, and near static lengths and integer attributes.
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
        """The smallest sets of names whose lengths can change together without a type error."""
        ties: list[Sequence[str]] = []
        left = set(usual)
        for size in range(1, _LARGEST_TIE + 1):
            for tie in itertools.combinations(usual, size):
                if left.issuperset(tie) and self._sample({**usual, **dict.fromkeys(tie, other)}):
                    ties.append(tie)
                    left.difference_update(tie)
        return [*ties, [*left]] if left else ties

    def _sample(self, lengths: Lengths) -> Sample | None:
        """The node at these lengths, if its type rules accept them."""
        node = self._node
        inputs = [Slot(_at(x.type, lengths)) for x in self._operands]
        outputs = [Slot(_at(y.type, lengths)) for y in node.outputs]
        for slot, operand in zip(inputs, self._operands, strict=True):
            slot.constant_value = operand.array
        with contextlib.suppress(TypeMismatch, GraphError):
            _shape_cotangents(node.op, node.attrs, inputs)
            for rule in (node.op.shape, node.op.dtype):
                rule(Typing(inputs, node.roles, outputs, node.attrs))
            if all(slot.type.is_complete for slot in (*inputs, *outputs)):
                return Sample([x.type for x in inputs], [y.type for y in outputs], node.attrs)
        return None

"""Expands a composition without fixing its operands' lengths.

An expansion needs static shapes, so the node is expanded at several sample lengths (`sampling`).
All the expansions must have the same structure. They are merged into one graph, in which each
integer that differs among them becomes a symbolic length, a `Sampled`. The file computes that at
run time, by a formula that is fitted to the samples (`formulas`).
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad.ir.attributes import exact_key
from symgrad.ir.body import Body, placeholder
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.sources import constant
from symgrad.ir.origin import inheriting
from symgrad.ir.structure import fingerprint
from symgrad.ir.types import TensorType
from symgrad.onnx.writing.builder import OnnxValue, Unwritable
from symgrad.onnx.writing.formulas import Sampled
from symgrad.onnx.writing.portable import with_portable_expansion
from symgrad.onnx.writing.sampling import Sample, map_leaves, survey
from symgrad.passes.decompose import wanted_dtypes, with_types
from symgrad.passes.gradient import expand

_IRREGULAR = "what it computes depends on a length that is not fixed"


class _Expansion(NamedTuple):
    parameters: Sequence[Value]
    nodes: Sequence[Node]
    results: Sequence[Value]

    def wiring(self) -> Any:
        places = {value: index for index, value in enumerate(self.parameters)}
        for node in self.nodes:
            for value in node.outputs:
                places[value] = len(places)
        nodes = [(node.op, node.roles, [*map(places.get, node.inputs)]) for node in self.nodes]
        return nodes, [*map(places.get, self.results)]


def expanded(node: Node, operands: Sequence[OnnxValue]) -> Body:
    """A composition expanded by one level, as a body that is valid at any operand lengths."""
    number, samples = survey(node, operands)
    try:
        with inheriting(node.name, node.origin):
            expansions = [_expansion(node, operands, sample) for sample in samples]
    except GraphError as problem:
        raise Unwritable(_IRREGULAR if samples[1:] else str(problem).partition("\n")[0]) from None
    first, *others = expansions
    if not others:
        return Body(tuple(first.parameters), tuple(first.results))
    wiring = first.wiring()
    if any(other.wiring() != wiring for other in others):
        raise Unwritable(_IRREGULAR)
    return _merged(expansions, number)


def _expansion(node: Node, operands: Sequence[OnnxValue], sample: Sample) -> _Expansion:
    parameters = [
        placeholder(known) if x.array is None else constant(x.array, x.dtype)
        for x, known in zip(operands, sample.inputs, strict=True)
    ]
    fixed, known = node.clone(parameters, sample.outputs, attrs=sample.attrs), set(parameters)
    results = with_types(expand(with_portable_expansion(fixed)), fixed, known)
    return _Expansion(parameters, toposort(results, known), results)


def _merged(expansions: Sequence[_Expansion], number: int) -> Body:
    merge = functools.partial(map_leaves, functools.partial(_merged_leaf, number))
    first = expansions[0]
    merged: dict[Value, Value] = {}
    varying: dict[Value, Sampled] = {}

    def operand(value: Value, dtype: DType) -> Value:
        """A weak scalar that varies among samples is no longer a literal, so it gets `dtype`."""
        if value not in varying:
            return merged[value]
        attrs = {"array": varying[value], "dtype": dtype, "weak": False}
        return value.node.clone(types=[TensorType((), dtype)], attrs=attrs).out

    for versions in zip(*(expansion.parameters for expansion in expansions), strict=True):
        merged[versions[0]] = placeholder(merge(*(x.type for x in versions)))
    for nodes in zip(*(expansion.nodes for expansion in expansions), strict=True):
        node, attrs = nodes[0], merge(*(version.attrs for version in nodes))
        if node.op is constant and isinstance(attrs["array"], Sampled):
            varying[node.out] = attrs["array"]
            continue
        inputs = map(operand, node.inputs, wanted_dtypes(node, [*node.inputs]))
        types = merge(*(tuple(y.type for y in version.outputs) for version in nodes))
        outputs = node.clone(inputs, types, attrs=attrs).outputs
        merged.update(zip(node.outputs, outputs, strict=True))
    results = tuple(operand(value, value.dtype) for value in first.results)
    return Body(tuple(merged[value] for value in first.parameters), results)


def _merged_leaf(number: int, *versions: Any) -> Any:
    key = _untyped_fingerprint if isinstance(versions[0], Body) else exact_key
    if len(set(map(key, versions))) == 1:
        return versions[0]
    if not all(map(_is_whole_number, versions)):
        raise Unwritable(_IRREGULAR)
    return Sampled(number, map(int, versions))


def _is_whole_number(leaf: Any) -> bool:
    is_scalar = isinstance(leaf, int | float | np.number | np.ndarray) and np.ndim(leaf) == 0
    return is_scalar and not isinstance(leaf, bool) and float(leaf).is_integer()


def _untyped_fingerprint(body: Body) -> str:
    """A hash of a body's structure. Types are left out, since the holding node decides them."""

    def untyped(node: Node, inputs: list[Value]) -> Sequence[Value]:
        attrs = map_leaves(
            lambda x: _untyped_fingerprint(x) if isinstance(x, Body) else x, node.attrs
        )
        return node.clone(inputs, [TensorType()] * len(node.outputs), attrs=attrs).outputs

    return fingerprint(transform([*body.parameters, *body.results], untyped))

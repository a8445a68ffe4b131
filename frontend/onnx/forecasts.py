"""Annotates imported nodes with shapes while the input lengths are still symbolic.

There are two sources: a *forecast* is the type that ONNX's shape inference gives a value, and a
*stated* shape is one that the file declares. The inference has bugs and declarations go stale, so
both are checked against the shapes that the converters give at a sample input length.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.types import Ints, Shape, TensorType, is_static
from symgrad.onnx.ops.node import onnx_node
from symgrad.onnx.samples import LENGTHS, contradicts, sampled_types, shapes_of


def with_forecasts(
    values: Sequence[Value],
    forecasts: Mapping[Value, TensorType],
    stated: Mapping[Value, Shape | None],
) -> list[Value]:
    """Rebuilds the graph with the shapes that pass the check.

    Forecasts go into each node's `declared` attribute, and so constrain type inference. `stated`
    shapes only fill in what `Symbol.shape` reports.
    """
    nodes = toposort(values)
    found = shapes_of(sampled := sampled_types(nodes, forecasts, LENGTHS[0]))
    shapes = {value: known.shape for value, known in forecasts.items()}
    if any(contradicts(shape, found.get(value)) for value, shape in shapes.items()):
        others = shapes_of(sampled_types(nodes, forecasts, LENGTHS[1]))
        shapes = {y: _corrected(shape, found.get(y), others.get(y)) for y, shape in shapes.items()}

    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is not onnx_node:
            return node.outputs
        declared, types = [], []
        for value, (_, dtype) in zip(node.outputs, node.attrs["declared"], strict=True):
            dtype = dtype or sampled.get(value, TensorType()).dtype  # ONNX knows only its own nodes
            declared.append(TensorType(shape := _binding(shapes.get(value)), dtype))
            claim = stated.get(value)
            if value in found:
                claim = _corrected(claim, found[value], None)
            shown = _shown(shape, claim)
            types.append(value.type if value.type.is_complete else TensorType(shown, dtype))
        return node.clone(inputs, types, attrs={**node.attrs, "declared": (*declared,)}).outputs

    return transform(values, rebuild)


def _corrected(claim: Shape | None, found: Ints | None, other: Ints | None) -> Shape | None:
    """Corrects the static lengths of `claim` by the shapes `found` and `other` at two samples.

    A length that the samples agree on replaces the claimed one, and any other becomes unknown.
    Without `other`, the claim stands in for it.
    """
    if claim is None or found is None or len(claim) != len(found):
        return None
    if other is not None and len(other) != len(found):
        return None
    triples = zip(claim, found, other or claim, strict=True)
    return tuple((a if a == b else None) if isinstance(n, int) else n for n, a, b in triples)


def _binding(shape: Shape | None) -> Shape | None:
    """The part of a forecast that may constrain inference. Of a static shape, that is the rank.

    Inference finds a static shape anyway, and it would be wrong once a user replaced an input.
    """
    return (None,) * len(shape) if shape is not None and is_static(shape) else shape


def _shown(shape: Shape | None, stated: Shape | None) -> Shape | None:
    """Fills the gaps in `shape` from the stated shape.

    If that has no named dimension, only its rank is used: its lengths may be one example's.
    """
    if stated is None or (shape is not None and len(shape) != len(stated)):
        return shape
    if not any(isinstance(dim, str) for dim in stated):
        stated = (None,) * len(stated)
    return tuple(b if a is None else a for a, b in zip(shape or stated, stated, strict=True))

"""Gives nodes the shapes that can be told before a call.

ONNX's inference has mistakes, and what a file states is often left over from other inputs. So both
are held against what the nodes really give at a sample length.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.types import Ints, Shape, TensorType, is_static
from symgrad.onnx.ops.node import onnx_node
from symgrad.onnx.samples import LENGTHS, contradicts, sampled_shapes


def with_forecasts(
    values: Sequence[Value],
    forecasts: Mapping[Value, TensorType],
    stated: Mapping[Value, Shape | None],
) -> list[Value]:
    """`forecasts` are ONNX's, and bind a node. What is `stated` is only shown."""
    nodes = toposort(values)
    found = sampled_shapes(nodes, forecasts, LENGTHS[0])
    shapes = {value: known.shape for value, known in forecasts.items()}
    if any(contradicts(shape, found.get(value)) for value, shape in shapes.items()):
        others = sampled_shapes(nodes, forecasts, LENGTHS[1])
        shapes = {y: _corrected(shape, found.get(y), others.get(y)) for y, shape in shapes.items()}

    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is not onnx_node:
            return node.outputs
        declared, types = [], []
        for value, (_, dtype) in zip(node.outputs, node.attrs["declared"], strict=True):
            declared.append(TensorType(shape := _binding(shapes.get(value)), dtype))
            claim = stated.get(value)
            if value in found:
                claim = _corrected(claim, found[value], None)
            shown = _shown(shape, claim)
            types.append(value.type if value.type.is_complete else TensorType(shown, dtype))
        return node.clone(inputs, types, attrs={**node.attrs, "declared": (*declared,)}).outputs

    return transform(values, rebuild)


def _corrected(claim: Shape | None, found: Ints | None, other: Ints | None) -> Shape | None:
    """A length that is claimed to be fixed is the one found, if `other` or the claim agrees."""
    if claim is None or found is None or len(claim) != len(found):
        return None
    if other is not None and len(other) != len(found):
        return None
    triples = zip(claim, found, other or claim, strict=True)
    return tuple((a if a == b else None) if isinstance(n, int) else n for n, a, b in triples)


def _binding(shape: Shape | None) -> Shape | None:
    """A shape with nothing open is found anyway, and would not hold if an input were replaced."""
    return (None,) * len(shape) if shape is not None and is_static(shape) else shape


def _shown(shape: Shape | None, stated: Shape | None) -> Shape | None:
    """Stated lengths count if some have names. Otherwise they are often those of one example."""
    if stated is None or (shape is not None and len(shape) != len(stated)):
        return shape
    if not any(isinstance(dim, str) for dim in stated):
        stated = (None,) * len(stated)
    return tuple(b if a is None else a for a, b in zip(shape or stated, stated, strict=True))

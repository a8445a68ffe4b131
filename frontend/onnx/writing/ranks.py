"""Infers the ranks and dtypes that imported nodes leave open, with symbolic lengths."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import onnx

from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value
from symgrad.ir.origin import Origin
from symgrad.ir.sizes import LONGEST, ShapeEnv
from symgrad.ir.types import TensorType
from symgrad.ir.variants import TooManyVariants, variants
from symgrad.onnx.ops.node import onnx_node
from symgrad.passes.inference import Inference

_MOST_VARIANTS = 24
_T = TypeVar("_T")


def settle_open_types(inference: Inference, outputs: Sequence[Value]) -> set[Origin]:
    """Finds imported nodes' dtypes, and the ranks that outputs and symgrad's operators need.

    Each is kept if all variants agree on it. If those are too many to try, this returns the
    nodes whose ranks the file must therefore check.
    """
    loaded = [y for node in inference.nodes if node.op is onnx_node for y in node.outputs]
    read = {x for node in inference.nodes if not _is_standard(node) for x in node.inputs}
    read.update(outputs)
    rankless = [y for y in loaded if y in read and inference.type_of(y).shape is None]
    inference.assume((y, _without_lengths(y.type)) for y in rankless)  # what the file stated
    rankless = [y for y in rankless if inference.type_of(y).shape is None]
    waiting = [*rankless, *(y for y in loaded if inference.type_of(y).dtype is None)]
    if not waiting:
        return set()
    trials, is_complete = _trials(inference, waiting)
    for position, value in enumerate(waiting):
        found = {trial[position] for trial in trials}
        shapes, dtypes = {shape for shape, _ in found}, {dtype for _, dtype in found}
        shape = _agreed(shapes) if is_complete or position < len(rankless) else None
        inference.assume([(value, TensorType(shape, _agreed(dtypes)))])
    return set() if is_complete else {y.node.origin for y in rankless}


def _is_standard(node: Node) -> bool:
    """Whether it is written back as it was, which needs no ranks."""
    return node.op is onnx_node and onnx.defs.has(node.attrs["kind"])


def untyped_node(inference: Inference) -> Node | None:
    """The first node with an output whose dtype is still unknown."""
    outputs = (y for node in inference.nodes for y in node.outputs)
    return next((y.node for y in outputs if inference.type_of(y).dtype is None), None)


def _without_lengths(known: TensorType) -> TensorType:
    return TensorType(known.shape and (None,) * len(known.shape), known.dtype)


def _agreed(opinions: Collection[_T]) -> _T | None:
    return next(iter(opinions)) if len(opinions) == 1 else None


def _trials(inference: Inference, values: Sequence[Value]) -> tuple[list[list[TensorType]], bool]:
    """The values' types in each variant that the graph accepts, and whether those are all."""
    known = {node.out: inference.type_of(node.out) for node in Inference(values).variables}
    names = [dim for shape, _ in known.values() for dim in shape or () if isinstance(dim, str)]

    def types_at(lengths: Mapping[str, int], _: ShapeEnv | None = None) -> list[TensorType]:
        try:
            trial = Inference(values)
            for value, (shape, dtype) in known.items():
                sized = shape and tuple(lengths[n] if isinstance(n, str) else n for n in shape)
                trial.assume([(value, TensorType(sized, dtype))])
            trial.settle_dtypes()
        except GraphError:
            return []
        return [_without_lengths(trial.type_of(value)) for value in values]

    ranges, trials = dict.fromkeys(names, (1, LONGEST)), []
    try:
        for variant in variants(ranges, types_at, _MOST_VARIANTS, is_wide=True):
            trials.append(variant.result)
    except TooManyVariants:
        trials.append(types_at(dict.fromkeys(names, 1)))  # where a rank is likeliest to differ
        return [*filter(None, trials)], False
    return [*filter(None, trials)], True

"""Infers the ranks and dtypes of imported nodes, whose type rule needs static shapes.

Inference runs at a few trial lengths, and a rank or a dtype is kept if all the trials agree on it.
"""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value
from symgrad.ir.types import TensorType
from symgrad.onnx.ops.node import onnx_node
from symgrad.passes.inference import Inference

_TRIAL_LENGTHS = (1, 2, 32, 224)  # a model may refuse long sequences, and also small images
_T = TypeVar("_T")


def settle_open_types(inference: Inference, outputs: Sequence[Value]) -> None:
    """Finds imported nodes' dtypes, and the ranks that outputs and symgrad's operators need."""
    loaded = [y for node in inference.nodes if node.op is onnx_node for y in node.outputs]
    read = {x for node in inference.nodes if node.op is not onnx_node for x in node.inputs}
    read.update(outputs)
    rankless = [y for y in loaded if y in read and inference.type_of(y).shape is None]
    inference.assume((y, _without_lengths(y.type)) for y in rankless)  # what the file stated
    waiting = [y for y in rankless if inference.type_of(y).shape is None]
    waiting += (y for y in loaded if inference.type_of(y).dtype is None)
    trials = [*_trials(inference, waiting)] if waiting else []
    for value in waiting:
        found = {_without_lengths(trial.type_of(value)) for trial in trials}
        shapes, dtypes = {shape for shape, _ in found}, {dtype for _, dtype in found}
        inference.assume([(value, TensorType(_agreed(shapes), _agreed(dtypes)))])


def untyped_node(inference: Inference) -> Node | None:
    """The first node with an output whose dtype is still unknown."""
    outputs = (y for node in inference.nodes for y in node.outputs)
    return next((y.node for y in outputs if inference.type_of(y).dtype is None), None)


def _without_lengths(known: TensorType) -> TensorType:
    return TensorType(known.shape and (None,) * len(known.shape), known.dtype)


def _agreed(opinions: Collection[_T]) -> _T | None:
    return next(iter(opinions)) if len(opinions) == 1 else None


def _trials(inference: Inference, values: Sequence[Value]) -> Iterator[Inference]:
    """The types at each of the trial lengths that the graph accepts."""
    for length in _TRIAL_LENGTHS:
        with contextlib.suppress(GraphError):
            trial = Inference(values)
            for node in trial.variables:
                shape, dtype = inference.type_of(node.out)
                fixed = shape and tuple(n if isinstance(n, int) else length for n in shape)
                trial.assume([(node.out, TensorType(fixed, dtype))])
            trial.settle_dtypes()
            yield trial

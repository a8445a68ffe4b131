"""Random streams for the nodes that draw.

An `onnx_node` is a pure function, so each such node gets a parameter of its own and one more
operand: a stream that is split from that parameter at every call. A loop's body derives a
substream from it by the number of the iteration.
"""

from __future__ import annotations

import struct
from typing import Any

import onnx
from onnx import helper

from symgrad.ir.dtypes import DType
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.ir.ops.draws import fresh_stream
from symgrad.ir.ops.sources import variable
from symgrad.ir.streams import STREAM_SHAPE, StreamStart
from symgrad.onnx.files import graphs_in
from symgrad.onnx.ops.catalogue import converters

_ITERATION = ":iteration"


def new_stream(seed: Any) -> Value:
    """`seed` is a node's attribute. Without one, the stream starts from the global generator."""
    if not isinstance(seed, int | float | None):
        raise InputError(f"the model is damaged: a seed must be a number, not {seed!r:.60}")
    start = StreamStart(-1 if seed is None else int.from_bytes(struct.pack(">d", seed)))
    return fresh_stream(stream=variable(STREAM_SHAPE, DType.uint64, start, trainable=False))


def counts_iterations(node: onnx.NodeProto, body: onnx.GraphProto) -> bool:
    """Whether the first input of a node's subgraph is the number of the iteration."""
    return len(body.input) > 0 and (
        node.op_type == "Loop" or body.input[0].name.endswith(_ITERATION)
    )


def _draws(graph: onnx.GraphProto) -> bool:
    kinds = {node.op_type for inner in graphs_in(graph) for node in inner.node}
    return any(
        converters()[kind].stream_position is not None for kind in kinds & converters().keys()
    )


def count_iterations_of_scans(graph: onnx.GraphProto) -> None:
    """Gives each `Scan` that draws a counter as its first carry, since its body is told none."""
    scans = [
        (outer, node, attribute.g)
        for outer in graphs_in(graph)
        for node in outer.node
        for attribute in node.attribute
        if node.op_type == "Scan"
        and not counts_iterations(node, attribute.g)
        and _draws(attribute.g)
    ]
    for serial, (outer, node, body) in enumerate(scans):
        zero, one, now, following, last = (f"{part}{serial}{_ITERATION}" for part in "01ijn")
        for holder, name, number in (outer, zero, 0), (body, one, 1):
            holder.node.insert(0, helper.make_node("Constant", [], [name], value_int=number))
        body.node.append(helper.make_node("Add", [now, one], [following]))
        for listed, name in (body.input, now), (body.output, following):
            listed.insert(0, helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ()))
        node.input.insert(0, zero)
        node.output.insert(0, last)

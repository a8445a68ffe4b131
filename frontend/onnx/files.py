"""Reads a model's structure, and prepares it for the importer."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from symgrad.ir.errors import InputError
from symgrad.ir.snapshots import SMALLEST_BYTES
from symgrad.ir.types import Shape
from symgrad.onnx.ops.registry import DTYPES
from symgrad.onnx.scopes import tensor_type
from symgrad.onnx.wire import without_large_data

_MOST_BYTES = 2**31  # protobuf's limit
_MOST_SHAPE_ELEMENTS = 1024  # shape inference may want to see the elements of smaller tensors
_REMARKS = ("doc_string", "metadata_props", "producer_name", "producer_version")
_LFS_POINTER = b"version https://git-lfs"


def read_model(path: Path) -> onnx.ModelProto:
    """Parses the file at `path`, without reading its external data or its large initialisers."""
    try:
        if (size := path.stat().st_size) >= _MOST_BYTES:
            raise InputError(f"{str(path)!r} is larger than an ONNX file can be")
        data = _structure(path, size)
    except OSError as problem:
        raise InputError(f"cannot read {str(path)!r}: {problem.strerror}") from None
    if data.startswith(_LFS_POINTER):
        raise InputError(f"{str(path)!r} is a Git LFS pointer, and not the model: fetch that")
    return parse_model(data, repr(str(path)))


def _structure(path: Path, size: int) -> bytes:
    if size >= SMALLEST_BYTES:
        # If the walk fails, the parser judges the whole file.
        with contextlib.suppress(ValueError), open(path, "rb") as file:
            return without_large_data(file, size)
    return path.read_bytes()


def parse_model(data: bytes, what: str) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
        is_whole = model.HasField("graph") and len(model.opset_import) > 0
    except DecodeError:
        is_whole = False
    if not is_whole:
        raise InputError(f"{what} is {'truncated, or not an ONNX file' if data else 'empty'}")
    return model


def check_text(message: Message) -> None:
    """Rejects names that are not UTF-8, which protobuf gives as bytes. Metadata is not checked."""
    for name in _fields_with_text(message.DESCRIPTOR):
        value = getattr(message, name)
        if type(value) is str or not value:
            continue
        if isinstance(value, Message):
            value = [value] if message.HasField(name) else []
        for item in [value] if isinstance(value, bytes) else value:
            if isinstance(item, Message):
                check_text(item)
            elif isinstance(item, bytes):
                raise InputError(f"the model is damaged: the name {item!r:.60} is not UTF-8")


@functools.cache
def _fields_with_text(message: Descriptor) -> list[str]:
    listed = (field for field in message.fields if field.name not in _REMARKS)
    return [field.name for field in listed if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE)]


def remarks_in(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of only the model's metadata, in which applications keep class names and the like."""
    remarks = onnx.ModelProto(
        domain=model.domain or None, model_version=model.model_version or None
    )
    for source, target in (model, remarks), (model.graph, remarks.graph):
        target.metadata_props.extend(source.metadata_props)
        if text := source.doc_string:
            target.doc_string = text.decode(errors="replace") if isinstance(text, bytes) else text
    return remarks


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph and all its subgraphs, recursively."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def skeleton(model: onnx.ModelProto) -> onnx.ModelProto:
    """A light copy for ONNX's shape inference and inliner, which copy a model and stop at 2 GB.

    Large initialisers become inputs. The declared shapes of intermediate values and outputs are
    dropped, because they are often stale: exporters record them for one example input.
    """
    graph, inputs = model.graph, {value.name: value for value in model.graph.input}
    small = []
    for tensor in graph.initializer:
        is_external = tensor.data_location == onnx.TensorProto.EXTERNAL
        if is_external or math.prod(tensor.dims) > _MOST_SHAPE_ELEMENTS:
            inputs[tensor.name] = _described(tensor)
        else:
            inputs.pop(tensor.name, None)
            small.append(tensor)
    outputs = [inputs.get(y.name) or onnx.ValueInfoProto(name=y.name) for y in graph.output]
    bare = onnx.GraphProto(node=graph.node, input=inputs.values(), initializer=small)
    bare.output.extend(outputs)
    bare.sparse_initializer.extend(graph.sparse_initializer)
    copy = onnx.ModelProto(ir_version=onnx.IR_VERSION, graph=bare, functions=model.functions)
    copy.opset_import.extend(model.opset_import)
    _forget_shapes(copy.graph)
    for function in copy.functions:
        _forget_shapes(function)
    for inner in graphs_in(copy.graph):  # the inliner looks for an operand's type only here
        inner.value_info.extend(map(_described, inner.initializer))
    return copy


def _described(tensor: onnx.TensorProto) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)


def _forget_shapes(holder: onnx.GraphProto | onnx.FunctionProto) -> None:
    """Clears declared shapes, recursively.

    The branches of an `If` that differ in rank keep theirs. The importer needs to see the
    difference, and ONNX infers no shape for the result from them.
    """
    del holder.value_info[:]
    for node in holder.node:
        is_kept = node.op_type == "If" and ranks_differ(node)
        for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            _forget_shapes(graph)
            for value in () if is_kept else (*graph.input, *graph.output):
                if value.type.HasField("tensor_type"):
                    value.type.tensor_type.ClearField("shape")


def branch_shapes(node: onnx.NodeProto) -> list[list[Shape | None]]:
    """For each result of an `If`, the shapes that its branches declare."""
    branches = (attribute.g.output for attribute in node.attribute if attribute.HasField("g"))
    return [[tensor_type(y.type).shape for y in pair] for pair in zip(*branches, strict=False)]


def ranks_differ(node: onnx.NodeProto) -> bool:
    return any(len({len(s) for s in pair if s is not None}) > 1 for pair in branch_shapes(node))


def with_inferred_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """Runs ONNX's shape inference. A failure is ignored, since the model may still be valid."""
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return model


def type_name(declared: onnx.TypeProto) -> str | None:
    """The name of an unsupported type, or `None` for a supported or undeclared one."""
    kind = declared.WhichOneof("value")
    if kind is None:
        return None
    return element_name(declared.tensor_type.elem_type) if kind == "tensor_type" else kind[:-5]


def element_name(code: int) -> str | None:
    if code in DTYPES or code == onnx.TensorProto.UNDEFINED:
        return None
    is_named = code in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(code).lower() if is_named else str(code)

"""`save`: translates a graph, serialises it and writes the file."""

import os
from collections.abc import Mapping
from typing import Any

from symgrad.ir.errors import GraphError
from symgrad.ir.origin import AutoName
from symgrad.ir.tensor_file import FilePath
from symgrad.ir.types import Shape
from symgrad.onnx.model import Model, remarks_of
from symgrad.onnx.writing import files
from symgrad.onnx.writing.builder import OnnxBuilder, OnnxValue
from symgrad.onnx.writing.protos import assemble
from symgrad.onnx.writing.subject import subject_of
from symgrad.onnx.writing.translation import Translation


def _declared(output: OnnxValue, shown: Shape | None) -> OnnxValue:
    """Replaces the generated dimension names of an output with the ones that users see."""
    if shown is None or len(shown) != output.ndim:
        return output
    pairs = zip(output.shape, shown, strict=True)
    return output.shaped(seen if isinstance(own, AutoName) else own for own, seen in pairs)


def save(
    path: FilePath,
    graph: Any,
    *,
    params: Mapping[str, Any] | None = None,
    external_data: bool = False,
) -> None:
    """Writes a graph and its weights as an ONNX file, in which named dimensions stay open.

    Args:
        path: The file to write.
        graph: A symbol, a group, a list, a dict from output names to symbols, a loaded model, or a
            compiled or jitted function, whose updates are left out.
        params: The weights' values, as for `compile`.
        external_data: Whether the weights go into a second file beside the first, as they always do
            above 2 GB.

    Raises:
        GraphError: Lists all that cannot be written, such as operators in training mode.

    Example:
        >>> x = sym.Variable("x", ("batch", 4), "float32")
        >>> sg.onnx.save("dense.onnx", {"logits": nn.Dense(3)(x)})
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes the path first, not {type(path).__name__}")
    subject, builder = subject_of(graph, params), OnnxBuilder()
    inputs = {name: builder.tensor(x.dtype, x.type.shape) for name, x in subject.inputs.items()}
    weights = {name: builder.weight(array) for name, (_, array) in subject.weights.items()}
    given = {subject.inputs[name]: tensor for name, tensor in inputs.items()}
    given |= {subject.weights[name][0]: tensor for name, tensor in weights.items()}

    translation = Translation(builder, unproved_ranks=subject.unproved_ranks)
    results = translation.write([*subject.outputs.values()], given)
    for value, tensor in zip(subject.outputs.values(), results, strict=True):
        if tensor.known_shape is None:
            translation.refusals.setdefault(value.node.origin, "nothing says how many axes it has")
    if translation.refusals:
        listed = (f"\n  {origin}\n    {why}" for origin, why in translation.refusals.items())
        raise GraphError(f"some operators cannot be written as ONNX:{''.join(listed)}")
    outputs = dict(zip(subject.outputs, map(_declared, results, subject.shown), strict=True))
    model, arrays = assemble(builder, inputs, weights, outputs)
    if isinstance(graph, Model):
        model.MergeFrom(remarks_of(graph))
    files.write(os.fsdecode(path), model, arrays, external_data)

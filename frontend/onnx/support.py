"""Which nodes can be imported. A function operator without a converter is replaced by its body."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping

import onnx
import onnx.inliner

from symgrad.ir.errors import InputError
from symgrad.onnx.files import element_name, graphs_in, type_name, with_inferred_types
from symgrad.onnx.ops.catalogue import converters
from symgrad.onnx.sequences import is_rewritten
from symgrad.onnx.upgrades import FORMER_NAMES

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_DEEPEST_FUNCTIONS = 16
_OWN_DOMAINS = ("", "ai.onnx")
_MICROSOFT = "com.microsoft"


class Unsupported(InputError):
    """A model has operators or types that symgrad lacks."""

    def __init__(self, found: Mapping[str, int]) -> None:
        listed = (f"\n  {what}" + (f" ({n} times)" if n > 1 else "") for what, n in found.items())
        super().__init__("the model uses what symgrad does not support:" + "".join(sorted(listed)))
        self._found = dict(found)

    def __reduce__(self) -> tuple[type[Unsupported], tuple[dict[str, int]]]:
        return Unsupported, (self._found,)


def opset_of(model: onnx.ModelProto, domain: str = "") -> int:
    names = _OWN_DOMAINS if domain in _OWN_DOMAINS else (domain,)
    return max((entry.version for entry in model.opset_import if entry.domain in names), default=0)


@functools.cache
def _schema(kind: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(kind, opset, "" if domain in _OWN_DOMAINS else domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def kind_of(node: onnx.NodeProto) -> str:
    """The operator's name, after its domain unless that is the standard's."""
    if node.domain not in _OWN_DOMAINS:
        return f"{node.domain}.{node.op_type}"
    # onnxruntime registers this operator of its own in the standard's domain.
    is_stray = node.op_type == "SimplifiedLayerNormalization"
    return f"{_MICROSOFT}.{node.op_type}" if is_stray else node.op_type


def _has_converter(node: onnx.NodeProto) -> bool:
    kind = FORMER_NAMES.get(kind := kind_of(node), kind)
    is_listed = kind in converters() or kind == "Constant" or is_rewritten(kind)
    return is_listed and node.domain in (*_OWN_DOMAINS, _MICROSOFT) and "." not in node.op_type


def refusal(node: onnx.NodeProto, model: onnx.ModelProto) -> str | None:
    """The name to report if a node's operator, or that version of it, is unsupported."""
    kind, opset = kind_of(node), opset_of(model, node.domain)
    if not _has_converter(node):
        return kind if kind and kind.isprintable() else repr(kind)
    if kind.startswith(_MICROSOFT):
        return f"{kind} of opset {opset}" if node.domain == _MICROSOFT and opset > 1 else None
    if kind == "LayerNormalization":  # onnxruntime had it before the standard
        opset = max(opset, 17)
    nearest = min(max(opset, 9 if kind == "Scan" else OLDEST_OPSET), NEWEST_OPSET)
    own, supported = _schema(kind, opset), _schema(kind, nearest)
    is_unknown = opset > onnx.defs.onnx_opset_version()
    if is_unknown or not own or not supported or own.since_version != supported.since_version:
        return f"{kind} of opset {opset}"
    return None


def _functions_to_inline(model: onnx.ModelProto) -> set[tuple[str, str]]:
    local = {(function.domain, function.name) for function in model.functions}
    found = set()
    for node in (node for graph in graphs_in(model.graph) for node in graph.node):
        if not _has_converter(node):
            schema = _schema(node.op_type, opset_of(model, node.domain), node.domain)
            has_body = schema and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
            if has_body or (node.domain, node.op_type) in local:
                found.add((node.domain, node.op_type))
    return found


def without_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Inlines functions and infers types. A call that cannot be inlined stays, to be refused."""
    model = with_inferred_types(model)
    for _ in range(_DEEPEST_FUNCTIONS):
        if not (functions := _functions_to_inline(model)):
            break
        try:
            inlined = onnx.inliner.inline_selected_functions(
                model, sorted(functions), inline_schema_functions=True
            )
        except (
            RuntimeError,
            ValueError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
        ):
            break
        if inlined.graph.node == model.graph.node:
            break
        model = with_inferred_types(inlined)
    return model


def _innermost(declared: onnx.TypeProto) -> onnx.TypeProto:
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, str(kind)).elem_type
    return declared


def unsupported_types(graph: onnx.GraphProto) -> Iterator[str]:
    """Sequences and optionals can be made inside a model, but a call passes only tensors."""
    for value in graph.input:
        if _innermost(value.type) != value.type:
            yield f"values of type {type_name(value.type)} as an input of the model"
    for inner in graphs_in(graph):
        declared = (*inner.input, *inner.value_info, *inner.output)
        names = [type_name(_innermost(value.type)) for value in declared]
        names += [element_name(tensor.data_type) for tensor in inner.initializer]
        names += [element_name(tensor.values.data_type) for tensor in inner.sparse_initializer]
        for attribute in (attribute for node in inner.node for attribute in node.attribute):
            names += map(
                element_name, (attribute.t.data_type, attribute.sparse_tensor.values.data_type)
            )
        yield from (f"values of type {name}" for name in dict.fromkeys(names) if name)

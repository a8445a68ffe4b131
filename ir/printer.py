"""Graphs as text. The same graph always prints the same way."""

from collections.abc import Sequence

from symgrad.ir.attributes import attribute_text
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.origin import AutoName
from symgrad.ir.types import quoted


def _attributes(node: Node) -> list[str]:
    """Those that say something: an attribute at its default does not."""
    if node.op is constant:
        return [attribute_text(node.attrs["array"])]
    defaults = {each.name: each.default for each in node.op.signature.attributes}
    return [
        f"{name}={text}"
        for name, value in node.attrs.items()
        if (text := attribute_text(value)) != attribute_text(defaults.get(name))
    ]


def _typed(value: Value, name: str) -> str:
    return name if value.type == (None, None) else f"{name}: {value.type}"


def graph_text(outputs: Sequence[Value]) -> str:
    nodes = toposort(outputs)
    names = {node.out: f"%{quoted(node.name)}" for node in nodes if node.op is variable}
    lines = ["graph(", *(f"  {_typed(value, name)}," for value, name in names.items()), ") {"]
    operations = [node for node in nodes if node.op is not variable]
    for number, node in enumerate(operations):
        for value in node.outputs:
            names[value] = f"%{number}.{value.index}" if node.outputs[1:] else f"%{number}"
        results = ", ".join(_typed(value, names[value]) for value in node.outputs)
        arguments = ", ".join([*(names[value] for value in node.inputs), *_attributes(node)])
        label = "" if isinstance(node.name, AutoName) else f"  # {quoted(node.name)}"
        lines.append(f"  {results} = {node.op.name}({arguments}){label}")
    return "\n".join([*lines, f"  return {', '.join(names[value] for value in outputs)}", "}"])

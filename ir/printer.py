"""Graphs as text. The same graph always prints the same way."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from symgrad.ir.attributes import attribute_text
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.names import quoted
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.origin import AutoName


def attribute_texts(node: Node) -> list[str]:
    """A node's attributes as text, leaving out bodies and those at their defaults."""
    if node.op is constant:
        return [attribute_text(node.attrs["array"])]
    defaults = {attribute.name: attribute.default for attribute in node.op.signature.attributes}
    return [
        f"{name}={text}"
        for name, value in node.attrs.items()
        if name != "bodies"
        and (text := attribute_text(value)) != attribute_text(defaults.get(name))
    ]


def _typed(value: Value, name: str) -> str:
    return name if value.type == (None, None) else f"{name}: {value.type}"


def _variable_names(nodes: Sequence[Node]) -> dict[Value, str]:
    """Different variables may have one name: the second is then `%x#2`."""
    seen: Counter[str] = Counter()
    names = {}
    for node in nodes:
        if node.op is variable:
            seen[node.name] += 1
            repeat = f"#{seen[node.name]}" if seen[node.name] > 1 else ""
            names[node.out] = f"%{quoted(node.name)}{repeat}"
    return names


def graph_text(outputs: Sequence[Value], numbering: Callable[[Node], int] | None = None) -> str:
    """Prints a graph. `numbering` assigns each node and body parameter its number, in order."""
    nodes, numbers = toposort(outputs), itertools.count()
    names = _variable_names(nodes)
    head = ["graph(", *(f"  {_typed(value, name)}," for value, name in names.items()), ") {"]
    lines = _lines(nodes, outputs, names, numbering or (lambda _: next(numbers)))
    return "\n".join([*head, *lines, "}"])


def _lines(
    nodes: Sequence[Node],
    outputs: Sequence[Value],
    names: dict[Value, str],
    numbering: Callable[[Node], int],
) -> Iterator[str]:
    for node in nodes:
        if node.op is variable:
            continue
        number = numbering(node)
        for value in node.outputs:
            names[value] = f"%{number}.{value.index}" if node.outputs[1:] else f"%{number}"
        results = ", ".join(_typed(value, names[value]) for value in node.outputs)
        arguments = ", ".join([*(names[value] for value in node.inputs), *attribute_texts(node)])
        label = "" if isinstance(node.name, AutoName) else f"  # {quoted(node.name)}"
        yield f"  {results} = {node.op.name}({arguments}){label}"
        for body in node.attrs.get("bodies", ()):
            inner = {value: f"%{numbering(value.node)}" for value in body.parameters}
            yield f"    body({', '.join(_typed(value, name) for value, name in inner.items())}) {{"
            listed = _lines(toposort(body.results), body.results, inner, numbering)
            yield from (f"    {line}" for line in listed)
            yield "    }"
    yield f"  return {', '.join(names[value] for value in outputs)}"

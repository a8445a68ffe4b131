"""Functions in files: what `compile` was given, and each parameter's value today."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from symgrad._functions.layouts import Layout
from symgrad._parameters.birthmarks import FILE_KEY, read_birthmarks
from symgrad.function import (
    Function,
    as_function,
    compile_over,
    definition_of,
    gives_one_array,
    laid_out,
    layout_of,
)
from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.file_format.atoms import can_write_init, read_atom
from symgrad.ir.file_format.graphs import GraphReader, GraphWriter
from symgrad.ir.file_format.versions import Document
from symgrad.ir.graph import Attrs, Node
from symgrad.ir.streams import is_stream
from symgrad.params import Parameter, bound_parameter, locked
from symgrad.passes.control.callback import refuse_callbacks
from symgrad.runtime.buffers import aligned
from symgrad.runtime.storage import Storage
from symgrad.saving.soundness import check_node
from symgrad.saving.symbols import shapeless
from symgrad.symbol import Symbol, variable_of


def function_in(model: object) -> Function | None:
    """The compiled function that `model` stands for in a file, if it stands for one."""
    found = as_function(model)
    return found if isinstance(found, Function) else None


def snapshot(parameters: Collection[Parameter]) -> dict[Storage, Array]:
    """One copy of each value. All are from between the same calls."""
    with locked(parameters):
        return {x: x.host().copy() for x in dict.fromkeys(p.storage for p in parameters) if x}


def write_function(
    function: Function, copies: Mapping[Storage, Array] | None = None
) -> tuple[Document, dict[str, Array]]:
    """`copies` is a snapshot with the function's parameters, if one has been taken."""
    definition = definition_of(function)
    refuse_callbacks([*definition.outputs, *definition.stated_updates.values()], "saved")
    variables, parameters = definition.variables, definition.parameters
    copies = snapshot(parameters.values()) if copies is None else copies
    values = {n: copies[x] for n, p in parameters.items() if (x := p.storage) and x in copies}
    changes = {variables[n]: _init(variables[n], p, n in values) for n, p in parameters.items()}
    updates = definition.stated_updates
    inputs = [node.out for node in variables.values()]
    graph = GraphWriter([*inputs, *definition.outputs, *updates.values()], changes)

    def entry(name: str) -> dict[str, Any]:
        stored = graph.atoms.store(values[name], name) if name in values else None
        return {
            "variable": graph.references(variables[name].outputs)[0],
            "dtype": parameters[name].dtype.name,
            "value": graph.atoms.write(stored),
            "setting": parameters[name].is_setting,
        }

    section = {
        "outputs": graph.references(definition.outputs),
        "group": not gives_one_array(function),
        "inputs": graph.references(variables[name].out for name in definition.positional),
        "updates": [graph.references(pair) for pair in updates.items()],
        "parameters": list(map(entry, parameters)),
        "options": {"target": function.target, "memory_limit": function.memory_limit},
    }
    if layout := layout_of(function):
        section["layout"] = layout.record()
    marks = {name: p.birthmark for name, p in parameters.items() if p.birthmark}
    return {**graph.document(), "function": section, FILE_KEY: marks}, graph.atoms.arrays


def _init(node: Node, parameter: Parameter, has_value: bool) -> Attrs:
    """The `init` to save. With a value none is needed, except to mark a stream as one."""
    if has_value:
        return {} if is_stream(node) else {"init": None}
    if not can_write_init(parameter.init):
        raise shapeless(node.name)
    return {"init": parameter.init}


@dataclass(frozen=True)
class SavedFunction:
    outputs: Symbol
    inputs: list[Symbol]
    updates: dict[Symbol, Symbol]
    parameters: dict[str, Parameter]
    streams: list[str]
    """The parameters that are random streams, in the graph's order."""
    options: dict[str, Any]
    layout: Layout | None

    @staticmethod
    def read(document: Document, arrays: Mapping[str, Array]) -> SavedFunction:
        section = document["function"]
        entries = section["parameters"]
        inits = {e["variable"][0]: _setting(document, e, arrays) for e in entries if e["setting"]}
        graph = GraphReader(document, arrays, check_node, inits)

        def symbols(references: Any) -> list[Symbol]:
            return [Symbol([value]) for value in graph.read(references)]

        nodes = [variable_of(x, "a parameter") for x in symbols(e["variable"] for e in entries)]
        target, limit = section["options"]["target"], section["options"]["memory_limit"]
        if not isinstance(target, str) or not isinstance(limit, int | None):
            raise ValueError(f"{section['options']!r:.100} are not options of compile")
        parameters = {n.name: _parameter(n, e, arrays) for n, e in zip(nodes, entries, strict=True)}
        marks = read_birthmarks(document.get(FILE_KEY, {}))
        for name, parameter in parameters.items():
            parameter.birthmark = marks.get(name)
        return SavedFunction(
            Symbol(graph.read(section["outputs"]), bool(section["group"])),
            symbols(section["inputs"]),
            {pair[0]: pair[1] for pair in map(symbols, section["updates"])},
            parameters,
            [node.name for node in nodes if is_stream(node)],
            {"target": target, "memory_limit": limit},
            Layout.read(section.get("layout"), len(section["inputs"]), len(section["outputs"])),
        )

    def compile(self, **options: Any) -> Function:
        graph = self.outputs, self.inputs, self.updates
        function = compile_over(*graph, self.parameters, {}, **self.options | options)
        return laid_out(function, self.layout)


def _parameter(node: Node, entry: Any, arrays: Mapping[str, Array]) -> Parameter:
    if setting := bound_parameter(node):
        return setting
    parameter = Parameter(node.name, as_dtype(entry["dtype"]), node.attrs["init"])
    if (value := read_atom(entry["value"], arrays)) is not None:
        parameter.assign(value)
    elif parameter.init is None:
        raise ValueError(f"{node.name!r} has neither a value nor an init")
    return parameter


def _setting(document: Document, entry: Any, arrays: Mapping[str, Array]) -> Parameter:
    """Restores a setting, such as a learning rate, to be bound to its variable again."""
    name = document["nodes"][entry["variable"][0]]["name"]
    setting = Parameter.over(name, Storage(aligned(read_atom(entry["value"], arrays))))
    setting.is_setting = True
    return setting

"""Symbols in files. A variable keeps its `init`, as far as that can be done without code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from symgrad._parameters.birthmarks import FILE_KEY
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.ir.file_format.atoms import can_write_init
from symgrad.ir.file_format.graphs import GraphReader, GraphWriter
from symgrad.ir.file_format.versions import Document
from symgrad.ir.graph import Attrs, Node, Value
from symgrad.ir.ops.sources import variables
from symgrad.ir.origin import reserve_names
from symgrad.params import Parameter, StateSlot, bound_parameter, check_not_superseded, locked
from symgrad.passes.control.callback import refuse_callbacks
from symgrad.passes.inference import infer
from symgrad.saving.soundness import check_node
from symgrad.symbol import Symbol, is_group, values_of


def write_symbol(symbol: Symbol) -> tuple[Document, dict[str, Array]]:
    outputs = values_of(symbol)
    refuse_callbacks(outputs, "saved")
    nodes = variables(outputs)
    check_not_superseded(nodes, "save that function, or sg.compile(symbol, params=its.params)")
    bound = {node: own for node in nodes if (own := bound_parameter(node))}
    with locked(bound.values()):
        changes = {node: _as_it_is_now(own) for node, own in bound.items()}
    slots = (node for node in nodes if isinstance(node.attrs["init"], StateSlot))
    changes |= {node: {"init": StateSlot.FIRST_VALUE} for node in slots}
    in_code = [node for node in nodes if not can_write_init(node.attrs["init"])]
    changes |= _first_values(outputs, [node for node in in_code if node not in changes])
    graph = GraphWriter(outputs, changes)
    section = {"outputs": graph.references(outputs), "group": is_group(symbol)}
    marks = {own.name: own.birthmark for own in bound.values() if own.birthmark}
    return {**graph.document(), "symbol": section, FILE_KEY: marks}, graph.atoms.arrays


def read_symbol(document: Document, arrays: Mapping[str, Array]) -> Symbol:
    graph, section = GraphReader(document, arrays, check_node), document["symbol"]
    # What the user builds on it must not make a second `dense0_weight`.
    reserve_names(node.name for node in graph.nodes)
    return Symbol(graph.read(section["outputs"]), bool(section["group"]))


def _as_it_is_now(parameter: Parameter) -> Attrs:
    assert parameter.storage is not None
    value = parameter.storage.host().copy()
    asked = {"trainable": parameter.trainable, "weight_decay": parameter.weight_decay or None}
    return {"init": value, "dtype": parameter.dtype, **asked}


def _first_values(outputs: Sequence[Value], nodes: Sequence[Node]) -> dict[Node, Attrs]:
    """Runs the users' own initialisers, and leaves the global generator where it was."""
    if not nodes:
        return {}
    inference, generator = infer(outputs), np.random.get_state()
    changes: dict[Node, Attrs] = {}
    try:
        for node in nodes:
            known = inference.type_of(node.out)
            if not known.is_complete:
                raise shapeless(node.name)
            typed = node.clone(types=[known]).out
            parameter = Parameter(node.name, typed.dtype, node.attrs["init"])
            changes[node] = {"init": parameter.materialise(typed.shape).host()}
    finally:
        np.random.set_state(generator)
    return changes


def shapeless(name: str) -> InputError:
    return InputError(
        f"cannot save {name!r}: its init is a Python function, which a file cannot hold, and it"
        " has no value yet; declare its shape, or save a function that has been called"
    )

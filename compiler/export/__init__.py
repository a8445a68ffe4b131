"""A step as an object file, a C header and a weights file, which run without Python or LLVM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgrad.compiler import programs
from symgrad.compiler.cpu.backend import cpu_backend
from symgrad.compiler.export.header import check_prefix, header_text
from symgrad.compiler.export.interface import Interface, Tensor
from symgrad.compiler.export.linking import linked_object
from symgrad.compiler.export.tables import runtime_modules
from symgrad.compiler.export.weights import weights_of
from symgrad.compiler.pipeline import Compilation
from symgrad.compiler.targets import link_program
from symgrad.ir.body import nested_nodes
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Value, toposort
from symgrad.ir.op import graph_error
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.origin import Origin
from symgrad.ir.step import Step
from symgrad.ir.structure import fingerprint
from symgrad.runtime import pool
from symgrad.runtime.native import Machine


class Export(NamedTuple):
    """The contents of the three files."""

    object: bytes
    header: bytes
    weights: bytes


def export(
    step: Step, output_names: Sequence[str], values: Sequence[Array], prefix: str, machine: Machine
) -> Export:
    """`values` are those of the step's parameters, and `prefix` starts every name in C."""
    check_prefix(prefix)
    interface = Interface(
        inputs=[_tensor(x.node.name, x) for x in step.arguments],
        outputs=[_tensor(name, y) for name, y in zip(output_names, step.outputs, strict=True)],
        parameters=[_tensor(x.node.name, x) for x in step.parameters],
    )
    names = (tensor.name for tensor in interface.parameters)
    weights = weights_of(dict(zip(names, values, strict=True)), fingerprint(step.values))

    compilation = Compilation(step, cpu_backend(machine))
    _refuse_collectives(compilation.graph("ordered"))
    origins = programs.origins_of(step)
    program = link_program(step, compilation.plan, (), machine, origins)  # its code is joined as IR
    faults = [f"{fault.reason}, in {_place(origins[fault.node])}" for fault in program.faults]
    sources = [
        *runtime_modules(program, interface, weights, faults),
        pool.source(machine),
        *(unit.source for unit in compilation.code),
    ]
    header = header_text(prefix, interface, machine)
    return Export(linked_object(sources, prefix, machine), header.encode(), weights.file)


def _tensor(name: str, value: Value) -> Tensor:
    return Tensor(str(name), value.shape, value.dtype)


def _refuse_collectives(step: Step) -> None:
    for node in (inner for outer in toposort(step.results) for inner in nested_nodes(outer)):
        if isinstance(node.op, Collective):
            problem = "an all-reduce cannot be exported, as it needs MPI and symgrad's launcher"
            raise graph_error(problem, node.origin)


def _place(origin: Origin) -> str:
    """A fault's location. The object is shipped, so this omits the user's folders and source."""
    return f"{origin.operator} at {origin.place}"

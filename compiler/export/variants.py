"""Compiles the variants that an export's ranges need: the very ones that Python's calls would."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

from symgrad.compiler import programs
from symgrad.compiler.cpu.backend import cpu_backend
from symgrad.compiler.kernel.scaling import stepped_schedule
from symgrad.compiler.pipeline import Compilation
from symgrad.compiler.targets import link_program
from symgrad.ir.body import nested_nodes
from symgrad.ir.domains import Interval
from symgrad.ir.errors import CompilerError, GraphError, InputError
from symgrad.ir.graph import toposort
from symgrad.ir.op import graph_error
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.origin import Origin
from symgrad.ir.sizes import ShapeEnv, is_symbolic, optimising, witness
from symgrad.ir.step import Step
from symgrad.ir.variants import TooManyVariants, Variant, variants
from symgrad.passes.control.callback import refuse_callbacks
from symgrad.passes.decompose import decompose
from symgrad.runtime.native import Machine
from symgrad.runtime.program import Program

_MOST_VARIANTS = 64  # an instance has a bit for each, in one word
_ADVICE = "narrow a range or fix a length with --dim; symgrad ir --stage plan lists the guards"


class Compiled(NamedTuple):
    step: Step
    program: Program
    sources: Sequence[str]
    """Its modules of LLVM IR. The first has the entry points."""
    table_length: int
    arena_bytes: int
    scratch_bytes: int
    faults: Sequence[str]
    """A message for each fault of the program."""


def compile_variants(
    step_at: Callable[[Mapping[str, int]], Step],
    ranges: Mapping[str, Interval],
    sources: Mapping[str, tuple[int, int]],
    machine: Machine,
) -> tuple[list[Variant[Compiled]], list[str]]:
    """The variants, and the graph's objections to any other sizes. Fixed shapes make one variant.

    `step_at` takes the open lengths, and `sources` has the argument and the axis of each.
    """

    def build(lengths: Mapping[str, int], env: ShapeEnv) -> Compiled | GraphError:
        numbers = {name: witness(length) for name, length in lengths.items()}
        try:
            return _compiled(step_at(lengths), machine)
        except (GraphError, CompilerError):
            try:
                decompose(step_at(numbers).results)
            except GraphError as problem:
                return problem
            for length in lengths.values():
                int(length)  # only the symbols were at fault, so restart with these numbers
            raise

    served, refused = list[Variant[Compiled]](), list[str]()
    try:
        for variant in variants(ranges, build, _MOST_VARIANTS, sources):
            if isinstance(variant.result, Compiled):
                served.append(cast(Variant[Compiled], variant))
            elif not ranges:
                raise variant.result
            else:
                sizes = ", ".join(f"{name}={n}" for name, n in variant.witnesses.items())
                refused.append(f"at {sizes}, {variant.result}")
    except TooManyVariants as problem:
        reason = f"{problem}" if served else f"the graph takes none that were tried: {refused[0]}"
        raise InputError(f"cannot export these ranges, as {reason}\n{_ADVICE}") from None
    if not served:
        raise InputError(f"the graph takes no size in these ranges: {refused[0]}")
    _check_parameters([variant.result.step for variant in served])
    return served, refused


def _compiled(step: Step, machine: Machine) -> Compiled:
    _check_parameters([step])
    # The header states the workspace's size, whatever the number of threads.
    scaling = functools.partial(stepped_schedule, follows_threads=False)
    compilation = Compilation(step, cpu_backend(machine, scaling))
    _refuse_collectives(compilation.graph("ordered"))
    refuse_callbacks(compilation.graph("ordered").results, "exported")
    plan, units, origins = compilation.plan, compilation.code, programs.origins_of(step)
    with optimising(step.env):
        program = link_program(step, plan, (), machine, origins)  # its code is joined as IR
        arena_bytes, scratch_bytes = plan.arena.nbytes, plan.scratch_bytes
    nodes = (node for launch in plan.launches for node in launch.faults)
    faults = [
        f"{reason.format(**node.attrs) if fields else reason}, in {_place(origins[position])}"
        for (position, _, reason, fields), node in zip(program.faults, nodes, strict=True)
    ]
    sources, table_length = [unit.source for unit in units], len(units[0].table)
    return Compiled(step, program, sources, table_length, arena_bytes, scratch_bytes, faults)


def _check_parameters(steps: Sequence[Step]) -> None:
    for versions in zip(*(step.parameters for step in steps), strict=True):
        shapes = {version.shape for version in versions}
        if len(shapes) > 1 or is_symbolic([*shapes]):
            name = versions[0].node.name
            raise InputError(f"an open length shapes the parameter {name!r}: fix it with --dim")


def _refuse_collectives(step: Step) -> None:
    for node in (inner for outer in toposort(step.results) for inner in nested_nodes(outer)):
        if isinstance(node.op, Collective):
            problem = "an all-reduce cannot be exported, as it needs MPI and symgrad's launcher"
            raise graph_error(problem, node.origin)


def _place(origin: Origin) -> str:
    """A fault's location. The object is shipped, so this omits the user's folders and source."""
    return f"{origin.operator} at {origin.place}"

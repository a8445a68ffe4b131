"""The CPU back end's share of the pipeline: from regions to a plan, and on to object code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from symgrad.compiler.backend import Backend
from symgrad.compiler.cpu import integer_products
from symgrad.compiler.cpu.binding import SizeTable
from symgrad.compiler.cpu.costs import CpuCosts
from symgrad.compiler.cpu.entry import entry_code
from symgrad.compiler.cpu.gemm import Gemm
from symgrad.compiler.cpu.inlining import inline_small_launches
from symgrad.compiler.cpu.kernels import KernelCode, kernel_code
from symgrad.compiler.cpu.matmuls import Reuse, packed_before, with_packing
from symgrad.compiler.cpu.outlining import Outliner
from symgrad.compiler.cpu.prepacking import plan_prepacking
from symgrad.compiler.cpu.routines import ROUTINES, Library, routine_for, with_workspaces
from symgrad.compiler.kernel.loops import Call, Kernel, Matmul
from symgrad.compiler.kernel.lowering import lower_region
from symgrad.compiler.kernel.scaling import Scaling, stepped_schedule
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.plan.actions import ControlOp, Launch, Plan, make_control_op, make_plan
from symgrad.compiler.schedule.fuse import ControlFlow, Fused, fuse
from symgrad.compiler.schedule.regions import Region, form_regions
from symgrad.compiler.schedule.statements import Buffer
from symgrad.compiler.schedule.tiled_loops import tile_loops
from symgrad.ir.dims import Index
from symgrad.ir.graph import Node
from symgrad.ir.ops.control import loop
from symgrad.ir.primitives import Contraction
from symgrad.passes import simplify, thin_matmuls, tiny_factorisations
from symgrad.runtime import native
from symgrad.runtime.native import Machine

_UNIT_INSTRUCTIONS = 600  # enough to hide LLVM's 3 ms a module, and few enough to share out
_FEW_KERNELS = 8  # so many are each a unit, which another program may share
_TYPICAL_TRIP_COUNT = 16  # of a while loop

RULES = [*simplify.RULES, *thin_matmuls.RULES, *tiny_factorisations.RULES]


def cpu_backend(
    machine: Machine,
    scaling: Scaling = stepped_schedule,
    on_unit: Callable[[Unit], object] | None = None,
) -> Backend[Unit]:
    """`on_unit` gets each unit of kernels as soon as it is emitted, so LLVM can start on it."""
    costs = CpuCosts(machine, scaling)
    return Backend(
        routines=ROUTINES,
        rules=[*integer_products.rules_for(machine), *RULES],
        prepacks=True,
        streams_few_rows=True,
        stores_patches=True,
        fuse=lambda ir: tile_loops(fuse(ir, costs), costs),
        schedule=lambda fused: inline_small_launches(schedule(fused, costs), machine),
        peak_memory=lambda plan: plan.nbytes + plan.scratch_bytes,
        emit=lambda plan: emit(plan, machine, on_unit=on_unit),
        assembly=lambda units: "\n".join(native.assembly(unit.source, machine) for unit in units),
        assembly_stage="asm",
    )


def schedule(fused: Fused, costs: CpuCosts) -> Plan:
    actions = _actions(fused, costs, Reuse(fixed=fused.fixed))
    if fused.prepacking is None:
        return make_plan(fused, actions)
    ahead = _actions(fused.prepacking, costs, Reuse())
    prepacking, rest = plan_prepacking(fused.prepacking, ahead, actions, fused.fixed)
    return make_plan(fused, rest, prepacking=prepacking)


def _actions(fused: Fused, costs: CpuCosts, reuse: Reuse) -> list[Launch | ControlOp]:
    escaping = fused.escaping()
    actions: list[Launch | ControlOp] = []
    for part in fused.parts:
        if isinstance(part, Region):
            actions += _launches(part, escaping, costs, reuse)
        elif part.statement.op is loop:
            actions += _loop(part, costs)
        else:
            bodies = [schedule(body, costs) for body in part.bodies]
            actions.append(make_control_op(part.statement, bodies))
    return actions


def _loop(part: ControlFlow, costs: CpuCosts) -> list[Launch | ControlOp]:
    """Loop-invariant matmul operands are packed once, before the loop."""
    attrs, (body,) = part.statement.node.attrs, part.bodies
    operands = [*zip(body.arguments, (buffer for buffer, _ in part.statement.reads), strict=True)]
    fixed = dict(operands[attrs["carries"] + attrs["scanned"] :])
    runs = dict.fromkeys(fixed, attrs["length"] or _TYPICAL_TRIP_COUNT)
    before, packed, inside = packed_before(_actions(body, costs, Reuse(runs)), fixed)
    plan = make_plan(replace(body, arguments=[*body.arguments, *packed]), inside)
    flow = make_control_op(part.statement, [plan])
    is_tiled = part.is_tiled and len(inside) == 1 and plan.launches[0].tasks != 1
    return [*before, flow._replace(operands=[*flow.operands, *packed.values()], is_tiled=is_tiled)]


def _launches(
    region: Region, escaping: set[Buffer], costs: CpuCosts, reuse: Reuse
) -> Iterator[Launch]:
    launch, combiners = lower_region(region, escaping, costs.schedule, costs.scaling)
    launch = launch._replace(statements=(*region.statements,))
    yield from with_packing(with_workspaces(launch, costs.machine), costs.machine, reuse)
    for totalling in form_regions([combiners], costs):
        assert isinstance(totalling, Region)
        yield from _launches(
            totalling, {statement.write.buffer for statement in combiners}, costs, reuse
        )


class Unit(NamedTuple):
    """A module of LLVM IR, which is compiled on its own."""

    source: str
    is_library: bool = False
    table: tuple[Index, ...] = ()
    """For an entry point with symbolic lengths, the sizes that its table holds."""


def emit(
    plan: Plan,
    machine: Machine,
    timed: bool = False,
    on_unit: Callable[[Unit], object] | None = None,
) -> list[Unit]:
    """The entry point, each distinct kernel and nest, and the libraries that they call."""
    table, bundler, outliner = SizeTable(plan), _Bundler(on_unit), Outliner()
    shares_kernels = len(plan.all_launches) <= _FEW_KERNELS

    def code_of(kernel: Kernel) -> KernelCode:
        code = kernel_code(kernel, machine, outliner)
        bundler.add(code.modules)
        if shares_kernels:
            bundler.flush()
        return code

    entry, _, callees = entry_code(plan, code_of, table, machine, timed)
    bundler.flush()
    bundler.add(callees)
    bundler.flush()
    if plan.env:
        table.define_binding(entry, plan.env)
    return [Unit(str(entry), table=table.entries), *bundler.units, *library_units(plan, machine)]


def library_units(plan: Plan, machine: Machine) -> list[Unit]:
    libraries: dict[Library, None] = {}
    for stage in (stage for launch in plan.all_launches for stage in launch.kernel.stages):
        if isinstance(stage, Matmul):
            libraries[Gemm(stage.dtype, machine)] = None
        elif isinstance(stage, Call):
            libraries |= dict.fromkeys(routine_for(stage.node, machine).libraries)
    return [*map(_library_unit, libraries)]


class _Bundler:
    """Joins small modules into units, and drops those whose symbol it has seen."""

    def __init__(self, on_unit: Callable[[Unit], object] | None) -> None:
        self.units: list[Unit] = []
        self._on_unit, self._defined, self._pending = on_unit, set[str](), Module()

    def add(self, modules: Mapping[str, Module]) -> None:
        for symbol, module in modules.items():
            if symbol not in self._defined:
                self._defined.add(symbol)
                self._pending.include(module)
                if self._pending.instructions >= _UNIT_INSTRUCTIONS:
                    self.flush()

    def flush(self) -> None:
        if self._pending.instructions:
            self.units.append(Unit(str(self._pending)))
            self._pending = Module()
            if self._on_unit:
                self._on_unit(self.units[-1])


def foreseen_units(nodes: Iterable[Node], machine: Machine) -> list[Unit]:
    """Those that `emit` will give for a simplified graph, however it is fused."""
    dtypes = dict.fromkeys(x.inputs[0].dtype for x in nodes if isinstance(x.op, Contraction))
    return [_library_unit(Gemm(dtype, machine)) for dtype in dtypes]


@functools.lru_cache(64)
def _library_unit(library: Library) -> Unit:
    return Unit(str(library.library()), is_library=True)

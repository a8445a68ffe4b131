"""The CUDA back end's share of the pipeline: from a graph to a plan, and on to kernels."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from symgrad.compiler.backend import Backend
from symgrad.compiler.cuda import concatenations, costs, scans
from symgrad.compiler.cuda.contraction import Contraction
from symgrad.compiler.cuda.copies import with_commits
from symgrad.compiler.cuda.costs import GpuCosts
from symgrad.compiler.cuda.epilogues import join_epilogues
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.cuda.horizontal import join_launches
from symgrad.compiler.cuda.kernels import gpu_kernel, shared_arena
from symgrad.compiler.cuda.lengths import sizes_in
from symgrad.compiler.cuda.recurrences import MOST_ITERATIONS, as_recurrence
from symgrad.compiler.cuda.routines import routine_launches
from symgrad.compiler.cuda.spreading import is_better_in_parts, spread
from symgrad.compiler.cuda.tensor_cores import instruction_for
from symgrad.compiler.kernel.loops import Blocking, Element, Matmul, RoutinePhase, Schedule
from symgrad.compiler.kernel.lowering import combiner, kept_between_stages, lower_region
from symgrad.compiler.kernel.scaling import direct_schedule
from symgrad.compiler.plan.actions import (
    Action,
    Exchange,
    Launch,
    Plan,
    concurrent,
    make_control_op,
    make_plan,
)
from symgrad.compiler.schedule import fuse as fusion
from symgrad.compiler.schedule.bufferize import Bufferized
from symgrad.compiler.schedule.fuse import Fused
from symgrad.compiler.schedule.regions import Region, form_regions, untiled_region
from symgrad.compiler.schedule.statements import Buffer, Statement
from symgrad.compiler.schedule.tiled_loops import tile_loops
from symgrad.ir.dims import Index
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.sizes import most
from symgrad.passes import simplify, thin_matmuls, tiny_factorisations
from symgrad.runtime.cuda import driver
from symgrad.runtime.cuda.ptx import to_ptx


def cuda_backend(gpu: Gpu) -> Backend[driver.Kernel]:
    return Backend(
        rules=[
            *simplify.RULES,
            *thin_matmuls.RULES,
            *tiny_factorisations.RULES,
            *scans.RULES,
            *concatenations.RULES,
        ],
        prepacks=False,
        reads_halves=True,
        fuse=lambda ir: fuse(ir, gpu),
        schedule=lambda fused: schedule(fused, gpu, joins=not fused.is_frugal),
        peak_memory=lambda plan: plan.nbytes,  # tiles are in shared memory
        emit=lambda plan: emit(plan, gpu),
        assembly=lambda kernels: "\n".join(to_ptx([*dict.fromkeys(kernels)], gpu.architecture)),
        assembly_stage="ptx",
    )


def fuse(ir: Bufferized, gpu: Gpu) -> Fused:
    fused = tile_loops(fusion.fuse(ir, GpuCosts()), GpuCosts(), MOST_ITERATIONS)
    return join_epilogues(fused, lambda matmul: _blocking(matmul, gpu).splits == 1)


def schedule(fused: Fused, gpu: Gpu, joins: bool) -> Plan:
    escaping = fused.escaping()
    actions: list[Action] = []
    for part in fused.parts:
        if isinstance(part, Region):
            actions += _launches(part, escaping, gpu)
        elif part.is_tiled:
            [body], [region] = part.bodies, part.bodies[0].parts
            assert isinstance(region, Region)
            launch, _ = _tiles(region, body.escaping())
            actions.append(as_recurrence(part, launch._replace(statements=(*region.statements,))))
        else:
            bodies = [schedule(body, gpu, joins) for body in part.bodies]
            actions.append(make_control_op(part.statement, bodies))
    copied = {*_copied_updates(fused)}
    plan = make_plan(fused, actions, copied)
    if not joins:
        return plan
    if plan.commits:
        fused, copies = with_commits(fused, plan.commits)
        actions += [launch for copy in copies for launch in _launches(copy, {*fused.updates}, gpu)]
        plan = make_plan(fused, actions, copied)
    return make_plan(fused, join_launches(plan), copied)


def _copied_updates(fused: Fused) -> Iterator[Buffer]:
    """A body's kernels are not guarded, and a matmul's other blocks may still be reading."""
    for part in fused.parts:
        first = part.stages[0][0]
        matrices = {buffer for buffer, _ in first.reads} if first.is_matmul else set()
        for buffer in (b.storage for stage in part.stages for s in stage for b, _ in s.writes):
            if first.is_control or fused.updates.get(buffer) in matrices:
                yield buffer


def _launches(region: Region, escaping: set[Buffer], gpu: Gpu) -> Iterator[Launch | Exchange]:
    first = region.stages[0][0]
    if isinstance(first.op, Collective):
        yield Exchange(first.node, first.reads[0].buffer, first.write.buffer)
        return
    if not first.has_loop_body and not first.is_matmul:
        yield from (launch._replace(statements=(first,)) for launch in routine_launches(first))
        return
    launch, combiners = (
        _matmul(region, escaping, gpu) if first.is_matmul else _tiles(region, escaping)
    )
    stages = region.stages
    if not first.is_matmul and len(stages) > 1 and is_better_in_parts(launch, len(stages)):
        passed_on = escaping.union(kept_between_stages(region, escaping))
        for stage in stages:
            yield from _launches(replace(region, stages=[stage]), passed_on, gpu)
        return
    yield from spread(launch._replace(statements=(*region.statements,)))
    for totalling in form_regions([combiners], GpuCosts()):
        assert isinstance(totalling, Region)
        yield from _launches(totalling, {statement.write.buffer for statement in combiners}, gpu)


def _tiles(region: Region, escaping: set[Buffer]) -> tuple[Launch, list[Statement]]:
    """Values that pass between stages stay in shared memory, but for the largest if need be."""
    kept = kept_between_stages(region, escaping)
    spilled = {
        buffer for stage in region.stages for s in stage for buffer, _ in s.writes
    } & escaping
    scheduler = costs.scheduler(region)
    for largest in sorted(kept, key=lambda buffer: -most(buffer.nbytes)):
        lowered = lower_region(region, spilled, scheduler, direct_schedule)
        if shared_arena(lowered[0].kernel).nbytes <= costs.LOCAL_BYTES:
            return lowered
        spilled.add(largest)
    return lower_region(region, spilled, scheduler, direct_schedule)


def _whole(region: Region, escaping: Container[Buffer]) -> tuple[Launch, Contraction]:
    launch, _ = lower_region(region, escaping, lambda *_: Schedule(1), direct_schedule)
    matmul = launch.kernel.stages[0]
    assert isinstance(matmul, Matmul)
    return launch, Contraction.of(
        matmul, sizes_in(launch._replace(statements=(*region.statements,)))
    )


def _blocking(statement: Statement, gpu: Gpu) -> Blocking:
    _, contraction = _whole(untiled_region([[statement]]), ())
    instruction = instruction_for(statement.node, gpu)
    return contraction.best_blocking(instruction.depth if instruction else 0)


def _matmul(region: Region, escaping: set[Buffer], gpu: Gpu) -> tuple[Launch, list[Statement]]:
    statement = region.stages[0][0]
    launch, contraction = _whole(region, escaping)
    blocking, combiners = _blocking(statement, gpu), []
    matmul, blocks = contraction.matmul, contraction.blocks(blocking)
    if blocking.splits > 1:
        out, at = matmul.out.first
        partials = Buffer((blocking.splits, out.size), out.dtype)
        matmul = replace(matmul, out=matmul.out._replace(first=Element(partials, at)))
        combiners.append(combiner(statement, partials))
    stages = replace(matmul, blocking=blocking), *launch.kernel.stages[1:]
    kernel = replace(launch.kernel, extent=Index.of(blocks), stages=stages)
    return launch._replace(kernel=kernel, extent=blocks), combiners


def emit(plan: Plan, gpu: Gpu) -> list[driver.Kernel]:
    """A kernel for each grid. The host never waits to see a fault, so overwrites check for it."""
    can_fail = any(launch.faults for launch in plan.launches)
    kernels, phases = [], dict[RoutinePhase, driver.Kernel]()  # a routine may repeat one many times
    for grid in concurrent(plan.launches):
        first, is_guarded = grid[0].kernel.stages[0], can_fail and plan.writes_parameter(grid[0])
        if not isinstance(first, RoutinePhase):
            kernels.append(gpu_kernel(grid, gpu, is_guarded))
            continue
        if first not in phases:
            phases[first] = gpu_kernel(grid, gpu, is_guarded)
        kernels.append(phases[first])
    return kernels

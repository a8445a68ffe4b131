"""The CPU back end's share of the pipeline: from regions to a plan, and on to object code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symgrad.compiler.cpu.costs import CpuCosts
from symgrad.compiler.cpu.entry import entry_module
from symgrad.compiler.cpu.gemm import Gemm
from symgrad.compiler.cpu.kernels import kernel_module
from symgrad.compiler.cpu.products import with_packing
from symgrad.compiler.loops import Product
from symgrad.compiler.lowering import lower_region
from symgrad.compiler.plan import Launch, Plan, make_plan
from symgrad.passes.fusion.fuse import Fused
from symgrad.passes.fusion.regions import Region, form_regions
from symgrad.passes.fusion.statements import Buffer
from symgrad.runtime import cache
from symgrad.runtime.native import Machine


def schedule(fused: Fused, machine: Machine) -> Plan:
    results = {*fused.outputs, *fused.updates}
    return make_plan(fused, list(_launches(fused.regions, results, CpuCosts(machine))))


def _launches(regions: Sequence[Region], results: set[Buffer], costs: CpuCosts) -> Iterator[Launch]:
    homes: dict[Buffer, Region] = {}
    escaping = set(results)
    for region in regions:
        for statement in region.statements:
            touched = (access.buffer for access in statement.accesses)
            escaping.update(b for b in touched if homes.setdefault(b, region) is not region)
    for region in regions:
        launch, combiners = lower_region(region, escaping, costs.schedule)
        yield from with_packing(launch, costs.machine)
        if combiners:
            totals = {statement.write.buffer for statement in combiners}
            yield from _launches(form_regions(combiners, costs), totals, costs)


class Unit(NamedTuple):
    """A module of LLVM IR, compiled on its own so that programs can share it."""

    source: str
    is_library: bool = False


def emit(plan: Plan, machine: Machine) -> list[Unit]:
    """The entry point, each distinct kernel, and the matrix routines that they call."""
    kernels: dict[str, Unit] = {}
    symbols = []
    for launch in plan.launches:
        source = str(kernel_module(launch.kernel, "kernel", machine))
        symbols.append(f"kernel_{cache.digest(source)[:20]}")
        kernels[symbols[-1]] = Unit(source.replace("@kernel(", f"@{symbols[-1]}(", 1))
    stages = (stage for launch in plan.launches for stage in launch.kernel.stages)
    dtypes = dict.fromkeys(s.out.first.buffer.dtype for s in stages if isinstance(s, Product))
    libraries = [Unit(str(Gemm(dtype, machine).library()), is_library=True) for dtype in dtypes]
    return [Unit(str(entry_module(plan, symbols))), *kernels.values(), *libraries]

"""Maps the iterations of a loop nest to the threads of a block."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from symgrad.compiler.cuda.block import Block, power_of_two_from
from symgrad.compiler.cuda.iteration import is_one_access
from symgrad.compiler.cuda.lengths import SizeOf
from symgrad.compiler.kernel.loops import Axis, Carry, Nest, Store, varying_along
from symgrad.compiler.llvm.values import SCALAR
from symgrad.ir.sizes import surely_at_most, typical
from symgrad.runtime.cuda.driver import VECTOR_BYTES, WARP

_SHORT_BODY = 16  # values; a longer body has registers for at most four lanes
_FEWEST_NEIGHBOURS = 8  # adjacent threads needed for a read to use whole cache lines


class Arrangement(NamedTuple):
    """Threads form teams, and a team takes one point of the `kept` axes at a time.

    Its members divide the `reduced` axes among them. In a scatter each member walks all of those in
    order, and applies only the updates whose target positions it owns.
    """

    in_step: Sequence[Axis]
    """The axes that the block walks in lockstep, with a barrier after each iteration."""
    kept: Sequence[Axis]
    reduced: Sequence[Axis]
    vector: Axis | None
    lanes: int
    team: int = 1
    members_are_neighbours: bool = False
    """Whether adjacent threads are in the same team, rather than in successive teams."""

    def step(self, axis: Axis) -> int:
        return self.lanes if axis == self.vector else 1

    def steps(self, axis: Axis) -> int:
        return axis.length // self.step(axis)

    def count(self, axes: Sequence[Axis]) -> int:
        """The iterations along these axes in a whole tile. It may be a `Size`."""
        return math.prod(map(self.steps, axes))

    def typical(self, axes: Sequence[Axis]) -> int:
        return typical(self.count(axes))


def arrange(nest: Nest, block: Block) -> Arrangement:
    kept = independent_axes(nest, block.size_of)
    axes = _ordered(nest)
    reduced = [axis for axis in axes if axis not in kept]
    if _scatters(nest):
        return _scattering(nest, kept, reduced, block)
    if any(isinstance(value, Carry) for value in nest.body):
        return Arrangement((), kept, reduced, *_vector(nest, kept, block))
    plain = Arrangement((), kept, reduced, *_vector(nest, axes, block))
    members = power_of_two_from(plain.typical(reduced))
    teams = power_of_two_from(-(-plain.typical(kept) // block.per_task))
    if reduced and axes[-1].is_reduction:
        team = min(members, max(block.threads // teams, WARP))
        return plain._replace(team=team, members_are_neighbours=True)
    teams = max(teams, min(power_of_two_from(plain.typical(kept)), _FEWEST_NEIGHBOURS))
    return plain._replace(team=min(members, max(block.threads // teams, 1)))


def independent_axes(nest: Nest, size_of: SizeOf) -> list[Axis]:
    """The parallel axes: those along which no two iterations write the same element."""
    axes, scatters = _ordered(nest), _scatters(nest)
    if not scatters:
        return [axis for axis in axes if not axis.is_reduction]
    apart: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: -axis.typical):
        if all(_never_collide([*apart, axis], store, size_of) for store in scatters):
            apart.append(axis)
    return [axis for axis in axes if axis in apart]


def walked_in_step(nest: Nest, size_of: SizeOf) -> list[Axis]:
    """A scatter's non-parallel axes, if they can take a thread to another thread's element."""
    kept = independent_axes(nest, size_of)
    others = [axis for axis in _ordered(nest) if axis not in kept]
    moves = any(axis.name in store.target.at for axis in others for store in _scatters(nest))
    return others if moves else []


def _scatters(nest: Nest) -> list[Store]:
    return [store for store in nest.stores if store.is_scatter]


def _ordered(nest: Nest) -> list[Axis]:
    """The axes sorted for coalescing: the last has the most unit-stride accesses."""
    return sorted(nest.axes, key=lambda axis: _unit_strides(nest, axis))


def _unit_strides(nest: Nest, axis: Axis) -> int:
    if axis.typical == 1:
        return -1
    return sum(at.stride(axis.name).constant in (1, -1) for _, at in nest.elements)


def _vector(nest: Nest, axes: Sequence[Axis], block: Block) -> tuple[Axis | None, int]:
    """The axis to vectorise and its lanes: the last, if they divide it and save accesses."""
    for axis in axes[-1:]:
        moved = [element.buffer for element in nest.elements if axis.name in element.at]
        widths = [value.dtype.itemsize for value in (*moved, *(r.value for r in nest.reductions))]
        lanes = VECTOR_BYTES // max(2 if len(nest.body) <= _SHORT_BODY else 4, *widths, 1)
        if block.multiple(axis.extent) % lanes == 0 and any(
            is_one_access(element, axis, lanes, block) for element in nest.elements
        ):
            return axis, lanes
    return None, SCALAR


def _scattering(
    nest: Nest, kept: Sequence[Axis], others: Sequence[Axis], block: Block
) -> Arrangement:
    """Maps a scatter so that no two threads race on an element, and update order is fixed."""
    vector, lanes = _vector(nest, kept, block)
    if walked_in_step(nest, block.size_of):
        return Arrangement(others, kept, (), vector, lanes)
    alone = Arrangement((), kept, others, vector, lanes)
    shift = _scatters(nest)[0].shift
    if not shift or len(nest.stores) > 1 or shift.position in varying_along(nest, vector):
        return alone
    spare = max(block.threads // power_of_two_from(alone.typical(kept)), 1)
    useful = power_of_two_from(min(typical(shift.length), alone.typical(others)))
    return alone._replace(team=min(spare, useful))


def _never_collide(axes: Sequence[Axis], store: Store, size_of: SizeOf) -> bool:
    """Whether distinct points of `axes` provably store to distinct addresses."""
    walks = [(abs(size_of(store.target.at.stride(a.name))), size_of(a.extent)) for a in axes]
    reach = 0
    for stride, length in sorted(walks, key=lambda walk: typical(walk[0])):
        if length != 1 and not surely_at_most(reach + 1, stride):
            return False
        reach += stride * (length - 1)
    return True

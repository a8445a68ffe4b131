"""What a kernel's extents and strides are known to be, whether they are numbers or symbolic."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TypeAlias

from symgrad.compiler.kernel.loops import COUNT
from symgrad.compiler.plan.actions import Launch
from symgrad.ir.dims import Index
from symgrad.ir.sizes import env_of, least

SizeOf: TypeAlias = Callable[[Index], int]
"""Turns an index without loop counters into a number or a `Size`, for the longest tile."""


def sizes_in(launch: Launch) -> SizeOf:
    layouts = (layout for statement in launch.statements for _, layout in statement.accesses)
    sizes = (
        (*shape, *strides, offset, *itertools.chain(*bounds))
        for shape, strides, offset, bounds in layouts
    )
    env = env_of(*itertools.chain(*sizes))
    longest_tile = Index.of(least(launch.kernel.schedule.tile, launch.extent))
    size: SizeOf = int if env is None else env.size
    return lambda index: size(index.substituted(COUNT, longest_tile))


def known_factor(*sizes: int) -> int:
    """The greatest number that provably divides them all. Every number divides 0."""
    return math.gcd(*(factor for size in sizes for _, factor in Index.of(size).terms))

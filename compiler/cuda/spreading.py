"""Keeps a GPU busy when a region has a few large tiles, as those over windows of images do.

Blocks cannot wait for one another, so whatever needed a barrier becomes a launch of its own. Many
blocks can then share the one loop nest that is left.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from symgrad.compiler.cuda.arrangement import independent_axes, walked_in_step
from symgrad.compiler.cuda.lengths import sizes_in
from symgrad.compiler.kernel.loops import Nest
from symgrad.compiler.plan.actions import Launch
from symgrad.ir.sizes import typical

_BUSY = 256  # blocks: with this many, every multiprocessor has work
_FULL = 1024  # and with this many, enough threads to hide the time that loads take
_SHARE = 4096  # iterations; fewer are not worth another block
_LAUNCH = 32768  # iterations that a block makes in about the time that two launches take


def _iterations(launch: Launch) -> int:
    """The iteration count of one task, at the typical lengths."""
    nests = (stage for stage in launch.kernel.stages if isinstance(stage, Nest))
    tile = sum(math.prod(axis.typical for axis in nest.axes) for nest in nests)
    return tile * launch.kernel.schedule.tiles_per_task


def is_better_in_parts(launch: Launch, parts: int) -> bool:
    return typical(launch.tasks) < _BUSY and _iterations(launch) >= parts * _LAUNCH


def spread(launch: Launch) -> Iterator[Launch]:
    """Launches that together do the same, with several blocks to a task where that pays."""
    kernel, nest = launch.kernel, launch.kernel.stages[0]
    size_of = sizes_in(launch)
    if len(kernel.stages) > 1 or not isinstance(nest, Nest) or launch.tasks == 0:
        yield launch
    elif not (in_step := walked_in_step(nest, size_of)):
        positions = math.prod(axis.typical for axis in independent_axes(nest, size_of))
        blocks = min(_FULL // typical(launch.tasks), _iterations(launch) // _SHARE, positions)
        yield launch._replace(blocks_per_task=max(blocks, 1))
    elif all(axis.extent.constant for axis in in_step) and is_better_in_parts(
        launch, math.prod(axis.typical for axis in in_step)
    ):
        rest = replace(nest, axes=(*(axis for axis in nest.axes if axis not in in_step),))
        names = (*kernel.sizes, *(axis.name for axis in in_step))
        one_step = replace(kernel, stages=(rest,), sizes=names)
        for position in itertools.product(*(range(axis.typical) for axis in in_step)):
            yield from spread(launch._replace(kernel=one_step, sizes=(*launch.sizes, *position)))
    else:
        yield launch

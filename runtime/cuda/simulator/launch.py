"""One launch: the memory that the monitor needs to run a grid and to watch its buffers."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from symgrad.ir.dtypes import Array, DType
from symgrad.runtime import native
from symgrad.runtime.buffers import address_of, aligned_empty
from symgrad.runtime.cuda.simulator.linking import LinkedKernel, monitor
from symgrad.runtime.cuda.simulator.reports import Problem, Region, Scene
from symgrad.runtime.locks import ForkSafeLock

_CELL_WORDS = 3
_REPORT_WORDS = 7

_monitor_lock = ForkSafeLock()  # its state is global


@native.once
def _run_grid() -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 12)(monitor().address("run"))


def _overlapping(regions: Sequence[Region]) -> Iterator[list[Region]]:
    """Groups the regions that share bytes, as an update in place does with the old value."""
    group: list[Region] = []
    end = 0
    for region in sorted(regions, key=lambda region: region.address):
        if group and region.address >= end:
            yield group
            group = []
        group.append(region)
        end = max(end, region.address + region.nbytes)
    if group:
        yield group


class _Shadow:
    """Shadow memory for race detection: cells that record the accesses to each part of a buffer."""

    def __init__(self) -> None:
        self._cells: list[Array] = []
        self._places: dict[Region, tuple[int, int]] = {}

    def watch(self, regions: Sequence[Region], grain: int) -> None:
        for group in _overlapping(regions):
            if not any(region.is_written for region in group):
                continue
            # A buffer that starts off the grain would straddle cells.
            shift = math.gcd(grain, *(region.address for region in group)).bit_length() - 1
            first = group[0].address >> shift
            last = max(region.address + region.nbytes for region in group) >> shift
            cells = np.zeros((last - first + 1, _CELL_WORDS), np.int64)
            self._cells.append(cells)
            for region in group:
                row = (region.address >> shift) - first
                self._places[region] = address_of(cells) + row * cells.strides[0], shift

    def record(self, region: Region) -> tuple[int, ...]:
        """A `%Region` of monitor.ll."""
        return region.address, region.nbytes, region.is_written, *self._places.get(region, (0, 0))


def launch(
    code: LinkedKernel,
    blocks: int,
    status: Region,
    ticket: int,
    buffers: Sequence[Region],
    sizes: Sequence[int],
    descending: bool,
) -> None:
    """Runs a grid to its end, or raises at its first problem."""
    kernel, thread = code.kernel, code.thread
    shared_memory = aligned_empty((thread.shared_bytes,), DType.uint8)
    shared = Region("shared memory", address_of(shared_memory), thread.shared_bytes, True)
    regions = [shared, status, *buffers]
    shadow = _Shadow()
    shadow.watch([shared], thread.shared_grain)
    shadow.watch(buffers, thread.buffer_grain)
    records = np.array([shadow.record(region) for region in regions], np.int64)

    values = [shared.address, status.address, ticket, *(b.address for b in buffers), *sizes]
    arguments = np.array([int(value) % 2**64 for value in values], np.uint64)
    frames = aligned_empty((kernel.threads, code.frame_bytes), DType.uint8)
    first_epochs = np.zeros(blocks, np.int64)
    report = np.zeros(_REPORT_WORDS, np.int64)
    run_grid = _run_grid()
    with _monitor_lock:
        run_grid(
            code.start,
            code.resume,
            address_of(arguments),
            address_of(records),
            len(records),
            address_of(frames),
            code.frame_bytes,
            blocks,
            kernel.threads,
            descending,
            address_of(first_epochs),
            address_of(report),
        )
    # Comparing a NumPy scalar would probe the enum, and could swallow a Ctrl-C.
    if int(report[0]) != Problem.none:
        order = range(blocks)[:: -1 if descending else 1]
        scene = Scene(kernel, regions, order, first_epochs[first_epochs > 0].tolist())
        raise scene.error(*report.tolist())

"""Decides which matmul operands the CPU packs, and where: per tile, per launch or per weight."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from symgrad.compiler.cpu.gemm import JOINED_DEPTH, Gemm
from symgrad.compiler.kernel.loops import (
    COUNT,
    START,
    Axis,
    Element,
    Joined,
    Kernel,
    Matmul,
    Operand,
    Pack,
    Runs,
    Schedule,
)
from symgrad.compiler.plan.actions import ControlOp, Launch
from symgrad.compiler.schedule.prepacking import is_modest
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.sizes import ceil_div, is_symbolic, typical, typicals
from symgrad.runtime.native import Machine

_PACKED_PER_TASK = 16384  # elements
_MANY_CALLS = 1 << 10

Side = Literal["left", "right"]


@dataclass(frozen=True)
class Reuse:
    """The buffers that a plan's launches read repeatedly, and so are worth packing once."""

    runs: Mapping[Buffer, int] = field(default_factory=dict)
    """For each loop-invariant buffer, the trip count of its loop."""
    fixed: Container[Buffer] = ()
    """The buffers that no call changes."""
    copies: dict[Hashable, Buffer] = field(default_factory=dict)
    """The packed copies of `fixed` buffers that exist so far."""


def with_packing(launch: Launch, machine: Machine, reuse: Reuse) -> list[Launch]:
    """Adds operand packing to a launch's matmuls, where it pays.

    An operand that all tiles share is packed by an earlier launch, and any other inside each tile.
    Returns those earlier launches, followed by the updated one.
    """
    packer = _Packer(launch, machine, reuse)
    stages = [
        packer.pack(stage) if isinstance(stage, Matmul) else stage for stage in launch.kernel.stages
    ]
    kernel = replace(launch.kernel, stages=(*stages,), local=frozenset(packer.local))
    return [*packer.ahead, launch._replace(kernel=kernel)]


class PackedBefore(NamedTuple):
    launches: list[Launch]
    factors: dict[Buffer, Buffer]
    """Maps each packed operand that the body reads to the buffer that `launches` fill."""
    rest: list[Launch | ControlOp]


def packed_before(
    actions: Sequence[Launch | ControlOp], fixed: Mapping[Buffer, Buffer]
) -> PackedBefore:
    """Hoists the packing of loop-invariant buffers out of a body's actions, merging duplicates.

    `fixed` maps each such buffer to its counterpart outside the body, which the hoisted pack reads.
    """
    found = PackedBefore([], {}, [])
    copies: dict[Hashable, Buffer] = {}
    for action in actions:
        match action:
            case Launch(Kernel(stages=[Pack() as pack])) if pack.source.first.buffer in fixed:
                buffer, at = pack.source.first
                pack = replace(pack, source=pack.source._replace(first=Element(fixed[buffer], at)))
                key = _pack_key(pack), action.extent
                if key not in copies:
                    copies[key] = pack.target.buffer
                    kernel = replace(action.kernel, stages=(pack,))
                    found.launches.append(action._replace(kernel=kernel))
                found.factors[pack.target.buffer] = copies[key]
            case _:
                found.rest.append(action)
    return found


class _Packer:
    def __init__(self, launch: Launch, machine: Machine, reuse: Reuse) -> None:
        kernel = launch.kernel
        self._machine, self._reuse = machine, reuse
        self._extent, self._tile = launch.extent, kernel.schedule.tile
        self._tiles = ceil_div(self._extent, self._tile)
        self._repeated = {x.node for x in launch.statements if x.is_repeated}
        self.local = set(kernel.local)
        self.ahead: list[Launch] = []
        self._shared: dict[Hashable, Element] = {}

    def pack(self, matmul: Matmul) -> Matmul:
        gemm = Gemm(matmul.dtype, self._machine)
        matmul = _with_runs_joined(matmul, gemm)
        rows, columns, depth = matmul.rows, matmul.columns, matmul.depth
        m, n, k = rows.typical, columns.typical, depth.typical
        left, right = matmul.left, matmul.right
        assert left.strides and right.strides
        left_strides, right_strides = typicals(left.strides), typicals(right.strides)
        packs: list[Pack] = []
        may_pack_left = matmul.runs is None
        must_pack_left = _must_pack_left(matmul, gemm)

        def packs_left(readers: int) -> bool:
            pays = may_pack_left and gemm.should_pack_left(m, n * readers, k, *left_strides)
            return must_pack_left or pays

        if packs_left(_MANY_CALLS):
            left = self._prepacked("left", matmul, gemm) or left
        if gemm.should_pack_right(m * _MANY_CALLS, n, k, *right_strides):
            right = self._prepacked("right", matmul, gemm) or right
        readers = self._readers(left)
        if left.strides and packs_left(readers):
            size = gemm.packed_left_size(rows.length, depth.length)
            pack = _pack("left", rows, depth, left, size, gemm)
            left = self._place(pack, rows, depth, readers > 1, gemm, packs)
        readers = self._readers(right)
        if right.strides and gemm.should_pack_right(m * readers, n, k, *right_strides):
            size = gemm.packed_right_size(depth.length, columns.length)
            pack = _pack("right", depth, columns, right, size, gemm)
            right = self._place(pack, columns, depth, readers > 1, gemm, packs)
        if left.strides and right.strides and matmul.node not in self._repeated:
            return _with_depths_joined(matmul)
        return replace(matmul, left=left, right=right, packs=(*packs,))

    def _prepacked(self, side: Side, matmul: Matmul, gemm: Gemm) -> Operand | None:
        """Packs a fixed operand once for all tiles. Returns this tile's part, or None if unfit."""
        is_left = side == "left"
        operand, lines = (matmul.left, matmul.rows) if is_left else (matmul.right, matmul.columns)
        (buffer, at), panel = operand.first, gemm.rows if is_left else gemm.columns
        stack = [axis for axis in matmul.batch if axis.name in at]
        sizes = [operand.strides, *(axis.length for axis in (lines, matmul.depth, *stack))]
        if buffer not in self._reuse.fixed or at.is_symbolic or is_symbolic(sizes):
            return None
        splits_panels = matmul.depth.is_tiled or (lines.is_tiled and self._tile % panel != 0)
        if splits_panels and self._tiles != 1:
            return None

        def start(axis: Axis) -> Index:
            return Index.of(START if axis.is_tiled and self._tiles != 1 else 0)

        def whole(axis: Axis) -> Axis:
            length = self._extent if axis.is_tiled else axis.typical
            return Axis(axis.name, Index.of(length), length)

        depth = whole(matmul.depth)
        size = -(-whole(lines).typical // panel) * panel * gemm.packed_depth(depth.typical)
        written, read = Index(), start(lines) * gemm.packed_depth(depth.typical)
        for axis in reversed(stack):
            written += Index.of(axis.name) * size
            read += (Index.of(axis.name) + start(axis)) * size
            size *= whole(axis).typical
        target = Buffer((size,), buffer.dtype)
        if not is_modest(target.nbytes, buffer.nbytes):
            return None
        rows, columns = (whole(lines), depth) if is_left else (depth, whole(lines))
        source = operand._replace(first=Element(buffer, at.at_zero(START)))
        shape = rows.extent, columns.extent
        batch = tuple(map(whole, stack))
        pack = Pack(side, *shape, source, Element(target, written), gemm.dtype, batch)
        if self._reuse.copies.setdefault(_pack_key(pack), target) is target:
            self.ahead.append(_packing_launch(pack, whole(lines).length, depth.length, gemm))
        return Operand(Element(self._reuse.copies[_pack_key(pack)], read), None)

    def _readers(self, operand: Operand) -> int:
        """How many tiles read the very same matrix."""
        buffer, at = operand.first
        is_shared = at.is_uniform and buffer not in self.local
        return typical(self._tiles * self._reuse.runs.get(buffer, 1)) if is_shared else 1

    def _place(
        self, pack: Pack, lines: Axis, depth: Axis, shared: bool, gemm: Gemm, in_tile: list[Pack]
    ) -> Operand:
        if shared and pack.rows.is_uniform and pack.columns.is_uniform:
            if _pack_key(pack) not in self._shared:
                self._shared[_pack_key(pack)] = pack.target
                self.ahead.append(_packing_launch(pack, lines.length, depth.length, gemm))
            return Operand(self._shared[_pack_key(pack)], None)
        self.local.add(pack.target.buffer)
        in_tile.append(pack)
        return Operand(pack.target, None)


def _with_runs_joined(matmul: Matmul, gemm: Gemm) -> Matmul:
    """Merges a batch of short matmuls with the same right operand into one tall matmul.

    That fills the register tile, and reads the right operand only once.
    """
    rows, left, out = matmul.rows, matmul.left, matmul.out
    assert left.strides and out.strides
    length = rows.length
    if not rows.extent.is_uniform or left.strides[1] != 1 or _must_pack_left(matmul, gemm):
        return matmul
    for axis in matmul.batch:
        is_contiguous = out.first.at.stride(axis.name) == Index.of(length * out.strides[0])
        is_shared = axis.typical > 1 and axis.name not in matmul.right.first.at
        if is_contiguous and is_shared:
            stride = left.first.at.stride(axis.name)
            left, out = (x._replace(first=_at_zero(x.first, axis)) for x in (left, out))
            return replace(
                matmul,
                batch=tuple(other for other in matmul.batch if other is not axis),
                rows=Axis(rows.name, axis.extent * length, axis.length * length),
                left=left,
                out=out,
                runs=Runs(length, stride),
            )
    return matmul


def _with_depths_joined(matmul: Matmul) -> Matmul:
    """Merges shallow matmuls that add up, as over the lines of an image, into deeper ones.

    Their sums then stay in registers. That changes the rounding, and needs unpacked operands.
    """
    depth, right = matmul.depth.extent.constant, matmul.right
    assert right.strides
    if not depth or 2 * depth > JOINED_DEPTH:
        return matmul
    for axis in matmul.batch:
        is_contiguous = right.first.at.stride(axis.name) == Index.of(depth * right.strides[0])
        if axis.is_reduction and axis.typical > 1 and is_contiguous:
            return replace(matmul, joined=Joined(axis.name, JOINED_DEPTH // depth))
    return matmul


def _must_pack_left(matmul: Matmul, gemm: Gemm) -> bool:
    assert matmul.left.strides
    return gemm.must_pack_left(matmul.depth.extent.constant, matmul.left.strides[1])


def _at_zero(element: Element, axis: Axis) -> Element:
    return Element(element.buffer, element.at.at_zero(axis.name))


def _pack_key(pack: Pack) -> Hashable:
    return pack.side, pack.rows, pack.columns, pack.source, pack.dtype, pack.batch


def _pack(side: Side, rows: Axis, columns: Axis, source: Operand, size: int, gemm: Gemm) -> Pack:
    target = Element(Buffer((size,), source.first.buffer.dtype), Index())
    return Pack(side, rows.extent, columns.extent, source, target, gemm.dtype)


def _packing_launch(pack: Pack, extent: int, depth: int, gemm: Gemm) -> Launch:
    """A launch that runs `pack` in parallel, in tiles of whole panels."""
    assert pack.source.strides
    is_left = pack.side == "left"
    start, (buffer, at) = Index.of(START), pack.source.first
    first = Element(buffer, at + start * pack.source.strides[0 if is_left else 1])
    rows, columns = (Index.of(COUNT), Index.of(depth))[:: 1 if is_left else -1]
    target = Element(pack.target.buffer, pack.target.at + start * gemm.packed_depth(depth))
    source = pack.source._replace(first=first)
    tiled = replace(pack, rows=rows, columns=columns, source=source, target=target)
    panel = gemm.rows if is_left else gemm.columns
    schedule = Schedule(panel * ceil_div(_PACKED_PER_TASK, panel * typical(depth)))
    return Launch(Kernel(Index.of(extent), schedule, (tiled,)), extent)

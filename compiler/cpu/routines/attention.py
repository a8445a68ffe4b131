"""Attention with an online softmax, and its gradient, after FlashAttention (Dao and others, 2022).

Which task adds what, and in what order, follows from the shapes alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad.compiler.cpu.gemm import Matrix
from symgrad.compiler.cpu.routines.attention_operands import (
    Header,
    described,
    operands_of,
    sizes_of,
)
from symgrad.compiler.cpu.routines.attention_panels import Block, Panel, Tile, Variant
from symgrad.compiler.cpu.routines.base import ROUTINES, Lowered
from symgrad.compiler.cpu.routines.cached_products import multiply
from symgrad.compiler.cpu.routines.matrices import pieces, transposed
from symgrad.compiler.cpu.routines.runs import each_vector
from symgrad.compiler.cpu.routines.threads import parallel_for
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.maths.exponential import Reduction, exp_near_zero
from symgrad.compiler.llvm.maths.floats import at_least, at_most, format_of
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.fused_attention import STATISTICS, fused_attention, fused_attention_gradient
from symgrad.runtime.native import Machine

_MOST_LANES = 16
_FEWEST_ROWS = 16  # fewer take as long, since they wait for the keys to be read
_FEWEST_STRIPS = 4  # to share the packing of a block
_ENOUGH_TASKS = 16


def _weight(x: Reg) -> Reg:
    """`exp` of a shifted score. For speed, it flushes a subnormal result to 0."""
    bias = format_of(x).bias
    reduced = Reduction.of(at_most(at_least(x, -bias * math.log(2)), (bias + 1) * math.log(2)))
    return exp_near_zero(reduced) * reduced.scale()


def _folded(vector: Reg, step: Callable[[Reg, Reg], Reg]) -> Reg:
    while (half := vector.lanes // 2) > 1:
        vector = step(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return step(vector.lane(0), vector.lane(1))


def _shift(peak: Reg) -> Reg:
    return (abs(peak) < math.inf).select(peak, 0)


class _Forward(Panel):
    """Each row keeps its greatest score so far, and its sums of weights and of weighted values."""

    ROWS, STRIP, BLOCK = 480, 24, 256

    @classmethod
    def arrays(cls, features: Any, value_features: Any) -> dict[str, Any]:
        own = {"sums": value_features, "totals": cls.VECTORS * _MOST_LANES}
        numbers = dict.fromkeys(("peaks", "shifts", "decays"), cls.ROWS + _MOST_LANES)
        rows = {name: cls.ROWS * width for name, width in own.items()}
        return super().arrays(features, value_features) | rows | numbers

    @classmethod
    def panel_height(cls, header: Header) -> Reg:
        """Less than `ROWS` where that makes enough tasks."""
        strips = pieces(header.entries * header.rows, _ENOUGH_TASKS * cls.STRIP)
        return (strips.max(_FEWEST_STRIPS) * cls.STRIP).min(cls.ROWS)

    def run(self, first: Reg, height: Reg, out: Pointer) -> None:
        width = self.header.value_features
        with self.each_row(first, height) as place:
            self.load_row(*place)
        self.fill(self.scratch["sums"], height * width, 0)
        self.fill(self.scratch["totals"], height * self.span, 0)
        self.fill(self.scratch["peaks"], height, -math.inf)
        with self.each_block(height, 0, 1) as block, self.each_tile(height, block) as tile:
            self._weigh(tile)
            values, sums = Matrix(block.values, width, 1), self.rows_of("sums", tile.top, width)
            weights = self.tile_of("scores")
            multiply(self.gemm, tile.height, width, tile.width, weights, values, sums)
        with self.each_row(first, height) as (row, head, query):
            self._finish(row, out + (head * self.header.queries + query) * (width + STATISTICS))

    def _weigh(self, tile: Tile) -> None:
        """Turns scores into weights, and brings the earlier sums to the same scale.

        Each step goes over all the lines, so that their chains of latency overlap.
        """
        builder, lanes, span = self.builder, self.lanes, self.span
        shifts, decays = self.scratch["shifts"], self.scratch["decays"]
        with builder.loop(0, tile.height) as line:
            scores, read = self.tile_of("scores", line).start, self.scores(tile, line)
            peaks = builder.variable(builder.constant(-math.inf, self.dtype, span))
            with builder.loop(0, tile.width, span) as at:
                score, _ = read(at)
                (scores + at).store(score)
                peaks.set(score.max(peaks.get()))  # which skips a NaN: that shows in the weights
            (shifts + line).store(_folded(peaks.get(), Reg.max))
        with builder.loop(0, tile.height, lanes) as line:
            kept = self.scratch["peaks"] + (tile.top + line)
            old, is_live = kept.load(lanes), builder.first_lanes(tile.height - line, lanes)
            peak = is_live.select((shifts + line).load(lanes).max(old), old)
            kept.store(peak)
            (shifts + line).store(shift := _shift(peak))
            (decays + line).store(_weight((old - shift).min(0)))
        with builder.loop(0, tile.height) as line:
            scores, dropout = self.tile_of("scores", line).start, self.dropout(tile, line)
            shift, decay = (shifts + line).load(), (decays + line).load()
            totals = self.scratch["totals"] + (tile.top + line) * span
            total = builder.variable(totals.load(span) * decay)
            with builder.loop(0, tile.width, span, is_hot=True) as at:
                weight = _weight((scores + at).load(span) - shift)
                total.set(total.get() + weight)
                (scores + at).store(dropout(at)(weight))
            totals.store(total.get())
            width = self.header.value_features
            sums = self.scratch["sums"] + (tile.top + line) * width
            each_vector(width, lanes, lambda at, n: (sums + at).store((sums + at).load(n) * decay))

    def _finish(self, row: Reg, out: Pointer) -> None:
        width, peak = self.header.value_features, (self.scratch["peaks"] + row).load()
        total = _folded((self.scratch["totals"] + row * self.span).load(self.span), Reg.__add__)
        inverse = total.eq(0).select(0, 1 / total)
        sums = self.scratch["sums"] + row * width
        each_vector(
            width, self.lanes, lambda at, n: (out + at).store((sums + at).load(n) * inverse)
        )
        # Kept apart, since their log-sum-exp would round the total away beside a mask of -1e9.
        (out + width).store(_shift(peak))
        (out + width + 1).store(inverse)


class _Backward(Panel):
    """Recomputes each tile's weights from the statistics, and adds its share to each gradient."""

    ROWS, STRIP, BLOCK = 480, 36, 96

    @classmethod
    def arrays(cls, features: Any, value_features: Any) -> dict[str, Any]:
        shared = super().arrays(features, value_features)
        own = {"g": value_features, "dq": features, "shifts": 1, "inverses": 1, "means": 1}
        blocks = {"packed v": cls.padded_block() * value_features, "slopes": shared["scores"]}
        return shared | blocks | {name: cls.ROWS * width for name, width in own.items()}

    def factors(self) -> Mapping[str, Reg | int]:
        return {**super().factors(), "g": self.header.value_features, "inverses": 1, "means": 1}

    def run(self, entry: Reg, out: Pointer, part: Reg, parts: Reg, turn: Reg) -> None:
        """Takes one part of the panels against the part of the blocks that is its own this turn."""
        builder, header = self.builder, self.header
        features, width = header.features, header.value_features
        dq = out + entry * (header.rows * features + header.keys * (features + width))
        dk = dq + header.rows * features
        dv = dk + header.keys * features
        with (
            builder.when(turn.eq(0)),
            builder.loop(part * self.BLOCK, header.keys, parts * self.BLOCK) as first,
        ):
            count = (header.keys - first).min(self.BLOCK)
            self.fill(dk + first * features, count * features, 0)
            self.fill(dv + first * width, count * width, 0)
        with builder.loop(part * self.ROWS, header.rows, parts * self.ROWS) as first:
            height = (header.rows - first).min(self.ROWS)
            with self.each_row(first, height) as place:
                self.load_row(*place)
            self.fill(self.scratch["dq"], height * features, 0)
            with self.each_block(height, (part + turn) % parts, parts) as block:
                self.pack_transposed(block.values, block.width, width, "packed v")
                with self.each_tile(height, block) as tile:
                    self._add_tile(
                        tile, block, dk + block.first * features, dv + block.first * width
                    )
            with self.each_row(first, height) as (row, head, query):
                own = self.scratch["dq"] + row * features
                target = dq + (head * header.queries + query) * features

                def add(at: Reg, lanes: int) -> None:
                    earlier = turn.eq(0).select(0, (target + at).load(lanes))
                    (target + at).store(earlier + (own + at).load(lanes))

                each_vector(features, self.lanes, add)

    def load_row(self, row: Reg, head: Reg, query: Reg) -> None:
        """Also finds the weighted mean of the weights' gradients, which is `sum(g * result)`."""
        super().load_row(row, head, query)
        builder, width, forward = self.builder, self.header.value_features, self.operands["forward"]
        self.copy_row("g", row, head, query, width)
        g, stride = self.scratch["g"] + row * width, forward.column_stride
        result = forward.start + forward.offset_of(head, query)
        means = {
            n: builder.variable(builder.constant(0, self.dtype, n)) for n in (self.lanes, SCALAR)
        }

        def add(at: Reg, lanes: int) -> None:
            term = _chain((g + at).load(lanes), (result + at * stride).load(lanes))
            means[lanes].set(means[lanes].get() + term)

        each_vector(width, self.lanes, add, is_dense=stride.eq(1))
        mean = _folded(means[self.lanes].get(), Reg.__add__) + means[SCALAR].get()
        (self.scratch["means"] + row).store(mean)
        for at, name in enumerate(("shifts", "inverses")):
            (self.scratch[name] + row).store((result + (width + at) * stride).load())

    def _add_tile(self, tile: Tile, block: Block, dk: Pointer, dv: Pointer) -> None:
        features, width = self.header.features, self.header.value_features
        weights, slopes = self.tile_of("scores"), self.tile_of("slopes")
        q, dq = (self.rows_of(name, tile.top, features) for name in ("q", "dq"))
        g, rows, keys = self.rows_of("g", tile.top, width), tile.height, tile.width
        multiply(self.gemm, rows, keys, width, g, self.scratch["packed v"], slopes)
        self._differentiate(tile)
        multiply(self.gemm, keys, width, rows, transposed(weights), g, Matrix(dv, width, 1))
        multiply(self.gemm, keys, features, rows, transposed(slopes), q, Matrix(dk, features, 1))
        multiply(self.gemm, rows, features, keys, slopes, Matrix(block.keys, features, 1), dq)

    def _differentiate(self, tile: Tile) -> None:
        """Turns scores into weights, and the weights' gradients into those of the scores."""
        mask = self.operands.get("mask")
        has_flags = mask is not None and mask.start.dtype is DType.bool
        lowest = float(np.finfo(self.dtype.numpy).min)  # so that only a hidden score is -inf
        with self.builder.loop(0, tile.height) as line:
            weights, slopes = (self.tile_of(name, line).start for name in ("scores", "slopes"))
            shift, inverse, mean = (
                (self.scratch[name] + (tile.top + line)).load()
                for name in ("shifts", "inverses", "means")
            )
            read, dropout = self.scores(tile, line, lowest), self.dropout(tile, line)
            with self.builder.loop(0, tile.width, self.span, is_hot=True) as at:
                (score, is_near), dropped = read(at), dropout(at)
                weight = _weight(score - shift) * inverse
                slope = _chain(dropped((slopes + at).load(self.span)) - mean, weight)
                is_selected = score.ne(-math.inf) if has_flags else is_near
                (slopes + at).store(is_selected.select(slope * self.scale, 0))
                (weights + at).store(dropped(weight))


def _chain(g: Reg, slope: Reg) -> Reg:
    return g.eq(0).select(0, g * slope)


@dataclass(frozen=True)
class Attender:
    variant: Variant

    @property
    def symbol(self) -> str:
        operands = (f"{role}_{dtype}" for role, dtype in self.variant.operands)
        return "_".join([self.variant.name, *operands, *["strict"] * self.variant.is_strict])

    @property
    def is_forward(self) -> bool:
        return self.variant.name == fused_attention.name

    def library(self) -> Module:
        module = Module(self.variant.machine.converts_float16)
        builder = module.function(self.symbol)
        words = builder.pointer_parameter("words", DType.int64)
        out = builder.pointer_parameter("out", self.variant.dtypes["q"])
        scratch, status = map(builder.pointer_parameter, ("scratch", "status"))
        header, work = Header.read(words), self._work(words)
        if self.is_forward:
            tasks = header.entries * pieces(header.rows, _Forward.panel_height(header))
            parallel_for("panel", status, scratch, tasks, work, [words, out], self._forward)
            return module
        # With few entries, tasks share one. They take turns, so that no two add to one element.
        most = pieces(header.rows, _Backward.ROWS).min(pieces(header.keys, _Backward.BLOCK))
        parts = (builder.constant(_ENOUGH_TASKS) // header.entries).max(1).min(most)
        with builder.loop(0, parts) as turn:
            tasks, captured = header.entries * parts, (words, out, parts, turn)
            parallel_for("part", status, scratch, tasks, 2 * work, captured, self._backward)
        return module

    def _work(self, words: Pointer) -> Reg:
        """Multiply-adds, for the keys that are there."""
        builder, header = words.builder, Header.read(words)
        keys = builder.variable(builder.constant(0))
        with builder.loop(0, header.entries) as entry:
            (length,) = operands_of(words, entry, {"length": DType.int32}).values()
            keys.set(keys.get() + length.start.load().to(DType.int64))
        return (
            keys.get() * header.rows.max(_FEWEST_ROWS) * (header.features + header.value_features)
        )

    def _forward(self, task: Reg, scratch: Pointer, words: Pointer, out: Pointer) -> None:
        header = Header.read(words)
        height = _Forward.panel_height(header)
        panels = pieces(header.rows, height)
        entry, panel = task // panels, panels - 1 - task % panels  # the longest first
        out += entry * header.rows * (header.value_features + STATISTICS)
        first = panel * height
        _Forward(self.variant, words, entry, scratch).run(
            first, (header.rows - first).min(height), out
        )

    def _backward(
        self, task: Reg, scratch: Pointer, words: Pointer, out: Pointer, parts: Reg, turn: Reg
    ) -> None:
        entry = task // parts
        _Backward(self.variant, words, entry, scratch).run(entry, out, task % parts, parts, turn)


def _lower(node: Node, machine: Machine) -> Lowered:
    dtypes = {role: x.dtype for role, x in zip(node.roles, node.inputs, strict=True)}
    operands = tuple(pair for pair in dtypes.items() if pair[0] not in ("offset", "length"))
    is_strict = "mask" in dtypes or "length" in dtypes
    attender, sizes = Attender(Variant(node.op.name, operands, is_strict, machine)), sizes_of(node)

    def emit(
        operands: Sequence[Pointer], out: Pointer, workspace: Pointer, status: Pointer, *sizes: Reg
    ) -> None:
        out.builder.call(attender.symbol, described(node, operands, sizes), out, workspace, status)

    features = (node.inputs[node.roles.index(role)].shape[-1] for role in "qv")
    nbytes = (_Forward if attender.is_forward else _Backward).scratch_bytes(dtypes["q"], *features)
    return Lowered(emit, [attender, attender.variant.gemm], nbytes, sizes, is_parallel=True)


ROUTINES[fused_attention] = ROUTINES[fused_attention_gradient] = _lower

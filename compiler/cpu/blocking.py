"""Chooses the register block and the loop order of a nest that only sums products.

Those are matrix-vector and few-row products, and depthwise convolutions. One operand, the *stream*,
is read once from memory, and the other stays in cache.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from symgrad.compiler.cpu.vectorise import strays, vectorise
from symgrad.compiler.kernel.loops import Apply, Axis, Load, Nest, Number, Scalar, varying_along
from symgrad.ir.dims import Index
from symgrad.ir.ops.arithmetic import add, multiply
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.windows import product_term
from symgrad.runtime.native import Machine

_MOST_ROWS, _MOST_COLUMNS, _MOST_VECTORS = 6, 4, 8
_FEWEST_CHUNK = 8  # rows that are read side by side; more might not fit one set of the cache
_CHUNK_BYTES = 16 << 10
_CACHED_BYTES = 32 << 10
_LEAD_BYTES = 768
_SHORT_SUM = 64  # terms, such as the taps of a window


class Scaled(NamedTuple):
    """An operand that is whole numbers times a scale, which is the same throughout each sum."""

    steps: Scalar
    scale: Scalar


class Blocking(NamedTuple):
    vector: Axis
    lanes: int
    """Those of several registers."""
    jammed: dict[Axis, int]
    """Unroll-and-jam: how many positions along these kept axes one iteration covers."""
    chunk: int | None
    """If set, the kept loops go inside the sum, and registers add up so many rows at a time."""
    stream: Load
    lead: Index | None
    """How far ahead of its loads the stream is prefetched."""
    scaled: dict[Scalar, Scaled]


def blocking_of(nest: Nest, machine: Machine) -> Blocking | None:
    """None for any other nest, and for one whose vectors would have to be gathered."""
    if not _sums_products(nest) or (vector := vectorise(nest, machine).axis) is None:
        return None
    stream = max((x for x in nest.body if isinstance(x, Load)), key=lambda x: _reach(x, nest))
    if any(strays(at, vector) for _, at in nest.elements) or vector.name not in stream.source.at:
        return None
    # Three quarters of the registers hold totals, and the rest hold operands.
    room = max(machine.vector_registers * 3 // 4 // len(nest.reductions), 1)
    jammed = _jammed(nest, vector, stream, room)
    vectors = min(room // math.prod(jammed.values()), _MOST_VECTORS)
    lanes = machine.vector_bits // max(x.value.dtype.bits for x in nest.reductions)
    lanes <<= vectors.bit_length() - 1
    if vector.is_reduction:  # each further vector of totals must be added up in the end
        lanes = min(lanes, 1 << max(vector.typical.bit_length() - 2, 3))
    chunk = _chunk(nest, vector, stream)
    lead = _lead(nest, vector, stream, chunk)
    return Blocking(vector, lanes, jammed, chunk, stream, lead, _scaled(nest))


def terms_of(nest: Nest) -> list[Apply]:
    summed = (x.value for x in nest.reductions if x.step is add)
    return [x for x in summed if isinstance(x, Apply) and x.op is product_term]


def _sums_products(nest: Nest) -> bool:
    return (
        0 < len(terms_of(nest)) == len(nest.reductions)
        and not nest.stores
        and any(isinstance(x, Load) for x in nest.body)
        and all(
            isinstance(x, Number)
            or (isinstance(x, Load) and not x.shift and not x.guard)
            or (isinstance(x, Apply) and x.fault is None)
            for x in nest.body
        )
    )


def _scaled(nest: Nest) -> dict[Scalar, Scaled]:
    varying = {x for axis in nest.axes if axis.is_reduction for x in varying_along(nest, axis)}
    found: dict[Scalar, Scaled] = {}
    for operand in (x for term in terms_of(nest) for x in term.operands):
        if isinstance(operand, Apply) and operand.op is multiply and nest.uses[operand] == 1:
            for steps, scale in operand.operands, operand.operands[::-1]:
                if _is_whole(steps) and scale not in varying:
                    found[operand] = Scaled(steps, scale)
    return found


def _is_whole(value: Scalar) -> bool:
    """Whether it is a converted integer, whose products cannot underflow for want of a scale."""
    return isinstance(value, Apply) and value.op is cast and value.operands[0].dtype.is_integer


def _reach(load: Load, nest: Nest) -> tuple[int, list[bool]]:
    """How many elements it reads. On a tie, the stream is the one that inner loops move."""
    moves = [axis.name in load.source.at for axis in nest.axes]
    lengths = (axis.typical for axis, moved in zip(nest.axes, moves, strict=True) if moved)
    return math.prod(lengths), moves[::-1]


def _jammed(nest: Nest, vector: Axis, stream: Load, room: int) -> dict[Axis, int]:
    """Rows share a load of the stream, and columns share one of the other operand."""
    term = terms_of(nest)[0]
    kept = [x for x in nest.axes if not x.is_reduction and x is not vector and x.typical > 1]
    shared = [x for x in kept if not varying_along(nest, x).issuperset(term.operands)]
    rows = [x for x in shared if x.name not in stream.source.at][-1:]
    columns = [x for x in shared if x not in rows and x.name in stream.source.at][-1:]
    jammed = {axis: _even_factor(axis, min(_MOST_ROWS, room)) for axis in rows}
    room //= math.prod(jammed.values())
    for axis in columns:
        is_whole = axis.typical <= min(_MOST_ROWS + 1, room)
        most = 1 << min(_MOST_COLUMNS, room).bit_length() - 1
        jammed = {axis: axis.typical if is_whole else most, **jammed}
    return jammed


def _even_factor(axis: Axis, most: int) -> int:
    """The block length that covers an axis in the fewest and most even blocks."""
    if axis.extent.constant is None:  # which may be as short as 2
        most = min(most, _MOST_COLUMNS)
    return -(-axis.typical // -(-axis.typical // most))


def _bytes_along(axis: Axis, stream: Load) -> int | None:
    stride = stream.source.at.stride(axis.name).constant
    return None if stride is None else abs(stride) * stream.dtype.itemsize


def _chunk(nest: Nest, vector: Axis, stream: Load) -> int | None:
    """To sum whole columns of a large matrix would take a sliver from each of many pages."""
    reduced = [axis for axis in nest.axes if axis.is_reduction]
    terms = math.prod(axis.typical for axis in reduced)
    if vector.is_reduction or terms < _SHORT_SUM:
        return None
    row_bytes = vector.typical * stream.dtype.itemsize
    if terms * (_bytes_along(reduced[-1], stream) or row_bytes) <= _CACHED_BYTES:
        return None
    return max(_FEWEST_CHUNK, 1 << (_CHUNK_BYTES // row_bytes).bit_length() >> 1)


def _lead(nest: Nest, vector: Axis, stream: Load, chunk: int | None) -> Index | None:
    """Along a row, or else in the next chunk. Windows overlap, and so find their data cached."""
    if vector.is_reduction:
        return Index.of(_LEAD_BYTES // stream.dtype.itemsize)
    at, reduced = stream.source.at, [axis for axis in nest.axes if axis.is_reduction]
    has_taps = any(not x.is_reduction and x is not vector and x.name in at for x in nest.axes)
    return at.stride(reduced[-1].name) * chunk if chunk and not has_taps else None

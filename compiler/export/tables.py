"""Fills in the templates of an export's runtime with its variants' sizes and tables.

Names and messages reach the IR only as bytes in hexadecimal.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from symgrad.compiler.export.interface import Interface, Status, c_bytes, filled
from symgrad.compiler.export.linking import entry_name
from symgrad.compiler.export.variants import Compiled
from symgrad.compiler.export.weights import Weights, padded
from symgrad.runtime import resident
from symgrad.runtime.processors import MAX_THREADS
from symgrad.runtime.program import ALIGNMENT, ENTRY_POINT, PREPACK_POINT, Program


def runtime_modules(
    variants: Sequence[Compiled], interface: Interface, weights: Weights
) -> list[str]:
    """The IR of the runtime's modules."""
    inputs, outputs, parameters, *_ = interface
    statuses = sorted(Status, key=lambda status: status.code)
    faults = [fault for variant in variants for fault in variant.faults]
    messages = [*(status.message for status in statuses), *faults]
    programs = [variant.program for variant in variants]

    data, slots = _Data(), list[str]()
    first_slots, first_prepacked, rows = [], [], []
    earlier_faults = itertools.accumulate((len(p.faults) for p in programs), initial=0)
    for number, program in enumerate(programs):
        first_slots.append(first := len(slots))
        slots += ["ptr null"] * (len(inputs) + len(parameters) + len(outputs))
        slots += [data.pointer(constant.tobytes(), ALIGNMENT) for constant in program.constants]
        first_prepacked.append(len(slots))
        slots += ["ptr null"] * (len(program.prepacked) + 1)
        run = data.function(entry_name(ENTRY_POINT, number))
        prepack = "ptr @no_prepacking"
        if program.prepacked:
            prepack = data.function(entry_name(PREPACK_POINT, number))
        fields = run, prepack, first, len(slots) - 1 - first, f"i32 {next(earlier_faults)}"
        rows.append(_record("%Variant", *fields))
    buffers = _parameter_buffers(programs, interface, weights, first_slots, data)
    prepacked, state_bytes = _prepacked_buffers(programs, first_prepacked, weights.nbytes)
    data.table("constant_slots", "ptr", slots)
    data.table("variants", "%Variant", rows)
    data.table("buffers", "%Buffer", buffers + prepacked)
    data.table("messages", "ptr", [*map(data.string, [*messages, "not a status of this model"])])
    data.define("head.start", weights.head_start)
    data.define("head.end", weights.head_end)

    blanks = {
        **{status.name: status.code for status in Status},
        "tables": "\n".join(data.lines),
        "slot_count": len(slots),
        "input_count": len(inputs),
        "port_count": len(inputs) + len(outputs),
        "parameter_count": len(parameters),
        "buffer_count": len(buffers) + len(prepacked),
        "most_axes": interface.most_axes,
        "least_status": statuses[0].code,
        "status_count": len(messages),
        "max_threads": MAX_THREADS,
        "alignment": ALIGNMENT,
        "parameter_bytes": weights.nbytes,
        "state_bytes": allocation(state_bytes),
        "arena_bytes": interface.workspace_bytes,
        "scratch_bytes": interface.thread_bytes,
        "head_start_bytes": len(weights.head_start),
        "head_end_bytes": len(weights.head_end),
    }
    instance, *rest = (filled(name, blanks) for name in ("instance.ll", "files.ll", "posix.ll"))
    return [resident.source(instance, "tapes.ll"), *rest]


def _parameter_buffers(
    programs: Sequence[Program],
    interface: Interface,
    weights: Weights,
    first_slots: Sequence[int],
    data: _Data,
) -> list[str]:
    """A `%Buffer` record for each parameter's slot in each variant."""
    positions = {tensor.name: position for position, tensor in enumerate(interface.parameters)}
    rows = []
    for first, (name, offset) in itertools.product(first_slots, weights.offsets.items()):
        position = positions[name]
        slot = first + len(interface.inputs) + position
        readers = sum(1 << at for at, p in enumerate(programs) if position in p.prepacked_from)
        nbytes = interface.parameters[position].nbytes
        rows.append(_record("%Buffer", slot, nbytes, offset, readers, data.string(name)))
    return rows


def _prepacked_buffers(
    programs: Sequence[Program], first_slots: Sequence[int], end: int
) -> tuple[list[str], int]:
    """Their `%Buffer` records, and where the state ends. Variants share those with equal keys."""
    rows, offsets = [], dict[str, int]()
    for program, first in zip(programs, first_slots, strict=True):
        for slot, (nbytes, key) in enumerate(program.prepacked, first):
            if key not in offsets:
                offsets[key], end = end, end + padded(nbytes)
            rows.append(_record("%Buffer", slot, nbytes, offsets[key], 0, "ptr null"))
    return rows, end


def allocation(nbytes: int) -> int:
    """A size for `aligned_alloc`: a multiple of the alignment, and not 0, which may give NULL."""
    return padded(nbytes or 1)


def _record(kind: str, *fields: int | str) -> str:
    return f"{kind} {{ {', '.join(f'i64 {x}' if isinstance(x, int) else x for x in fields)} }}"


class _Data:
    """Definitions of read-only globals."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._pointers: dict[tuple[bytes, int], str] = {}

    def define(self, name: str, data: bytes, alignment: int = 1) -> None:
        digits = "\\" + data.hex("\\") if data else ""
        self.lines.append(f'@{name} = constant [{len(data)} x i8] c"{digits}", align {alignment}')

    def pointer(self, data: bytes, alignment: int = 1) -> str:
        if (name := self._pointers.get((data, alignment))) is None:
            name = self._pointers[data, alignment] = f"data{len(self.lines)}"
            self.define(name, data, alignment)
        return f"ptr @{name}"

    def function(self, name: str) -> str:
        self.lines.append(f"declare i32 @{name}(ptr, ptr, ptr)")
        return f"ptr @{name}"

    def string(self, text: str) -> str:
        return self.pointer(c_bytes(text) + b"\0")

    def table(self, name: str, kind: str, rows: Sequence[str]) -> None:
        self.lines.append(f"@{name} = constant [{len(rows)} x {kind}] [{', '.join(rows)}]")

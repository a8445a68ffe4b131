"""Fills in the templates of an export's runtime with one program's sizes and tables.

Names and messages reach the IR only as bytes in hexadecimal.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.compiler.export.interface import Interface, Status, c_bytes, filled
from symgrad.compiler.export.weights import Weights, padded
from symgrad.runtime.processors import MAX_THREADS
from symgrad.runtime.program import ALIGNMENT, PREPACK_POINT, Program

_NO_PREPACKING = f"define i32 @{PREPACK_POINT}(ptr, ptr, ptr) nounwind {{ ret i32 0 }}"


def runtime_modules(
    program: Program, interface: Interface, weights: Weights, faults: Sequence[str]
) -> list[str]:
    """The IR of the runtime's modules. `faults` has a message for each fault of the program."""
    inputs, outputs, parameters = interface
    first_output = len(inputs) + len(parameters)
    ports = [*enumerate(inputs), *enumerate(outputs, first_output)]
    statuses = sorted(Status, key=lambda status: status.code)
    messages = [*(status.message for status in statuses), *faults]

    data = _Data()
    slots = ["ptr null"] * (first_output + len(outputs))
    slots += [data.pointer(constant.tobytes(), ALIGNMENT) for constant in program.constants]
    buffers, state_bytes = _buffers(program, interface, weights, len(slots), data)
    slots += ["ptr null"] * len(program.prepacked)
    data.table("constant_slots", "ptr", slots)
    data.table("ports", "%Port", [_record("%Port", slot, tensor.nbytes) for slot, tensor in ports])
    data.table("buffers", "%Buffer", buffers)
    data.table("messages", "ptr", [*map(data.string, [*messages, "not a status of this model"])])
    data.define("head.start", weights.head_start)
    data.define("head.end", weights.head_end)

    blanks = {
        **{status.name: status.code for status in Status},
        "tables": "\n".join(data.lines),
        "slot_count": len(slots),
        "input_count": len(inputs),
        "port_count": len(ports),
        "parameter_count": len(parameters),
        "buffer_count": len(buffers),
        "least_status": statuses[0].code,
        "status_count": len(messages),
        "max_threads": MAX_THREADS,
        "alignment": ALIGNMENT,
        "parameter_bytes": weights.nbytes,
        "state_bytes": _allocation(state_bytes),
        "arena_bytes": _allocation(program.arena_bytes),
        "scratch_bytes": padded(program.scratch_bytes),
        "head_start_bytes": len(weights.head_start),
        "head_end_bytes": len(weights.head_end),
    }
    modules = [filled(name, blanks) for name in ("instance.ll", "files.ll", "posix.ll")]
    return modules if program.prepacked else [*modules, _NO_PREPACKING]


def _buffers(
    program: Program, interface: Interface, weights: Weights, first_prepacked: int, data: _Data
) -> tuple[list[str], int]:
    """The `%Buffer` records of an instance's state, and its total size in bytes."""
    positions = {tensor.name: position for position, tensor in enumerate(interface.parameters)}
    rows = []
    for name, offset in weights.offsets.items():
        position = positions[name]
        slot, nbytes = len(interface.inputs) + position, interface.parameters[position].nbytes
        is_source = int(position in program.prepacked_from)
        rows.append(_record("%Buffer", slot, nbytes, offset, is_source, data.string(name)))
    end = weights.nbytes
    for slot, prepacked in enumerate(program.prepacked, first_prepacked):
        rows.append(_record("%Buffer", slot, prepacked.nbytes, end, 0, "ptr null"))
        end += padded(prepacked.nbytes)
    return rows, end


def _allocation(nbytes: int) -> int:
    """A size for `aligned_alloc`: a multiple of the alignment, and not 0, which may give NULL."""
    return padded(nbytes or 1)


def _record(kind: str, *fields: int | str) -> str:
    return f"{kind} {{ {', '.join(f'i64 {x}' if isinstance(x, int) else x for x in fields)} }}"


class _Data:
    """Definitions of read-only globals."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def define(self, name: str, data: bytes, alignment: int = 1) -> None:
        digits = "\\" + data.hex("\\") if data else ""
        self.lines.append(f'@{name} = constant [{len(data)} x i8] c"{digits}", align {alignment}')

    def pointer(self, data: bytes, alignment: int = 1) -> str:
        name = f"data{len(self.lines)}"
        self.define(name, data, alignment)
        return f"ptr @{name}"

    def string(self, text: str) -> str:
        return self.pointer(c_bytes(text) + b"\0")

    def table(self, name: str, kind: str, rows: Sequence[str]) -> None:
        self.lines.append(f"@{name} = constant [{len(rows)} x {kind}] [{', '.join(rows)}]")

"""Runs the steps of eager tensors, which are handed their parameters at each call."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from symgrad.compiler import programs
from symgrad.compiler.interpreter import Interpreter
from symgrad.compiler.targets import check_target_name, is_device
from symgrad.compiler.variants import Bound, Family, bound_variant
from symgrad.ir.dtypes import Array
from symgrad.ir.step import Step
from symgrad.passes.open_lengths import Outline
from symgrad.runtime import recycling
from symgrad.runtime.buffers import address_of, checked_size, overwrite_all
from symgrad.runtime.executable import Call, Interface, native_call
from symgrad.runtime.processors import thread_count
from symgrad.runtime.program import ENTRY_POINT, ArraySpec
from symgrad.runtime.storage import Storage
from symgrad.runtime.workspace import Workspace

StepRunner: TypeAlias = Callable[[Sequence[Storage], Sequence[Storage]], list[Storage]]
"""From the arguments and the parameters, which it updates, to new outputs."""
_OnArrays: TypeAlias = Callable[[tuple[Array, ...]], Any]

_LARGEST_KEPT = 256 << 20
_IDLE: defaultdict[int, list[Workspace]] = defaultdict(list)
"""By their number of threads. A call takes one out while it runs, so it needs no lock."""
_NO_KEYWORDS: dict[str, Array] = {}


def step_runner(step: Step, target: str, family: Family | None = None) -> StepRunner:
    """A call either finishes and makes all of its updates, or raises and makes none.

    One storage may be given twice, but an updated one shares its memory with no other storage.
    `family` gives the step for other lengths, if its own graph does not show how.
    """
    check_target_name(target)
    if is_device(target):
        from symgrad.compiler.cuda.target import device_runner  # late, as few programs need it

        return device_runner(step, target)
    if target == "llvm":
        family = family or _Outlined(step)
        parameters = [ArraySpec(x.shape, x.dtype) for x in step.parameters]
        call = _compiled(family, bound_variant(family), parameters)
    else:
        call = _interpreted(step)
    return _on_storage(call, [len(step.arguments) + position for position in step.updated])


def family_runner(family: Family) -> tuple[StepRunner, Any]:
    """For a step on "llvm" that has no parameters, and need not be built at its own lengths.

    It comes with the family's note on the step.
    """
    bound = bound_variant(family)
    return _on_storage(_compiled(family, bound, ()), ()), bound.variant.note


class _Outlined(Outline):
    def member(self, lengths: Sequence[int]) -> tuple[Step, None]:
        return self.step_at(lengths), None


def _on_storage(call: _OnArrays, written: Sequence[int]) -> StepRunner:
    host = Storage.host

    def run(arguments: Sequence[Storage], parameters: Sequence[Storage]) -> list[Storage]:
        if parameters:
            outputs = call(_arrays_to_update([*arguments, *parameters], written))
        else:
            outputs = call(tuple(map(host, arguments)))
        if outputs is NotImplemented:
            raise ValueError("the arrays are not dense ones of the step's shapes and dtypes")
        return [*map(Storage, outputs)]

    return run


def _arrays_to_update(storages: Sequence[Storage], written: Sequence[int]) -> tuple[Array, ...]:
    """Updates may be made in place, so whatever else reads the same storage gets a copy."""
    arrays = [*map(Storage.host, storages)]
    places = {storages[position]: position for position in written}
    for storage in places:
        storage.claim()
    if len(set(storages)) < len(storages):
        for position, storage in enumerate(storages):
            if places.get(storage, position) != position:
                arrays[position] = arrays[position].copy()
    return tuple(arrays)


def _compiled(family: Family, bound: Bound, parameters: Sequence[ArraySpec]) -> _OnArrays:
    (variant, sizes), threads = bound, thread_count()
    arguments, outputs, arena_bytes, scratch_bytes = bound.interface()
    inputs, nbytes = [*arguments, *parameters], arena_bytes + threads * scratch_bytes
    output_bytes = [checked_size(*output) for output in outputs]
    recycles = max(output_bytes, default=0) >= recycling.SMALLEST_BYTES
    given = [*inputs, *outputs] if recycles else inputs
    interface = Interface([""] * len(given), given, () if recycles else outputs, len(inputs))
    addresses = [0] * (len(inputs) + len(outputs)) + [*map(address_of, (*variant.constants, sizes))]
    idle = _IDLE[threads] if nbytes <= _LARGEST_KEPT else []
    calls: dict[Workspace, Call] = {}

    def call_in(workspace: Workspace) -> Call:
        workspace.pool.threads = threads
        workspace.reserve(nbytes, 0)
        entry = variant.library.address(ENTRY_POINT)
        return native_call(entry, interface, addresses, workspace, [variant, sizes])

    def call(arrays: tuple[Array, ...]) -> Any:
        if recycles:
            results = [*itertools.starmap(recycling.empty, outputs)]
            arrays = *arrays, *results
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = Workspace()
        try:
            native = calls.get(workspace) or calls.setdefault(workspace, call_in(workspace))
            answer = native(arrays, _NO_KEYWORDS)
        finally:
            if nbytes <= _LARGEST_KEPT:
                idle.append(workspace)
            else:
                calls.pop(workspace, None)
        if type(answer) is int:
            raise programs.failures_of(variant.program.faults, family.origins(), sizes)[
                answer - 1
            ]()
        return results if recycles and answer is not NotImplemented else answer

    return call


def _interpreted(step: Step) -> _OnArrays:
    pure = Step([*step.arguments, *step.parameters], (), step.results)
    interpret = Interpreter(pure, [""] * len(pure.arguments), [], single_output=False)
    count, first_parameter = len(step.outputs), len(step.arguments)

    def call(arrays: tuple[Array, ...]) -> Any:
        results = interpret(arrays, _NO_KEYWORDS)
        if results is NotImplemented:
            return results
        overwrite_all((arrays[first_parameter + at] for at in step.updated), results[count:])
        return results[:count]

    return call

"""A step that is handed its parameters at each call, as well as its arguments."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from symgrad.compiler.dynamic.planning import plan_for_any_size
from symgrad.compiler.dynamic.table import tabulate
from symgrad.compiler.dynamic.walker import walker
from symgrad.compiler.interpreter import Interpreter
from symgrad.compiler.plan.actions import Plan
from symgrad.compiler.programs import Runner, specs_of
from symgrad.compiler.targets import check_target_name, is_device
from symgrad.ir.dtypes import Array
from symgrad.ir.evaluate import failure_at
from symgrad.ir.primitives import Primitive
from symgrad.ir.step import Step
from symgrad.runtime import native, recycling
from symgrad.runtime.buffers import overwrite_all
from symgrad.runtime.executable import Interface, native_call
from symgrad.runtime.locks import ForkSafeLock
from symgrad.runtime.storage import Storage
from symgrad.runtime.workspace import Workspace

DynamicRunner: TypeAlias = Callable[[Sequence[Storage], Sequence[Storage]], list[Storage]]
"""From the arguments and the parameters, which it updates, to new outputs."""


def dynamic_runner(step: Step, target: str) -> DynamicRunner:
    """A call either finishes and makes all of its updates, or raises and makes none.

    One storage may be given twice, but an updated one shares its memory with no other storage.
    """
    check_target_name(target)
    if is_device(target):
        from symgrad.compiler.cuda.target import device_runner  # late, as few programs need it

        return device_runner(step, target)
    call, failures = _tabulated(step) if target == "llvm" else _interpreted(step)
    written = [len(step.arguments) + position for position in step.updated]
    lock, host, no_keywords = ForkSafeLock(), Storage.host, dict[str, Array]()

    def run(arguments: Sequence[Storage], parameters: Sequence[Storage]) -> list[Storage]:
        if parameters:
            arrays = _arrays_to_update([*arguments, *parameters], written)
        else:
            arrays = tuple(map(host, arguments))
        with lock:
            outputs = call(arrays, no_keywords)
        if type(outputs) is list:
            return [*map(Storage, outputs)]
        if outputs is NotImplemented:
            raise ValueError("the arrays are not dense ones of the step's shapes and dtypes")
        raise failures[outputs - 1]()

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


def _tabulated(step: Step) -> Runner:
    machine = native.host()
    plan = plan_for_any_size(step, machine)
    words, registers, threads, referents = tabulate(plan, machine)
    inputs = specs_of([*step.arguments, *step.parameters])
    outputs = specs_of(step.outputs)
    recycles = any(y.nbytes >= recycling.SMALLEST_BYTES for y in step.outputs)
    given = (*inputs, *outputs) if recycles else inputs
    interface = Interface([""] * len(given), given, () if recycles else outputs, len(inputs))
    entry, library = walker(machine).run
    workspace = Workspace()
    workspace.hold(words)
    workspace.pool.threads = threads
    call = native_call(entry, interface, registers, workspace, [library, *referents])

    def into_recycled(arrays: tuple[Array, ...], keywords: dict[str, Array]) -> Any:
        results = [*itertools.starmap(recycling.empty, outputs)]
        status = call((*arrays, *results), keywords)
        return results if type(status) is list else status

    return Runner(into_recycled if recycles else call, [_out_of_memory, *_failures(plan)])


def _out_of_memory() -> Exception:
    return MemoryError("there is no room for the step's intermediate values")


def _failures(plan: Plan) -> list[Callable[[], Exception]]:
    failures: list[Callable[[], Exception]] = []
    for node in (node for launch in plan.launches for node in launch.faults):
        assert isinstance(node.op, Primitive) and node.op.failure
        error, reason = node.op.failure.error, node.op.failure.describe(node)
        failures.append(functools.partial(failure_at, error, reason, node.origin))
    return failures


def _interpreted(step: Step) -> Runner:
    pure = Step([*step.arguments, *step.parameters], (), step.results)
    interpret = Interpreter(pure, [""] * len(pure.arguments), [], single_output=False)
    count, first_parameter = len(step.outputs), len(step.arguments)

    def call(arrays: tuple[Array, ...], keywords: dict[str, Array]) -> Any:
        results = interpret(arrays, keywords)
        if results is NotImplemented:
            return results
        overwrite_all((arrays[first_parameter + at] for at in step.updated), results[count:])
        return results[:count]

    return Runner(call)

"""The targets, each of which turns a typed step into something that can be called."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from symgrad.compiler import programs
from symgrad.compiler.cpu.backend import Unit, cpu_backend, foreseen_units
from symgrad.compiler.cpu.binding import SizeTable
from symgrad.compiler.cpu.prepacking import prepack_keys, prepacked_from
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.interpreter import Interpreter
from symgrad.compiler.pipeline import Compilation, Processor, backend_for
from symgrad.compiler.plan.actions import Plan
from symgrad.compiler.programs import Runner, Target, specs_of
from symgrad.ir.body import nested_nodes
from symgrad.ir.errors import CompilerError, InputError
from symgrad.ir.graph import toposort
from symgrad.ir.origin import Origin
from symgrad.ir.sizes import optimising, witness
from symgrad.ir.step import Step
from symgrad.runtime import cache, huge_pages, native, workers
from symgrad.runtime.cuda.device import find_device
from symgrad.runtime.executable import Executable, Tracking, prepare_runtime
from symgrad.runtime.program import OPEN, Program
from symgrad.runtime.storage import Storage
from symgrad.runtime.workspace import Workspace

_FEWEST_UNITS = 5  # the shim, the pool, the entry point and a few kernels
_NODES_PER_KERNEL = 25  # roughly


def _numpy(
    step: Step,
    names: Sequence[str],
    parameters: Sequence[Storage],
    single: bool,
    workspace: Workspace,
) -> Runner:
    interpret = Interpreter(step, names, [storage.host() for storage in parameters], single)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for position in step.updated:
            parameters[position].claim()
        return interpret(args, kwargs)

    return Runner(call)


def _llvm(
    step: Step,
    names: Sequence[str],
    parameters: Sequence[Storage],
    single: bool,
    workspace: Workspace,
) -> Runner:
    prepare_runtime()  # first, since LLVM's worker takes longer to start than the key to make
    machine, origins = native.host(), programs.origins_of(step)
    key = programs.program_key(step, machine)
    lengths = [witness(length) for value in step.arguments for length in value.shape]
    link = functools.partial(linked, names, parameters, step.updated, single, workspace)
    program, executable, key = cached_program(key, lengths, link)
    is_cached = program is not None
    if program is None or executable is None:
        program = build_program(step, machine, origins)
        cache.store_program(key, program)
        executable = link(program)
    failures = programs.failures_of(program.faults, origins, executable.sizes)
    return (programs.CachedRunner if is_cached else Runner)(executable.call, failures)


def linked(
    names: Sequence[str],
    parameters: Sequence[Storage],
    updated: Sequence[int],
    single: bool,
    workspace: Workspace,
    program: Program,
) -> Executable:
    tracking = Tracking(
        watched=[parameters[position].changes for position in program.prepacked_from],
        written=[parameters[position].changes for position in updated],
    )
    arrays = [storage.host() for storage in parameters]
    # A parameter that calls write, such as a key/value cache, may be mostly untouched pages.
    others = {*updated, *program.prepacked_from}
    huge_pages.promote([array for at, array in enumerate(arrays) if at not in others])
    return Executable(program, names, arrays, single, tracking, workspace)


def cached_program(
    key: str, lengths: Sequence[int], link: Callable[[Program], Executable]
) -> tuple[Program, Executable, str] | tuple[None, None, str]:
    """The program that serves these lengths of the arguments' axes, or the key for a new one."""
    while (program := cache.load_program(key)) is not None:
        stated = (length for argument in program.arguments for length in argument.shape)
        if all(a in (OPEN, b) for a, b in zip(stated, lengths, strict=True)):
            executable = link(program)
            if not program.table_length or executable.serves(lengths):
                return program, executable, key
        key = cache.digest(key)  # the passes took other guards for that one, so try the next
    return None, None, key


_TARGETS: dict[str, Target] = {"llvm": _llvm, "numpy": _numpy}
_DEVICE_KINDS = ("cuda", "cuda-sim")


def check_target_name(name: str) -> None:
    """Says nothing of whether this machine has the device."""
    if not isinstance(name, str) or not (name in _TARGETS or is_device(name)):
        known = ", ".join([*_TARGETS, *_DEVICE_KINDS])
        raise InputError(f"there is no target {name!r}; the targets are {known}")


def find_target(name: str) -> Target:
    check_target_name(name)
    if not is_device(name):
        return _TARGETS[name]
    from symgrad.compiler.cuda.target import cuda_target  # late, as few programs need it

    return cuda_target(name)


def is_device(target: str) -> bool:
    return target.partition(":")[0] in _DEVICE_KINDS


def processor_of(target: str) -> Processor:
    return Gpu.chosen(find_device(target).architecture) if is_device(target) else native.host()


def peak_memory(step: Step, target: str) -> int:
    if target == "numpy":
        raise InputError(
            "the target 'numpy' has no memory plan: ask a compiled one, such as 'llvm'"
        )
    backend = backend_for(processor_of(target))
    return witness(backend.peak_memory(Compilation(step, backend).plan))


def build_program(step: Step, machine: native.Machine, origins: Sequence[Origin]) -> Program:
    """LLVM's workers start on what is sure to be needed while the passes still run."""
    workers.expect(_FEWEST_UNITS)

    def start(unit: Unit) -> None:
        cache.request_object(unit.source, machine, persist=unit.is_library)

    compilation = Compilation(step, cpu_backend(machine, on_unit=start))
    outer = toposort(compilation.graph("simplified").results)
    nodes = [inner for node in outer for inner in nested_nodes(node)]
    for unit in foreseen_units(nodes, machine):
        start(unit)
    workers.expect(len(nodes) // _NODES_PER_KERNEL)
    with optimising(step.env):
        return link_program(step, compilation.plan, compilation.code, machine, origins)


def link_program(
    step: Step,
    plan: Plan,
    units: Sequence[Unit],
    machine: native.Machine,
    origins: Sequence[Origin],
) -> Program:
    longest_first = sorted(units, key=lambda unit: -len(unit.source))  # so that all end together
    jobs = {u: cache.request_object(u.source, machine, u.is_library) for u in longest_first}
    try:
        objects = [jobs[unit]() for unit in units]
    except RuntimeError as problem:
        raise CompilerError(f"LLVM rejected what the pass 'llvm' gave: {problem}") from problem
    return Program(
        objects=(*objects,),
        arguments=specs_of(step.arguments),
        parameters=specs_of(step.parameters),
        outputs=specs_of(step.outputs),
        constants=tuple(buffer.source.attrs["array"] for buffer in plan.constants if buffer.source),
        arena_bytes=0 if plan.env else plan.arena.nbytes,
        scratch_bytes=0 if plan.env else plan.scratch_bytes,
        faults=programs.faults_of(plan, origins, SizeTable(plan).position),
        prepacked=prepack_keys(plan, machine),
        prepacked_from=prepacked_from(plan),
        table_length=sum(len(unit.table) for unit in units),
    )

"""The targets, each of which turns a typed step into something that can be called."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from typing import NamedTuple

from symgrad.compiler.interpreter import Interpreter
from symgrad.compiler.pipeline import run_passes
from symgrad.compiler.plan import Plan
from symgrad.ir.body import nested_nodes
from symgrad.ir.errors import CompilerError, InputError
from symgrad.ir.evaluate import failure_at
from symgrad.ir.graph import Value, toposort
from symgrad.ir.origin import Origin
from symgrad.ir.primitives import Primitive
from symgrad.ir.step import Step
from symgrad.ir.structure import fingerprint
from symgrad.runtime import cache, native
from symgrad.runtime.executable import Call, Executable
from symgrad.runtime.program import ArraySpec, Fault, Program
from symgrad.runtime.storage import Storage


class Runner(NamedTuple):
    call: Call
    """As `Executable.call`."""
    failures: Sequence[Callable[[], Exception]] = ()
    """What to raise for each status, from 1 on."""


Target = Callable[[Step, Sequence[str], Sequence[Storage], bool], Runner]
"""Takes a step, its arguments' names, its parameters' storage, and whether it has a lone output."""


def _numpy(step: Step, names: Sequence[str], parameters: Sequence[Storage], single: bool) -> Runner:
    return Runner(Interpreter(step, names, [each.host() for each in parameters], single))


def _llvm(step: Step, names: Sequence[str], parameters: Sequence[Storage], single: bool) -> Runner:
    machine = native.host()
    origins = [each.origin for node in toposort(step.values) for each in nested_nodes(node)]
    roles = repr((len(step.arguments), len(step.parameters), step.updated))
    key = cache.digest(_compiler_digest(), repr(machine), roles, fingerprint(step.values))
    program = cache.load_program(key)
    if program is None:
        program = build_program(step, machine, origins)
        cache.store_program(key, program)
    failures = [
        functools.partial(failure_at, getattr(builtins, error), reason, origins[node])
        for node, error, reason in program.faults
    ]
    arrays = [each.host() for each in parameters]
    return Runner(Executable(program, names, arrays, single).call, failures)


_TARGETS: dict[str, Target] = {"llvm": _llvm, "numpy": _numpy}


def find_target(name: str) -> Target:
    if not isinstance(name, str) or name not in _TARGETS:
        raise InputError(f"there is no target {name!r}; the targets are {', '.join(_TARGETS)}")
    return _TARGETS[name]


def is_device(target: str) -> bool:
    return target.startswith("cuda")


def build_program(step: Step, machine: native.Machine, origins: Sequence[Origin]) -> Program:
    """Faults refer to positions in `origins`, so that cached code names today's lines."""
    results = dict(run_passes(step, machine))
    plan: Plan = results["plan"]
    try:
        objects = [
            cache.compiled_object(text, machine, persist) for text, persist in results["llvm"]
        ]
    except RuntimeError as problem:
        raise CompilerError(f"LLVM rejected what the pass 'llvm' gave: {problem}") from problem
    positions = {id(origin): position for position, origin in enumerate(origins)}
    faults = []
    for node in (node for launch in plan.launches for node in launch.faults):
        assert isinstance(node.op, Primitive) and node.op.failure
        failure = node.op.failure
        faults.append(
            Fault(positions[id(node.origin)], failure.error.__name__, failure.describe(node))
        )
    return Program(
        objects=(*objects,),
        arguments=_specs(step.arguments),
        parameters=_specs(step.parameters),
        outputs=_specs(step.outputs),
        constants=tuple(each.source.attrs["array"] for each in plan.constants if each.source),
        arena_bytes=plan.arena.nbytes,
        scratch_bytes=plan.scratch_bytes,
        faults=(*faults,),
    )


def _specs(values: Sequence[Value]) -> tuple[ArraySpec, ...]:
    return tuple(ArraySpec(value.shape, value.dtype) for value in values)


@functools.cache
def _compiler_digest() -> str:
    """A hash of our own source, so that no program outlives the compiler that made it."""
    pending: list[Traversable] = [
        resources.files(f"symgrad.{p}") for p in ("ir", "passes", "compiler")
    ]
    sources = []
    while pending:
        entry = pending.pop()
        if entry.name.endswith(".py"):
            sources.append(entry.read_bytes())
        elif entry.is_dir() and entry.name != "__pycache__":
            pending += sorted(entry.iterdir(), key=lambda each: each.name)
    return cache.digest(*sources)

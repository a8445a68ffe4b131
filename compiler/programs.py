"""What the programs of all compiled targets share: their cache key, interface and faults."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from typing import NamedTuple

from symgrad.compiler.plan.actions import Plan
from symgrad.ir.body import nested_nodes
from symgrad.ir.evaluate import failure_at
from symgrad.ir.graph import Value, toposort
from symgrad.ir.origin import Origin
from symgrad.ir.primitives import Primitive
from symgrad.ir.step import Step
from symgrad.ir.structure import fingerprint
from symgrad.runtime import cache
from symgrad.runtime.executable import Call
from symgrad.runtime.prepack_cache import PrepackCache
from symgrad.runtime.program import ArraySpec, Fault
from symgrad.runtime.storage import Storage


class Runner(NamedTuple):
    call: Call
    """As `Executable.call`."""
    failures: Sequence[Callable[[], Exception]] = ()
    """What to raise for each status, from 1 on."""


class CachedRunner(Runner):
    """One whose program came from the disk cache."""


Target = Callable[[Step, Sequence[str], Sequence[Storage], bool, PrepackCache], Runner]
"""Takes a step, its arguments' names, its parameters' storage, whether it has a lone output, and
the prepack cache of the function that it is a specialisation of."""


def program_key(step: Step, processor: object) -> str:
    """Names, lines and parameters' values stay out of it."""
    roles = repr((len(step.arguments), len(step.parameters), step.updated, step.memory_limit))
    return cache.digest(_compiler_digest(), repr(processor), roles, fingerprint(step.values))


def origins_of(step: Step) -> list[Origin]:
    """Faults refer to positions in this list, so that cached code names today's lines."""
    return [inner.origin for node in toposort(step.values) for inner in nested_nodes(node)]


def faults_of(plan: Plan, origins: Sequence[Origin]) -> tuple[Fault, ...]:
    """Those of all the launches, in order."""
    positions = {id(origin.forward): position for position, origin in enumerate(origins)}
    faults = []
    for node in (node for launch in plan.launches for node in launch.faults):
        assert isinstance(node.op, Primitive) and node.op.failure
        failure = node.op.failure
        faults.append(
            Fault(
                positions[id(node.origin.forward)], failure.error.__name__, failure.describe(node)
            )
        )
    return (*faults,)


def failures_of(
    faults: Sequence[Fault], origins: Sequence[Origin]
) -> list[Callable[[], Exception]]:
    return [
        functools.partial(failure_at, getattr(builtins, error), reason, origins[node])
        for node, error, reason in faults
    ]


def specs_of(values: Sequence[Value]) -> tuple[ArraySpec, ...]:
    return tuple(ArraySpec(value.shape, value.dtype) for value in values)


@functools.cache
def _compiler_digest() -> str:
    """A hash of our own source, so that no program outlives the compiler that made it."""
    pending: list[Traversable] = [
        resources.files(f"symgrad.{p}") for p in ("ir", "passes", "compiler", "onnx.ops")
    ]
    sources = []
    while pending:
        entry = pending.pop()
        if entry.name.endswith(".py"):
            sources.append(entry.read_bytes())
        elif entry.is_dir() and entry.name != "__pycache__":
            pending += sorted(entry.iterdir(), key=lambda child: child.name)
    return cache.digest(*sources)

"""What the programs of all compiled targets share: their cache key, interface and faults."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

from symgrad.compiler.plan.actions import Plan
from symgrad.ir.body import nested_nodes
from symgrad.ir.evaluate import failure_at
from symgrad.ir.graph import Value, toposort
from symgrad.ir.origin import Origin
from symgrad.ir.primitives import Primitive
from symgrad.ir.sizes import is_symbolic
from symgrad.ir.step import Step
from symgrad.runtime import cache
from symgrad.runtime.executable import Call
from symgrad.runtime.program import OPEN, ArraySpec, Fault
from symgrad.runtime.storage import Storage
from symgrad.runtime.workspace import Workspace


class Runner(NamedTuple):
    call: Call
    """As `Executable.call`."""
    failures: Sequence[Callable[[], Exception]] = ()
    """What to raise for each status, from 1 on."""


class CachedRunner(Runner):
    """One whose program came from the disk cache."""


Target = Callable[[Step, Sequence[str], Sequence[Storage], bool, Workspace], Runner]
"""Takes a step, its arguments' names, its parameters' storage, whether it has a lone output, and
the workspace of the function that it is a specialisation of."""


def program_key(step: Step, processor: object) -> str:
    """Names, lines and parameters' values stay out of it."""
    roles = repr((len(step.arguments), len(step.parameters), step.updated, step.memory_limit))
    return cache.digest(compiler_digest(), repr(processor), roles, repr(step.env), step.fingerprint)


def origins_of(step: Step) -> list[Origin]:
    """Faults refer to positions in this list, so that cached code names today's lines."""
    return origins_in(step.values)


def origins_in(values: Sequence[Value]) -> list[Origin]:
    return [inner.origin for node in toposort(values) for inner in nested_nodes(node)]


def faults_of(
    plan: Plan, origins: Sequence[Origin], place_of: Callable[[int], int] = int
) -> tuple[Fault, ...]:
    """Those of all the launches, in order. `place_of` finds a `Size` in the program's table."""
    positions = {id(origin.forward): position for position, origin in enumerate(origins)}
    faults = []
    for node in (node for launch in plan.launches for node in launch.faults):
        assert isinstance(node.op, Primitive) and node.op.failure
        failure = node.op.failure
        fields = {name: place_of(size) for name, size in node.attrs.items() if is_symbolic(size)}
        reason = failure.reason if fields else failure.describe(node)
        position = positions[id(node.origin.forward)]
        faults.append(Fault(position, failure.error.__name__, reason, fields or None))
    return (*faults,)


def failures_of(
    faults: Sequence[Fault], origins: Sequence[Origin], sizes: Any = ()
) -> list[Callable[[], Exception]]:
    """`sizes` is the table that the program's calls fill."""

    def failure(node: int, error: str, reason: str, fields: dict[str, int] | None) -> Exception:
        if fields:
            reason = reason.format(**{name: sizes[place] for name, place in fields.items()})
        return failure_at(getattr(builtins, error), reason, origins[node])

    return [functools.partial(failure, *fault) for fault in faults]


def specs_of(values: Sequence[Value]) -> tuple[ArraySpec, ...]:
    return tuple(
        ArraySpec(tuple(OPEN if is_symbolic(n) else n for n in value.shape), value.dtype)
        for value in values
    )


@functools.cache
def compiler_digest() -> str:
    """A hash of our own source, so that no program outlives the compiler that made it."""
    packages = "ir", "passes", "compiler", "onnx.ops", "_functions", "_parameters"
    pending: list[Traversable] = [resources.files(f"symgrad.{name}") for name in packages]
    sources = []
    while pending:
        entry = pending.pop()
        if entry.name.endswith(".py"):
            sources.append(entry.read_bytes())
        elif entry.is_dir() and entry.name != "__pycache__":
            pending += sorted(entry.iterdir(), key=lambda child: child.name)
    return cache.digest(*sources)

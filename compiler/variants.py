"""Compiles a family of steps with all its lengths symbolic, and binds it to each shape in Python.

A family's variants differ only in their guards. Binding chooses the tiles as well, so one range
can serve all lengths from 2 on.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

import numpy as np

from symgrad.compiler.cpu.generic import generic_backend
from symgrad.compiler.pipeline import Compilation, Pass
from symgrad.compiler.targets import link_program
from symgrad.ir.body import at_every_depth
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import CompilerError, GraphError, InputError
from symgrad.ir.origin import Origin
from symgrad.ir.sizes import ShapeEnv, optimising
from symgrad.ir.step import Step
from symgrad.ir.types import Ints
from symgrad.passes.number_pool import pool_numbers
from symgrad.passes.open_lengths import open_axes
from symgrad.runtime import mpi, native
from symgrad.runtime.buffers import aligned
from symgrad.runtime.cache import digest
from symgrad.runtime.executable import prepare_runtime
from symgrad.runtime.program import ENTRY_POINT, ArraySpec, Program

_MOST_FAMILIES, _MOST_VARIANTS = 2048, 16
_USUAL_BY_RANK = (64, 1 << 16, 256, 64, 32, 16)
_LARGE = 1 << 16  # elements; how fewer are tiled hardly matters
_LONG = 4096
_LOPSIDED = 64  # a ratio of two lengths

_LIBRARIES: WeakValueDictionary[str, native.Library] = WeakValueDictionary()
_POOL_NUMBERS: Pass[Step, Step] = Pass(
    "pooled", lambda step, _: step.after(at_every_depth(pool_numbers))
)


class Family(Protocol):
    """A step as a function of its lengths."""

    @property
    def key(self) -> Hashable:
        """Equal for those whose `member` is the same function."""

    @property
    def lengths(self) -> Sequence[int]: ...

    @property
    def shapes(self) -> Sequence[Ints]:
        """Those of the inputs and results, at `lengths`."""

    def member(self, lengths: Sequence[int]) -> tuple[Step, Any]:
        """The step at some lengths, and a note on it that holds wherever its guards do."""

    def origins(self) -> Sequence[Origin]:
        """Those that the nodes of any `member` have, in an order that follows from the key."""


class Variant(NamedTuple):
    env: ShapeEnv
    program: Program
    table: Sequence[Index]
    library: native.Library
    constants: Sequence[Array]
    note: Any


class Bound(NamedTuple):
    variant: Variant
    sizes: Array
    """The table that `symgrad_bind` would fill."""

    def interface(self) -> tuple[list[ArraySpec], list[ArraySpec], int, int]:
        """The arguments, the outputs, and the bytes of the arena and of a thread's scratch."""
        program, sizes = self.variant.program, iter(self.sizes.tolist())

        def bound(specs: Sequence[ArraySpec]) -> list[ArraySpec]:
            return [ArraySpec(tuple([next(sizes) for _ in shape]), dtype) for shape, dtype in specs]

        arguments = bound(program.arguments)
        arena_bytes, scratch_bytes, _ = itertools.islice(sizes, 3)
        return arguments, bound(program.outputs), arena_bytes, scratch_bytes


@functools.lru_cache(_MOST_FAMILIES)
def _variants_of(key: Hashable) -> list[Variant]:
    return []


def bound_variant(family: Family) -> Bound:
    """The variant whose guards a family's lengths pass, which is compiled if there is none yet."""
    usual = _usual_length(family)
    known = _variants_of((family.key, usual, native.host()))
    for variant in [*known]:
        if (bound := _bind(variant, family.lengths)) is not None:
            return bound
    variant = contextvars.copy_context().run(_compile, family, usual)
    known[:] = [variant, *known[: _MOST_VARIANTS - 1]]
    bound = _bind(variant, family.lengths)
    assert bound is not None
    return bound


def _bind(variant: Variant, lengths: Sequence[int]) -> Bound | None:
    if (values := variant.env.values_at(lengths)) is None:
        return None
    sizes = [min(size.evaluated(values), 2**63 - 1) for size in variant.table]
    return Bound(variant, np.array(sizes, np.int64))


def _usual_length(family: Family) -> int | None:
    """The one length to plan for on all axes, or `None` if each is to keep to its range.

    One plan suits all but large and lopsided calls, such as a deep matmul of a few rows.
    """
    shapes = family.shapes
    if max(map(math.prod, shapes), default=0) >= _LARGE:
        lengths = [length for shape in shapes for length in shape if length > 1]
        has_long_axis = max(lengths) >= max(_LONG, _LOPSIDED * min(lengths))
        has_few_rows = any(1 < shape[0] <= shape[-1] // _LOPSIDED for shape in shapes if shape)
        if has_long_axis or has_few_rows:
            return None
    rank = max([len(open_axes(shape)) for shape in shapes], default=0)
    return _USUAL_BY_RANK[min(rank, len(_USUAL_BY_RANK) - 1)]


def _compile(family: Family, usual: int | None) -> Variant:
    def attempt(env: ShapeEnv, is_fixed: bool) -> Variant:
        lengths = [env.length(f"n{at}", n, (at, 0), usual) for at, n in enumerate(family.lengths)]
        return _build(family, [*map(int, lengths)] if is_fixed else lengths, env)

    def solve(is_fixed: bool) -> Variant:
        env = ShapeEnv(is_wide=usual is not None)
        return env.solve(lambda: attempt(env, is_fixed))

    try:
        return solve(is_fixed=False)
    except (GraphError, InputError, CompilerError):
        return solve(is_fixed=True)  # whose message has numbers, if the error is the user's


def _linked(objects: Sequence[bytes]) -> native.Library:
    """Families that differ only in their numbers have the same code."""
    if (library := _LIBRARIES.get(key := digest(*objects))) is None:
        library = _LIBRARIES[key] = native.Library(objects, [ENTRY_POINT], mpi.imports_for(objects))
    return library


def _build(family: Family, lengths: Sequence[int], env: ShapeEnv) -> Variant:
    prepare_runtime()
    (step, note), machine = family.member(lengths), native.host()
    compilation = Compilation(step, generic_backend(machine, env), more_passes=[_POOL_NUMBERS])
    compilation.graph("decomposed")
    with optimising(env):  # which the step does not show, if its arguments' shapes are numbers
        units = compilation.code
        program = link_program(step, compilation.plan, units, machine, family.origins())
    library = _linked(program.objects)
    constants = [*map(aligned, program.constants)]
    env.memo.clear()
    return Variant(env, replace(program, objects=()), units[0].table, library, constants, note)

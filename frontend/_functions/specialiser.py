"""Compiles a function for a call's signature, and keeps what it has compiled."""

from __future__ import annotations

import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from symgrad._functions import recompiles
from symgrad._functions.arguments import Argument, ArgumentType, cast_argument
from symgrad._functions.cached_variants import CachedVariants
from symgrad._functions.collector import compiling
from symgrad._functions.definition import Definition
from symgrad._functions.recompiles import Signature, TracedEnv
from symgrad._functions.stages import Stage
from symgrad.compiler.programs import CachedRunner, Runner
from symgrad.compiler.targets import find_target
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import CompilerError, GraphError, InputError
from symgrad.ir.step import Step
from symgrad.params import announcing_writes
from symgrad.runtime.executable import Call
from symgrad.runtime.program import OPEN
from symgrad.runtime.workspace import Workspace

_MAX_SPECIALISATIONS = 64  # the least recently used is dropped
_MAX_RECENT = 10  # each mismatch costs a call about a tenth of a microsecond

_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class Specialisation:
    call: Call
    failures: Sequence[Callable[[], Exception]]
    dtypes: Sequence[DType]
    positions: int
    """How many of the first arguments the user may pass by position."""
    weak_floats: Mapping[str, np.dtype[Any]]
    """The dtypes that it gave to Python's floats, where the graph had left them open."""
    family: Signature | None
    """For a variant with symbolic lengths, the signature with those left out."""
    pins: Sequence[str]
    """What fixed lengths that were declared open."""

    def checked(self, result: Any) -> Any:
        """Returns a native call's result, or raises the failure for an integer status."""
        if type(result) is int:
            raise self.failures[result - 1]()
        return result

    def run(self, arrays: Mapping[str, Argument]) -> Any:
        """Gives `NotImplemented` if it does not serve their shapes."""
        converted = tuple(map(cast_argument, arrays, arrays.values(), self.dtypes))
        return self.checked(self.call(converted, {}))


class Specialiser:
    """Its caller holds the lock of the function's parameters."""

    def __init__(
        self,
        definition: Definition,
        target: str,
        single_output: bool,
        memory_limit: int | None,
        debug: bool,
    ) -> None:
        self._definition, self._target, self._single_output = definition, target, single_output
        self._memory_limit, self._debug, self._has_warned = memory_limit, debug, False
        self._built: dict[Signature, Specialisation] = {}  # the latest comes last
        self.recent: Sequence[Specialisation] = ()
        """Those that native code can try on a call by itself, the latest first."""
        self.workspace = Workspace()
        # A memory limit is met by a plan for one size, and a NaN is traced at one size.
        fixing = {"the target 'numpy'": target == "numpy", "memory_limit": memory_limit is not None}
        self._open_axes = {} if any(fixing.values()) else definition.open_axes
        self._hindrances = [
            f"{name} fixes every length"
            for name, is_on in {**fixing, "debug": debug}.items()
            if is_on
        ]
        is_indexed = target == "llvm" and not self._hindrances and not isinstance(definition, Stage)
        self._cached = CachedVariants(definition) if is_indexed and self._open_axes else None

    def __repr__(self) -> str:
        """As users see the function."""
        definition = self._definition
        inputs = (name for name in definition.required if name not in definition.derived)
        listed = (f"{name}: {definition.types[name]}" for name in inputs)
        return f"<Function ({', '.join(listed)}) on {self._target}>"

    def build_declared(self) -> None:
        """Compiles a function whose declarations leave nothing open."""
        started, step = time.perf_counter(), self._definition.declared_step()
        signature = tuple(ArgumentType(x.node.name, x.shape) for x in step.arguments)
        self._built[signature] = self._build(step, signature, started)

    def call(self, signature: Signature, arrays: Mapping[str, Argument]) -> Any:
        """Runs the specialisation that serves these arguments, which it compiles if need be."""
        if not self.recent:  # so this may be the first call
            for name in self._definition.updates:
                self._definition.parameters[name].note_change()
        if known := self._built.get(signature):
            self._remember(signature, known)
            return known.run(arrays)
        family = self._family(signature)
        for first, variant in reversed([*self._built.items()]):
            if variant.family == family and (result := variant.run(arrays)) is not NotImplemented:
                self._remember(first, variant)
                return result
        return self._specialise_and_call(signature, arrays)

    def with_step(
        self, signature: Signature, use: Callable[[Step, TracedEnv | None], _Result]
    ) -> _Result:
        """Gives `use` the step for these arguments, with symbolic lengths where that works."""
        typed = self._definition.specialised_step
        if self._open_axes:
            env = TracedEnv()
            try:
                return env.solve(lambda: use(typed(signature, env), env))
            except (GraphError, InputError, CompilerError) as problem:
                obstacle = problem  # the message is clearer with numbers, if it is the user's
        result = use(typed(signature), None)
        if self._open_axes:
            recompiles.log_fixed_lengths(self, obstacle)
        return result

    def _family(self, signature: Signature) -> Signature:
        def opened(argument: ArgumentType) -> ArgumentType:
            axes: Container[int] = self._open_axes.get(argument.name, ())
            if self._open_axes and argument.name in self._definition.derived:
                axes = range(len(argument.shape))
            shape = (OPEN if axis in axes else n for axis, n in enumerate(argument.shape))
            return argument._replace(shape=(*shape,))

        return tuple(map(opened, signature))

    def _specialise_and_call(self, signature: Signature, arrays: Mapping[str, Argument]) -> Any:
        """Compiles and calls. Parameters of unknown shape are initialised only on success."""
        parameters = self._definition.parameters.values()
        waiting = [parameter for parameter in parameters if parameter.storage is None]
        try:
            specialisation = compiling(self._specialise, signature)
            if not waiting:  # then it is of use even if this call fails
                self._remember(signature, specialisation)
            result = specialisation.run(arrays)
        except BaseException:
            for parameter in waiting:
                parameter.storage = None
            raise
        self._remember(signature, specialisation)
        return result

    def _specialise(self, signature: Signature) -> Specialisation:
        started = time.perf_counter()
        built = self._recall(signature, started) or self.with_step(
            signature, lambda step, env: self._build(step, signature, started, env)
        )
        if len(self._built) + 1 >= recompiles.MANY and not self._has_warned:
            self._warn_of_many(self._built | {signature: built})
        return built

    def _warn_of_many(self, built: Mapping[Signature, Specialisation]) -> None:
        """Variants that differ only in their ranges count as one, since there can be only few."""
        kinds = {key if kept.pins else self._family(key): key for key, kept in built.items()}
        if len(kinds) >= recompiles.MANY:
            self._has_warned, definition = True, self._definition
            pins = [pin for kept in built.values() for pin in kept.pins]
            signatures = [
                tuple(x for x in key if x.name not in definition.derived) for key in kinds.values()
            ]
            recompiles.warn_of_many(self, signatures, definition.open_axes, pins)

    def _recall(self, signature: Signature, started: float) -> Specialisation | None:
        """A variant from the disk cache, without inferring its types."""
        cached = self._cached
        if not (found := cached and cached.find(signature, self._single_output, self.workspace)):
            return None
        runner, dtypes, scope = found
        return self._finish(runner, dtypes, signature, started, scope, True, ())

    def _build(
        self, step: Step, signature: Signature, started: float, env: TracedEnv | None = None
    ) -> Specialisation:
        step, definition = replace(step, memory_limit=self._memory_limit), self._definition
        storage = [
            definition.parameters[x.node.name].materialise((*map(int, x.shape),))
            for x in step.parameters
        ]
        names = [x.node.name for x in step.arguments]
        cached = self._cached if env and step.env and not env.pins else None
        listing = cached and cached.listing_of(step)
        runner = find_target(self._target)(
            step, names, storage, self._single_output, self.workspace
        )
        if self._debug:
            from symgrad.debugging import watched  # late, as few programs need it

            fixed = definition.specialised_step(signature) if step.env else step
            runner = runner._replace(call=watched(runner.call, fixed, storage))
        scope = env.scope(definition.named_lengths(signature)) if env else ""
        if cached and listing:
            cached.add(signature, listing._replace(scope=scope))
        pins = env.pins if env else [recompiles.FELL_BACK] * bool(self._open_axes)
        dtypes, is_open = [x.dtype for x in step.arguments], bool(step.env) and not self._debug
        return self._finish(
            runner, dtypes, signature, started, scope, is_open, self._hindrances or pins
        )

    def _finish(
        self,
        runner: Runner,
        dtypes: Sequence[DType],
        signature: Signature,
        started: float,
        scope: str,
        is_open: bool,
        pins: Sequence[str],
    ) -> Specialisation:
        definition, names = self._definition, [argument.name for argument in signature]
        seconds, is_cached = time.perf_counter() - started, isinstance(runner, CachedRunner)
        recompiles.log_compile(self, signature, [*self._built], seconds, is_cached, scope)
        updated = (definition.parameters[name] for name in definition.updates if name not in names)
        call = announcing_writes(runner.call, updated)
        positions = _common_prefix_length(names, definition.positional)
        weak_floats = {
            given.name: dtype.numpy
            for given, dtype in zip(signature, dtypes, strict=True)
            if given.is_weak and given.dtype is DType.float64 and dtype.is_float
        }
        family = self._family(signature) if is_open else None
        return Specialisation(call, runner.failures, dtypes, positions, weak_floats, family, pins)

    def _remember(self, signature: Signature, specialisation: Specialisation) -> None:
        self._built.pop(signature, None)
        self._built[signature] = specialisation
        if len(self._built) > _MAX_SPECIALISATIONS:
            del self._built[next(iter(self._built))]
        # Only native code can tell quickly whether a call fits, and it goes by types alone.
        if not self._definition.static_arguments and not self._debug:
            self.recent = list(self._built.values())[::-1][:_MAX_RECENT]


def _common_prefix_length(first: Sequence[str], second: Sequence[str]) -> int:
    matches = [a == b for a, b in zip(first, second, strict=False)]
    return [*matches, False].index(False)

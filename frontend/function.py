"""`compile`, and the functions that it returns."""

from __future__ import annotations

import contextlib
import contextvars
import math
import numbers
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from symgrad._expressions.lengths import Length
from symgrad._functions import recompiles, training_mode
from symgrad._functions.arguments import (
    Argument,
    ArgumentType,
    argument_arrays,
    cast_argument,
    cast_array,
    constant_value_of,
    has_dtype,
    own_dtype,
    round_floats,
    round_numbers,
)
from symgrad._functions.cached_variants import CachedVariants
from symgrad._functions.collector import full_collections_postponed
from symgrad._functions.definition import Definition
from symgrad._functions.recompiles import Signature, TracedEnv
from symgrad._functions.stages import Stage, call_in_stages, stages_of
from symgrad._parameters import forking
from symgrad._parameters.guards import holding
from symgrad.compiler.programs import CachedRunner, Runner
from symgrad.compiler.targets import find_target, is_device, peak_memory
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import CompilerError, GraphError, InputError
from symgrad.ir.step import Step
from symgrad.ir.streams import is_stream
from symgrad.params import (
    Parameter,
    Params,
    announcing_writes,
    bound_parameter,
    common_guard,
    locked,
    name_of,
    parameters_behind,
)
from symgrad.runtime.cuda import device
from symgrad.runtime.executable import Call
from symgrad.runtime.program import OPEN
from symgrad.runtime.workspace import Workspace
from symgrad.symbol import Symbol, is_group, outputs_of, values_of

if TYPE_CHECKING:
    from symgrad.compiler.profiling import Profile

_MAX_SPECIALISATIONS = 64  # the least recently used is dropped
_MAX_RECENT = 10  # each mismatch costs a call about a tenth of a microsecond

_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class _Specialisation:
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


class Function:
    """A compiled graph. Call it with arrays, by variable name or in the order of `inputs`.

    A call either finishes and makes all of its updates, or raises and makes none.
    """

    def __init__(
        self,
        definition: Definition,
        target: str,
        single_output: bool,
        memory_limit: int | None = None,
        debug: bool = False,
    ) -> None:
        self._memory_limit, self._debug, self._has_warned = memory_limit, debug, False
        self._definition, self._target, self._single_output = definition, target, single_output
        self._params = Params(definition.parameters)
        self._guard = common_guard(definition.parameters.values())
        self._result_type = np.ndarray if single_output else list
        self._specialisations: dict[Signature, _Specialisation] = {}  # the latest comes last
        self._recent: Sequence[_Specialisation] = ()  # the latest comes first
        self._workspace = Workspace()
        # A memory limit is met by a plan for one size, and a NaN is traced at one size.
        options = {
            "the target 'numpy'": target == "numpy",
            "memory_limit": memory_limit is not None,
            "debug": debug,
        }
        self._hindrance = [f"{name} fixes every length" for name, is_on in options.items() if is_on]
        self._open_axes = {} if self._hindrance else definition.open_axes
        self._float_dtypes = {
            name: dtype.numpy
            for name, (_, dtype) in definition.types.items()
            if dtype is not None and dtype.is_float
        }
        self._is_declared = all(definition.types[name].is_complete for name in definition.required)
        self._stages = [
            (stage, Function(stage, target, single_output, memory_limit, debug))
            if not stage.part.counted
            else (stage, Function(stage, target, False, memory_limit))
            for stage in stages_of(definition)
        ]
        self._is_declared &= not definition.static_arguments and not self._stages
        is_indexed = target == "llvm" and self._open_axes and not isinstance(definition, Stage)
        self._cached_variants = CachedVariants(definition) if is_indexed else None
        if self._is_declared:
            started, step = time.perf_counter(), definition.declared_step()
            signature = tuple(ArgumentType(x.node.name, x.shape) for x in step.arguments)
            with holding([self._guard]):
                self._specialisations[signature] = self._build(step, signature, started)

    @property
    def params(self) -> Params:
        """The live parameters. Pass them to `compile` to share them with another function."""
        return self._params

    @property
    def target(self) -> str:
        return self._target

    @property
    def memory_limit(self) -> int | None:
        return self._memory_limit

    @property
    def debug(self) -> bool:
        return self._debug

    def peak_memory(self, /, *args: Any, **kwargs: Any) -> int:
        """The bytes that a call with these arguments would work in. Nothing is run or allocated.

        That is its intermediates and its outputs, but not its arguments, parameters or constants. A
        function whose shapes and dtypes are all declared needs no arguments.
        """

        def measure(step: Step, env: TracedEnv | None = None) -> int:
            return peak_memory(replace(step, memory_limit=self._memory_limit), self._target)

        self._refuse_stages("peak_memory")
        with holding([self._guard]):
            if self._is_declared and not args and not kwargs:
                return measure(self._definition.declared_step())
            given = self._bind(args, kwargs)
            with argument_arrays(given, self._target) as arrays:
                return self._with_step(self._signature(given, arrays), measure)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Times each kernel over several calls with these arguments. No parameter changes."""
        from symgrad.compiler.profiling import profile  # late, as few programs need it

        if self._target != "llvm":
            raise InputError(f"only the target 'llvm' can be profiled, not {self._target!r}")
        self._refuse_stages("profile")
        with holding([self._guard]):
            given = self._bind(args, kwargs)
            with argument_arrays(given, self._target) as arrays:
                step = self._definition.specialised_step(self._signature(given, arrays))
            stored = self._definition.parameters
            parameters = [stored[x.node.name].copy_of_value(x.shape) for x in step.parameters]
        dtypes = [x.dtype for x in step.arguments]
        arguments = [*map(cast_array, arrays, map(np.asarray, arrays.values()), dtypes)]
        return profile(replace(step, memory_limit=self._memory_limit), arguments, parameters)

    def _refuse_stages(self, method: str) -> None:
        if self._stages:
            (node, *_), *_ = self._stages[0][0].part.counted.values()
            problem = f"{method} needs every length before a call runs, but one depends on data"
            raise InputError(f"{problem}\n  in {node.origin}")

    def __repr__(self) -> str:
        inputs = (
            name for name in self._definition.required if name not in self._definition.derived
        )
        listed = (f"{name}: {self._definition.types[name]}" for name in inputs)
        return f"<Function ({', '.join(listed)}) on {self._target}>"

    def __copy__(self) -> Function:
        """A shallow copy would share the parameters, which are all that can change."""
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # `with` would add a fifth to a small call. Acquiring inside the `try` leaves no gap for an
        # interrupt; if one ends the wait itself, the lock is another thread's and refuses release.
        guard = self._guard
        try:
            guard.lock.acquire()
            if guard.successor is None:
                if device.OPENED:
                    self._fetch_parameters()
                # Most calls are just like a recent one, and native code checks that far sooner.
                for recent in self._recent:
                    if len(args) <= recent.positions:
                        result = recent.call(args, kwargs)
                        if type(result) is self._result_type:
                            return result
                        if result is not NotImplemented:
                            return recent.checked(result)
                return self._round_and_call(args, kwargs)
        finally:
            try:  # noqa: SIM105  (free, unlike contextlib.suppress)
                guard.lock.release()
            except RuntimeError:
                pass
        self._guard = guard.root  # a later function has joined our parameters to others
        return self(*args, **kwargs)

    def _fetch_parameters(self) -> None:
        """Copies back parameters that are newer on a device: host code reads fixed addresses."""
        if not is_device(self._target):
            for name, parameter in self._definition.parameters.items():
                if (storage := parameter.storage) is not None:
                    (storage.claim if name in self._definition.updates else storage.host)()

    def _round_and_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Fast path: casts float arguments to their dtypes, and retries recent specialisations."""
        given = dict(zip(self._definition.positional, args, strict=False), **kwargs)
        if len(given) == len(args) + len(kwargs):
            with contextlib.suppress(FloatingPointError):  # the slow path names the argument
                round_floats(given, self._float_dtypes)
                for recent in self._recent:
                    weak = recent.weak_floats
                    result = recent.call((), round_numbers(given, weak) if weak else given)
                    if result is not NotImplemented:
                        return recent.checked(result)
        return self._convert_and_call(self._bind(args, kwargs))

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name, in an order that does not depend on how they were passed."""
        definition = self._definition
        positional, required = definition.positional, definition.required
        if args and not positional and required:
            raise InputError(f"pass {required} by name, or give compile an order as inputs")
        if len(args) > len(positional):
            raise InputError(f"{len(args)} arguments are too many for the inputs {positional}")
        given = dict(zip(positional, args, strict=False))
        for name in kwargs:
            if name in given:
                raise InputError(f"{name!r} is given both by position and by name")
            if name not in definition.variables:
                raise InputError(f"there is no input {name!r}; the inputs are {required}")
        given |= kwargs
        if missing := [name for name in required if name not in given]:
            raise InputError(f"missing input {', '.join(map(repr, missing))}")
        return {name: given[name] for name in (*positional, *definition.variables) if name in given}

    def _signature(self, given: Mapping[str, Any], arrays: Mapping[str, Argument]) -> Signature:
        return tuple(self._type_of(name, arrays[name], data) for name, data in given.items())

    def _convert_and_call(self, given: Mapping[str, Any]) -> Any:
        if self._stages:
            return call_in_stages(self._stages, given)
        with argument_arrays(given, self._target) as arrays:
            signature = self._signature(given, arrays)
            if not self._recent:  # so this may be the first call
                for name in self._definition.updates:
                    self._definition.parameters[name].note_change()
            if known := self._specialisations.get(signature):
                self._remember(signature, known)
                return _run(known, arrays)
            family = self._family(signature)
            for first, variant in reversed([*self._specialisations.items()]):
                if (
                    variant.family == family
                    and (got := _run(variant, arrays)) is not NotImplemented
                ):
                    self._remember(first, variant)
                    return got
            return self._specialise_and_call(signature, arrays)

    def _family(self, signature: Signature) -> Signature:
        def opened(argument: ArgumentType) -> ArgumentType:
            axes: Container[int] = self._open_axes.get(argument.name, ())
            if self._open_axes and argument.name in self._definition.derived:
                axes = range(len(argument.shape))
            shape = (OPEN if axis in axes else n for axis, n in enumerate(argument.shape))
            return argument._replace(shape=(*shape,))

        return tuple(map(opened, signature))

    def _type_of(self, name: str, array: Argument, data: Any) -> ArgumentType:
        constant_value = (
            constant_value_of(name, array) if name in self._definition.static_arguments else None
        )
        if self._definition.types[name].dtype is not None:
            return ArgumentType(name, array.shape, constant_value=constant_value)
        dtype = own_dtype(name, array)
        return ArgumentType(name, array.shape, dtype, not has_dtype(data), constant_value)

    def _specialise_and_call(self, signature: Signature, arrays: Mapping[str, Argument]) -> Any:
        """Compiles and calls. Parameters of unknown shape are initialised only on success."""
        waiting = [
            parameter
            for parameter in self._definition.parameters.values()
            if parameter.storage is None
        ]
        try:
            specialisation = _compiling(self._specialise, signature)
            if not waiting:  # then it is of use even if this call fails
                self._remember(signature, specialisation)
            result = _run(specialisation, arrays)
        except BaseException:
            for parameter in waiting:
                parameter.storage = None
            raise
        self._remember(signature, specialisation)
        return result

    def _specialise(self, signature: Signature) -> _Specialisation:
        started = time.perf_counter()
        built = self._recall(signature, started) or self._with_step(
            signature, lambda step, env: self._build(step, signature, started, env)
        )
        if len(self._specialisations) + 1 >= recompiles.MANY and not self._has_warned:
            self._warn_of_many(self._specialisations | {signature: built})
        return built

    def _warn_of_many(self, built: Mapping[Signature, _Specialisation]) -> None:
        """Variants that differ only in their ranges count as one, since there can be only few."""
        kinds = {key if kept.pins else self._family(key): key for key, kept in built.items()}
        if len(kinds) >= recompiles.MANY:
            self._has_warned = True
            pins = [pin for kept in built.values() for pin in kept.pins]
            definition = self._definition
            signatures = [
                tuple(x for x in key if x.name not in definition.derived) for key in kinds.values()
            ]
            recompiles.warn_of_many(self, signatures, definition.open_axes, self._hindrance or pins)

    def _with_step(
        self, signature: Signature, use: Callable[[Step, TracedEnv | None], _Result]
    ) -> _Result:
        """Gives `use` the step for these arguments, with symbolic lengths where that works."""
        if self._open_axes:
            env = TracedEnv()
            try:
                return env.solve(
                    lambda: use(self._definition.specialised_step(signature, env), env)
                )
            except (GraphError, InputError, CompilerError) as problem:
                obstacle = problem  # the message is clearer with numbers, if it is the user's
        result = use(self._definition.specialised_step(signature), None)
        if self._open_axes:
            recompiles.log_fixed_lengths(self, obstacle)
        return result

    def _recall(self, signature: Signature, started: float) -> _Specialisation | None:
        """A variant from the disk cache, without inferring its types."""
        cached = self._cached_variants
        if not (found := cached and cached.find(signature, self._single_output, self._workspace)):
            return None
        runner, dtypes, scope = found
        return self._finish(runner, dtypes, signature, started, scope, True, ())

    def _build(
        self, step: Step, signature: Signature, started: float, env: TracedEnv | None = None
    ) -> _Specialisation:
        step = replace(step, memory_limit=self._memory_limit)
        parameters = self._definition.parameters
        storage = [
            parameters[x.node.name].materialise((*map(int, x.shape),)) for x in step.parameters
        ]
        names = [x.node.name for x in step.arguments]
        cached = self._cached_variants if env and step.env and not env.pins else None
        listing = cached and cached.listing_of(step)
        runner = find_target(self._target)(
            step, names, storage, self._single_output, self._workspace
        )
        if self._debug:
            from symgrad.debugging import watched  # late, as few programs need it

            runner = runner._replace(call=watched(runner.call, step, storage))
        scope = env.scope(self._definition.named_lengths(signature)) if env else ""
        if cached and listing:
            cached.add(signature, listing._replace(scope=scope))
        pins = env.pins if env else [recompiles.FELL_BACK] * bool(self._open_axes)
        dtypes = [x.dtype for x in step.arguments]
        return self._finish(runner, dtypes, signature, started, scope, bool(step.env), pins)

    def _finish(
        self,
        runner: Runner,
        dtypes: Sequence[DType],
        signature: Signature,
        started: float,
        scope: str,
        is_symbolic: bool,
        pins: Sequence[str],
    ) -> _Specialisation:
        definition, names = self._definition, [argument.name for argument in signature]
        seconds, is_cached = time.perf_counter() - started, isinstance(runner, CachedRunner)
        recompiles.log_compile(self, signature, [*self._specialisations], seconds, is_cached, scope)
        updated = (definition.parameters[name] for name in definition.updates if name not in names)
        call = announcing_writes(runner.call, updated)
        positions = _common_prefix_length(names, definition.positional)
        weak_floats = {
            given.name: dtype.numpy
            for given, dtype in zip(signature, dtypes, strict=True)
            if given.is_weak and given.dtype is DType.float64 and dtype.is_float
        }
        family = self._family(signature) if is_symbolic else None
        return _Specialisation(call, runner.failures, dtypes, positions, weak_floats, family, pins)

    def _remember(self, signature: Signature, specialisation: _Specialisation) -> None:
        self._specialisations.pop(signature, None)
        self._specialisations[signature] = specialisation
        if len(self._specialisations) > _MAX_SPECIALISATIONS:
            del self._specialisations[next(iter(self._specialisations))]
        # Only native code can tell quickly whether a call fits, and it goes by types alone.
        if not self._definition.static_arguments and not self._debug:
            self._recent = list(self._specialisations.values())[::-1][:_MAX_RECENT]


def _compiling(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Runs `work` in a copied context, so an interrupt cannot leak a pass's context variables."""
    with full_collections_postponed():
        return contextvars.copy_context().run(work, *arguments)


def _run(specialisation: _Specialisation, arrays: Mapping[str, Argument]) -> Any:
    converted = tuple(map(cast_argument, arrays, arrays.values(), specialisation.dtypes))
    return specialisation.checked(specialisation.call(converted, {}))


def _common_prefix_length(first: Sequence[str], second: Sequence[str]) -> int:
    matches = [a == b for a, b in zip(first, second, strict=False)]
    return [*matches, False].index(False)


def definition_of(function: Function) -> Definition:
    return function._definition


def gives_one_array(function: Function) -> bool:
    return function._single_output


def compile(
    outputs: Symbol | Iterable[Symbol],
    inputs: Iterable[Symbol | str] | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    updates: Mapping[Symbol, Any] | None = None,
    target: str = "llvm",
    memory_limit: float | None = None,
    debug: bool = False,
) -> Function:
    """Compiles a graph into a function from arrays to arrays.

    One symbol gives one array, and a list or a group gives a list. `inputs` orders the positional
    arguments. `params` maps names to first values, or is another function's `params`, which are
    then shared. `updates` maps parameters to their next values: outputs see the old ones, and then
    all change at once. `memory_limit` holds `Function.peak_memory` to so many bytes, by computing
    some values twice. With `debug`, a call whose results depend on a NaN or an infinity raises a
    `FloatingPointError` that says where it arose.

    Lengths that are declared by name or as `None` stay open: a few variants serve all their sizes.
    Other shapes and dtypes that are still unknown come from each call, and new ones compile again.
    """
    listed = _listed_inputs(inputs)
    params = _mapping(params, "params maps names to arrays")
    updates = _mapping(updates, "updates maps parameters to their next values")
    given = {} if isinstance(params, Params) else {name_of(k): v for k, v in params.items()}
    next_values = [value for value in updates.values() if isinstance(value, Symbol)]
    if not isinstance(outputs, Symbol):
        outputs = Symbol(values_of(outputs), is_group=not isinstance(outputs, Length))
    training_mode.check_graph(values_of(outputs), values_of(next_values))
    options = {"target": target, "memory_limit": memory_limit, "debug": debug}
    return compile_over(outputs, listed, updates, parameters_behind(params), given, **options)


def compile_over(
    outputs: Symbol,
    inputs: Sequence[Symbol | str],
    updates: Mapping[Symbol, Any],
    shared: Mapping[str, Parameter],
    given: Mapping[str, Any],
    *,
    target: Any,
    memory_limit: Any,
    debug: Any = False,
) -> Function:
    """`compile`, with `params` taken apart into `shared` parameters and `given` first values."""
    find_target(target)
    if not isinstance(debug, bool | np.bool_):
        raise TypeError(f"debug is True or False, so it cannot be {debug!r}")
    limit = _whole_bytes(memory_limit)
    definition = _compiling(Definition, values_of(outputs), inputs, updates, shared, given)
    function = _compiling(Function, definition, target, not is_group(outputs), limit, bool(debug))
    with locked(definition.first_values):
        while definition.first_values:
            Parameter.assign(*definition.first_values.popitem())
    for name, parameter in definition.parameters.items():
        variable = definition.variables[name]
        if is_stream(variable):
            forking.watch(variable, parameter)
        elif variable.attrs["init"] is not None and not bound_parameter(variable):
            parameter.stand_for(variable)
    return function


def _listed_inputs(inputs: Iterable[Symbol | str] | None) -> list[Symbol | str]:
    if inputs is None:
        return []
    if not isinstance(inputs, Iterable) or isinstance(inputs, Mapping | set | frozenset):
        raise TypeError(f"inputs lists variables in order, so it cannot be {type(inputs).__name__}")
    if isinstance(inputs, Symbol):
        return [*outputs_of(inputs)]
    return [inputs] if isinstance(inputs, str) else list(inputs)


def _whole_bytes(limit: Any) -> int | None:
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, numbers.Real):
        raise TypeError(f"memory_limit is a number of bytes, so it cannot be {limit!r}")
    if not 0 <= float(limit) < math.inf:
        raise InputError(f"memory_limit must be finite and not negative, not {limit}")
    return int(float(limit))


def _mapping(argument: Mapping[Any, Any] | None, meaning: str) -> Mapping[Any, Any]:
    if argument is not None and not isinstance(argument, Mapping):
        raise TypeError(f"{meaning}, so it cannot be {type(argument).__name__}")
    return {} if argument is None else argument

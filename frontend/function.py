"""`compile`, and the functions that it returns."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad._expressions import pytrees
from symgrad._expressions.lengths import Length
from symgrad._functions import training_mode
from symgrad._functions.arguments import (
    Argument,
    ArgumentType,
    argument_arrays,
    cast_array,
    constant_value_of,
    has_dtype,
    own_dtype,
    round_floats,
    round_numbers,
)
from symgrad._functions.collector import compiling
from symgrad._functions.definition import Definition
from symgrad._functions.layouts import Layout
from symgrad._functions.recompiles import Signature
from symgrad._functions.specialiser import Specialiser
from symgrad._functions.stages import call_in_stages, stages_of
from symgrad._parameters import forking
from symgrad._parameters.guards import holding
from symgrad._suggestions import explain_members
from symgrad.compiler.targets import find_target, is_device, peak_memory
from symgrad.ir.errors import InputError
from symgrad.ir.step import Step
from symgrad.ir.streams import is_stream
from symgrad.params import (
    Parameter,
    Params,
    bound_parameter,
    common_guard,
    locked,
    name_of,
    parameters_behind,
)
from symgrad.runtime.cuda import device
from symgrad.runtime.executable import recycle_outputs
from symgrad.symbol import Symbol, is_group, outputs_of, values_of

if TYPE_CHECKING:
    from symgrad.compiler.profiling import Profile


@explain_members("Function")
class Function:
    """A compiled graph, which `sg.compile` makes.

    Call it with arrays, by variable name or in the order of `inputs`. A call either finishes and
    makes all of its updates, or raises and makes none.

    Example:
        >>> x = sym.Variable("x")
        >>> f = sg.compile(2 * x, [x])
        >>> float(f(3.0)), float(f(x=4.0))
        (6.0, 8.0)
    """

    def __init__(
        self,
        definition: Definition,
        target: str,
        single_output: bool,
        memory_limit: int | None = None,
        debug: bool = False,
    ) -> None:
        self._memory_limit, self._debug = memory_limit, debug
        self._definition, self._target, self._single_output = definition, target, single_output
        self._params = Params(definition.parameters)
        self._guard = common_guard(definition.parameters.values())
        self._result_type = np.ndarray if single_output else list
        self._specialiser = Specialiser(definition, target, single_output, memory_limit, debug)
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
        if self._is_declared:
            with holding([self._guard]):
                self._specialiser.build_declared()

    @property
    def params(self) -> Params:
        """The live parameters. Pass them to `compile` to share them with another function.

        Example:
            >>> w = sym.Variable("w", init=2.0)
            >>> f = sg.compile(w * w)
            >>> f.params["w"] = 3.0
            >>> float(f())
            9.0
        """
        return self._params

    @property
    def target(self) -> str:
        """The target that it was compiled for, such as `"llvm"`."""
        return self._target

    @property
    def memory_limit(self) -> int | None:
        """The bytes that a call may work in, or `None` for no limit."""
        return self._memory_limit

    @property
    def debug(self) -> bool:
        """Whether calls stop at a NaN or an infinity."""
        return self._debug

    def peak_memory(self, /, *args: Any, **kwargs: Any) -> int:
        """The bytes that a call with `args` and `kwargs` would work in.

        That is its intermediates and its outputs, but not its arguments, parameters or constants.
        Nothing is run or allocated. A function whose shapes and dtypes are all declared needs no
        arguments.
        """

        def measure(step: Step, *_: object) -> int:
            return peak_memory(replace(step, memory_limit=self._memory_limit), self._target)

        self._refuse_stages("peak_memory")
        with holding([self._guard]):
            if self._is_declared and not args and not kwargs:
                return measure(self._definition.declared_step())
            given = self._bind(args, kwargs)
            with argument_arrays(given, self._target) as arrays:
                return self._specialiser.with_step(self._signature(given, arrays), measure)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Times each kernel over several calls, on the target `"llvm"`. No parameter changes.

        Args:
            *args: The arguments of a call, by position.
            **kwargs: Those by name.

        Returns:
            A profile, which prints as a table. It has the median `seconds` of a call, and
            `kernels`, the slowest first.
        """
        from symgrad.compiler.profiling import profile  # late, as few programs need it

        if self._target != "llvm":
            raise InputError(f"only the target 'llvm' can be profiled, not {self._target!r}")

        def timed(step: Step, *_: object) -> Profile:
            stored, dtypes = self._definition.parameters, [x.dtype for x in step.arguments]
            parameters = [
                stored[x.node.name].copy_of_value((*map(int, x.shape),)) for x in step.parameters
            ]
            arguments = [*map(cast_array, arrays, map(np.asarray, arrays.values()), dtypes)]
            return profile(replace(step, memory_limit=self._memory_limit), arguments, parameters)

        self._refuse_stages("profile")
        with holding([self._guard]):
            given = self._bind(args, kwargs)
            with argument_arrays(given, self._target) as arrays:
                return self._specialiser.with_step(self._signature(given, arrays), timed)

    def _refuse_stages(self, method: str) -> None:
        if self._stages:
            (node, *_), *_ = self._stages[0][0].part.counted.values()
            problem = f"{method} needs every length before a call runs, but one depends on data"
            raise InputError(f"{problem}\n  in {node.origin}")

    def __repr__(self) -> str:
        return repr(self._specialiser)

    def __copy__(self) -> Function:
        """A shallow copy would share the parameters, which are all that can change."""
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the graph, and then updates the parameters.

        Args:
            *args: Arrays or numbers, in the order of `inputs`. They are cast to the variables'
                dtypes, and never written to.
            **kwargs: The same, by variable name. A parameter that is given here takes that value
                for one call, and its stored value is not updated.

        Returns:
            One new array, or a list or a dict of them, in the form of the outputs.
        """
        # `with` would add a fifth to a small call. Acquiring inside the `try` leaves no gap for an
        # interrupt; if one ends the wait itself, the lock is another thread's and refuses release.
        guard = self._guard
        try:
            guard.lock.acquire()
            if guard.successor is None:
                if device.OPENED:
                    self._fetch_parameters()
                # Most calls are just like a recent one, and native code checks that far sooner.
                for recent in self._specialiser.recent:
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
        return Function.__call__(self, *args, **kwargs)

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
                for recent in self._specialiser.recent:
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
            return self._specialiser.call(self._signature(given, arrays), arrays)

    def _type_of(self, name: str, array: Argument, data: Any) -> ArgumentType:
        constant_value = (
            constant_value_of(name, array) if name in self._definition.static_arguments else None
        )
        if self._definition.types[name].dtype is not None:
            return ArgumentType(name, array.shape, constant_value=constant_value)
        dtype = own_dtype(name, array)
        return ArgumentType(name, array.shape, dtype, not has_dtype(data), constant_value)


class LaidOutFunction(Function):
    """A function that takes or gives pytrees, such as dicts."""

    _layout: Layout

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        results = super().__call__(*self._layout.leaves_of(args), **kwargs)
        return self._layout.outputs.unflatten([results] if self._single_output else results)

    def peak_memory(self, /, *args: Any, **kwargs: Any) -> int:
        return super().peak_memory(*self._layout.leaves_of(args), **kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        return super().profile(*self._layout.leaves_of(args), **kwargs)


class Compilable:
    """The base of what stands for a compiled function, namely a jitted one."""

    def compile(self) -> Function:
        raise NotImplementedError


def as_function(candidate: Any) -> Any:
    """The compiled function behind a jitted one. Anything else stays as it is."""
    return candidate.compile() if isinstance(candidate, Compilable) else candidate


def laid_out(function: Function, layout: Layout | None) -> Function:
    """The same code and parameters, behind another interface."""
    if layout is None:
        return function
    twin = object.__new__(LaidOutFunction)
    vars(twin).update(vars(function), _layout=layout)
    return twin


def layout_of(function: Function) -> Layout | None:
    return function._layout if isinstance(function, LaidOutFunction) else None


def definition_of(function: Function) -> Definition:
    return function._definition


def with_recycled_outputs(function: Function) -> Function:
    """For a function with many large results that soon die, as a step's saved activations do."""
    recycle_outputs(function._specialiser.workspace)
    return function


def gives_one_array(function: Function) -> bool:
    return function._single_output


def compile(
    outputs: Symbol | Iterable[Any] | Mapping[Any, Any],
    inputs: Iterable[Any] | Mapping[Any, Any] | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    updates: Mapping[Symbol, Any] | None = None,
    target: str = "llvm",
    memory_limit: float | None = None,
    debug: bool = False,
) -> Function:
    """Compiles a graph into a function from arrays to arrays.

    Lengths that are declared by name or as `None` stay open: a few variants serve all their sizes.
    Other shapes and dtypes that are still unknown come from each call, and new ones compile again.

    Args:
        outputs: A symbol, which gives one array; a list or a group, which gives a list; or a dict,
            which gives a dict.
        inputs: The variables or their names, in the order of the positional arguments. A dict of
            variables there takes a dict of arrays. Without it, arguments go by name alone.
        params: First values by name, which make those variables parameters. Or another function's
            `params`, which are then shared.
        updates: The next value of each parameter, such as an optimiser's `updates(loss)`. Outputs
            see the old values, and then all change at once.
        target: `"llvm"` for native code, `"cuda"` for a GPU, `"cuda-sim"` for a simulated one, or
            `"numpy"` for an interpreter.
        memory_limit: Holds `Function.peak_memory` to so many bytes, by computing some values twice.
        debug: Whether a call whose results depend on a NaN or an infinity raises a
            `FloatingPointError` that says where it arose.

    Returns:
        A `Function`.

    Example:
        >>> x = sym.Variable("x", shape=("n",), dtype="float64")
        >>> y = sym.sum(x * x)
        >>> sg.compile([y, sg.grad(y, x)], [x])([1.0, 2.0])
        [array(5.), array([2., 4.])]
    """
    listed, outputs, layout = _flattened(_listed_inputs(inputs), outputs)
    params = _mapping(params, "params maps names to arrays")
    updates = _mapping(updates, "updates maps parameters to their next values")
    given = {} if isinstance(params, Params) else {name_of(k): v for k, v in params.items()}
    next_values = [value for value in updates.values() if isinstance(value, Symbol)]
    if not isinstance(outputs, Symbol):
        outputs = Symbol(values_of(outputs), is_group=not isinstance(outputs, Length))
    training_mode.check_graph(values_of(outputs), values_of(next_values))
    options = {"target": target, "memory_limit": memory_limit, "debug": debug}
    function = compile_over(outputs, listed, updates, parameters_behind(params), given, **options)
    return laid_out(function, layout)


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
    limit = check_options(target, memory_limit, debug)
    definition = compiling(Definition, values_of(outputs), inputs, updates, shared, given)
    function = compiling(Function, definition, target, not is_group(outputs), limit, bool(debug))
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


def check_options(target: Any, memory_limit: Any, debug: Any) -> int | None:
    """Returns the limit as a whole number."""
    find_target(target)
    if not isinstance(debug, bool | np.bool_):
        raise TypeError(f"debug is True or False, so it cannot be {debug!r}")
    return _whole_bytes(memory_limit)


def _flattened(inputs: list[Any], outputs: Any) -> tuple[list[Any], Any, Layout | None]:
    """Both without their dicts and inner lists, and the layout that restores those."""
    if not (pytrees.is_nested(inputs) or pytrees.is_nested(outputs)):
        return inputs, outputs, None
    is_listed = isinstance(outputs, tuple | Iterator) or (
        isinstance(outputs, Symbol) and is_group(outputs)
    )
    leaves, structure = pytrees.flatten_operands((inputs, [*outputs] if is_listed else outputs))
    layout, count = Layout.of(*structure.unflatten(leaves)), structure.child(0).num_leaves
    return leaves[:count], outputs if structure.child(1).is_leaf() else leaves[count:], layout


def _listed_inputs(inputs: Iterable[Any] | None) -> list[Any]:
    if inputs is None or isinstance(inputs, Mapping):
        return [] if inputs is None else [inputs]
    if not isinstance(inputs, Iterable) or isinstance(inputs, set | frozenset):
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

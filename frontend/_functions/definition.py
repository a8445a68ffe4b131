"""A function's graph and the roles of its variables, from which each specialisation is typed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from symgrad._functions.arguments import (
    ArgumentType,
    NamedLengths,
    as_exact_array,
    cast_array,
    check_shape,
)
from symgrad._parameters.sharing import check_none_starts_afresh, existing_parameters
from symgrad._parameters.typing import (
    assume_parameter,
    default_to_scalars,
    make_parameters,
    settings_among,
)
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.names import quoted
from symgrad.ir.op import graph_error
from symgrad.ir.ops.conversion import ensure_like
from symgrad.ir.ops.sources import variable
from symgrad.ir.sizes import ShapeEnv
from symgrad.ir.state import state_changes, trained_state
from symgrad.ir.step import Step
from symgrad.ir.types import TensorType
from symgrad.params import Parameter, bound_parameter, locked
from symgrad.passes.inference import Inference, require_complete
from symgrad.symbol import Symbol, named_variables, value_of, variable_of, weak_operand


class Definition:
    outputs: Sequence[Value]
    updates: dict[str, Value]
    """The next values of parameters, by name."""
    results: Sequence[Value]
    """The outputs, and then the next values."""
    stated_updates: dict[Value, Value]
    """The updates as `compile` was given them, without the mutations that operators add."""
    variables: dict[str, Node]
    positional: list[str]
    """The variables that may be passed by position, in order."""
    parameters: dict[str, Parameter]
    first_values: dict[Parameter, Array]
    """What `compile` was given for parameters that exist already, to write once it is done."""
    required: list[str]
    """The variables that every call must give."""
    static_arguments: list[str]
    """The required variables whose elements determine some shape."""
    types: dict[str, TensorType]
    """What is known of each variable before any call."""
    open_axes: dict[str, dict[int, str]]
    """For each input, the axes whose lengths one program leaves open, and those lengths' names."""
    derived: Set[str] = frozenset()
    """The inputs whose shapes follow from the others'. Only a stage has any."""
    _unspent: list[Inference]
    """Caches at most one inference that no call has constrained, for the first specialisation."""

    def __init__(
        self,
        outputs: Sequence[Value],
        inputs: Sequence[Symbol | str],
        updates: Mapping[Symbol, Any],
        shared: Mapping[str, Parameter],
        given: Mapping[str, Any],
        is_pure: bool = False,
    ) -> None:
        """`shared` parameters are another function's; `given` ones are first values.

        A pure function changes nothing, so to it an operator's state is an input like any other.
        """
        listed = [variable_of(x, "an input").out for x in inputs if not isinstance(x, str)]
        changes = {} if is_pure else _changes(outputs, updates)
        updated, next_values = [old.node for old in changes], changes.values()
        self.outputs = outputs
        self.updates = {node.name: new for node, new in zip(updated, next_values, strict=True)}
        self.stated_updates = {value_of(old): weak_operand(new) for old, new in updates.items()}
        self.results = [*outputs, *next_values]
        self.variables = named_variables([*self.results, *listed])
        self.positional = [x if isinstance(x, str) else x.name for x in inputs]
        self._check_names([*self.positional, *given])

        inference = self._bare_inference()
        trains = any(bound_parameter(old.node) for old in self.stated_updates)
        existing = existing_parameters(inference.variables, shared, given, trains)
        with locked(existing.values()):
            self.parameters = make_parameters(inference, existing, given)
        check_none_starts_afresh(self.variables, self.parameters, shared)
        self.first_values = {
            parameter: _fitted(parameter, given[name])
            for name, parameter in existing.items()
            if name in given
        }
        for node in updated:
            if node.name not in self.parameters:
                problem = f"only a parameter can be updated: give {node.name!r} an init"
                raise graph_error(problem, node.origin)
        in_order = dict.fromkeys([*self.positional, *self.variables])
        self.required = [name for name in in_order if name not in self.parameters]
        self.static_arguments = [node.name for node in inference.static_variables]
        for name in self.parameters.keys() & self.static_arguments:
            problem = f"a shape depends on the elements of the parameter {name!r}, which may change"
            raise graph_error(problem, self.variables[name].origin)
        # The inference may have assumed a shape for a parameter that is still without one.
        is_sound = all(parameter.type.is_complete for parameter in self.parameters.values())
        self._unspent = [inference] if is_sound else []
        inference = self._inference()
        self.types = {name: inference.type_of(node.out) for name, node in self.variables.items()}
        self.open_axes = self._open_axes()
        self._unspent = [inference] if is_sound else []

    def declared_step(self) -> Step:
        """The step, where declarations leave no shape open."""
        return self._step(self._inference(), self.required)

    def specialised_step(
        self, arguments: Sequence[ArgumentType], env: ShapeEnv | None = None
    ) -> Step:
        """The step for these arguments. A parameter among them stands in for the stored one.

        With `env`, their open lengths are symbolic.
        """
        inference = self._inference()
        self._check_shapes(inference, arguments)
        try:
            self._assume(inference, self.opened(arguments, env) if env else arguments)
        except GraphError as problem:
            passed = ", ".join(str(x) for x in arguments if self.variables[x.name].op is variable)
            relation = self._broken_relation(arguments) if self.open_axes and not env else ""
            message = f"the arguments ({passed}) do not fit the graph: {problem}{relation}"
            raise InputError(message) from None
        return self._step(inference, [argument.name for argument in arguments])

    def named_lengths(self, arguments: Sequence[ArgumentType]) -> dict[str, int]:
        """The values that these arguments give the open lengths."""
        axes = ((x, self.open_axes.get(x.name, {})) for x in arguments)
        return {
            name: x.shape[at]
            for x, named in axes
            for at, name in named.items()
            if at < len(x.shape)
        }

    def _broken_relation(self, arguments: Sequence[ArgumentType]) -> str:
        """For arguments that do not fit: what they break, in terms of the open lengths' names."""
        env = ShapeEnv()
        try:
            env.solve(lambda: self._assume(self._inference(), self.opened(arguments, env)))
        except GraphError as problem:
            lengths = self.named_lengths(arguments)
            values = ", ".join(self._length_text(name, n) for name, n in lengths.items())
            return f"\n  by name: {str(problem).splitlines()[0]}\n  where {values}"
        return ""

    def _length_text(self, name: str, length: int) -> str:
        return f"{quoted(name)} = {length}"

    def _open_axes(self) -> dict[str, dict[int, str]]:
        """A length that is `None` is named after its axis, unless no shape was declared."""
        names = {dim for known in self.types.values() for dim in known.shape or ()}
        found: dict[str, dict[int, str]] = {}
        for name in self.required:
            is_declared = self.variables[name].attrs["shape"] is not None
            for axis, dim in enumerate(self.types[name].shape or ()):
                if dim is None and is_declared:
                    dim = f"{name}.{axis}"
                    while dim in names:
                        dim += "_"
                    names.add(dim)
                if isinstance(dim, str) and name not in self.static_arguments:
                    found.setdefault(name, {})[axis] = dim
        return found

    def opened(self, arguments: Sequence[ArgumentType], env: ShapeEnv) -> list[ArgumentType]:
        def named(position: int, argument: ArgumentType) -> ArgumentType:
            shape = [*argument.shape]
            for axis, name in self.open_axes.get(argument.name, {}).items():
                shape[axis] = env.length(name, shape[axis], (position, axis))
            return argument._replace(shape=(*shape,))

        return [named(*pair) for pair in enumerate(arguments)]

    def _check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.variables:
                raise InputError(f"there is no variable {name!r}; there are {list(self.variables)}")
        if len(set(self.positional)) < len(self.positional):
            raise InputError(f"inputs {self.positional} list a variable twice")

    def _bare_inference(self) -> Inference:
        return Inference([*(node.out for node in self.variables.values()), *self.results])

    def _inference(self) -> Inference:
        """An inference from the graph's declarations and the parameters' current types."""
        inference = self._unspent.pop() if self._unspent else self._bare_inference()
        for name, parameter in self.parameters.items():
            assume_parameter(inference, self.variables[name], parameter.type)
        return inference

    def _check_shapes(self, inference: Inference, arguments: Sequence[ArgumentType]) -> None:
        """Checks shapes ahead of inference, so that the error can name the argument at fault."""
        named: NamedLengths = {}
        for name, shape, *_ in arguments:
            check_shape(name, shape, inference.type_of(self.variables[name].out).shape, named)

    def _assume(self, inference: Inference, arguments: Sequence[ArgumentType]) -> None:
        """Unifies variables with their arguments' types. Weak dtypes only fill what stays open."""
        for name, _, dtype, *_ in arguments:
            if dtype and dtype.is_complex:
                inference.allow_complex(self.variables[name].out)
        inference.assume(
            (self.variables[name].out, TensorType(shape, None if is_weak else dtype))
            for name, shape, dtype, is_weak, _ in arguments
        )
        for name, shape, dtype, _, constant_value in arguments:
            if inference.type_of(value := self.variables[name].out).dtype is None:
                if dtype and dtype.is_float and (width := inference.complex_width()):
                    dtype = width.complex if dtype.is_complex else width
                inference.assume([(value, TensorType(dtype=dtype))])
            if constant_value is not None and (settled := inference.type_of(value).dtype):
                array = cast_array(name, np.array(constant_value, object).reshape(shape), settled)
                inference.assume_value(value, array)

    def _settle(self, inference: Inference) -> None:
        default_to_scalars(inference, (self.variables[name] for name in self.parameters))
        inference.settle_dtypes(settings_among(self.variables.values()))

    def _step(self, inference: Inference, arguments: Sequence[str]) -> Step:
        self._settle(inference)
        require_complete(inference)
        typed = iter(inference.typed_outputs())
        variables = {name: next(typed) for name in self.variables}
        outputs = [next(typed) for _ in self.outputs]
        next_values = dict(zip(self.updates, typed, strict=True))
        stored = [name for name in self.parameters if name not in arguments]
        updates = {i: next_values[name] for i, name in enumerate(stored) if name in next_values}
        return Step(
            arguments=[variables[name] for name in arguments],
            parameters=[variables[name] for name in stored],
            results=[*outputs, *updates.values()],
            updated=tuple(updates),
        )


def _fitted(parameter: Parameter, data: Any) -> Array:
    array = as_exact_array(parameter.name, data)
    check_shape(parameter.name, array.shape, parameter.type.shape, {})
    return cast_array(parameter.name, array, parameter.dtype)


def _changes(outputs: Sequence[Value], updates: Mapping[Symbol, Any]) -> dict[Value, Value]:
    """The next value of each variable that `updates` lists, or that an operator mutates."""
    listed = {}
    for symbol, value in updates.items():
        node = variable_of(symbol, "what is updated")
        listed[node.out] = _next_value(node, value)
    nodes = toposort([*outputs, *listed.values()])
    mutated = state_changes(nodes)
    for old in listed.keys() & trained_state(nodes):
        del mutated[old]
    for old in listed.keys() & mutated.keys():
        problem = f"{old.node.name!r} is among the updates, and is also mutated here"
        raise graph_error(problem, mutated[old].node.origin)
    return listed | {old: _next_value(old.node, Symbol([new])) for old, new in mutated.items()}


def _next_value(parameter: Node, value: Any) -> Value:
    if value is None:
        raise TypeError(f"the update of {parameter.name!r} is None, not a symbol")
    arguments = {"data": weak_operand(value), "like": parameter.out}
    return ensure_like.build(arguments, f"update of {parameter.name}").out

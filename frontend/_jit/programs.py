"""A traced graph, compiled on demand. Traces that give the same graph share one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from symgrad._functions.arguments import ArgumentType
from symgrad._functions.definition import Definition
from symgrad._functions.stages import stages_of
from symgrad.eager.nodes import record
from symgrad.eager.operations import Operation, RecentlyUsed, remembered
from symgrad.eager.tensor import Tensor
from symgrad.eager.tensor_base import leaf_over
from symgrad.eager.weights import Weight
from symgrad.function import Function, compile_over, definition_of
from symgrad.ir.attributes import exact_key
from symgrad.ir.graph import Value
from symgrad.ir.ops.sources import variables
from symgrad.ir.origin import identify
from symgrad.ir.streams import PROCESS, is_stream
from symgrad.ir.structure import fingerprint
from symgrad.params import Parameter, bound_parameter
from symgrad.runtime.locks import ForkSafeLock
from symgrad.symbol import Symbol


class Program:
    def __init__(
        self,
        name: str,
        inputs: Sequence[Value],
        outputs: Symbol,
        updates: Mapping[Value, Value],
        parameters: Mapping[str, Parameter],
        options: Mapping[str, Any],
    ) -> None:
        """`parameters` hold the values of variables that are not bound to one."""
        self._name, self._options, self._parameters = name, options, dict(parameters)
        self.outputs, self._inputs = outputs, [Symbol([x]) for x in inputs]
        self._updates = {Symbol([old]): Symbol([new]) for old, new in updates.items()}
        self._operations: RecentlyUsed[Operation] = RecentlyUsed(64)
        self._lock = ForkSafeLock()
        self.call: Callable[..., Any] = self.first_call
        """The compiled function, once there is one."""
        values = [*inputs, *outputs._values, *updates, *updates.values()]
        nodes = variables(values)
        self.draws = any(map(is_stream, nodes))
        held = [
            parameters.get(x.name) or bound_parameter(x) or repr(exact_key(x.attrs["init"]))
            for x in nodes
        ]
        self.key: Hashable = (
            *(fingerprint(values), len(outputs._values), outputs._is_group),
            *(tuple(x.node.name for x in inputs), *held, *options.values()),
            self.draws and PROCESS.seedings,
        )

    def first_call(self, *inputs: Any) -> Any:
        return self.function()(*inputs)

    def function(self) -> Function:
        with self._lock:
            if not isinstance(self.call, Function):
                self.call = self.compiled(self.outputs)
            return self.call

    def compiled(self, outputs: Symbol) -> Function:
        """A function with these outputs. It shares the random streams with all our others."""
        graph = outputs, self._inputs, self._updates
        function = compile_over(*graph, self._parameters, {}, **self._options)
        self._parameters |= definition_of(function).parameters
        return function

    @functools.cached_property
    def _definition(self) -> Definition:
        graph = self.outputs._values, self._inputs, self._updates
        definition = Definition(*graph, self._parameters, {})
        self._parameters |= definition.parameters
        return definition

    @property
    def has_static_shapes(self) -> bool:
        """Whether its arguments' shapes decide all others, as those of a tape node must."""
        return not self._definition.static_arguments and not stages_of(self._definition)

    def captured(self, tensors: Mapping[Parameter, Tensor]) -> list[Tensor]:
        """A tensor over each parameter, taken from `tensors` if it is there."""
        found = []
        for parameter in self._definition.parameters.values():
            assert parameter.storage is not None
            if parameter in tensors:
                found.append(tensors[parameter])
            elif isinstance(parameter.observer, Weight):
                found.append(parameter.observer)
            else:
                found.append(leaf_over(parameter.storage, parameter.dtype))
        return found

    def recorded(self, arguments: Sequence[Tensor], captured: Sequence[Tensor]) -> list[Tensor]:
        """Runs as one node of the autograd tape."""
        shapes = tuple(tensor._shape for tensor in arguments)
        operation = remembered(self._operations, shapes, lambda: self._operation(shapes))
        operands = [*arguments, *captured]
        return record(operation, operands, len(operands))

    def _operation(self, shapes: Sequence[tuple[int, ...]]) -> Operation:
        definition, count = self._definition, len(self.outputs._values)
        step = definition.specialised_step([*map(ArgumentType, definition.positional, shapes)])
        positions = (len(shapes) + at for at in step.updated)
        next_state = dict(zip(positions, step.results[count:], strict=True))
        operands, origin = [*step.arguments, *step.parameters], identify(self._name, self._name)[1]
        return Operation(self._name, origin, operands, step.results[:count], next_state)

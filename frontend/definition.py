"""A function's graph and the roles of its variables, from which each specialisation is typed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad.arguments import as_array, check_shape, own_dtype
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import graph_error
from symgrad.ir.ops.conversion import ensure_like
from symgrad.ir.ops.sources import variable
from symgrad.ir.step import Step
from symgrad.ir.types import TensorType, is_static
from symgrad.params import Parameter
from symgrad.passes.inference import Inference, require_complete
from symgrad.symbol import Symbol, named_variables, operand, value_of


class Definition:
    def __init__(
        self,
        outputs: Sequence[Value],
        inputs: Iterable[Symbol | str] | None,
        updates: Mapping[Symbol, Any],
        shared: Mapping[str, Parameter],
        given: Mapping[str, Any],
    ) -> None:
        """`shared` parameters are another function's; `given` ones are first values."""
        listed = [
            each if isinstance(each, str) else _variable(each, "an input") for each in inputs or ()
        ]
        targets = [_variable(target, "what is updated") for target in updates]
        self._outputs = outputs
        self._updates = {
            str(target.name): _update(target, value)
            for target, value in zip(targets, updates.values(), strict=True)
        }
        unused = [each.out for each in listed if isinstance(each, Node)]
        self.variables = named_variables([*outputs, *self._updates.values(), *unused])
        self.positional = [str(each if isinstance(each, str) else each.name) for each in listed]
        for name in (*self.positional, *given):
            if name not in self.variables:
                raise InputError(f"there is no variable {name!r}; there are {list(self.variables)}")
        if len(set(self.positional)) < len(self.positional):
            raise InputError(f"inputs {self.positional} list a variable twice")

        self.parameters = self._make_parameters(shared, given)
        for target in targets:
            if target.name not in self.parameters:
                problem = f"only a parameter can be updated: give {target.name!r} an init"
                raise graph_error(problem, target.origin)
        rest = [n for n in self.variables if n not in self.parameters and n not in self.positional]
        self.arguments = [*(n for n in self.positional if n not in self.parameters), *rest]
        """The names of the inputs that every call must give."""
        inference = self._infer()
        self.types = {name: inference.type_of(node.out) for name, node in self.variables.items()}
        """What is known of each variable before any call."""

    def _inference(self) -> Inference:
        variables = [node.out for node in self.variables.values()]
        return Inference([*variables, *self._outputs, *self._updates.values()])

    def _infer(self) -> Inference:
        inference = self._inference()
        inference.assume(
            (self.variables[name].out, each.type) for name, each in self.parameters.items()
        )
        return inference

    def _make_parameters(
        self, shared: Mapping[str, Parameter], given: Mapping[str, Any]
    ) -> dict[str, Parameter]:
        """Settles each one's dtype now, and makes its value too if its shape is known."""
        inits = {name: node.attrs["init"] for name, node in self.variables.items()}
        inits |= {name: as_array(name, value).copy() for name, value in given.items()}
        nodes = {
            n: node for n, node in self.variables.items() if n in shared or inits[n] is not None
        }
        inference = self._inference()
        for name, node in nodes.items():
            if name in shared or name in given:
                known = shared[name].type if name in shared else TensorType(inits[name].shape)
                _assume_parameter(inference, node, known)
        for name in given:
            if inference.type_of(nodes[name].out).dtype is None:
                inference.assume(
                    [(nodes[name].out, TensorType(dtype=own_dtype(name, inits[name])))]
                )
        inference.use_initial_dtypes()
        inference.default_dtypes(nodes.values())
        if all(
            inference.type_of(self.variables[n].out).shape is not None for n in inits.keys() - nodes
        ):
            _default_to_scalars(inference, nodes.values())

        parameters = {}
        for name, node in nodes.items():
            shape, dtype = inference.type_of(node.out)
            assert dtype is not None
            parameters[name] = shared.get(name) or Parameter(name, dtype, inits[name])
            if is_static(shape):
                parameters[name].create(shape)  # type: ignore[arg-type]
        return parameters

    def specialise(
        self, arrays: Mapping[str, Array], loose: Iterable[str] = ()
    ) -> tuple[Step, list[str]]:
        """The step for these arguments, in their order, and the names of its parameters.

        A parameter among the arguments stands in for the stored one, which is left alone. `loose`
        arguments came as lists or numbers, so they give their dtype only if nothing else does.
        """
        inference = self._infer()
        named: dict[str, tuple[int, str]] = {}
        for name, parameter in self.parameters.items():
            if parameter.storage is not None:
                check_shape(
                    name, parameter.storage.shape, self.variables[name].attrs["shape"], named
                )
        for name, array in arrays.items():
            for expected in (
                self.variables[name].attrs["shape"],
                inference.type_of(self.variables[name].out).shape,
            ):
                check_shape(name, array.shape, expected, named)
        undecided = [name for name in arrays if self.types[name].dtype is None]
        try:
            inference.assume(
                (self.variables[n].out, TensorType(a.shape)) for n, a in arrays.items()
            )
            inference.assume(
                (self.variables[name].out, TensorType(dtype=own_dtype(name, arrays[name])))
                for name in undecided
                if name not in loose
            )
            for name in undecided:
                if inference.type_of(value := self.variables[name].out).dtype is None:
                    inference.assume([(value, TensorType(dtype=own_dtype(name, arrays[name])))])
        except GraphError as problem:
            passed = ", ".join(f"{name!r}: {a.dtype}{list(a.shape)}" for name, a in arrays.items())
            raise InputError(f"the arguments ({passed}) do not fit the graph: {problem}") from None
        return self._step(inference, list(arrays))

    def declared_step(self) -> tuple[Step, list[str]]:
        """As `specialise`, where declarations leave nothing open."""
        return self._step(self._infer(), self.arguments)

    def _step(self, inference: Inference, arguments: list[str]) -> tuple[Step, list[str]]:
        _default_to_scalars(inference, (self.variables[name] for name in self.parameters))
        inference.settle_dtypes()
        require_complete(inference)
        values = inference.typed_outputs()
        typed = dict(zip(self.variables, values, strict=False))
        results = values[len(typed) :]
        outputs, next_values = results[: len(self._outputs)], results[len(self._outputs) :]
        stored = {
            name: i for i, name in enumerate(n for n in self.parameters if n not in arguments)
        }
        updates = {
            stored[n]: v for n, v in zip(self._updates, next_values, strict=True) if n in stored
        }
        step = Step(
            [typed[name] for name in arguments],
            [typed[name] for name in stored],
            [*outputs, *updates.values()],
            (*updates,),
        )
        return step, list(stored)


def _variable(symbol: Symbol, role: str) -> Node:
    if not isinstance(symbol, Symbol):
        raise TypeError(f"{role} must be a variable, not {type(symbol).__name__}")
    node = value_of(symbol).node
    if node.op is not variable:
        raise graph_error(f"{role} must be a variable, not a {node.op.name}", node.origin)
    return node


def _update(target: Node, value: Any) -> Value:
    arguments = {"data": operand(value), "like": target.out}
    return ensure_like.build(arguments, f"update of {target.name}").out


def _assume_parameter(inference: Inference, node: Node, given: TensorType) -> None:
    expected = inference.type_of(node.out)
    try:
        inference.assume([(node.out, given)])
    except GraphError as problem:
        message = f"parameter {node.name!r} is {given}, but the graph needs {expected}: {problem}"
        raise InputError(message) from None


def _default_to_scalars(inference: Inference, parameters: Iterable[Node]) -> None:
    """A parameter that starts as a number is a scalar, unless something has given it a shape."""
    for node in parameters:
        if np.isscalar(node.attrs["init"]) and inference.type_of(node.out).shape is None:
            inference.assume([(node.out, TensorType(()))])

"""What tensors, symbols, layers and optimisers report to while `jit` traces a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symgrad._expressions.methods import namespace
from symgrad._expressions.numbers import as_number
from symgrad._jit.gradients import Gradients
from symgrad._jit.mixed_floats import with_one_float_dtype
from symgrad._jit.places import Elements
from symgrad._jit.storages import fitted
from symgrad.eager.operations import conformed
from symgrad.eager.tensor import Tensor
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.op import Op
from symgrad.ir.ops.conversion import block_grad
from symgrad.ir.ops.sources import variable
from symgrad.optim.state import bound_variable
from symgrad.optim.stepping import Rule
from symgrad.params import Parameter, bound_parameter
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, value_of


class Recording(Gradients):
    """The `capture` of a trace. To storages and gradients it adds operators and optimisers."""

    def __init__(self) -> None:
        super().__init__()
        self.arrays: set[Value] = set()
        """The arguments that are NumPy's arrays."""
        self.undo: list[Callable[[], object]] = []
        """Run after the trace, to take its symbols out of optimisers again."""
        self._made_tensors: set[Value] = set()

    def new_tensor(self, array: Any, need_grad: Any = False) -> Symbol:
        value = block_grad(value_of(namespace().asarray(array)))
        self._made_tensors.add(value)
        self.set_need_grad(result := Symbol([value]), need_grad)
        return result

    def unlinked(self, x: Tensor | Symbol, need_grad: bool | None) -> Symbol:
        result = self.new_tensor(x, self.need_grad(x) if need_grad is None else need_grad)
        if isinstance(x, Tensor) and value_of(result) in self.flagged:  # they share their gradient
            self.gradients[value_of(result)] = self._gradient(x)
        result._follows_numpy = x._follows_numpy
        return result

    # Operators

    def build(
        self, build: Callable[..., Node], op: Op, arguments: dict[str, Any], name: str
    ) -> Node:
        try:
            node = build(op, dict(arguments), name)
        except GraphError:
            if (unmixed := with_one_float_dtype(op, arguments, self._is_array)) is None:
                raise
            node = build(op, unmixed, name)
        return self._mutating(node) if node.state_changes else node

    def _is_array(self, value: Value) -> bool:
        """Whether it would be a NumPy array, had the function not been traced."""
        outputs = [node.out for node in toposort([value])]
        sources = (x for x in outputs if x.node.op is variable and x.type.shape != ())
        return self._made_tensors.isdisjoint(outputs) and self.arrays.issuperset(sources)

    # Optimisers

    def step(
        self, leaves: Mapping[Tensor, Parameter], given: Mapping[Tensor, Any] | None, rule: Rule
    ) -> None:
        """Applies an optimiser's `rule`, with the gradients `given` or else the leaves' own."""
        self._check_top_level("an optimiser's step")
        weights, found = [], {}
        for tensor, parameter in leaves.items():
            like = conformed(self(tensor), parameter.type)
            if given is None:
                gradient = self.gradient_of(tensor, consuming=True)
            elif tensor in given:
                gradient = conformed(fitted(given[tensor], self(tensor)), like.type)
            else:
                gradient = None
            if gradient is not None:
                name = self.stored_for(tensor).variable.node.name
                weights.append(bound_variable(name, parameter))
                found[variable(*like.type)] = gradient
        updates = rule(weights, [Symbol([x]) for x in found]) if found else {}

        def up_to_date(node: Node, inputs: list[Value]) -> Sequence[Value]:
            if node.op is variable and bound_parameter(node):
                return self._stored_behind(node).versions[-1:]
            return [found[node.out]] if node.out in found else node.with_inputs(inputs).outputs

        written = {value for stored in self.stored.values() for value in stored.versions[1:]}
        following = transform([*map(value_of, updates.values())], up_to_date, written)
        for old, new in zip(updates, following, strict=True):
            self._assign(self._stored_behind(value_of(old).node), new)

    def setting(self, setting: Symbol) -> float | Symbol:
        """An optimiser's rate: a number, unless the function has set it."""
        stored = self._stored_behind(value_of(setting).node)
        if stored.is_written:
            return as_number(stored.versions[-1])
        self.watcher.read(Elements, stored.parameter.storage, Storage.host, "an optimiser's lr")
        return float(stored.parameter.materialise(()).host())

    def set_setting(self, setting: Symbol, value: Any) -> None:
        self._check_top_level("setting a rate")
        stored = self._stored_behind(value_of(setting).node)
        self._assign(stored, fitted(value, stored.variable))
        if (optimizer := stored.parameter.observer) is not None:
            self.undo.append(optimizer._was_written)

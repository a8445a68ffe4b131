"""The graph that a command works on, and what its options say of the variables."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from symgrad.function import Function, definition_of
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.state import state_changes
from symgrad.ir.step import Step
from symgrad.ir.types import Ints, Shape, is_static
from symgrad.parameter_types import default_to_scalars
from symgrad.params import Parameter
from symgrad.passes.gradient import gradients
from symgrad.passes.inference import Inference, require_complete
from symgrad.symbol import named_variables


@dataclass(frozen=True)
class Model:
    outputs: Sequence[Value]
    updates: Mapping[str, Value] = field(default_factory=dict)
    stored: Mapping[str, Parameter] = field(default_factory=dict)
    """The live parameters, if the graph is a compiled function's."""
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    dtypes: Mapping[str, DType] = field(default_factory=dict)
    """These and `shapes` beat the declarations."""
    memory_limit: int | None = None

    @staticmethod
    def of(outputs: Sequence[Value]) -> Model:
        """With the updates that `compile` makes of the parameters that operators mutate."""
        changes = {old.node: new for old, new in state_changes(toposort(outputs)).items()}
        updates = {old.name: new for old, new in changes.items() if old.attrs["init"] is not None}
        return Model(outputs, updates)

    @staticmethod
    def behind(function: Function) -> Model:
        definition = definition_of(function)
        stored = definition.parameters
        return Model(
            definition.outputs,
            definition.updates,
            stored,
            {name: p.storage.shape for name, p in stored.items() if p.storage is not None},
            {name: p.dtype for name, p in stored.items()},
            function.memory_limit,
        )

    @property
    def results(self) -> list[Value]:
        return [*self.outputs, *self.updates.values()]

    @functools.cached_property
    def variables(self) -> dict[str, Node]:
        return named_variables(self.results)

    def is_parameter(self, name: str) -> bool:
        return name in self.stored or self.variables[name].attrs["init"] is not None

    def first_value(self, name: str, shape: Ints, dtype: DType) -> Array | None:
        """A copy of a parameter's live value, or else its `init`, if that fits the shape."""
        live = self.stored[name].storage if name in self.stored else None
        init = self.variables[name].attrs["init"] if live is None else live.host()
        if init is None or (isinstance(init, np.ndarray) and init.shape != shape):
            return None
        return Parameter(name, dtype, init).materialise(shape).host()

    def check_names(self, option: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.variables:
                listed = ", ".join(self.variables) or "none"
                raise InputError(f"{option}: there is no variable {name!r}; there are: {listed}")

    def declaring(self, shapes: Mapping[str, Shape], dtypes: Mapping[str, DType]) -> Model:
        self.check_names("--shape", shapes)
        self.check_names("--dtype", dtypes)
        return replace(self, shapes={**self.shapes, **shapes}, dtypes={**self.dtypes, **dtypes})

    def float_values(self, values: Iterable[Value]) -> list[Value]:
        """Those that are floats, or will be unless an argument says otherwise."""
        inference = Inference(self.results, self.shapes, self.dtypes)
        inference.settle_dtypes()
        return [x for x in values if (dtype := inference.type_of(x).dtype) and dtype.is_float]

    def differentiable_part(self) -> tuple[list[Value], list[Value]]:
        """The float outputs, and the float variables that they depend on."""
        ys = self.float_values(self.outputs)
        xs = self.float_values(node.out for node in named_variables(ys).values())
        if not xs:
            raise InputError("there is no gradient: no float output depends on a float input")
        return ys, xs

    def with_gradients(self) -> Model:
        outputs = [*self.outputs, *gradients(*self.differentiable_part())]
        return replace(self, outputs=outputs, memory_limit=None)  # that was set for less work

    def complete_inference(self, purpose: str) -> Inference:
        """Types every value, or says which `--shape` that `purpose` lacks."""
        inference = Inference(self.results, self.shapes, self.dtypes)
        self._require_shapes(
            inference, [n for n in self.variables if not self.is_parameter(n)], purpose
        )
        default_to_scalars(inference, self.variables.values())
        self._require_shapes(inference, self.variables, purpose)
        inference.settle_dtypes()
        require_complete(inference)
        return inference

    def _require_shapes(self, inference: Inference, names: Iterable[str], purpose: str) -> None:
        shapes = {name: inference.type_of(self.variables[name].out).shape for name in names}
        if missing := [_template(n, shape) for n, shape in shapes.items() if not is_static(shape)]:
            raise InputError(f"{purpose} needs every shape: fill in {' '.join(missing)}")

    def step(self, purpose: str) -> Step:
        """What `compile` would hand to a target."""
        results = self.complete_inference(purpose).typed_outputs()
        typed = named_variables(results)
        parameters = [name for name in typed if self.is_parameter(name)]
        return Step(
            arguments=[node.out for name, node in typed.items() if name not in parameters],
            parameters=[typed[name].out for name in parameters],
            results=results,
            updated=tuple(map(parameters.index, self.updates)),
            memory_limit=self.memory_limit,
        )


def _template(name: str, shape: Shape | None) -> str:
    dims = ["..."] if shape is None else ["?" if dim is None else str(dim) for dim in shape]
    return f"--shape {shlex.quote(name)}={','.join(dims)}"

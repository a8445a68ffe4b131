"""The graph that a command works on, and what its options say of the variables."""

from __future__ import annotations

import functools
import itertools
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from symgrad._parameters.typing import default_to_scalars
from symgrad.function import Function, definition_of
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.origin import AutoName
from symgrad.ir.state import state_changes
from symgrad.ir.step import Step
from symgrad.ir.types import Dim, Ints, Shape
from symgrad.params import Parameter
from symgrad.passes.gradient import gradients
from symgrad.passes.inference import Inference, require_complete
from symgrad.symbol import named_variables

_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Model:
    outputs: Sequence[Value]
    updates: Mapping[str, Value] = field(default_factory=dict)
    stored: Mapping[str, Parameter] = field(default_factory=dict)
    """The live parameters, if the graph is a compiled function's."""
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    dtypes: Mapping[str, DType] = field(default_factory=dict)
    """These and `shapes` override the declarations."""
    memory_limit: int | None = None
    listed_inputs: Sequence[str] = ()
    """The inputs that the source puts in order. The graph need not use them all."""
    listed_outputs: Sequence[str] = ()
    """What the source calls the outputs, if it does."""
    keeps_inputs: bool = False
    """Whether a step takes even the inputs that typing folds away, for their lengths."""

    @staticmethod
    def of(outputs: Sequence[Value]) -> Model:
        """Makes a model, with the updates that `compile` would add for mutated state."""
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
            definition.positional,
        )

    @property
    def results(self) -> list[Value]:
        return [*self.outputs, *self.updates.values()]

    @functools.cached_property
    def variables(self) -> dict[str, Node]:
        return named_variables(self.results)

    @property
    def inputs(self) -> list[str]:
        """The variables that a call must give."""
        in_order = dict.fromkeys([*self.listed_inputs, *self.variables])
        return [name for name in in_order if name in self.variables and not self.is_parameter(name)]

    @property
    def output_names(self) -> list[str]:
        """A unique name for each output."""
        names: dict[str, None] = {}
        for name in self.listed_outputs or map(_output_name, self.outputs, itertools.count()):
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            names[next(n for n in itertools.chain([name], numbered) if n not in names)] = None
        return list(names)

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
            if name not in self.variables and name not in self.listed_inputs:
                known = listing([*self.inputs, *filter(self.is_parameter, self.variables)])
                raise InputError(f"{option}: there is no variable {name!r}; there are: {known}")

    def declaring(
        self, shapes: Mapping[str, Shape], dims: Mapping[str, int], dtypes: Mapping[str, DType]
    ) -> Model:
        self.check_names("--shape", shapes)
        self.check_names("--dtype", dtypes)
        shapes = {**self._shapes_with(dims), **self.shapes, **shapes}
        return replace(self, shapes=shapes, dtypes={**self.dtypes, **dtypes})

    def _shapes_with(self, dims: Mapping[str, int]) -> dict[str, Shape]:
        """The shapes of the variables that are declared with any of these named dimensions."""
        declared = {name: node.attrs["shape"] or () for name, node in self.variables.items()}
        named = dict.fromkeys(d for shape in declared.values() for d in shape if isinstance(d, str))
        if strays := [name for name in dims if name not in named]:
            known = listing(list(named))
            raise InputError(f"--dim: no dimension is called {strays[0]!r}; there are: {known}")
        return {
            name: tuple(dims.get(dim, dim) for dim in shape)
            for name, shape in declared.items()
            if dims.keys() & shape
        }

    @functools.cached_property
    def open_shapes(self) -> dict[str, Shape]:
        """The shapes of the inputs that have open lengths. One that is `None` is named `x.0`."""
        inference = Inference(self.results, self.shapes, self.dtypes)
        static = {node.name for node in inference.static_variables}
        known = {name: inference.type_of(self.variables[name].out).shape for name in self.inputs}
        taken = {dim for shape in known.values() for dim in shape or ()}

        def named(name: str, axis: int, dim: Dim) -> Dim:
            if dim is not None or self.variables[name].attrs["shape"] is None:
                return dim
            names = (f"{name}.{axis}" + "_" * count for count in itertools.count())
            return AutoName(next(candidate for candidate in names if candidate not in taken))

        shapes = {
            name: tuple(named(name, axis, dim) for axis, dim in enumerate(shape or ()))
            for name, shape in known.items()
            if name not in static
        }
        return {name: s for name, s in shapes.items() if any(isinstance(dim, str) for dim in s)}

    @property
    def open_lengths(self) -> dict[str, tuple[int, int]]:
        """Where a call reads each open length: an input's position, and an axis."""
        sources: dict[str, tuple[int, int]] = {}
        for position, name in enumerate(self.inputs):
            for axis, dim in enumerate(self.open_shapes.get(name, ())):
                if isinstance(dim, str):
                    sources.setdefault(dim, (position, axis))
        return sources

    def check_open(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in (known := self.open_lengths):
                raise InputError(
                    f"--open: no input has an open length {name!r}; there are: {listing([*known])}"
                )
            if self.memory_limit is not None:
                raise InputError("--open: a memory limit is met for one size only, so use --dim")

    def at(self, lengths: Mapping[str, int]) -> Model:
        """The model with these sizes, which may be symbolic, for some of its open lengths."""

        def sized(dim: Dim) -> Dim:
            unsized = None if isinstance(dim, AutoName) else dim
            return lengths.get(dim, unsized) if isinstance(dim, str) else dim

        shapes = {
            name: tuple(map(sized, shape))
            for name, shape in self.open_shapes.items()
            if lengths.keys() & shape
        }
        return replace(self, shapes={**self.shapes, **shapes}, keeps_inputs=bool(lengths))

    def holding(self, values: Mapping[str, Array]) -> Model:
        """The model with these values for some of its parameters."""
        inference = Inference(self.results, self.shapes, self.dtypes)
        inference.settle_dtypes()
        stored = dict(self.stored)
        for name, array in values.items():
            shape, dtype = inference.type_of(self.variables[name].out)
            assert dtype is not None
            stored[name] = Parameter(name, dtype, None)
            stored[name].expected_shape = shape
            stored[name].assign(array)
        shapes = {name: array.shape for name, array in values.items()}
        return replace(self, stored=stored, shapes={**self.shapes, **shapes})

    def float_values(self, values: Iterable[Value]) -> list[Value]:
        """The values that are floats, or will be unless an argument says otherwise."""
        inference = Inference(self.results, self.shapes, self.dtypes)
        inference.settle_dtypes()
        return [x for x in values if (dtype := inference.type_of(x).dtype) and dtype.is_float]

    def float_inputs(self) -> list[Value]:
        """The float variables that the float outputs depend on."""
        ys = self.float_values(self.outputs)
        return self.float_values(node.out for node in named_variables(ys).values())

    def differentiable_part(self) -> tuple[list[Value], list[Value]]:
        if not (xs := self.float_inputs()):
            raise InputError("there is no gradient: no float output depends on a float input")
        return self.float_values(self.outputs), xs

    def with_gradients(self) -> Model:
        outputs = [*self.outputs, *gradients(*self.differentiable_part())]
        return replace(self, outputs=outputs, memory_limit=None)  # that was set for less work

    def complete_inference(self, purpose: str) -> Inference:
        """Types every value, or says which `--shape` that `purpose` lacks."""
        inference = Inference(self.results, self.shapes, self.dtypes)
        if static := inference.static_variables:
            raise InputError(
                f"{purpose} needs every shape, but some depend on the values in the input "
                f"{static[0].name!r}: make that a constant, or use symgrad run"
            )
        self._require_shapes(inference, self.inputs, purpose)
        default_to_scalars(inference, self.variables.values())
        self._require_shapes(inference, self.variables, purpose)
        inference.settle_dtypes()
        require_complete(inference)
        return inference

    def _require_shapes(self, inference: Inference, names: Iterable[str], purpose: str) -> None:
        shapes = {name: inference.type_of(self.variables[name].out).shape for name in names}
        missing = dict.fromkeys(option for item in shapes.items() for option in _options_for(*item))
        if missing:
            raise InputError(f"{purpose} needs every shape: fill in {' '.join(missing)}")

    def step(self, purpose: str) -> Step:
        """What `compile` would hand to a target."""
        inference = self.complete_inference(purpose)
        results = inference.typed_outputs()
        typed = named_variables(results)
        for name in self.inputs if self.keeps_inputs else ():
            node = self.variables[name]
            typed.setdefault(name, node.clone(types=[inference.type_of(node.out)]))
        parameters = [name for name in typed if self.is_parameter(name)]
        return Step(
            arguments=[typed[name].out for name in self.inputs if name in typed],
            parameters=[typed[name].out for name in parameters],
            results=results,
            updated=tuple(map(parameters.index, self.updates)),
            memory_limit=self.memory_limit,
        )


def listing(names: Sequence[str]) -> str:
    more = [f"and {len(names) - _NAMES_SHOWN} more"] if names[_NAMES_SHOWN:] else []
    return ", ".join([*names[:_NAMES_SHOWN], *more]) or "none"


def _output_name(value: Value, position: int) -> str:
    node = value.node
    if isinstance(node.name, AutoName):
        return f"output{position}"
    return f"{node.name}{value.index}" if node.results[1:] else node.name


def _options_for(name: str, shape: Shape | None) -> list[str]:
    """The command-line options that would complete a variable's shape."""
    if shape is not None and None not in shape:
        return [f"--dim {shlex.quote(dim)}=?" for dim in shape if isinstance(dim, str)]
    dims = ["..."] if shape is None else ["?" if dim is None else str(dim) for dim in shape]
    return [f"--shape {shlex.quote(name)}={','.join(dims)}"]

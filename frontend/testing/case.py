"""A graph under test, with a type and a value for every input and output cotangent."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from symgrad import sym
from symgrad._functions.definition import Definition
from symgrad._parameters.typing import default_to_scalars
from symgrad.function import Function
from symgrad.graph_util import get_gradient_graph
from symgrad.ir.dtypes import Array, DType, as_dtype, kind_of
from symgrad.ir.graph import Value, toposort
from symgrad.ir.streams import STREAM_SHAPE, is_stream
from symgrad.ir.types import TensorType, as_shape, is_static
from symgrad.passes.halves import without_halves
from symgrad.passes.inference import Inference
from symgrad.symbol import Symbol, named_variables, value_of, values_of
from symgrad.testing.inputs import InputSource, option_for


class Case:
    def __init__(
        self,
        symbol: Symbol,
        variables: Mapping[str, Symbol],
        inputs: Mapping[str, Array],
        source: InputSource,
        first_head: int = 0,
    ) -> None:
        """`variables` are wholly declared, have no `init`, and include all that `symbol` reads."""
        self.symbol, self.variables, self.inputs, self.source = symbol, variables, inputs, source
        inference = Inference(values_of(symbol))
        inference.settle_dtypes()
        self.outputs = inference.typed_outputs()
        self._derivatives: dict[tuple[str, ...], Case] = {}
        self._functions: dict[str, Function] = {}
        self._next_head = first_head + len(self.outputs)
        self._head_variables: dict[str, Symbol] = {}
        self.cotangents: dict[str, Array] = {}
        for number, output in enumerate(self.outputs, first_head):
            name = f"head_grads_{number}"
            if name in variables:
                raise ValueError(f"an input is called {name!r}, which is a head gradient's name")
            self._head_variables[name] = declare(name, output.type)
            self.cotangents[name] = source.draw_cotangent(name, output)

    @staticmethod
    def of(symbol: Symbol, shape: Any, dtype: Any, source: InputSource) -> Case:
        """Types the graph, where `shape` and `dtype` beat declarations, and draws its inputs."""
        symbol = _with_fixed_draws(symbol, source)
        types = _input_types(symbol, shape, dtype)
        variables = {name: declare(name, known) for name, known in types.items()}
        inputs = {
            name: source.draw(name, value_of(declared)) for name, declared in variables.items()
        }
        return Case(sym.Group(symbol)(**variables), variables, inputs, source)

    def float_inputs(self) -> list[str]:
        return sorted(name for name, array in self.inputs.items() if kind_of(array) in "fc")

    def derivative(self, names: Iterable[str]) -> Case:
        """The gradient graph for these inputs, as a case that also takes our cotangents."""
        if (names := tuple(names)) not in self._derivatives:
            xs = [self.variables[name] for name in names]
            seeds = list(self._head_variables.values())
            self._derivatives[names] = Case(
                get_gradient_graph(self.symbol, xs, seeds, allow_unused=True).symbol,
                {**self.variables, **self._head_variables},
                {**self.inputs, **self.cotangents},
                self.source,
                self._next_head,
            )
        return self._derivatives[names]

    def compiled(self, target: str) -> Function:
        """A function from arrays in the order of `inputs` to a list of the outputs."""
        if target not in self._functions:
            self._functions[target] = compile_pure(self.symbol, self.variables.values(), target)
        return self._functions[target]

    def unrounded(self, target: str) -> Function:
        """As `compiled`, with float32 for 16-bit floats, in which a small step changes nothing."""
        variables = list(map(value_of, self.variables.values()))
        typed = [*variables, *(y for node in toposort(self.outputs) for y in node.outputs)]
        if not any(value.dtype.is_half for value in typed):
            return self.compiled(target)
        wide = [Symbol([y]) for y in without_halves([*variables, *values_of(self.symbol)])]
        return compile_pure(sym.Group(wide[len(variables) :]), wide[: len(variables)], target)

    def run(self, target: str) -> list[Array]:
        return list(self.compiled(target)(*self.inputs.values()))


def declare(name: str, known: TensorType) -> Symbol:
    return sym.Variable(name, known.shape, known.dtype)


def compile_pure(symbol: Symbol, inputs: Iterable[Symbol], target: str) -> Function:
    """A function that mutates no state, so that every evaluation sees the same."""
    definition = Definition(values_of(symbol), list(inputs), {}, {}, {}, is_pure=True)
    return Function(definition, target, single_output=False)


def _with_fixed_draws(symbol: Symbol, source: InputSource) -> Symbol:
    """Replaces random streams by constants, so that options and references can ignore them."""
    starts = {}
    for name, node in named_variables(values_of(symbol)).items():
        if is_stream(node):
            given = option_for(name, source.values)
            start = node.attrs["init"](STREAM_SHAPE) if given is None else given
            starts[name] = sym.constant(start, DType.uint64)
    return symbol(**starts)


def _by_input(names: Iterable[str], option: Any, parse: Callable[[Any], Any]) -> dict[str, Any]:
    given = {name: option_for(name, option) for name in names}
    return {name: parse(value) for name, value in given.items() if value is not None}


def _input_types(symbol: Symbol, shape: Any, dtype: Any) -> dict[str, TensorType]:
    outputs = values_of(symbol)
    nodes = named_variables(outputs)
    shapes, dtypes = _by_input(nodes, shape, as_shape), _by_input(nodes, dtype, as_dtype)
    inference = Inference(outputs, shapes, dtypes)
    _require_shapes(inference, [node.out for node in nodes.values() if node.attrs["init"] is None])
    default_to_scalars(inference, nodes.values())
    inference.settle_dtypes()
    types = {name: inference.type_of(node.out) for name, node in nodes.items()}
    for name, known in types.items():
        reshaped = is_static(shapes.get(name)) and shapes[name] != known.shape
        if reshaped or dtypes.get(name, known.dtype) is not known.dtype:
            raise RuntimeError(f"inference made {name!r} {known}, against what was given")
    _require_shapes(inference, [*(node.out for node in nodes.values()), *outputs])
    return types


def _require_shapes(inference: Inference, values: Sequence[Value]) -> None:
    unknown = {
        f"{value.node.name!r} ({known})": None
        for value in values
        if not is_static((known := inference.type_of(value)).shape)
    }
    if unknown:
        raise ValueError(f"nothing fixes the shape of {', '.join(unknown)}: give one in `shape`")

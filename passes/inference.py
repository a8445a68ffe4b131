"""Shape and dtype inference: the entry points to the solver in `type_solver`."""

from collections.abc import Container, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import graph_error
from symgrad.ir.ops.data_lengths import ONLY_IN_STAGES, data_length
from symgrad.ir.types import Shape, TensorType
from symgrad.passes.decompose import decompose
from symgrad.passes.type_solver import TypeSolver


class Inference(TypeSolver):
    """The solver as passes and the front end use it, folding static values through `decompose`."""

    def __init__(
        self,
        outputs: Sequence[Value],
        shapes: Mapping[str, Shape] = {},
        dtypes: Mapping[str, DType] = {},
        boundary: Container[Value] = (),
    ) -> None:
        super().__init__(outputs, decompose, shapes, dtypes, boundary)

    def typed_node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        """The outputs of a copy of one node over typed inputs."""
        return self._typed(node, inputs)


def infer(
    outputs: Sequence[Value],
    shapes: Mapping[str, Shape] = {},
    dtypes: Mapping[str, DType] = {},
) -> Inference:
    """Infers what is known before any call. An input's unknown dtype is left to its argument."""
    inference = Inference(outputs, shapes, dtypes)
    inference.use_initial_dtypes()
    parameters = (node for node in inference.variables if node.attrs["init"] is not None)
    inference.default_dtypes(parameters, inference.open_float())
    if all(inference.type_of(node.out).dtype for node in inference.variables):
        inference.settle_dtypes()
    return inference


_inferred_shapes: WeakKeyDictionary[Node, dict[int, Shape]] = WeakKeyDictionary()


def infer_shape(value: Value) -> Shape | None:
    """What is known of a value's shape. Asking after each layer of a model takes linear time.

    Inference runs only if the shape that the value was built with has a gap. It then starts from
    the shapes that were asked for before, unless the value may depend on elements behind those.
    """
    built = value.type.shape
    if built is not None and None not in built:
        return built
    cut = _AskedBefore()
    nodes = toposort([value], cut)
    if not nodes:
        return _inferred_shapes[value.node][value.index]
    if cut.values and not any(node.op.static_inputs for node in nodes):
        inference = Inference([value], boundary=cut.values)
        inference.assume((x, TensorType(shape)) for x, shape in cut.values.items())
    else:
        inference = infer([value])
    found = inference.type_of(value).shape  # inference lacks the types of a loop's carries
    if built and found and len(built) == len(found):
        found = tuple(a if b is None else b for a, b in zip(built, found, strict=True))
    if (known := built if found is None else found) is not None:
        _inferred_shapes.setdefault(value.node, {})[value.index] = known
    return known


class _AskedBefore:
    """A `toposort` boundary at the values with memoised shapes. It collects those that it meets."""

    def __init__(self) -> None:
        self.values: dict[Value, Shape] = {}

    def __contains__(self, value: Any) -> bool:
        if (shape := _inferred_shapes.get(value.node, {}).get(value.index)) is not None:
            self.values[value] = shape
        return shape is not None


def require_complete(inference: Inference, nodes: Sequence[Node] | None = None) -> None:
    """Raises `GraphError` at the first value whose shape or dtype is not wholly known."""
    for node in inference.nodes if nodes is None else nodes:
        for known in map(inference.type_of, node.outputs):
            if not known.is_complete:
                if node.op is data_length:
                    raise graph_error(ONLY_IN_STAGES, node.origin)
                problem = f"{node.op.name}: nothing fixes the rest of its type, {known}"
                if sources := inference.static_variables_of(node):
                    problem += f", which depends on the elements of {sources[0].name!r}"
                raise graph_error(problem, node.origin)

"""Gradient graphs, and shape and dtype inference."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

from symgrad._expressions import pytrees
from symgrad._expressions.differentiation import ArgNums, argnums_given, check_scalar, derivative_of
from symgrad._expressions.expression import Expression
from symgrad.eager import captures, derivatives
from symgrad.eager.calls import is_eager
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.ir.printer import graph_text
from symgrad.ir.types import Dim, Shape, TensorType, as_shape, is_static
from symgrad.passes.inference import infer
from symgrad.symbol import StandIn, Symbol, is_group, values_of, weak_operand

if TYPE_CHECKING:
    import networkx

    from symgrad._typing import Kind, Operand

__all__ = ["Graph", "get_gradient_graph", "gradients", "infer_dtype", "infer_shape"]

Symbols: TypeAlias = Symbol | Iterable[Any]
ListedShape: TypeAlias = list[Dim] | None
_Parsed = TypeVar("_Parsed")


def _listed_shape(known: TensorType) -> ListedShape:
    return None if known.shape is None else list(known.shape)


def _dtype_name(known: TensorType) -> str | None:
    return known.dtype and known.dtype.name


def _shape_report(types: Sequence[TensorType]) -> dict[str, Any]:
    unknown = sum(not is_static(known.shape) for known in types)
    return {"shape": list(map(_listed_shape, types)), "shape_num_unknown_nodes": unknown}


def _dtype_report(types: Sequence[TensorType]) -> dict[str, Any]:
    unknown = sum(known.dtype is None for known in types)
    return {"dtype": list(map(_dtype_name, types)), "dtype_num_unknown_nodes": unknown}


_REPORTS = {"InferShape": _shape_report, "InferType": _dtype_report}


class Graph:
    """A graph, with what passes have found out about it.

    Args:
        symbol: Its outputs: a symbol, or a list that becomes a group. It is kept as `symbol`.

    Example:
        >>> graph = sg.graph_util.Graph(sym.exp(sym.Variable("x", shape=(2, 3))))
        >>> graph.apply("InferShape").json_attr("shape")
        [[2, 3], [2, 3]]
    """

    def __init__(self, symbol: Symbols) -> None:
        self.symbol = symbol if isinstance(symbol, Symbol) else Symbol(values_of(symbol), True)
        self._attributes: dict[str, Any] = {}

    def apply(self, passes: str | Iterable[str]) -> Graph:
        """A new graph after `passes`, which is `'InferShape'`, `'InferType'` or a list of them."""
        names = [passes] if isinstance(passes, str) else list(passes)
        for name in names:
            if name not in _REPORTS:
                raise InputError(f"there is no pass {name!r}; the passes are {', '.join(_REPORTS)}")
        inference = infer(values_of(self.symbol))
        types = [inference.type_of(value) for node in inference.nodes for value in node.outputs]
        graph = Graph(self.symbol)
        graph._attributes |= self._attributes
        for name in names:
            graph._attributes |= _REPORTS[name](types)
        return graph

    def json_attr(self, key: str) -> Any:
        """What a pass recorded under `key`, or `None`.

        The keys are `'shape'`, `'dtype'`, `'shape_num_unknown_nodes'` and
        `'dtype_num_unknown_nodes'`.
        """
        return self._attributes.get(key)

    def ir(self) -> str:
        """The graph as text, with the shapes and dtypes that can be inferred."""
        return graph_text(infer(values_of(self.symbol)).typed_outputs())

    def to_dot(self) -> str:
        """The graph in Graphviz's language, with a cluster for each loop's or branch's body."""
        from symgrad.drawing.formats import dot  # late, as few programs draw

        return dot(values_of(self.symbol))

    def to_networkx(self) -> networkx.MultiDiGraph:
        """The graph with its nodes numbered, and an edge for each operand."""
        from symgrad.drawing.formats import networkx_graph

        return networkx_graph(values_of(self.symbol))

    def _repr_svg_(self) -> str:
        return self.symbol._repr_svg_()


def _seeds(grad_ys: Any) -> list[Value | None] | None:
    if grad_ys is None:
        return None
    if isinstance(grad_ys, Symbol):
        return [*values_of(grad_ys)]
    listed = grad_ys if isinstance(grad_ys, list | tuple) else [grad_ys]
    return [None if seed is None else weak_operand(seed) for seed in listed]


def get_gradient_graph(
    ys: Symbols, xs: Symbols, grad_ys: Any = None, allow_unused: bool = False
) -> Graph:
    """The gradients of a sum of outputs, as a graph. No shape need be known yet.

    Args:
        ys: The outputs, whose elements are all summed: a symbol or a list.
        xs: The symbols to differentiate by.
        grad_ys: A seed for each of `ys`, by default ones.
        allow_unused: Whether an `x` that `ys` do not depend on gets zeros, rather than an error.

    Returns:
        A `Graph`, whose `symbol` is a group with a gradient for each of `xs`.
    """
    found = captures.gradients(values_of(ys), values_of(xs), _seeds(grad_ys), allow_unused)
    return Graph(Symbol(found, is_group=True))


def gradients(
    ys: Symbols, xs: Symbols, grad_ys: Any = None, allow_unused: bool = False
) -> list[Any]:
    """The outputs of `get_gradient_graph(ys, xs, grad_ys, allow_unused)`, as a list.

    On tensors it gives tensors.

    Example:
        >>> x, y = sg.Tensor(2.0), sg.Tensor(3.0)
        >>> sg.graph_util.gradients(x * y, [x, y])
        [Tensor(3., float64), Tensor(2., float64)]
    """
    if is_eager([ys, xs]):
        return derivatives.gradients_of(ys, xs, grad_ys, allow_unused)
    return list(get_gradient_graph(ys, xs, grad_ys, allow_unused).symbol)


@overload
def grad(
    ys: Callable[..., Any], /, *, argnums: ArgNums = 0, has_aux: bool = False
) -> Callable[..., Any]: ...
@overload
def grad(
    ys: Callable[..., Any], argnums: ArgNums, /, *, has_aux: bool = False
) -> Callable[..., Any]: ...
@overload
def grad(
    ys: Operand[Kind], xs: Expression, grad_ys: Any = None, allow_unused: bool = False
) -> Kind: ...
@overload
def grad(
    ys: Operand[Kind], xs: Sequence[Expression], grad_ys: Any = None, allow_unused: bool = False
) -> Sequence[Kind]: ...
@overload
def grad(ys: Any, xs: Any, grad_ys: Any = None, allow_unused: bool = False) -> Any: ...
def grad(
    ys: Any,
    xs: Any = None,
    grad_ys: Any = None,
    allow_unused: bool = False,
    *,
    argnums: ArgNums | None = None,
    has_aux: bool = False,
) -> Any:
    """The gradient of a function, as in `grad(f)`, or of values, as in `grad(loss, weights)`.

    Args:
        ys: A function that returns a real scalar. Or else symbols or tensors, alone or in a list
            or a dict, whose sum is differentiated.
        xs: The symbols or tensors to differentiate by, alone or in a list or a dict.
        grad_ys: A seed for each of `ys`, by default ones.
        allow_unused: Whether an `x` that `ys` do not depend on gets zeros, rather than an error.
        argnums: For a function, the position of the argument to differentiate by, by default 0,
            or a tuple of them. Each is a pytree of floats, or a model.
        has_aux: Whether the function returns `(scalar, anything)`.

    Returns:
        For a function, one of the same arguments that gives the gradient in the argument's form,
        or with `has_aux` the pair `(gradient, anything)`. For values, their gradients in the form
        of `xs`, where a tuple gives a list. No tensor's `.grad` changes.

    Example:
        >>> float(sg.grad(lambda x: x**3)(2.0))
        12.0
    """
    if (positions := argnums_given("grad", ys, xs, argnums, has_aux)) is not None:
        if grad_ys is not None or allow_unused:
            raise TypeError("grad of a function takes argnums, and has_aux as a keyword")
        return derivative_of("grad", ys, positions, has_aux, _gradient_of_scalar)
    if isinstance(ys, Mapping):
        ys, structure = pytrees.flatten_operands(ys)
        seeds: Any = grad_ys
        grad_ys = structure.flatten_up_to(seeds) if type(grad_ys) is dict else seeds
    if pytrees.is_nested(xs):
        leaves, structure = pytrees.flatten_operands(xs)
        return structure.unflatten(gradients(ys, leaves, grad_ys, allow_unused))
    found = gradients(ys, xs, grad_ys, allow_unused)
    is_one = isinstance(xs, StandIn) or (isinstance(xs, Symbol) and not is_group(xs))
    return found[0] if is_one else found


def value_and_grad(
    fun: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives both the value of `fun` and its gradient, from one evaluation.

    Args:
        fun: A function that returns a real scalar.
        argnums: The position of the argument to differentiate by, or a tuple of them.
        has_aux: Whether `fun` returns `(scalar, anything)`.

    Returns:
        A function of the same arguments that gives `(what fun returns, gradient)`.

    Example:
        >>> value, gradient = sg.value_and_grad(lambda x: x @ x)(np.array([1.0, 2.0]))
        >>> float(value), gradient.tolist()
        (5.0, [2.0, 4.0])
    """
    return derivative_of("value_and_grad", fun, argnums, has_aux, _gradient_of_scalar, True)


def _gradient_of_scalar(result: Any, inputs: Any) -> Any:
    check_scalar("grad", result)
    leaves, structure = pytrees.flatten(inputs)
    found = gradients([result], leaves, allow_unused=True)
    for gradient, leaf in zip(found, leaves, strict=True):
        gradient._follows_numpy = leaf._follows_numpy
    return structure.unflatten(found)


def _parsed(specs: Mapping[str, Any], parse: Callable[[Any], _Parsed]) -> dict[str, _Parsed]:
    parsed = {}
    for name, spec in specs.items():
        try:
            if spec is not None:
                parsed[name] = parse(spec)
        except ValueError as problem:
            raise InputError(f"{name!r}: {problem}") from None
    return parsed


def _inputs_and_outputs(
    graph: Graph | Symbol, shapes: Mapping[str, Shape], dtypes: Mapping[str, DType]
) -> tuple[list[TensorType], list[TensorType]]:
    outputs = values_of(graph.symbol if isinstance(graph, Graph) else graph)
    inference = infer(outputs, shapes, dtypes)
    inputs = [node.out for node in inference.variables]
    return list(map(inference.type_of, inputs)), list(map(inference.type_of, outputs))


def infer_shape(
    graph: Graph | Symbol, /, **shapes: Any
) -> tuple[list[ListedShape], list[ListedShape]]:
    """Infers the shapes of a graph's inputs and outputs.

    Args:
        graph: A `Graph` or a symbol.
        **shapes: The shapes of some variables, by name, which override their declarations.

    Returns:
        A list for the inputs, in the order of `list_input_names()`, and one for the outputs. What
        stays unknown is `None`.

    Example:
        >>> sg.graph_util.infer_shape(sym.dense(sym.Variable("x"), units=3), x=(8, 4))
        ([[8, 4], [3, 4], [3]], [[8, 3]])
    """
    inputs, outputs = _inputs_and_outputs(graph, _parsed(shapes, as_shape), {})
    return list(map(_listed_shape, inputs)), list(map(_listed_shape, outputs))


def infer_dtype(
    graph: Graph | Symbol, /, **dtypes: Any
) -> tuple[list[str | None], list[str | None]]:
    """Infers the dtypes of a graph's inputs and outputs.

    Args:
        graph: A `Graph` or a symbol.
        **dtypes: The dtypes of some variables, by name, which override their declarations.

    Returns:
        A list of names for the inputs, in the order of `list_input_names()`, and one for the
        outputs. What stays unknown is `None`.

    Example:
        >>> sg.graph_util.infer_dtype(sym.Variable("x") > 0, x="float32")
        (['float32'], ['bool'])
    """
    inputs, outputs = _inputs_and_outputs(graph, {}, _parsed(dtypes, as_dtype))
    return list(map(_dtype_name, inputs)), list(map(_dtype_name, outputs))

"""Symbols: what users build graphs from."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeGuard, cast

import numpy as np

import symgrad.ir.ops  # noqa: F401  (registers the operators)
from symgrad.ir.attributes import attribute_text
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.infix import Infix
from symgrad.ir.op import Op, as_value, find_operator, graph_error
from symgrad.ir.ops.sources import variable, variables
from symgrad.ir.origin import fresh_name, reserve_names
from symgrad.ir.types import Shape, TensorType
from symgrad.passes.inference import infer

InputKind = Literal["all", "read_only", "aux_state"]


class StandIn:
    """What may take the place of a symbol, as an eager tensor does."""

    __slots__ = ()

    def _as_value(self) -> Value:
        raise NotImplementedError


class Symbol(Infix):
    """One output of a graph, or a group of several.

    `s[key]` indexes a tensor as in NumPy, and picks an output of a group by position or name. Two
    symbols are equal if they stand for the same outputs.
    """

    __slots__ = ("_is_group", "_values")

    def __init__(self, values: Iterable[Value], is_group: bool = False) -> None:
        self._values = tuple(values)
        self._is_group = is_group or len(self._values) != 1

    def _apply(self, operator: str, *operands: Any) -> Symbol:
        from symgrad.eager.calls import cut_if_no_grad  # which is built on this module

        return cast(Symbol, cut_if_no_grad(apply(find_operator(operator), operands, {})))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self._values == other._values

    def __hash__(self) -> int:
        return hash(self._values)

    def __repr__(self) -> str:
        if self._is_group:
            return f"<Symbol group [{', '.join(self.list_output_names())}]>"
        return f"<Symbol {self.name}: {self._values[0].type}>"

    def _repr_svg_(self) -> str:
        """What Jupyter shows."""
        from symgrad.drawing.formats import notebook_svg  # late, as few programs draw

        return notebook_svg(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        # With producers saved first, pickle never recurses deeply, and symbols that are saved
        # together still share their nodes. Their ages order the mutations of a state.
        nodes = sorted(toposort(self._values), key=lambda node: node.serial)
        return _restore, (nodes, self._values, self._is_group)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a symbol has no elements until it is compiled and called")

    @property
    def _node(self) -> Node:
        if len({value.node for value in self._values}) != 1:
            raise ValueError("this group's outputs come from several nodes: pick one first")
        return self._values[0].node

    @property
    def name(self) -> str:
        return str(self._node.name)

    @property
    def _type(self) -> TensorType:
        value = value_of(self)
        if value.type.is_complete:
            return value.type
        inferred = infer([value]).type_of(value)  # which knows nothing of a loop's carried values
        built, found = value.type.shape, inferred.shape
        known = built if found is None else found
        if built and found and len(built) == len(found):
            known = tuple(a if b is None else b for a, b in zip(built, found, strict=True))
        return TensorType(known, inferred.dtype or value.type.dtype)

    @property
    def shape(self) -> Shape | None:
        """What is known of the shape so far."""
        return self._type.shape

    @property
    def dtype(self) -> str | None:
        """The name of the dtype, if it is known so far."""
        dtype = self._type.dtype
        return dtype and dtype.name

    @property
    def T(self) -> Symbol:
        return self._apply("transpose", self)

    def reshape(self, *shape: Any) -> Symbol:
        """`sym.reshape`, with the shape given whole or length by length."""
        return self._apply("reshape", self, shape[0] if len(shape) == 1 else shape)

    def __getitem__(self, key: Any) -> Symbol:
        if isinstance(key, str):
            names = self.list_output_names()
            if names.count(key) != 1:
                problem = "more than one output" if key in names else "no output"
                raise ValueError(f"{problem} is called {key!r}; the outputs are {names}")
            return Symbol([self._values[names.index(key)]])
        if not self._is_group:
            from symgrad.indexing import getitem  # which is built on this module

            return cast(Symbol, getitem(self, key))
        if isinstance(key, slice):
            return Symbol(self._values[key], is_group=True)
        if not -len(self) <= (index := operator.index(key)) < len(self):
            raise IndexError(f"there is no output {index} in a group of {len(self)}")
        return Symbol([self._values[index]])

    def __iter__(self) -> Iterator[Symbol]:
        return (Symbol([value]) for value in self._values)

    def __len__(self) -> int:
        """The number of outputs."""
        return len(self._values)

    def __call__(self, /, **replacements: Any) -> Symbol:
        """A copy in which the variables with these names are replaced."""
        if unknown := replacements.keys() - set(self.list_input_names()):
            raise GraphError(f"there is no input {min(unknown)!r} to replace")
        new = {name: as_value(operand(each)) for name, each in replacements.items()}

        def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
            if node.op is variable:
                return [new.get(node.name, node.out)]
            return node.op.node(
                tuple(inputs), node.roles, node.attrs, node.name, node.origin
            ).outputs

        return Symbol(transform(self._values, rebuild), self._is_group)

    def list_input_variables(self, option: InputKind = "all") -> list[Symbol]:
        """Depth first, left to right. `'aux_state'` gives those that an operator mutates."""
        if option not in ("all", "read_only", "aux_state"):
            raise ValueError(f"option is 'all', 'read_only' or 'aux_state', not {option!r}")
        nodes = toposort(self._values)
        inputs = [node.out for node in nodes if node.op is variable]
        if option != "all":
            mutated = {old for node in nodes for old, _ in node.state_changes}
            inputs = [value for value in inputs if (value in mutated) == (option == "aux_state")]
        return [Symbol([value]) for value in inputs]

    def list_input_names(self, option: InputKind = "all") -> list[str]:
        return [each.name for each in self.list_input_variables(option)]

    def list_output_names(self) -> list[str]:
        return [_output_name(value) for value in self._values]

    def list_attr(self) -> dict[str, str]:
        """The node's attributes, as strings."""
        attrs = {name: value for name, value in self._node.attrs.items() if value is not None}
        return {k: v if isinstance(v, str) else attribute_text(v) for k, v in attrs.items()}

    def get_internals(self) -> Symbol:
        """A group of every output of every node that this depends on."""
        return Symbol((y for node in toposort(self._values) for y in node.results), is_group=True)

    def get_children(self) -> Symbol:
        """A group of the direct inputs."""
        nodes = dict.fromkeys(value.node for value in self._values)
        return Symbol((x for node in nodes for x in node.inputs), is_group=True)


def _output_name(value: Value) -> str:
    node = value.node
    if node.op is variable:
        return str(node.name)
    return f"{node.name}_output{value.index if node.results[1:] or node.op.gives_pieces else ''}"


def _restore(nodes: Sequence[Node], values: Sequence[Value], is_group: bool) -> Symbol:
    reserve_names(node.name for node in nodes)  # another process may give out the same ones
    return Symbol(values, is_group)


def is_group(symbol: Symbol) -> bool:
    return symbol._is_group


def values_of(symbols: Symbol | StandIn | Iterable[Symbol | StandIn]) -> list[Value]:
    """The outputs of a symbol, a group, or a list of either."""
    values: list[Value] = []
    for each in symbols if _is_list(symbols) else [symbols]:
        if not isinstance(each, Symbol | StandIn):
            raise TypeError(f"expected a symbol, not {type(each).__name__}")
        values += each._values if isinstance(each, Symbol) else [each._as_value()]
    return values


def _is_list(candidate: object) -> TypeGuard[Iterable[Any]]:
    is_one_thing = isinstance(candidate, str | Mapping) or hasattr(candidate, "__array__")
    return isinstance(candidate, Iterable) and not is_one_thing


def value_of(symbol: Symbol | StandIn) -> Value:
    values = values_of(symbol)
    if len(values) != 1:
        raise TypeError(f"expected one tensor, not a group of {len(values)}: pick one with [i]")
    return values[0]


def variable_of(symbol: Symbol | StandIn, role: str) -> Node:
    if not isinstance(symbol, Symbol | StandIn):
        raise TypeError(f"{role} must be a variable, not {type(symbol).__name__}")
    node = value_of(symbol).node
    if node.op is not variable:
        raise graph_error(f"{role} must be a variable, not the result of {node.op}", node.origin)
    return node


def operand(argument: Any) -> Any:
    return value_of(argument) if isinstance(argument, Symbol | StandIn) else argument


def weak_operand(argument: Any) -> Value:
    """As `operand`, but an array of integers yields its dtype too, if floats can stand for it."""
    if isinstance(argument, Symbol | StandIn):
        return value_of(argument)
    value = as_value(argument)
    array = value.node.attrs["array"]
    is_exact = array.dtype.kind in "biu" and np.all(np.abs(array.astype(float)) < 2**53)
    return as_value(array.astype(float)) if is_exact else value


def named_variables(values: Sequence[Value]) -> dict[str, Node]:
    """The variables that `values` depend on. Arguments go by name, so no two may share one."""
    named: dict[str, Node] = {}
    for node in variables(values):
        if (first := named.setdefault(str(node.name), node)) is not node:
            places = f"\n  {first.origin}\n  {node.origin}"
            raise GraphError(f"two different variables are called {node.name!r}:{places}")
    return named


def apply(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], called: str = "") -> Symbol:
    """Builds a node for a user's call, making the parameters that it leaves out."""
    name = kwargs.pop("name", None)
    if name is None:
        name = fresh_name(called or op.name)
    elif not isinstance(name, str):
        raise TypeError(f"{op.name}: a name is a string, not {type(name).__name__}")
    if op.signature.variadic and len(args) == 1 and isinstance(args[0], Symbol):
        args = tuple(args[0])
    arguments = op.signature.bind(args, kwargs)
    for each in op.signature.inputs:
        given, learned = arguments[each.name], each.learned
        if each.variadic:
            arguments[each.name] = list(map(operand, given))
        elif learned and learned.unless_off and not arguments[learned.unless_off]:
            arguments[each.name] = None
        elif learned and given is None:
            declared = variable.signature.bind(
                (), {"init": learned.initialiser(arguments), "trainable": learned.trainable}
            )
            arguments[each.name] = variable.build(declared, f"{name}_{each.name}").out
        else:
            arguments[each.name] = operand(given)
    node = op.build(arguments, name)
    return Symbol(node.results, is_group=op.gives_pieces)

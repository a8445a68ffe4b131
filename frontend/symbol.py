"""Symbols: what users build graphs from."""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeGuard

import numpy as np

import symgrad.ir.ops  # noqa: F401  (registers the operators)
from symgrad._expressions import numpy_calls, rebinding
from symgrad._expressions.expression import Expression, Lengths
from symgrad._expressions.lengths import Length, as_dims, as_formulas, length_of
from symgrad._expressions.methods import DTypeName, name_of, namespace
from symgrad._expressions.scipy_operands import stand_in_for_scipy
from symgrad._suggestions import explain_members
from symgrad.eager import modes
from symgrad.eager.members import TensorMembers
from symgrad.ir.attributes import attribute_text
from symgrad.ir.body import nested_nodes
from symgrad.ir.errors import GraphError
from symgrad.ir.file_format.versions import phase_from_name, with_newer_attributes
from symgrad.ir.formulas import holds
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.op import Op, as_value, find_operator, graph_error
from symgrad.ir.ops.conversion import block_grad, cast
from symgrad.ir.ops.lengths import as_operand, build_with_lengths
from symgrad.ir.ops.reshaping import reshape, stack
from symgrad.ir.ops.sources import constant, variable, variables
from symgrad.ir.origin import fresh_name, identify, inheriting, reserve_names, suffixed
from symgrad.passes.inference import infer, infer_shape
from symgrad.passes.wildcards import with_wildcard_solved

InputKind = Literal["all", "read_only", "aux_state"]


class StandIn(Expression):
    """The base of objects that are accepted wherever a symbol is, namely eager tensors."""

    __slots__ = ()

    def _as_value(self) -> Value:
        raise NotImplementedError

    def _variable(self) -> Value | None:
        """The variable that it stands for, if it is a weight."""
        return None


@explain_members("Symbol")
class Symbol(Expression, TensorMembers):
    """One output of a graph, or a group of several.

    One output behaves as a tensor does. A group behaves as a tuple of its outputs, which can also
    be picked by name.

    Example:
        >>> x = sym.Variable("x", shape=("batch", 3))
        >>> y = (2 * x + 1).sum(axis=1)
        >>> y.shape, y.list_input_names()
        (('batch',), ['x'])
    """

    __slots__ = ("__weakref__", "_follows_numpy", "_is_group", "_values")

    def __init__(self, values: Iterable[Value], is_group: bool = False) -> None:
        self._values = tuple(values)
        self._is_group = is_group or len(self._values) != 1
        self._follows_numpy = False

    def _call(self, operator: str, *operands: Any) -> Symbol:
        return block_if_no_grad(apply(find_operator(operator), operands, {}))

    def _compare(self, operator: str, other: Any) -> Any:
        if isinstance(other, Symbol):
            is_same = self._values == other._values
        else:
            is_same = isinstance(other, StandIn) and self._values == (other._variable(),)
        truth = is_same == (operator == "equal")
        if self._is_group or (isinstance(other, Symbol) and other._is_group):
            return truth
        if not isinstance(other, Expression):
            return super()._compare(operator, other)
        return _Comparison(self, operator, other, truth, is_same)

    def __bool__(self) -> bool:
        raise TypeError(
            "a symbol has no truth value until it is computed: use sym.where or sym.cond, or for a"
            " loop sym.while_loop"
        )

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
        # together still share their nodes. Creation order decides the order of state mutations.
        nodes = sorted(toposort(self._values), key=lambda node: node.serial)
        state = {"_follows_numpy": self._follows_numpy}
        return _unpickle, (nodes, self._values, self._is_group), (None, state)

    if not TYPE_CHECKING:  # see `Expression.__buffer__`

        def __array__(self, *_, **__):
            if (stand_in := stand_in_for_scipy(lambda: True)) is not None:
                return stand_in
            raise TypeError(
                "a symbol has no elements until it is compiled and called: use the operators of sym"
                " or symgrad.numpy on it, and sg.jit or sg.compile to compute it"
            )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if isinstance(operands[0], np.ndarray) and options.get("out", (None,))[0] is operands[0]:
            rebinding.check_has_one_name(operands)
            del options["out"]  # `array += symbol` binds a new symbol
        return numpy_calls.dispatch_ufunc(ufunc, method, operands, options, "cannot take a symbol")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return numpy_calls.dispatch(function, args, kwargs, "cannot take a symbol")

    @property
    def _node(self) -> Node:
        if len({value.node for value in self._values}) != 1:
            raise ValueError("this group's outputs come from several nodes: pick one first")
        return self._values[0].node

    @property
    def name(self) -> str:
        """The name of the variable, or of the node that gives this output."""
        return str(self._node.name)

    @property
    def shape(self) -> Lengths:
        """What is known of the shape so far.

        A length that a call will give equals its name, or `None`, and also serves as a number:
        `x.reshape(x.shape[0] * x.shape[1], -1)`, `sym.arange(x.shape[1])`, `x / x.shape[0]`.
        """
        value = value_of(self)
        shape = infer_shape(value)
        return shape and tuple(length_of(value, axis, dim) for axis, dim in enumerate(shape))

    @property
    def dtype(self) -> DTypeName | Any:
        """The name of the dtype, if it is known so far."""
        value = value_of(self)
        dtype = value.type.dtype or infer([value]).type_of(value).dtype
        return dtype and name_of(dtype)

    @property
    def device(self) -> None:
        """`None`: where a graph runs is chosen when it is compiled."""
        return None

    def reshape(self, *shape: Any) -> Symbol:
        """The result of `sym.reshape`, with `shape` given whole or length by length."""
        lengths = shape[0] if len(shape) == 1 else shape
        if self._follows_numpy:
            result: Symbol = namespace().reshape(self, lengths)
            return result
        return self._call("reshape", self, lengths)

    def __getitem__(self, key: Any) -> Symbol:
        if isinstance(key, str) and not isinstance(key, Length):
            names = self.list_output_names()
            if names.count(key) != 1:
                problem = "more than one output" if key in names else "no output"
                raise ValueError(f"{problem} is called {key!r}; the outputs are {names}")
            return Symbol([self._values[names.index(key)]])
        if not self._is_group:
            return super().__getitem__(key)
        if isinstance(key, slice):
            return Symbol(self._values[key], is_group=True)
        if not -len(self) <= (index := operator.index(key)) < len(self):
            raise IndexError(f"there is no output {index} in a group of {len(self)}")
        return Symbol([self._values[index]])

    def __iter__(self) -> Iterator[Symbol]:
        return iter(outputs_of(self)) if self._is_group else super().__iter__()

    def __len__(self) -> int:
        return len(self._values) if self._is_group else super().__len__()

    def __contains__(self, item: Any) -> bool:
        return item in outputs_of(self) if self._is_group else super().__contains__(item)

    def __call__(self, /, **replacements: Any) -> Symbol:
        """A copy of the graph, with `replacements` for the variables of those names.

        Example:
            >>> y = sym.exp(sym.Variable("x"))
            >>> y(x=2 * sym.Variable("z")).list_input_names()
            ['z']
        """
        if unknown := replacements.keys() - set(self.list_input_names()):
            raise GraphError(f"there is no input {min(unknown)!r} to replace")
        new = {name: as_value(operand(value)) for name, value in replacements.items()}

        def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
            if node.op is variable:
                return [new.get(node.name, node.out)]
            return node.op.node(
                tuple(inputs), node.roles, node.attrs, node.name, node.origin
            ).outputs

        return Symbol(transform(self._values, rebuild), self._is_group)

    def list_input_variables(self, option: InputKind = "all") -> list[Symbol]:
        """The variables that it depends on, depth first and left to right.

        An `option` of `'aux_state'` gives just those that an operator mutates, and `'read_only'`
        the rest.
        """
        if option not in ("all", "read_only", "aux_state"):
            raise ValueError(f"option is 'all', 'read_only' or 'aux_state', not {option!r}")
        nodes = toposort(self._values)
        inputs = [node.out for node in nodes if node.op is variable]
        if option != "all":
            mutated = {old for node in nodes for old, _ in node.state_changes}
            inputs = [value for value in inputs if (value in mutated) == (option == "aux_state")]
        return [Symbol([value]) for value in inputs]

    def list_input_names(self, option: InputKind = "all") -> list[str]:
        """The names of the variables in `list_input_variables(option)`."""
        return [symbol.name for symbol in self.list_input_variables(option)]

    def list_output_names(self) -> list[str]:
        """Each output's name: `<node>_output`, numbered if there are several, or a variable's."""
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


class _Comparison(Symbol):
    """`==` or `!=` of two graph values, which is elementwise.

    Lists and dicts use `==` too, to find a symbol among others. They test the result within the
    very bytecode instruction that asked for it, and only they are told whether the two are one
    symbol. An `if` or a `while` would mean the elements, and is refused.
    """

    __slots__ = ("_asked_at", "_problem", "_truth")

    def __init__(self, lhs: Symbol, operator: str, rhs: Any, truth: bool, is_same: bool) -> None:
        self._truth, self._is_group = truth, False
        self._follows_numpy = lhs._follows_numpy or rhs._follows_numpy
        self._asked_at = None if is_same else _instruction(3)  # above `__eq__`
        try:
            self._values = lhs._apply(operator, lhs, rhs)._values
        except GraphError as problem:  # a list may well hold symbols that do not broadcast
            self._problem = problem

    def __getattr__(self, name: str) -> Any:
        if name == "_values":
            raise self._problem
        return object.__getattribute__(self, name)  # which raises what any symbol would

    def __bool__(self) -> bool:
        here = _instruction(1)
        # From Python 3.13 on, one instruction both compares and tests for an `if`.
        is_fused = sys.version_info >= (3, 13) and here.name == "COMPARE_OP"
        if self._asked_at is None or (self._asked_at == here and not is_fused):
            return self._truth
        return super().__bool__()


class _Bytecode(NamedTuple):
    frame: int
    offset: int
    name: str


def _instruction(depth: int) -> _Bytecode:
    """The one that is running `depth` frames above the caller."""
    frame = sys._getframe(depth + 1)
    return _Bytecode(id(frame), frame.f_lasti, dis.opname[frame.f_code.co_code[frame.f_lasti]])


def _output_name(value: Value) -> str:
    node = value.node
    if node.op is variable:
        return str(node.name)
    return f"{node.name}_output{value.index if node.results[1:] or node.op.gives_pieces else ''}"


def _unpickle(nodes: Sequence[Node], values: Sequence[Value], is_group: bool) -> Symbol:
    reserve_names(node.name for node in nodes)  # another process may give out the same ones
    return Symbol(values, is_group)


def _restore(nodes: Sequence[Node], values: Sequence[Value], is_group: bool) -> Symbol:
    """What the pickles of 0.1.0 call. Their nodes have no phase, and lack newer attributes."""
    for node in (inner for outer in nodes for inner in nested_nodes(outer)):
        node.origin = node.origin.in_phase(phase_from_name(node.name, node.origin))
        node.attrs = with_newer_attributes(node.op, node.attrs)
    return _unpickle(nodes, values, is_group)


def is_group(symbol: Symbol) -> bool:
    return symbol._is_group


def outputs_of(symbol: Symbol) -> list[Symbol]:
    """Each output of a group, or else the symbol alone."""
    return [Symbol([value]) for value in symbol._values]


def values_of(symbols: Symbol | StandIn | Length | Iterable[Symbol | StandIn]) -> list[Value]:
    """The outputs of a symbol, a group, or a list of either."""
    values: list[Value] = []
    for symbol in symbols if _is_list(symbols) else [symbols]:
        if not isinstance(symbol, Symbol | StandIn | Length):
            raise TypeError(f"expected a symbol, not {type(symbol).__name__}")
        if isinstance(symbol, Length):
            values.append(as_operand(symbol.formula))
        else:
            values += symbol._values if isinstance(symbol, Symbol) else [symbol._as_value()]
    return values


def _is_list(candidate: object) -> TypeGuard[Iterable[Any]]:
    is_one_thing = isinstance(candidate, str | Mapping) or hasattr(candidate, "__array__")
    return isinstance(candidate, Iterable) and not is_one_thing


def value_of(symbol: Symbol | StandIn | Length) -> Value:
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
    if isinstance(argument, Symbol | StandIn | Length):
        return value_of(argument)
    if isinstance(argument, list | tuple) and modes.recorder() and holds(argument, Symbol):
        return value_of(namespace().asarray(argument))  # a list of numbers, each of them traced
    return stack([*map(operand, argument)], axis=0) if lists_lengths(argument) else argument


def lists_lengths(argument: Any) -> bool:
    """Whether it is a list, such as a shape, that becomes a vector only in a call."""
    return isinstance(argument, list | tuple) and any(isinstance(x, Length) for x in argument)


def weak_operand(argument: Any) -> Value:
    """As `operand`, but an integer array becomes a weakly typed float one, if that is exact."""
    if isinstance(argument, Symbol | StandIn | Length):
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
        args = tuple(outputs_of(args[0]))
    arguments = op.signature.bind(args, kwargs)
    if op is constant and (isinstance(data := arguments["array"], Length) or lists_lengths(data)):
        dtype = arguments["dtype"]
        return Symbol([operand(data) if dtype is None else cast(operand(data), dtype)])
    for parameter in op.signature.inputs:
        given, learned = arguments[parameter.name], parameter.learned
        if parameter.variadic:
            arguments[parameter.name] = list(map(operand, given))
        elif learned and learned.unless_off and not arguments[learned.unless_off]:
            arguments[parameter.name] = None
        elif learned and given is None:
            declared = variable.signature.bind(
                (), {"init": learned.initialiser(arguments), "trainable": learned.trainable}
            )
            # Its name must be a plain string, so only its origin marks it as generated.
            with inheriting(*identify(variable.name, suffixed(name, f"_{parameter.name}"))):
                arguments[parameter.name] = variable.build(declared, f"{name}_{parameter.name}").out
        else:
            arguments[parameter.name] = operand(given)
    trace = modes.recorder()
    node = trace.build(_built, op, arguments, name) if trace else _built(op, arguments, name)
    return Symbol(node.results, is_group=op.gives_pieces)


def _built(op: Op, arguments: dict[str, Any], name: str) -> Node:
    if op is variable:
        arguments["shape"] = as_dims(arguments["shape"])
    names = () if op in (variable, constant) else (x.name for x in op.signature.attributes)
    if not (measuring := [role for role in names if holds(arguments[role], Length)]):
        return op.build(arguments, name)
    arguments |= {role: as_formulas(arguments[role]) for role in measuring}
    if op is reshape and isinstance(arguments["shape"], tuple):
        arguments["shape"] = with_wildcard_solved(as_value(arguments["data"]), arguments["shape"])
    return build_with_lengths(op, arguments, name)


def block_if_no_grad(symbol: Symbol) -> Symbol:
    """Applies `block_grad` under `no_grad`, so that a model trains alike on symbols and tensors."""
    if not modes.current().no_grad:
        return symbol
    return Symbol(map(gradient_blocked, symbol._values), symbol._is_group)


def gradient_blocked(value: Value) -> Value:
    """`block_grad(value)`, unless it is a source or no float, and so has nothing to block."""
    dtype = value.type.dtype
    return block_grad(value) if value.node.inputs and (dtype is None or dtype.is_float) else value

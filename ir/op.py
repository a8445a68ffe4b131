"""Operators. One record holds each one's signature, type rules, gradient and definition."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, Self, TypeAlias

from symgrad.ir.attributes import exact_key
from symgrad.ir.constraints import Rule, Slot, TypeMismatch, Typing
from symgrad.ir.docstrings import completed
from symgrad.ir.dtype_rules import check_holds_complex
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Attrs, Node, Value
from symgrad.ir.origin import Origin, identify
from symgrad.ir.registry import OPERATORS, register
from symgrad.ir.shape_rules import broadcasting
from symgrad.ir.signature import Signature
from symgrad.ir.sizes import Size, is_symbolic
from symgrad.ir.types import TensorType

GradientRule: TypeAlias = Callable[..., Value | None]
"""Called as `rule(g, out, <the operator's arguments>)`. It gives one input's gradient.

The rule of a variadic input is also told which one, as `index`.
"""


Pullback: TypeAlias = Callable[[Node, Mapping[int, Value], Sequence[int]], Mapping[int, Value]]
"""Maps a node, its output cotangents and the wanted inputs to those inputs' cotangents.

Outputs and inputs go by position, and one that is left out has a gradient of zero.
"""


Pushforward: TypeAlias = Callable[[Node, Mapping[int, Value], Sequence[int]], Mapping[int, Value]]
"""Maps a node, its input tangents and the wanted outputs to those outputs' tangents, likewise."""


_OutputTypes: TypeAlias = tuple[Sequence[TensorType], bool]
"""A node's types, and its `may_be_complex`."""
_TYPINGS: dict[Hashable, _OutputTypes] = {}
_MOST_TYPINGS = 1 << 12


class Gradient(NamedTuple):
    rule: GradientRule
    typed: bool
    """Whether the rule reads shapes or dtypes, and so must wait until they are known."""


def graph_error(
    problem: object, origin: Origin, operands: Iterable[tuple[str, TensorType]] = ()
) -> GraphError:
    """A `GraphError` in the standard form: the problem, operand types, and the user's line."""
    lines = [str(problem)]
    if listed := ", ".join(f"{role}: {known}" for role, known in operands):
        lines.append(f"  operands: {listed}")
    return GraphError("\n".join([*lines, f"  in {origin}"]))


@dataclass(eq=False, repr=False)
class Op:
    """An operator. An instance decorates the function that defines it, and then builds nodes."""

    shape: Rule
    dtype: Rule
    _: KW_ONLY
    gradient: Sequence[GradientRule | None] | None = None
    """A rule for each input, none of which reads a type. `None` passes that input nothing."""
    differentiable: bool = True
    gradient_advice: str = ""
    """What to add when telling a user that the operator is not differentiable."""
    public: bool = True
    """Whether `sym` offers it."""
    aliases: Sequence[str] = ()
    complete: Callable[[Sequence[Value], Attrs], Attrs] = lambda inputs, attrs: attrs
    """Fills in the attributes whose defaults depend on the call."""
    output_count: Callable[[Attrs], int] = lambda attrs: 1
    gives_pieces: bool = False
    """Whether the result is a group even when it has just one output."""
    state: Callable[[Attrs], Sequence[tuple[str | int, int]]] = lambda attrs: ()
    """The inputs that the operator mutates, by role or position, each with the output that holds
    its next value. Users never see those outputs: `compile` makes updates of them."""
    tracks_state: bool = False
    """Whether its results ignore the state that it mutates, so that nodes may share that state."""
    pullback: Pullback | None = None
    """One typed rule for all inputs at once, where separate rules would repeat their work."""
    pushforward: Pushforward | None = None
    """For an operator that holds a graph. Any other's forward rule is its gradient, transposed."""
    modes_differ: bool = False
    """Whether forward mode may disagree with reverse mode, so that `jacobian` must avoid it."""
    takes_gradient: Callable[[Attrs, int], bool] = lambda attrs, index: True
    """Whether a `pullback` passes anything to the input at a position."""
    squared: Callable[..., Value | None] | None = None
    """For a norm or a square root: builds the result's square, which is differentiable at 0."""
    static_inputs: Callable[[Attrs], Sequence[int]] | None = None
    """The inputs whose elements decide the outputs' types. Inference makes constants of them."""
    static_value: Callable[[Value], Array | None] = lambda value: value.constant_value
    """The elements of a static input, if they show when a node is built."""
    typing_only: Callable[[Attrs], Sequence[int]] = lambda attrs: ()
    """The inputs of which nothing is read but the type."""
    gathers: str | None = None
    """For a gather: the input from which each result element is copied, unless it is a zero."""
    takes_complex: bool = False
    """Whether its definition and its gradient hold for complex numbers as they are written.

    A primitive must then treat both parts alike, as `add` does. See also `on_complex`.
    """

    name: str = field(init=False)
    function: Callable[..., Any] = field(init=False)
    signature: Signature = field(init=False)
    gradients: dict[str, Gradient] | None = field(init=False, default=None)
    """The operator's own rules, by input. A composition without any is differentiated through."""
    complex_expansion: Callable[..., Any] | None = field(init=False, default=None)

    def define(self, function: Callable[..., Any]) -> Self:
        self.name = function.__name__.rstrip("_")
        self.function = function
        self.signature = Signature(self.name, function)
        if self.gradient is not None:
            rules = zip(self.signature.inputs, self.gradient, strict=True)
            self.gradients = {role.name: Gradient(rule, False) for role, rule in rules if rule}
        register(self)
        return self

    def gradient_of(self, role: str, typed: bool = False) -> Callable[[GradientRule], None]:
        """Decorates the gradient rule of one input."""

        def attach(rule: GradientRule) -> None:
            self.gradients = (self.gradients or {}) | {role: Gradient(rule, typed)}

        return attach

    def on_complex(self, same_gradient: bool = False) -> Callable[[Callable[..., Any]], None]:
        """Decorates what the operator expands into when an operand or a result is complex.

        That is differentiated through, unless the operator's own rules give the `same_gradient`.
        """

        def attach(expansion: Callable[..., Any]) -> None:
            is_early = not all(rule.typed for rule in (self.gradients or {}).values())
            assert same_gradient or not is_early, f"{self}'s rules run before any dtype is known"
            self.complex_expansion, self.takes_complex = expansion, same_gradient

        return attach

    def expands_on_complex(self, node: Node) -> bool:
        """Whether a typed node is to be replaced by `complex_expansion`."""
        if self.complex_expansion is not None:
            for value in (*node.outputs, *node.inputs):
                if value.type.dtype and value.dtype.is_complex:
                    return value.literal is None or value.node is not node
        return False

    def infer_dtypes(self, t: Typing) -> bool:
        """Runs the dtype rule, and refuses complex numbers unless the operator takes them.

        Returns whether it may have met any.
        """
        involved = False
        for slot in t.inputs:
            if slot.may_be_complex:
                involved, slot.wanted = True, None  # which another reader may have set
        self.dtype(t)
        for slot in t.outputs:
            involved |= slot.may_be_complex
        if involved:
            self._check_complex(t)
        return involved

    def _check_complex(self, t: Typing) -> None:
        unread = self.typing_only(t.attrs)
        read = [slot for at, slot in enumerate(t.inputs) if at not in unread]
        numbers = [slot for slot in read if slot.may_be_complex and slot.wanted is not DType.bool]
        is_taken = self.takes_complex or self.complex_expansion or self.gathers
        for slot in (*numbers, *t.outputs):
            if slot.dtype and slot.dtype.is_complex and not is_taken:
                raise TypeMismatch("does not take complex numbers: use abs, real or imag first")
        for slot in numbers:
            if slot.dtype and slot.wanted:
                check_holds_complex(slot.wanted)
        for slot in t.outputs:
            slot.may_be_complex |= slot.dtype is None and bool(numbers)

    @property
    def doc(self) -> str:
        """The docstring of its function in `sym`."""
        return self.doc_for(None)

    def doc_for(self, builder: Callable[..., Any] | None, addition: str = "") -> str:
        """As `doc`, for a function that wraps it. `addition` describes what that adds."""
        inputs = self.signature.inputs
        notes = ["The inputs broadcast, as in NumPy."] * (self.broadcasts and len(inputs) > 1)
        if not self.differentiable:
            notes.append("It has no gradient.")
        if self.aliases:
            notes.append(f"It is also called {' and '.join(f'`{x}`' for x in self.aliases)}.")
        own = [*self.signature.parameters, "name"]
        module = sys.modules.get(self.function.__module__)  # none for code that `exec` ran
        return completed(
            self.function.__doc__,
            module.__doc__ if module else None,
            inspect.signature(builder).parameters if builder else own,
            [role.name for role in inputs if role.learned],
            notes,
            addition,
        )

    @property
    def broadcasts(self) -> bool:
        return self.shape is broadcasting

    def __call__(self, *args: Any, **kwargs: Any) -> Value:
        return self.build(self.signature.bind(args, kwargs)).out

    def outputs(self, *args: Any, **kwargs: Any) -> tuple[Value, ...]:
        """As a call, for an operator that has several."""
        return self.build(self.signature.bind(args, kwargs)).outputs

    def build(self, arguments: dict[str, Any], name: str | None = None) -> Node:
        """A node for a call's bound arguments, checked as far as its inputs' types are known."""
        name, origin = identify(self.name, name)
        return self.node(*self.converted(arguments, origin), name, origin)

    def converted(
        self, arguments: dict[str, Any], origin: Origin
    ) -> tuple[tuple[Value, ...], tuple[str, ...], Attrs]:
        """A call's bound arguments as inputs, their roles and normalised attributes."""
        inputs: list[Value] = []
        roles: list[str] = []
        attrs = {}
        for role, parameter in self.signature.parameters.items():
            argument = arguments[role]
            try:
                if parameter.convert:
                    attrs[role] = parameter.convert(argument)
                elif argument is not None:
                    operands = argument if parameter.variadic else [argument]
                    inputs += map(as_value, operands)
                    roles += [role] * len(operands)
            except (TypeError, ValueError, OverflowError) as problem:
                if parameter.is_input:
                    raise TypeError(f"{self.name}: bad input {role!r}: {problem}") from None
                raise graph_error(f"{self.name}: bad {role}: {problem}", origin) from None
        return tuple(inputs), tuple(roles), attrs

    def node(
        self,
        inputs: tuple[Value, ...],
        roles: tuple[str, ...],
        attrs: Attrs,
        name: str,
        origin: Origin,
    ) -> Node:
        """A node for attributes that are normalised already."""
        try:
            if self.signature.variadic and not inputs:
                raise TypeMismatch("needs at least one input")
            attrs = self.complete(inputs, attrs)
            types, may_be_complex = self._remembered_types(inputs, roles, attrs)
        except TypeMismatch as mismatch:
            raise self.error_for(mismatch, origin, roles, inputs) from None
        return Node(self, inputs, roles, attrs, name, origin, types, may_be_complex)

    def _remembered_types(
        self, inputs: Sequence[Value], roles: tuple[str, ...], attrs: Attrs
    ) -> _OutputTypes:
        """Layers repeat, so most nodes are typed just as an earlier one was."""
        if self.static_inputs or not self.signature.has_plain_attributes:
            return self._output_types(inputs, roles, attrs)
        operands = [*map(_typing_key, inputs)]
        key = self, roles, exact_key(attrs) if attrs else (), *operands
        if (found := _TYPINGS.get(key)) is None:
            found = self._output_types(inputs, roles, attrs)
            # A rule that compares symbolic lengths must run again, to record its guards.
            if all(x.type.is_complete for x in inputs) and not is_symbolic([operands, attrs]):
                if len(_TYPINGS) >= _MOST_TYPINGS:
                    _TYPINGS.clear()
                _TYPINGS[key] = found
        return found

    def _output_types(
        self, inputs: Sequence[Value], roles: tuple[str, ...], attrs: Attrs
    ) -> _OutputTypes:
        operands = [Slot(x.type, x.literal) for x in inputs]
        outputs = [Slot(TensorType()) for _ in range(self.output_count(attrs))]
        for x, slot in zip(inputs, operands, strict=True):
            slot.may_be_complex |= x.node.may_be_complex and slot.dtype is None
        for index in self.static_inputs(attrs) if self.static_inputs else ():
            operands[index].constant_value = self.static_value(inputs[index])
        self.shape(typing := Typing(operands, roles, outputs, attrs))
        may_be_complex = self.infer_dtypes(typing) and any(y.may_be_complex for y in outputs)
        return [slot.type for slot in outputs], may_be_complex

    def error_for(
        self,
        mismatch: TypeMismatch,
        origin: Origin,
        roles: Sequence[str],
        inputs: Sequence[Value | Slot],
    ) -> GraphError:
        operands = zip(roles, [operand.type for operand in inputs], strict=True)
        return graph_error(f"{self.name}: {mismatch}", origin, operands)

    def invoke(
        self, node: Node, operands: Iterable[Any], function: Callable[..., Any] | None = None
    ) -> tuple[Any, ...]:
        """Calls the defining function, or another, with `operands` in place of a node's inputs."""
        args, kwargs = self.signature.arrange(operands, node.roles, node.attrs)
        if "result" in self.signature.asks_for:
            kwargs["result"] = node.out.type
        if "results" in self.signature.asks_for:
            kwargs["results"] = [value.type for value in node.outputs]
        results = (function or self.function)(*args, **kwargs)
        return tuple(results) if isinstance(results, tuple | list) else (results,)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return find_operator, (self.name,)


def _typing_key(value: Value) -> Hashable:
    """All that a type rule sees of an operand. A weakly typed array is like no other."""
    if (literal := value.literal) is None:
        return value.type
    return value.type, object() if literal.ndim else exact_key(literal)


class Composition(Op):
    """An operator whose function expands it into simpler ones, once all types are known."""


def composition(shape: Rule, dtype: Rule, **facts: Any) -> Callable[[Callable[..., Any]], Op]:
    return Composition(shape, dtype, **facts).define


def find_operator(name: str) -> Op:
    return OPERATORS[name]


def as_value(operand: Any) -> Value:
    """An operand as a value: a number or an array becomes a constant."""
    if isinstance(operand, Size):
        return OPERATORS["weakly_typed"](OPERATORS["dim_value"](operand))
    return operand if isinstance(operand, Value) else OPERATORS["constant"](operand)

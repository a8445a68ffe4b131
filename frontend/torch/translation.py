"""Applies the ATen table to the nodes of an FX graph, and holds each result to torch's type."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_arg

from symgrad import sym
from symgrad.eager import modes
from symgrad.eager.lifting import lifted
from symgrad.ir.errors import GraphError, InputError
from symgrad.symbol import Symbol, value_of
from symgrad.torch.aten import TABLE, Result, Rule, Unsupported
from symgrad.torch.aten.rules import in_dtype
from symgrad.torch.lengths import evaluated
from symgrad.torch.tensors import DTYPES, obstacle_in

SYMBOLIC_NUMBERS = torch.SymInt, torch.SymFloat, torch.SymBool
_SHOWN_BY_THE_RESULT = {"device", "dtype", "layout", "memory_format", "pin_memory"}
_HINTS = {"implicit", "non_blocking", "sparse_grad"}
_NEVER_PROMOTED = {"condition", "mask"}


@contextlib.contextmanager
def building_symbols() -> Iterator[None]:
    """A block in which operators build a graph, whatever the caller's mode."""
    with modes.changed(capture=modes.current().capture or lifted, no_grad=False):
        yield


def example_of(node: Any) -> Any:
    """The fake tensors or symbolic numbers that torch inferred for a node."""
    return node.meta.get("val")


def tensors_in(value: Any) -> list[Any]:
    listed = value if isinstance(value, list | tuple) else [value]
    return [x for x in listed if isinstance(x, torch.Tensor)]


def rule_for(node: Any) -> Rule:
    """Raises `Unsupported` unless the table has the operator, for such tensors."""
    if (rule := TABLE.get(node.target)) is None:
        raise Unsupported
    for tensor in (x for n in (node, *node.all_input_nodes) for x in tensors_in(example_of(n))):
        if obstacle := obstacle_in(tensor):
            raise Unsupported(obstacle)
        if tensor.is_complex() and not rule.takes_complex:
            raise Unsupported("on complex numbers")
    return rule


def described(node: Any, problem: Unsupported) -> str:
    name = node.target if isinstance(node.target, torch._ops.OpOverload) else node.target.__name__
    return f"{name} {problem}".rstrip()


class Translation:
    """The symbols for the nodes of a graph. Subclasses say where those from outside come from."""

    def __init__(self) -> None:
        self.values: dict[Any, Any] = {}
        self.numbers: dict[Any, Any] = {}
        """For each of torch's symbols, such as `s0`, an int, a `Length` or a scalar symbol."""

    def value(self, node: Any) -> Any:
        if isinstance(example := example_of(node), (*SYMBOLIC_NUMBERS, int, float)):
            return self.length(example)
        return self.values[node]

    def number(self, symbol: Any) -> Any:
        if symbol not in self.numbers:
            raise Unsupported(f"with the length {symbol}")
        return self.numbers[symbol]

    def length(self, size: Any) -> Any:
        is_symbolic = isinstance(size, SYMBOLIC_NUMBERS)
        return evaluated(size.node.expr, self.number) if is_symbolic else size

    def note_lengths(self, example: Any, x: Symbol) -> None:
        """Binds the symbols and expressions that are first met as lengths of this tensor."""
        for axis, size in enumerate(example.shape):
            if isinstance(size, torch.SymInt):
                self.numbers.setdefault(size.node.expr, x.shape[axis])

    def translate(self, node: Any) -> None:
        """Raises `Unsupported` if it cannot."""
        if node.target is operator.getitem:
            self.values[node] = self.value(node.args[0])[node.args[1]]
            return
        rule, example = rule_for(node), example_of(node)
        try:
            found = self._apply(rule, node)
            if isinstance(example, torch.Tensor):
                self.values[node] = self._conformed(found, example)
            else:
                used = [user.args[1] for user in node.users]
                self.values[node] = {at: self._conformed(found[at], example[at]) for at in used}
        except (GraphError, InputError, TypeError) as problem:
            raise Unsupported(f"({str(problem).splitlines()[0]})") from problem

    def _apply(self, rule: Rule, node: Any) -> Any:
        examples = tensors_in(example_of(node))
        if all(_is_empty(x) for x in examples):
            return self._empty(example_of(node))
        dtype = _computing_dtype(node) if rule.promotes else None

        def converted(name: str, given: Any) -> Any:
            if isinstance(given, list | tuple):
                return [converted(name, each) for each in given]
            if not isinstance(given, torch.fx.Node):
                wraps = dtype and "int" in dtype and name == "other"  # as `uint8_tensor - 300` does
                return in_dtype(given, str(dtype)) if wraps and not 0 < given < 128 else given
            x = self.value(given)
            if not isinstance(example_of(given), torch.Tensor):
                return x
            x = in_dtype(x, dtype) if dtype and name not in _NEVER_PROMOTED else x
            return x[None] if rule.needs_an_axis and not x.ndim else x

        positional, kwargs = [], {}
        for at, formal in enumerate(node.target._schema.arguments):
            name, default = formal.name, formal.default_value
            given = node.args[at] if at < len(node.args) else node.kwargs.get(name, default)
            if not formal.kwarg_only:
                positional.append((name, given))
            elif name in rule.parameters:
                kwargs[name] = converted(name, given)
            elif name not in _SHOWN_BY_THE_RESULT | _HINTS and given is not None:
                raise Unsupported(f"with a {name}")
        if "result" in rule.parameters:
            kwargs["result"] = Result(DTYPES[examples[0].dtype], examples[0].shape, self.length)
        if "examples" in rule.parameters:
            kwargs["examples"] = map_arg([given for _, given in positional], example_of)
        return rule.function(*(converted(*pair) for pair in positional), **kwargs)

    def _empty(self, example: Any) -> Any:
        if isinstance(example, list | tuple):
            return [x if x is None else self._empty(x) for x in example]
        return sym.zeros([*map(self.length, example.shape)], DTYPES[example.dtype])

    def _conformed(self, found: Any, example: Any) -> Symbol | None:
        """A rule's result in torch's dtype, knowing every length that torch knows."""
        if example is None:
            return None
        if _is_empty(example):
            return self._empty(example)  # type: ignore[no-any-return]
        if found is None:
            raise Unsupported("with all of its results")
        x = in_dtype(Symbol([value_of(found)]), DTYPES[example.dtype])
        if x.shape == (1,) and not example.ndim:
            return x[0]
        wanted = [n if isinstance(n, int) else n.node.maybe_as_int() for n in example.shape]
        pairs = [*zip(x.shape, wanted, strict=False)]
        if x.ndim != example.ndim or any(type(a) is type(b) is int and a != b for a, b in pairs):
            raise Unsupported(f"with a result of shape {tuple(example.shape)}")
        if any(n is not None and type(own) is not int for own, n in pairs):
            x = sym.reshape(x, [own if n is None else n for own, n in pairs])
        self.note_lengths(example, x)
        return x


def _is_empty(example: Any) -> bool:
    """And with no length that only the operator's data can give."""
    has_zero = any(isinstance(n, int) and n == 0 for n in example.shape)
    return has_zero and not has_free_unbacked_symbols(example)


def _computing_dtype(node: Any) -> str:
    """That of the result, unless an operator compares or takes magnitudes. 16 bits become 32."""
    dtype = tensors_in(example_of(node))[0].dtype
    operands = [example_of(x) if isinstance(x, torch.fx.Node) else x for x in node.args]
    if dtype is torch.bool and node.target._schema.arguments[0].name not in _NEVER_PROMOTED:
        is_pair = len(operands) == 2 and not isinstance(operands[1], torch.SymBool)
        return DTYPES[torch.result_type(*map(_typed, operands)) if is_pair else operands[0].dtype]
    if dtype.is_floating_point and any(x.is_complex() for x in tensors_in(operands)):
        dtype = dtype.to_complex()
    return "float32" if dtype in (torch.float16, torch.bfloat16) else DTYPES[dtype]


def _typed(operand: Any) -> Any:
    """Something of the same kind, for `result_type`."""
    if isinstance(operand, torch.SymInt | torch.SymFloat):
        return 1 if isinstance(operand, torch.SymInt) else 1.0
    return operand

"""What a rule is, and the helpers that rules share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch

from symgrad import sym
from symgrad.ir.graph import toposort
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.surrogate import straight_through
from symgrad.passes.gradient import Backpropagation
from symgrad.symbol import Symbol, operand, value_of, values_of

Scalar: TypeAlias = Any
"""A Python number, a `Length`, or a symbol that stands for a number."""
Sizes: TypeAlias = Sequence[Any]
"""Ints and `Length`s."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Unsupported(Exception):
    """A node cannot be translated. Its text, if any, says what about the node is the obstacle."""


@dataclass
class Result:
    """The type that torch has inferred for a node's first output."""

    dtype: str
    sizes: Sizes
    length: Callable[[Any], Any]

    @property
    def shape(self) -> tuple[Any, ...]:
        return (*map(self.length, self.sizes),)


@dataclass(frozen=True)
class Rule:
    """`function` takes the operator's arguments as its schema lists them, with defaults filled in.

    It may also ask for the keywords `result`, and `examples` for the positional arguments as torch
    has them: fake tensors and symbolic numbers. It gives a symbol, which is then cast to torch's
    dtype, or a sequence of them with `None` for any that it cannot give.
    """

    function: Callable[..., Any]
    promotes: bool = False
    """Whether the operands are first cast to the dtype that torch computes in."""
    takes_complex: bool = False
    needs_an_axis: bool = False
    """Whether 0-d operands become vectors, since torch lets them have an axis 0."""

    @functools.cached_property
    def parameters(self) -> list[str]:
        return [*inspect.signature(self.function).parameters]

    @property
    def ignored(self) -> list[int]:
        """The positions of the arguments that it never reads, which it names with an underscore."""
        return [at for at, name in enumerate(self.parameters) if name.startswith("_")]


TABLE: dict[Any, Rule] = {}


def rule(names: str, **facts: bool) -> Callable[[_Function], _Function]:
    """Enters a function for each of the overloads in `names`, such as `"relu add.Tensor"`."""

    def enter(function: _Function) -> _Function:
        for name in names.split():
            space, _, name = name.rpartition("::")
            packet, _, overload = name.partition(".")
            op = getattr(
                getattr(getattr(torch.ops, space or "aten"), packet), overload or "default"
            )
            TABLE[op] = Rule(function, **facts)
        return function

    return enter


def axes_of(x: Symbol, dims: Sequence[int] | int | None) -> tuple[int, ...]:
    """To torch's reductions, an empty list means every axis."""
    if isinstance(dims, int):
        dims = [dims]
    return (*(dim % x.ndim for dim in dims),) if dims and x.ndim else (*range(x.ndim),)


def at_axis(x: Symbol, dim: int, entry: Any) -> tuple[Any, ...]:
    """The key that applies `entry` to one axis."""
    return (*[slice(None)] * (dim % x.ndim), entry)


def selected(x: Symbol, positions: Symbol, dim: int, keepdim: bool = True) -> list[Symbol]:
    """The `values` and `indices` that operators such as `sort` and `max` give."""
    both = [sym.take_along_axis(x, positions, dim), positions]
    return both if keepdim else [sym.squeeze(each, dim) for each in both]


def in_dtype(x: Scalar, dtype: str) -> Symbol:
    """Casts as torch does: to a narrow integer, a number wraps round instead of saturating."""
    if isinstance(x, int | float):
        return (
            sym.constant(np.array(int(x)).astype(dtype)) if "int" in dtype else sym.cast(x, dtype)
        )
    if isinstance(x, Symbol) and x.dtype == dtype:
        return x
    is_narrowed = dtype in ("int8", "uint8", "int16") and "float" in str(getattr(x, "dtype", ""))
    return Symbol([value_of(sym.cast(sym.cast(x, "int64") if is_narrowed else x, dtype))])


def with_gradient_of(source: Callable[[], Symbol], value: Symbol) -> Symbol:
    """`value`, with the gradient of `source()`, for where torch has a convention of its own."""
    if "float" not in value.dtype:
        return value
    return Symbol([straight_through(value_of(value), value_of(source()))])


def frozen_where(condition: Any, x: Symbol) -> Symbol:
    """`x`, of which the elements that meet the condition get no gradient."""
    return sym.where(condition, sym.block_grad(x), x)


def require(x: Symbol, condition: Any, reason: str) -> Symbol:
    """`x`, in a call that raises `ValueError` unless `condition` holds."""
    return Symbol([checked(value_of(x), operand(condition), reason)])


def pullback(function: Callable[..., Symbol], g: Symbol, *primals: Symbol) -> list[Symbol]:
    """The gradients of `function` at `primals`, from which ATen's backward operators are made."""
    copies = [sym.copy(x) for x in primals]
    xs, y = values_of(copies), value_of(function(*copies))
    backward_pass = Backpropagation(toposort([y], boundary=set(xs)), [y], [value_of(g)])
    return [Symbol([gradient]) for gradient in backward_pass.gradients(xs)]

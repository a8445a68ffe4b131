"""The table of direct translations. An operator that has none is written as its expansion."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from symgrad.ir.body import Body
from symgrad.ir.types import TensorType
from symgrad.onnx.writing.builder import OnnxValue

Inline: TypeAlias = Callable[[Body, Sequence[OnnxValue], Sequence[TensorType]], list[OnnxValue]]
"""Writes a body over some arguments, given what is known of its results' types."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    function: Callable[..., Any]
    varying: Collection[str]
    """The attributes in which the rule accepts symbolic lengths as well as numbers."""
    is_last_resort: bool
    """Whether to try the operator's expansion before this rule."""
    asks_for: Collection[str]


RULES: dict[str, Rule] = {}


def translates(
    *operators: str, varying: Collection[str] = (), is_last_resort: bool = False
) -> Callable[[_Function], _Function]:
    """Decorates a rule. It takes the builder, and then the operator's own arguments.

    Operands have been converted to the dtypes that the operator computes in. A rule may also ask
    for the type of its `result`, those of all its `results`, and `inline`. One that raises
    `Unwritable` leaves the node to its expansion.
    """

    def register(function: _Function) -> _Function:
        asks_for = {"result", "results", "inline"} & inspect.signature(function).parameters.keys()
        RULES.update(dict.fromkeys(operators, Rule(function, varying, is_last_resort, asks_for)))
        return function

    return register

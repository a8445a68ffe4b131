"""Lengths as values, and the choice among an expansion's cases."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from symgrad.ir.dtypes import DType
from symgrad.ir.formulas import Formula
from symgrad.ir.types import Dim
from symgrad.onnx.writing.arithmetic import Computed
from symgrad.onnx.writing.builder import OnnxBuilder, OnnxValue
from symgrad.onnx.writing.cases import Case, Condition
from symgrad.onnx.writing.control import subgraph
from symgrad.onnx.writing.elementwise import equal
from symgrad.onnx.writing.rules import RULES, translates

_OPERATORS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "//": "floor_divide",
    "%": "mod",
    "**": "power",
}


@translates("dim_value", varying=["size"])
def _(g: OnnxBuilder, size: Dim, dtype: DType) -> OnnxValue:
    return g.cast(g.scalar(size), dtype)


@translates("length_value")
def _(g: OnnxBuilder, *measured: OnnxValue, formula: Formula) -> OnnxValue:
    def tensor(number: Any, dtype: DType) -> OnnxValue:
        return g.cast(number, dtype) if isinstance(number, OnnxValue) else g.constant(number, dtype)

    def combine(sign: str, *operands: Any) -> Any:
        floats = (
            x.dtype.is_float if isinstance(x, OnnxValue) else type(x) is float for x in operands
        )
        dtype = DType.float64 if sign == "/" or any(floats) else DType.int64
        return RULES[_OPERATORS[sign]].function(g, *(tensor(x, dtype) for x in operands))

    number = formula.fold(lambda leaf: measured[leaf.source].length(leaf.axis), combine)
    return tensor(number, DType.float64 if formula.is_float else DType.int64)


def is_served(g: OnnxBuilder, cases: Sequence[Case]) -> OnnxValue:
    """Whether the lengths meet the conditions of any of these."""

    def holds(condition: Condition) -> OnnxValue:
        length = g.scalar(Computed(condition.length))
        if condition.relation == ">=":
            return g.op("GreaterOrEqual", length, 0)
        return equal(length, 0) if condition.relation == "==" else ~equal(length, 0)

    alternatives = (conditions for case in cases for conditions in case.alternatives)
    met = (functools.reduce(OnnxValue.__and__, map(holds, each)) for each in alternatives)
    return functools.reduce(lambda either, other: either | other, met)


def chosen(
    g: OnnxBuilder, cases: Sequence[Case], write: Callable[[Case], Sequence[OnnxValue]]
) -> Sequence[OnnxValue]:
    """The results of the case that serves the lengths, by a balanced tree of Ifs."""
    if len(cases) == 1:
        return write(cases[0])

    def branch(half: Sequence[Case]) -> Any:
        return subgraph(g, [], lambda: [y.shaped(None) for y in chosen(g, half, write)])

    first, second = cases[: len(cases) // 2], cases[len(cases) // 2 :]
    predicate = is_served(g, first)
    branches = {"then_branch": branch(first), "else_branch": branch(second)}
    return g.node("If", [predicate], [y.dtype for y in branches["then_branch"].outputs], **branches)

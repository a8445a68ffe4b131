"""Where a NaN or an infinity arose, in the user's terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symgrad.debugging.marks import LASTING, PASSING
from symgrad.ir.dtypes import Array, widened_array
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.sources import variable
from symgrad.ir.origin import AutoName, Phase
from symgrad.ir.step import Step


class Cause(NamedTuple):
    number: float
    """NaN, or an infinity."""
    lines: Sequence[str]
    is_written: bool = False
    """Whether it is an infinity that the user wrote into the graph."""

    def error(self, consequence: str) -> FloatingPointError:
        return FloatingPointError("\n  ".join([*self.lines, consequence]))


class Causes(dict[int, Cause]):
    """The causes found in one call, by mark. Earlier ones have greater marks."""

    def add(self, cause: Cause, lasts: bool = False) -> int:
        may_be_meant = cause.is_written or cause.number == -math.inf
        mark = (PASSING if may_be_meant and not lasts else LASTING) - len(self)
        self[mark] = cause
        return mark


def kinds_in(array: Array) -> list[tuple[float, Array]]:
    """Each of NaN and the infinities that an array holds, and where."""
    kinds = [(math.nan, np.isnan(array)), *((x, array == x) for x in (math.inf, -math.inf))]
    return [(number, found) for number, found in kinds if found.any()]


def spelt(number: float) -> str:
    return "NaN" if math.isnan(number) else str(number)


def first_of(found: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(found.argmax(), found.shape)))


def extent(number: float, found: Array) -> str:
    if not found.ndim:
        return spelt(number)
    count = np.count_nonzero(found)
    return f"{spelt(number)} in {count} of {found.size} elements, first at {list(first_of(found))}"


def summary(value: Value, array: Array) -> str:
    """An operand's type, the range of its finite elements, and how many are not finite."""
    array = widened_array(array)
    finite = array[np.isfinite(array)]
    facts = [f"{np.count_nonzero(found)} {spelt(number)}" for number, found in kinds_in(array)]
    if finite.size:
        low, high = float(finite.min()), float(finite.max())
        facts.insert(0, f"from {low:g} to {high:g}" if low < high else f"{low:g}")
    return f"{_source(value)}: {', '.join([str(value.type), *facts])}"


def _source(value: Value) -> str:
    node, origin = value.node, value.node.origin
    if node.op is variable:
        is_input = origin.name == node.name and not isinstance(node.name, AutoName)
        return repr(str(node.name)) if is_input else "passed in"
    if origin.operator == "constant":
        return "constant"
    return f"from {subject_of(node)} {str(origin.name)!r}"


def subject_of(node: Node) -> str:
    """The operator that the user wrote, or its gradient."""
    is_derived = node.origin.phase is Phase.backward
    return f"the gradient of {node.origin.operator}" if is_derived else node.origin.operator


def result_names(step: Step) -> list[str]:
    outputs = [f"output {position}" for position in range(len(step.outputs))]
    updated = (str(step.parameters[position].node.name) for position in step.updated)
    return [*outputs, *(f"the update of {name!r}" for name in updated)]

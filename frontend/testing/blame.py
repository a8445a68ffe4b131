"""Finds the operator behind a failed numerical check, by trying each alone on the values it saw.

The trials run on the interpreter, which needs no compile and shares no code with a back end.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.sources import constant, variable
from symgrad.symbol import Symbol, value_of
from symgrad.testing.case import Case, compile_pure, declare
from symgrad.testing.inputs import InputSource
from symgrad.testing.probing import Prober, Sampling

_TARGET = "numpy"
_ELEMENTS_TRIED = 32


def blame(case: Case, name: str, sampling: Sampling) -> str:
    """A sentence on why the gradient of the input `name` failed."""
    nodes = toposort(case.outputs)
    seen = _values_seen(case, nodes)
    if any(np.isnan(seen[output]).any() for output in case.outputs):
        first = next(node for node in nodes if any(np.isnan(seen[y]).any() for y in node.outputs))
        return f"the first NaN comes from {first.origin}"
    sampling = replace(sampling, max_elements=_ELEMENTS_TRIED)
    active = {node.out for node in nodes if node.op is variable and node.name == name}
    for node in nodes:
        floats = [y for y in node.outputs if y.dtype.is_float]
        if floats and node.op.differentiable and not active.isdisjoint(node.inputs):
            if _fails_alone(node, active, seen, sampling):
                return f"the first operator that fails on its own is {node.origin}"
            active.update(floats)
    return (
        f"each operator passes on its own on {_TARGET!r}: suspect rounding (try float64), "
        "the size of delta, or the target"
    )


def _values_seen(case: Case, nodes: list[Node]) -> dict[Value, Array]:
    values = [value for node in nodes for value in node.outputs]
    function = compile_pure(Symbol(values, is_group=True), [], _TARGET)
    read = {node.name: case.inputs[node.name] for node in nodes if node.op is variable}
    return dict(zip(values, function(**read), strict=True))


def _fails_alone(
    node: Node, active: set[Value], seen: Mapping[Value, Array], sampling: Sampling
) -> bool:
    operands = {f"operand{i}": x for i, x in enumerate(node.inputs) if x.node.op is not constant}
    variables = {name: declare(name, x.type) for name, x in operands.items()}
    arrays = {name: seen[x] for name, x in operands.items()}
    alone = node.clone(
        value_of(variables[name]) if (name := f"operand{i}") in variables else x
        for i, x in enumerate(node.inputs)
    )
    outputs = Symbol((y for y in alone.outputs if y.dtype.is_float), is_group=True)
    case = Case(outputs, variables, arrays, InputSource(values=arrays))
    names = [name for name, x in operands.items() if x in active]
    prober = Prober(case, names, _TARGET, sampling)
    try:
        for name in names:
            sampling.judge(name, prober.slopes(name, skip_kinks=True))
    except (AssertionError, ValueError):
        return True
    return False

"""Finds the operator behind a failed numerical check, by trying each alone on the values it saw.

The trials run on the interpreter, which needs no compile and shares no code with a back end.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.types import TensorType
from symgrad.passes.control.bodies import typed
from symgrad.passes.control.cond import cond
from symgrad.passes.control.scan import scan
from symgrad.passes.control.vmap import vmap
from symgrad.passes.control.while_loop import bounded_while_loop
from symgrad.symbol import Symbol, value_of
from symgrad.testing.case import Case, compile_pure, declare
from symgrad.testing.inputs import InputSource
from symgrad.testing.probing import Prober, Sampling

_TARGET = "numpy"
_ELEMENTS_TRIED = 32


def blame(case: Case, name: str, sampling: Sampling) -> str:
    """A sentence on why the gradient of the input `name` failed."""
    nodes = toposort(case.outputs)
    seen = _values_seen(nodes, case.inputs)
    if any(np.isnan(seen[output]).any() for output in case.outputs):
        first = next(node for node in nodes if any(np.isnan(seen[y]).any() for y in node.outputs))
        return f"the first NaN comes from {first.origin}"
    sampling = replace(sampling, max_elements=_ELEMENTS_TRIED)
    wrt = {node.out for node in nodes if node.op is variable and node.name == name}
    if culprit := _first_at_fault(nodes, wrt, seen, sampling):
        return f"the first operator that fails on its own is {culprit.origin}"
    return (
        f"each operator passes on its own on {_TARGET!r}: suspect rounding (try float64), "
        "the size of delta, or the target"
    )


def _first_at_fault(
    nodes: list[Node], wrt: set[Value], seen: Mapping[Value, Array], sampling: Sampling
) -> Node | None:
    active = set(wrt)
    for node in nodes:
        floats = [y for y in node.outputs if y.dtype.is_float]
        if floats and node.op.differentiable and not active.isdisjoint(node.inputs):
            if _fails_alone(node, active, seen, sampling):
                return _at_fault_inside(node, seen, sampling) or node
            active.update(floats)
    return None


def _at_fault_inside(node: Node, seen: Mapping[Value, Array], sampling: Sampling) -> Node | None:
    """Searches inside the branch that was taken, a loop's first iteration, or a map's first row."""
    if node.op not in (scan, vmap, cond, bounded_while_loop):
        return None
    attrs, arrays = node.attrs, [seen[x] for x in node.inputs]
    body = attrs["bodies"][0 if node.op is cond and arrays[0] else -1]
    carries = attrs.get("carries", 0)
    for index in range(carries):  # a plain number may have taken another dtype
        arrays[index] = arrays[index].astype(seen[node.outputs[index]].dtype)
    for index in range(carries, carries + attrs.get("scanned", attrs.get("mapped", 0))):
        arrays[index] = arrays[index][0, ...]
    inputs = {f"parameter{i}": x for i, x in enumerate(arrays[node.op is cond :])}
    types = [TensorType(x.shape, as_dtype(x.dtype)) for x in inputs.values()]
    parameters = list(map(value_of, map(declare, inputs, types)))
    nodes = toposort(typed(body, types)(*parameters))
    wrt = {value for value in parameters if value.dtype.is_float}
    return _first_at_fault(nodes, wrt, _values_seen(nodes, inputs), sampling)


def _values_seen(nodes: list[Node], inputs: Mapping[str, Array]) -> dict[Value, Array]:
    values = [value for node in nodes for value in node.outputs]
    function = compile_pure(Symbol(values, is_group=True), [], _TARGET)
    read = {node.name: inputs[node.name] for node in nodes if node.op is variable}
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
            sampling.judge(name, prober.derivatives(name, skip_kinks=True))
    except (AssertionError, ValueError):
        return True
    return False

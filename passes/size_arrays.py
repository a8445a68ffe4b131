"""NumPy evaluation of shape arithmetic whose operands hold symbolic lengths.

A *size array* is an array of objects: Python's numbers, and at least one that is symbolic. An
operation stays symbolic only where that gives exactly what its dtype would. Any other pins the
lengths that it reads.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array, DType, widened_array
from symgrad.ir.evaluate import evaluate_node
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.sources import converted, dim_value
from symgrad.ir.primitives import Assembly, Elementwise, Gather, Reduction, View
from symgrad.ir.sizes import Size, ceil_div, greatest, least

_LARGEST = 1 << 62  # so that a guard against it cannot overflow
_PRECISION = {DType.bfloat16: 8, DType.float16: 11, DType.float32: 24, DType.float64: 53}
_FINEST = 1 << 14  # no float is subnormal at this scale

# These hold for integers, and for floats that are integers.
_INTEGER_RULES: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "add": operator.add,
    "cast": lambda x: x,
    "equal": operator.eq,
    "floor_divide": operator.floordiv,
    "less": operator.lt,
    "less_equal": operator.le,
    "maximum": greatest,
    "minimum": least,
    "mod": operator.mod,
    "multiply": operator.mul,
    "negative": operator.neg,
    "power": lambda x, n: x**n if n >= 0 else None,
    "subtract": operator.sub,
}
_RATIO_RULES: dict[str, Callable[[int, int, int, int], tuple[int, int]]] = {
    "add": lambda a, b, c, d: (a * d + c * b, b * d),
    "subtract": lambda a, b, c, d: (a * d - c * b, b * d),
    "multiply": lambda a, b, c, d: (a * c, b * d),
    "divide": lambda a, b, c, d: (a * d, b * c),
}
_ROUNDINGS: dict[str, Callable[[int, int], int]] = {
    "floor": operator.floordiv,
    "ceil": ceil_div,
    "trunc": lambda a, b: a // b if a >= 0 else ceil_div(a, b),
}


@dataclass(frozen=True)
class _Ratio:
    """The float nearest to a quotient, whose numerator is short enough for the float's dtype.

    So it lies between the same integers as the quotient does.
    """

    numerator: int
    denominator: int

    @property
    def is_exact(self) -> bool:
        return type(d := self.denominator) is int and d <= _FINEST and d.bit_count() == 1


def is_size_array(array: Array) -> bool:
    return array.dtype == object


def array_of(elements: Iterable[Any], shape: Sequence[int], dtype: DType) -> Array:
    """A size array if any element is symbolic, and otherwise an array of `dtype`."""
    array = np.fromiter(elements, object).reshape(shape)
    if any(map(_is_symbolic, array.flat)):
        return array
    return (
        converted(array.astype(np.float64), dtype) if dtype.is_float else array.astype(dtype.numpy)
    )


def sizes_in(array: Array) -> tuple[Any, ...]:
    """The elements as numbers and `Size`s. A symbolic fraction is pinned."""
    _pin(x for x in array.flat if isinstance(x, _Ratio))
    return tuple(array.flat)


def pinned(array: Array) -> Array:
    """The array, once it holds no symbolic length."""
    _pin(array.flat if is_size_array(array) else ())
    return array


def scaled(length: int, scale: float, dtype: DType = DType.float32) -> int:
    """The floor of a length times a scale, when the product is computed in a float dtype."""
    if isinstance(length, Size):
        product = _float_result("multiply", [length, scale], dtype)
        if (floor := _float_result("floor", [product], dtype)) is not None:
            return int(floor) if isinstance(floor, float) else floor
    return int(dtype.numpy.type(int(length)) * dtype.numpy.type(scale))


def evaluate(results: Sequence[Value], given: Mapping[Value, Array] = {}) -> list[Array]:
    """Runs a graph of primitives, in which `given` values and `dim_value`s may be symbolic."""
    arrays = dict(given)
    with np.errstate(all="ignore"):
        for node in toposort(results, given):
            operands = [arrays[value] for value in node.inputs]
            _pin(length for value in node.outputs for length in value.shape)
            if node.op is dim_value:
                arrays[node.out] = array_of([node.attrs["size"]], (), node.out.dtype)
            elif any(map(is_size_array, operands)):
                arrays[node.out] = _symbolic_result(node, operands)
            else:
                arrays.update(zip(node.outputs, evaluate_node(node, operands), strict=True))
    return [np.asarray(arrays[value]) for value in results]


def _is_symbolic(element: Any) -> bool:
    return isinstance(element, Size | _Ratio)


def _pin(elements: Iterable[Any]) -> None:
    """Restarts the compilation with a number for the first symbolic length, if there is one."""
    for x in elements:
        for part in (x.numerator, x.denominator) if isinstance(x, _Ratio) else (x,):
            if isinstance(part, Size):
                int(part)


def _symbolic_result(node: Node, operands: Sequence[Array]) -> Array:
    op, dtype = node.op, node.out.dtype
    objects = [x if is_size_array(x) else widened_array(x).astype(object) for x in operands]
    found: Any = None
    if isinstance(op, View | Assembly):
        (found,) = op.invoke(node, objects)
    elif isinstance(op, Gather) and not is_size_array(operands[1]):
        (found,) = op.invoke(node, [objects[0], operands[1]])
    elif op.name == "where":
        found = np.where(operands[0], *objects[1:])
    elif isinstance(op, Elementwise):
        found = _elementwise(node, objects)
    elif isinstance(op, Reduction) and dtype.is_integer and len(op.steps) == 1:
        step = np.frompyfunc(_INTEGER_RULES[op.steps[0].name], 2, 1)
        found = functools.reduce(
            lambda x, axis: step.reduce(x, axis, keepdims=True), node.attrs["axes"], objects[0]
        )
        found = found if all(_fitting(x, dtype) is not None for x in found.flat) else None
    if found is None:
        _pin(x for operand in objects for x in operand.flat)
    return array_of(np.asarray(found, object).flat, node.out.shape, dtype)


def _elementwise(node: Node, objects: Sequence[Array]) -> Array:
    """The reference gives the elements whose operands are all numbers."""
    stand_ins = [
        array_of((1 if _is_symbolic(x) else x for x in array.flat), array.shape, value.dtype)
        for array, value in zip(objects, node.inputs, strict=True)
    ]
    rows = [*zip(*(np.broadcast_to(x, node.out.shape).flat for x in objects), strict=True)]
    symbolic = {at: _element(node, x) for at, x in enumerate(rows) if any(map(_is_symbolic, x))}
    found = widened_array(evaluate_node(node, stand_ins)[0]).astype(object).ravel()
    for at, element in symbolic.items():
        found[at] = element
    return found


def _element(node: Node, operands: Sequence[Any]) -> Any:
    name, dtype = node.op.name, node.out.dtype
    whole = [int(x) if isinstance(x, float) and x.is_integer() else x for x in operands]
    found = None
    if name in _INTEGER_RULES and all(isinstance(x, int | Size) for x in whole):
        if name not in ("floor_divide", "mod") or whole[1] != 0:
            found = _fitting(_INTEGER_RULES[name](*whole), dtype)
    elif name == "cast" and dtype.is_integer:
        found = _fitting(_float_result("trunc", whole, DType.float64), dtype)
    else:
        found = _float_result(name, whole, dtype)
    if found is None:
        _pin(operands)
    return found


def _fitting(number: Any, dtype: DType) -> Any:
    """An integer as an element of `dtype`, or `None` if it would be rounded or would wrap."""
    if number is None or dtype is DType.bool:
        return number if number is None else bool(number)
    most = (1 << _PRECISION[dtype]) - 1 if dtype.is_float else min(dtype.limits[1], _LARGEST)
    if not (-most if dtype.is_float else max(dtype.limits[0], -_LARGEST)) <= number <= most:
        return None
    return float(number) if dtype.is_float and not isinstance(number, Size) else number


def _float_result(name: str, operands: Sequence[Any], dtype: DType) -> Any:
    """The result of a float operation, or `None` if rounding might show in it."""
    ratios = [ratio for x in operands if (ratio := _as_ratio(x)) is not None]
    if len(ratios) < len(operands) or not dtype.is_float:
        return None
    terms = [term for ratio in ratios for term in (ratio.numerator, ratio.denominator)]
    if name in _ROUNDINGS:
        rounded = _ROUNDINGS[name](*terms)
        return rounded if isinstance(operands[0], int | Size) else _fitting(rounded, dtype)
    if name not in _RATIO_RULES or not all(ratio.is_exact for ratio in ratios):
        return None
    numerator, denominator = _RATIO_RULES[name](*terms)
    if not 0 < denominator <= _FINEST or _fitting(numerator, dtype) is None:
        return None
    if type(denominator) is int and denominator == 1:
        return _fitting(numerator, dtype)
    is_symbolic = isinstance(numerator, Size) or isinstance(denominator, Size)
    return _Ratio(numerator, denominator) if is_symbolic else numerator / denominator


def _as_ratio(number: Any) -> _Ratio | None:
    if isinstance(number, float):
        return _Ratio(*number.as_integer_ratio()) if math.isfinite(number) else None
    return number if number is None or isinstance(number, _Ratio) else _Ratio(number, 1)

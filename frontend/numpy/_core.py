"""What the namespace's functions share: operand conversion, promotion, axes and calls."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symgrad._expressions.expression import Expression
from symgrad._expressions.lengths import Length
from symgrad._expressions.methods import Axes as Axes
from symgrad._expressions.numpy_calls import by_sym_rules
from symgrad.eager import calls, modes, weak
from symgrad.eager.constants import stored_compactly
from symgrad.eager.templates import is_weak
from symgrad.eager.tensor import Tensor
from symgrad.eager.tensor_base import holds_tensors, leaf_over
from symgrad.ir.body import is_placeholder
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.graph import Value
from symgrad.ir.op import Op, find_operator
from symgrad.ir.ops.promotion import Least, common_dtype, promoted_dtype
from symgrad.ir.ops.sources import constant, converted, variable
from symgrad.passes.inference import Inference
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, value_of

Array: TypeAlias = Any
"""A `Symbol` or a `Tensor`. Which one a function gives depends on its arguments."""
ArrayLike: TypeAlias = Any
"""Also a number, an open length, a NumPy array, or nested lists of any of these."""
DTypeLike: TypeAlias = Any
"""A dtype, its name, or one of Python's number types."""

_NUMBERS = {kind: as_dtype(np.dtype(kind)) for kind in (bool, int, float, complex)}


def marked(result: Any) -> Any:
    """Marks a new symbol or tensor, or each of a tuple, so that its operators follow NumPy."""
    if isinstance(result, tuple) or (isinstance(result, Symbol) and result._is_group):
        return tuple(map(marked, result))
    result._follows_numpy = True
    return result


def apply(op: Op | str, *args: Any, **attrs: Any) -> Any:
    """Any operator, on symbols or tensors. Several results come as a tuple."""
    return marked(calls.apply(find_operator(op) if isinstance(op, str) else op, args, attrs))


def is_symbolic(*arguments: Any) -> bool:
    """Whether a call gives symbols: one is among the arguments, or a function is being traced."""
    return modes.current().capture is not None or not holds_tensors(arguments, default=True)


def dtype_of(x: Array) -> DType | None:
    """The dtype of a tensor, or that of a symbol if it was known when the symbol was built."""
    return x._cell.dtype if isinstance(x, Tensor) else value_of(x).type.dtype


def known_dtype(x: Array) -> DType:
    """As `dtype_of`, for a function that cannot wait for a call."""
    if (dtype := dtype_of(x) or x.dtype) is None:
        raise TypeError("this symbol's dtype is unknown: declare its inputs' dtypes")
    return as_dtype(dtype)


def is_complex(x: Array) -> bool:
    """Whether `x` is known to be complex."""
    return (dtype := dtype_of(x)) is not None and dtype.is_complex


def axis_of(axis: int, ndim: int) -> int:
    """An axis, counted from the front."""
    if not -ndim <= (axis := operator.index(axis)) < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis % ndim


def axes_of(axis: Axes, ndim: int) -> tuple[int, ...]:
    """One axis, several, or with `None` all, counted from the front."""
    if axis is None:
        return tuple(range(ndim))
    axes = tuple(axis_of(each, ndim) for each in entries_of(axis))
    if len(set(axes)) < len(axes):
        raise ValueError(f"{axis} names one axis twice")
    return axes


def entries_of(spec: Any) -> tuple[Any, ...]:
    """A shape or some axes as a tuple of ints and open lengths. One may stand alone."""
    is_one = isinstance(spec, Length) or not isinstance(spec, Iterable) or _rank(spec) == 0
    entries = (spec,) if is_one else spec
    return tuple(n if isinstance(n, Length) else operator.index(n) for n in entries)


def _rank(spec: Any) -> int | None:
    return spec.ndim if isinstance(spec, Tensor | np.ndarray) else None


def made(array: np.ndarray[Any, Any], as_symbol: bool = False) -> Array:
    """A copy of a NumPy array: a tensor, or a constant while a function is being traced."""
    dtype = as_dtype(array.dtype)
    if as_symbol or modes.current().capture is not None:
        return marked(Symbol([stored_compactly(array, dtype)]))
    return marked(leaf_over(Storage(np.array(array, dtype.numpy, order="C")), dtype))


def array_of(x: ArrayLike) -> Array:
    """`x` as a symbol or a tensor. What has no dtype of its own gets NumPy's default."""
    return x if isinstance(x, Expression) and by_sym_rules.get() else promoted(x)[0]


def floating(*operands: ArrayLike) -> list[Array]:
    """As `promoted`, but integers and bools become float64."""
    return promoted(*operands, least="float64")


def promoted(*operands: ArrayLike, least: Least = "any") -> list[Array]:
    """The operands in the one dtype that NumPy would compute in: all symbols, or all tensors."""
    given, symbolic = _operands(operands)
    common = _common(given, least)
    return [_converted(x, common, symbolic) for x in given]


def combine(op: Op | str, *operands: ArrayLike, least: Least = "any", **attrs: Any) -> Any:
    """Applies an operator to operands that are promoted by NumPy's rules."""
    if by_sym_rules.get() and not any(getattr(x, "_follows_numpy", False) for x in operands):
        return apply(op, *operands, **attrs)
    return apply(op, *combinable(operands, least), **attrs)


def combinable(operands: Sequence[ArrayLike], least: Least = "any") -> list[Any]:
    """As `promoted`, but it skips the conversions that an operator makes just as NumPy would."""
    if _agree(operands):
        return list(operands)
    given, symbolic = _operands(operands)
    common = _common(given, least)
    if not any(isinstance(x.data, Expression) and not x.is_weak for x in given):
        return [_converted(x, common, symbolic) for x in given]
    found = []
    for x in given:
        if not isinstance(x.data, Expression | np.ndarray):
            found.append(x.data)
        elif not isinstance(common, DType):
            found.append(_converted(x, common, symbolic))
        elif isinstance(x.data, np.ndarray):
            found.append(x.data.astype(common.numpy, copy=False))
        elif x.dtype and x.dtype.is_integer and common.is_integer:
            found.append(x.data)
        else:
            found.append(_converted(x, common, symbolic))
    return found


def _agree(operands: Sequence[ArrayLike]) -> bool:
    """A quick test for the usual call: Python's real numbers, and floats of one fixed dtype."""
    common = None
    for x in operands:
        if isinstance(x, Tensor) and modes.current().capture is None:
            dtype = None if x._cell.is_weak else x._cell.dtype
        elif isinstance(x, Symbol) and not x._is_group:
            dtype = x._values[0].type.dtype if x._values[0].literal is None else None
        elif type(x) is float or type(x) is int:
            continue
        else:
            return False
        if dtype is None or not dtype.is_float or common not in (None, dtype):
            return False
        common = dtype
    return common is not None


def result_dtype(operands: Sequence[ArrayLike], dtypes: Iterable[DType] = ()) -> DType:
    """What `promoted` would give, with more strongly typed operands of these `dtypes`."""
    given = [*map(_operand, operands)]
    strong = {*dtypes, *(x.dtype or known_dtype(x.data) for x in given if not x.is_weak)}
    return promoted_dtype(frozenset(strong), _weak_dtypes(given))


class _Operand(NamedTuple):
    data: Any
    """A symbol, a tensor, a NumPy array, an open length or a Python number."""
    dtype: DType | None
    """For a weak operand, the one that it has if it meets no other."""
    is_weak: bool = False


def _operands(operands: Sequence[ArrayLike]) -> tuple[list[_Operand], bool]:
    given = [*map(_operand, operands)]
    symbolic = modes.current().capture is not None or any(
        isinstance(x.data, Symbol | Length) for x in given
    )
    if symbolic:
        given = [_lifted(x) if isinstance(x.data, Tensor) else x for x in given]
    return given, symbolic


def _operand(x: ArrayLike) -> _Operand:
    if isinstance(x, Tensor):
        return _Operand(x, DType.float64, True) if is_weak(x) else _Operand(x, x._cell.dtype)
    if type(x) in _NUMBERS:
        is_huge = type(x) is int and x >= 2**63
        return _Operand(x, DType.uint64 if is_huge else _NUMBERS[type(x)], True)
    if isinstance(x, Symbol):
        return _symbol_operand(x)
    if isinstance(x, Length):
        return _Operand(x, DType.float64 if x.formula.is_float else DType.int64, True)
    if holds_arrays(x):
        return _operand(combine("stack", *map(array_of, x), axis=0))
    array = np.asarray(x)
    try:
        return _Operand(array, as_dtype(array.dtype))
    except ValueError:
        raise TypeError(f"expected an array of numbers, not {type(x).__name__} {x!r:.60}") from None


def holds_arrays(x: Any) -> bool:
    """Whether `x` is a list with a symbol, a tensor or an open length in it, at any depth."""
    return isinstance(x, list | tuple) and any(
        type(item) not in _NUMBERS and (isinstance(item, Expression | Length) or holds_arrays(item))
        for item in x
    )


def _symbol_operand(x: Symbol) -> _Operand:
    value = value_of(x)
    if value.literal is not None:
        return _Operand(x, as_dtype(value.literal.dtype), True)
    if value.type.dtype is not None or _awaited(value) is not None:
        return _Operand(x, value.type.dtype)
    inference = Inference([value])
    if (dtype := inference.type_of(value).dtype) is not None:
        return _Operand(x, dtype)
    inference.default_dtypes(inference.nodes, DType.float64)  # a float such as `sym.divide(i, 3)`
    return _Operand(x, inference.type_of(value).dtype, True)


def _awaited(value: Value) -> Value | None:
    """An input that an unknown dtype waits for: a parameter of a body, if there is one."""
    found, pending, seen = None, [value], {value}
    while pending:
        node = (value := pending.pop()).node
        if is_placeholder(node):
            return value
        if node.op is variable or node.op is common_dtype:
            found = value
        elif node.op.name == "cast_like":
            pending.append(node.inputs[1])
        else:
            unknown = {x for x in node.inputs if x.type.dtype is None} - seen
            seen |= unknown
            pending += unknown
    return found


def _lifted(x: _Operand) -> _Operand:
    """A tensor as a symbol. Its dtype counts, where `sym` would let a constant adapt."""
    tensor = x.data
    if x.is_weak:
        with modes.changed(capture=None):
            tensor = weak.retyped(tensor, DType.float64)
    value = value_of(tensor)
    if value.literal is not None and not x.is_weak:
        value = stored_compactly(value.literal, value.dtype)
    return _Operand(marked(Symbol([value])), value.type.dtype, x.is_weak)


def _weak_dtypes(operands: Sequence[_Operand]) -> frozenset[DType]:
    return frozenset(x.dtype for x in operands if x.is_weak and x.dtype)


def _common(operands: Sequence[_Operand], least: Least) -> DType | Symbol | None:
    """The dtype to convert to, or a symbol that will have it, or `None` to convert nothing."""
    strong = [x for x in operands if not x.is_weak]
    dtypes = [x.dtype for x in strong if x.dtype]
    if len(dtypes) == len(strong):
        return promoted_dtype(frozenset(dtypes), _weak_dtypes(operands), least)
    if len(operands) == 1 and least == "any":
        return None
    # A carry that starts as a number gets its dtype from the body, so waiting for it is a cycle.
    awaited = (_awaited(value_of(x.data)) for x in strong if x.dtype is None)
    if any(source is not None and is_placeholder(source.node) for source in awaited):
        return None
    samples = [x.data if isinstance(x.data, Symbol) else _sample(x) for x in operands]
    like: Symbol = apply(common_dtype, *samples, least=least)
    return like


def _sample(x: _Operand) -> Any:
    assert x.dtype is not None
    return np.zeros((), x.dtype.numpy).item() if x.is_weak else constant(0, x.dtype)


def _converted(x: _Operand, common: DType | Symbol | None, symbolic: bool) -> Array:
    data = x.data
    if isinstance(data, Tensor):
        assert isinstance(common, DType)
        if x.is_weak and data._cell.dtype is not common.real:
            data = marked(weak.retyped(data, common.real))
        return data if data._cell.dtype is common else apply("cast", data, common)
    if isinstance(common, DType) and not isinstance(data, Symbol | Length):
        if x.is_weak and common.is_integer:
            return made(np.array(data, common.numpy), symbolic)  # NumPy raises if it does not fit
        array = np.asarray(float(data) if x.is_weak and x.dtype is DType.uint64 else data)
        return made(array if x.dtype is common else converted(array, common), symbolic)
    if not isinstance(data, Symbol):
        data = apply(constant, data) if x.is_weak else made(data, as_symbol=True)
    if isinstance(common, Symbol):
        return apply("cast_like", data, common)
    if common is None or (dtype_of(data) is common and not x.is_weak):
        return data if data._follows_numpy else marked(Symbol(data._values))
    if dtype_of(data) is None:  # a float of open width, which `cast_like` also fixes
        return apply("cast_like", data, constant(0, common))
    return apply("cast", data, common)


def cast(x: ArrayLike, dtype: DTypeLike) -> Array:
    """`x` as an array of `dtype`, or with `None` of its own. It is not copied if it is one."""
    x = array_of(x)
    if dtype is None or dtype_of(x) is (dtype := as_dtype(dtype)):
        return x
    return apply("cast", x, dtype)

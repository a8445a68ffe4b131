"""Where values come from: variables, constants and counters."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np

from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import check_holds_complex, dtype_attribute
from symgrad.ir.dtypes import Array, DType, as_dtype, kind_of, widened_array
from symgrad.ir.errors import CompilerError
from symgrad.ir.graph import Attrs, Node, Value, toposort
from symgrad.ir.op import composition
from symgrad.ir.primitives import Source
from symgrad.ir.rounding import safe_to_round
from symgrad.ir.shape_rules import forwards, same_shape, shape_attribute
from symgrad.ir.sizes import Size
from symgrad.ir.types import Ints, Shape, TensorType

Initializer = Array | float | Callable[[Ints], Any]


def frozen_array(data: Any) -> Array:
    """A private, read-only copy, so that a graph never changes behind its user's back."""
    array = np.array(data, order="C")
    if kind_of(array) not in "biufc":
        raise TypeError(
            f"expected real numbers or complex ones, not {type(data).__name__} {data!r:.60}"
        )
    array = array.astype(as_dtype(array.dtype).numpy, copy=False)
    array.flags.writeable = False
    return array


def _number_or_array(data: Any) -> Array | float:
    """Python's own numbers stay as they are, since they have no dtype yet."""
    if isinstance(data, Size):
        return int(data)
    if type(data) is int and not -(2**63) <= data < 2**64:
        return float(data)
    return data if type(data) in (int, float, complex) else frozen_array(data)


def _initializer(init: Any) -> Initializer | None:
    return init if init is None or callable(init) else _number_or_array(init)


def _variable_shape(t: Typing) -> None:
    shape_attribute(t)
    init = t.attrs["init"]
    # A NumPy scalar fills a declared shape, as a number does.
    if isinstance(init, np.ndarray) and (init.ndim or t.attrs["shape"] is None):
        t.out.unify_shape(init.shape)


def _variable_dtype(t: Typing) -> None:
    dtype_attribute(t)
    if isinstance(t.attrs["init"], np.ndarray):
        t.out.fallback = as_dtype(t.attrs["init"].dtype)
    if not callable(t.attrs["init"]) and np.iscomplexobj(t.attrs["init"]):
        t.out.may_be_complex, t.out.fallback = True, t.out.fallback and t.out.fallback.complex
        check_holds_complex(t.out.dtype or DType.complex64)


@Source(_variable_shape, _variable_dtype, public=False, takes_complex=True).define
def variable(
    shape: Shape | None = None,
    dtype: DType | None = None,
    init: Annotated[Initializer | None, _initializer] = None,
    trainable: bool = True,
    weight_decay: float | None = None,
) -> Array:
    """An input of the graph. One with an `init` is a parameter."""
    raise CompilerError("a variable was evaluated without a value")


def variables(outputs: Sequence[Value]) -> list[Node]:
    return [node for node in toposort(outputs) if node.op is variable]


def _settle_constant(inputs: Sequence[Value], attrs: Attrs) -> Attrs:
    """Fixes a constant's dtype.

    Floats and Python integers with no stated dtype are weakly typed: they adopt the dtype of the
    other operands.
    """
    if "weak" in attrs:
        return attrs
    data, dtype = attrs["array"], attrs["dtype"]
    array = np.asarray(data)
    if dtype is not None:
        return {"array": converted(array, dtype), "dtype": dtype, "weak": False}
    dtype = {float: DType.float32, complex: DType.complex64}.get(type(data), as_dtype(array.dtype))
    return {"array": array, "dtype": dtype, "weak": dtype.is_float or type(data) is int}


def converted(array: Array, dtype: DType) -> Array:
    """As `astype`, but floats saturate at the ends of an integer dtype, and NaN gives 0."""
    array = widened_array(array)
    if array.dtype.kind == "c":
        check_holds_complex(dtype)
    with np.errstate(all="ignore"):
        result: Array = safe_to_round(array, dtype).astype(dtype.numpy)
    if array.dtype.kind != "f" or not dtype.is_integer:
        return result
    low, high = np.array(dtype.limits, dtype.numpy)
    result = np.where(array >= float(int(high) + 1), high, np.where(array <= low, low, result))
    return np.where(np.isnan(array), dtype.numpy.type(0), result)


def _constant_shape(array: Array, **_: Any) -> Shape:
    return array.shape


@Source(forwards(_constant_shape), dtype_attribute, complete=_settle_constant).define
def constant(array: Annotated[Any, _number_or_array], dtype: DType | None = None, **_: Any) -> Any:
    """A constant that holds a copy of `array`, converted to `dtype`.

    With no `dtype`, floats take that of the float symbol they meet.

    Example:
        >>> sg.compile(sym.constant([1, 2]) * 3)()
        array([3, 6])
    """
    return array


def in_dtype(literal: Node, dtype: DType) -> Node:
    """A weakly typed constant, as an ordinary one of this dtype."""
    array = converted(literal.attrs["array"], dtype)
    attrs = {"array": array, "dtype": dtype, "weak": False}
    return literal.clone(types=[TensorType(array.shape, dtype)], attrs=attrs)


@Source(forwards(lambda length, dtype: (length,)), dtype_attribute, public=False).define
def iota(length: int, dtype: DType = DType.int64) -> Array:
    """The integers from 0 up to `length`."""
    return np.arange(length)


@Source(forwards(lambda size, dtype: ()), dtype_attribute, public=False).define
def dim_value(size: int, dtype: DType = DType.int64) -> Array:
    """A symbolic length as an integer scalar."""
    return np.array(size)


def _stand_in(inputs: Sequence[Value], attrs: Attrs) -> Attrs:
    """Type rules look at a literal's elements: 1 fits every dtype, and 0.5 just the floats."""
    dtype = inputs[0].type.dtype
    return {"array": np.array(0.5 if dtype and dtype.is_float else 1), "weak": True}


def _scalar_shape(t: Typing) -> None:
    t.out.unify_shape(())
    same_shape(t)


def _number_dtype(t: Typing) -> None:
    t.out.unify_dtype(DType.float32 if t.attrs["array"].dtype.kind == "f" else t["data"].dtype)


@composition(_scalar_shape, _number_dtype, complete=_stand_in, gradient=[None], public=False)
def weakly_typed(data: Value, **_: Any) -> Value:
    """A computed scalar that, as Python's numbers do, takes the dtype of what it meets."""
    raise CompilerError("decomposition converts a weakly typed value where it is used")

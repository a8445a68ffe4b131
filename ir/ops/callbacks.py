"""The primitive that calls Python. `passes/control/callback.py` has the operators above it."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from symgrad.ir.constraints import Typing
from symgrad.ir.dtypes import Array, as_dtype, as_pairs, from_pairs
from symgrad.ir.primitives import Control, Failure
from symgrad.ir.python_functions import PythonFunction
from symgrad.ir.types import Ints, TensorType


def _python_function(function: Any) -> PythonFunction:
    if not isinstance(function, PythonFunction):
        raise TypeError("only sg.callback can give a Python function")
    return function


Callee: TypeAlias = Annotated[PythonFunction, _python_function]


def _shapes(t: Typing) -> None:
    for output, (shape, _) in zip(t.outputs, t.attrs["types"], strict=True):
        output.unify_shape(shape)


def _dtypes(t: Typing) -> None:
    for output, (_, dtype) in zip(t.outputs, t.attrs["types"], strict=True):
        output.unify_dtype(dtype)


def as_python_sees(types: Sequence[TensorType], pairs: Ints) -> list[TensorType]:
    """The types of the operands and then the results. A pair has a complex number's layout."""
    return [
        TensorType(shape[:-1], dtype.complex) if at in pairs and shape and dtype else types[at]
        for at, (shape, dtype) in enumerate(types)
    ]


@Control(
    _shapes,
    _dtypes,
    output_count=lambda attrs: len(attrs["types"]),
    failure=Failure(Exception, "whatever the function raises"),
    public=False,
).define
def python_call(
    *operands: Array, function: Callee, types: Any, pairs: Ints = (), bodies: Any = ()
) -> list[Array]:
    """Results of these `types`, from a Python function.

    It is control flow whose body is outside the graph: the calling thread runs it between kernels,
    and no pass moves it to where it would not have run. The operands and results at the positions
    `pairs` are complex numbers to the function, and here have their parts along a last axis.
    """
    given = [TensorType(x.shape, as_dtype(x.dtype)) for x in operands]
    seen = as_python_sees([*given, *types], pairs)
    arrays = (from_pairs(x, as_dtype(dtype)) for x, (_, dtype) in zip(operands, seen, strict=False))
    results = function.run([np.array(x, order="C") for x in arrays], seen[len(operands) :])
    return [as_pairs(np.array(y)) for y in results]  # copies, as the function may keep its own

"""The primitive that calls Python. `passes/control/callback.py` has the operators above it."""

from typing import Annotated, Any, TypeAlias

import numpy as np

from symgrad.ir.constraints import Typing
from symgrad.ir.dtypes import Array
from symgrad.ir.primitives import Control, Failure
from symgrad.ir.python_functions import PythonFunction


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


@Control(
    _shapes,
    _dtypes,
    output_count=lambda attrs: len(attrs["types"]),
    failure=Failure(Exception, "whatever the function raises"),
    public=False,
).define
def python_call(*operands: Array, function: Callee, types: Any, bodies: Any = ()) -> list[Array]:
    """Results of these `types`, from a Python function.

    It is control flow whose body is outside the graph: the calling thread runs it between kernels,
    and no pass moves it to where it would not have run.
    """
    results = function.run([np.array(operand, order="C") for operand in operands], types)
    return [*map(np.array, results)]  # which the function may still hold, and change

"""NumPy's functions on tensors. None may quietly drop a gradient.

A call that would make floats of a tensor that needs a gradient goes to `symgrad.numpy`, or is
refused. Tests, indices and shapes have no gradient to lose, and are NumPy's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad._expressions import numpy_calls
from symgrad.eager import modes
from symgrad.eager.tensor_base import holds_tensors, is_tensor, tensors_in
from symgrad.ir.dtypes import kind_of

if TYPE_CHECKING:
    from symgrad.eager.tensor import Tensor

_DROPS = "would drop this tensor's gradient (pass it tensor.data if that is meant)"
_NOT_DERIVED = {np.copy, np.empty_like, np.full_like, np.ones_like, np.zeros_like}
"""Functions that only convert, as `np.asarray` does, or that read only the type."""


def ufunc_result(tensor: Tensor, result: Any, context: Any) -> Any:
    """`context` is the ufunc and its operands, or `None` after a method such as `reduce`."""
    operands = [tensor] if context is None else context[1][: context[0].nin]
    if not _loses_gradient(result, operands):
        return result
    if context is None:
        raise numpy_calls.refusal("reduction", _DROPS)
    return numpy_calls.dispatch(context[0], operands, {}, _DROPS)


def function_result(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not holds_tensors([args, kwargs], default=True):
        return NotImplemented  # a symbol is among them, and answers
    result = function(*_arrays(args), **{key: _arrays(value) for key, value in kwargs.items()})
    if function in _NOT_DERIVED or not _loses_gradient(result, [args, kwargs]):
        return result
    return numpy_calls.dispatch(function, args, kwargs, _DROPS)


def _arrays(given: Any) -> Any:
    if is_tensor(given):
        return np.asarray(given)
    if isinstance(given, Sequence) and not isinstance(given, str | bytes | range):
        return (tuple if isinstance(given, tuple) else list)(map(_arrays, given))
    return given


def _loses_gradient(result: Any, operands: Any) -> bool:
    is_recording = not modes.current().no_grad
    return is_recording and _has_floats(result) and any(t.need_grad for t in tensors_in(operands))


def _has_floats(result: Any) -> bool:
    if isinstance(result, tuple | list):
        return any(map(_has_floats, result))
    return (
        isinstance(result, np.ndarray | np.generic | float) and kind_of(np.asarray(result)) in "fc"
    )

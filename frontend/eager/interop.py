"""Other libraries' GPU arrays, and NumPy's functions, which may not quietly drop a gradient.

A call that would make floats of a tensor that needs a gradient goes to `symgrad.numpy`, or is
refused. Tests, indices and shapes have no gradient to lose, and are NumPy's own.
"""

from __future__ import annotations

import dis
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad._expressions import numpy_calls
from symgrad._expressions.scipy_operands import warn_if_scipy_asks
from symgrad.eager import modes
from symgrad.eager.tensor_base import holds_tensors, is_tensor, leaf_over, tensors_in
from symgrad.ir.dtypes import as_dtype, kind_of
from symgrad.ir.errors import InputError
from symgrad.ir.origin import identify, user_frame
from symgrad.runtime.cuda import foreign
from symgrad.runtime.cuda.device import DeviceArray, find_device
from symgrad.runtime.storage import Storage

if TYPE_CHECKING:
    from symgrad.eager.tensor import Tensor

_DROPS = "would drop this tensor's gradient (pass it tensor.data if that is meant)"
_LIKE = {np.empty_like, np.full_like, np.ones_like, np.zeros_like}
"""Functions that read only the type of their first argument."""
_WRITERS = {np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask}
"""Functions that write into their first argument, and give no result."""


def gpu_leaf(source: Any, need_grad: bool = False, copy: bool | None = None) -> Tensor | None:
    """A leaf over a DLPack producer's memory, or None unless that is on a GPU that we can use."""
    source = exported_source(source)
    if not isinstance(source, DeviceArray) and not _can_use(foreign.dlpack_gpu(source)):
        return None
    array = foreign.adopted(source, copy, to_write=True)
    storage = Storage(array)
    storage.share(array.device, for_good=True)
    with modes.changed(has_device=True, device=modes.chosen_place(array.device)):
        return leaf_over(storage, as_dtype(array.dtype), need_grad)


def exported_source(source: Any) -> Any:
    """A tensor on a GPU as a device array, since DLPack cannot name a simulated one."""
    array = source._shared_on_gpu() if is_tensor(source) else None
    return source if array is None else array


def _can_use(gpu: str | None) -> bool:
    try:
        return gpu is not None and bool(find_device(gpu))
    except InputError:
        return False


def note_conversion(tensor: Tensor) -> None:
    """Tells a transform that is running that Python or NumPy has taken a tensor's elements."""
    mode = modes.current()
    if mode.conversions is None:
        warn_if_scipy_asks(lambda: _need_gradients(tensor))
        if _need_gradients(tensor) and _is_for_outer():
            raise numpy_calls.refusal("outer", _DROPS)
    if mode.conversions is not None and (modes.recorder() or not (mode.no_grad or mode.recording)):
        mode.conversions.append((tensor, identify("conversion", "conversion")[1]))


def _is_for_outer() -> bool:
    """Whether the user's code is in a call of `ufunc.outer`, which converts and tells nobody."""
    frame, level = user_frame()
    if level != 4 or "outer" not in frame.f_code.co_names:  # it must have called `__array__` itself
        return False
    steps = [x for x in dis.get_instructions(frame.f_code) if x.offset <= frame.f_lasti]
    starts = [(x.positions.lineno, x.positions.col_offset) for x in steps if x.positions]
    same = (x.argval for x, start in zip(steps, starts, strict=True) if start == starts[-1])
    names = [name for name in same if isinstance(name, str) and name]
    return names[-1:] == ["outer"]


def _forget_conversions(operands: Sequence[Any]) -> None:
    """A ufunc converts its operands before it lets them answer."""
    conversions = modes.current().conversions or []
    for tensor in reversed([*tensors_in(operands)]):
        if conversions and conversions[-1][0] is tensor:
            conversions.pop()


def ufunc_result(tensor: Tensor, result: Any, context: Any) -> Any:
    """`context` is the ufunc and its operands, or `None` after a method such as `reduce`."""
    operands = [tensor] if context is None else context[1][: context[0].nin]
    if context is not None:
        _forget_conversions(operands)
    if not (modes.recorder() or _loses_gradient(result, operands)):
        return result
    if context is None:
        raise numpy_calls.refusal("reduction", _DROPS)
    return numpy_calls.dispatch(context[0], operands, {}, _DROPS)


def function_result(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not holds_tensors([args, kwargs], default=True):
        return NotImplemented  # a symbol is among them, and answers
    if modes.recorder():
        return numpy_calls.dispatch(function, args, kwargs, "cannot take a tensor under jit")
    operands, first = [args, kwargs], args[0] if args else None
    if getattr(first, "_follows_numpy", False):
        if function in _WRITERS and _need_gradients(operands):
            return numpy_calls.dispatch(function, args, kwargs, _DROPS)
    elif function in _LIKE:
        operands = [args[1:], kwargs.get("fill_value")]
    elif function is np.copy or function in _WRITERS:  # which convert, as `np.asarray` does
        for tensor in tensors_in(operands):
            note_conversion(tensor)
        operands = []
    with modes.changed(conversions=None):
        result = function(*_arrays(args), **{key: _arrays(x) for key, x in kwargs.items()})
    if not _loses_gradient(result, operands):
        return result
    return numpy_calls.dispatch(function, args, kwargs, _DROPS)


def _arrays(given: Any) -> Any:
    if is_tensor(given):
        return np.asarray(given)
    if isinstance(given, Sequence) and not isinstance(given, str | bytes | range):
        return (tuple if isinstance(given, tuple) else list)(map(_arrays, given))
    return given


def _loses_gradient(result: Any, operands: Any) -> bool:
    return _has_floats(result) and _need_gradients(operands)


def _need_gradients(operands: Any) -> bool:
    return not modes.current().no_grad and any(t.need_grad for t in tensors_in(operands))


def _has_floats(result: Any) -> bool:
    if isinstance(result, tuple | list):
        return any(map(_has_floats, result))
    return (
        isinstance(result, np.ndarray | np.generic | float) and kind_of(np.asarray(result)) in "fc"
    )

"""`debug=True`: each call first runs in an interpreter that traces NaNs and infinities."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad._functions.arguments import Argument
from symgrad.debugging.causes import result_names
from symgrad.debugging.tracing import NonFiniteTracer
from symgrad.ir.dtypes import Array
from symgrad.ir.step import Step
from symgrad.runtime.cuda.device import DeviceArray
from symgrad.runtime.executable import Call
from symgrad.runtime.storage import Storage


def watched(call: Call, step: Step, parameters: Sequence[Storage]) -> Call:
    """Wraps `call` to raise `FloatingPointError` if a result depends on a NaN or an infinity.

    The wrapper takes arguments that are converted already, all by position.
    """
    interpret, names = NonFiniteTracer(step), result_names(step)

    def watching(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        expected = interpret([*map(_on_host, args), *(storage.host() for storage in parameters)])
        were_finite = list(map(_is_finite, expected))
        updated = {parameters[at]: parameters[at].host().copy() for at in step.updated}
        result = call(args, kwargs)
        if type(result) is int:
            return result
        outputs = map(_on_host, result if isinstance(result, list) else [result])
        found = [*outputs, *(parameters[at].host() for at in step.updated)]
        for name, array, was_finite in zip(names, found, were_finite, strict=True):
            if was_finite and not _is_finite(array):
                for storage, old in updated.items():
                    storage.claim()[...] = old
                raise FloatingPointError(
                    f"{name} is not finite, though it is on the target 'numpy', which rounds"
                    " otherwise: some operand is within rounding of overflow or of its domain's end"
                )
        return result

    return watching


def _on_host(array: Argument) -> Array:
    return array.numpy() if isinstance(array, DeviceArray) else array


def _is_finite(array: Array) -> bool:
    return bool(np.isfinite(array).all())

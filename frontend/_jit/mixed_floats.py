"""Gives a traced operator on floats of several widths the casts that its eager call would make."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import Op
from symgrad.ir.ops.conversion import cast


def with_one_float_dtype(
    op: Op, arguments: dict[str, Any], is_array: Callable[[Value], bool]
) -> dict[str, Any] | None:
    """Arrays take the tensors' dtype, and tensors the widest. `None` if there is but one width."""
    roles = {x.name: x.variadic for x in op.signature.inputs}
    given = [x for role, many in roles.items() for x in _listed(arguments[role], many)]
    floats = [x for x in given if isinstance(x, Value) and x.literal is None]
    floats = [x for x in floats if x.type.dtype and x.dtype.is_float]
    if len(widths := {x.dtype.real for x in floats}) < 2:
        return None
    deciding = {x.dtype.real for x in floats if not is_array(x)} or widths
    widest = DType.float64 if DType.float64 in deciding else DType.float32
    dtype = deciding.pop() if len(deciding) == 1 else widest
    narrow = (x for x in floats if x.dtype.real is not dtype)
    casts = {x: cast(x, dtype.complex if x.dtype.is_complex else dtype) for x in narrow}

    def converted(x: Any) -> Any:
        return casts.get(x, x) if isinstance(x, Value) else x

    return arguments | {
        role: [*map(converted, arguments[role])] if many else converted(arguments[role])
        for role, many in roles.items()
    }


def _listed(given: Any, is_list: bool) -> list[Any]:
    return list(given) if is_list else [given]

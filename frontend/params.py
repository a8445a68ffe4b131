"""Parameters' values, which functions may share."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from typing import Any

from symgrad.arguments import as_array, as_dtype_array, check_shape
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.errors import InputError
from symgrad.ir.types import Ints, TensorType
from symgrad.runtime.buffers import aligned_empty


class Parameter:
    """One value. Its storage is made once its shape is known, and then never moves."""

    def __init__(self, name: str, dtype: DType, init: Any) -> None:
        self.name, self.dtype, self._init = name, dtype, init
        self.storage: Array | None = None

    @property
    def type(self) -> TensorType:
        return TensorType(None if self.storage is None else self.storage.shape, self.dtype)

    def create(self, shape: Ints) -> Array:
        """The storage, filled from the initialiser if this is its first use."""
        if self.storage is None:
            storage = aligned_empty(shape, self.dtype)
            value = as_array(self.name, self._init(shape) if callable(self._init) else self._init)
            check_shape(self.name, value.shape, shape if value.ndim else None, {})
            storage[...] = as_dtype_array(self.name, value, self.dtype)
            self.storage, self._init = storage, None
        return self.storage

    def assign(self, data: Any) -> None:
        value = as_dtype_array(self.name, as_array(self.name, data), self.dtype)
        check_shape(self.name, value.shape, self.type.shape, {})
        if self.storage is None:
            self.storage = aligned_empty(value.shape, self.dtype)
        self.storage[...] = value


class Params(Mapping[str, Array]):
    """A function's parameters, by name. Reading one gives a copy, and assigning to it writes."""

    def __init__(self, parameters: dict[str, Parameter], lock: threading.Lock) -> None:
        self._parameters = parameters
        self._lock = lock  # one for all the functions that share any of these

    def __getitem__(self, name: str) -> Array:
        with self._lock:
            storage = self._parameters[name].storage
            if storage is None:
                raise InputError(f"{name!r} has no value yet: its shape waits for the first call")
            return storage.copy()

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._parameters:
            raise InputError(f"there is no parameter {name!r}; the parameters are {list(self)}")
        with self._lock:
            self._parameters[name].assign(value)

    def __contains__(self, name: object) -> bool:
        return name in self._parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        listed = ", ".join(f"{name!r}: {each.type}" for name, each in self._parameters.items())
        return f"Params({{{listed}}})"


def shared_by(params: Mapping[str, Any] | None) -> tuple[dict[str, Parameter], threading.Lock]:
    """The live parameters behind another function's `params`, and the lock that guards them."""
    if isinstance(params, Params):
        return params._parameters, params._lock
    return {}, threading.Lock()

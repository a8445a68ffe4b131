"""The CUDA driver calls that pycuda lacks: those on other libraries' pointers and streams."""

from __future__ import annotations

import ctypes
import sys
from ctypes import POINTER, byref, c_int, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

_NOT_READY = 600
_WITHOUT_TIMING = 2
_CONTEXT, _MEMORY_TYPE, _DEVICE_ORDINAL = 1, 2, 9

_SIGNATURES = {
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuPointerGetAttributes": [c_uint, POINTER(c_int), POINTER(c_void_p), c_uint64],
    "cuEventCreate": [POINTER(c_void_p), c_uint],
    "cuEventRecord": [c_void_p, c_void_p],
    "cuEventQuery": [c_void_p],
    "cuEventDestroy_v2": [c_void_p],
    "cuStreamWaitEvent": [c_void_p, c_void_p, c_uint],
}


class Home(NamedTuple):
    """Where some memory was allocated."""

    device: int
    context: int | None
    """None for memory that every context can reach."""


def load() -> Any:
    """Raises `OSError` if there is no driver."""
    return ctypes.CDLL(LIBRARY)


class Libcuda:
    """Streams and events are raw handles. All calls but `version` need a current context."""

    def __init__(self) -> None:
        self._library = load()
        for name, parameters in _SIGNATURES.items():
            getattr(self._library, name).argtypes = parameters

    def _call(self, name: str, *arguments: Any, allowed: int = 0) -> int:
        result: int = getattr(self._library, name)(*arguments)
        if result not in (0, allowed):
            raise RuntimeError(f"{name} failed with CUDA error {result}")
        return result

    def version(self) -> tuple[int, int]:
        """The newest CUDA that the driver supports."""
        number = c_int()
        self._call("cuDriverGetVersion", byref(number))
        return number.value // 1000, number.value % 1000 // 10

    def home_of(self, address: int) -> Home | None:
        """The device and context that own an address, or None for ordinary host memory."""
        answers = context, memory_type, device = c_void_p(), c_uint(), c_int()
        questions = (c_int * 3)(_CONTEXT, _MEMORY_TYPE, _DEVICE_ORDINAL)
        places = (c_void_p * 3)(*map(ctypes.addressof, answers))
        failed = self._library.cuPointerGetAttributes(3, questions, places, address)
        return None if failed or not memory_type.value else Home(device.value, context.value)

    def mark(self, stream: int) -> int:
        """Records an event after the stream's current work. The caller must `drop` it."""
        event = c_void_p()
        self._call("cuEventCreate", byref(event), _WITHOUT_TIMING)
        self._call("cuEventRecord", event.value, stream)
        return event.value or 0

    def has_happened(self, event: int) -> bool:
        return self._call("cuEventQuery", event, allowed=_NOT_READY) == 0

    def drop(self, event: int) -> None:
        self._call("cuEventDestroy_v2", event)

    def order(self, first: int, then: int) -> None:
        """Makes stream `then` wait for the work now on `first`, without blocking the host."""
        event = self.mark(first)
        self._call("cuStreamWaitEvent", then, event, 0)
        self.drop(event)

"""Arrays in a GPU's memory, which compiled functions take and give without a copy."""

from __future__ import annotations

from typing import Any

from symgrad._functions.arguments import argument_arrays, cast_argument, own_dtype
from symgrad.eager.interop import exported_source
from symgrad.ir.errors import InputError
from symgrad.runtime.cuda import foreign, installation
from symgrad.runtime.cuda.device import DeviceArray, find_device
from symgrad.runtime.cuda.nvidia import NvidiaDriver

__all__ = ["DeviceArray", "array", "from_dlpack", "is_available", "release_memory", "synchronize"]


def is_available() -> bool:
    """Whether the target `"cuda"` can be used. If not, compiling for it says why."""
    try:
        installation.find_card(0)
    except InputError:
        return False
    return True


def array(data: Any, device: str = "cuda") -> DeviceArray:
    """Copies an array to a GPU.

    Args:
        data: An array from the host, from any device or from another library.
        device: `"cuda"` or `"cuda:N"`, or likewise `"cuda-sim"` for a simulated GPU.

    Returns:
        A `DeviceArray` of the same shape and dtype.

    Example:
        >>> sg.cuda.array([1.0, 2.0], "cuda-sim").numpy()
        array([1., 2.])
    """
    home = find_device(device)
    with argument_arrays({"data": data}, home.name) as arrays:
        (source,) = arrays.values()
        return home.array(cast_argument("data", source, own_dtype("data", source)))


def from_dlpack(source: Any, *, copy: bool | None = None) -> DeviceArray:
    """Shares an array that is on a GPU already.

    Args:
        source: A tensor or a device array, or another library's array with `__dlpack__`.
        copy: Whether the result must be a copy, or must not. By default it is one only if `source`
            is strided or unaligned.

    Returns:
        A `DeviceArray` on the same GPU, which keeps the memory alive.

    Example:
        >>> first = sg.cuda.array([1.0, 2.0], "cuda-sim")
        >>> sg.cuda.from_dlpack(first).address == first.address
        True
    """
    return foreign.adopted(exported_source(source), copy)


def synchronize(device: str = "cuda") -> None:
    """Waits until `device` has done all that calls have queued on it."""
    driver = find_device(device).driver
    with driver.current():
        driver.synchronize()


def release_memory(device: str = "cuda") -> None:
    """Frees the memory that `device` keeps for reuse, so that other libraries can have it."""
    driver = find_device(device).driver
    if isinstance(driver, NvidiaDriver):
        with driver.current():
            driver.release_memory()

"""Devices, and the arrays that live on them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.types import TensorType
from symgrad.runtime import dlpack
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.cuda.driver import Allocation, Driver
from symgrad.runtime.cuda.nvidia import NvidiaDriver
from symgrad.runtime.cuda.ptx import ARCHITECTURES
from symgrad.runtime.locks import ForkSafeLock


@dataclass(frozen=True, eq=False)
class Device:
    name: str
    """Such as `cuda:0` or `cuda-sim:1`. It is also the target that compiles for this device."""
    driver: Driver
    architecture: str = ARCHITECTURES[-1]

    def __str__(self) -> str:
        return self.name

    @property
    def dlpack_device(self) -> tuple[int, int]:
        """A simulated GPU's memory is the host's."""
        driver = self.driver
        return (dlpack.CUDA, driver.number) if isinstance(driver, NvidiaDriver) else dlpack.HOST

    def empty(self, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        with self.driver.current():
            memory = self.driver.allocate(math.prod(shape) * dtype.itemsize)
        return new_array(self, memory, shape, dtype.numpy)

    def array(self, source: Array | DeviceArray) -> DeviceArray:
        """A copy of an array from the host or from any device."""
        result = self.empty(source.shape, as_dtype(source.dtype))
        result.copy_from(source)
        return result


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A dense, row-major array in a device's memory. `sg.cuda.array` makes one."""

    device: Device
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    owner: object
    """Keeps the memory alive."""
    is_writable: bool = True
    """False for another library's memory that it has not marked as writable."""
    _element: bytes | None = field(default=None, init=False)

    @property
    def nbytes(self) -> int:
        """The size of the elements in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"<DeviceArray {_type_of(self)} on {self.device}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a device array cannot be pickled or copied: take its numpy() instead")

    def copy_from(self, source: Array | DeviceArray) -> None:
        """Takes the values of `source`, a NumPy or device array of the same shape and dtype."""
        if not isinstance(source, np.ndarray | np.generic | DeviceArray):
            raise TypeError(f"copy_from takes a NumPy or device array, not {type(source).__name__}")
        if source.shape != self.shape or source.dtype.newbyteorder("=") != self.dtype:
            raise InputError(f"cannot copy {_type_of(source)} into {_type_of(self)}")
        if not self.is_writable:
            raise InputError("this array shares read-only memory: copy it with sg.cuda.array")
        driver = self.device.driver
        if isinstance(source, DeviceArray) and source.device is not self.device:
            source = source.numpy()  # through the host, which needs no peer access
        self._remember(None)
        with driver.current():
            if not isinstance(source, DeviceArray):
                driver.upload(self.address, np.asarray(source, self.dtype, order="C"))
            elif source.address != self.address:
                driver.copy(self.address, source.address, self.nbytes)

    def _remember(self, element: bytes | None) -> None:
        """Keeps a scalar's value for the host to read. Whatever lets it be written passes None."""
        self.__dict__["_element"] = element

    def numpy(self, out: Array | None = None) -> Array:
        """A copy on the host, in `out` if that is given."""
        if out is None:
            out = aligned_empty(self.shape, as_dtype(self.dtype))
        elif (out.shape, out.dtype) != (self.shape, self.dtype) or not (
            out.flags.c_contiguous and out.flags.writeable
        ):
            raise InputError(f"out must be a writable, dense array of type {_type_of(self)}")
        with self.device.driver.current():
            self.device.driver.download([(out, self.address)])
        return out

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"an array on {self.device} cannot reach the host without a copy")
        return np.asarray(self.numpy(), dtype)

    def __float__(self) -> float:
        return float(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def _item(self) -> Any:
        if (element := self._element) is None:
            if self.nbytes != self.dtype.itemsize:
                raise ValueError(f"an array of shape {self.shape} is not one number")
            driver = self.device.driver
            with driver.current():
                (element,) = driver.download((), [(self.address, self.dtype.itemsize)])
        return np.frombuffer(element, self.dtype).item()

    def __bool__(self) -> bool:
        return bool(self._item())

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        here, driver, dtype = self.__dlpack_device__(), self.device.driver, as_dtype(self.dtype)
        if stream is not None and not (isinstance(stream, int) and (stream > 0 or stream == -1)):
            raise ValueError(f"a stream is None, -1 or a positive handle, not {stream!r}")
        if dl_device is not None and tuple(dl_device) != here:
            if tuple(dl_device) != dlpack.HOST or copy is False:
                raise BufferError(f"an array on {self.device} leaves it only as a copy on the host")
            values = self.numpy()
            memory = dlpack.Memory(values, values.ctypes.data, self.shape, dtype)
            return dlpack.capsule_of(memory, dlpack.HOST, max_version, is_copy=True)
        if copy is None and not self.is_writable:
            copy = max_version is None or max_version[0] < 1  # which cannot say "read-only"
        array = self.device.array(self) if copy else self
        array._remember(None)
        owner = (
            driver.lent(array.owner, stream) if isinstance(driver, NvidiaDriver) else array.owner
        )
        memory = dlpack.Memory(owner, array.address, self.shape, dtype, None, array.is_writable)
        return dlpack.capsule_of(memory, here, max_version, is_copy=bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        driver = self.device.driver
        if not isinstance(driver, NvidiaDriver):
            raise AttributeError(f"an array on {self.device} is not in a GPU's memory")
        self._remember(None)
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address if self.nbytes else 0, not self.is_writable),
            "strides": None,
            "stream": driver.stream_handle,
        }


def view_of(array: DeviceArray, **changes: Any) -> DeviceArray:
    """The same memory, with other fields. Either may then be written."""
    array._remember(None)
    return replace(array, **changes)


def new_array(
    device: Device, memory: Allocation, shape: tuple[int, ...], dtype: np.dtype[np.generic]
) -> DeviceArray:
    """As the constructor, which takes twice as long because the class is frozen."""
    array = object.__new__(DeviceArray)
    fields = array.__dict__
    fields["device"], fields["address"], fields["owner"] = device, memory.address, memory
    fields["shape"], fields["dtype"] = shape, dtype
    return array


def _type_of(array: Any) -> str:
    try:
        return str(TensorType(array.shape, as_dtype(array.dtype)))
    except ValueError:
        return f"an array of {array.dtype}"


OPENED: dict[str, Device] = {}
"""The devices in use. While there are none, every value is on the host."""

_NAME = re.compile(r"(cuda|cuda-sim)(?::([0-9]{1,4}))?")
_opening = ForkSafeLock()


def find_device(name: str) -> Device:
    """The one device of that name, or an `InputError` that says why it cannot be used."""
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    if match is None:
        raise InputError(
            f"there is no device {name!r}: a GPU is 'cuda' or, by number, 'cuda:1', "
            "and the simulator is 'cuda-sim'"
        )
    kind, number = match[1], int(match[2] or 0)
    name = f"{kind}:{number}"
    if name not in OPENED:
        with _opening:
            if name not in OPENED:
                OPENED[name] = _gpu(name, number) if kind == "cuda" else _simulated(name)
    return OPENED[name]


def _gpu(name: str, number: int) -> Device:
    driver = NvidiaDriver(number)
    return Device(name, driver, driver.architecture)


def _simulated(name: str) -> Device:
    from symgrad.runtime.cuda.simulator import Simulator  # late, as few programs use it

    return Device(name, Simulator())

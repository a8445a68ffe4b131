"""Devices, and the arrays that live on them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.cuda.driver import Driver


@dataclass(frozen=True, eq=False)
class Device:
    name: str
    """Such as `cuda:0` or `cuda-sim:1`. It is also the target that compiles for this device."""
    driver: Driver

    def empty(self, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        with self.driver.current():
            memory = self.driver.allocate(math.prod(shape) * dtype.itemsize)
        return DeviceArray(self, memory.address, shape, dtype.numpy, memory)

    def array(self, source: Array | DeviceArray) -> DeviceArray:
        """A copy of an array from the host or from any device."""
        result = self.empty(source.shape, as_dtype(source.dtype))
        result.copy_from(source)
        return result


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A dense, row-major array in a device's memory."""

    device: Device
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    owner: object
    """Keeps the memory alive."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def copy_from(self, source: Array | DeviceArray) -> None:
        """Takes the values of an array of the same shape and dtype."""
        driver = self.device.driver
        if isinstance(source, DeviceArray) and source.device is not self.device:
            source = source.numpy()
        with driver.current():
            if isinstance(source, DeviceArray):
                driver.copy(self.address, source.address, self.nbytes)
            else:
                driver.upload(self.address, np.asarray(source, order="C"))

    def numpy(self, out: Array | None = None) -> Array:
        """A copy on the host."""
        out = aligned_empty(self.shape, as_dtype(self.dtype)) if out is None else out
        with self.device.driver.current():
            self.device.driver.download(out, self.address)
        return out


OPENED: dict[str, Device] = {}
"""The devices in use. While there are none, every value is on the host."""


def find_device(name: str) -> Device:
    """The one device of that name, or an `InputError` that says why it cannot be used."""
    raise NotImplementedError

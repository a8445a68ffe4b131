"""Random arrays, made in place so that no temporary inflates the memory figures."""

import math

import numpy as np

ALIGNMENT = 64  # JAX copies a NumPy argument unless it is aligned to this


def _aligned(shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def normal(rng, *shape, mean=0.0, scale=1.0):
    array = rng.standard_normal(dtype=np.float32, out=_aligned(shape, np.float32))
    array *= scale
    array += mean
    return array


def uniform(rng, *shape):
    """In [0, 1)."""
    return rng.random(dtype=np.float32, out=_aligned(shape, np.float32))


def labels(rng, *shape, classes, dtype=np.int64):
    array = _aligned(shape, dtype)
    array[...] = rng.integers(classes, size=shape)
    return array

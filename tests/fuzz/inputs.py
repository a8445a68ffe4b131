"""The variables of a generated program, and the seeded arrays that fill them."""

import copy
import zlib

import numpy as np

from symgrad import sym
from symgrad.ir.dtypes import DType

FAR = 1 << 20  # beyond the end of any axis


class Inputs:
    """`fill` is "plain", "whole", "wide", "special", or the least and the greatest element."""

    def __init__(self, opened=()):
        """`opened` gives what to declare for the arguments' axes of some lengths."""
        self.variables, self.arguments, self.parameters = {}, {}, {}
        self.faults = {}  # the arguments that differ in a call that is to fail
        self._opened, self._fills = dict(opened), {}

    def argument(self, name, shape, dtype, fill="plain"):
        self.arguments[name], self._fills[name] = filled(name, shape, dtype, fill), (dtype, fill)
        self.variables[name] = sym.Variable(name, [self._opened.get(n, n) for n in shape], dtype)
        return self.variables[name]

    def length(self, written):
        """A number in the program, as the length of an argument that was written with it."""
        for name, array in self.arguments.items():
            if written in array.shape:
                return self.variables[name].shape[array.shape.index(written)]
        return written

    def resized(self, lengths):
        """The same variables, with arguments in which `lengths` maps old lengths to new ones."""
        other = copy.copy(self)
        other.arguments = {}
        for name, (dtype, fill) in self._fills.items():
            shape = tuple(lengths.get(n, n) for n in self.arguments[name].shape)
            if isinstance(fill, tuple) and fill[0] == 0 and fill[1] + 1 in lengths:  # positions
                fill = 0, max(min(lengths[fill[1] + 1] - 1, fill[1]), 0)
            other.arguments[name] = filled(name, shape, dtype, fill)
        return other

    def parameter(self, name, shape, dtype, fill="plain"):
        self.parameters[name] = filled(name, shape, dtype, fill)
        self.variables[name] = sym.Variable(name, dtype=dtype, init=self.parameters[name])
        return self.variables[name]

    def fault(self, name, shift=FAR):
        """An argument to add to an index. It is 0, except in the call that is to fail."""
        self.faults[name] = np.array(shift, np.int64)
        return self.argument(name, (), "int64", (0, 0))


def filled(name, shape, dtype, fill):
    random = np.random.default_rng(zlib.crc32(repr((name, shape, dtype, fill)).encode()))
    dtype = DType[dtype]
    elements = (_floats if dtype.is_float else _integers)(random, shape, dtype, fill)
    with np.errstate(all="ignore"):
        array = np.array(np.asarray(elements).astype(dtype.numpy))
        if fill == "special" and array.size:
            # Among many, a few: otherwise every long sum would be NaN.
            count = min(array.size // 2 + 1, random.choice([3, 40]))
            array.flat[random.integers(0, array.size, count)] = random.choice(
                _special_values(dtype), count
            )
    return array


def _floats(random, shape, dtype, fill):
    if fill == "whole":
        return random.integers(-3, 4, shape)
    elements = random.uniform(*fill if isinstance(fill, tuple) else (-2, 2), shape)
    return np.ldexp(elements, random.integers(-14, 15, shape)) if fill == "wide" else elements


def _integers(random, shape, dtype, fill):
    low, high = map(int, dtype.limits)
    if fill != "wide":
        least, greatest = fill if isinstance(fill, tuple) else (-9, 9)
        low, high = max(low, int(np.ceil(least))), min(high, int(np.floor(greatest)))
    return random.integers(low, high, shape, dtype.numpy, endpoint=True)


def _special_values(dtype):
    if not dtype.is_float:
        low, high = map(int, dtype.limits)
        return np.array([low, low + 1, high, high - 1, 0, 1, max(low, -1)], dtype.numpy)
    limits = np.finfo(np.float32 if dtype is DType.bfloat16 else dtype.numpy)
    sizes = [0, 0.5, 1, 2.5, 100, 2**31, limits.smallest_subnormal, limits.tiny, limits.max, np.inf]
    sizes = np.array(sizes, np.float64)
    return np.array([np.nan, *sizes, *-sizes]).astype(dtype.numpy)

"""SplitMix64 as its authors give it, one number at a time, and the draws that are made from it."""

import math

import numpy as np

from symgrad.ir.streams import StreamStart

_WORD = 2**64


class SplitMix:
    def __init__(self, seed=None, stream=None):
        self._gamma, counter = map(int, StreamStart(seed)((2,)) if stream is None else stream)
        self._state = self._gamma * counter % _WORD

    def _next(self):
        z, self._state = self._state, (self._state + self._gamma) % _WORD
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9 % _WORD
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB % _WORD
        return z ^ (z >> 31)

    def _each(self, shape, convert, dtype):
        drawn = [convert(self._next()) for _ in range(math.prod(shape))]
        return np.array(drawn, dtype).reshape(shape)

    def split(self, count):
        """That many streams. Every other bit of a key is drawn, and the next is its opposite."""
        drawn = (f"{self._next() | 1:064b}"[1::2] for _ in range(count))
        keys = [int("".join("01" if bit == "1" else "10" for bit in bits), 2) for bits in drawn]
        return np.array([[key, self._next()] for key in keys], "uint64").reshape(count, 2)

    def uniform(self, shape, low=0, high=1):
        return low + (high - low) * self._each(shape, lambda word: word / _WORD, float)

    def normal(self, shape):
        radius = np.sqrt(-2 * np.log(self.uniform(shape)))
        return radius * np.cos(self.uniform(shape, -np.pi, np.pi))

    def below(self, count, shape):
        """As Python's integers."""
        words = self._each(shape, int, object)
        if 2**32 < count < _WORD:
            return (words * _WORD + self._each(shape, int, object)) * count // _WORD**2
        return words * count // _WORD

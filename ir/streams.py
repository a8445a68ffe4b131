"""The state of a random operator: a key and a counter, in a parameter of its own."""

import operator
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Node, Value
from symgrad.ir.signature import Learned
from symgrad.ir.types import Ints

STREAM_SHAPE = (2,)
_GLOBAL = -1
_MIN_BIT_CHANGES = 24  # SplitMix's test for a key too regular for its hash to hide


@dataclass
class Process:
    """Distinguishes this process from others that inherited the same global generator."""

    ancestry: Ints = ()
    """Its index among its parent's forks, and so on for each ancestor since `seed` was called."""
    forks: int = 0
    rank: int = 0
    seedings: int = 0
    """How often `seed` has been called."""

    @property
    def salt(self) -> Ints:
        return (self.rank, *self.ancestry) if self.rank or self.ancestry else ()


PROCESS = Process()


def seed(n: int) -> None:
    """Resets the global generator, from which new parameters and random streams start.

    That generator is NumPy's, so this also makes `np.random` repeat itself.

    Args:
        n: The seed, a whole number from 0 up.

    Example:
        >>> def first_weight():
        ...     sg.seed(0)
        ...     return nn.Dense(1, input_size=1).params["weight"].item()
        >>> first_weight() == first_weight()
        True
    """
    if operator.index(n) < 0:
        raise InputError(f"a seed must not be negative, and {n} is")
    np.random.seed(np.random.SeedSequence(n).generate_state(4))
    PROCESS.ancestry, PROCESS.forks = (), 0
    PROCESS.seedings += 1


@dataclass(frozen=True)
class StreamStart:
    """The initialiser of a stream."""

    seed: int

    def __call__(self, shape: Ints) -> Array:
        if self.seed == _GLOBAL:
            return _stream(int.from_bytes(np.random.bytes(16)), PROCESS.salt)
        return _stream(self.seed, ())

    @property
    def is_fixed(self) -> bool:
        """Whether the user chose the seed, and so wants the same draws everywhere."""
        return self.seed != _GLOBAL


def branched(stream: Array, salt: Ints) -> Array:
    """A stream with a new key, which follows from an old stream's state and from `salt`."""
    return _stream(int(stream[0]) << 64 | int(stream[1]), salt)


def _stream(entropy: int, salt: Ints) -> Array:
    sequence = np.random.SeedSequence(entropy, spawn_key=salt)
    key, counter = map(int, sequence.generate_state(2, np.uint64))
    key |= 1
    if (key ^ key >> 1).bit_count() < _MIN_BIT_CHANGES:
        key ^= 0xAAAAAAAAAAAAAAAA
    return np.array([key, counter], np.uint64)


def is_stream(variable: Node) -> bool:
    return isinstance(variable.attrs["init"], StreamStart)


def _seed(value: Any) -> int:
    if (number := operator.index(value)) < _GLOBAL:
        raise ValueError(f"expected {_GLOBAL} or a number that is not negative, not {number}")
    return number


def new_stream(unless_off: str | None = None) -> Learned:
    return Learned(StreamStart, unless_off, trainable=False, made_from="seed")


Seed: TypeAlias = Annotated[int, _seed]
Stream: TypeAlias = Annotated[Value, new_stream()]

"""Python functions that graphs call. Compiled code knows each only by a number.

No number is given out twice in a process, and a graph's fingerprint holds it. So a cached program,
even another process's, can reach only the function that has that number in the graph at hand.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NoReturn, Self
from weakref import WeakValueDictionary

from symgrad.ir.dtypes import Array
from symgrad.ir.types import TensorType

_BY_NUMBER: WeakValueDictionary[int, PythonFunction] = WeakValueDictionary()
_next_number = itertools.count().__next__


class PythonFunction:
    """`run` takes arrays that it may keep or change, and gives arrays of exactly the given types.

    One that `is_vectorized` also takes a batch, along a new first axis of every array.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[list[Array], Sequence[TensorType]], list[Array]],
        is_vectorized: bool,
    ) -> None:
        self.__name__, self.run, self.is_vectorized = name, run, is_vectorized
        self.number = _next_number()
        self.transpose: PythonFunction | None = None
        """For a derivative, which is linear in its first operands: that of the other mode."""
        _BY_NUMBER[self.number] = self

    @staticmethod
    def numbered(number: int) -> PythonFunction:
        return _BY_NUMBER[number]

    def __repr__(self) -> str:
        """All that can reach a compiled program."""
        transpose = self.transpose and self.transpose.number
        return f"python({self.number}, {transpose}, {self.is_vectorized})"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"the callback {self.__name__!r} cannot be pickled, as it calls Python")

"""Weights: tensors that are also variables, so that one model serves both kinds of graph."""

from __future__ import annotations

from typing import Any

from symgrad import symbol
from symgrad._functions.arguments import as_array, cast_array, own_dtype
from symgrad.eager.tensor import Tensor, value_storage
from symgrad.eager.tensor_base import checked_flag, leaf_over
from symgrad.ir.dtypes import as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.sources import variable
from symgrad.ir.snapshots import set_aside
from symgrad.params import Parameter, bound_parameter
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, value_of


class Weight(Tensor):
    """A named tensor that a model learns, which is also a parameter of graphs.

    Beside a symbol it stands for its `variable`, a parameter with the same value: what a compiled
    step writes, the tensor reads, and the reverse.

    Args:
        name: The name by which functions and files know it, which must be unique in a graph.
        array: Its first value, which is copied.
        trainable: Whether optimisers change it.
        weight_decay: Each optimiser step adds this many times the weight to its gradient.
        dtype: By default that of `array`.

    Example:
        >>> w = nn.Weight("w", [1.0, 2.0])
        >>> x = sym.Variable("x")
        >>> sg.compile(w * x, [x])(10.0)
        array([10., 20.])
    """

    __slots__ = ("_parameter", "_symbol")

    def __init__(
        self,
        name: str,
        array: Any,
        trainable: bool = True,
        weight_decay: float = 0.0,
        *,
        dtype: Any = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a weight's name is a string, not {type(name).__name__}")
        given = as_array("array", array)
        own = own_dtype("array", given)
        dtype = own if dtype is None else as_dtype(dtype)
        # Not from the eager allocator, which would hold on to the memory after the weight is gone.
        copy = aligned_empty(given.shape, dtype)
        widens = own.is_float and dtype.is_float and dtype.itemsize > own.itemsize
        copy[...] = given if dtype is own or widens else cast_array(name, given, dtype)
        first = leaf_over(Storage(copy), dtype)
        set_aside(array)
        self._parameter = Parameter.over(name, value_storage(first))
        self._parameter.observer = self
        self._start(first._cell, first._shape, bool(trainable), None, 0)
        self.weight_decay = weight_decay
        declaration = self._shape, self._cell.dtype, self._parameter, bool(trainable)
        self._symbol = symbol.apply(variable, declaration, {"name": name})

    @property
    def name(self) -> str:
        """The full name, such as `dense/weight`."""
        return self._parameter.name

    @property
    def variable(self) -> Symbol:
        """The symbol that stands for it in graphs."""
        return self._symbol

    @property
    def trainable(self) -> bool:
        """Whether optimisers change it. This is `need_grad` by another name."""
        return self._parameter.trainable

    @trainable.setter
    def trainable(self, flag: bool) -> None:
        self._parameter.trainable = checked_flag(flag, self._parameter.dtype)

    _flag = trainable

    @property
    def weight_decay(self) -> float:
        """Each optimiser step adds this many times the weight to its gradient."""
        return self._parameter.weight_decay

    @weight_decay.setter
    def weight_decay(self, rate: float) -> None:
        if not 0 <= float(rate) < float("inf"):
            raise InputError(f"the weight_decay of {self.name!r} must be 0 or more, not {rate}")
        self._parameter.weight_decay = float(rate)

    def _variable(self) -> Value:
        return value_of(self._symbol)

    def _was_written(self) -> None:
        self._cell.mark_written()

    def __repr__(self) -> str:
        return f"<Weight {self.name}: {self._type}{'' if self.trainable else ', not trainable'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Weight, (self.name, self._read(), self.trainable, self.weight_decay)


def weight_behind(node: Node) -> Weight | None:
    parameter = bound_parameter(node)
    return parameter.observer if parameter and isinstance(parameter.observer, Weight) else None

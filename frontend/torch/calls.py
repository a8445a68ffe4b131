"""Calls a compiled function on torch's tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from symgrad.function import compile, with_recycled_outputs
from symgrad.ir.dtypes import Array
from symgrad.ir.ops.sources import variables
from symgrad.ir.streams import STREAM_SHAPE, StreamStart, is_stream
from symgrad.symbol import Symbol, values_of
from symgrad.torch.tensors import as_array, as_tensor


class Input(NamedTuple):
    variable: Symbol
    convert: Callable[[Any], Array]

    @classmethod
    def of_tensor(cls, variable: Symbol, order: Sequence[int]) -> Input:
        """The variable has the tensor's axes in the `order` that should make it contiguous."""
        return cls(variable, lambda x: np.asarray(as_array(x).transpose(order), order="C"))

    @classmethod
    def of_length(cls, variable: Symbol) -> Input:
        return cls(variable, lambda n: np.empty((n, 0), bool))

    @classmethod
    def of_number(cls, variable: Symbol) -> Input:
        dtype = np.dtype(variable.dtype)
        return cls(variable, lambda number: np.array(number, dtype))


class Output(NamedTuple):
    """A result in the order of its axes in memory, and the `axes` that restore torch's order."""

    symbol: Symbol
    axes: Sequence[int]


def compiled_call(inputs: Sequence[Input], outputs: Sequence[Output]) -> Callable[..., list[Any]]:
    symbols, orders = [y.symbol for y in outputs], [y.axes for y in outputs]
    streams = [Symbol([x.out]) for x in variables(values_of(symbols)) if is_stream(x)]
    # Without first values, the streams would draw theirs from NumPy's generator.
    unread = {x.name: np.zeros(STREAM_SHAPE, np.uint64) for x in streams}
    function = compile(symbols, [*(x.variable for x in inputs), *streams], params=unread)
    function = with_recycled_outputs(function)
    converters = [x.convert for x in inputs]

    def symgrad_segment(*arguments: Any) -> list[Any]:
        arrays = [convert(x) for convert, x in zip(converters, arguments, strict=True)]
        results = function(*arrays, *_seeded_by_torch(len(streams)))
        return [as_tensor(y.transpose(axes)) for y, axes in zip(results, orders, strict=True)]

    return symgrad_segment


def _seeded_by_torch(count: int) -> list[Array]:
    """Random streams that follow from torch's generator. They share a key, from far apart."""
    if not count:
        return []
    seed, *counters = torch.randint(2**63 - 1, (count + 1,), device="cpu").tolist()
    key, _ = StreamStart(seed)(STREAM_SHAPE)
    return [np.array([key, counter], np.uint64) for counter in counters]

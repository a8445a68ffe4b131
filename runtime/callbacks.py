"""Calls a Python function for compiled code, which describes the call as `program.py` says."""

from __future__ import annotations

import ctypes
import itertools

import numpy as np

from symgrad.ir.dtypes import Array, DType
from symgrad.ir.python_functions import PythonFunction
from symgrad.ir.types import TensorType
from symgrad.runtime.buffers import address_of


def run_callback(address: int, count: int) -> None:
    """The function sees only copies, so it cannot reach the program's memory."""
    number, operand_count, *rest = memoryview(ctypes.string_at(address, 8 * count)).cast("q")
    words, operands, targets, types = iter(rest), list[Array](), [], []
    for data in words:
        dtype, rank = DType(next(words)), next(words)
        shape = tuple(itertools.islice(words, rank))
        if len(operands) < operand_count:
            operands.append(operand := np.empty(shape, dtype.numpy))
            ctypes.memmove(address_of(operand), data, operand.nbytes)
        else:
            targets.append(data)
            types.append(TensorType(shape, dtype))
    results = PythonFunction.numbered(number).run(operands, types)
    for target, result in zip(targets, results, strict=True):
        dense = np.ascontiguousarray(result)
        ctypes.memmove(target, address_of(dense), dense.nbytes)

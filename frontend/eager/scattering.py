"""The gradient of many gathers from one tensor, as a single scatter-add."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from symgrad.eager import calls
from symgrad.eager.nodes import TensorNode, record
from symgrad.eager.tensor_base import leaf_over, reshaped, zeros_leaf
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.taking import scatter_add
from symgrad.ir.ops.views import concatenate
from symgrad.runtime.storage import Storage

if TYPE_CHECKING:
    from symgrad.eager.tensor import Tensor

_FAN_IN = 8  # one node with thousands of operands would take long to compile


def scattered(source: Tensor, gathers: Sequence[tuple[TensorNode, Tensor]]) -> Tensor:
    """The gradient of the cell of `source`, from each gather's node and its output's gradient.

    Each gather is rerun on the elements' positions, which gives the indices to scatter to.
    Positions count from 1, since a gather may also give zeros that come from no element.
    """
    cell = source._cell
    numbers = leaf_over(Storage(np.arange(1.0, source.size + 1).reshape(cell.shape)), DType.float64)
    positions = []
    for node, _ in gathers:
        operands = list(node._operands)
        operands[node._operation.gathered or 0] = numbers
        node._check_unchanged(operand._cell for operand in operands if operand is not numbers)
        positions += record(node._operation.on_float64, operands, len(operands))
    indices = calls.apply(cast, (_joined(positions), "int64"), {})
    updates = calls.apply(cast, (_joined([seed for _, seed in gathers]), cell.dtype.widened), {})
    sums = zeros_leaf((source.size + 1,), cell.dtype.widened)
    sums = calls.apply(scatter_add, (sums, indices, updates), {})
    sums = reshaped(calls.apply(getitem, (sums, slice(1, None)), {}), cell.shape)
    result: Tensor = calls.apply(cast, (sums, cell.dtype), {})
    return result


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    pieces = [reshaped(tensor, (tensor.size,)) for tensor in tensors]
    while len(pieces) > 1:
        runs = (pieces[at : at + _FAN_IN] for at in range(0, len(pieces), _FAN_IN))
        pieces = [calls.apply(concatenate, (run,), {"axis": 0}) for run in runs]
    return pieces[0]

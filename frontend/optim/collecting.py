"""Collects the gradients that an eager step applies: dense, as rows, or none."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from symgrad import sym
from symgrad.eager import calls, modes
from symgrad.eager.row_gradients import Rows
from symgrad.eager.tensor import Tensor, value_storage
from symgrad.ir.graph import toposort
from symgrad.ir.ops.collectives import all_reduce
from symgrad.ir.ops.sparse import is_sparse
from symgrad.optim.groups import GroupOf
from symgrad.optim.pairing import storage_for
from symgrad.optim.selection import tensors_in
from symgrad.optim.updating import UnusedRows, widened
from symgrad.params import Parameter
from symgrad.runtime.storage import Storage
from symgrad.symbol import values_of

if TYPE_CHECKING:
    from symgrad.optim.optimizer import Optimizer


class Collector:
    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer, self._memory = optimizer, optimizer._memory
        self._most_listed: WeakKeyDictionary[Parameter, int] = WeakKeyDictionary()
        """The most elements that each weight's gradient has had as a list of rows."""

    def gradients(
        self, leaves: Mapping[Storage, Tensor], given: dict[Tensor, Any] | None, group_of: GroupOf
    ) -> dict[Tensor, Storage | Rows]:
        """Each leaf's gradient, if it has one. Where only another rank has one, it is zero here."""
        tensors = [*leaves.values()]
        if given is None:
            own = [self._gradient_of(tensor, group_of) for tensor in tensors]
        else:
            stored = {value_storage(t): storage_for(t, g, leaves) for t, g in given.items()}
            own = [*map(stored.get, leaves)]
        reached = [gradient is not None for gradient in own]
        if tensors and self._reduces_over_ranks:
            with modes.changed(auto_forward=True, has_device=True, device=None):
                flags = Tensor(np.array(reached, np.int32))
                reached = calls.apply(all_reduce, ([flags],), {})[0].data
        found = zip(tensors, own, reached, strict=True)
        return {t: gradient or t._cell.zeros() for t, gradient, is_reached in found if is_reached}

    def _gradient_of(self, tensor: Tensor, group_of: GroupOf) -> Storage | Rows | None:
        """A sparse gradient stays a list of rows if the rule can skip the other rows."""
        needs_dense = self._optimizer.transform is not None or self._optimizer.accumulate > 1
        if (rows := tensor._cell.rows) is None or needs_dense:
            return tensor._cell.gradient
        weight = self._memory.parameter_for(tensor)
        if (unused := group_of(weight)._rule._unused_rows()) is UnusedRows.MOVE:
            return tensor._cell.gradient
        # The step is compiled for each count of rows, so pad to the largest count so far.
        size = self._most_listed[weight] = max(rows.size, self._most_listed.get(weight, 0))
        is_needed = unused is UnusedRows.ARE_SKIPPED or is_sparse(size, tensor.size)
        return rows.joined(size) if is_needed else tensor._cell.gradient

    @functools.cached_property
    def _reduces_over_ranks(self) -> bool:
        if self._optimizer.transform is None:
            return False
        tensors = [tensor for tensor in tensors_in(self._optimizer._weights) if tensor.need_grad]
        trial = [sym.Variable(f"gradient{at}", *tensor._type) for at, tensor in enumerate(tensors)]
        nodes = toposort(values_of(self._optimizer.transform(list(map(widened, trial)))))
        return any(node.op is all_reduce for node in nodes)

"""Replays the tape, and frees the intermediates that can be recomputed from it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad.eager.backward_pass import gradient_paths
from symgrad.eager.cells import Cell
from symgrad.eager.gradients import is_flagged
from symgrad.eager.nodes import TensorNode, ViewNode, nodes_behind, require_values
from symgrad.eager.tensor_base import tensors_in
from symgrad.ir.errors import GraphError
from symgrad.ir.op import graph_error

if TYPE_CHECKING:
    from symgrad.eager.tensor import Tensor


def forward(root: Tensor, clear_buffer: bool, clear_no_need_grad: bool) -> None:
    nodes = _with_premises(nodes_behind([root]))
    last_reader = {operand._cell: node for node in nodes for operand in node._operands}
    last_reader.pop(root._cell, None)
    needed = _read_by_backward(root) if clear_no_need_grad and not clear_buffer else set()
    clears = clear_buffer or clear_no_need_grad
    for node in nodes:
        _check_premises(node)
        run_nodes([node])
        for operand in node._operands:
            cell = operand._cell
            is_spare = cell.recompute or (clears and cell not in needed)
            if is_spare and last_reader.get(cell) is node and is_result(operand):
                cell.free()


def _with_premises(nodes: list[TensorNode]) -> list[TensorNode]:
    """Inserts before each node the producers of its static inputs."""
    ordered: dict[TensorNode, None] = {}

    def is_pending(tensor: Tensor) -> bool:
        return tensor._parent not in ordered

    for node in nodes:
        if node._premises:
            behind = nodes_behind((tensor for tensor, _ in node._premises), is_pending)
            ordered.update(dict.fromkeys(_with_premises(behind)))
        ordered[node] = None
    return list(ordered)


def _check_premises(node: TensorNode) -> None:
    for tensor, elements in node._premises:
        if not np.array_equal(tensor._read(), elements):
            problem = f"a {tensor._type} that decided this shape has changed: make the call again"
            raise graph_error(problem, node._origin)


def run_nodes(nodes: Iterable[TensorNode]) -> None:
    for node in nodes:
        require_values(node._operands)
        node._run(node._operands, node._cells)


def is_result(tensor: Tensor) -> bool:
    """Whether a tensor can be recomputed. Leaves and a node's saved initial state cannot."""
    return tensor._parent is not None and tensor._index < tensor._parent._operation.visible


def _read_by_backward(root: Tensor) -> set[Cell]:
    needed: set[Cell] = set()
    for node, wrt in gradient_paths([root], is_flagged).items():
        if type(node) is not ViewNode:
            outputs = node._cells[: node._operation.visible]
            seeded = tuple(index for index, cell in enumerate(outputs) if cell.dtype.is_float)
            try:
                read = node._read_by(node._pullback(seeded, wrt, is_final=True))
            except GraphError:
                continue  # there is no gradient here, which is for `backward` to report
            needed.update(tensor._cell for tensor in read)
    return needed


def keep_only(returned: Any, start: int) -> None:
    """Frees the intermediates behind `returned` that were made after the tick `start`."""
    results = list(tensors_in(returned))
    kept = {tensor._cell for tensor in results}
    for node in nodes_behind(results, lambda tensor: _is_newer(tensor._parent, start)):
        if type(node) is not ViewNode:
            for cell in node._cells[: node._operation.visible]:
                if cell not in kept:
                    cell.recompute = True
                    cell.free()


def _is_newer(node: TensorNode | None, start: int) -> bool:
    return node is not None and node._made > start

"""The backward pass over the tape, generic in how gradients are represented."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

from symgrad.eager.cells import Cell
from symgrad.eager.nodes import TensorNode, ViewNode, nodes_behind
from symgrad.ir.dtypes import DType
from symgrad.ir.types import Ints

if TYPE_CHECKING:
    from symgrad.eager.tensor import Tensor

Gradient = TypeVar("Gradient")
"""A gradient has the shape of its tensor's cell, so it passes through a view unchanged."""
Paths: TypeAlias = dict[TensorNode, Ints]
"""The nodes that gradients pass through, producers first, and the operands that they pass to."""

_MANY_GATHERS = 16  # fewer cost less as dense gradients


def gradient_paths(roots: Sequence[Tensor], is_wanted: Callable[[Tensor], bool]) -> Paths:
    """The nodes on paths from a wanted tensor to `roots`. `need_grad=False` cuts a path."""
    paths: Paths = {}
    for node in nodes_behind(roots, is_open):
        operands = node._operands
        wrt: Ints = ()
        for at in node._operation.differentiable:
            operand = operands[at]
            if (operand._parent in paths and is_open(operand)) or is_wanted(operand):
                wrt += (at,)
        if wrt:
            paths[node] = wrt
    return paths


def is_open(tensor: Tensor) -> bool:
    return tensor._flag is not False and tensor._cell.dtype.is_float


class BackwardPass(Generic[Gradient]):
    """One walk from outputs to inputs, through each node's pullback.

    The gradients of a 16-bit float are summed in float32. Those of many small gathers from one
    tensor are scattered together, since each alone would be as large as that tensor.
    """

    def __init__(self) -> None:
        self._totals: dict[Tensor, Gradient] = {}
        """The partial sums of gradients, for tensors whose producers have not been visited yet."""
        self._widened: set[Tensor] = set()

    def contribute(self, tensor: Tensor, gradient: Gradient) -> None:
        cell, total = tensor._cell, self._totals.get(tensor)
        if total is not None and cell.dtype.is_half:
            if tensor not in self._widened:
                total = self.cast(total, cell, DType.float32)
                self._widened.add(tensor)
            gradient = self.cast(gradient, cell, DType.float32)
        self._totals[tensor] = gradient if total is None else self.add(total, gradient, cell)

    def run(self, paths: Paths) -> dict[Tensor, Gradient]:
        """Backpropagates along `paths`, and returns the gradients of their source tensors."""
        sources = _much_gathered(paths)
        gathers: dict[Tensor, list[tuple[TensorNode, Gradient]]] = {}
        for node, wrt in reversed(paths.items()):
            seeds: dict[int, Gradient] = {}
            for index, handle in enumerate(node._handles):
                output = handle() if handle else None
                if output is not None and output._flag is not False:
                    if output in gathers:
                        self.scatter(output, gathers.pop(output))
                    if output in self._totals:
                        seeds[index] = self._take(output)
                        self.settle(output, seeds[index])
            if seeds and wrt == (node._operation.gathered,) and self.keep_as_rows(node, seeds[0]):
                pass
            elif seeds and node in sources:
                gathers.setdefault(sources[node], []).append((node, seeds[0]))
            elif seeds:
                self._pass_on(node, seeds, wrt)
            self.leave(node)
        for source, pending in gathers.items():
            self.scatter(source, pending)
        return {tensor: self._take(tensor) for tensor in list(self._totals)}

    def _pass_on(self, node: TensorNode, seeds: Mapping[int, Gradient], wrt: Ints) -> None:
        found = seeds if type(node) is ViewNode else self.pull_back(node, seeds, wrt)
        for at, gradient in found.items():
            self.contribute(node._operands[at], gradient)

    def _take(self, tensor: Tensor) -> Gradient:
        total, cell = self._totals.pop(tensor), tensor._cell
        return self.cast(total, cell, cell.dtype) if tensor in self._widened else total

    def add(self, first: Gradient, second: Gradient, like: Cell) -> Gradient:
        raise NotImplementedError

    def cast(self, gradient: Gradient, like: Cell, dtype: DType) -> Gradient:
        raise NotImplementedError

    def pull_back(
        self, node: TensorNode, seeds: Mapping[int, Gradient], wrt: Ints
    ) -> Mapping[int, Gradient]:
        raise NotImplementedError

    def scatter(self, source: Tensor, gathers: Sequence[tuple[TensorNode, Gradient]]) -> None:
        """Contributes what gathers from `source` pass back, given their outputs' gradients."""
        for node, seed in gathers:
            assert node._operation.gathered is not None
            self._pass_on(node, {0: seed}, (node._operation.gathered,))

    def keep_as_rows(self, gather: TensorNode, seed: Gradient) -> bool:
        """Hook: whether it has taken over a gather's contribution to its source."""
        return False

    def settle(self, output: Tensor, total: Gradient) -> None:
        """Hook: called with an output's complete gradient, before that is propagated."""

    def leave(self, node: TensorNode) -> None:
        """Hook: called once the pass has finished with a node."""


def _much_gathered(paths: Paths) -> dict[TensorNode, Tensor]:
    """The small gathers from tensors that have many, each with its source."""
    gathers = [node for node in paths if node._operation.gathered is not None]
    if len(gathers) < _MANY_GATHERS:
        return {}
    sources = {node: x for node in gathers if (x := _gathered(node, paths[node])) is not None}
    counts = Counter(sources.values())
    return {node: x for node, x in sources.items() if counts[x] >= _MANY_GATHERS}


def _gathered(node: TensorNode, wrt: Ints) -> Tensor | None:
    """The source of a gather, if the node reads at most a quarter of it and `wrt` is only that."""
    if wrt != (node._operation.gathered,):
        return None
    source = node._operands[wrt[0]]
    return source if 0 < 4 * node._operation.outputs[0].size <= source.size else None

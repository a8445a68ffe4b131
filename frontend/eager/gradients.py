"""Gradients of recorded graphs: `backward` fills `.grad`, and `grad` gives tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad.eager import calls, modes
from symgrad.eager.accumulation import accumulate, add_into
from symgrad.eager.backward_pass import BackwardPass, gradient_paths, is_open
from symgrad.eager.cells import Cell, fitted
from symgrad.eager.nodes import TensorNode, ViewNode, nodes_behind, record, restore
from symgrad.eager.operations import Pullback, Runnable
from symgrad.eager.powers import past_kink
from symgrad.eager.row_gradients import DISCARDED, RowGradient, Rows, accumulate_rows
from symgrad.eager.scattering import scattered
from symgrad.eager.tensor_base import is_tensor, leaf_over, reshaped, zeros_leaf
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.ops.conversion import cast
from symgrad.ir.types import Ints
from symgrad.runtime.storage import Storage

if TYPE_CHECKING:
    from symgrad.eager.tensor import Tensor

_CELL_OF, _VALUE_OF = attrgetter("_cell"), attrgetter("value")


def is_flagged(tensor: Tensor) -> bool:
    return tensor._flag is True


def needs_gradient(tensor: Tensor) -> bool:
    """Whether a tensor depends differentiably on one whose `need_grad` was set."""
    pending, seen = [tensor], set()
    while pending:
        current = pending.pop()
        if is_open(current):
            if current._flag:
                return True
            if (node := current._parent) is not None and node not in seen:
                seen.add(node)
                pending += [node._operands[at] for at in node._operation.differentiable]
    return False


class _Backward(BackwardPass[Storage]):
    """A backward pass that runs each pullback unrecorded, and stores gradients in the cells."""

    def __init__(self, root: Cell, clears: bool) -> None:
        super().__init__()
        self._root, self._clears = root, clears
        self.rows: defaultdict[Cell, RowGradient] = defaultdict(RowGradient)

    def add(self, first: Storage, second: Storage, like: Cell) -> Storage:
        add_into(first, second, like)
        return first

    def cast(self, gradient: Storage, like: Cell, dtype: DType) -> Storage:
        with _at_once(like):
            return _computed(calls.apply(cast, (_leaf(gradient), dtype), {}))

    def scatter(self, source: Tensor, gathers: Sequence[tuple[TensorNode, Storage]]) -> None:
        with _at_once(source._cell):
            total = scattered(source, [(node, _leaf(seed)) for node, seed in gathers])
        self.contribute(source, _computed(total))

    def pull_back(
        self, node: TensorNode, seeds: Mapping[int, Storage], wrt: Ints
    ) -> Mapping[int, Storage]:
        pullback = node._final_pullback(tuple(seeds), wrt)
        results = self._run(node, pullback, seeds.values()) if pullback.gives else []
        return dict(zip(pullback.gives, results))  # noqa: B905  (a keyword doubles its time)

    def keep_as_rows(self, gather: TensorNode, seed: Storage) -> bool:
        source = gather._operands[gather._operation.gathered or 0]
        if source._parent is not None or (pullback := gather._operation.row_pullback) is None:
            return False
        parts = self._run(gather, pullback, [seed])
        self.rows[source._cell] += map(Rows, parts[::2], parts[1::2])
        return True

    def _run(
        self, node: TensorNode, pullback: Pullback[Runnable], seeds: Iterable[Storage]
    ) -> list[Storage]:
        values: list[Any] = [*seeds]
        if pullback.reads:
            restore(read := node._read_by(pullback))
            node._check_unchanged(cells := [*map(_CELL_OF, read)])
            values += map(_VALUE_OF, cells)
        return node._compute(pullback.operation, values)

    def settle(self, output: Tensor, total: Storage) -> None:
        cell = output._cell
        if type(output._parent) is not ViewNode:  # a view's is counted once, by its input
            if (self._clears or cell.recompute) and not self._keeps(cell):
                cell.gradient_was_freed = True
            else:
                accumulate(cell, total)

    def leave(self, node: TensorNode) -> None:
        if type(node) is not ViewNode:
            for cell in node._cells[: node._operation.visible]:
                if (self._clears or cell.recompute) and not self._keeps(cell):
                    cell.free()

    def _keeps(self, cell: Cell) -> bool:
        return cell.persistent or cell.is_fixed or cell is self._root


def _at_once(like: Cell) -> modes.changed:
    settings = {"auto_forward": True, "no_grad": False, "capture": None}
    return modes.changed(**settings, has_device=True, device=like.place)


def _leaf(gradient: Storage) -> Tensor:
    return leaf_over(gradient, as_dtype(gradient.dtype))


def _computed(result: Tensor) -> Storage:
    assert result._cell.value is not None
    return result._cell.value


def backward(root: Tensor, seed: Any, clear_buffer: bool) -> None:
    cell = root._cell
    if not cell.dtype.is_float:
        raise GraphError(f"a tensor of {cell.dtype} has no gradient to start backward() from")
    start = Storage(_seed_array(root, root.grad if seed is None else seed))
    paths = gradient_paths([root], is_flagged)
    if not is_flagged(root) and root._parent not in paths:
        return
    backward_pass = _Backward(cell, clear_buffer)
    backward_pass.contribute(root, start)
    for node in paths:
        if type(node) is not ViewNode:
            for output in node._cells:
                output.gradient = None
    totals = backward_pass.run(paths)
    # Leaves come last, so that a failure on the way leaves theirs as they were.
    for tensor in totals:
        if tensor._parent is not None and type(tensor._parent) is not ViewNode:
            tensor._cell.gradient = None
    for tensor, total in totals.items():
        if tensor._cell.rows is not DISCARDED:  # whose sum stays unknown until it is zeroed
            accumulate(tensor._cell, total)
    for leaf, rows in backward_pass.rows.items():
        accumulate_rows(leaf, rows)


def _seed_array(tensor: Tensor, seed: Any) -> Any:
    cell = tensor._cell
    if type(seed) is int and abs(seed) < 2**15:
        return np.full(cell.shape, seed, cell.dtype.numpy)
    return fitted("grad", seed, tensor._shape, cell.dtype).copy().reshape(cell.shape)


class _Recorded(BackwardPass["Tensor"]):
    """A backward pass that records each pullback on the tape, for higher derivatives."""

    def __init__(self, wanted: Container[Tensor]) -> None:
        super().__init__()
        self._wanted = wanted
        self.settled: dict[Tensor, Tensor] = {}

    def add(self, first: Tensor, second: Tensor, like: Cell) -> Tensor:
        return first + second

    def cast(self, gradient: Tensor, like: Cell, dtype: DType) -> Tensor:
        result: Tensor = calls.apply(cast, (gradient, dtype), {})
        return result

    def scatter(self, source: Tensor, gathers: Sequence[tuple[TensorNode, Tensor]]) -> None:
        with modes.changed(has_device=True, device=gathers[0][0]._place):
            self.contribute(source, scattered(source, gathers))

    def pull_back(
        self, node: TensorNode, seeds: Mapping[int, Tensor], wrt: Ints
    ) -> Mapping[int, Tensor]:
        if 0 in seeds and (found := past_kink(node, seeds[0], self._wanted)):
            self.contribute(*found)
            return {}
        pullback = node._pullback(tuple(seeds), wrt, is_final=False)
        if not pullback.gives:
            return {}
        read = node._read_by(pullback)
        if modes.current().auto_forward is not False:
            node._check_unchanged([tensor._cell for tensor in read])
        operands = [*seeds.values(), *read]
        with modes.changed(has_device=True, device=node._place):
            results = record(pullback.operation, operands, len(operands))
        return dict(zip(pullback.gives, results, strict=True))

    def settle(self, output: Tensor, total: Tensor) -> None:
        if output in self._wanted:
            self.settled[output] = total


def grad(
    ys: Sequence[Tensor], xs: Sequence[Tensor], seeds: Sequence[Any] | None, allow_unused: bool
) -> list[Tensor]:
    if seeds is not None and len(seeds) != len(ys):
        raise GraphError(f"{len(seeds)} gradients were given for {len(ys)} outputs")
    for y in ys:
        if not y._cell.dtype.is_float:
            raise GraphError(f"an output of {y._cell.dtype} has no gradient")
    wanted = set(xs)
    if not allow_unused:
        used = {*ys, *(x for node in nodes_behind(ys, _is_not_cut) for x in node._operands)}
        for position, x in enumerate(xs):
            if x not in used:
                raise GraphError(
                    f"the outputs do not depend on tensor {position}, of type {x._type}, or only"
                    " through one whose need_grad is off; allow_unused=True gives 0"
                )
    backward_pass = _Recorded(wanted)
    for y, seed in zip(ys, seeds or [None] * len(ys), strict=True):
        backward_pass.contribute(y, _seed_tensor(y, 1 if seed is None else seed))
    totals = backward_pass.run(gradient_paths(ys, wanted.__contains__))
    found = backward_pass.settled | totals
    return [
        reshaped(found[x], x._shape) if x in found else zeros_leaf(x._shape, x._cell.dtype)
        for x in xs
    ]


def _is_not_cut(tensor: Tensor) -> bool:
    return tensor._flag is not False


def _seed_tensor(y: Tensor, seed: Any) -> Tensor:
    cell = y._cell
    if not is_tensor(seed):
        return leaf_over(Storage(_seed_array(y, seed)), cell.dtype)
    if seed._shape != y._shape:
        raise InputError(f"a gradient of shape {seed._shape} was given for an output of {y._shape}")
    # The cast also makes a tensor of its own, whose cell has the shape that it is seen in.
    result: Tensor = calls.apply(cast, (reshaped(seed, cell.shape), cell.dtype), {})
    return result

"""Gradients of recorded graphs: `backward` fills `.grad`, and `grad` gives tensors."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad.compiler.dynamic import DynamicRunner, dynamic_runner
from symgrad.eager import calls, modes
from symgrad.eager.backward_pass import BackwardPass, gradient_paths, is_open
from symgrad.eager.cells import Cell, copy_values, fitted
from symgrad.eager.nodes import TensorNode, ViewNode, nodes_behind, record, restore
from symgrad.eager.operations import RecentlyUsed, argument, remembered
from symgrad.eager.powers import past_kink
from symgrad.eager.scattering import scattered
from symgrad.eager.tensor import Tensor, leaf_over, value_storage
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.ops.conversion import cast
from symgrad.ir.step import Step
from symgrad.ir.types import Ints, TensorType
from symgrad.runtime.storage import Storage


def is_flagged(tensor: Tensor) -> bool:
    return tensor._flag is True


def needs_gradient(tensor: Tensor) -> bool:
    """Of one whose flag nobody has set: whether a flagged tensor is behind it."""
    pending, seen = [tensor], set()
    while pending:
        each = pending.pop()
        if is_open(each):
            if each._flag:
                return True
            if (node := each._parent) is not None and node not in seen:
                seen.add(node)
                pending += [node._operands[at] for at in node._operation.differentiable]
    return False


class _Backward(BackwardPass[Storage]):
    """Computes at once, records nothing, and leaves the gradients in the tensors' cells."""

    def __init__(self, root: Cell, clears: bool) -> None:
        super().__init__()
        self._root, self._clears = root, clears

    def add(self, first: Storage, second: Storage, like: Cell) -> Storage:
        _add_into(first, second, like)
        return first

    def cast(self, gradient: Storage, like: Cell, dtype: DType) -> Storage:
        with _at_once(like):
            return value_storage(calls.apply(cast, (_leaf(gradient), dtype), {}))

    def scatter(self, source: Tensor, gathers: Sequence[tuple[TensorNode, Storage]]) -> None:
        with _at_once(source._cell):
            total = scattered(source, [(node, _leaf(seed)) for node, seed in gathers])
        self.contribute(source, value_storage(total))

    def pull_back(
        self, node: TensorNode, seeds: Mapping[int, Storage], wrt: Ints
    ) -> Mapping[int, Storage]:
        pullback = node._pullback(tuple(seeds), wrt, is_final=True)
        if not pullback.gives:
            return {}
        read = node._read_by(pullback)
        restore(read)
        node._check_unchanged([each._cell for each in read])
        values: list[Any] = [*seeds.values(), *[each._cell.value for each in read]]
        return dict(zip(pullback.gives, node._compute(pullback.operation, values), strict=True))

    def settle(self, output: Tensor, total: Storage) -> None:
        cell = output._cell
        if type(output._parent) is not ViewNode:  # a view's is counted once, by its input
            if self._discards(cell):
                cell.gradient_was_freed = True
            else:
                accumulate(cell, total)

    def leave(self, node: TensorNode) -> None:
        if type(node) is not ViewNode:
            for cell in node._cells[: node._operation.visible]:
                if self._discards(cell):
                    cell.free()

    def _discards(self, cell: Cell) -> bool:
        is_kept = cell.persistent or cell.is_fixed or cell is self._root
        return (self._clears or cell.recompute) and not is_kept


def _at_once(like: Cell) -> modes.changed:
    settings = {"auto_forward": True, "no_grad": False, "capture": None}
    return modes.changed(**settings, has_device=True, device=like.place)


def _leaf(gradient: Storage) -> Tensor:
    return leaf_over(gradient, as_dtype(gradient.dtype))


def backward(root: Tensor, seed: Any, clear_buffer: bool) -> None:
    cell = root._cell
    if not cell.dtype.is_float:
        raise GraphError(f"a tensor of {cell.dtype} has no gradient to start backward() from")
    start = Storage(_seed_array(root, root.grad if seed is None else seed))
    paths = gradient_paths([root], is_flagged)
    if not is_flagged(root) and root._parent not in paths:
        return
    sweep = _Backward(cell, clear_buffer)
    sweep.contribute(root, start)
    for node in paths:
        if type(node) is not ViewNode:
            for output in node._cells:
                output.gradient = None
    totals = sweep.run(paths)
    # Leaves come last, so that a failure on the way leaves theirs as they were.
    for tensor in totals:
        if tensor._parent is not None and type(tensor._parent) is not ViewNode:
            tensor._cell.gradient = None
    for tensor, total in totals.items():
        accumulate(tensor._cell, total)


def _seed_array(tensor: Tensor, seed: Any) -> Any:
    cell = tensor._cell
    if type(seed) is int and abs(seed) < 2**15:
        return np.full(cell.shape, seed, cell.dtype.numpy)
    return fitted("grad", seed, tensor._shape, cell.dtype).copy().reshape(cell.shape)


def accumulate(cell: Cell, gradient: Storage) -> None:
    """Takes over `gradient`, or adds it in place so that views of the earlier one stay live."""
    if cell.gradient is None:
        cell.gradient, cell.gradient_was_freed = gradient, False
    else:
        _add_into(cell.gradient, gradient, cell)


_ADDERS: RecentlyUsed[DynamicRunner] = RecentlyUsed(1024)


def _add_into(total: Storage, part: Storage, like: Cell) -> None:
    def compiled() -> DynamicRunner:
        a, b = (argument(TensorType(like.shape, as_dtype(total.dtype))) for _ in range(2))
        return dynamic_runner(Step([b], [a], [a + b], updated=(0,)), modes.target_for(like.place))

    remembered(_ADDERS, (like.shape, total.dtype, like.place), compiled)([part], [total])


def node_backward(
    node: TensorNode, operands: Sequence[Tensor], outputs: Sequence[Cell], accum: Sequence[bool]
) -> None:
    operation = node._operation
    if type(node) is ViewNode and outputs[0] is operands[0]._cell:
        return
    wanted = [at for at in range(len(accum)) if operands[at].need_grad]
    wrt = tuple(at for at in wanted if at in operation.differentiable)
    seeds = {
        index: cell.gradient
        for index, cell in enumerate(outputs[: operation.visible])
        if cell.gradient is not None and cell.dtype.is_float
    }
    found = {}
    if seeds and wrt and (pullback := node._pullback(tuple(seeds), wrt, is_final=True)).gives:
        cells = [*(each._cell for each in operands), *outputs]
        own = zip(pullback.reads, node._read_by(pullback), strict=True)
        restore([each for at, each in own if each._cell is cells[at]])
        restore([operands[at] for at in pullback.reads if at < len(operands)])
        values: list[Any] = [*seeds.values(), *(cells[at].value for at in pullback.reads)]
        if any(value is None for value in values):
            raise GraphError(f"the outputs of {node.name} have no values yet: call forward() first")
        found = dict(zip(pullback.gives, node._compute(pullback.operation, values), strict=True))
    for at in wanted:
        cell = operands[at]._cell
        if not accum[at] and cell.gradient is not None:
            copy_values(cell.gradient, cell.zeros(), cell.place)
    for at, gradient in found.items():
        accumulate(operands[at]._cell, gradient)


class _Recorded(BackwardPass[Tensor]):
    """Each pullback is a node like any other, so the result has a gradient of its own."""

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
            node._check_unchanged([each._cell for each in read])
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
    sweep = _Recorded(wanted)
    for y, seed in zip(ys, seeds or [None] * len(ys), strict=True):
        sweep.contribute(y, _seed_tensor(y, 1 if seed is None else seed))
    totals = sweep.run(gradient_paths(ys, wanted.__contains__))
    found = sweep.settled | totals
    return [
        calls.reshaped(found[x], x._shape) if x in found else Tensor.zeros(x._shape, x._cell.dtype)
        for x in xs
    ]


def _is_not_cut(tensor: Tensor) -> bool:
    return tensor._flag is not False


def _seed_tensor(y: Tensor, seed: Any) -> Tensor:
    cell = y._cell
    if not isinstance(seed, Tensor):
        return leaf_over(Storage(_seed_array(y, seed)), cell.dtype)
    if seed._shape != y._shape:
        raise InputError(f"a gradient of shape {seed._shape} was given for an output of {y._shape}")
    # The cast also makes a tensor of its own, whose cell has the shape that it is seen in.
    result: Tensor = calls.apply(cast, (calls.reshaped(seed, cell.shape), cell.dtype), {})
    return result

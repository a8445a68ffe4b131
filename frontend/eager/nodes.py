"""The autograd tape. A node keeps its inputs alive, and refers weakly to its outputs."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType, MappingProxyType
from typing import TYPE_CHECKING, Any

from symgrad.eager import modes
from symgrad.eager.accumulation import accumulate
from symgrad.eager.cells import Cell, Lease, copy_values, tick
from symgrad.eager.operations import Operation, Pullback, Runnable
from symgrad.eager.tensor_base import is_tensor, tensor_over
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.op import graph_error
from symgrad.ir.origin import Origin
from symgrad.ir.types import Ints
from symgrad.runtime.storage import Storage

if TYPE_CHECKING:
    from symgrad.eager.tensor import Tensor
    from symgrad.eager.weak import WeakCall


class TensorNode:
    """One call of an operator on tensors."""

    __slots__ = (
        "__weakref__",
        "_call",
        "_cells",
        "_given",
        "_handles",
        "_made",
        "_operands",
        "_operation",
        "_place",
        "_premises",
        "_ran",
        "_weak_call",
        "_without_gradient",
    )

    def __init__(self, operation: Operation, operands: Sequence[Tensor], given: int) -> None:
        """Users see the first `given` operands. The rest are the node's own, such as a stream."""
        place = None
        for operand in operands:
            place = place or operand._cell.place
            if operand._follows_numpy:
                operand._add_reader(self)
        self._place = place = modes.chosen_place(place)
        self._without_gradient = modes.current().no_grad
        self._operands = [*map(_cut_off, operands)] if self._without_gradient else operands
        self._operation, self._given = operation, given
        self._cells = [Cell(shape, dtype, place) for shape, dtype in operation.output_types]
        self._handles: list[weakref.ref[Tensor] | None] = [None] * len(self._cells)
        self._made, self._ran = tick(), 0
        self._call = _users_instruction()
        self._premises: Sequence[tuple[Tensor, Array]] = ()
        """Its static inputs: tensors whose elements determined its shapes, each with a snapshot."""
        self._weak_call: WeakCall | None = None

    @property
    def name(self) -> str:
        """The operator's."""
        return str(self._operation.name)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The operator's other arguments."""
        return MappingProxyType(self._operation.attrs)

    @property
    def inputs(self) -> list[Tensor]:
        return list(self._operands[: self._given])

    @property
    def outputs(self) -> list[Tensor]:
        return [*map(self._output, range(self._operation.visible))]

    def __repr__(self) -> str:
        return f"<TensorNode {self.name} at {self._origin.file}:{self._origin.line}>"

    def forward(
        self, inputs: Sequence[Tensor] | None = None, outputs: Sequence[Tensor] | None = None
    ) -> None:
        """Runs this node alone, on its own tensors or on others of the same types."""
        operands, cells = self._bound(inputs, outputs)
        restore(operands)
        self._run(operands, cells)

    def backward(
        self,
        inputs: Sequence[Tensor] | None = None,
        outputs: Sequence[Tensor] | None = None,
        accum: Sequence[bool] | None = None,
    ) -> None:
        """Takes the outputs' gradients, and adds to those of the inputs that need one.

        Where `accum` is false, the input's gradient is overwritten instead.
        """
        operands, cells = self._bound(inputs, outputs)
        accum = [True] * self._given if accum is None else list(accum)
        if len(accum) != self._given:
            raise InputError(f"accum has {len(accum)} flags for {self._given} inputs")
        _node_backward(self, operands, cells, accum)

    def recompute(self) -> None:
        """Computes the outputs again as the last run did: with its draws, and changing no state."""
        restore(self._operands)
        self._replay()

    @property
    def _origin(self) -> Origin:
        code, offset = self._call
        line = next((line for _, stop, line in code.co_lines() if offset < stop), None)
        return Origin(self.name, self.name, code.co_filename, line or code.co_firstlineno)

    def _output(self, index: int) -> Tensor:
        handle = self._handles[index]
        tensor = handle() if handle else None
        if tensor is None:
            flag = False if self._without_gradient else None
            tensor = tensor_over(self._cells[index], self._shape_of(index), flag, self, index)
            self._handles[index] = weakref.ref(tensor)
        return tensor

    def _shape_of(self, index: int) -> Ints:
        return self._cells[index].shape

    def _bound(
        self, inputs: Sequence[Tensor] | None, outputs: Sequence[Tensor] | None
    ) -> tuple[Sequence[Tensor], Sequence[Cell]]:
        operands, cells = self._operands, self._cells
        if inputs is not None:
            inputs = _like("inputs", inputs, self.inputs)
            operands = [*inputs, *operands[self._given :]]
        if outputs is not None:
            outputs = _like("outputs", outputs, self.outputs)
            cells = [*(output._cell for output in outputs), *cells[len(outputs) :]]
        return operands, cells

    def _run(self, operands: Sequence[Tensor], cells: Sequence[Cell]) -> None:
        values: list[Any] = []
        for at, operand in enumerate(operands):
            values.append(operand._cell.value)
            # To check a whole data set for each batch that is taken from it would cost too much.
            if operand._cell.checksum is not None and at != self._operation.gathered:
                operand._cell.notice_writes()
        results = self._compute(self._operation, values)
        for at, cell in enumerate(cells):
            cell.store(results[at])
        if self._operation.mutated:
            for at, following in zip(self._operation.mutated, results[len(cells) :], strict=True):
                copy_values(values[at], following, self._place)
                operands[at]._cell.mark_written()
                operands[at]._cell.notice_writes()
        self._ran = tick()

    def _replay(self) -> None:
        if not self._ran:
            return self._run(self._operands, self._cells)
        visible = self._operation.visible
        cells = [operand._cell for operand in self._operands]
        for at, began_with in zip(self._operation.mutated, self._cells[visible:], strict=True):
            cells[at] = began_with
        self._check_unchanged(cells)
        values: list[Any] = [cell.value for cell in cells]
        results = self._compute(self._operation, values)
        for cell, result in zip(self._cells[:visible], results, strict=False):
            cell.store(result)
        return None

    def _roll_back(self) -> None:
        """Gives the state back the values that the last run began with."""
        began_with = self._cells[self._operation.visible :]
        for at, cell in zip(self._operation.mutated, began_with, strict=True):
            state = self._operands[at]._cell
            if state.value is not None and cell.value is not None:
                copy_values(state.value, cell.value, self._place)

    def _check_unchanged(self, cells: Iterable[Cell]) -> None:
        if (cell := self._first_changed(cells)) is not None:
            problem = (
                f"{self.name} needs a value of shape {cell.shape} that has been written to"
                " since it ran: call backward() before the write, or forward() after it"
            )
            raise graph_error(problem, self._origin)

    def _first_changed(self, cells: Iterable[Cell]) -> Cell | None:
        for cell in cells:
            if cell.checksum is not None:
                cell.notice_writes()
            if cell.written > self._ran > 0:
                return cell
        return None

    def _compute(self, operation: Runnable, values: Sequence[Storage]) -> list[Storage]:
        try:
            return operation.run(values, self._place)
        except (IndexError, ValueError) as problem:
            self._blame(problem)
            raise

    def _pullback(self, seeded: Ints, wrt: Ints, is_final: bool) -> Pullback[Operation]:
        try:
            return self._operation.pullback(seeded, wrt, is_final)
        except GraphError as problem:
            self._blame(problem)
            raise

    def _final_pullback(self, seeded: Ints, wrt: Ints) -> Pullback[Runnable]:
        try:
            return self._operation.final_pullback(seeded, wrt, self._place)
        except GraphError as problem:
            self._blame(problem)
            raise

    def _read_by(self, pullback: Pullback[Runnable]) -> list[Tensor]:
        operands, count = self._operands, len(self._operands)
        return [operands[at] if at < count else self._output(at - count) for at in pullback.reads]

    def _blame(self, problem: Exception) -> None:
        """Makes an error name this call's line, not that of the call that cached the operation."""
        first, this = str(self._operation.origin), str(self._origin)
        problem.args = tuple(
            a.replace(first, this) if isinstance(a, str) else a for a in problem.args
        )


class ViewNode(TensorNode):
    """A change of shape alone. Its output shares the cell of its input, so nothing has to run."""

    __slots__ = ()

    def __init__(self, operation: Operation, operand: Tensor) -> None:
        super().__init__(operation, [operand], 1)
        self._cells = [operand._cell]

    def _shape_of(self, index: int) -> Ints:
        return self._operation.outputs[index].shape

    def _run(self, operands: Sequence[Tensor], cells: Sequence[Cell]) -> None:
        if cells[0] is not operands[0]._cell:
            super()._run(operands, cells)

    def _replay(self) -> None:
        pass


def record(operation: Operation, operands: Sequence[Tensor], given: int) -> list[Tensor]:
    """The outputs of a new node, which has run unless `auto_forward` is off."""
    node = TensorNode(operation, operands, given)
    if modes.current().auto_forward is not False:
        restore(operands)
        node._run(operands, node._cells)
    outputs = node.outputs
    if node._without_gradient:
        for output in outputs:
            output._lease = Lease(output._cell)
    return outputs


def rest_on(result: Any, static: Iterable[Any]) -> None:
    """Records the `static` tensors, whose elements were compiled into the node of `result`."""
    if is_tensor(result) and result._parent is not None:
        result._parent._premises = [(x, x._read().copy()) for x in static if is_tensor(x)]


def _node_backward(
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
    if seeds and wrt and (pullback := node._final_pullback(tuple(seeds), wrt)).gives:
        cells = [*(operand._cell for operand in operands), *outputs]
        own = zip(pullback.reads, node._read_by(pullback), strict=True)
        restore([tensor for at, tensor in own if tensor._cell is cells[at]])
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


def _cut_off(tensor: Tensor) -> Tensor:
    """A detached alias of an input, for a node under `no_grad`: no gradient path, and no lease."""
    if tensor.need_grad:
        return tensor_over(tensor._cell, tensor._shape, False)
    if tensor._lease is None:
        return tensor
    return tensor_over(tensor._cell, tensor._shape, False, tensor._parent, tensor._index)


def _users_instruction() -> tuple[CodeType, int]:
    """Its line is looked up only if it is needed, since that takes a scan of the function."""
    frame = sys._getframe(3)
    while frame.f_globals.get("__name__", "")[:8] == "symgrad." and (caller := frame.f_back):
        frame = caller
    return frame.f_code, frame.f_lasti


def _like(what: str, given: Sequence[Tensor], own: Sequence[Tensor]) -> list[Tensor]:
    def types(tensors: Sequence[Tensor]) -> list[str]:
        stored = (f" as a view of {t._cell.shape}" * (t._cell.shape != t.shape) for t in tensors)
        return [f"{t._type}{view}" for t, view in zip(tensors, stored, strict=True)]

    if not isinstance(given, Sequence) or not all(
        tensor is None or is_tensor(tensor) for tensor in given
    ):
        raise TypeError(f"a node's {what} are a list of tensors")
    present = [tensor for tensor in given if tensor is not None]
    if types(present) != types(own):
        raise InputError(f"the {what} must be {types(own)}, not {types(present)}")
    return present


def nodes_behind(
    tensors: Iterable[Tensor], follows: Callable[[Tensor], bool] = lambda tensor: True
) -> list[TensorNode]:
    """The nodes that `tensors` depend on, in topological order, through those `follows` accepts."""
    order: list[TensorNode] = []
    seen: set[TensorNode] = set()
    path: list[TensorNode] = []
    pending = [iter(tensors)]
    while pending:
        for tensor in pending[-1]:
            node = tensor._parent
            if node is not None and node not in seen and follows(tensor):
                seen.add(node)
                path.append(node)
                pending.append(iter(node._operands))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def restore(tensors: Sequence[Tensor]) -> None:
    """Recomputes the tensors that have no value, and any of their ancestors that lack one too."""
    for tensor in tensors:
        if tensor._cell.value is None:
            break
    else:
        return
    for node in nodes_behind(tensors, lambda tensor: tensor._cell.value is None):
        require_values(node._operands)
        node._replay()
    require_values(tensors)


def require_values(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if tensor._cell.value is None:
            raise GraphError(
                f"a tensor of type {tensor._type} has no value yet: call forward() first"
            )

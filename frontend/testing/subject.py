"""A function of tensors under test, made repeatable: each call sees the same draws and state."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad.eager import gradients
from symgrad.eager.cells import Cell, tick
from symgrad.eager.modes import changed
from symgrad.eager.nodes import TensorNode, nodes_behind
from symgrad.eager.recomputation import run_nodes
from symgrad.eager.tensor import Tensor, value_storage
from symgrad.ir.dtypes import Array, DType, as_dtype, kind_of
from symgrad.runtime.storage import Storage

_SPACING = {DType.float16: 2**-10, DType.bfloat16: 2**-7, DType.float32: 2**-23}


class FunctionUnderTest:
    """The function under test. Values are keyed by position: the inputs, then the parameters."""

    def __init__(
        self,
        func: Callable[..., Any],
        inputs: Sequence[Array | None],
        params: Sequence[Tensor],
        dtype: DType | None,
    ) -> None:
        self._func, self._dtype = func, dtype
        self.input_count, self.count = len(inputs), len(inputs) + len(params)
        self._params = dict(enumerate(params, len(inputs)))
        self._cells = {at: parameter._cell for at, parameter in self._params.items()}
        self.start = {at: x for at, x in enumerate(inputs) if x is not None}
        self.start |= {at: np.array(parameter) for at, parameter in self._params.items()}
        self._generator = np.random.get_state()
        self._recorded: list[TensorNode] = []
        """The nodes that `func` closes over, rather than makes."""

    def describe(self, position: int) -> str:
        if position < self.input_count:
            return f"input {position}"
        name = getattr(self._params[position], "name", position - self.input_count)
        return f"parameter {name!r}"

    def for_differences(self, values: Mapping[int, Array]) -> dict[int, Array]:
        if self._dtype is None:
            return dict(values)
        dtypes = {"f": self._dtype.real.numpy, "c": self._dtype.complex.numpy}
        return {at: np.asarray(x, dtypes.get(kind_of(x))) for at, x in values.items()}

    def numerical_precision(self) -> float:
        floats = (x for x in self.for_differences(self.start).values() if kind_of(x) in "fc")
        return max(_SPACING.get(as_dtype(x.dtype).real, 2**-52) for x in floats)

    def outputs(self, values: Mapping[int, Array]) -> list[Array]:
        with changed(auto_forward=True, no_grad=False):
            return [np.array(y) for y in self._call(values)[1]]

    def gradients(
        self, values: Mapping[int, Array], cotangents: Sequence[Array | None], wanted: Sequence[int]
    ) -> dict[int, Array]:
        with changed(auto_forward=True, no_grad=False):
            leaves, outputs = self._call(values)
            ys = [
                y for y, cotangent in zip(outputs, cotangents, strict=True) if cotangent is not None
            ]
            seeds = [cotangent for cotangent in cotangents if cotangent is not None]
            found = gradients.grad(ys, [leaves[at] for at in wanted], seeds, allow_unused=True)
        return dict(zip(wanted, map(np.array, found), strict=True))

    def restore(self) -> None:
        """Puts back the parameters, and what a recorded graph had computed from them."""
        self._set_parameters(self.start)
        run_nodes(self._recorded)
        _roll_back(self._recorded)

    def _call(self, values: Mapping[int, Array]) -> tuple[dict[int, Tensor], list[Tensor]]:
        self._set_parameters(values)
        inputs = {
            at: Tensor(x, need_grad=kind_of(x) in "fc")
            for at, x in values.items()
            if at < self.input_count
        }
        began, outer = tick(), np.random.get_state()
        np.random.set_state(self._generator)
        try:
            returned = self._func(*map(inputs.get, range(self.input_count)))
        finally:
            np.random.set_state(outer)
        outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
        if not outputs or not all(isinstance(output, Tensor) for output in outputs):
            raise TypeError(f"func must return a tensor or a tuple of them, not {returned!r:.60}")
        nodes = nodes_behind(outputs)
        _roll_back([node for node in nodes if node._ran > began])
        if recorded := [node for node in nodes if node._made < began]:
            if any(self._params[at]._cell is not cell for at, cell in self._cells.items()):
                raise ValueError("a graph that is recorded already has its dtypes: leave out dtype")
            self._recorded = recorded
            run_nodes(nodes)
            _roll_back(nodes)
        return inputs | self._params, outputs

    def _set_parameters(self, values: Mapping[int, Array]) -> None:
        """Sets the parameters' values. One that changes dtype gets a temporary cell."""
        for at, tensor in self._params.items():
            cell, dtype = self._cells[at], as_dtype(values[at].dtype)
            array = values[at].reshape(cell.shape)
            if dtype is cell.dtype:
                tensor._cell = cell
                value_storage(tensor).host(writing=True)[...] = array
            else:
                tensor._cell = Cell(cell.shape, dtype, cell.place, Storage(array.copy()))


def _roll_back(nodes: Sequence[TensorNode]) -> None:
    for node in sorted(nodes, key=lambda tensor: -tensor._ran):
        node._roll_back()

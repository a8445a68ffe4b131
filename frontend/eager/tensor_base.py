"""A tensor's fields, and the functions that create and find tensors.

The rest of this package is built on these, and `Tensor` adds the public methods on top of it all.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeGuard

from symgrad._expressions.lengths import Length
from symgrad.eager import modes
from symgrad.eager.cells import Cell, Lease, zeros
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import InputError
from symgrad.ir.types import Ints, TensorType
from symgrad.runtime.storage import Storage
from symgrad.symbol import StandIn, Symbol

if TYPE_CHECKING:
    from symgrad.eager.nodes import TensorNode
    from symgrad.eager.tensor import Tensor


class TensorBase(StandIn):
    """The fields of a `Tensor`. Every instance is one, so this serves for `isinstance` tests."""

    __slots__ = (
        "__weakref__",
        "_cell",
        "_flag",
        "_follows_numpy",
        "_index",
        "_lease",
        "_parent",
        "_readers",
        "_shape",
    )
    __hash__ = object.__hash__

    _public_class: ClassVar[type[Tensor]]
    """The class of new tensors. `tensor.py` sets it."""
    _flag: bool | None
    """`need_grad`, or `None` if that follows from the inputs."""

    def _start(
        self,
        cell: Cell,
        shape: Ints,
        flag: bool | None,
        parent: TensorNode | None,
        index: int,
    ) -> None:
        self._cell, self._shape, self._flag = cell, shape, flag
        self._parent, self._index = parent, index
        self._lease: Lease | None = None
        self._follows_numpy = False
        self._readers: list[weakref.ref[TensorNode]] | None = None

    def _add_reader(self, node: TensorNode) -> None:
        """Notes a node that an assignment to this tensor's items must leave as it is."""
        readers = self._readers or []
        if len(readers) >= 64 and len(readers).bit_count() == 1:  # a training loop leaves dead ones
            readers = [reader for reader in readers if reader() is not None]
        readers.append(weakref.ref(node))
        self._readers = readers

    @property
    def _type(self) -> TensorType:
        return TensorType(self._shape, self._cell.dtype)

    @property
    def shape(self) -> Ints:
        """The length of each axis."""
        return self._shape


def is_tensor(candidate: object) -> TypeGuard[Tensor]:
    return isinstance(candidate, TensorBase)


def tensor_over(
    cell: Cell,
    shape: Ints,
    flag: bool | None,
    parent: TensorNode | None = None,
    index: int = 0,
) -> Tensor:
    tensor = object.__new__(TensorBase._public_class)
    tensor._start(cell, shape, flag, parent, index)
    return tensor


def leaf_over(value: Storage, dtype: DType, need_grad: bool = False) -> Tensor:
    cell = Cell(value.shape, dtype, modes.chosen_place(), value)
    return tensor_over(cell, value.shape, need_grad and checked_flag(need_grad, dtype))


def zeros_leaf(shape: Ints, dtype: DType) -> Tensor:
    return leaf_over(Storage(zeros(shape, dtype)), dtype)


def reshaped(tensor: Tensor, shape: Ints) -> Tensor:
    """As `Tensor.reshape`, but a 0 in `shape` is a length, not a copy of the input's."""
    if tensor._shape == shape:
        return tensor
    return tensor.reshape(shape) if tensor.size else zeros_leaf(shape, tensor._cell.dtype)


def checked_flag(need_grad: Any, dtype: DType) -> bool:
    if need_grad and not dtype.is_float:
        raise InputError(
            f"only floats have gradients, and this tensor is {dtype}: write 1.0 for 1, or give the"
            " array a float dtype"
        )
    return bool(need_grad)


def tensors_in(pytree: Any) -> Iterator[Tensor]:
    if is_tensor(pytree):
        yield pytree
    elif isinstance(pytree, tuple | list | Mapping):
        for child in pytree.values() if isinstance(pytree, Mapping) else pytree:
            yield from tensors_in(child)


def holds_tensors(arguments: Iterable[Any], default: bool = False) -> bool:
    """False if `arguments` contain a symbol, else true if they contain a tensor, else `default`.

    Tuples, lists and dicts are searched recursively. A symbol's open length counts as a symbol.
    """
    found, pending = default, list(arguments)
    for item in pending:
        if isinstance(item, TensorBase):
            found = True
        elif isinstance(item, (Symbol, Length)):
            return False
        elif isinstance(item, (tuple, list, dict)):
            pending += item.values() if isinstance(item, dict) else item
    return found

"""Tensors: what users compute with, line by line."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from symgrad._expressions.methods import DTypeName, name_of, namespace
from symgrad._expressions.scipy_operands import stand_in_for_scipy
from symgrad._functions.arguments import as_array, own_dtype
from symgrad._suggestions import explain_keywords, explain_members, explain_method
from symgrad.eager import calls, gradients, interop, lifting, modes, nodes, recomputation
from symgrad.eager.cells import Cell, copy_values, fitted, zeros
from symgrad.eager.row_gradients import DISCARDED
from symgrad.eager.tensor_base import TensorBase, checked_flag, leaf_over, tensor_over
from symgrad.ir.dtypes import Array, as_dtype, widened_array
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import Value
from symgrad.ir.op import find_operator
from symgrad.ir.types import as_shape, is_static
from symgrad.runtime import dlpack, recycling
from symgrad.runtime.cuda.device import DeviceArray, view_of
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol

if TYPE_CHECKING:
    from symgrad.eager._typed_results import TypedResults as _Base
else:
    _Base = TensorBase

_FLAGS = ("need_grad", "persistent", "recompute")


@explain_members("Tensor")
class Tensor(_Base):
    """An array that remembers how it was computed. Every operator in `sym` takes and gives them.

    Args:
        array: The values, as an array, nested lists or a number. They are copied, and keep the
            dtype that NumPy gives them.
        need_grad: Whether `backward` finds a gradient for it, like PyTorch's `requires_grad`.

    Example:
        >>> w = sg.Tensor([1.0, 2.0], need_grad=True)
        >>> (w * w).sum().backward()
        >>> w.grad
        array([2., 4.])
    """

    __slots__ = ()
    __array_priority__ = 100  # makes `array * tensor` and `array *= tensor` defer to us

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if kwargs and cls is Tensor and not kwargs.keys() <= {"array", "need_grad"}:
            explain_keywords(cls, "sg.Tensor", kwargs)
        if cls is Tensor and (trace := modes.recorder()):
            return cast(Self, trace.new_tensor(*args, **kwargs))
        return super().__new__(cls)

    def __init__(self, array: Any, need_grad: bool = False) -> None:
        given = as_array("array", array)
        dtype = own_dtype("array", given)
        copy = recycling.empty(given.shape, dtype)
        copy[...] = given
        value = Storage(copy)
        cell = Cell(given.shape, dtype, modes.chosen_place(), value)
        self._start(cell, cell.shape, checked_flag(need_grad, dtype), None, 0)

    @staticmethod
    def zeros(shape: Any, dtype: Any = "float32", need_grad: bool = False) -> Tensor:
        """A leaf of zeros to fill later, with this `shape`, `dtype` and `need_grad`.

        Example:
            >>> sg.Tensor.zeros((2,), need_grad=True)
            Tensor([0., 0.], float32, need_grad)
        """
        try:
            lengths: Any = as_shape(shape)
            dtype = as_dtype(dtype)
        except ValueError as problem:
            raise InputError(str(problem)) from None
        if not is_static(lengths):
            raise InputError(f"a tensor's shape is whole numbers, not {shape!r}")
        if modes.recorder():
            return Tensor(zeros(lengths, dtype), need_grad)
        return leaf_over(Storage(zeros(lengths, dtype)), dtype, bool(need_grad))

    @staticmethod
    def from_dlpack(source: Any, need_grad: bool = False) -> Tensor:
        """A leaf with the values of `source`, another library's array, and with this `need_grad`.

        It shares their memory, on the host or on a GPU, if that is dense and writable.
        """
        if not hasattr(source, "__dlpack__"):
            raise TypeError(f"{type(source).__name__} has no __dlpack__: use Tensor(array)")
        if (leaf := interop.gpu_leaf(source, bool(need_grad))) is not None:
            return leaf
        array = dlpack.imported(source)
        dtype = own_dtype("source", array)
        leaf = leaf_over(Storage(np.require(array, None, ["C", "A", "W"])), dtype, bool(need_grad))
        leaf._cell.share_for_good()
        return leaf

    @property
    def dtype(self) -> DTypeName:
        """The name of the dtype, such as `"float32"`, which also equals NumPy's dtype."""
        return name_of(self._cell.dtype)

    @property
    def device(self) -> str:
        """The name of the device that it is on, such as `"cpu"`."""
        return "cpu" if self._cell.place is None else self._cell.place.name

    @property
    def parent(self) -> nodes.TensorNode | None:
        """The node that computes this, or `None` for a leaf."""
        return self._parent

    @property
    def need_grad(self) -> bool:
        """Until it is set, a result needs a gradient if any of its inputs does."""
        return gradients.needs_gradient(self) if self._flag is None else self._flag

    @need_grad.setter
    def need_grad(self, flag: bool) -> None:
        self._flag = checked_flag(flag, self._cell.dtype)

    @property
    def persistent(self) -> bool:
        """Whether the data and the gradient are kept when buffers are cleared."""
        return self._cell.persistent

    @persistent.setter
    def persistent(self, flag: bool) -> None:
        self._cell.persistent = bool(flag)

    @property
    def recompute(self) -> bool:
        """Whether `forward` frees the data after its last use, for `backward` to compute again."""
        return self._cell.recompute

    @recompute.setter
    def recompute(self, flag: bool) -> None:
        self._cell.recompute = bool(flag)

    def apply(self, **flags: bool) -> Self:
        """Sets `flags`, of `need_grad`, `persistent` and `recompute`, and returns this tensor."""
        if unknown := flags.keys() - set(_FLAGS):
            raise TypeError(f"there is no flag {min(unknown)!r}; the flags are {', '.join(_FLAGS)}")
        for name, flag in flags.items():
            setattr(self, name, flag)
        return self

    def _read(self) -> Array:
        if trace := modes.recorder():
            trace.read(self)
        return self._elements()

    def _elements(self) -> Array:
        return value_storage(self).host().reshape(self._shape)

    @property
    def data(self) -> Array:
        """A writable NumPy view of the values. Assigning to it casts and broadcasts.

        Example:
            >>> x = sg.Tensor([1.0, 2.0])
            >>> x.data[0] = 5
            >>> x
            Tensor([5., 2.], float64)
        """
        if trace := modes.recorder():
            return cast(Array, trace.data(self))
        value_storage(self)
        return self._cell.lend().reshape(self._shape)

    @data.setter
    def data(self, values: Any) -> None:
        if trace := modes.recorder():
            trace.set_data(self, values)
        else:
            array = fitted("data", values, self._shape, self._cell.dtype)
            self._destination().host(writing=True).reshape(self._shape)[...] = array

    def _destination(self) -> Storage:
        cell = self._cell
        cell.value = cell.value or cell.zeros()
        cell.mark_written()
        return cell.value

    @property
    def grad(self) -> Array:
        """A writable view of the gradient, which starts at zero."""
        if trace := modes.recorder():
            return cast(Array, trace.grad(self))
        cell = self._cell
        cell.gradient = cell.gradient or cell.zeros()
        return cell.gradient.host(writing=True).reshape(self._shape)

    @grad.setter
    def grad(self, values: Any) -> None:
        if trace := modes.recorder():
            trace.set_grad(self, values)
        elif values is None:
            self._cell.gradient = None
        else:
            array = fitted("grad", values, self._shape, self._cell.dtype)
            self._cell.rows = None
            self.grad[...] = array

    def zero_grad(self) -> None:
        """Drops the gradient, which then reads as zeros. Earlier views of it are left behind."""
        if trace := modes.recorder():
            trace.set_grad(self, None)
        else:
            self._cell.gradient = None

    def copy_from(self, source: Tensor) -> None:
        """Takes the values of `source`, a tensor of the same shape and dtype on any device."""
        if trace := modes.recorder():
            trace.set_data(self, source)
            return
        if not isinstance(source, Tensor):
            raise TypeError(f"expected a tensor, not {type(source).__name__}: assign to .data")
        if source._type != self._type:
            raise InputError(f"cannot copy {source._type} into {self._type}")
        values = value_storage(source)
        copy_values(self._destination(), values, self._cell.place)

    def to(self, device: str) -> Self:
        """Moves this very tensor to `device`, with its gradient, and returns it."""
        cell, place = self._cell, modes.place_called(device)
        gradient = None if cell.rows is DISCARDED else cell.gradient
        for storage in filter(None, (cell.value, gradient)):
            storage.host() if place is None else storage.on(place)
        cell.place = place
        return self

    def clear(self) -> None:
        """Frees the data of a result that is not persistent. Reading it computes it again."""
        if recomputation.is_result(self):
            self._cell.free()

    @property
    def clear_called(self) -> bool:
        """Whether the data has been freed, and not computed since."""
        return self._cell.value is None and self._cell.was_freed

    @property
    def grad_clear_called(self) -> bool:
        """Whether `backward` freed the gradient, which then reads as zeros."""
        return not self._cell.has_gradient and self._cell.gradient_was_freed

    def forward(self, clear_buffer: bool = False, clear_no_need_grad: bool = False) -> None:
        """Runs every node that this depends on, from the data that the leaves hold now.

        `clear_buffer` frees each intermediate after its last use, and `clear_no_need_grad` those
        that `backward` will not read.
        """
        recomputation.forward(self, clear_buffer, clear_no_need_grad)

    @explain_method
    def backward(self, grad: Any = 1, clear_buffer: bool = False) -> None:
        """Adds to the gradient of each leaf that needs one, and sets those of the intermediates.

        Args:
            grad: The gradient of this tensor itself, or `None` for the one that it holds.
            clear_buffer: Whether to free the intermediates' data and gradients on the way.

        Example:
            >>> x = sg.Tensor(3.0, need_grad=True)
            >>> (x * x).backward()
            >>> float(x.grad)
            6.0
        """
        if trace := modes.recorder():
            trace.backward(self, grad)
        else:
            gradients.backward(self, grad, clear_buffer)

    def visit(self, f: Callable[[nodes.TensorNode], object]) -> None:
        """Calls `f` once on each node that this depends on, producers first."""
        for node in nodes.nodes_behind([self]):
            f(node)

    def unlinked(self, need_grad: bool | None = None) -> Tensor:
        """A leaf that shares this tensor's data and gradient, but not its history.

        Its `need_grad` is by default this tensor's. With `False` it is like PyTorch's `detach`.
        """
        if trace := modes.recorder():
            return cast(Tensor, trace.unlinked(self, need_grad))
        if modes.current().capture is lifting.lifted:  # a leaf would not follow the weights
            return self._call("block_grad", self)
        if self.clear_called:
            nodes.restore([self])
        self._cell.is_fixed = True
        flag = self.need_grad if need_grad is None else checked_flag(need_grad, self._cell.dtype)
        return tensor_over(self._cell, self._shape, flag)

    def reshape(self, *shape: Any, unlink: bool = False) -> Tensor:
        """A view of the data and of the gradient, in a `shape` given whole or length by length.

        With `unlink` it is a leaf.

        Example:
            >>> sg.Tensor([1, 2, 3, 4]).reshape(2, -1)
            Tensor([[1, 2],
                    [3, 4]], int64)
        """
        view = namespace().reshape if self._follows_numpy else calls.view
        result: Tensor = view(self, shape[0] if len(shape) == 1 else shape)
        if not unlink:
            return result
        if not isinstance(result, Tensor):
            return self._call("block_grad", result)
        return result.unlinked(self.need_grad)

    def _call(self, operator: str, *operands: Any) -> Tensor:
        result: Tensor = calls.apply(find_operator(operator), operands, {})
        return result

    def _compare(self, operator: str, other: Any) -> Any:
        """Defers to a symbol's comparison, which also supports searching a list."""
        return NotImplemented if isinstance(other, Symbol) else super()._compare(operator, other)

    def _number(self) -> Any:
        if self.size != 1:
            raise TypeError(
                f"a tensor of shape {self._shape} is not one number: reduce it first, as with"
                " sym.mean"
            )
        return widened_array(self._read()).item()

    def item(self) -> Any:
        """The one element, as a Python number."""
        interop.note_conversion(self)
        return self._number()

    def tolist(self) -> Any:
        """The elements, as nested lists of Python numbers."""
        interop.note_conversion(self)
        return widened_array(self._read()).tolist()

    def __complex__(self) -> complex:
        return complex(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self._number())

    def __index__(self) -> int:
        return operator.index(self._read())

    def __bool__(self) -> bool:
        if self.size != 1:
            raise InputError(f"a tensor of shape {self._shape} has no one truth: use any or all")
        return bool(self._number())

    def __format__(self, spec: str) -> str:
        return format(self._number(), spec) if spec and self.size == 1 else format(str(self), spec)

    if not TYPE_CHECKING:  # see `Expression.__buffer__`

        def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
            """The data itself on the CPU, and a read-only view of it for another device."""
            if (stand_in := stand_in_for_scipy(lambda: self.need_grad)) is not None:
                return stand_in
            interop.note_conversion(self)
            is_lent = self._cell.place is None and not modes.recorder()
            array = self.data if is_lent else self._elements()
            array.flags.writeable = is_lent
            return np.array(array, dtype, copy=copy)

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
        """Intercepts ufuncs' results. `__array_ufunc__` would capture `array += t` too."""
        return interop.ufunc_result(self, array[()] if return_scalar else array, context)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return interop.function_result(function, args, kwargs)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        options: dict[str, Any] = {
            "stream": stream,
            "max_version": max_version,
            "dl_device": dl_device,
            "copy": copy,
        }
        if (array := self._shared_on_gpu()) is not None:
            return array.__dlpack__(**options)
        return dlpack.exported(self._read() if modes.recorder() else self.data, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        place = None if modes.recorder() else self._cell.place
        return dlpack.HOST if place is None else place.dlpack_device

    @property
    def __cuda_array_interface__(self) -> Any:
        """Lets other CUDA libraries use a GPU tensor's memory. None says when it is done."""
        if (place := self._cell.place) is None:
            raise AttributeError("a tensor on the CPU has no __cuda_array_interface__")
        storage = value_storage(self)
        interface = storage.on(place).__cuda_array_interface__
        storage.share(place, for_good=True)
        return {**interface, "shape": self._shape}

    def _shared_on_gpu(self) -> DeviceArray | None:
        if self._cell.place is None or modes.recorder():
            return None
        return view_of(value_storage(self).share(self._cell.place), shape=self._shape)

    def __repr__(self) -> str:
        if self._cell.value is None:
            return f"<Tensor {self._type}, {'freed' if self.clear_called else 'not yet computed'}>"
        details = [np.array2string(self._elements(), separator=", ", prefix="Tensor("), self.dtype]
        details += [self.device] * (self._cell.place is not None) + ["need_grad"] * self.need_grad
        return f"Tensor({', '.join(details)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a leaf."""
        state = {"_follows_numpy": self._follows_numpy}
        return Tensor, (self._read(), self.need_grad), (None, state)

    def _as_value(self) -> Value:
        return (modes.current().capture or lifting.lifted)(self)


TensorBase._public_class = Tensor


def value_storage(tensor: Tensor) -> Storage:
    """The storage of a tensor's value, recomputed if it was freed. A leaf's never changes."""
    cell = tensor._cell
    if cell.value is None:
        if cell.was_freed:
            nodes.restore([tensor])
        if cell.value is None:
            raise GraphError(f"this {tensor._type} has no value yet: call forward() first")
    return cell.value


def target_of(tensor: Tensor) -> str:
    """The target that would compute on this tensor now."""
    return modes.target_for(modes.chosen_place(tensor._cell.place))


def mark_written(tensors: Iterable[Tensor]) -> None:
    """Makes it an error to differentiate what was computed from their earlier values."""
    for tensor in tensors:
        tensor._cell.mark_written()

"""Replaces a call's arrays by symbols, and emits the guards that recognise a call like it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from symgrad._expressions import pytrees
from symgrad._expressions.numbers import as_number
from symgrad._functions.arguments import as_array, own_dtype
from symgrad._jit.gradients import Gradient
from symgrad._jit.guards import ATOMS, Guards, same
from symgrad._jit.options import Axes, Options
from symgrad._jit.recording import Recording
from symgrad.eager import calls
from symgrad.eager.tensor import Tensor
from symgrad.eager.weights import Weight
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import copy
from symgrad.ir.types import Dim, Ints, TensorType
from symgrad.runtime.cuda.device import DeviceArray
from symgrad.runtime.cuda.foreign import dlpack_gpu
from symgrad.symbol import Symbol

_NUMBERS = {int: DType.int64, float: DType.float64}


class Input(NamedTuple):
    source: str
    """The expression for it among the guards."""
    variable: Value
    tensor: Tensor | None = None


class Arguments:
    """One call's arguments, as the traced function sees them."""

    def __init__(self, recording: Recording, guards: Guards, options: Options) -> None:
        self._recording, self._guards, self._options = recording, guards, options
        self._inputs: list[Input | tuple[str, Tensor]] = []
        """With the source of each tensor that the function is given as it is."""
        self.has_arrays = self.has_tensors = False
        self.by_position: list[Any] = []
        """The stand-ins that hold inputs, in the order of the function's parameters."""

    def stand_ins(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], skipped: int
    ) -> tuple[list[Any], dict[str, Any]]:
        """The function has `skipped` parameters before these, as a method has `self`."""
        guards, options = self._guards, self._options
        keywords = f"[*kwargs] == {[*kwargs]!r}" if kwargs else "not kwargs"
        guards.require(f"len(args) == {len(args)} and {keywords}", "it is given other arguments")
        given = {at: options.parameter_at(at + skipped) for at in range(len(args))}
        named = sorted(kwargs, key=lambda name: options.position_of(name) or 0)
        found: dict[int | str, Any] = {}
        names: list[tuple[int | str, str]] = [*given.items(), *zip(named, named, strict=True)]
        for key, name in names:
            position = key + skipped if isinstance(key, int) else options.position_of(key)
            value = args[key] if isinstance(key, int) else kwargs[key]
            source = guards.local(f"args[{key}]" if isinstance(key, int) else f"kwargs[{key!r}]")
            axes, count = options.axes_of(name, position), len(self._inputs)
            found[key] = self._tree(value, source, name, axes, options.is_static(name, position))
            if len(self._inputs) > count:
                self.by_position.append(found[key])
        return [found[at] for at in given], {name: found[name] for name in kwargs}

    def settled_inputs(self) -> list[Input]:
        """After the trace. A tensor that was written, or also captured, must come again."""
        recording, guards, inputs = self._recording, self._guards, []
        sources: dict[Tensor, str] = {}
        for given in self._inputs:
            if isinstance(given, Input):
                inputs.append(given)
                continue
            source, tensor = given
            stored, reason = recording.stored_for(tensor), "it is given another tensor to write"
            if stored.is_written or recording.watcher.is_known(tensor):
                guards.require(f"{source} is {guards.constant(tensor)}", reason)
            elif (first := sources.setdefault(tensor, source)) != source:
                guards.require(f"{source} is {first}", "a leaf is no longer passed twice")
            else:
                inputs.append(Input(source, stored.variable, tensor))
        return inputs

    def with_new_flags(self) -> list[str]:
        """Describes each tensor among the arguments whose `need_grad` the function has changed."""
        names = [
            x.variable.node.name
            for x in self._inputs
            if isinstance(x, Input) and x.tensor is not None
            if x.variable in self._recording.flagged and not x.tensor.need_grad
        ]
        labels, passed = self._recording.watcher.labels, self._recording.passed
        names += [labels[id(tensor)] for tensor in passed if not tensor.need_grad]
        return [f"the need_grad of its argument {name}" for name in names]

    def _tree(self, value: Any, source: str, name: str, axes: Axes, is_static: bool) -> Any:
        guards, kind = self._guards, type(value)
        reason = f"the structure or the type of {name!r} has changed"
        guards.require(f"type({source}) is {guards.constant(kind)}", reason)
        if value is None:
            return None
        node = pytrees.one_level(dict(value) if kind is MappingProxyType else value)
        if node is None:
            return self._leaf(value, source, name, axes, is_static)
        if kind in (dict, MappingProxyType):
            guards.require(f"[*{source}] == {guards.constant([*value])}", reason)
            sources = [f"{source}[{guards.constant(key)}]" for key in node.entries]
        elif isinstance(value, tuple | list) and kind.__iter__ in (tuple.__iter__, list.__iter__):
            guards.require(f"len({source}) == {len(value)}", reason)
            sources = [f"{source}[{at}]" for at in range(len(value))]
        else:
            level = guards.local(f"{guards.constant(pytrees.one_level)}({source})")
            shape = guards.constant((len(node.children), node.metadata))
            guards.require(f"(len({level}.children), {level}.metadata) == {shape}", reason)
            self._recording.watcher.watch(node.metadata, name)
            sources = [f"{level}.children[{at}]" for at in range(len(node.children))]
        children = [
            self._tree(child, guards.local(at), f"{name}/{key}", _within(axes, key), is_static)
            for child, at, key in zip(node.children, sources, node.entries, strict=True)
        ]
        rebuilt = node.unflatten_func(node.metadata, children)
        return {key: rebuilt[key] for key in value} if type(rebuilt) is dict else rebuilt

    def _leaf(self, value: Any, source: str, name: str, axes: Axes, is_static: bool) -> Any:
        guards = self._guards
        if isinstance(value, Tensor) and not (is_static or isinstance(value, Weight)):
            return self._tensor(value, source, name, axes)
        if type(value) is complex and not is_static:
            return self._array(value, source, name, axes)
        if type(value) in _NUMBERS and not is_static:
            dtype = _NUMBERS[type(value)]
            if type(value) is int and not dtype.limits[0] <= value <= dtype.limits[1]:
                raise InputError(f"{name!r} is beyond int64: make it a float, or static")
            converted = f"{guards.constant(np.array)}({source}, {guards.constant(dtype.numpy)})"
            return as_number(self._input(converted, name, TensorType((), dtype)))
        if is_static or isinstance(value, Weight) or not _is_array(value):
            self.has_tensors |= isinstance(value, Tensor)
            equal = f"{guards.constant(_is_equal)}({source}, {guards.constant(value)})"
            condition = f"{source} is {guards.constant(value)} or {equal}"
            guards.require(condition, f"the static argument {name!r} has changed")
            self._recording.watcher.watch(value, name)
            return value
        return self._array(value, source, name, axes)

    def _array(self, value: Any, source: str, name: str, axes: Axes) -> Symbol:
        guards, self.has_arrays = self._guards, True
        if (
            isinstance(value, DeviceArray)
            or hasattr(value, "__cuda_array_interface__")
            or dlpack_gpu(value)
        ):
            dtype = as_dtype(str(value.dtype).removeprefix("torch."))
        else:
            if type(value) is not np.ndarray:
                source = guards.local(f"{guards.constant(as_array)}({name!r}, {source})")
                value = as_array(name, value)
            dtype = own_dtype(name, as_array(name, value))
        expected = guards.constant(value.dtype)
        condition = f"{source}.dtype is {expected} or {source}.dtype == {expected}"
        guards.require(condition, f"the dtype of {name!r} has changed")
        shape = self._shape(f"{source}.shape", tuple(value.shape), name, axes)
        symbol = Symbol([self._input(source, name, TensorType(shape, dtype))])
        symbol._follows_numpy = True
        self._recording.arrays.update(symbol._values)
        return symbol

    def _tensor(self, tensor: Tensor, source: str, name: str, axes: Axes) -> Tensor | Symbol:
        guards, recording, self.has_tensors = self._guards, self._recording, True
        expected = guards.constant(_traits(tensor))
        guards.require(f"{guards.constant(_traits)}({source}) == {expected}", _RETYPED % name)
        shape = self._shape(f"{source}._shape", tensor.shape, name, axes)
        is_leaf = tensor.need_grad and tensor.parent is None and not _is_view(tensor)
        if is_leaf and shape == tensor.shape:  # it may be optimised, or be captured as well
            recording.passed.add(tensor)
            recording.watcher.labels.setdefault(id(tensor), name)
            self._inputs.append((source, tensor))
            return tensor
        if _is_view(tensor):
            source = guards.local(f"{guards.constant(_copied)}({source})")
        value = recording.new_variable(name, TensorType(shape, tensor._cell.dtype))
        self._inputs.append(Input(source, value, tensor))
        if is_leaf:
            recording.flagged.add(value)
            recording.gradients[value] = Gradient(value, tensor._cell)
        elif tensor.need_grad:
            recording.linked.add(value)
        symbol = Symbol([value])
        symbol._follows_numpy = tensor._follows_numpy
        return symbol

    def _input(self, source: str, name: str, known: TensorType) -> Value:
        value = self._recording.new_variable(name, known)
        self._inputs.append(Input(source, value))
        return value

    def _shape(self, source: str, shape: Ints, name: str, axes: Axes) -> tuple[Dim, ...]:
        """The shape with its named axes open."""
        declared: list[Dim] = [*shape]
        for axis, length in _named(axes).items() if shape else ():
            if not -len(shape) <= axis < len(shape):
                raise InputError(f"named_axes names axis {axis} of {name!r}, of shape {shape}")
            declared[axis] = length
        fixed = [f"x[{at}] == {n}" for at, n in enumerate(declared) if isinstance(n, int)]
        condition = " and ".join([f"len(x := {source}) == {len(shape)}", *fixed])
        is_fixed = len(fixed) == len(shape)
        reason = f"the shape of {name!r} has changed (named_axes lets an axis vary)"
        self._guards.require(f"{source} == {shape}" if is_fixed else condition, reason)
        return (*declared,)


_RETYPED = "the dtype, the device or the need_grad of %r has changed"


def _traits(tensor: Tensor) -> tuple[Any, ...]:
    cell, flags = tensor._cell, (tensor.need_grad, tensor._follows_numpy)
    return cell.dtype, cell.place, flags, tensor.need_grad and not tensor._parent, _is_view(tensor)


def _is_view(tensor: Tensor) -> bool:
    return tensor._cell.shape != tensor._shape


def _copied(view: Tensor) -> Any:
    return calls.apply(copy, (view,), {})


def _is_array(value: Any) -> bool:
    if isinstance(value, np.generic):
        return not isinstance(value, np.str_ | np.bytes_)
    kind = type(value)
    has_interface = hasattr(kind, "__array__") or hasattr(kind, "__cuda_array_interface__")
    return has_interface or dlpack_gpu(value) is not None


def _is_equal(first: Any, second: Any) -> bool:
    """Static arguments of the user's own hashable classes are compared by their `==`."""
    if same(first, second):
        return True
    is_own = inspect.isfunction(type(first).__eq__) and type(first).__hash__ is not None
    is_own &= not isinstance(first, (*ATOMS, Tensor)) and not hasattr(first, "__dataclass_fields__")
    return (is_own or type(first) is frozenset) and bool(first == second)


def _within(axes: Axes, key: Any) -> Axes:
    """A dict whose keys are strings picks among the entries of an argument."""
    picks = isinstance(axes, Mapping) and any(isinstance(entry, str) for entry in axes)
    return axes.get(key) if isinstance(axes, Mapping) and picks else axes


def _named(axes: Axes) -> dict[int, str]:
    if isinstance(axes, str):
        return {0: axes}
    entries = axes.items() if isinstance(axes, Mapping) else enumerate(axes or ())
    named = {axis: name for axis, name in entries if name is not None}
    if not all(type(axis) is int and isinstance(name, str) for axis, name in named.items()):
        raise InputError(f"named_axes gives an array a name, or one for each axis, not {axes!r}")
    return named

"""`convert`, and the modules that it gives."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree

from symgrad import sym
from symgrad.eager import modes
from symgrad.eager.tensor import Tensor
from symgrad.eager.weights import Weight
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.origin import fresh_name
from symgrad.jitting import Jitted, jit
from symgrad.nn.module import Module
from symgrad.symbol import Symbol, value_of
from symgrad.torch.exporting import Export, export
from symgrad.torch.programs import Program
from symgrad.torch.tensors import DTYPES, as_array, as_tensor, obstacle_in
from symgrad.torch.translation import building_symbols

_ARRAYS = torch.Tensor, np.ndarray, np.generic, Tensor, Symbol
_USUAL_LENGTH = 4  # at which an open axis is traced, if its example is too short to vary


class _Call(NamedTuple):
    """A call's arguments, by the names of `forward`'s parameters."""

    arrays: dict[str, Any]
    """By their paths."""
    others: tuple[Any, ...]
    """All the leaves, with `torch.Tensor` in the place of each array."""
    structure: Any

    @classmethod
    def of(cls, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Call:
        bound = inspect.signature(module.forward).bind(*args, **kwargs).arguments
        leaves, structure = _pytree.tree_flatten_with_path(dict(bound))
        arrays = {_pytree.keystr(path): x for path, x in leaves if isinstance(x, _ARRAYS)}
        others = (torch.Tensor if isinstance(x, _ARRAYS) else x for _, x in leaves)
        return cls(arrays, (*others,), structure)

    def made_on(self, module: Any, *tensors: Any) -> Any:
        given = iter(tensors)
        leaves = [next(given) if x is torch.Tensor else x for x in self.others]
        signature = inspect.signature(module.forward)
        bound = inspect.BoundArguments(signature, self.structure.unflatten(leaves))
        return module(*bound.args, **bound.kwargs)


class _Source:
    """The torch module, and its exports for each kind of call."""

    def __init__(self, module: Any, examples: _Call) -> None:
        self.module = module
        self.examples = {path: _example(x) for path, x in examples.arrays.items()}
        self._stay_in_evaluation = {x for x in module.modules() if module.training > x.training}
        self._exports: dict[Any, Export] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> _Source:
        return self

    def export_for(self, call: _Call, inputs: Sequence[Symbol], is_training: bool) -> Export:
        types = [value_of(x).type._replace(shape=(*map(_dim, x.shape),)) for x in inputs]
        key = is_training, call.structure, *((type(x), x) for x in call.others), *types
        if key not in self._exports:
            sizes: dict[str, int] = {}
            shapes = [
                self._traced_shape(path, x.shape, sizes)
                for path, x in zip(call.arrays, types, strict=True)
            ]
            examples = [
                torch.zeros(shape, dtype=getattr(torch, x.dtype))
                for shape, x in zip(shapes, inputs, strict=True)
            ]
            examples = [x.requires_grad_(x.is_floating_point()) for x in examples]
            axes = [[at for at, n in enumerate(x.shape) if type(n) is not int] for x in types]
            with self._in_mode(is_training):
                self._exports[key] = export(
                    self.module, lambda *xs: call.made_on(self.module, *xs), examples, axes
                )
        return self._exports[key]

    def _traced_shape(self, path: str, shape: Any, sizes: dict[str, int]) -> list[int]:
        """Open lengths are traced at those of the example."""
        example = self.examples[path].shape if path in self.examples else ()
        usual = example if len(example) == len(shape) else [_USUAL_LENGTH] * len(shape)
        traced = []
        for dim, n in zip(shape, usual, strict=True):
            n = n if n > 1 else _USUAL_LENGTH
            traced.append(
                n if dim is None else dim if type(dim) is int else sizes.setdefault(dim, n)
            )
        return traced

    @contextlib.contextmanager
    def _in_mode(self, is_training: bool) -> Iterator[None]:
        before = {part: part.training for part in self.module.modules()}
        try:
            self.module.train(is_training)
            for part in self._stay_in_evaluation:
                part.training = False
            yield
        finally:
            for part, was_training in before.items():
                part.training = was_training


class Converted(Module):
    """A PyTorch model as a module of ours, which `convert` makes.

    Its weights are copies, under torch's names. It takes the arguments that the torch module does,
    with arrays, tensors or symbols in the place of torch's tensors.
    """

    def __init__(self, module: Any, examples: _Call) -> None:
        super().__init__()
        self._source, self.training = _Source(module, examples), module.training
        self._unsaved = _Unsaved()
        self._aliases, first_names = {}, dict[int, str]()
        saved = module.state_dict(keep_vars=True).keys()
        for name, tensor in _state_of(module).items():
            if obstacle := obstacle_in(tensor):
                raise InputError(f"{name} cannot be converted {obstacle}")
            if (first := first_names.setdefault(id(tensor), name)) != name:
                self._aliases[name] = first
            elif name in saved:
                array, dtype = as_array(tensor), DTYPES[tensor.dtype]
                is_parameter = isinstance(tensor, torch.nn.Parameter)
                weight = self.param(name, array.shape, array, is_parameter, dtype=dtype)
                weight.trainable = is_parameter and tensor.requires_grad
            else:
                self._unsaved.weights[name] = Weight(fresh_name(name), as_array(tensor), False)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the torch module gives for `args` and `kwargs`, in the same containers."""
        trace, is_training = modes.recorder(), self.training
        with trace.watcher.paused() if trace else contextlib.nullcontext():
            call = _Call.of(self._source.module, args, kwargs)
            arrays = [self._argument(path, x) for path, x in call.arrays.items()]
            if modes.current().capture is None:
                return self._computed(call, arrays)
            exported, program = self._program(call, arrays, is_training)
            return exported.result_of(program.committed())

    def to_torch(self) -> Any:
        """Copies the weights and buffers back into the torch module, and returns that module."""
        weights = self._weights_by_name()
        with torch.no_grad():
            for name, tensor in _state_of(self._source.module).items():
                tensor.copy_(as_tensor(np.array(weights[name].data)))
        return self._source.module

    def _weights_by_name(self) -> dict[str, Weight]:
        weights = {**self.params, **self._unsaved.weights}
        return weights | {alias: weights[name] for alias, name in self._aliases.items()}

    def _argument(self, path: str, x: Any) -> Any:
        """In the dtype of its example, as a layer casts its input."""
        x = as_array(x) if isinstance(x, torch.Tensor) else x
        if (example := self._source.examples.get(path)) is None:
            return x
        dtype = DTYPES[example.dtype]
        is_alike = x.dtype is None or ("float" in str(x.dtype)) == ("float" in dtype)
        return sym.cast(x, dtype) if is_alike and x.dtype != dtype else x

    def _program(
        self, call: _Call, arrays: Sequence[Any], is_training: bool
    ) -> tuple[Export, Program]:
        with building_symbols():
            inputs = [*map(_symbol, call.arrays, arrays)]
        exported = self._source.export_for(call, inputs, is_training)
        return exported, Program(exported, self._weights_by_name(), inputs)

    def _computed(self, call: _Call, arrays: Sequence[Any]) -> Any:
        """On tensors, the whole model is one compiled call and one node of the tape."""
        with building_symbols():
            inputs = [sym.Variable("x", x.shape, str(x.dtype)) for x in arrays]
        exported = self._source.export_for(call, inputs, self.training)
        if (function := self._unsaved.functions.get(id(exported))) is None:

            def outputs(*tensors: Symbol) -> list[Symbol]:
                if (trace := modes.recorder()) is None:  # as `jit` cannot put stages on the tape
                    advice = "call it inside a jitted step, on symbols, or under no_grad"
                    raise GraphError(f"the model has a length that depends on data: {advice}")
                with trace.watcher.paused():
                    symbols = [Symbol([value_of(x)]) for x in tensors]
                    return Program(exported, self._weights_by_name(), symbols).committed()

            function = self._unsaved.functions[id(exported)] = jit(outputs)
        return exported.result_of(
            function(*(x if isinstance(x, Tensor) else Tensor(x) for x in arrays))
        )


class _Unsaved:
    """What a converted model holds besides the weights of its checkpoints."""

    def __init__(self) -> None:
        self.weights: dict[str, Weight] = {}
        """The buffers that torch does not save either."""
        self.functions: dict[int, Jitted[..., Any]] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> _Unsaved:
        twin = _Unsaved()
        twin.weights = {k: Weight(fresh_name(k), w.data, False) for k, w in self.weights.items()}
        return twin


def convert(module: Any, /, *example_args: Any, **example_kwargs: Any) -> Converted:
    """Turns a PyTorch model into an `nn.Module`, whose whole training step can then be compiled.

    Args:
        module: A `torch.nn.Module` on the CPU that `torch.export` can trace. It is left as it is.
        *example_args: The arguments of a typical call. Only their shapes and dtypes matter.
        **example_kwargs: The same, by name.

    Returns:
        A `Converted` module, in the mode that `module` is in.

    Raises:
        GraphError: Listing everything in the model that symgrad lacks.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"convert takes a torch.nn.Module, not {type(module).__name__}")
    module = getattr(module, "_orig_mod", module)  # of `torch.compile`
    call = _Call.of(module, example_args, example_kwargs)
    converted = Converted(module, call)
    examples = converted._source.examples.values()
    inputs = [sym.Variable("x", (*x.shape,), DTYPES[x.dtype]) for x in examples]
    converted._program(call, inputs, module.training)  # to report now what is lacking
    return converted


def _state_of(module: Any) -> dict[str, Any]:
    every = {"remove_duplicate": False}
    return dict([*module.named_parameters(**every), *module.named_buffers(**every)])


def _example(x: Any) -> Any:
    """A tensor of its shape and dtype that has no elements."""
    dtype = x.dtype if isinstance(x, torch.Tensor) else getattr(torch, str(x.dtype))
    return torch.empty(x.shape, dtype=dtype, device="meta")


def _dim(length: Any) -> Any:
    return getattr(length, "dim", length)


def _symbol(path: str, x: Any) -> Symbol:
    if not isinstance(x, Symbol | Tensor):
        return sym.constant(x, str(x.dtype))
    symbol = Symbol([value_of(x)])
    if symbol.shape is None or symbol.dtype is None:
        raise GraphError(f"a converted model needs the shape and dtype of the argument {path}")
    return symbol

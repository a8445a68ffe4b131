"""`convert`, and the modules that it gives."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from symgrad import sym
from symgrad.eager import modes
from symgrad.eager.tensor import Tensor
from symgrad.eager.weights import Weight
from symgrad.ir.dtypes import as_dtype
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.origin import fresh_name
from symgrad.jitting import Jitted, jit
from symgrad.nn.module import Module
from symgrad.symbol import Symbol, value_of
from symgrad.torch.attributes import weights_of
from symgrad.torch.exporting import Export
from symgrad.torch.programs import Program
from symgrad.torch.signatures import ArrayType, Call, Exports
from symgrad.torch.tensors import DTYPES, as_array, as_tensor, obstacle_in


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
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise TypeError("convert cannot trace TorchScript: give it the module before scripting")
    module = getattr(module, "_orig_mod", module)  # which `torch.compile` wraps
    return Converted(module, Call.of(module, example_args, example_kwargs))


class Converted(Module):
    """A PyTorch model as a module of ours, which `convert` makes.

    Its weights are copies, under torch's names. It takes the arguments that the torch module does,
    with arrays, tensors or symbols in the place of torch's tensors.
    """

    def __init__(self, module: Any, example: Call) -> None:
        super().__init__()
        self.training = module.training
        self._exports, self._unsaved = Exports(module, example), _Unsaved()
        self._copy_weights(module)
        _refuse_shared_memory(module)
        types = [*self._exports.examples.values()]
        with _unwatched():  # a trial, to report now what is lacking
            exported = self._exports.fetch(example, types, module.training)
            Program(exported, self._weights_by_name(), [sym.Variable("x", *x) for x in types])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the torch module gives for `args` and `kwargs`, in the same containers."""
        is_training = self.training
        with _unwatched():
            call = Call.of(self._exports.module, args, kwargs)
            inputs = [self._argument(path, x) for path, x in call.arrays.items()]
            exported = self._exports.fetch(call, [*map(ArrayType.of, inputs)], is_training)
            run = self._built if modes.current().capture else self._computed
            return exported.result_of(run(exported, *inputs))

    def to_torch(self) -> Any:
        """Copies the weights and buffers back into the torch module, and returns that module."""
        weights = self._weights_by_name()
        with torch.no_grad():
            for name, tensor in weights_of(self._exports.module).items():
                tensor.copy_(as_tensor(np.array(weights[name].data)))
        return self._exports.module

    def _copy_weights(self, module: Any) -> None:
        saved, first_names, aliases = module.state_dict().keys(), dict[int, str](), {}
        for name, tensor in weights_of(module).items():
            if obstacle := obstacle_in(tensor):
                raise InputError(f"{name} cannot be converted {obstacle}")
            array, is_parameter = as_array(tensor), isinstance(tensor, torch.nn.Parameter)
            if (first := first_names.setdefault(id(tensor), name)) != name:
                aliases[name] = first
            elif is_parameter or name in saved:
                weight = self.param(
                    name, array.shape, array, is_parameter, dtype=DTYPES[tensor.dtype]
                )
                weight.trainable = is_parameter and tensor.requires_grad
            else:
                self._unsaved.weights[name] = Weight(fresh_name(name), array, trainable=False)
        self._aliases = aliases

    def _weights_by_name(self) -> dict[str, Weight]:
        weights = {**self.params, **self._unsaved.weights}
        return weights | {alias: weights[name] for alias, name in self._aliases.items()}

    def _argument(self, path: str, x: Any) -> Any:
        """A symbol or a tensor. It takes the dtype of its example, as a layer's input would."""
        x = as_array(x) if isinstance(x, torch.Tensor) else x
        if not isinstance(x, Symbol | Tensor):
            x = sym.constant(x, str(x.dtype)) if modes.current().capture else Tensor(x)
        if (example := self._exports.examples.get(path)) and _converts(x.dtype, example.dtype):
            x = sym.cast(x, example.dtype)
        if x.shape is None or x.dtype is None:
            raise GraphError(f"a converted model needs the shape and dtype of the argument {path}")
        return x

    def _built(self, exported: Export, *inputs: Any) -> list[Symbol]:
        if modes.current().capture is None:  # `jit` cannot put a function's stages on the tape
            advice = "call it inside a jitted step, on symbols, or under no_grad"
            raise GraphError(f"the model has a length that depends on data: {advice}")
        with _unwatched():
            symbols = [Symbol([value_of(x)]) for x in inputs]
            return Program(exported, self._weights_by_name(), symbols).committed()

    def _computed(self, exported: Export, *inputs: Tensor) -> Sequence[Tensor]:
        """On tensors, the whole model is one compiled call and one node of the tape."""
        functions = self._unsaved.functions
        if id(exported) not in functions:
            functions[id(exported)] = jit(functools.partial(self._built, exported))
        results: Sequence[Tensor] = functions[id(exported)](*inputs)
        return results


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


def _unwatched() -> contextlib.AbstractContextManager[None]:
    """Keeps `jit` from following torch's code, to look for state that a trace depends on."""
    trace = modes.recorder()
    return trace.watcher.paused() if trace else contextlib.nullcontext()


def _converts(dtype: Any, wanted: str) -> bool:
    """Floats may be rounded, but integers must keep their values."""
    if dtype is None or dtype == wanted:
        return dtype is None
    have, want = as_dtype(dtype), as_dtype(wanted)
    if have.is_float or want.is_float:
        return have.is_float == want.is_float and not have.is_complex
    return bool(np.can_cast(have.numpy, want.numpy))


def _refuse_shared_memory(module: Any) -> None:
    """Training one weight would change the other in torch, and not among our copies."""
    by_storage = collections.defaultdict(list)
    for name, x in *module.named_parameters(), *module.named_buffers():
        by_storage[x.untyped_storage()].append((name, x))
    for group in by_storage.values():
        for (name, x), (other, y) in itertools.combinations(group, 2):
            if x.requires_grad | y.requires_grad and np.shares_memory(as_array(x), as_array(y)):
                advice = "make them one Parameter, or clone one of them"
                raise InputError(f"{name} and {other} share their memory: {advice}")

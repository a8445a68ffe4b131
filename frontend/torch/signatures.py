"""The kinds of call that a converted model has had, and the export for each."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree

from symgrad.eager.tensor import Tensor
from symgrad.ir.errors import InputError
from symgrad.ir.types import Shape
from symgrad.symbol import Symbol
from symgrad.torch.exporting import Export, export

_ARRAYS = torch.Tensor, np.ndarray, np.generic, Tensor, Symbol
_CONSTANTS = int | float | complex | str | bytes | enum.Enum | torch.dtype | torch.device | None
_USUAL_LENGTH = 4  # at which an open axis is traced, if its example is too short to vary


class Call(NamedTuple):
    """A call's arguments, by the names of `forward`'s parameters."""

    arrays: dict[str, Any]
    """By their paths."""
    leaves: tuple[Any, ...]
    """With `torch.Tensor` in the place of each array."""
    structure: Any

    @classmethod
    def of(cls, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        bound = inspect.signature(module.forward).bind(*args, **kwargs).arguments
        found, structure = _pytree.tree_flatten_with_path(dict(bound))
        for path, x in found:
            if not (isinstance(x, (*_ARRAYS, _CONSTANTS)) or inspect.isroutine(x)):
                problem = f"cannot look inside the {type(x).__name__} given as {path[0].key}"
                raise InputError(f"a converted model {problem}: pass tuples, lists or dicts")
        arrays = {_pytree.keystr(path): x for path, x in found if isinstance(x, _ARRAYS)}
        leaves = (torch.Tensor if isinstance(x, _ARRAYS) else x for _, x in found)
        return cls(arrays, (*leaves,), structure)

    def made_on(self, module: Any, *tensors: Any) -> Any:
        given = iter(tensors)
        leaves = [next(given) if x is torch.Tensor else x for x in self.leaves]
        signature = inspect.signature(module.forward)
        bound = inspect.BoundArguments(signature, self.structure.unflatten(leaves))
        return module(*bound.args, **bound.kwargs)


class ArrayType(NamedTuple):
    shape: Shape
    dtype: str

    @classmethod
    def of(cls, x: Any) -> ArrayType:
        """An open length leaves its name, if it has one."""
        shape = (getattr(length, "dim", length) for length in x.shape)
        return cls((*shape,), str(x.dtype).removeprefix("torch."))


class Exports:
    """A torch module, which is exported once for each mode and signature."""

    def __init__(self, module: Any, example: Call) -> None:
        self.module = module
        self.examples = {path: _type_for(module, x) for path, x in example.arrays.items()}
        self._modes = {part: part.training for part in module.modules()}
        self._made: dict[Any, Export] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Exports:
        return self

    def fetch(self, call: Call, types: Sequence[ArrayType], is_training: bool) -> Export:
        key = is_training, call.structure, *((type(x), x) for x in call.leaves), *types
        if key not in self._made:
            axes = [[at for at, n in enumerate(x.shape) if type(n) is not int] for x in types]
            set_mode = functools.partial(self._set_mode, is_training)
            run = functools.partial(call.made_on, self.module)
            with torch.inference_mode(False):
                examples = self._tensors(dict(zip(call.arrays, types, strict=True)))
                self._made[key] = export(self.module, set_mode, run, examples, axes)
        return self._made[key]

    def _tensors(self, types: Mapping[str, ArrayType]) -> list[Any]:
        """To trace with. Their open lengths are those of the examples."""
        named: dict[str, int] = {}

        def length(dim: Any, usual: Any) -> Any:
            usual = usual if isinstance(usual, int) and usual > 1 else _USUAL_LENGTH
            if isinstance(dim, str):
                return named.setdefault(dim, usual)
            return usual if dim is None else dim

        tensors = []
        for path, (shape, dtype) in types.items():
            usual = self.examples[path].shape if path in self.examples else ()
            usual = usual if len(usual) == len(shape) else (_USUAL_LENGTH,) * len(shape)
            x = torch.zeros([*map(length, shape, usual)], dtype=getattr(torch, dtype))
            tensors.append(x.requires_grad_(x.is_floating_point()))
        return tensors

    def _set_mode(self, is_training: bool) -> None:
        """In the mode that the module was converted in, each part is as it was then."""
        self.module.train(is_training)
        if is_training == self._modes[self.module]:
            for part, was_training in self._modes.items():
                part.training = was_training


def _type_for(module: Any, example: Any) -> ArrayType:
    """NumPy's float64 is rarely meant, so such an example takes the dtype of the weights."""
    own = ArrayType.of(example)
    weights = (ArrayType.of(x).dtype for x in module.parameters() if x.is_floating_point())
    is_numpy_s = own.dtype == "float64" and isinstance(example, np.ndarray | np.generic)
    return own._replace(dtype=next(weights, own.dtype)) if is_numpy_s else own

"""What a torch module holds besides its weights, which `torch.export` takes to be constant."""

from __future__ import annotations

import contextlib
import copy
import pickle
import random
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from symgrad.torch.tensors import tensors_among

_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_DRAWS = "rand", "normal", "uniform", "bernoulli", "dropout"  # how their names start


def weights_of(module: Any) -> dict[str, Any]:
    """Its parameters and buffers, under each of their names."""
    every = {"remove_duplicate": False}
    return dict([*module.named_parameters(**every), *module.named_buffers(**every)])


def replace_weights(module: Any, replacement: Callable[[Any], Any]) -> None:
    for part in module.modules():
        for held in part._parameters, part._buffers:
            held.update({name: replacement(x) for name, x in held.items()})


@contextlib.contextmanager
def restored(module: Any) -> Iterator[None]:
    """Undoes what a block does to the attributes of a module and its parts."""
    held = [x for part in module.modules() for x in (vars(part), *vars(part).values())]
    containers = [(x, copy.copy(x)) for x in held if isinstance(x, dict | list | set)]
    tensors = [(x, _version(x), x.detach().clone()) for x in held if isinstance(x, torch.Tensor)]
    try:
        yield
    finally:
        for container, contents in containers:
            if isinstance(container, list):
                container[:] = contents
            elif [*map(id, _items(container))] != [*map(id, _items(contents))]:  # it may be frozen
                container.clear()
                container.update(contents)
        for tensor, version, elements in tensors:
            if _version(tensor) != version:
                tensor.detach().copy_(elements)


def _items(container: Any) -> list[Any]:
    return [*container, *(container.values() if isinstance(container, dict) else ())]


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


class Snapshot:
    """The tensors, numbers and random states that a module holds, other than `weights`."""

    def __init__(self, module: Any, weights: Collection[Any], current: Callable[..., Any]) -> None:
        """`current` gives what has been assigned to a tensor's `data`, or else the tensor."""
        self._weights, self._current = weights, current
        self.tensors: dict[str, Any] = {}
        self.marks: dict[str, Any] = {
            "the state of `random`": random.getstate(),
            "the state of `numpy.random`": pickle.dumps(np.random.get_state(legacy=False)),
        }
        """By name, something that changes when the attribute does."""
        for prefix, part in module.named_modules(prefix="self"):
            for key, held in (vars(part) | part._buffers).items():
                if key not in ("_buffers", "_modules", "_parameters"):
                    self._add(f"{prefix}.{key}", held)

    def _add(self, name: str, x: Any) -> None:
        if isinstance(x, torch.Tensor):
            if (x := self._current(x)) not in self._weights:
                self.tensors[name], self.marks[name] = x, (id(x), _version(x))
        elif isinstance(x, _GENERATORS) and not isinstance(x, random.SystemRandom):
            self.marks[name] = pickle.dumps(x)
        elif isinstance(x, int | float | str | np.number):
            self.marks[name] = repr(x)
        elif x is not None and not _pytree.tree_is_leaf(x) and x:
            for path, leaf in _pytree.tree_leaves_with_path(x):
                self._add(name + _pytree.keystr(path), leaf)

    def changes_since(self, earlier: Snapshot) -> set[str]:
        return {name for name, mark in self.marks.items() if earlier.marks.get(name) != mark}


def carried_over(
    call: Callable[[], Any], snapshot: Callable[[], Snapshot], varying: Collection[Any]
) -> list[str]:
    """The attributes through which one call changes the next, found by making two.

    Those that are only written do not count, nor caches that take nothing from `varying` tensors.
    """
    start = snapshot()
    with _Flow(varying) as first:
        call()
    between = snapshot()
    with _Flow(()) as second:
        call()
    once, twice = between.changes_since(start), snapshot().changes_since(between)
    read = {name for name in once if between.tensors.get(name) in second.read}
    carried = {name for name in read if name in twice or between.tensors[name] in first.varying}
    plain = once - between.tensors.keys()
    is_switched = not read and first.steps != second.steps  # by a flag, say
    return sorted(carried | (plain if is_switched else plain & twice))


class _Flow(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notes whose elements are read, and which tensors vary between calls of the same shapes."""

    def __init__(self, varying: Collection[Any]) -> None:
        super().__init__()
        self.varying, self.read, self.steps = {*varying}, set[Any](), list[str]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, result = getattr(func, "__name__", ""), func(*args, **kwargs or {})
        if results := tensors_among(args[0] if name == "__setitem__" else result):
            operands = tensors_among((args, kwargs))
            if name.startswith("new_") or name.endswith("_like"):
                operands = []
            elif name == "to" or name.endswith("_as"):
                operands = operands[:1]
            self.read.update(operands)
            constants = _pytree.tree_map_only(torch.Tensor, type, (args, kwargs))
            self.steps.append(f"{name}{constants}")
            if name.startswith(_DRAWS) or not self.varying.isdisjoint(operands):
                self.varying.update(results)
        return result

"""Pairs the gradients that a user gives with their weights."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from symgrad._functions.arguments import as_exact_array, cast_array
from symgrad.eager.tensor import Tensor, value_storage
from symgrad.eager.weights import Weight
from symgrad.ir.dtypes import as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.graph import toposort
from symgrad.ir.types import Shape
from symgrad.optim.selection import listed, placed
from symgrad.passes.inference import infer_shape
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, is_group, named_variables, value_of, values_of

_Path: TypeAlias = tuple[Any, ...]
_AMBIGUOUS = "these could be losses or gradients: add losses up, or pass them as grads="


def paired(grads: Any, params: Any) -> dict[Any, Any]:
    """Each weight that has a gradient, with that. Weights come as `params` has them, if given.

    Gradients in lists go by position. In a mapping they go by weight or by name.
    """
    if callable(grads) and not isinstance(grads, Symbol | Tensor):
        raise TypeError("grads holds gradients, and cannot be a function: call that first")
    leaves = [*_leaves(grads if _is_list(grads) or isinstance(grads, Mapping) else [grads], ())]
    gradients = [gradient for _, gradient in leaves]
    if isinstance(grads, Mapping) or not all(type(x) is int for path, _ in leaves for x in path):
        weights = _looked_up([path for path, _ in leaves], gradients, params)
    elif params is None:
        raise InputError("a list of gradients needs params=, to say whose they are")
    elif len(weights := listed(params)) != len(gradients):
        raise InputError(f"there are {len(gradients)} gradients for {len(weights)} weights")
    found: dict[Any, tuple[Any, Any]] = {}
    for (path, gradient), weight in zip(leaves, weights, strict=True):
        if gradient is None:
            continue
        label = getattr(weight, "name", None) or _text(path)
        if found.setdefault(_identity(weight), (weight, gradient))[1] is not gradient:
            raise InputError(f"{label!r} is given two gradients: add them up")
        if not isinstance(gradient, Symbol | Tensor):
            found[_identity(weight)] = weight, (gradient := as_exact_array(label, gradient))
        if not _may_be(ours := _shape_of(weight), theirs := _shape_of(gradient)):
            raise InputError(f"{label!r} has shape {ours}, but its gradient has shape {theirs}")
    return dict(found.values())


def holds_gradients(first: Any, params: Any) -> bool:
    """Whether the first argument of `updates` is gradients, rather than a loss or several."""
    if isinstance(first, Mapping):
        return True
    if not _is_list(first):
        is_gradient = isinstance(first, Symbol) and value_of(first).node.is_backward
        if not is_gradient or params is None or len(weights := listed(params)) != 1:
            return False
        if infer_shape(value_of(first)):
            return True
        if _may_be((), _shape_of(weights[0])):  # a derivative can itself be minimised
            raise InputError(_AMBIGUOUS)
        return False
    if not all(isinstance(x, Symbol | Tensor) for x in first):
        return True
    values = values_of(first)
    if all(value.node.is_backward for value in values):
        return True
    weights = [] if params is None else listed(params)
    shapes, ours = [value.type.shape for value in values], [*map(_shape_of, weights)]
    if not ours or len(shapes) != len(ours) or not all(map(_may_be, shapes, ours)):
        return False
    nodes = set(toposort(values))
    if nodes.isdisjoint(value.node for value in values_of(weights)):
        return True
    follows_gradients = any(node.is_backward for node in nodes)
    if all(shape == () for shape in shapes):
        if not follows_gradients:
            return False
    elif follows_gradients:
        return True
    raise InputError(_AMBIGUOUS)


def storage_for(tensor: Tensor, gradient: Any, written: Mapping[Storage, object]) -> Storage:
    """A gradient in its tensor's type, and in none of the storage that the step writes."""
    own = value_storage(tensor)
    if isinstance(gradient, Symbol):
        raise TypeError("step takes tensors or arrays: give symbols to updates, and compile those")
    if isinstance(gradient, Tensor):
        storage = value_storage(gradient)
        if (storage.shape, storage.dtype) == (own.shape, own.dtype) and storage not in written:
            return storage
        gradient = storage.host()
    array = cast_array("grads", gradient, as_dtype(own.dtype))
    return Storage(array.reshape(own.shape).copy())


def _is_list(item: Any) -> bool:
    return isinstance(item, list | tuple) or (isinstance(item, Symbol) and is_group(item))


def _is_array(item: Any) -> bool:
    """Whether it is a number, or an array written as lists of numbers."""
    if isinstance(item, list | tuple):
        return bool(item) and all(map(_is_array, item))
    return isinstance(item, numbers.Number)


def _leaves(tree: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    for key, item in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        if isinstance(item, Mapping) or (_is_list(item) and not _is_array(item)):
            yield from _leaves(item, (*path, key))
        else:
            yield (*path, key), item


def _looked_up(paths: list[_Path], gradients: list[Any], params: Any) -> list[Any]:
    """The weight that each path ends in, or that it names: by its place in `params`, or in full."""
    if params is None:
        variables = named_variables(values_of([x for x in gradients if isinstance(x, Symbol)]))
        places: dict[str, Any] = {name: Symbol([node.out]) for name, node in variables.items()}
    else:
        places = placed(params)
    names = {x.name: x for x in places.values() if isinstance(x, Symbol | Weight)} | places
    members = {_identity(weight): weight for weight in places.values()}

    def weight_at(path: _Path) -> Any:
        if not isinstance(key := path[-1], Symbol | Tensor):
            if (name := _text(path)) in names:
                return names[name]
            advice = "give params=" if params is None else f"params has {[*places]!r:.200}"
            raise InputError(f"there is a gradient for {name!r}, but no such weight: {advice}")
        if params is not None and _identity(key) not in members:
            raise InputError(f"there is a gradient for {key!r:.80}, which is not among params")
        return key if params is None else members[_identity(key)]

    return [*map(weight_at, paths)]


def _identity(weight: Any) -> Any:
    return weight.variable if isinstance(weight, Weight) else weight


def _text(path: _Path) -> str:
    return "/".join(map(str, path))


def _shape_of(item: Any) -> Shape | None:
    return value_of(item).type.shape if isinstance(item, Symbol) else tuple(item.shape)


def _may_be(first: Shape | None, second: Shape | None) -> bool:
    if first is None or second is None:
        return True
    known = (pair for pair in zip(first, second, strict=False) if set(map(type, pair)) == {int})
    return len(first) == len(second) and all(a == b for a, b in known)

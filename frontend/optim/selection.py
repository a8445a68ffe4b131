"""Finds the weights to train, in a graph or among the tensors that a user names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from symgrad.eager.tensor import Tensor
from symgrad.eager.weights import Weight
from symgrad.ir.graph import Node
from symgrad.ir.state import state_changes, trained_state
from symgrad.nn.module import Module
from symgrad.params import bound_parameter
from symgrad.passes.inference import infer
from symgrad.symbol import Symbol, is_group, outputs_of, values_of, variable_of


def listed(params: Any, frozen_too: bool = False) -> list[Any]:
    """What `params` holds now. A model or a function may have more after its next call."""
    if isinstance(params, Symbol):
        return outputs_of(params)
    if isinstance(params, Tensor):
        return [params]
    if isinstance(params, Module):
        params = params._weights(trainable_only=not frozen_too)
    elif hasattr(params, "parameters"):
        params = params.parameters()
    elif callable(params):
        params = params()
    if isinstance(params, Mapping):
        params = params.values()
    if not isinstance(params, Iterable) or isinstance(params, str | set | frozenset | np.ndarray):
        raise TypeError(f"params is a model or a list of weights, not {type(params).__name__}")
    items = list(params)
    if all(isinstance(item, Tensor) for item in items):
        return items
    return [entry for item in items for entry in listed(item, frozen_too)]


def _is_trainable(variable: Node) -> bool:
    """A layer's weight can be frozen at any time, so its parameter has the say."""
    own = bound_parameter(variable)
    return bool(variable.attrs["trainable"] if own is None else own.trainable)


def trained_variables(loss: Symbol, params: Any) -> list[Symbol]:
    """A variable that `params` lists is always trained. A weight is treated as by default."""
    inference = infer(values_of(loss))
    state = state_changes(inference.nodes).keys() - trained_state(inference.nodes)

    def is_trained(node: Node) -> bool:
        dtype = inference.type_of(node.out).dtype
        is_float = dtype is not None and dtype.is_float
        is_parameter = node.attrs["init"] is not None and node.out not in state
        return is_parameter and is_float and _is_trainable(node)

    default = dict.fromkeys(Symbol([node.out]) for node in filter(is_trained, inference.variables))
    if params is None:
        return list(default)
    chosen = []
    for entry in listed(params):
        if not isinstance(entry, Weight):
            variable_of(entry, "what is optimised")
            chosen.append(entry)
        elif entry.variable in default:
            chosen.append(entry.variable)
    return list(dict.fromkeys(chosen))


def trained_variable(weight: Symbol | Tensor) -> Symbol | None:
    """The variable to train for a weight that was given a gradient, or `None` if it is frozen."""
    node = variable_of(weight, "what is optimised")
    return Symbol([node.out]) if bound_parameter(node) is None or _is_trainable(node) else None


def tensors_in(params: Any, frozen_too: bool = False) -> list[Tensor]:
    tensors = listed(params, frozen_too)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"params must hold tensors for this, not {type(tensor).__name__}")
    return tensors


def named(params: Any) -> dict[str, Tensor]:
    """`placed`, where there must be only tensors."""
    found = placed(params)
    tensors_in(list(found.values()))
    return found


def placed(params: Any) -> dict[str, Any]:
    """Every weight, frozen ones too, by its place in `params`, which any other run will repeat."""
    if isinstance(params, Module):
        return dict(params._weights(trainable_only=False))
    if isinstance(params, Tensor | Symbol):
        return {str(at): weight for at, weight in enumerate(listed(params))}
    if hasattr(params, "parameters"):
        params = params.parameters()
    elif callable(params):
        params = params()
    listed(params)
    found = {}
    for key, held in params.items() if isinstance(params, Mapping) else enumerate(params):
        if isinstance(held, Tensor) or (isinstance(held, Symbol) and not is_group(held)):
            found[str(key)] = held
        else:
            found |= {f"{key}/{name}": weight for name, weight in placed(held).items()}
    return found

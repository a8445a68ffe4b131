"""`quantize_weights`: int8 weights for modules, functions, graphs and ONNX models."""

from __future__ import annotations

import fnmatch
import gc
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from symgrad._parameters.roles import depth_axes
from symgrad.function import (
    Function,
    compile_over,
    definition_of,
    gives_one_array,
    laid_out,
    layout_of,
)
from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.sources import variables
from symgrad.ir.state import state_changes
from symgrad.nn.module import Module
from symgrad.nn.parts import modules_of
from symgrad.nn.quantised import Quantised, QuantisedWeight, is_worth_quantising
from symgrad.nn.registry import REGISTRY, join
from symgrad.params import Parameter, check_not_superseded, locked
from symgrad.passes.inference import infer
from symgrad.symbol import Symbol, is_group, values_of

_Model = TypeVar("_Model")


def quantize_weights(model: _Model, *, exclude: str | Iterable[str] = ()) -> _Model:
    """Stores a model's matrices, kernels and tables as int8, with a scale for each output channel.

    The arithmetic stays in floats: each weight `w` becomes `dequantize(w_int8, w_scale)`, which
    products read as it is stored. Those two are frozen, and the other weights still train.

    Args:
        model: An `nn.Module`, a compiled function, a symbol, a list of symbols or an ONNX model.
        exclude: Patterns, as in a shell, for the names of weights to keep as they are.

    Returns:
        A module itself, changed in place. For any other model, a new one that holds none of the
        float matrices.

    Example:
        >>> model = sg.quantize_weights(nn.Dense(4, input_size=16))
        >>> list(model.named_parameters(trainable_only=False))
        ['weight_int8', 'weight_scale', 'bias']
    """
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    result: Any
    if isinstance(model, Module):
        result = _module(model, patterns)
    elif isinstance(model, Function):
        result = _function(model, patterns)
    elif type(model).__module__ == "symgrad.onnx.model" and not isinstance(model, Symbol):
        result = _onnx_model(model, patterns)
    elif isinstance(model, Symbol):
        result = Symbol(_graph(values_of(model), patterns), is_group(model))
    elif isinstance(model, list | tuple):
        result = [Symbol([value]) for value in _graph(values_of(model), patterns)]
    else:
        kinds = "a module, a compiled function, a symbol, a list of symbols or an ONNX model"
        raise TypeError(f"quantize_weights takes {kinds}, not {type(model).__name__}")
    return cast(_Model, result)


def _excluded(names: Collection[str], patterns: Sequence[str]) -> set[str]:
    found = set()
    for pattern in patterns:
        if not (matches := {x for x in names if x == pattern or fnmatch.fnmatchcase(x, pattern)}):
            some = ", ".join(list(names)[:5])
            raise InputError(f"no weight's name matches {pattern!r}; some are: {some}")
        found |= matches
    return found


def _nothing_to_quantise() -> InputError:
    return InputError(
        "there is nothing to quantise: no float matrix, kernel or table is left that has 16 or more"
        " elements to a channel"
    )


def _module(model: Module, patterns: Sequence[str]) -> Module:
    held = {
        join(key, name): (module, name, weight)
        for key, module in modules_of(model).items()
        for name, weight in module._record.weights.items()
    }
    if not held:
        raise InputError("there are no weights to quantise: layers make theirs on their first call")
    skipped = {held[key][2] for key in _excluded(held, patterns)}
    chosen = {}
    with locked(weight._parameter for _, _, weight in held.values()):
        for module, name, weight in held.values():
            depth = tuple(axis for axis in range(weight.ndim) if axis != module._channel_axis)
            if weight in skipped or weight in chosen or isinstance(weight, QuantisedWeight):
                continue
            is_learned = as_dtype(weight.dtype).is_float and name not in module._record.state_names
            if is_learned and is_worth_quantising(weight.shape, depth):
                chosen[weight] = Quantised.of(weight.name, weight._read(), depth)
    if not chosen:
        raise _nothing_to_quantise()
    floats = weakref.WeakSet(weight._parameter for weight in chosen)
    for weight, quantised in chosen.items():  # only now, so that an error changes nothing
        if REGISTRY.weights.get(weight.name) is weight:
            REGISTRY.weights.update({part.name: part for part in quantised.parts})
        QuantisedWeight.replace(weight, quantised)
    for generation in range(3):  # a variable refers to itself, so only the collector frees it
        if floats:
            gc.collect(generation)
    return model


def _function(function: Function, patterns: Sequence[str]) -> Function:
    """The new function shares the parameters that stay as they are, such as a key/value cache."""
    old = definition_of(function)
    results = [*old.outputs, *old.stated_updates.values()]
    frozen = {
        old.variables[name]: x for name, x in old.parameters.items() if name not in old.updates
    }
    with locked(frozen.values()):
        arrays = {node: x.storage.host() for node, x in frozen.items() if x.storage}
        new = _dequantising(results, arrays, patterns, [*frozen.keys() - arrays.keys()])
    outputs = Symbol(new[: len(old.outputs)], not gives_one_array(function))
    updated = zip(old.stated_updates, new[len(old.outputs) :], strict=True)
    inputs = [Symbol([old.variables[name].out]) for name in old.positional]
    used = {node.name for node in variables([*new, *old.stated_updates])}
    quantised = compile_over(
        outputs,
        inputs,
        {Symbol([variable]): Symbol([value]) for variable, value in updated},
        {name: parameter for name, parameter in old.parameters.items() if name in used},
        {},
        target=function.target,
        memory_limit=function.memory_limit,
        debug=function.debug,
    )
    return laid_out(quantised, layout_of(function))


def _onnx_model(model: Any, patterns: Sequence[str]) -> object:
    from symgrad.onnx.model import Model, remarks_of  # late, as it needs the onnx package

    values = dict(zip(model, _graph(values_of(model[x] for x in model), patterns), strict=True))
    return Model(values, model.inputs.keys(), model.output_names, remarks_of(model))


def _graph(results: Sequence[Value], patterns: Sequence[str]) -> list[Value]:
    inference, state = infer(results), state_changes(toposort(results))
    weights = [x for x in inference.variables if x.attrs["init"] is not None and x.out not in state]
    check_not_superseded(weights, "quantise the function")
    inference.use_initial_dtypes()
    arrays = {}
    for node in weights:
        (shape, dtype), init = inference.type_of(node.out), node.attrs["init"]
        if isinstance(init, Parameter) and init.storage:
            arrays[node] = init.storage.host()
        elif isinstance(init, np.ndarray) and init.shape == shape and dtype:
            arrays[node] = init.astype(dtype.numpy, copy=False)
    return _dequantising(results, arrays, patterns, [x for x in weights if x not in arrays])


def _dequantising(
    results: Sequence[Value],
    arrays: Mapping[Node, Array],
    patterns: Sequence[str],
    valueless: Sequence[Node],
) -> list[Value]:
    """`results`, with a `dequantize` in place of each of the weights among `arrays`."""
    skipped = _excluded([str(node.name) for node in (*arrays, *valueless)], patterns)
    ranks = {node: x.ndim for node, x in arrays.items() if as_dtype(x.dtype).is_float}
    ranks |= {node: len(node.out.type.shape or (0, 0)) for node in valueless}
    new = {}
    for node, depth in depth_axes(results, ranks).items():
        if node.name in skipped:
            continue
        if node not in arrays:
            advice = "compile the graph, call it if its shapes are open, and quantise the function"
            raise InputError(f"{node.name!r} has no value yet: {advice}")
        if is_worth_quantising(arrays[node].shape, depth):
            new[node.out] = Quantised.of(str(node.name), arrays[node], depth).as_value()
    if not new:
        raise _nothing_to_quantise()

    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        return [new[node.out]] if node.out in new else node.with_inputs(inputs).outputs

    return transform(results, rebuild)

"""`checkpoint`: gradient checkpointing of a function that the user picks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from symgrad._expressions.expression import Expression
from symgrad._expressions.lengths import Length
from symgrad._expressions.pytrees import PyTree, flatten_operands
from symgrad.eager.calls import is_eager
from symgrad.eager.cells import tick
from symgrad.eager.recomputation import keep_only
from symgrad.ir.body import Body, Trace, one_level_deeper
from symgrad.ir.graph import Node, Value, toposort
from symgrad.passes.control import checkpoint as _checkpoint

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@overload
def checkpoint(fn: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]: ...
@overload  # for a generic function, such as a layer, which mypy cannot fit to the first
def checkpoint(fn: Callable[..., Any]) -> Callable[..., Any]: ...
def checkpoint(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Saves memory by computing a function's intermediates again for its gradient.

    The second computation sees the same random draws, and changes no state. On eager tensors `fn`
    runs line by line, and its intermediates are freed when it returns.

    Args:
        fn: A function or a layer. It takes any arguments, may use outer symbols, and returns a
            symbol or a tuple, list or dict of them.

    Returns:
        A function with the same arguments, results and gradients.

    Example:
        >>> block = sg.checkpoint(lambda x: sym.square(sym.square(x)))
        >>> float(sg.grad(block)(2.0))
        32.0
    """
    if not callable(fn):
        raise TypeError(f"checkpoint takes a function, not {type(fn).__name__}")

    @functools.wraps(fn, updated=())  # a layer's attributes are not the wrapper's
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        trace, start = Trace(), tick()
        with one_level_deeper("checkpoint"):
            returned = fn(*args, **kwargs)
        leaves = flatten_operands(returned)[0]
        if not any(isinstance(leaf, Expression | Length) for leaf in leaves):
            return returned  # arrays have no gradient
        if not is_eager(leaves):
            return _enclosed(returned, trace)
        keep_only(leaves, start)
        return returned

    return checkpointed


def _enclosed(returned: Any, trace: Trace) -> Any:
    """Wraps the nodes built since `trace` began in checkpoint nodes, and returns the new results.

    A result that another result depends on ends a checkpoint of its own. So the other still depends
    on it, and a gradient with respect to it takes that path too.
    """
    form, values = PyTree.of(returned)
    pending = [value for value in dict.fromkeys(values) if trace.has_built(value)]
    while pending:
        nodes = toposort(pending, trace.outside)
        results, downstream = set(pending), set[Node]()
        for node in nodes:
            if any(x in results or x.node in downstream for x in node.inputs):
                downstream.add(node)
        first = [value for value in pending if value.node not in downstream]
        inside = set(toposort(first, trace.outside))
        rest = sorted((node for node in nodes if node not in inside), key=lambda node: node.serial)
        shared = (x for node in rest for x in node.inputs if x.node in inside and x.literal is None)
        new = _as_one_node([*dict.fromkeys([*first, *shared])], trace)

        trace = Trace()
        for node in rest:  # in the order of their making, which is that of their changes of state
            copy = node.clone(new.get(x, x) for x in node.inputs)
            new.update(zip(node.outputs, copy.outputs, strict=True))
        values = [new.get(value, value) for value in values]
        pending = [new[value] for value in pending if value.node in downstream]
    return form.build(values)


def _as_one_node(results: Sequence[Value], trace: Trace) -> dict[Value, Value]:
    """Builds a checkpoint node, unless it has no inputs, and maps each result to its output."""
    (body,), outer, stateful = trace.close(Body((), (*results,)))
    if not outer:
        return {}
    op = _checkpoint.checkpoint
    node = op.build(op.signature.bind((outer,), {"bodies": (body,), "stateful": stateful}))
    return dict(zip(results, node.results, strict=True))

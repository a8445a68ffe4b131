"""Variables, groups, and a function for each public operator.

Tensor inputs go by position or keyword, and may be numbers or arrays. Every operator takes `name=`.
On eager tensors an operator computes, and gives tensors.
"""

from __future__ import annotations

import inspect as _inspect
from collections.abc import Callable as _Callable
from collections.abc import Iterable as _Iterable
from typing import Any

from symgrad import _suggestions
from symgrad import ops as _ops
from symgrad import sequences as _sequences
from symgrad import sparse as _sparse
from symgrad import symbol as _symbol
from symgrad._expressions import distributions as _distributions
from symgrad._expressions import indexing as _indexing
from symgrad._expressions import selection as _selection
from symgrad._expressions.control import cond, fori_loop, scan, while_loop
from symgrad._expressions.expression import BUILDERS as _BUILDERS
from symgrad.eager import calls as _calls
from symgrad.eager import forms as _forms
from symgrad.ir import op as _op
from symgrad.ir import registry as _registry
from symgrad.ir.ops import sources as _sources
from symgrad.ir.ops.tensor_distributions import WITH_TENSORS as _WITH_TENSORS
from symgrad.symbol import Symbol
from symgrad.transforms import custom_gradient


def Variable(
    name: str, shape: Any = None, dtype: Any = None, init: Any = None, trainable: bool = True
) -> Symbol:
    """Declares an input of a graph, or with `init` a parameter.

    Args:
        name: The keyword by which a compiled function takes it.
        shape: Its lengths, each of which may be a name or `None` to leave it open, as in
            `("batch", 784)`. By default even the number of axes is inferred.
        dtype: A name such as `"float32"`, or a NumPy dtype. By default it is inferred.
        init: Its first value: an array, a number, or a function from a shape to an array. The
            compiled function then holds it as a parameter.
        trainable: Whether optimisers change such a parameter by default.

    Returns:
        A symbol.

    Example:
        >>> sym.Variable("x", shape=("batch", 784), dtype="float32")
        <Symbol x: float32[batch, 784]>
    """
    if not isinstance(name, str):
        raise TypeError(f"a variable's name is a string, not {type(name).__name__}")
    if isinstance(init, Symbol):
        raise TypeError(f"the init of {name!r} is an array, a number or a function, not a symbol")
    return _symbol.apply(_sources.variable, (shape, dtype, init, trainable), {"name": name})


def Group(symbols: _Iterable[Symbol]) -> Symbol:
    """One symbol with the outputs of all of `symbols`, in order. It acts as a tuple of them.

    Example:
        >>> sym.Group([sym.Variable("a"), sym.Variable("b")])
        <Symbol group [a, b]>
    """
    return Symbol(_symbol.values_of(symbols), is_group=True)


def _builder(name: str, op: _op.Op) -> _Callable[..., Any]:
    apply = _distributions.draw if op in _WITH_TENSORS else _calls.apply

    def build(*args: Any, **kwargs: Any) -> Any:
        try:
            return apply(op, args, kwargs, name)
        except TypeError as error:
            _suggestions.explain_keywords(build, f"sym.{name}", kwargs, error)
            raise

    naming = _inspect.Parameter("name", _inspect.Parameter.KEYWORD_ONLY, default=None)
    build.__name__ = build.__qualname__ = name
    build.__doc__ = op.doc
    vars(build)["__signature__"] = _inspect.Signature([*op.signature.as_users_see_it, naming])
    return build


_BUILDERS |= {name: _builder(name, op) for name, op in _registry.OPERATORS.items() if op.public}
_BUILDERS |= _indexing.BUILDERS | _selection.BUILDERS | _sequences.BUILDERS | _forms.BUILDERS
_BUILDERS |= _ops.BUILDERS | _sparse.BUILDERS
__all__ = [
    "Group",
    "Symbol",
    "Variable",
    "cond",
    "custom_gradient",
    "fori_loop",
    "scan",
    "while_loop",
]
__all__ += sorted(_BUILDERS)
_GENERATED = {name for name, builder in _BUILDERS.items() if "__signature__" in vars(builder)}
globals().update(_BUILDERS)  # late, because it hides `sum`, `max` and other built-ins
_suggestions.explain_module(globals(), skip={"Symbol", *_GENERATED})

"""NNVM's arithmetic without broadcasting, where any one shape gives all the others."""

import functools
from collections.abc import Sequence
from typing import Any

from symgrad.ir.constraints import Rule, TypeMismatch, Typing
from symgrad.ir.dtype_rules import any_values, tie_dtypes
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.op import Composition, Op, composition
from symgrad.ir.ops.arithmetic import add, copy, divide, mod, multiply, power, subtract
from symgrad.ir.shape_rules import same_shape


def _unmixed(rule: Rule) -> Rule:
    """Extends `rule` to refuse real tensors beside complex ones, which only broadcasting undoes."""

    def checked(t: Typing) -> None:
        rule(t)
        if t.out.dtype and t.out.dtype.is_complex:
            tie_dtypes(t.out, *(slot for slot in t.inputs if slot.literal is None))

    return checked


def _strict(name: str, op: Op, takes_complex: bool = True) -> Op:
    def expand(lhs: Value, rhs: Value) -> Value:
        return op(lhs, rhs)

    expand.__name__ = name
    expand.__doc__ = f"The result of `{op.name}(lhs, rhs)` for one shape, with no broadcasting."
    strict = Composition(same_shape, _unmixed(op.dtype), takes_complex=takes_complex).define(expand)
    strict.gradients = op.gradients
    return strict


elemwise_add = _strict("elemwise_add", add)
elemwise_sub = _strict("elemwise_sub", subtract)
elemwise_mul = _strict("elemwise_mul", multiply)
elemwise_div = _strict("elemwise_div", divide)
elemwise_mod = _strict("elemwise_mod", mod, takes_complex=False)
elemwise_pow = _strict("elemwise_pow", power)


def _count_args(inputs: Sequence[Value], attrs: Attrs) -> Attrs:
    if attrs["num_args"] not in (None, len(inputs)):
        raise TypeMismatch(f"num_args is {attrs['num_args']}, but there are {len(inputs)} inputs")
    return {"num_args": len(inputs)}


def _term_gradient(g: Value, out: Value, *_: Any, **__: Any) -> Value:
    # The gradients of the user's own sum have names, and so need nodes.
    return g if out.node.is_backward else copy(g)


@composition(
    same_shape,
    _unmixed(any_values),
    complete=_count_args,
    gradient=[_term_gradient],
    takes_complex=True,
)
def elemwise_sum(*args: Value, num_args: int | None = None) -> Value:
    """The sum of the tensors `args`, which have one shape. A `num_args` must be their number."""
    return functools.reduce(add, args)

"""Keeping an operator in a graph for the state that it changes."""

from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import tie_dtypes
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.shape_rules import tie_shapes


def _dtype(t: Typing) -> None:
    tie_dtypes(t["data"], t.out)


@composition(
    lambda t: tie_shapes(t["data"], t.out),
    _dtype,
    gradient=[lambda g, out, data, effect: g, None],
    public=False,
    takes_complex=True,
)
def with_effect(data: Value, effect: Value) -> Value:
    """`data`. Whatever computes it also makes the changes of state behind `effect`."""
    return data

"""Reading the bits of one dtype as another."""

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, dtype_attribute
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.primitives import elementwise


def _bitcast_dtype(t: Typing) -> None:
    source, target = t["data"].dtype, t.attrs["dtype"]
    Domain.NUMBERS.check(target)
    if source is not None and source.bits != target.bits:
        raise TypeMismatch(f"{source} and {target} differ in width")
    if source is not None:
        Domain.NUMBERS.check(source)
    dtype_attribute(t)


@elementwise(_bitcast_dtype, differentiable=False)
def bitcast(data: Array, dtype: DType) -> Array:
    """The bits of `data`, read as a `dtype` of the same width, like NumPy's `view`."""
    return data.view(dtype.numpy)

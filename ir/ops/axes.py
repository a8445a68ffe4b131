"""Rearrangements that `vmap` and `jacobian` need before any rank is known."""

from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.logic import equal
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import reshape_to, transpose
from symgrad.ir.shape_rules import axis_index, forwards
from symgrad.ir.types import Shape, TensorType, product


def _order(rank: int, source: int, destination: int) -> list[int]:
    order = list(range(rank))
    order.insert(axis_index(destination, rank), order.pop(axis_index(source, rank)))
    return order


def _moved(data: Shape, source: int, destination: int) -> Shape:
    return tuple(data[axis] for axis in _order(len(data), source, destination))


@composition(forwards(_moved), same_dtype, takes_complex=True)
def moveaxis(data: Value, source: int, destination: int) -> Value:
    """The tensor `data` with its axis `source` moved to `destination`, and the others in order.

    Example:
        >>> sym.moveaxis(sg.Tensor(np.ones((2, 3, 4))), 0, -1).shape
        (3, 4, 2)
    """
    return transpose(data, _order(data.ndim, source, destination))


@composition(
    forwards(lambda like: (product(like), *like)),
    same_dtype,
    gradient=[None],
    public=False,
    takes_complex=True,
)
def basis(like: Value, *, result: TensorType) -> Value:
    """For each element of `like`, a tensor of its type that is 1 there and 0 elsewhere."""
    positions = iota(like.size)
    ones = equal(reshape_to(positions, (like.size, 1)), positions)
    return reshape_to(cast(ones, like.dtype), result.shape)


@composition(
    forwards(lambda data, like: like + data[1:]), same_dtype, public=False, takes_complex=True
)
def unflatten_rows(data: Value, like: Value, *, result: TensorType) -> Value:
    """Arranges the rows of `data`, one for each element of `like`, in the shape of `like`."""
    return reshape_to(data, result.shape)

"""Layers whose weight is one matrix."""

from typing import Unpack

from symgrad import sym
from symgrad._checks import check_count
from symgrad.eager.tensor import Tensor
from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import Array
from symgrad.ir.ops.taking import standard_normal
from symgrad.ir.shape_rules import axis_index
from symgrad.ir.types import Shape, product
from symgrad.nn.conventions import Spellings, is_width, unambiguous
from symgrad.nn.layer import Layer, WeightedLayer, WeightOptions
from symgrad.nn.operands import Operand, shape_of


class _Flattening(WeightedLayer):
    """A layer that merges the axes of its input from `base_axis` on."""

    base_axis: int | None

    def _base_axis(self, shape: Shape) -> int:
        if self.base_axis is None and len(shape) == 3:
            raise TypeMismatch(
                f"an input of shape {shape} needs a base_axis: write base_axis=-1 to apply the"
                " layer at each step, as in PyTorch, or base_axis=1 to merge steps and features"
            )
        return 1 if self.base_axis is None else self.base_axis

    def _make_rows(self, count: int, input_shape: Shape) -> None:
        shape = self._whole(input_shape)
        features = product(shape[axis_index(self._base_axis(shape), len(shape)) :])
        self._weight("weight", (count, features))
        self._bias("bias", (count,))

    def _product(self, x: Operand) -> Operand:
        weight, bias = self.params["weight"], self.params.get("bias")
        base_axis = self._base_axis(getattr(x, "shape", None) or ())
        return sym.dense(x, weight, bias, None, bias is not None, base_axis)


def _respelled(*args: object, **_: object) -> Spellings | None:
    if len(args) == 2 and is_width(args[1]):
        return Spellings(f"{args[1]}", f"{args[0]}, base_axis={args[1]}")
    return None


class Dense(_Flattening):
    """`x @ weight.T + bias`, after merging the axes of `x` from `base_axis` on.

    By default those are all but the batch axis. An input with three axes may be a batch of
    sequences, so it needs a choice: `base_axis=-1` leaves all axes but the last alone.
    """

    @unambiguous(_respelled)
    def __init__(
        self, units: int, base_axis: int | None = None, **options: Unpack[WeightOptions]
    ) -> None:
        super().__init__(**options)
        self.units, self.base_axis = check_count("units", units), base_axis

    def build(self, input_shape: Shape) -> None:
        self._make_rows(self.units, input_shape)

    def forward(self, x: Operand) -> Operand:
        return self._product(x)


class Maxout(_Flattening):
    """A dense layer with `units * pool_size` outputs, then the maximum of each run of those."""

    def __init__(
        self,
        units: int,
        pool_size: int,
        *,
        base_axis: int | None = None,
        **options: Unpack[WeightOptions],
    ) -> None:
        super().__init__(**options)
        self.units, self.base_axis = check_count("units", units), base_axis
        self.pool_size = check_count("pool_size", pool_size)

    def build(self, input_shape: Shape) -> None:
        self._make_rows(self.units * self.pool_size, input_shape)

    def forward(self, x: Operand) -> Operand:
        pieces = self._product(x)
        kept = [0] * (len(shape_of(pieces)) - 1)
        return sym.max(sym.reshape(pieces, (*kept, self.units, self.pool_size)), axis=-1)


class Embedding(WeightedLayer):
    """Looks indices up in one table, which starts standard normal. `ignore_index` gives zeros."""

    def __init__(
        self,
        num_embeddings: int,
        dim: int,
        ignore_index: int | None = None,
        **options: Unpack[WeightOptions],
    ) -> None:
        super().__init__(**options)
        self.num_embeddings = check_count("num_embeddings", num_embeddings)
        self.dim, self.ignore_index = check_count("dim", dim), ignore_index

    def build(self, input_shape: Shape) -> None:
        self._weight("weight", (self.num_embeddings, self.dim), standard_normal)

    def forward(self, indices: Operand) -> Operand:
        return sym.embedding(indices, self.params["weight"], ignore_index=self.ignore_index)

    def _shape_to_build(self, /, *args: object, **kwargs: object) -> Shape:
        return (None,)  # the table's shape does not depend on the input's

    def _as_tensor(self, array: Array) -> Tensor:
        return Layer._as_tensor(self, array)  # a narrow float would round the indices

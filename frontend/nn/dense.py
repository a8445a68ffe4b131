"""Layers whose weight is one matrix."""

from typing import Unpack

from symgrad import sym
from symgrad.checks import check_count
from symgrad.eager.tensor import Tensor
from symgrad.ir.dtypes import Array
from symgrad.ir.ops.taking import standard_normal
from symgrad.ir.shape_rules import axis_index
from symgrad.ir.types import Shape, product
from symgrad.nn.layer import Layer, WeightedLayer, WeightOptions
from symgrad.nn.operands import Operand


class Dense(WeightedLayer):
    """`x @ weight.T + bias`, after merging the axes of `x` from `base_axis` on.

    `base_axis=-1` leaves all axes but the last alone, as a sequence model needs.
    """

    def __init__(self, units: int, base_axis: int = 1, **options: Unpack[WeightOptions]) -> None:
        super().__init__(**options)
        self.units, self.base_axis = check_count("units", units), base_axis

    def build(self, input_shape: Shape) -> None:
        shape = self._whole(input_shape)
        features = product(shape[axis_index(self.base_axis, len(shape)) :])
        self._weight("weight", (self.units, features))
        self._bias("bias", (self.units,))

    def forward(self, x: Operand) -> Operand:
        weights = self.params
        bias = weights.get("bias")
        return sym.dense(x, weights["weight"], bias, None, bias is not None, self.base_axis)


class Maxout(WeightedLayer):
    """A dense layer with `units * pool_size` outputs, then the maximum of each run of those."""

    def __init__(self, units: int, pool_size: int, **options: Unpack[WeightOptions]) -> None:
        super().__init__(**options)
        self.units = check_count("units", units)
        self.pool_size = check_count("pool_size", pool_size)

    def build(self, input_shape: Shape) -> None:
        self._weight("weight", (self.units * self.pool_size, product(input_shape)))
        self._bias("bias", (self.units * self.pool_size,))

    def forward(self, x: Operand) -> Operand:
        pieces = sym.dense(x, **self.params, use_bias="bias" in self.params, base_axis=1)
        return sym.max(sym.reshape(pieces, (0, self.units, self.pool_size)), axis=2)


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
        return (None,)  # the table's does not depend on it, so it need not be known

    def _as_tensor(self, array: Array) -> Tensor:
        return Layer._as_tensor(self, array)  # a narrow float would round the indices

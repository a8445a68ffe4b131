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
    """A fully connected layer, `x @ weight.T + bias`, with a weight of shape (units, inputs).

    Unlike PyTorch's `Linear`, it infers the number of inputs on its first call.

    Args:
        units: The number of outputs.
        base_axis: The axes of `x` from this one on are merged into the inputs: by default all but
            the batch axis. An input with three axes may be a batch of sequences, so it needs a
            choice: -1 leaves all axes but the last alone.
        **options: `name`, `dtype` and `input_size` are as for `Module`. `initializer` gives the
            weight's first value: a function of its shape, an array or a number. `use_bias=False`
            leaves out the bias, which otherwise starts at 0. Each optimiser step adds
            `weight_decay` times the weight to its gradient.

    Example:
        >>> layer = nn.Dense(3)
        >>> layer(np.ones((8, 4))).shape, layer.params["weight"].shape
        ((8, 3), (3, 4))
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
        """The outputs for `x`, with `units` in place of the merged axes."""
        return self._product(x)


class Maxout(_Flattening):
    """A dense layer with `units * pool_size` outputs, then the maximum of each run of those.

    Args:
        units: The number of outputs after the maximum.
        pool_size: The length of a run.
        base_axis: As for `Dense`.
        **options: The keywords that `Dense` takes, such as `name` and `initializer`.
    """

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
        """The outputs for `x`, with `units` in place of the merged axes."""
        pieces = self._product(x)
        kept = [0] * (len(shape_of(pieces)) - 1)
        return sym.max(sym.reshape(pieces, (*kept, self.units, self.pool_size)), axis=-1)


class Embedding(WeightedLayer):
    """Looks indices up in a learned table, which starts standard normal.

    Args:
        num_embeddings: The number of rows.
        dim: The length of a row.
        ignore_index: An index that gives a row of zeros, and no gradient.
        **options: The keywords that `Dense` takes, such as `name` and `initializer`.

    Example:
        >>> nn.Embedding(1000, 64)(np.array([[3, 1, 4]])).shape
        (1, 3, 64)
    """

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
        """The rows at `indices`, of shape `(*indices.shape, dim)`."""
        return sym.embedding(indices, self.params["weight"], ignore_index=self.ignore_index)

    def _shape_to_build(self, /, *args: object, **kwargs: object) -> Shape:
        return (None,)  # the table's shape does not depend on the input's

    def _as_tensor(self, array: Array) -> Tensor:
        return Layer._as_tensor(self, array)  # a narrow float would round the indices

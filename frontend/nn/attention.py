"""Multi-head attention."""

from typing import ClassVar, Unpack

from symgrad import sym
from symgrad._checks import check_count, check_flag
from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import Array
from symgrad.ir.types import Shape
from symgrad.nn.conventions import WIDTH_FIRST
from symgrad.nn.layer import WeightedLayer, WeightOptions, row_blocks
from symgrad.nn.operands import Operand, shape_of

_PROJECTIONS = "query", "key", "value", "output"


class MultiHeadAttention(WeightedLayer):
    """Multi-head attention on (..., length, width) data.

    Each of the query, key, value and output projections has a (width, width) weight and a bias.

    Args:
        heads: The number of heads, which divides the width.
        causal: Whether no position sees a later one.
        **options: The keywords that `Dense` takes, such as `name` and `initializer`.

    Example:
        >>> nn.MultiHeadAttention(4, causal=True)(sym.Variable("x", (8, 20, 64))).shape
        (8, 20, 64)
    """

    _pytorch_names: ClassVar = {"out_proj.weight": "output_weight", "out_proj.bias": "output_bias"}

    def __init__(self, heads: int, causal: bool = False, **options: Unpack[WeightOptions]) -> None:
        super().__init__(**options)
        self.heads = check_count("heads", heads)
        self.causal = check_flag("causal", causal, WIDTH_FIRST)

    def build(self, input_shape: Shape) -> None:
        width = self._whole(input_shape)[-1]
        if isinstance(width, int) and width % self.heads:
            raise TypeMismatch(f"a width of {width} does not split into {self.heads} heads")
        for role in _PROJECTIONS:
            self._weight(f"{role}_weight", (width, width))
            self._bias(f"{role}_bias", (width,))

    def forward(self, x: Operand, memory: Operand = None, mask: Operand = None) -> Operand:
        """Attends from each position of `x`.

        Args:
            x: The source of the queries, (..., queries, width).
            memory: The source of the keys and values, (..., keys, width). By default it is `x`.
            mask: Broadcasts to (..., heads, queries, keys). A bool mask is true where a query may
                attend, and a float mask is added to the scores.

        Returns:
            A result in the shape of `x`.
        """
        memory = x if memory is None else memory
        queries = self._heads("query", x)
        keys, values = self._heads("key", memory), self._heads("value", memory)
        mixed = sym.swapaxes(sym.attention(queries, keys, values, mask, self.causal), -3, -2)
        leading = (0,) * (len(shape_of(mixed)) - 2)
        return self._projected("output", sym.reshape(mixed, (*leading, -3)))

    def _from_pytorch(self, arrays: dict[str, Array]) -> dict[str, Array]:
        found = super()._from_pytorch(arrays)
        for kind in "weight", "bias":
            if (name := f"in_proj_{kind}") in found:
                names = [f"{role}_{kind}" for role in _PROJECTIONS[:3]]
                found |= zip(names, row_blocks(name, found.pop(name), 3), strict=True)
        return found

    def _heads(self, role: str, x: Operand) -> Operand:
        """(..., heads, length, width / heads)."""
        if (rank := len(shape_of(x))) < 2:
            raise TypeMismatch("the input needs an axis of positions and one of features")
        split = (*(0,) * (rank - 1), -4, self.heads, -1)
        return sym.swapaxes(sym.reshape(self._projected(role, x), split), -3, -2)

    def _projected(self, role: str, x: Operand) -> Operand:
        weight, bias = self.params[f"{role}_weight"], self.params.get(f"{role}_bias")
        return sym.dense(x, weight, bias, use_bias=bias is not None)

"""Builds the nodes of an ONNX graph. They get their names only when the file is put together."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from symgrad.ir.attributes import exact_key
from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.infix import Infix
from symgrad.ir.origin import Origin
from symgrad.ir.rounding import safe_to_round
from symgrad.ir.types import Dim, Shape, TensorType
from symgrad.onnx.writing.arithmetic import Computed, Tree, may_be_negative
from symgrad.onnx.writing.kernels import working_dtype

OPSET = 21

_INFIX = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "floor_divide": "Div",
    "negative": "Neg",
    "abs": "Abs",
    "mod": "Mod",
    "power": "Pow",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "bitwise_xor": "Xor",
    "invert": "Not",
}
_ARITHMETIC = {"+": "Add", "*": "Mul", "//": "Div", "min": "Min", "max": "Max"}


class Unwritable(Exception):
    """Raised by a rule or an expansion that cannot write a node, with the reason."""


_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


@dataclass(frozen=True, eq=False)
class OnnxValue(Infix):
    """A value in the ONNX graph. Infix is ONNX's: `//` truncates, and `&` takes only bools."""

    builder: OnnxBuilder
    wire: int
    dtype: DType
    known_shape: Shape | None = None
    """Set on a rule's operands, but seldom on its intermediate values. No length is `None`."""
    array: Array | None = None
    """The elements of a constant."""

    @property
    def type(self) -> TensorType:
        return TensorType(self.known_shape, self.dtype)

    @property
    def shape(self) -> Shape:
        if self.known_shape is None:
            raise Unwritable("nothing says how many axes an operand has")
        return self.known_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def length(self, axis: int) -> Length:
        if isinstance(dim := self.shape[axis], int):
            return dim
        return self.builder.op("Gather", self.builder.op("Shape", self), np.int64(axis % self.ndim))

    @property
    def lengths(self) -> list[Length]:
        return [*map(self.length, range(self.ndim))]

    def shaped(self, shape: Iterable[Dim] | None) -> OnnxValue:
        """The same tensor, which the caller knows to have this shape."""
        return replace(self, known_shape=None if shape is None else tuple(shape))

    def _apply(self, operator: str, *operands: Any) -> OnnxValue:
        return self.builder.op(_INFIX[operator], *operands)


Length: TypeAlias = int | OnnxValue
"""A number, or the int64 scalar that computes it."""


class OnnxNode(NamedTuple):
    """An ONNX node. An optional input that is left out is `None`."""

    kind: str
    inputs: Sequence[OnnxValue | None]
    outputs: Sequence[OnnxValue]
    attributes: Mapping[str, Any]


class Subgraph(NamedTuple):
    inputs: Sequence[OnnxValue]
    nodes: Sequence[OnnxNode]
    outputs: Sequence[OnnxValue]


class _SchemaDTypes(NamedTuple):
    leading: int
    """The input whose dtype the operator computes in."""
    is_data: Sequence[bool]
    """Which inputs have that dtype. The last entry serves any further ones."""
    results: Sequence[DType | None]
    """Each output's dtype, or `None` if it is that of the leading input."""


@functools.cache
def _schema_dtypes(kind: str) -> _SchemaDTypes:
    schema = onnx.defs.get_schema(kind, OPSET)
    leading = 1 if kind == "Where" else 0
    data = schema.inputs[leading].type_str
    allowed = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}

    def own_dtype(type_name: str) -> DType:
        is_bool = allowed.get(type_name) == ["tensor(bool)"]
        return DType.bool if is_bool else DType.int64

    results = [None if y.type_str == data else own_dtype(y.type_str) for y in schema.outputs]
    return _SchemaDTypes(leading, [x.type_str == data for x in schema.inputs], results)


def element_type(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy))


class OnnxBuilder:
    """Collects nodes and initialisers, and merges equal constants and equal nodes."""

    def __init__(self) -> None:
        self.opset = OPSET
        self.streams: dict[int, Origin] = {}
        """The wires of random streams, which nothing that stays in the file may read."""
        self.nodes: list[OnnxNode] = []
        self.initializers: dict[int, Array] = {}
        self.preferred_names: dict[int, str] = {}
        self._wires = itertools.count()
        self._constants: dict[Hashable, OnnxValue] = {}
        self._made: dict[Hashable, Sequence[OnnxValue]] = {}
        self._axes: dict[str, tuple[OnnxValue, int]] = {}  # where each named length can be read

    def tensor(self, dtype: DType, shape: Shape | None = None) -> OnnxValue:
        return OnnxValue(self, next(self._wires), dtype, shape)

    def weight(self, array: Array) -> OnnxValue:
        """An initialiser that is never merged with another, nor taken for a constant."""
        tensor = self.tensor(as_dtype(array.dtype), array.shape)
        self.initializers[tensor.wire] = array
        return tensor

    def constant(self, data: Any, dtype: DType | None = None) -> OnnxValue:
        array = np.asarray(safe_to_round(data, dtype), dtype and dtype.numpy)
        if (key := exact_key(array)) not in self._constants:
            self._constants[key] = replace(self.weight(array), array=array)
        return self._constants[key]

    def node(
        self,
        kind: str,
        inputs: Sequence[OnnxValue | None],
        dtypes: Iterable[DType],
        /,
        **given: Any,
    ) -> list[OnnxValue]:
        """Appends a node as given, with no casts and no merging."""
        outputs = [*map(self.tensor, dtypes)]
        self.nodes.append(OnnxNode(kind, inputs, outputs, given))
        return outputs

    def _shared_node(
        self, kind: str, inputs: Sequence[OnnxValue | None], dtypes: list[DType], **attributes: Any
    ) -> Sequence[OnnxValue]:
        key = (
            kind,
            tuple(x if x is None else x.wire for x in inputs),
            len(dtypes),
            exact_key(attributes),
        )
        if key not in self._made:
            self._made[key] = self.node(kind, inputs, dtypes, **attributes)
        return self._made[key]

    def op(self, kind: str, *operands: Any, **attributes: Any) -> OnnxValue:
        if kind in _NEUTRAL:
            dtype = next(x.dtype for x in operands if isinstance(x, OnnxValue))
            operands = tuple(self._operand(x, dtype) for x in operands)
            if any(_seems_neutral(kind, x) for x in operands):
                return self._in_disguise(kind, *operands)
        return self.outputs(kind, 1, *operands, **attributes)[0]

    def _in_disguise(self, kind: str, left: OnnxValue, right: OnnxValue) -> OnnxValue:
        """The same arithmetic, in a form that onnxruntime does not drop."""
        if kind in ("Add", "Sub"):
            return self.op("Sum", left, right if kind == "Add" else self.op("Neg", right))
        return self.outputs(kind, 1, self.op("Neg", left), self.op("Neg", right))[0]

    def outputs(self, kind: str, count: int, *operands: Any, **attributes: Any) -> list[OnnxValue]:
        """Appends a node, with casts around it if onnxruntime has no kernel for its dtype.

        A Python number among the operands takes the data's dtype, and a list becomes int64.
        """
        leading, is_data, results = _schema_dtypes(kind)
        dtype = next(x.dtype for x in operands[leading:] if isinstance(x, OnnxValue))
        if (working := working_dtype(kind, dtype)) is None:
            raise Unwritable(f"onnxruntime has no {kind} for {dtype}")
        inputs = [None if x is None else self._operand(x, dtype) for x in operands]
        for position, x in enumerate(inputs):
            if x is not None and is_data[min(position, len(is_data) - 1)]:
                inputs[position] = self.cast(x, working)
        own = [results[min(index, len(results) - 1)] for index in range(count)]
        found = self._shared_node(kind, inputs, [fixed or working for fixed in own], **attributes)
        return [self.cast(y, fixed or dtype) for y, fixed in zip(found, own, strict=True)]

    def _operand(self, operand: Any, dtype: DType) -> OnnxValue:
        if isinstance(operand, OnnxValue):
            return operand
        if isinstance(operand, list | tuple | range):
            return self.vector(operand)
        return self.constant(operand, None if hasattr(operand, "dtype") else dtype)

    def cast(self, data: OnnxValue, dtype: DType) -> OnnxValue:
        """A plain `Cast`, which is undefined for a float that the integer dtype cannot hold."""
        if data.dtype is dtype:
            return data
        (result,) = self._shared_node("Cast", [data], [dtype], to=element_type(dtype))
        return result.shaped(data.known_shape)

    def scalar(self, length: Length | Dim) -> OnnxValue:
        length = self.length(length)
        return length if isinstance(length, OnnxValue) else self.constant(length, DType.int64)

    def vector(self, lengths: Iterable[Length | Dim]) -> OnnxValue:
        """Some lengths as one int64 tensor."""
        parts: list[OnnxValue] = []
        resolved = map(self.length, lengths)
        for is_computed, run in itertools.groupby(resolved, lambda x: isinstance(x, OnnxValue)):
            if is_computed:
                parts += (self.op("Unsqueeze", length, [0]) for length in run)
            else:
                parts.append(self.constant([*run], DType.int64))
        if len(parts) > 1:
            return self.op("Concat", *parts, axis=0)
        return parts[0] if parts else self.constant([], DType.int64)

    def learn_lengths(self, tensor: OnnxValue) -> OnnxValue:
        """Records `tensor` as the place to read each of its named lengths at run time."""
        for axis, dim in enumerate(tensor.known_shape or ()):
            if isinstance(dim, str):
                self._axes.setdefault(dim, (tensor, axis))
        return tensor

    def length(self, dim: Length | Dim) -> Length:
        """A dimension as a number, or as the nodes that compute it at run time."""
        if not isinstance(dim, str) and dim is not None:
            return dim
        if dim in self._axes:
            tensor, axis = self._axes[dim]
            return tensor.length(axis)
        if isinstance(dim, Computed):
            return self._evaluated(dim.tree)
        raise Unwritable("it needs a length that cannot be worked out when the file runs")

    def _evaluated(self, tree: Tree) -> OnnxValue:
        if not isinstance(tree, tuple):
            return self.scalar(tree)
        sign, left, right = tree[0], self._evaluated(tree[1]), self._evaluated(tree[2])
        if sign == "//":
            if isinstance(tree[2], tuple | str):  # a guard is tested even if an earlier one fails
                right = self.op("Max", right, 1)
            if may_be_negative(tree[1]):  # Div rounds towards zero
                left -= left % right
        return self.op(_ARITHMETIC[sign], left, right)

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[OnnxNode]]:
        """Collects the nodes of a subgraph. They may reuse outer nodes, but not the reverse."""
        outer = self.nodes, self._made, self._axes
        self.nodes, self._made, self._axes = [], dict(self._made), dict(self._axes)
        try:
            yield self.nodes
        finally:
            self.nodes, self._made, self._axes = outer


def _seems_neutral(kind: str, operand: OnnxValue) -> bool:
    """onnxruntime drops `x + 1e-50` and `x * (1 + 1e-10)`, as it reads the number as a float32."""
    array = operand.array
    if array is None or array.size != 1 or array.dtype != np.float64 or abs(array.item()) > 2:
        return False
    return bool(np.float32(array.item()) == _NEUTRAL[kind] != array.item())

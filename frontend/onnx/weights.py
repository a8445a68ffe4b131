"""Which initialisers are weights. A file does not say, so their values and uses decide."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symgrad.ir.dtypes import widened_array
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.sources import variable
from symgrad.ir.snapshots import set_aside
from symgrad.onnx.ops.node import onnx_node
from symgrad.passes.static_values import static_values

_MASK = 1e30  # masks use such magnitudes for minus infinity, and no trained weight does
_CHUNK = 1 << 17  # elements, which stay in the cache for the second pass

# The positions of inputs that hold statistics or settings, which must not be trained.
_STATISTICS = {
    "BatchNormalization": (3, 4),
    "DequantizeLinear": (1,),
    "QuantizeLinear": (1,),
    "QLinearConv": (1, 4, 6),
    "QLinearMatMul": (1, 4, 6),
    "NegativeLogLikelihoodLoss": (2,),
    "SoftmaxCrossEntropyLoss": (2,),
    "RotaryEmbedding": (1, 2),
    "Clip": (1, 2),
    "OneHot": (2,),
    "RoiAlign": (1,),
    "com.microsoft.DequantizeLinear": (1,),
    "com.microsoft.DynamicQuantizeMatMul": (2,),
    "com.microsoft.GatherBlockQuantized": (2,),
    "com.microsoft.GroupQueryAttention": (7, 8),
    "com.microsoft.MatMulIntegerToFloat": (2, 3),
    "com.microsoft.MatMulNBits": (2, 3),
    "com.microsoft.QAttention": (3, 4),
    "com.microsoft.QGemm": (1, 4, 7),
    "com.microsoft.QuantizeLinear": (1,),
    "com.microsoft.RotaryEmbedding": (2, 3),
}


def parameters(initialisers: Iterable[Value], nodes: Sequence[Node]) -> dict[Value, Value]:
    """A variable for each of the constants that holds a weight or a statistic."""
    static, statistics = static_values(nodes), _statistics(nodes)
    return {
        value: parameter(value.node, trainable=value not in statistics)
        for value in initialisers
        if value not in static and _looks_like_a_weight(value)
    }


def parameter(source: Node, trainable: bool) -> Value:
    """A variable with the name and the array of a constant, or of another variable."""
    array = source.attrs["init" if source.op is variable else "array"]
    attrs = {"shape": array.shape, "dtype": source.out.dtype, "init": array, "trainable": trainable}
    return variable.node((), (), variable.signature.bind((), attrs), source.name, source.origin).out


def _looks_like_a_weight(value: Value) -> bool:
    if not value.dtype.is_float or value.ndim == 0 or value.size == 0:
        return False
    array = value.node.attrs["array"].reshape(-1)
    parts = (widened_array(array[at : at + _CHUNK]) for at in range(0, array.size, _CHUNK))
    is_moderate = all(float(part.min()) > -_MASK and float(part.max()) < _MASK for part in parts)
    set_aside(array)
    return is_moderate


def _statistics(nodes: Sequence[Node]) -> set[Value]:
    found = set()
    for node in (node for node in reversed(nodes) if node.op is onnx_node):
        kind = node.attrs["kind"]
        if kind in ("Identity", "Cast") and node.out in found:  # as exporters deduplicate arrays
            found.add(node.inputs[0])
        for position, value in zip(node.attrs["positions"], node.inputs, strict=True):
            if position in _STATISTICS.get(kind, ()):
                found.add(value)
    return found

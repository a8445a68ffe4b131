"""Rewrites nodes of older opsets into the current form, which the converters expect."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array

CURRENT_FORMS = 21
"""No operator has changed its form since this opset. Later ones only add to it."""

FORMER_NAMES = {"Upsample": "Resize", "Scatter": "ScatterElements"}

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare".split()  # noqa: SIM905

# For each operator: the opset in which attributes became inputs, and their positions.
_MOVED: dict[str, tuple[int, dict[str, int]]] = {
    "Clip": (11, {"min": 1, "max": 2}),
    "DFT": (20, {"axis": 2}),
    "Dropout": (12, {"ratio": 1}),
    "Pad": (11, {"pads": 1, "value": 2}),
    "ReduceSum": (13, {"axes": 1}),
    "Slice": (10, {"starts": 1, "ends": 2, "axes": 3}),
    "Split": (13, {"split": 1}),
    "Squeeze": (13, {"axes": 1}),
    "TopK": (10, {"k": 1}),
    "Unsqueeze": (13, {"axes": 1}),
    "Upsample": (9, {"scales": 1}),
    **{f"Reduce{kind}": (18, {"axes": 1}) for kind in _REDUCTIONS},
}

# Defaults that changed: the opset of the change, and what they were.
_FORMER_DEFAULTS: dict[str, tuple[int, dict[str, Any]]] = {
    "DFT": (20, {"axis": 1}),
    "Hardmax": (13, {"axis": 1}),
    "LogSoftmax": (13, {"axis": 1}),
    "Softmax": (13, {"axis": 1}),
    "RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"}),
}


@dataclass
class NodeSpec:
    """An ONNX node. An input is a value's name, an array, a nested node's output, or `None`."""

    kind: str
    inputs: list[str | Array | NodeSpec | None]
    attributes: dict[str, Any]
    dtype: Any = None
    """The dtype of its first output, if it is nested in another node."""


def upgraded(spec: NodeSpec, opset: int, outputs: int, rank: int | None, dtype: Any) -> NodeSpec:
    """`rank` and `dtype` are those of the first input, as far as they are known."""
    since, defaults = _FORMER_DEFAULTS.get(spec.kind, (0, {}))
    spec = NodeSpec(
        spec.kind, [*spec.inputs], (defaults if opset < since else {}) | spec.attributes
    )
    since, moved = _MOVED.get(spec.kind, (0, {}))
    for name, position in moved.items() if opset < since else ():
        if name in spec.attributes:
            spec.inputs += [None] * (position + 1 - len(spec.inputs))
            spec.inputs[position] = _as_input(name, spec.attributes.pop(name), dtype)
    attributes = spec.attributes
    match spec.kind:
        case "Softmax" | "LogSoftmax" | "Hardmax" if opset < 13:
            return _over_flattened(spec, rank, dtype)
        case "Upsample" | "Resize" if spec.kind == "Upsample" or opset < 11:
            attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            spec.inputs.insert(1, None)
            if spec.kind == "Resize" and attributes.get("mode", "nearest") == "nearest":
                return _shrunk_first(spec, dtype)
        case "Split" if opset < 18 and all(operand is None for operand in spec.inputs[1:]):
            attributes["num_outputs"] = outputs
        case "GridSample" if opset < 20 and "mode" in attributes:
            attributes["mode"] = str(attributes["mode"]).removeprefix("bi")
        case "BatchNormalization" if opset < 14:
            if attributes.get("spatial") == 1:
                del attributes["spatial"]
            if outputs > 1:
                attributes["training_mode"] = 1
    spec.kind = FORMER_NAMES.get(spec.kind, spec.kind)
    return spec


def _as_input(name: str, attribute: Any, dtype: Any) -> Array:
    if name in ("min", "max", "value"):
        with np.errstate(over="ignore"):
            return np.array(attribute, np.float32).astype(dtype or np.float32)
    kind = np.float32 if name in ("ratio", "scales") else np.int64
    return np.array([attribute] if name == "k" else attribute, kind)


def _shrunk_first(spec: NodeSpec, dtype: Any) -> NodeSpec:
    """Splits a nearest `Resize` of opset 10, which rounds up when shrinking and else down."""
    scales_and_one = [*spec.inputs[2:], np.ones(1, np.float32)]
    lesser, greater = (NodeSpec(kind, scales_and_one, {}, np.float32) for kind in ("Min", "Max"))
    upwards = spec.attributes | {"nearest_mode": "ceil"}
    shrunk = NodeSpec("Resize", [*spec.inputs[:2], lesser], upwards, dtype)
    return NodeSpec("Resize", [shrunk, None, greater], spec.attributes)


def _over_flattened(spec: NodeSpec, rank: int | None, dtype: Any) -> NodeSpec:
    """Before opset 13, the softmax operators flatten all the axes from `axis` on into one."""
    axis, data = spec.attributes["axis"], spec.inputs[:1]
    if axis == -1 or (rank is not None and axis == rank - 1):
        return spec
    # The leading axes stay apart, so that it can fuse with its neighbours along any of them.
    leading, merged = (NodeSpec("Shape", data, {side: axis}, np.int64) for side in ("end", "start"))
    width = NodeSpec("ReduceProd", [merged], {}, np.int64)
    shape = NodeSpec("Concat", [leading, width], {"axis": 0}, np.int64)
    flattened = NodeSpec("Reshape", [*data, shape], {"allowzero": 1}, dtype)
    rows = NodeSpec(spec.kind, [flattened], {"axis": -1}, dtype)
    return NodeSpec("Reshape", [rows, NodeSpec("Shape", data, {}, np.int64)], {"allowzero": 1})

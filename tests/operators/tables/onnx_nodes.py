"""The operator that holds a node of an ONNX file. tests/frontend/onnx has each kind of node."""

import numpy as np

from symgrad import sym
from symgrad.onnx.ops.node import onnx_node
from symgrad.symbol import apply
from tests.operators.cases import Traced


def node(kind, *operands, known=()):
    described = {"attributes": {}, "declared": [(None, None)], "opset": 21, "known": known}
    return apply(
        onnx_node, operands, {"kind": kind, "positions": range(len(operands)), **described}
    )


def expanded(like, x):
    return sym.sin(node("Expand", x, node("Shape", like), known=[1])) * like


CASES = [Traced("onnx_node", expanded, lambda like, x: np.sin(x) * like, (3, 5), (5,))]

ERRORS = []

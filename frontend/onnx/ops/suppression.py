"""`NonMaxSuppression`, in the two forms of `selection`, and the padded picks behind both."""

from typing import Literal

import numpy as np

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.data_lengths import marked_positions
from symgrad.ir.ops.reshaping import stack
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.suppression import non_max_suppression
from symgrad.ir.ops.taking import take
from symgrad.ir.ops.views import concatenate, reshape_to
from symgrad.ir.ops.window_specs import static_shape
from symgrad.ir.types import TensorType
from symgrad.onnx.ops.registry import Known, converts
from symgrad.onnx.ops.selection import COUNTED
from symgrad.passes.decompose import decompose
from symgrad.passes.size_arrays import evaluate
from symgrad.passes.static_values import exact_constant

PADDED = "NonMaxSuppression.padded"


@converts(PADDED)
def _padded(
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Value:
    """For each batch and class, the indices of the boxes that are kept, and then -1."""
    if boxes.ndim != 3 or scores.ndim != 3 or boxes.shape[::2] != (scores.shape[0], 4):
        raise TypeMismatch("boxes must be (batch, n, 4), and scores (batch, classes, n)")
    if center_point_box:
        centre, half = getitem(boxes, (..., slice(2))), getitem(boxes, (..., slice(2, 4))) / 2
        boxes = concatenate(centre - half, centre + half, axis=2)
    return non_max_suppression(
        getitem(boxes, (slice(None), None)),
        scores,
        full((), 0, boxes.dtype) if iou_threshold is None else reshape_to(iou_threshold, ()),
        None if score_threshold is None else reshape_to(score_threshold, ()),
        full((), 0, DType.int64) if limit is None else reshape_to(limit, ()),
    )


@converts("NonMaxSuppression")
def _non_max_suppression(
    boxes: Known,
    scores: Known,
    limit: Known | None = None,
    iou_threshold: Known | None = None,
    score_threshold: Known | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Value:
    settings = (
        x if x is None else exact_constant(x) for x in (limit, iou_threshold, score_threshold)
    )
    padded = _padded(
        exact_constant(boxes), exact_constant(scores), *settings, center_point_box=center_point_box
    )
    (picks,) = evaluate(decompose([padded]))
    rows = np.column_stack([np.argwhere(picks >= 0)[:, :2], picks[picks >= 0]])
    return exact_constant(rows.astype(np.int64))


@converts("NonMaxSuppression" + COUNTED)
def _counted(
    boxes: TensorType,
    scores: TensorType,
    limit: TensorType | None,
    iou_threshold: TensorType | None,
    score_threshold: TensorType | None,
    picks: Value,
    extent: TensorType,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Value:
    _, classes, count = picks.shape
    if picks.size == 0:
        return full((static_shape(extent)[0], 3), 0, DType.int64)
    positions = marked_positions(picks >= 0, static_shape(extent)[0])
    rows = positions // count
    return stack([rows // classes, rows % classes, take(picks, positions)], axis=1)

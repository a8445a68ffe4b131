"""Choosing among an object detector's overlapping boxes."""

import math

from symgrad.ir import body  # as a module, since it imports the operators in turn
from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import Domain
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import maximum, minimum
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.logic import isnan, not_equal, where
from symgrad.ir.ops.overwriting import scatter_set
from symgrad.ir.ops.reductions import reduce_max, reduce_min
from symgrad.ir.ops.reshaping import stack
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.registry import OPERATORS
from symgrad.ir.shape_rules import check_broadcasts, tie_shapes
from symgrad.ir.types import TensorType


def _suppression_shapes(t: Typing) -> None:
    tie_shapes(t["scores"], t.out)
    for setting in t.inputs[2:]:
        setting.unify_shape(())
    boxes, scores = t["boxes"].shape, t["scores"].shape
    if scores == () or (boxes is not None and len(boxes) < 2):
        raise TypeMismatch("boxes must have the shape (..., n, 4), and scores (..., n)")
    if boxes is not None and scores is not None:
        count = same_dim(boxes[-2], scores[-1])
        t["boxes"].unify_shape((*boxes[:-2], count, 4))
        check_broadcasts(boxes[:-2], scores[:-1])


def _suppression_dtypes(t: Typing) -> None:
    for role, threshold in ("boxes", "iou_threshold"), ("scores", "score_threshold"):
        if (dtype := t[role].dtype) is not None:
            Domain.NUMBERS.check(dtype)
            t[role].wanted = t[threshold].wanted = dtype if dtype.is_float else DType.float64
    t["limit"].wanted = DType.int64
    if (dtype := t["limit"].dtype) is not None:
        Domain.INTEGERS.check(dtype)
    t.out.unify_dtype(DType.int64)


def _overlaps(edges: Value, chosen: Value) -> Value:
    """The intersection over union of each box with one. Rows hold two low edges, then two high."""
    own, other = ([getitem(x, at) for at in range(4)] for x in (edges, take_at(edges, chosen, 1)))
    height, width = (
        maximum(minimum(own[at + 2], other[at + 2]) - maximum(own[at], other[at]), 0)
        for at in range(2)
    )
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (own, other)]
    shared = height * width
    return where(shared > 0, shared / (areas[0] + areas[1] - shared), 0)


def _best(scores: Value, is_open: Value) -> Value:
    """The first candidate that has the highest score, or the number of boxes if none is left."""
    count = scores.shape[0]
    top = reduce_max(where(is_open, scores, -math.inf), [0])
    return reshape_to(reduce_min(where(is_open & (scores >= top), iota(count), count), [0]), ())


def _greedy(edges: Value, scores: Value, is_open: Value, threshold: Value, limit: Value) -> Value:
    """The boxes that one row of scores keeps, in an iteration for each."""
    count = scores.shape[0]
    state = [full((), 0, DType.int64), _best(scores, is_open), is_open]
    operands = [*state, full((count,), -1, DType.int64), edges, scores, threshold, limit]

    def test(found: Value, best: Value, *rest: Value) -> list[Value]:
        return [(best < count) & (found < rest[-1])]

    def iteration(found: Value, best: Value, is_open: Value, *rest: Value) -> list[Value]:
        kept, edges, scores, threshold, _ = rest
        is_open = is_open & (_overlaps(edges, best) <= threshold) & not_equal(iota(count), best)
        kept = scatter_set(kept, reshape_to(found, (1,)), reshape_to(best, (1,)), 0, "none")
        return [found + 1, _best(scores, is_open), is_open, kept]

    bodies = tuple(body.body_of([x.type for x in operands], part) for part in (test, iteration))
    return OPERATORS["while_loop"].outputs(*operands, bodies=bodies, carries=4)[3]


@composition(_suppression_shapes, _suppression_dtypes, differentiable=False)
def non_max_suppression(
    boxes: Value,
    scores: Value,
    iou_threshold: Value,
    score_threshold: Value | None = None,
    limit: Value | None = None,
) -> Value:
    """Keeps the best box, drops those that overlap it too much, and repeats.

    It takes a pass over the boxes for each one kept. A box whose score is NaN is never kept.

    Args:
        boxes: Two opposite corners for each box, (..., n, 4). Leading axes broadcast to `scores`.
        scores: The score of each box, (..., n).
        iou_threshold: A box is dropped if its intersection over union with a kept one is greater.
        score_threshold: If given, a box is kept only if its score is greater.
        limit: If given, the most boxes to keep.

    Returns:
        The int64 indices of the kept boxes, best first, and then -1, in the shape of `scores`.
    """
    if scores.size == 0:
        return full(scores.shape, -1, DType.int64)
    count, shape = scores.shape[-1], scores.shape
    sets, rows = math.prod(boxes.shape[:-2]), math.prod(shape[:-1])
    corners = [getitem(reshape_to(boxes, (sets, count, 4)), (..., at)) for at in range(4)]
    edges = [pick(corners[at], corners[at + 2]) for pick in (minimum, maximum) for at in range(2)]
    scores = reshape_to(scores, (rows, count))
    is_open = ~isnan(scores) if score_threshold is None else scores > score_threshold
    which = reshape_to(broadcast(reshape_to(iota(sets), boxes.shape[:-2]), shape[:-1]), (rows,))
    most = full((), count, DType.int64) if limit is None else limit
    stacks = [which, scores, is_open]
    shared = [stack(edges, axis=1), iou_threshold, most]

    def one_row(at: Value, scores: Value, is_open: Value, edges: Value, *how: Value) -> list[Value]:
        return [_greedy(take_at(edges, at, 0), scores, is_open, *how)]

    types = [TensorType(x.shape[1:], x.dtype) for x in stacks] + [x.type for x in shared]
    bodies = (body.body_of(types, one_row),)
    kept = OPERATORS["scan"](*stacks, *shared, bodies=bodies, carries=0, scanned=len(stacks))
    return reshape_to(kept, shape)

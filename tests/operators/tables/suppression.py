import numpy as np

from tests.operators.cases import Case, Error, Input, indices


def overlap(a, b):
    (a_low, a_high), (b_low, b_high) = (np.sort(box.reshape(2, 2), 0) for box in (a, b))
    shared = np.prod(np.maximum(np.minimum(a_high, b_high) - np.maximum(a_low, b_low), 0))
    return shared and shared / (np.prod(a_high - a_low) + np.prod(b_high - b_low) - shared)


def suppress(boxes, scores, iou_threshold, score_threshold=None, limit=None):
    boxes, result = np.broadcast_to(boxes, (*scores.shape, 4)), np.full(scores.shape, -1)
    for row in np.ndindex(scores.shape[:-1]):
        kept = []
        for at in np.argsort(-scores[row], kind="stable"):
            is_apart = all(overlap(boxes[row][at], boxes[row][k]) <= iou_threshold for k in kept)
            if is_apart and (score_threshold is None or scores[row][at] > score_threshold):
                kept.append(at)
        result[row][: len(kept[:limit])] = kept[:limit]
    return result


_NAME = "non_max_suppression"

CASES = [
    Case(_NAME, suppress, (19, 4), (19,), 0.25),
    Case(_NAME, suppress, (2, 1, 9, 4), (2, 3, 9), 0.125, -1.0, 3),
    Case(_NAME, suppress, indices((9, 4), 0, 4, "int32"), indices((2, 9), 0, 2), 0.25),
    Case(_NAME, suppress, (0, 4), (2, 0), 0.5),
]

ERRORS = [
    Error(_NAME, "must have the shape", (4,), (1,), 0.5),
    Error(_NAME, "must be equal", (3, 5), (3,), 0.5),
    Error(_NAME, "must be equal", (3, 4), (2,), 0.5),
    Error(_NAME, "does not broadcast", (2, 3, 4), (3,), 0.5),
    Error(_NAME, "float32", (3, 4), (3,), 0.5, 0.0, Input((), dtype="float32")),
]

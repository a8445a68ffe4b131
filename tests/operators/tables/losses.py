import numpy as np
from scipy import special

from tests.operators.cases import Case, Error, Input, indices, mask, positive


def cross_entropy(
    x,
    label,
    axis=1,
    class_weight=None,
    ignore_index=-1,
    reduction="mean",
    normalize=True,
    label_smoothing=0,
):
    scores = np.moveaxis(special.log_softmax(x, axis), axis, -1).reshape(-1, x.shape[axis])
    weight = np.ones(x.shape[axis]) if class_weight is None else class_weight
    rows = zip(scores, map(int, label.flat), strict=True)
    targets = (1 - label_smoothing) * np.eye(len(weight)) + label_smoothing / len(weight)
    losses = np.array([0.0 if t == ignore_index else -weight * targets[t] @ row for row, t in rows])
    if reduction == "none":
        return losses.reshape(label.shape)
    if normalize == "weights":
        return losses.sum() / weight[label[label != ignore_index]].sum()
    count = np.sum(label != ignore_index) if normalize else len(x)
    return losses.sum() / (max(count, 1) if reduction == "mean" else 1)


def softmax_loss(*args, **kwargs):
    return Case("softmax_cross_entropy", cross_entropy, *args, **kwargs)


CASES = [
    softmax_loss((7, 19), indices((7,), -1, 18)),
    softmax_loss((19, 3), indices((19,), -1, 2, "int8"), class_weight=positive(3)),
    softmax_loss((19, 3), indices((19,), -1, 2, "int32"), normalize=False),
    softmax_loss((7, 3), indices((7,), 0, 3, "uint8"), ignore_index=3, reduction="sum"),
    softmax_loss((7, 3), indices((7,), 0, 2, "uint64")),
    softmax_loss((7, 3), indices((7,), 0, 2), ignore_index=None),
    softmax_loss((7, 3), indices((7, 1), -1, 2, "float32"), reduction="none"),
    softmax_loss((2, 3, 5), indices((2, 5), -1, 2), class_weight=positive(3), reduction="none"),
    softmax_loss((2, 3, 5), indices((2, 3), 0, 4), axis=-1),
    softmax_loss((5,), indices((), 0, 4), axis=0),
    softmax_loss((5, 3), indices((5,), -1, -1)),
    softmax_loss((7, 5), indices((7,), -1, 4), label_smoothing=0.1),
    softmax_loss((19, 3), indices((19,), -1, 2), normalize="weights"),
    softmax_loss(
        (2, 3, 5),
        indices((2, 5), -1, 2),
        class_weight=positive(3),
        normalize="weights",
        label_smoothing=0.3,
    ),
    softmax_loss((5, 1), indices((5,), 0, 0)),
    softmax_loss((0, 3), indices((0,), 0, 2)),
]

ERRORS = [
    Error("softmax_cross_entropy", "from 0 to 1", (2, 3), (2,), label_smoothing=1.5),
    Error("softmax_cross_entropy", "bad normalize", (2, 3), (2,), normalize="weight"),
    Error("softmax_cross_entropy", "must be equal", (2, 3), indices((3,), 0, 1)),
    Error("softmax_cross_entropy", "must be equal", (2, 3), (2, 3)),
    Error("softmax_cross_entropy", "must be equal", (2, 3), (2,), class_weight=Input((2,))),
    Error("softmax_cross_entropy", "at least one class", (2, 0), (2,)),
    Error("softmax_cross_entropy", "not a bool", (2, 3), mask(2)),
    Error("softmax_cross_entropy", "out of range", (3,), ()),
    Error("softmax_cross_entropy", "does not fit int64", (2, 3), (2,), ignore_index=2**63),
    Error("softmax_cross_entropy", "bad reduction", (2, 3), (2,), reduction="no"),
]

import numpy as np
from scipy import special

from tests.operators.cases import ODD, Case, Error, Input, indices, mask, positive


def reduced(losses, reduction, axis=None):
    return losses if reduction == "none" else getattr(np, reduction)(losses, axis)


def sigmoid_cross_entropy(x, t, reduction="mean"):
    return reduced(-special.log_expit(x) * t - (1.0 - t) * special.log_expit(-x), reduction)


def categorical_cross_entropy(p, t, eps=1e-8, reduction="sum"):
    return reduced(-np.log(p + eps) * t, reduction)


def mse_loss(x, t, reduction="mean", ignore_nan=False, half=False, per_batch=False):
    loss = reduced((np.nan_to_num(x - t) if ignore_nan else x - t) ** 2, reduction)
    return loss * (0.5 if half else 1) / (len(x) if per_batch else 1)


def huber_loss(x, t, delta=1.0, reduction="mean", axis=None, per_batch=False):
    return reduced(special.huber(delta, x - t), reduction, axis) / (len(x) if per_batch else 1)


def contrastive_loss(x0, x1, label, margin=1.0, reduction="mean"):
    distance = np.linalg.norm(x0 - x1, axis=1)
    return reduced(np.where(label, distance, np.maximum(margin - distance, 0)) ** 2 / 2, reduction)


def decov_loss(x, reduction="sum"):
    covariance = np.cov(x, rowvar=False, bias=True) * (1 - np.eye(x.shape[1]))
    return covariance if reduction == "none" else np.sum(covariance**2) / 2


def rows(x, label, samples):
    return zip(x, label.astype(int), samples.astype(int), strict=True)


def negative_sampling_loss(x, label, w, samples, ignore_index=-1, reduction="sum"):
    losses = [
        0.0
        if t == ignore_index
        else -special.log_expit(w[t] @ row) - special.log_expit(-w[s] @ row).sum()
        for row, t, s in rows(x, label, samples)
    ]
    if reduction == "mean":
        return np.sum(losses) / max(np.sum(label != ignore_index), 1)
    return reduced(np.array(losses), reduction)


def black_out_loss(x, label, w, samples, reduction="mean"):
    def loss(scores):
        others = [np.delete(scores, s) for s in range(1, len(scores))]
        logs = np.array([scores[0], *map(np.logaddexp.reduce, others)])
        return np.sum(np.logaddexp.reduce(scores) - logs)

    losses = [loss(w[[t, *s]] @ row) for row, t, s in rows(x, label, samples)]
    return reduced(np.array(losses), reduction)


def case(reference, *args, **kwargs):
    return Case(reference.__name__, reference, *args, **kwargs)


def sampled(reference, count=5, negatives=3, lowest=0, dtype="int64", **kwargs):
    label, samples = indices((count,), lowest, 3, dtype), indices((count, negatives), 0, 3, dtype)
    return case(reference, (count, 3), label, (4, 3), samples, **kwargs)


CASES = [
    case(sigmoid_cross_entropy, ODD, Input(ODD, (0, 1))),
    case(sigmoid_cross_entropy, Input((7,), (-200, 200)), mask(7), reduction="none"),
    case(sigmoid_cross_entropy, (), indices((), 0, 1), reduction="sum"),
    case(categorical_cross_entropy, positive(*ODD), Input(ODD, (0, 1))),
    case(categorical_cross_entropy, positive(2, 3), mask(2, 3), eps=0.1, reduction="none"),
    case(categorical_cross_entropy, positive(2, 3), (2, 3), reduction="mean"),
    case(mse_loss, ODD, ODD),
    case(mse_loss, (3, 2), (3, 2), reduction="none", half=True, per_batch=True),
    case(mse_loss, (3,), np.array([1.0, np.nan, 2.0]), ignore_nan=True),
    case(mse_loss, (), ()),
    case(mse_loss, (0, 3), (0, 3), reduction="sum"),
    case(huber_loss, ODD, ODD),
    case(huber_loss, (3, 5), (3, 5), delta=0.5, reduction="sum", axis=1),
    case(huber_loss, (3, 5), (3, 5), delta=2, reduction="none", per_batch=True),
    case(huber_loss, (), ()),
    case(contrastive_loss, (19, 3), (19, 3), indices((19,), 0, 1), margin=3),
    case(contrastive_loss, (7, 1), (7, 1), mask(7), reduction="none"),
    case(contrastive_loss, (5, 2), (5, 2), indices((5,), 0, 1, "float32"), reduction="sum"),
    case(contrastive_loss, (0, 2), (0, 2), mask(0), reduction="sum"),
    case(decov_loss, (7, 5)),
    case(decov_loss, (4, 3), reduction="none"),
    case(decov_loss, (4, 1)),
    sampled(negative_sampling_loss, 19, lowest=-1),
    sampled(negative_sampling_loss, 9, dtype="float32", ignore_index=2, reduction="mean"),
    sampled(negative_sampling_loss, dtype="int8", ignore_index=None, reduction="none"),
    sampled(negative_sampling_loss, negatives=0),
    sampled(negative_sampling_loss, 0),
    sampled(black_out_loss, 9),
    sampled(black_out_loss, negatives=1, dtype="float32", reduction="none"),
    sampled(black_out_loss, negatives=0),
    sampled(black_out_loss, 0, reduction="sum"),
]

ERRORS = [
    Error("sigmoid_cross_entropy", "must be equal", (2, 1), (2,)),
    Error("categorical_cross_entropy", "must be equal", (2, 3), (2,)),
    Error("mse_loss", "must be equal", (2, 1), (2,)),
    Error("mse_loss", "needs a batch axis", (), (), per_batch=True),
    Error("huber_loss", "delta must be positive", (2,), (2,), delta=0),
    Error("huber_loss", "out of range", (2,), (2,), axis=1),
    Error("contrastive_loss", "margin must be positive", (2, 3), (2, 3), (2,), margin=0),
    Error("contrastive_loss", "two (N, F) tensors", (2,), (2,), (2,)),
    Error("contrastive_loss", "must be equal", (2, 3), (2, 3), (3,)),
    Error("decov_loss", "(N, F) data", (3,)),
    Error("decov_loss", "bad reduction", (3, 2), reduction="mean"),
    Error("negative_sampling_loss", "(N, k) samples", (2, 3), (2,), (5, 3), (2,)),
    Error("negative_sampling_loss", "lengths 3 and 4", (2, 3), (2,), (5, 4), (2, 1)),
    Error("negative_sampling_loss", "not a bool", (2, 3), mask(2), (5, 3), (2, 1)),
    Error("black_out_loss", "lengths 2 and 3", (2, 3), (2,), (5, 3), (3, 1)),
    Error("black_out_loss", "at least one word", (2, 3), (2,), (0, 3), (2, 1)),
]

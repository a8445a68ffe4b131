import numpy as np

from tests.operators.cases import ODD, Case, Error, Input, positive


def standardize(x, axes, epsilon, epsilon_on="var"):
    variance = x.var(axes, keepdims=True)
    spread = np.sqrt(variance + epsilon) if epsilon_on == "var" else np.sqrt(variance) + epsilon
    return (x - x.mean(axes, keepdims=True)) / spread


def layer_norm(x, gamma, beta, base_axis=-1, epsilon=1e-5, epsilon_on="var"):
    return standardize(x, tuple(range(x.ndim)[base_axis:]), epsilon, epsilon_on) * gamma + beta


def rms_norm(x, gamma, epsilon=1e-6):
    return gamma * x / np.sqrt(np.mean(x**2, -1, keepdims=True) + epsilon)


def group_norm(x, gamma, beta, groups=1, epsilon=1e-5):
    axes = tuple(range(1, x.ndim))
    standard = np.concatenate([standardize(g, axes, epsilon) for g in np.split(x, groups, 1)], 1)
    return np.moveaxis(np.moveaxis(standard, 1, -1) * gamma + beta, -1, 1)


def lrn(x, size, axis, alpha, beta, bias):
    positions = np.arange(x.shape[axis])
    near = abs(positions - positions[:, None]) <= size // 2
    sums = np.moveaxis(np.moveaxis(x**2, axis, -1) @ near, -1, axis)
    return x / (bias + alpha * sums / size) ** beta


def l2_normalize(x, eps, axis):
    return x / np.sqrt(np.maximum(np.sum(x**2, axis, keepdims=True), eps))


def clip_by_norm(x, limit, axis=None):
    return x * limit / np.maximum(np.sqrt(np.sum(x**2, axis, keepdims=True)), limit)


LRN = {"alpha": 0.7, "beta": 0.75, "bias": 2}

CASES = [
    Case("layer_norm", layer_norm, ODD, (37,), (37,)),
    Case("layer_norm", layer_norm, (2, 3, 5), (3, 5), (3, 5), base_axis=1, epsilon=0.1),
    Case("layer_norm", layer_norm, (3, 5), (5,), (5,), epsilon=0.1, epsilon_on="std"),
    Case("layer_norm", layer_norm, Input((7,), dtype="uint8"), (7,), (7,)),
    Case("layer_norm", layer_norm, (3, 1), (1,), (1,), epsilon=0.1),
    Case("layer_norm", layer_norm, (0, 5), (5,), (5,)),
    Case("standardize", standardize, (3, 5, 7), axes=(0, -1), epsilon=0.01),
    Case("rms_norm", rms_norm, ODD, (37,)),
    Case("rms_norm", rms_norm, (5,), (5,), epsilon=0.1),
    Case("rms_norm", rms_norm, (0, 5), (5,)),
    Case("group_norm", group_norm, (2, 6, 3, 3), (6,), (6,), groups=3),
    Case("group_norm", group_norm, (3, 5), (5,), (5,), epsilon=0.1),
    Case("group_norm", group_norm, (0, 4, 3), (4,), (4,), groups=4),
    Case("lrn", lrn, (2, 7, 9), size=5, axis=1, **LRN),
    Case("lrn", lrn, (2, 5), size=2, axis=-1, **LRN),
    Case("lrn", lrn, (3,), size=99, axis=0, **LRN),
    Case("lrn", lrn, (2, 0), size=3, axis=1, **LRN),
    Case("l2_normalize", l2_normalize, ODD, eps=1e-6, axis=1),
    Case("l2_normalize", l2_normalize, (2, 7, 2), eps=5, axis=(0, -1)),
    Case("l2_normalize", l2_normalize, (0, 3), eps=0.1, axis=0),
    Case("clip_by_norm", clip_by_norm, (19, 3), 2, axis=1),
    Case("clip_by_norm", clip_by_norm, (7, 2), positive(7, 1), axis=1),
    Case("clip_by_norm", clip_by_norm, (3, 5), positive(3, 5)),
    Case("clip_by_norm", clip_by_norm, (), 0.1),
    Case("clip_by_norm", clip_by_norm, (0, 3), 1),
]

ERRORS = [
    Error("layer_norm", "must be equal", (2, 3), (2,), (3,)),
    Error("layer_norm", "axis 2 is out of range", (2, 3), base_axis=2),
    Error("layer_norm", "expected one of 'var', 'std'", (2, 3), epsilon_on="mean"),
    Error("layer_norm", "epsilon must not be negative", (2, 3), epsilon=-1e-5),
    Error("layer_norm", "do not mix", (2, 3), Input((3,), dtype="float64")),
    Error("rms_norm", "must be equal", (2, 3), (2,)),
    Error("rms_norm", "out of range", ()),
    Error("group_norm", "do not split into 4 groups", (2, 6), groups=4),
    Error("group_norm", "groups must be positive", (2, 6), groups=0),
    Error("group_norm", "out of range", (6,)),
    Error("lrn", "size must be positive", (2, 3), size=0, axis=1, **LRN),
    Error("lrn", "out of range", (2, 3), size=3, axis=2, **LRN),
    Error("l2_normalize", "must not be negative", (2, 3), eps=-1, axis=1),
    Error("l2_normalize", "out of range", (2, 3), eps=1, axis=(0, 2)),
    Error("clip_by_norm", "does not broadcast", (2, 3), (2,)),
]

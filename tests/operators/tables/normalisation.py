import numpy as np

from tests.operators.cases import ODD, Case, Error, Input


def standardize(x, axes, epsilon, epsilon_on="var"):
    variance = x.var(axes, keepdims=True)
    spread = np.sqrt(variance + epsilon) if epsilon_on == "var" else np.sqrt(variance) + epsilon
    return (x - x.mean(axes, keepdims=True)) / spread


def layer_norm(x, gamma, beta, base_axis=-1, epsilon=1e-5, epsilon_on="var"):
    return standardize(x, tuple(range(x.ndim)[base_axis:]), epsilon, epsilon_on) * gamma + beta


CASES = [
    Case("layer_norm", layer_norm, ODD, (37,), (37,)),
    Case("layer_norm", layer_norm, (2, 3, 5), (3, 5), (3, 5), base_axis=1, epsilon=0.1),
    Case("layer_norm", layer_norm, (3, 5), (5,), (5,), epsilon=0.1, epsilon_on="std"),
    Case("layer_norm", layer_norm, Input((7,), dtype="uint8"), (7,), (7,)),
    Case("layer_norm", layer_norm, (3, 1), (1,), (1,), epsilon=0.1),
    Case("layer_norm", layer_norm, (0, 5), (5,), (5,)),
    Case("standardize", standardize, (3, 5, 7), axes=(0, 2), epsilon=0.01),
]

ERRORS = [
    Error("layer_norm", "must be equal", (2, 3), (2,), (3,)),
    Error("layer_norm", "axis 2 is out of range", (2, 3), base_axis=2),
    Error("layer_norm", "expected one of 'var', 'std'", (2, 3), epsilon_on="mean"),
    Error("layer_norm", "epsilon must not be negative", (2, 3), epsilon=-1e-5),
    Error("layer_norm", "do not mix", (2, 3), Input((3,), dtype="float64")),
]

"""`symgrad profile`: makes up inputs for a model, and times its kernels."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from symgrad.compiler.profiling import Profile, profile
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.runtime.buffers import aligned
from symgrad.tools.indices import integer_limits
from symgrad.tools.model import Model


def profile_model(model: Model, ranges: Mapping[str, tuple[float, float]]) -> Profile:
    model.check_names("--range", ranges)
    step = model.step("a profile")
    limits = integer_limits(step.results)

    def value(x: Value) -> Array:
        name = x.node.name
        start = None if name in ranges else model.first_value(name, x.shape, x.dtype)
        if start is None:
            drawn = np.random.uniform(*ranges.get(name, (0, limits.get(name, 1))), x.shape)
            start = np.asarray(drawn if x.dtype.is_float else np.floor(drawn)).astype(x.dtype.numpy)
        return aligned(start)

    try:
        return profile(step, [*map(value, step.arguments)], [*map(value, step.parameters)])
    except IndexError as problem:
        raise InputError(f"{problem}\na label or index needs a --range that fits") from None

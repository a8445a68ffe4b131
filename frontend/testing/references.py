"""Compares a case's outputs and gradients with the user's reference functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad._functions.arguments import as_array
from symgrad.ir.dtypes import Array, widened_array
from symgrad.testing.case import Case
from symgrad.testing.inputs import name_of

_LISTED = 10


@dataclass(frozen=True)
class References:
    """Each check returns how many arrays it compared."""

    additional_params: Mapping[str, Any]
    atol: float
    rtol: float

    def check_forward(self, forward: Callable[..., Any], case: Case, target: str) -> int:
        outputs = case.run(target)
        expected = _as_list(self._call(forward, case))
        if len(expected) != len(outputs):
            raise ValueError(f"forward gave {len(expected)} results for {len(outputs)} outputs")
        for number, (got, reference) in enumerate(zip(outputs, expected, strict=True)):
            compare(f"output {number}", got, reference, self.atol, self.rtol)
        return len(outputs)

    def check_backward(
        self, backward: Callable[..., Any], case: Case, names: Sequence[str], target: str
    ) -> int:
        gradients = dict(zip(names, case.derivative(names).run(target), strict=True))
        cotangents = [cotangent.copy() for cotangent in case.cotangents.values()]
        result = self._call(
            backward, case, head_grads=cotangents if cotangents[1:] else cotangents[0]
        )
        if isinstance(result, Mapping):
            expected = {name_of(key): value for key, value in result.items()}
        elif len(listed := _as_list(result)) < len(names):
            raise ValueError(f"backward gave {len(listed)} gradients for {list(names)}")
        else:
            expected = dict(zip(names, listed, strict=False))
        for name, reference in expected.items():
            if name not in gradients:
                raise ValueError(f"backward gave a gradient for {name!r}, not one of {list(names)}")
            compare(f"the gradient of {name!r}", gradients[name], reference, self.atol, self.rtol)
        return len(expected)

    def _call(self, reference: Callable[..., Any], case: Case, **extra: Any) -> Any:
        inputs = {name: array.copy() for name, array in case.inputs.items()}
        return reference(**inputs, **self.additional_params, **extra)


def compare(what: str, got: Array, reference: Any, atol: float, rtol: float) -> None:
    """A NaN or an infinity must be matched by the same, and a scalar stands for an array."""
    expected = widened_array(as_array(f"the reference for {what}", reference))
    got = widened_array(got)
    if expected.ndim and expected.shape != got.shape:
        raise AssertionError(f"{what} has shape {got.shape}, its reference {expected.shape}")
    expected = np.broadcast_to(expected, got.shape)
    # Python's integers neither wrap nor lose the low bits of an int64.
    kinds = got.dtype.kind + expected.dtype.kind
    inexact = complex if "c" in kinds else float
    exact = inexact if "f" in kinds or "c" in kinds else object
    with np.errstate(all="ignore"):
        error = abs(got.astype(exact) - expected.astype(exact))
        allowed = atol + rtol * abs(expected.astype(inexact))
        is_close = (error <= allowed) & np.isfinite(expected)
    is_same = np.isnan(got) & np.isnan(expected) | np.isinf(got) & (got == expected)
    wrong = np.argwhere(~(is_close | is_same))
    if len(wrong):
        summary = (
            f"{what} differs from its reference in {len(wrong)} of {got.size} elements "
            f"(atol={atol:g}, rtol={rtol:g}):"
        )
        rows = (
            f"  {at}: got {got[*at]!s}, expected {expected[*at]!s}"
            for at in wrong[:_LISTED].tolist()
        )
        raise AssertionError("\n".join([summary, *rows]))


def _as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]

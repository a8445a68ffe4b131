"""`check_backward`: checks a function of tensors along one random direction."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from symgrad._functions.arguments import as_array
from symgrad.eager.tensor import Tensor
from symgrad.ir.dtypes import Array, DType, as_dtype, as_pairs, from_pairs, kind_of
from symgrad.testing.kinks import CLOSE_UP, OFFSETS, SIDESTEPS, Window, has_kink
from symgrad.testing.references import compare
from symgrad.testing.subject import FunctionUnderTest

_MAGNITUDES = (0.5, 1.0)  # of the direction's components, before it is scaled to unit length


def check_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    params: Iterable[Tensor] = (),
    eps: float = 1e-3,
    atol: float = 1e-5,
    rtol: float = 1e-4,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    forward: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
) -> None:
    """Checks the gradients of a function of tensors, along one random direction.

    The central difference of the sum of `y * y_grad` must match the gradients' projection on that
    direction. Parameters and state end as they were.

    Args:
        func: A function or a layer, which takes tensors by position and returns one or a tuple.
        x_data: Its inputs: an array, or a sequence of them. `None` is passed on as it is.
        y_grad: An array for each output, where `None` means zero. `None` for the whole needs one
            scalar output, and means 1.
        params: The leaf tensors that `func` closes over, which are checked too.
        eps: The step of the differences.
        atol: The absolute tolerance.
        rtol: The relative tolerance.
        no_grads: A flag for each input, which says to skip it.
        dtype: The float dtype of the differences alone. The default tolerances need float64.
        forward: A reference for the values, called as `forward(*inputs)`.
        backward: A reference for the gradients, called as `backward(*inputs, *y_grad)`. It takes
            the place of the differences for each input that it does not give `None`.

    Raises:
        AssertionError: A value or a gradient is wrong.

    Example:
        >>> from symgrad.testing import check_backward
        >>> check_backward(sym.tanh, np.random.randn(2, 3), np.random.randn(2, 3))
    """
    if not (0 < eps < math.inf and atol >= 0 and rtol >= 0):
        raise ValueError("eps must be positive, and neither tolerance negative")
    inputs = [x if x is None else as_array(f"input {i}", x) for i, x in enumerate(_listed(x_data))]
    subject = FunctionUnderTest(func, inputs, _parameters(params), _numerical_dtype(dtype))
    checked = _checked(subject, no_grads)
    try:
        outputs = subject.outputs(subject.start)
        cotangents = _cotangents(y_grad, outputs)
        if forward is not None:
            expected = _listed(forward(*_copies(inputs)))
            if len(expected) != len(outputs):
                raise ValueError(f"forward gave {len(expected)} results for {len(outputs)} outputs")
            for number, pair in enumerate(zip(outputs, expected, strict=True)):
                compare(f"output {number}", *pair, atol, rtol)
        elif not checked:
            raise ValueError("nothing was checked: no float input or parameter needs a gradient")
        if backward is not None:
            references = _listed(backward(*_copies(inputs), *_copies(cotangents)))
            checked = _compare_gradients(subject, cotangents, checked, references, atol, rtol)
        if any(subject.start[at].size for at in checked):
            _DirectionalCheck(subject, cotangents, checked, eps).judge(atol, rtol)
    finally:
        subject.restore()


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _copies(arrays: Sequence[Array | None]) -> list[Array | None]:
    return [None if array is None else array.copy() for array in arrays]


def _parameters(params: Any) -> list[Tensor]:
    listed = params.values() if hasattr(params, "values") else params
    listed = [params] if isinstance(params, Tensor) else list(listed)
    if not all(isinstance(parameter, Tensor) and parameter.parent is None for parameter in listed):
        raise TypeError("params are the leaf tensors that func closes over")
    return list(dict.fromkeys(listed))


def _numerical_dtype(spec: Any) -> DType | None:
    if spec is not None and not as_dtype(spec).is_float:
        raise ValueError(f"dtype must be a float, not {as_dtype(spec)}")
    return None if spec is None else as_dtype(spec)


def _checked(subject: FunctionUnderTest, no_grads: Sequence[bool] | None) -> list[int]:
    """The positions to check, counting the inputs and then the parameters."""
    count = subject.input_count
    if no_grads is not None and len(no_grads) != count:
        raise ValueError(f"no_grads has {len(no_grads)} flags for {count} inputs")
    floats = [at for at, x in subject.start.items() if kind_of(x) in "fc"]
    return [at for at in floats if no_grads is None or at >= count or not no_grads[at]]


def _cotangents(y_grad: Any, outputs: Sequence[Array]) -> list[Array | None]:
    if y_grad is None:
        if len(outputs) != 1 or outputs[0].size != 1:
            raise ValueError("y_grad=None needs a single scalar output")
        return [np.ones_like(outputs[0])]
    given = _listed(y_grad)
    if len(given) != len(outputs):
        raise ValueError(f"y_grad has {len(given)} entries for {len(outputs)} outputs")
    cotangents: list[Array | None] = []
    for number, (cotangent, output) in enumerate(zip(given, outputs, strict=True)):
        if cotangent is None or kind_of(output) not in "fc":
            cotangents.append(None)
        elif (array := as_array("y_grad", cotangent)).shape in ((), output.shape):
            cotangents.append(np.broadcast_to(array, output.shape).astype(output.dtype))
        else:
            raise ValueError(f"y_grad {number} has shape {array.shape}, its output {output.shape}")
    return cotangents


def _compare_gradients(
    subject: FunctionUnderTest,
    cotangents: Sequence[Array | None],
    checked: list[int],
    references: Sequence[Any],
    atol: float,
    rtol: float,
) -> list[int]:
    """Compares gradients with their references, and returns the positions that have none."""
    if not subject.input_count <= len(references) <= subject.count:
        raise ValueError(
            f"backward gave {len(references)} gradients for {subject.input_count} inputs"
        )
    given = {at: reference for at, reference in enumerate(references) if reference is not None}
    for at, gradient in subject.gradients(subject.start, cotangents, checked).items():
        if at in given:
            compare(f"the gradient of {subject.describe(at)}", gradient, given[at], atol, rtol)
    return [at for at in checked if at not in given]


class _DirectionalCheck:
    """Checks the directional derivative along a random unit vector with no component near zero."""

    def __init__(
        self,
        subject: FunctionUnderTest,
        cotangents: Sequence[Array | None],
        checked: list[int],
        eps: float,
    ) -> None:
        self._subject, self._cotangents, self._eps = subject, cotangents, eps
        shapes = {at: as_pairs(subject.start[at]).shape for at in checked}
        drawn = {
            at: np.random.choice([-1, 1], shape) * np.random.uniform(*_MAGNITUDES, shape)
            for at, shape in shapes.items()
        }
        length = math.sqrt(sum(np.vdot(part, part) for part in drawn.values()))
        self._direction = {at: part / length for at, part in drawn.items()}

    def judge(self, atol: float, rtol: float) -> None:
        centre = self._smooth_place()
        subject, base = self._subject, self._moved(self._subject.start, centre, numerical=False)
        ahead, behind = (self._moved(base, step) for step in (self._eps, -self._eps))
        # Rounding perturbs the step, so the gradient is projected on the one actually taken.
        taken = {
            at: (_wide(ahead[at]) - _wide(behind[at])) / (2 * self._eps) for at in self._direction
        }
        for at, step in taken.items():
            if step.size and not step.any():
                raise ValueError(
                    f"eps is lost in rounding {subject.describe(at)} to {ahead[at].dtype}:"
                    " use a larger one, or dtype='float64'"
                )
        gradients = subject.gradients(base, self._cotangents, list(taken))
        with np.errstate(all="ignore"):
            claimed = float(sum(np.vdot(_wide(gradients[at]), taken[at]) for at in taken))
            change = self._terms(ahead) - self._terms(behind)
            numerical = float(change.sum()) / (2 * self._eps)
        if not abs(claimed - numerical) <= atol + rtol * abs(numerical) < math.inf:
            names = ", ".join(map(subject.describe, taken))
            raise AssertionError(
                f"along a random direction in {names}, the gradient gives a slope of"
                f" {claimed:.8g} and the central difference {numerical:.8g}"
                f" (eps={self._eps:g}, atol={atol:g}, rtol={rtol:g})"
            )

    def _smooth_place(self) -> float:
        """The nearest place with no kink within `eps`, or else the least rough of those tried."""
        window_at = functools.cache(self._window)
        places = [0.0, *(sidestep * self._eps for sidestep in SIDESTEPS)]
        if not window_at(0.0).is_finite:
            return 0.0
        for place in places:
            if window_at(place).is_finite and not has_kink(window_at(place), window_at):
                return place
        finite = [place for place in places if window_at(place).is_finite]
        return min(finite, key=lambda place: window_at(place).roughness)

    def _window(self, centre: float) -> Window:
        points = [centre + offset * self._eps for offset in (*OFFSETS, CLOSE_UP)]
        rows = np.array([self._terms(self._moved(self._subject.start, p)) for p in points])
        precision = self._subject.numerical_precision()
        with np.errstate(all="ignore"):
            changed = rows[:, (rows != rows[0]).any(axis=0)]
            rounding = precision * math.sqrt(np.square(changed[0]).sum())
            return Window(points, (changed - changed[0]).sum(axis=1).tolist(), rounding)

    def _moved(
        self, base: dict[int, Array], distance: float, numerical: bool = True
    ) -> dict[int, Array]:
        values = self._subject.for_differences(base) if numerical else base
        return values | {
            at: _like(values[at], np.asarray(_wide(base[at]) + distance * direction))
            for at, direction in self._direction.items()
        }

    def _terms(self, values: dict[int, Array]) -> Array:
        """The terms of `sum(y * y_grad)`. Differencing before summing keeps small changes."""
        pairs = zip(self._subject.outputs(values), self._cotangents, strict=True)
        with np.errstate(all="ignore"):
            terms = [_wide(y) * _wide(cotangent) for y, cotangent in pairs if cotangent is not None]
        return np.concatenate([[0.0], *terms], axis=None)


def _wide(array: Array) -> Array:
    """In float64, and `as_pairs`."""
    return as_pairs(array).astype(np.float64)


def _like(model: Array, wide: Array) -> Array:
    return from_pairs(wide.astype(model.real.dtype), as_dtype(model.dtype))

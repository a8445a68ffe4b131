"""`check_function`: one call that checks a graph's values and gradients on every target."""

from __future__ import annotations

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from symgrad import sym
from symgrad.graph_util import Graph
from symgrad.ir.dtypes import as_pairs, kind_of
from symgrad.ir.printer import graph_text
from symgrad.passes.gradient import NoGradientError
from symgrad.symbol import Symbol, outputs_of
from symgrad.testing.blame import blame
from symgrad.testing.case import Case
from symgrad.testing.inputs import InputSource, name_of
from symgrad.testing.probing import Prober, Sampling
from symgrad.testing.references import References
from symgrad.testing.targets import chosen_targets

_log = logging.getLogger("symgrad.testing")
_PATIENCE_SECONDS = 10


def check_function(
    symbol: Symbol | Iterable[Symbol] | Graph,
    forward: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
    grad_input_vars: Iterable[Symbol | str] | None = None,
    shape: Any = None,
    dtype: Any = None,
    in_range: Any = None,
    values: Mapping[Any, Any] | None = None,
    exclude_targets: Iterable[str] | None = None,
    only_targets: Iterable[str] | None = None,
    additional_params: Mapping[str, Any] | None = None,
    numerical_grads: bool | Literal["if_possible"] | None = None,
    numerical_grads_params: Mapping[str, Any] | None = None,
    atol: float = 1e-5,
    rtol: float = 1e-5,
    quiet: bool = False,
    order: int = 1,
) -> None:
    """Checks a graph on random inputs, against references and finite differences.

    `shape`, `dtype`, `in_range` and `values` are dictionaries by name or variable; the first three
    may also be one value for all inputs.

    Args:
        symbol: The graph's outputs: a symbol, a group, a list or a `Graph`.
        forward: `forward(**inputs)` gives the expected outputs.
        backward: `backward(**inputs, head_grads=...)` gives the expected gradients.
        grad_input_vars: The names or variables whose gradients are checked, in that order. By
            default they are the float inputs, sorted by name.
        shape: The inputs' shapes, which override their declarations.
        dtype: Their dtypes, likewise. One that stays unknown is float32.
        in_range: The `(low, high)` of their uniform draws, by default `(-1, 1)`.
        values: Inputs that are fixed rather than drawn.
        exclude_targets: Targets to leave out, of those in `SYMGRAD_TEST_TARGETS` or else `"llvm"`.
        only_targets: If given, the only targets to check on.
        additional_params: More keywords for `forward` and `backward`.
        numerical_grads: `False` turns finite differences off. By default they excuse a missing
            gradient, an integer input or a kink, and with `True` nothing.
        numerical_grads_params: May set their `delta`, `atol`, `rtol` and `max_elements`.
        atol: The absolute tolerance against `forward` and `backward`.
        rtol: The relative tolerance against those.
        quiet: Whether a failure does not print the graph and the inputs.
        order: The highest order of derivative that is checked by finite differences.

    Raises:
        AssertionError: A value or a gradient is wrong.
        ValueError: The call would check nothing.

    Example:
        >>> from symgrad.testing import check_function
        >>> check_function(sym.tanh(sym.Variable("x")), lambda x: np.tanh(x), shape=(3,))
    """
    if not (numerical_grads in (None, "if_possible") or isinstance(numerical_grads, bool)):
        raise ValueError(f"numerical_grads is a bool, 'if_possible' or None: {numerical_grads!r}")
    if forward is None and backward is None and not numerical_grads:
        raise ValueError("nothing to check: give forward, backward or numerical_grads=True")
    if not isinstance(order, int) or order < 1 or (order > 1 and numerical_grads is False):
        raise ValueError(f"order is 1, or more with numerical gradients, not {order!r}")
    targets = chosen_targets(exclude_targets, only_targets)
    sampling = Sampling(**numerical_grads_params or {})
    references = References(additional_params or {}, atol, rtol)
    outputs = sym.Group(symbol.symbol if isinstance(symbol, Graph) else symbol)
    if not len(outputs):
        raise ValueError("nothing to check: the group has no outputs")
    case = Case.of(outputs, shape, dtype, InputSource(in_range, {} if values is None else values))

    names = _gradient_names(case, grad_input_vars)
    floats = [name for name in names if name in case.float_inputs()]
    is_strict = numerical_grads is True
    if is_strict and (floats != names or not names):
        raise ValueError(f"numerical gradients need float inputs, and of {names} only {floats} are")
    probed = [] if numerical_grads is False else floats
    if probed:
        try:
            case.derivative(probed)
        except NoGradientError as problem:
            if is_strict or backward is not None:
                raise
            if forward is None:
                raise ValueError(f"nothing was checked: {problem}") from None
            _log.warning("checking the forward pass alone: %s", problem)
            probed = []

    for target in targets:
        checked = 0
        if forward is not None:
            with _stage("the forward pass", case, target, quiet):
                checked += references.check_forward(forward, case, target)
        if backward is not None and names:
            with _stage("the reference gradients", case, target, quiet):
                checked += references.check_backward(backward, case, names, target)
        elif backward is not None:
            _log.warning("backward is not checked: there is no input to differentiate")
        for level, (stage, inputs) in enumerate(_orders(case, probed, order), 1):
            with _stage(f"the numerical gradients of order {level}", stage, target, quiet):
                _log.info("gradients of order %d on %s:", level, target)
                checked += _check_numerically(stage, inputs, target, sampling, is_strict)
        if not checked:
            raise ValueError("nothing was checked: no gradient had an element to compare")


def _gradient_names(case: Case, given: Iterable[Symbol | str] | None) -> list[str]:
    if given is None:
        return case.float_inputs()
    given = outputs_of(given) if isinstance(given, Symbol) else given
    names = [given] if isinstance(given, str) else list(map(name_of, given))
    for name in names:
        if name not in case.inputs:
            raise ValueError(f"grad_input_vars has {name!r}; the inputs are {list(case.inputs)}")
    return names


def _orders(case: Case, names: list[str], order: int) -> Iterator[tuple[Case, list[str]]]:
    """The case for each order: the previous one's gradient graph, with its cotangents as inputs."""
    for level in range(order if names else 0):
        if level:
            cotangents = [
                name for name, cotangent in case.cotangents.items() if kind_of(cotangent) in "fc"
            ]
            case, names = case.derivative(names), [*names, *cotangents]
        yield case, names


def _check_numerically(
    case: Case, names: Sequence[str], target: str, sampling: Sampling, is_strict: bool
) -> int:
    """Returns how many elements were compared."""
    prober = Prober(case, names, target, sampling)
    if (seconds := prober.seconds_needed()) > _PATIENCE_SECONDS:
        _log.warning("this will take %.0f s or more; checking fewer elements is quicker", seconds)
    checked = 0
    for name in names:
        array = as_pairs(case.inputs[name])
        derivatives = prober.derivatives(name, skip_kinks=not is_strict)
        try:
            sampling.judge(name, derivatives)
        except (AssertionError, ValueError) as failure:
            raise type(failure)(f"{failure}\n{blame(case, name, sampling)}") from None
        skipped = sampling.count(array) - len(derivatives)
        if skipped and not derivatives:
            message = f"the gradient of {name!r} is unchecked: every element is on a step or kink"
            warnings.warn(message, stacklevel=3)
        aside = f"; {skipped} on a step or kink" if skipped else ""
        if derivatives and max(abs(d.numerical) for d in derivatives) < sampling.atol:
            aside += "; every slope is below atol"
        _log.info("  %s: %d of %d elements checked%s", name, len(derivatives), array.size, aside)
        checked += len(derivatives)
    return checked


@contextlib.contextmanager
def _stage(stage: str, case: Case, target: str, quiet: bool) -> Iterator[None]:
    """Prints what is needed to reproduce a failure."""
    try:
        yield
    except Exception:
        if not quiet:
            print(
                f"check_function failed in {stage}, on {target}", graph_text(case.outputs), sep="\n"
            )
            for name, array in {**case.inputs, **case.cotangents}.items():
                print(f"{name} = {array!r}")
        raise

"""The blocks that change how operators on tensors behave. Each thread has its own."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.ir.origin import Origin
from symgrad.runtime.cuda.device import Device, find_device

if TYPE_CHECKING:
    from symgrad._jit.recording import Recording

Place: TypeAlias = Device | None
"""`None` stands for the CPU."""
Conversions = list[tuple[Any, Origin]]
"""The tensors that were converted to Python's or NumPy's types, and where."""


class Mode(NamedTuple):
    auto_forward: bool | None = None
    """`None` outside any block, where operators compute but those without tensors give symbols."""
    no_grad: bool = False
    has_device: bool = False
    device: Place = None
    capture: Callable[[Any], Value] | None = None
    """Set during tracing, when operators give symbols. It maps each tensor to a graph value."""
    conversions: Conversions | None = None
    """Kept for a transform, to which a conversion hides a dependence."""
    recording: Recording | None = None
    """That of `jit`, which is in force while it is also the `capture`."""
    outer: Any = None
    """The mode to go back to."""


_OUTSIDE = Mode()
_mode = ContextVar("mode", default=_OUTSIDE)
_default_place: Place = None

current = _mode.get


def recorder() -> Recording | None:
    """What records the effects on tensors, if `jit` is tracing."""
    mode = current()
    return mode.recording if mode.capture is mode.recording else None


class changed(ContextDecorator):
    """A block with other settings. It keeps no state, so it can be entered again, by any thread."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def __enter__(self) -> None:
        _mode.set(current()._replace(**self._settings, outer=current()))

    def __exit__(self, *_: object) -> None:
        _mode.set(current().outer or _OUTSIDE)


def auto_forward(flag: bool = True) -> changed:
    """A `with` block whose operators compute at once, or if `flag` is false wait for `forward()`.

    In either, an operator that has no tensor among its inputs, such as `randn`, gives a tensor.

    Example:
        >>> with sg.auto_forward():
        ...     sym.ones((2,))
        Tensor([1., 1.], float32)
    """
    return changed(auto_forward=bool(flag))


def no_grad() -> changed:
    """A `with` block whose results need no gradient, and are freed once you let go of them.

    Example:
        >>> w = sg.Tensor(2.0, need_grad=True)
        >>> with sg.no_grad():
        ...     (w * w).need_grad
        False
    """
    return changed(no_grad=True)


def device(name: str) -> changed:
    """A `with` block whose tensors are made and computed on the device `name`.

    That is `"cpu"`, `"cuda:N"` or `"cuda-sim:N"`.

    Example:
        >>> with sg.device("cuda-sim:0"):
        ...     sg.Tensor([1.0]).device
        'cuda-sim:0'
    """
    return changed(has_device=True, device=place_called(name))


def set_default_device(name: str) -> None:
    """Makes `name` the device of new tensors outside `device` blocks, in every thread."""
    global _default_place
    _default_place = place_called(name)


def place_called(name: str) -> Place:
    if not isinstance(name, str) or not (name == "cpu" or name.startswith("cuda")):
        raise InputError(f"there is no device {name!r}: use 'cpu', 'cuda:N' or 'cuda-sim:N'")
    return None if name == "cpu" else find_device(name)


def chosen_place(of_operands: Place = None) -> Place:
    """Where to compute: a `device` block's device, else a GPU operand's, else the default."""
    mode = current()
    return mode.device if mode.has_device else of_operands or _default_place


def target_for(place: Place) -> str:
    return "llvm" if place is None else place.name

"""Tells type checkers that calling a module is calling its `forward`."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

MYPY = False  # which mypy alone takes to be true

Rest = ParamSpec("Rest")
_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)


class TakesInput(Protocol[Rest]):
    """A layer whose `forward` takes the `Rest` after its input."""

    def forward(self, x: Any, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Any: ...


if MYPY:  # it loses a generic `forward` in a `ParamSpec`, and the others call no descriptor

    class _HasForward(Protocol[_T_co]):
        @property
        def forward(self) -> _T_co: ...

    class _Forward(Protocol):
        def __get__(self, module: _HasForward[_T], owner: type | None = None, /) -> _T: ...

    typed_as_forward: Callable[[Any], _Forward]

else:

    class _Forwards(Protocol[Rest, _T_co]):
        def forward(self, *args: Rest.args, **kwargs: Rest.kwargs) -> _T_co: ...

    def typed_as_forward(call: Any) -> Callable[Concatenate[_Forwards[Rest, _T], Rest], _T]:
        return call

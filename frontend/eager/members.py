"""The members of a tensor that a symbol has too, while `jit` traces code written for tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from symgrad.eager import modes

if TYPE_CHECKING:
    from symgrad._jit.recording import Recording


def _recorder(member: str) -> Recording:
    if (recorder := modes.recorder()) is None:
        raise AttributeError(
            f"a symbol has {member} only while sg.jit traces a function. In a graph, use sg.grad."
            " A symbol that has leaked out of a jitted function has no value: return it instead"
        )
    return recorder


class TensorMembers:
    __slots__ = ()

    def backward(self: Any, grad: Any = 1, clear_buffer: bool = False) -> None:
        """As `Tensor.backward`, from the seed `grad`. `clear_buffer` has nothing to free."""
        _recorder("backward").backward(self, grad)

    def zero_grad(self: Any) -> None:
        """As `Tensor.zero_grad`."""
        _recorder("zero_grad").set_grad(self, None)

    def unlinked(self: Any, need_grad: bool | None = None) -> Any:
        """As `Tensor.unlinked`: a leaf of the same value, with this `need_grad`."""
        return _recorder("unlinked").unlinked(self, need_grad)

    def to(self: Any, device: str) -> Any:
        """This symbol, whatever the `device`: all of a jitted function runs on one."""
        _recorder("to")
        return self

    def item(self: Any) -> NoReturn:
        """A `TypeError`, as a symbol has no elements."""
        advice = "" if modes.recorder() else ": compile it, or build it in a function under sg.jit"
        raise TypeError(f"a symbol has no elements until it is computed{advice}")

    tolist = item

    if not TYPE_CHECKING:  # which would lose the types that `Expression` declares
        __float__ = __int__ = item

    @property
    def data(self: Any) -> Any:
        """The same values, without a gradient."""
        return _recorder("data").data(self)

    @data.setter
    def data(self: Any, values: Any) -> None:
        _recorder("data").set_data(self, values)

    @property
    def grad(self: Any) -> Any:
        """What `backward` has found for it."""
        return _recorder("grad").grad(self)

    @grad.setter
    def grad(self: Any, values: Any) -> None:
        _recorder("grad").set_grad(self, values)

    @property
    def need_grad(self: Any) -> bool:
        """Whether `backward` would pass through it."""
        return _recorder("need_grad").need_grad(self)

    @need_grad.setter
    def need_grad(self: Any, flag: bool) -> None:
        _recorder("need_grad").set_need_grad(self, flag)

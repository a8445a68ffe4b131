"""Respells what `torch.export` would lose of a model, and notes what no graph can express."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from symgrad.torch.tensors import tensors_among


class Interception(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """The mode in which the model runs. It spells `no_grad` as `detach`, which survives export."""

    def __init__(self, stand_ins: Mapping[Any, Any], obstacles: list[str]) -> None:
        """`stand_ins` has the traced tensor for each weight, which a list or a closure may hold."""
        super().__init__()
        self._stand_ins, self._obstacles = {**stand_ins}, obstacles
        self._of_weights = {x.untyped_storage() for x in stand_ins}
        self._watched: set[Any] = set()
        """The storages of the tensors that need a gradient."""
        self._draws, self._false = set[Any](), set[Any]()

    def current(self, x: Any) -> Any:
        while isinstance(x, torch.Tensor) and x in self._stand_ins:
            x = self._stand_ins[x]
        return x

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, arguments = getattr(func, "__name__", ""), (args, kwargs or {})
        if any(x in self._stand_ins for x in tensors_among(arguments)):
            arguments = _pytree.tree_map(self.current, arguments)
        if getattr(func, "__self__", None) is torch.Tensor.data:  # which export cannot trace
            if name == "__set__":
                return self._rebind(*arguments[0])
            func = torch.Tensor.detach
        if name == "register_hook":
            self._obstacles.append("a hook on a tensor's gradient")
        if name == "__bool__" and args[0] in self._false:
            return False
        result = self._applied(func, name, arguments)
        # Many models ask whether `torch.rand([]) < layerdrop`, with a `layerdrop` of 0.
        if func is torch.rand:
            self._draws.add(result)
        elif name == "lt" and args[0] in self._draws and _is_zero(args[-1]):
            self._false.add(result)
        return result

    def _applied(self, func: Any, name: str, arguments: Any) -> Any:
        operands = tensors_among(arguments)
        self._watched |= {x.untyped_storage() for x in operands if x.requires_grad}
        if not torch.is_grad_enabled() and name not in ("__get__", "__set__"):
            arguments = _pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)
        unseen = [x for x in tensors_among(arguments) if not x.requires_grad]
        versions = {x: x._version for x in unseen if x.untyped_storage() in self._watched}
        result = func(*arguments[0], **arguments[1])
        if any(x._version != version for x, version in versions.items()):
            self._note_write(name)
        if any(x.untyped_storage() in self._of_weights for x in operands) and tensors_among(result):
            self._obstacles.append("a view of a weight that was taken outside forward")
        return result

    def _rebind(self, x: Any, data: Any) -> None:
        if x.requires_grad:
            self._note_write("data")
        else:
            self._stand_ins[x] = data.detach()

    def _note_write(self, name: str) -> None:
        problem = "writes behind autograd's back to a tensor that needs a gradient"
        self._obstacles.append(f"{name} {problem}")


def _is_zero(x: Any) -> bool:
    return isinstance(x, int | float) and x == 0


def gradient_hooks(module: Any) -> list[str]:
    owners = [*module.named_modules(), *module.named_parameters()]
    kinds = "_backward_hooks", "_backward_pre_hooks", "_post_accumulate_grad_hooks"
    hooked = (name for name, x in owners if any(getattr(x, kind, None) for kind in kinds))
    return [f"a hook on the gradient of {name or 'the model'}" for name in hooked]


def custom_functions(outputs: Sequence[Any]) -> list[str]:
    """Export traces the `forward` of an `autograd.Function`, and drops its `backward`."""
    pending, seen = [y.grad_fn for y in outputs], set[Any]([None])
    for node in pending:
        if node not in seen:
            seen.add(node)
            pending += (following for following, _ in node.next_functions)
    kinds = {node._forward_cls for node in seen if hasattr(node, "_forward_cls")}
    names = (kind.__name__ for kind in kinds if not kind.__module__.startswith("torch._library"))
    return sorted(f"the backward of {name}" for name in names)

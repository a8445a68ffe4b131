"""Runs `torch.export` for one kind of call, and keeps what that alone would lose of gradients."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch.fx.experimental import _config as shape_config
from torch.utils import _pytree

from symgrad.torch.aten import TABLE
from symgrad.torch.guards import Guards

PREFIX = "model."
"""Of the names of weights in an exported program."""

_USE_THE_BACK_END = 'which only torch.compile(model, backend="symgrad") can follow'


class Untraced:
    """Stands for a result that is no tensor and no container that torch knows, such as a cache."""

    def __init__(self, original: object) -> None:
        self._kind = type(original).__name__

    def __repr__(self) -> str:
        return f"<untraced {self._kind}>"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a converted model gives tensors, and cannot give a {vars(self).get('_kind')}"
        )


@dataclass
class Export:
    program: Any = None
    """It takes the call's tensors, and gives those among the result's leaves."""
    leaves: list[Any] = field(default_factory=list)
    """Those of the result, with `torch.Tensor` in the place of each tensor."""
    structure: Any = None
    guards: Guards | None = None
    obstacles: list[str] = field(default_factory=list)

    def result_of(self, outputs: Sequence[Any]) -> Any:
        given = iter(outputs)
        return self.structure.unflatten(
            [next(given) if x is torch.Tensor else x for x in self.leaves]
        )


def export(
    module: Any,
    call: Callable[..., Any],
    examples: Sequence[Any],
    open_axes: Sequence[Sequence[int]],
) -> Export:
    """Traces `call(*examples)`, which uses the weights of `module`."""
    found = Export()

    def forward(_: Any, tensors: list[Any]) -> list[Any]:
        if any(open_axes):
            found.guards = Guards(tensors[0].fake_mode.shape_env)
        with _Detaching(found.obstacles), found.guards or contextlib.nullcontext():
            result = call(*(x.clone() for x in tensors))  # our arguments are never written
        leaves, found.structure = _pytree.tree_flatten(result)
        outputs = [x for x in leaves if isinstance(x, torch.Tensor)]
        found.leaves = [*map(_placeholder, leaves)]
        found.obstacles += _custom_functions(outputs)
        return outputs

    wrapper = type("Exported", (torch.nn.Module,), {"forward": forward})()
    wrapper.model = module
    shapes = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in open_axes]
    decompositions = torch.export.default_decompositions()
    for op in TABLE:
        decompositions.pop(op, None)
    # By default torch would take an open length to be at least 2, and simplify by that.
    with _all_trainable(module), shape_config.patch(backed_size_oblivious=True), _quietly():
        options = {"dynamic_shapes": (shapes,)} if any(shapes) else {}
        program = torch.export.export(wrapper, ([*examples],), strict=False, **options)
        found.program = program.run_decompositions(decompositions)
    return found


def _placeholder(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return torch.Tensor
    return leaf if isinstance(leaf, int | float | str | None) else Untraced(leaf)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # torch's, about its own code
        yield


@contextlib.contextmanager
def _all_trainable(module: Any) -> Iterator[None]:
    """So that the trace shows every path that a gradient may take, once a weight is unfrozen."""
    frozen = [x for x in module.parameters() if x.is_floating_point() and not x.requires_grad]
    try:
        for weight in frozen:
            weight.requires_grad = True
        with torch.enable_grad():
            yield
    finally:
        for weight in frozen:
            weight.requires_grad = False


class _Detaching(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Spells `no_grad` as `detach`, which survives export. It notes what no graph can express."""

    def __init__(self, obstacles: list[str]) -> None:
        super().__init__()
        self._obstacles = obstacles
        self._watched: set[Any] = set()
        """The storages of the tensors that need a gradient."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, arguments = getattr(func, "__name__", ""), (args, kwargs or {})
        self._watched |= {x.untyped_storage() for x in _tensors_in(arguments) if x.requires_grad}
        if getattr(func, "__self__", None) is torch.Tensor.data:  # which export cannot trace
            name, func = "data", torch.Tensor.detach if name == "__get__" else torch.Tensor.copy_
            arguments = [x.detach() for x in args], {}
        if name == "register_hook":
            self._obstacles.append(f"a hook on a tensor's gradient, {_USE_THE_BACK_END}")
        if not torch.is_grad_enabled() and name not in ("__get__", "__set__"):
            arguments = _pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)
        unseen = [x for x in _tensors_in(arguments) if not x.requires_grad]
        versions = {x: x._version for x in unseen if x.untyped_storage() in self._watched}
        result = func(*arguments[0], **arguments[1])
        if any(x._version != version for x, version in versions.items()):
            problem = f"{name} writes behind autograd's back to a tensor that needs a gradient"
            self._obstacles.append(f"{problem}, {_USE_THE_BACK_END}")
        return result


def _tensors_in(tree: Any) -> list[Any]:
    leaves = _pytree.tree_leaves(tree)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.layout == torch.strided]


def _custom_functions(outputs: Sequence[Any]) -> list[str]:
    """Export traces the `forward` of an `autograd.Function`, and drops its `backward`."""
    pending, seen = [y.grad_fn for y in outputs], set[Any]([None])
    for node in pending:
        if node not in seen:
            seen.add(node)
            pending += (following for following, _ in node.next_functions)
    kinds = {node._forward_cls for node in seen if hasattr(node, "_forward_cls")}
    names = (kind.__name__ for kind in kinds if not kind.__module__.startswith("torch._library"))
    return sorted(f"the backward of {name}, {_USE_THE_BACK_END}" for name in names)

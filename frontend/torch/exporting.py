"""Runs `torch.export` for one kind of call, on a module that is left as it was."""

from __future__ import annotations

import contextlib
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree

from symgrad.ir.errors import GraphError
from symgrad.torch.aten import TABLE
from symgrad.torch.attributes import Snapshot, carried_over, replace_weights, restored, weights_of
from symgrad.torch.guards import Guards
from symgrad.torch.interception import Interception, custom_functions, gradient_hooks

_ADVICE = 'torch.compile(model, backend="symgrad") leaves such things to torch'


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
    """It takes the call's tensors, and gives those among the result's leaves, then `assigned`."""
    names: dict[str, str] = field(default_factory=dict)
    """From the program's name for each weight to the module's."""
    assigned: list[str] = field(default_factory=list)
    """The buffers to which the call assigns a new tensor."""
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
    set_mode: Callable[[], None],
    call: Callable[..., Any],
    examples: Sequence[Any],
    open_axes: Sequence[Sequence[int]],
) -> Export:
    """Traces `set_mode()` and `call(*examples)`, which use the weights of `module`."""
    holder = _Holder(module, set_mode, examples, open_axes)
    found, changes = Export(names=holder.names, obstacles=gradient_hooks(module)), set[str]()

    def once(run: _Run, tensors: list[Any]) -> list[Any]:
        found.guards = Guards(detect_fake_mode().shape_env)
        before = run.snapshot()
        with run.mode, found.guards:
            result = call(*(x.clone() for x in tensors))  # our arguments are never written
        leaves, found.structure = _pytree.tree_flatten(result)
        outputs = [run.mode.current(x) for x in leaves if isinstance(x, torch.Tensor)]
        found.leaves = [*map(_placeholder, leaves)]
        found.obstacles += custom_functions(outputs)
        assigned = run.take_assigned()
        found.assigned += assigned
        changes.update(run.snapshot().changes_since(before))
        return [*outputs, *assigned.values()]

    def twice(run: _Run, tensors: list[Any]) -> list[Any]:
        def step() -> None:
            with run.mode:
                call(*(x.clone() for x in tensors))
            run.take_assigned()

        varying = [*tensors, *(module.parameters() if module.training else ())]
        carried = carried_over(step, run.snapshot, varying)
        found.obstacles += (f"{name}, which one call changes for the next" for name in carried)
        return []

    decompositions = torch.export.default_decompositions()
    for op in TABLE:
        decompositions.pop(op, None)
    with _settings():
        program = holder.export(once, found.obstacles)
        if changes:
            holder.export(twice, found.obstacles)
        try:
            found.program = program.run_decompositions(decompositions)
        except RuntimeError:
            refuse(found.obstacles)  # which name the likely cause
            raise
    return found


def refuse(obstacles: Sequence[str]) -> None:
    if obstacles:
        listed = "".join(f"\n  {obstacle}" for obstacle in dict.fromkeys(obstacles))
        raise GraphError(f"the model uses what symgrad lacks:{listed}\n{_ADVICE}")


class _Holder:
    """Exports a bare module that holds each weight once, and lends the model their stand-ins.

    Given the model itself, export would fail on a shared buffer and drop assignments to buffers.
    """

    def __init__(
        self,
        module: Any,
        set_mode: Callable[[], None],
        examples: Sequence[Any],
        open_axes: Sequence[Sequence[int]],
    ) -> None:
        self._module, self._set_mode, self._examples = module, set_mode, [*examples]
        self._shapes = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in open_axes]
        weights = {x: name for name, x in weights_of(module).items()}
        self._weights = {f"weight_{at}": x for at, x in enumerate(weights)}
        self.names = {key: weights[x] for key, x in self._weights.items()}

    def export(self, body: Callable[[_Run, list[Any]], list[Any]], obstacles: list[str]) -> Any:
        def forward(bare: Any, tensors: list[Any]) -> list[Any]:
            stand_ins = {x: getattr(bare, key) for key, x in self._weights.items()}
            run = _Run(self._module, stand_ins, obstacles)
            with run.mode:  # since `train` may write to weights
                self._set_mode()
            return body(run, tensors)

        bare = type("Exported", (torch.nn.Module,), {"forward": forward})()
        for key, x in self._weights.items():
            if isinstance(x, torch.nn.Parameter):  # trainable, to show each path of a gradient
                bare.register_parameter(key, torch.nn.Parameter(x.detach(), x.is_floating_point()))
            else:
                bare.register_buffer(key, x.detach())
        options = {"dynamic_shapes": (self._shapes,)} if any(self._shapes) else {}
        with restored(self._module):
            return torch.export.export(bare, (self._examples,), strict=False, **options)


class _Run:
    """A module whose weights are replaced by their stand-ins."""

    def __init__(self, module: Any, stand_ins: Mapping[Any, Any], obstacles: list[str]) -> None:
        self.mode = Interception(stand_ins, obstacles)
        replace_weights(module, stand_ins.get)
        self._module, self._weights = module, weights_of(module)
        self._known = {*stand_ins, *stand_ins.values()}

    def snapshot(self) -> Snapshot:
        return Snapshot(self._module, self._known, self.mode.current)

    def take_assigned(self) -> dict[str, Any]:
        """The tensors that have replaced buffers and can be their next values, by name."""
        now = {name: self.mode.current(x) for name, x in weights_of(self._module).items()}
        replaced = {x for name, x in self._weights.items() if now.get(name) is not x}
        assigned = {}
        for old in replaced:
            names = [name for name, x in self._weights.items() if x is old]
            new, *others = {now.get(name) for name in names}
            if not others and new is not None and _type_of(new) == _type_of(old):
                assigned[names[0]] = new.detach()
                self._known.add(new)
        self._weights |= {name: x for name, x in now.items() if x in self._known}
        return dict(sorted(assigned.items()))


def _type_of(tensor: Any) -> str:
    """As text, since comparing an open length would add a guard."""
    return f"{tensor.dtype}{tensor.shape}"


def _placeholder(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return torch.Tensor
    return leaf if isinstance(leaf, int | float | str | None) else Untraced(leaf)


@contextlib.contextmanager
def _settings() -> Iterator[None]:
    # By default torch would take an open length to be at least 2, and simplify by that.
    oblivious = shape_config.patch(backed_size_oblivious=True)
    with oblivious, torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # torch's, about its own code
        try:
            yield
        except GuardOnDataDependentSymNode as error:
            *_, at = (x for x in traceback.extract_tb(error.__traceback__) if x.name == "forward")
            problem = f"Python needs the elements of a tensor at {at.filename}:{at.lineno}"
            raise GraphError(f"{problem}: {at.line}\n{_ADVICE}") from error

"""`Module`: how layers and models hold weights and one another."""

from __future__ import annotations

import abc
import copy
import functools
import inspect
import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, Self, TypeVar, cast

from symgrad._checks import check_number
from symgrad._functions.collector import make_room_for
from symgrad._functions.training_mode import TrainingMode
from symgrad._suggestions import explain_members
from symgrad.eager import modes
from symgrad.eager.lifting import block_for
from symgrad.eager.weights import Weight
from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.ops.sources import Initializer
from symgrad.ir.origin import Origin, user_frame
from symgrad.ir.types import Ints, Shape, as_shape, is_static
from symgrad.nn.call_types import typed_as_forward
from symgrad.nn.calls import RUNNING, ModuleCall, note_read
from symgrad.nn.initializers import glorot_normal
from symgrad.nn.listings import EarlyListing, GrowingList
from symgrad.nn.operands import shape_of
from symgrad.nn.parts import closed_over, modules_of, parts_in, weights_in
from symgrad.nn.quantised import QuantisedWeight, as_stored
from symgrad.nn.record import Record
from symgrad.nn.registry import REGISTRY, join
from symgrad.nn.scopes import CURRENT, NameScope, checked_name
from symgrad.params import Parameter

_Module = TypeVar("_Module", bound="Module")


class _ModuleType(abc.ABCMeta):
    """A metaclass that registers submodules, and may build, after `__init__` has returned."""

    def __call__(cls: type[_Module], *args: Any, **kwargs: Any) -> _Module:  # type: ignore[misc]
        module: _Module = type.__call__(cls, *args, **kwargs)
        module._adopt_parts()
        if (input_size := module._record.input_size) is not None:
            module._build_for((None, *input_size))
        module._record.is_constructed = True
        return module

    @property
    def __signature__(cls) -> inspect.Signature:
        return inspect.signature(functools.partial(cast(Any, cls).__init__, None))


@explain_members("Module")
class Module(metaclass=_ModuleType):
    """The base of layers and models. Calling one runs `forward`, on symbols or on tensors.

    The modules that it holds as attributes, in lists, tuples and dicts, or in the closures of
    functions there, are its parts.

    Args:
        name: Its level in the names of its weights. Modules of one name in one scope share them.
        dtype: That of its weights: by default its owner's, or else float32.
        input_size: The shape of an input without the batch axis, or one length. With it, the
            weights are made at once rather than on the first call.

    Example:
        >>> class Residual(nn.Module):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.inner = nn.Dense(4)
        ...
        ...     def forward(self, x):
        ...         return x + sym.relu(self.inner(x))
        >>> model = Residual()
        >>> model(np.ones((8, 4), "float32")).shape, list(model.named_parameters())
        ((8, 4), ['inner/weight', 'inner/bias'])
    """

    _record: Record
    _channel_axis = 0
    """The axis of its weights that runs over outputs. Quantisation gives each of those a scale."""
    _aliases: Mapping[str, str] = MappingProxyType({})
    """For tied weights: from each other name that a file may use, to the one in `params`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Sets up here, so that a subclass need not call `super().__init__`."""
        self, name, (frame, _) = super().__new__(cls), cls.__name__, user_frame()
        origin = Origin(name, name, frame.f_code.co_filename, frame.f_lineno)
        own = self._record = Record(name, TrainingMode(name), origin)
        REGISTRY.unplaced.add(own)
        if (running := CURRENT.get().module) is not None:
            outer = running._record
            own.mode.is_training, own.is_made_in_forward = outer.mode.is_training, outer.is_built
            own.device, own.is_frozen = outer.device, outer.is_frozen
        return self

    def __init__(
        self, *, name: str | None = None, dtype: Any = None, input_size: int | Ints | None = None
    ) -> None:
        self._record.name = None if name is None else checked_name(name)
        self._record.dtype = None if dtype is None else as_dtype(dtype)
        self._record.input_size = None if input_size is None else as_shape(input_size)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        """Makes weights with `param`. It runs once, before the first `forward`.

        Args:
            input_shape: The shape of the first input, without the batch axis.
        """

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The module's result for `args` and `kwargs`. Define it, but call the module itself."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    @typed_as_forward
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The result of `forward(*args, **kwargs)`. The first call runs `build` beforehand."""
        record = self._record
        if is_new := not record.is_built:
            needs_shape = type(self).build is not Module.build
            self._build_for(self._shape_to_build(*args, **kwargs) if needs_shape else ())
        if trace := modes.recorder():
            trace.watcher.watch_module(self, is_new)
        call = ModuleCall((*args, *kwargs.values()))
        tokens = CURRENT.set(NameScope(self)), RUNNING.set(call)
        try:
            with block_for(call.arguments):
                result = self.forward(*args, **kwargs)
        finally:
            CURRENT.reset(tokens[0])
            RUNNING.reset(tokens[1])
        if call.modes_read:
            call.note_modes(result)
        if not record.has_run:
            self._check_loads(is_outermost=call.outer is None)
            record.has_run = True
        return result

    def _check_loads(self, is_outermost: bool) -> None:
        """After the first call, raises if entries loaded for this module went unused."""
        record = self._record
        if record.has_path and record.path in REGISTRY.promises:
            _, *parts = modules_of(self).values()
            paths = (part._settled_record().path for part in parts)
            REGISTRY.check_promise(record.path, paths, is_outermost and record.owner is None)
        if is_outermost and any(not w._parameter.has_changed for w in record.kept.values()):
            REGISTRY.check_loads_were_used(record.path)

    @property
    def training(self) -> bool:
        """Whether calls are for training. A graph keeps the mode that it was built in."""
        for record in self._record.lineage():
            note_read(record.mode)
            if not record.is_made_in_forward:  # else it has the mode of its maker
                break
        return self._record.mode.is_training

    @training.setter
    def training(self, is_training: bool) -> None:
        self._record.mode.is_training = bool(is_training)

    def param(
        self,
        name: str,
        shape: int | Shape,
        initializer: Initializer = glorot_normal,
        trainable: bool = True,
        weight_decay: float = 0.0,
        dtype: Any = None,
    ) -> Weight:
        """Makes a weight of this module, unless it exists or was loaded.

        Args:
            name: Its key in `params`, which holds no slash.
            shape: Its lengths, which must be known.
            initializer: A function from the shape to an array, or else an array or a number.
            trainable: Whether optimisers change it. If not, it is state: saved, but never trained.
            weight_decay: Each optimiser step adds this many times the weight to its gradient.
            dtype: By default the module's.

        Returns:
            The `Weight`.

        Example:
            >>> nn.Module(name="gate").param("scale", (3,), 1.0)
            <Weight gate/scale: float32[3]>
        """
        record, lengths = self._settled_record(), as_shape(shape)
        check_number("weight_decay", weight_decay)
        if "/" in checked_name(name):
            raise InputError(f"a weight's own name cannot hold a slash, as {name!r} does")
        if not is_static(lengths):
            advice = "declare the input's lengths, or give the layer an input_size"
            raise GraphError(f"{name!r} would have the shape {lengths}: {advice}")
        if record.is_transient:
            advice = "make it in __init__ or build, or give it a name"
            raise GraphError(f"a layer made in forward would get new weights every call: {advice}")
        if name in record.weights and record.weights[name].shape == lengths:
            return record.weights[name]
        full_name, static = join(record.path, name), cast(Ints, lengths)
        dtype = record.weight_dtype if dtype is None else as_dtype(dtype)

        def make(value: Array | None) -> Weight:
            if value is None:
                value = Parameter(full_name, dtype, initializer).materialise(static).host()
            learns = trainable and dtype.is_float and not record.is_frozen
            weight = Weight(full_name, value, learns, weight_decay)
            return weight.to(record.device) if record.device else weight

        if full_name not in REGISTRY.weights:
            make_room_for(math.prod(static) * dtype.itemsize)
        weight = REGISTRY.fetch(full_name, static, dtype, record, make)
        record.weights[name] = weight
        for unnamed in record.unnamed_lineage:
            unnamed.kept[full_name] = weight
        if not (trainable and dtype.is_float):
            record.state_names.add(name)
        return weight

    @property
    def params(self) -> Mapping[str, Weight]:
        """Its own weights and state, by name, without those of its parts."""
        return MappingProxyType(self._record.weights)

    def named_parameters(self, trainable_only: bool = True) -> dict[str, Weight]:
        """A dict of its weights and its parts', each once, under keys such as `blocks/0/weight`.

        Turning `trainable_only` off adds state and frozen weights.

        Example:
            >>> list(nn.BatchNorm(input_size=3).named_parameters(trainable_only=False))
            ['gamma', 'beta', 'moving_mean', 'moving_var']
        """
        return self._listed(trainable_only)[0]

    def parameters(self, trainable_only: bool = True) -> list[Weight]:
        """The weights of `named_parameters(trainable_only)`, as a list.

        An optimiser that is given it also trains the weights made later.

        Example:
            >>> [w.shape for w in nn.Dense(2, input_size=3).parameters()]
            [(2, 3), (2,)]
        """
        weights, early = self._listed(trainable_only)
        return GrowingList(weights.values(), [early]) if early else list(weights.values())

    def _listed(self, trainable_only: bool) -> tuple[dict[str, Weight], EarlyListing | None]:
        modules = modules_of(self)
        weights = _weights_of(modules, trainable_only)
        is_early = any(module._may_grow() for module in modules.values())
        return weights, EarlyListing(self, weights.values()) if is_early else None

    def _weights(self, trainable_only: bool) -> dict[str, Weight]:
        return _weights_of(modules_of(self), trainable_only)

    def _may_grow(self) -> bool:
        """Whether it may yet make weights, as a user's module can in `forward` too."""
        return not self._record.has_run

    def train(self, mode: bool = True) -> Self:
        """Sets `training` to `mode` for later calls, in its parts too, and returns this module."""
        for module in modules_of(self).values():
            module.training = bool(mode)
        return self

    def eval(self) -> Self:
        """Switches it and its parts to evaluation, as `train(False)` does, and returns it.

        Example:
            >>> nn.Dropout(0.5).eval()(sg.Tensor([1.0, 2.0]))
            Tensor([1., 2.], float64)
        """
        return self.train(False)

    def freeze(self, frozen: bool = True) -> Self:
        """Keeps optimisers off its weights and its parts', and returns this module.

        That includes those still to be made. Turning `frozen` off lets them train again.

        Example:
            >>> nn.Dense(2, input_size=3).freeze().parameters()
            []
        """
        for module in modules_of(self).values():
            record = module._record
            record.is_frozen = bool(frozen)
            for name, weight in record.weights.items():
                is_fixed = name in record.state_names or isinstance(weight, QuantisedWeight)
                weight.trainable = not (frozen or is_fixed)
        return self

    def to(self, device: str) -> Self:
        """Moves its weights and its parts' to `device`, and returns this module.

        That includes those still to be made.
        """
        place = modes.place_called(device)  # a bad name fails before anything moves
        device = "cpu" if place is None else place.name
        for module in modules_of(self).values():
            module._record.device = device
            for weight in module._record.weights.values():
                weight.to(device)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Weight):
            self._hold(name, value)
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        count = sum(weight.size for weight in self._weights(trainable_only=True).values())
        return f"<{type(self).__name__} {self._record.title!r}: {count:,} trainable values>"

    def __getstate__(self) -> object:
        if self._record.weights:  # a copy's weights would have the same names
            raise TypeError("weights cannot be pickled: use nn.save_parameters, or copy.deepcopy")
        return super().__getstate__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A second model with weights of its own, under new names."""
        modules = {key: part for key, part in modules_of(self).items() if id(part) not in memo}
        root = REGISTRY.private_path(join(CURRENT.get().path, self._record.kind))
        for key, module in modules.items():
            memo[id(module)] = object.__new__(type(module))
            for name, old in module._record.weights.items():
                if id(old) not in memo:
                    new = memo[id(old)] = _copy_of(old, join(root, key, name)).to(old.device)
                    REGISTRY.weights.update([(new.name, new), *as_stored([(new.name, new)])])
        for key, module in modules.items():
            record = copy.copy(module._record)
            record.scope, record.dtype = NameScope(), record.weight_dtype
            record.is_copy, record.kept, record.skipped, record.missed = True, {}, 0, None
            memo[id(module._record)] = record = copy.deepcopy(record, memo)
            record.path = join(root, key)
        for module in modules.values():
            vars(memo[id(module)]).update(copy.deepcopy(vars(module), memo))
        twin = cast(Self, memo[id(self)])
        originals = set(map(id, modules.values()))
        if shared := [key for key, part in modules_of(twin).items() if id(part) in originals]:
            advice = "hold the layer itself, and wrap it in forward"
            raise TypeError(f"a copy would share {shared[0]!r}, which a function wraps: {advice}")
        return twin

    def _shape_to_build(self, /, *args: Any, **kwargs: Any) -> Shape:
        """The whole shape of the input from which the weights' shapes follow."""
        given = args or [*inspect.signature(self.forward).bind(**kwargs).arguments.values()]
        return shape_of(given[0]) if given else ()

    def _build_for(self, shape: Shape) -> None:
        record = self._settled_record()
        token = CURRENT.set(NameScope(self))
        try:
            with modes.changed(capture=None):  # first values may be computed with tensors
                self._build(as_shape(shape))  # plain names, which hold on to no graph
        finally:
            CURRENT.reset(token)
        self._adopt_parts()
        record.is_built = True

    def _build(self, shape: Shape) -> None:
        self.build(shape[1:])

    def _settled_record(self) -> Record:
        """Its record, first placed in the current scope unless it has a scope or an owner."""
        record, scope = self._record, CURRENT.get()
        if record.scope is None and scope.module is not None:
            scope.module._adopt_parts()  # it may have been given new ones since it was made
        if record.scope is None:
            record.place(scope)
            if scope.module is not None and record.name:
                scope.module._record.visitors[join(scope.levels, record.name)] = self
            elif scope.module is not None and not record.is_made_in_forward:
                scope.module._welcome(self)
        elif record.scope.module is not None:
            record.scope.module._settled_record()  # a part may be called before its owner is
        return record

    def _welcome(self, guest: Module) -> None:
        """Adopts an unowned module that this one is the first to call, unless it is an argument."""
        call, own = RUNNING.get(), self._record
        passed = (modules_of(x).values() for _, x in parts_in(call.arguments if call else ()))
        if any(
            guest is module
            for modules in (*passed, modules_of(self).values())
            for module in modules
        ):
            return
        own.guests.append(guest)
        guest._record.is_guest = True
        if not own.mode.is_training:
            guest.eval()
        if own.is_frozen:
            guest.freeze()

    def _adopt_parts(self) -> None:
        for key, part in self._parts():
            record = part._record
            is_free = record.scope is None and record.is_constructed
            if is_free and record not in self._record.lineage():
                record.place(NameScope(self), key)
                if record.name:
                    self._record.levels_taken.add(record.name)
        for key, weight in weights_in(vars(self)):
            self._hold(key, weight)
        for key, held in closed_over(vars(self), "", set()):
            if isinstance(held, Weight):
                self._hold(key, held)

    def _hold(self, key: str, weight: Weight) -> None:
        if REGISTRY.weights.get(weight.name) is not weight:  # else some module made it
            self._record.adopt(key, weight)

    def _parts(self) -> Iterator[tuple[str, Module]]:
        return parts_in(vars(self))

    def _called(self) -> Iterator[tuple[str, Module]]:
        """The modules that it does not hold, but calls."""
        for key, part in closed_over(vars(self), "", set()):
            if isinstance(part, Module):
                yield part._record.name or key, part
        own = self._record
        for guest in own.guests:
            record = guest._record
            yield (
                record.path.removeprefix(f"{own.path}/") if record.has_path else record.kind,
                guest,
            )


def _copy_of(weight: Weight, name: str) -> Weight:
    if isinstance(weight, QuantisedWeight):
        return weight.copy_called(name)
    return Weight(name, weight.data, weight.trainable, weight.weight_decay)


def _weights_of(modules: Mapping[str, Module], trainable_only: bool) -> dict[str, Weight]:
    found: dict[int, tuple[str, Weight]] = {}
    for key, module in modules.items():
        for name, weight in as_stored(module._record.weights.items()):
            if weight.trainable or not trainable_only:
                found.setdefault(id(weight), (join(key, name), weight))
    return dict(found.values())

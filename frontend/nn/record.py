"""A module's bookkeeping, kept in one object so that subclasses may use any attribute name."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from symgrad._functions.training_mode import TrainingMode
from symgrad._parameters.birthmarks import Birthmark, SavedNames
from symgrad.eager.weights import Weight
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import next_serial
from symgrad.ir.origin import Origin
from symgrad.ir.types import Shape
from symgrad.nn.registry import REGISTRY, join
from symgrad.nn.scopes import TOP, NameScope

if TYPE_CHECKING:
    from symgrad.nn.module import Module


@dataclass(eq=False)
class Record:
    class_name: str
    mode: TrainingMode
    origin: Origin
    """The line that made the module."""
    serial: int = field(default_factory=next_serial)
    name: str | None = None
    dtype: DType | None = None
    input_size: Shape | None = None
    device: str | None = None
    is_frozen: bool = False

    scope: NameScope | None = None
    """Where its name goes: into the module that holds it, or else where it was first used."""
    key: str | None = None
    """The attribute by which that module holds it."""
    skipped: int = 0
    """How many older modules of its class had no scope yet, when it got one by being used."""
    missed: SavedNames | None = None
    """The entries of a file that was loaded into other layers before this one's first call."""
    is_guest: bool = False
    is_copy: bool = False
    is_made_in_forward: bool = False
    is_constructed: bool = False
    is_built: bool = False
    has_run: bool = False

    weights: dict[str, Weight] = field(default_factory=dict)
    state_names: set[str] = field(default_factory=set)
    """The weights that are never trainable, frozen or not."""
    visitors: dict[str, Module] = field(default_factory=dict)
    """The named layers that `forward` calls, but that no attribute holds."""
    guests: list[Module] = field(default_factory=list)
    """The unnamed layers that no attribute holds, and that `forward` was the first to call."""
    kept: dict[str, Weight] = field(default_factory=dict)
    """If it is unnamed, keeps alive the weights under its path, which no name can reach."""
    levels_taken: set[str] = field(default_factory=set)

    @property
    def owner(self) -> Record | None:
        module = self.scope and self.scope.module
        return None if module is None else module._record

    def lineage(self) -> Iterator[Record]:
        """This record, its owner's, and so on outwards."""
        record: Record | None = self
        while record:
            yield record
            record = record.owner

    def place(self, scope: NameScope, key: str | None = None) -> None:
        self.scope, self.key = scope, key
        REGISTRY.unplaced.discard(self)
        if not (key or self.name):
            others = (x for x in list(REGISTRY.unplaced) if x.class_name == self.class_name)
            self.skipped = sum(x.serial < self.serial and not x.name for x in others)

    @property
    def unnamed_lineage(self) -> list[Record]:
        """The records in its lineage whose path component is generated, such as `dense_1`."""
        return [x for x in self.lineage() if x.is_copy or not (x.name or x.key)]

    def birthmark(self, within_model: bool = False) -> Birthmark | None:
        """Identifies it across runs, or is `None` if its path has no generated component.

        `within_model` counts only guests, since a model's other keys follow from its structure.
        """
        unnamed = [x for x in self.unnamed_lineage if x.is_guest or not within_model]
        if not unnamed:
            return None
        return Birthmark.of((x.skipped for x in unnamed), (x.origin.source for x in unnamed))

    def holds(self, weight: Weight) -> bool:
        return any(weight is own for own in self.weights.values())

    def adopt(self, key: str, weight: Weight) -> None:
        """Takes a weight that the user made, and that the module holds as an attribute."""
        if not self.holds(weight):
            self.weights[key] = weight.to(self.device) if self.device else weight
            self.state_names.discard(key)
            if not weight.trainable:
                self.state_names.add(key)
            weight.trainable &= not self.is_frozen

    @property
    def weight_dtype(self) -> DType:
        return next((record.dtype for record in self.lineage() if record.dtype), DType.float32)

    @property
    def is_transient(self) -> bool:
        """Whether some `forward` makes it anew each call, with no name to find its weights by."""
        return any(x.is_made_in_forward and not (x.name or x.key) for x in self.lineage())

    @property
    def kind(self) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", self.class_name).lower()

    @functools.cached_property
    def path(self) -> str:
        """The prefix of its weights' names. Only layers of one name in one scope share a path."""
        assert self.scope is not None
        # A layer that is built as it is constructed cannot know which model it is for. If its name
        # alone decided, two such models would share its weights.
        if self.name and (self.is_constructed or self.scope != TOP):
            return REGISTRY.shared_path(join(self.scope.path, self.name))
        if self.key and self.owner:
            return self.owner._path_of_part(self.key)
        return REGISTRY.private_path(join(self.scope.path, self.name or self.kind))

    @property
    def has_path(self) -> bool:
        return "path" in vars(self)

    def _path_of_part(self, key: str) -> str:
        """The path of the submodule at attribute `key`. A replacement gets a new number."""
        levels = itertools.chain([key], (f"{key}_{number}" for number in itertools.count(1)))
        level = next(
            candidate
            for candidate in levels
            if candidate not in self.levels_taken
            and not REGISTRY.is_private(join(self.path, candidate))
        )
        self.levels_taken.add(level)
        return REGISTRY.shared_path(join(self.path, level))

    @property
    def title(self) -> str:
        """Its path, for messages, or what that is likely to be. This reserves nothing."""
        if self.has_path:
            return self.path
        levels = self.scope.levels if self.scope else ""
        own = self.name or self.key or self.kind
        return join(self.owner.title if self.owner else "", levels, own)

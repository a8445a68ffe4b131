"""What a traced function has changed in Python's state, and how later calls repeat that."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from symgrad._expressions import pytrees
from symgrad._expressions.lengths import Length
from symgrad._jit.guards import ATOMS, Guards, same
from symgrad._jit.places import MISSING, Contents, Place
from symgrad._jit.recording import Recording
from symgrad.eager.tensor import Tensor, value_storage
from symgrad.eager.weights import Weight
from symgrad.symbol import Symbol


class Store(NamedTuple):
    """An assignment that each call repeats."""

    write: Callable[[Any], object]
    value: Any
    """A pytree, whose traced leaves each call computes."""
    label: str


class Effects:
    """Sorts the watched places by what happened to them, and takes traced values out of them."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._watcher = recording, recording.watcher
        self.is_known = self._watcher.is_known
        self.stores: list[Store] = []
        self.lost: list[str] = []
        """The counters and logs that only a trace changes."""
        self.unrepeatable: list[str] = [*self._watcher.volatile]
        """What keeps the trace from serving another call."""
        self._guarded: list[Place] = []
        self._carried: list[Place] = []
        self._stored_objects: set[int] = set()
        for undo in reversed(recording.undo):
            undo()
        places = [*self._watcher.places.values()]
        changed = {place: place.get() for place in places if not place.is_unchanged()}
        for place in places:
            if place in changed:
                self._note_change(place, changed[place])
            elif place.is_read:
                self._guarded.append(place)
            elif place.is_stored and not place.is_tally and place.before is not MISSING:
                self._guarded.append(place)  # it may have been given the value that it had

    def is_traced(self, leaf: Any) -> bool:
        """Whether each call has its own value for it."""
        return isinstance(leaf, Symbol | Length) or (
            isinstance(leaf, Tensor) and leaf in self._recording.passed and not self.is_known(leaf)
        )

    def _note_change(self, place: Place, after: Any) -> None:
        leaves, _ = pytrees.flatten(after, self.is_known)
        has_traced = any(map(self.is_traced, leaves))
        if place.is_tally and not place.is_read:
            added = after[len(place.before) :] if type(place.holder) is list else ()
            if isinstance(place, Contents) and any(map(self.is_traced, pytrees.flatten(added)[0])):
                self.stores.append(Store(place.holder.extend, added, place.label))
                place.set(place.before)
            else:
                self.lost.append(place.label)
            return
        is_new = not all(
            self.is_traced(x) or isinstance(x, ATOMS) or x is MISSING or self.is_known(x)
            for x in leaves
        )
        if place.is_read and (is_new or not place.can_be_set):
            self.unrepeatable.append(place.label)
        if place.can_be_set:
            self.stores.append(Store(place.set, after, place.label))
            self._stored_objects.update(map(id, leaves))
            if has_traced:  # the call that follows stores their values
                place.set(place.before)
            if place.is_read:
                (self._carried if has_traced else self._guarded).append(place)

    def guard(self, guards: Guards) -> dict[Tensor, str]:
        """Emits all guards. Returns the tensors that each call reads anew, with their sources.

        Those are the ones that the function replaces by traced values, such as a cell's state.
        """
        carried: dict[Tensor, str] = {}
        for place in self._carried:
            leaves, structure = pytrees.flatten(place.before, lambda x: not self._is_private(x))
            leaves_now = guards.constant(functools.partial(_leaves_like, structure))
            found = guards.local(f"{leaves_now}({place.source(guards)})")
            reason = f"{place.label} has changed"
            guards.require(f"{found} is not None", reason)
            for at, leaf in enumerate(leaves):
                source = f"{found}[{at}]"
                if self._is_carried(leaf) and leaf not in carried:
                    carried[leaf] = source
                    traits = f"{guards.constant(_traits)}({source})"
                    guards.require(f"{traits} == {guards.constant(_traits(leaf))}", reason)
                elif isinstance(leaf, Symbol):  # left by a loop's body, and of no use to anyone
                    guards.require(f"isinstance({source}, {guards.constant(Symbol)})", reason)
                else:
                    guards.require(guards.is_same(source, leaf), reason)
        for place in self._guarded:
            place.guard(guards)
        return carried

    def _is_private(self, value: Any) -> bool:
        """Whether the function can have reached it by one way alone."""
        referrers = self._watcher.referrers.get(id(value), ())
        return len(referrers) <= 1 and id(value) not in self._stored_objects

    def _is_carried(self, leaf: Any) -> bool:
        if not isinstance(leaf, Tensor) or isinstance(leaf, Weight) or not self._is_private(leaf):
            return False
        stored = self._recording.stored.get(value_storage(leaf))
        is_touched = leaf._cell in self._recording.gradients or leaf in self._recording.passed
        is_read = any(x.holder is leaf and not x.can_be_set for x in self._guarded)
        is_alone = stored is None or (not stored.is_written and stored.tensors == [leaf])
        return is_alone and not is_touched and not is_read and leaf._cell.shape == leaf._shape


def _leaves_like(structure: Any, value: Any) -> list[Any] | None:
    try:
        leaves: list[Any] = structure.flatten_up_to(value)
    except ValueError:
        return None
    return leaves if same(_keys(value), _keys(structure.unflatten(leaves))) else None


def _keys(value: Any) -> tuple[Any, ...]:
    return (*value,) if isinstance(value, dict) else ()


def _traits(tensor: Any) -> tuple[Any, ...] | None:
    if type(tensor) is not Tensor:
        return None
    cell = tensor._cell
    return tensor._shape, cell.shape, cell.dtype, tensor.need_grad, tensor._follows_numpy

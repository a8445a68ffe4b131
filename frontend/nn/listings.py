"""Lists of a model's weights that were taken before its layers had made them all.

`SGD(params=model.parameters())` comes before the first call in most programs. The optimiser must
then train the weights that are yet to be made too, or say that it cannot.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from symgrad.eager.weights import Weight
from symgrad.ir.graph import next_serial

if TYPE_CHECKING:
    from symgrad.nn.module import Module


class EarlyListing:
    """The moment at which a model with layers still unbuilt was asked for its weights."""

    def __init__(self, model: Module, weights: Iterable[Weight]) -> None:
        self._model, self._serial = weakref.ref(model), next_serial()
        self.listed = set(map(id, weights))
        self.has_met_an_optimizer = False
        _latest[model._record] = self

    def made_since(self) -> list[Weight]:
        model = self._model()
        weights = [] if model is None else model._weights(trainable_only=True).values()
        return [weight for weight in weights if weight._variable().node.serial > self._serial]


_latest: weakref.WeakKeyDictionary[object, EarlyListing] = weakref.WeakKeyDictionary()


def copied_listings(params: object) -> list[EarlyListing]:
    """The early listings from which a new optimiser's `params` may have been copied.

    An empty listing cannot be recognised in a copy, so it counts for the next optimiser alone.
    """
    listings = list(_latest.values())
    recent = [x for x in listings if not (x.has_met_an_optimizer or x.made_since())]
    for listing in listings:
        listing.has_met_an_optimizer = True
    if not isinstance(params, list | tuple | dict) or isinstance(params, GrowingList):
        return []
    given = set(map(id, params.values() if isinstance(params, dict) else params))
    return [x for x in listings if (x.listed <= given if x.listed else x in recent)]


class GrowingList(list[Weight]):
    """The result of `parameters()` before a model is built. It tracks later weights too."""

    def __init__(self, weights: Iterable[Weight], listings: Iterable[EarlyListing]) -> None:
        super().__init__(weights)
        self._listings = list(listings)

    def parameters(self) -> list[Weight]:
        later = (weight for listing in self._listings for weight in listing.made_since())
        return list(dict.fromkeys([*self, *later]))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        return GrowingList([*self, *other], [*self._listings, *getattr(other, "_listings", ())])

    def __radd__(self, other: Any) -> Any:
        return (
            GrowingList([*other, *self], self._listings) if type(other) is list else NotImplemented
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.parameters(),)

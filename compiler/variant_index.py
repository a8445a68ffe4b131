"""An index from an untyped graph to its variants in the disk cache.

A program's key is a hash of the typed graph, and inferring that for each variant takes far longer
than loading the program does.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from symgrad.compiler import programs
from symgrad.ir.graph import Value
from symgrad.ir.origin import Origin
from symgrad.ir.step import Step
from symgrad.ir.structure import fingerprint
from symgrad.runtime import cache, disk, native

_MOST_LISTED = 8  # in one range of lengths, where they differ by their other guards


class Listing(NamedTuple):
    key: str
    """The `program_key` of the typed step."""
    origins: list[int]
    """The position among the untyped graph's origins of each of the step's."""
    scope: str = ""
    """The lengths that it serves, for the log."""


class VariantIndex:
    """For one function on the CPU. A `call` is text that has the arguments' types and ranges."""

    def __init__(self, values: Sequence[Value], roles: str) -> None:
        """`roles` must hold all that decides types, other than the graph of `values` and a call."""
        self._origins = programs.origins_in(values)
        self._digest = cache.digest(
            programs.compiler_digest(), repr(native.host()), fingerprint(values), roles
        )

    def listings(self, call: str) -> list[Listing]:
        """Candidates only: a program's own guards decide whether it serves a call."""
        entry = disk.read(self._key(call))
        return [] if entry is None else [Listing(*fields) for fields in json.loads(bytes(entry))]

    def origins_of(self, listing: Listing) -> list[Origin]:
        return [self._origins[position] for position in listing.origins]

    def listing_of(self, step: Step) -> Listing | None:
        """Ask before compiling the step, since the passes add guards to what its key hashes."""
        positions = {id(origin): position for position, origin in enumerate(self._origins)}
        origins = [positions.get(id(origin), -1) for origin in programs.origins_of(step)]
        return (
            None if -1 in origins else Listing(programs.program_key(step, native.host()), origins)
        )

    def add(self, call: str, listing: Listing) -> None:
        """Of two processes that add at once, one may lose its listing, which costs only time."""
        listed = [listing, *(other for other in self.listings(call) if other.key != listing.key)]
        disk.write(self._key(call), [json.dumps(listed[:_MOST_LISTED]).encode()])

    def _key(self, call: str) -> str:
        return cache.digest(self._digest, call) + ".variants"

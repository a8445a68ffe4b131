"""Enumerates, ahead of any call, the variants that together serve some ranges of lengths.

This is path exploration, as in concolic testing. A build at one witness records its guards. Each
guard, negated, leaves a domain that the variant does not serve, and a point of that domain is the
next witness. It ends when every domain is empty.

    n in [0, 100], and a build that asks `n % 2`:
    n == 0;  n == 1;  2 <= n <= 15, odd and even;  16 <= n <= 255, odd and even
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from symgrad.ir.dims import SIZE_MARK, Index
from symgrad.ir.domains import Domain, Inconclusive, Interval, upper_bound_in
from symgrad.ir.names import quoted
from symgrad.ir.sizes import Guard, ShapeEnv, is_symbolic

_USUAL = 101  # few graphs have a length of their own that a witness near this would coincide with
_MOST_PINS = 3

_Result = TypeVar("_Result")


class TooManyVariants(Exception):
    """Its message says which lengths are at fault."""


class Unproved(TooManyVariants):
    """Comes after the last variant: no lengths were found that need another, but some may exist."""


@dataclass(frozen=True)
class Variant(Generic[_Result]):
    env: ShapeEnv
    witnesses: Mapping[str, int]
    lengths: Mapping[str, int]
    """Each name's `Size`, or the number that it is in this variant."""
    guards: Sequence[Guard]
    """Those of `env` after the build, and one for each length of 0 or 1."""
    result: _Result

    def most(self, size: int, ranges: Mapping[str, Interval]) -> int:
        """An upper bound on a size, for the lengths within `ranges` that this variant serves."""
        box = {}
        for name, (low, high) in ranges.items():
            if atom := self.env.atoms.get(atom_of(name)):
                box[atom_of(name)] = max(low, atom.low), min(high, atom.high)
        return upper_bound_in(box, Index.of(size), self.env.atoms)


def atom_of(name: str) -> str:
    return SIZE_MARK + quoted(name)


def variant_at(
    witnesses: Mapping[str, int],
    build: Callable[[Mapping[str, int], ShapeEnv], _Result],
    sources: Mapping[str, tuple[int, int]] = {},
    is_wide: bool = False,
) -> Variant[_Result]:
    """`build` takes each name's length, and the `ShapeEnv`, to which `sources` and `is_wide` go."""
    env = ShapeEnv(is_wide=is_wide)

    def lengths() -> dict[str, int]:
        return {
            name: env.length(name, n, sources.get(name, (0, 0))) for name, n in witnesses.items()
        }

    result = env.solve(lambda: build(lengths(), env))
    constants = (
        Guard(Index.of(atom_of(name)) + -length, "==")
        for name, length in witnesses.items()
        if atom_of(name) not in env.atoms
    )
    return Variant(env, witnesses, lengths(), [*constants, *env.guards], result)


def variants(
    ranges: Mapping[str, Interval],
    build: Callable[[Mapping[str, int], ShapeEnv], _Result],
    limit: int,
    sources: Mapping[str, tuple[int, int]] = {},
    is_wide: bool = False,
) -> Iterator[Variant[_Result]]:
    """Up to `limit` variants, of which one or more serve each point of the ranges.

    The first is for ordinary lengths. Where some lengths are an error, `build` must return that.
    """
    whole = Domain({atom_of(name): interval for name, interval in ranges.items()})
    usual = {name: _USUAL + 2 * position for position, name in enumerate(whole.box)}
    pending, found = [whole], list[tuple[list[Guard], Domain]]()
    pins: defaultdict[str, set[int]] = defaultdict(set)
    is_proved = True
    while pending:
        try:
            point = (domain := pending.pop()).point_near(usual)
        except Inconclusive:
            point, is_proved = None, False
        if point is None:
            continue
        guards = next((known for known, served in found if point in served), None)
        if guards is None:
            if len(found) == limit:
                raise TooManyVariants(f"{_listed(ranges)} would need over {limit} variants")
            witnesses = {name: point[atom_of(name)] for name in ranges}
            variant = variant_at(witnesses, build, sources, is_wide)
            for name, length in variant.lengths.items():
                low, high = domain.box[atom_of(name)]
                if not is_symbolic(length) and high - low >= limit:
                    pins[name].add(length)
                if len(pins[name]) > _MOST_PINS:
                    raise TooManyVariants(f"each size of {name!r} would need a variant of its own")
            guards = whole.adopted(variant.guards, variant.env.atoms)
            found.append((guards, functools.reduce(Domain.where, guards, whole)))
            yield variant
        pending += domain.without(guards)
    if not is_proved:
        raise Unproved(f"the conditions on {_listed(ranges)} are too intricate")


def _listed(names: Mapping[str, Interval]) -> str:
    return " and ".join(map(repr, names))

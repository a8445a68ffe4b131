"""Enumerating variants, against trying every size."""

import itertools

import pytest

from symgrad.ir.sizes import LONGEST, ceil_div, least
from symgrad.ir.variants import TooManyVariants, atom_of, variants

BUILDS = {
    "nothing": lambda n, m: None,
    "order": lambda n, m: (n < m, m < n, n == m),
    "remainders": lambda n, m: (n % 4 == 0, n % 2 == 0, (m + 1) % 3 == 0),
    "product": lambda n, m: (n * m > 300, n * m > 100),
    "quotient": lambda n, m: m > 0 and n // m >= 3,
    "clamp": lambda n, m: (least(n, 7) == m, ceil_div(n, 5) > 2),
}


def serves(variant, sizes):
    values = {atom_of(name): size for name, size in sizes.items()}
    apply = {"//": lambda a, b: a // max(b, 1), "min": min, "max": max}
    for name, atom in variant.env.atoms.items():
        if atom.operands:
            values[name] = apply[atom.operator](*(x.evaluated(values) for x in atom.operands))
    found = ((guard.expression.evaluated(values), guard.relation) for guard in variant.guards)
    return all({"==": x == 0, "!=": x != 0, ">=": x >= 0}[relation] for x, relation in found)


@pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
def test_every_size_has_a_variant_and_each_that_serves_it_is_right(build):
    found = [*variants({"n": (0, 30), "m": (1, 20)}, lambda lengths, _: build(**lengths), 200)]
    for n, m in itertools.product(range(31), range(1, 21)):
        assert {x.result for x in found if serves(x, {"n": n, "m": m})} == {build(n, m)}


def test_ranges_without_end_are_covered_by_proof():
    ranges = dict.fromkeys("nm", (2, LONGEST))
    found = variants(ranges, lambda lengths, _: BUILDS["order"](**lengths), 9, is_wide=True)
    assert sorted(x.result.index(True) for x in found) == [0, 1, 2]


def test_a_length_that_is_needed_as_a_number_is_named_at_once():
    builds = []
    with pytest.raises(TooManyVariants, match="each size of 'm'"):
        builds += variants({"n": (1, 999), "m": (1, 999)}, lambda x, _: int(x["m"]), 64)
    assert len(builds) < 10


def test_a_bound_is_for_the_sizes_that_were_asked_for():
    def sizes(lengths, _):
        n = lengths["n"]
        return 3 * n, n * (100 - n), n % 8

    (variant,) = variants(ranges := {"n": (20, 90)}, sizes, 1)
    assert [variant.most(size, ranges) for size in variant.result] == [270, 2500, 7]

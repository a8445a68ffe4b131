"""Symbolic lengths against Python's integers."""

import itertools
import operator
import random

import pytest

from symgrad.ir import sizes
from symgrad.ir.dims import Index
from symgrad.ir.sizes import ShapeEnv, Undecided, ceil_div, greatest, least, typical

_RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}
_ATOMS = {"//": operator.floordiv, "min": min, "max": max}


def at(env, lengths):
    """A function from a size to its value at other lengths, or None if they fail a guard."""
    values = {f"${name}": length for name, length in lengths.items()}

    def value(index):
        for name in index.variables:
            if name not in values:
                atom = env.atoms[name]
                values[name] = _ATOMS[atom.operator](*map(value, atom.operands))
        return index.evaluated(values)

    if all(_RELATIONS[relation](value(index), 0) for index, relation in env.guards):
        assert all(a.low <= value(Index.of(key)) <= a.high for key, a in env.atoms.items())
        return lambda size: value(Index.of(size))
    return None


def calculate(seed, n, m):
    """A random calculation, which may compare and so branch. Gives every value on the way."""
    chance, found = random.Random(seed), [n, m]
    steps = [
        *[operator.add, operator.sub, operator.mul, least, greatest] * 2,
        *[lambda a, b: a // b if b else a, lambda a, b: a % b if b else a] * 3,
        lambda a, b: int(a < b),
        lambda a, b: int(a == b),
        lambda a, b: int(sizes.surely_at_most(a, b) <= (a <= b)),
        lambda a, b: a + int(b) if chance.random() < 0.2 else abs(a),
    ]
    for turn in range(6):
        if turn == 4 and (env := sizes.env_of(*found)):
            env.narrow()
        a, b = chance.choice(found), chance.choice([*found, -3, -1, 2, 2, 3, 4, 8, 30])
        found.append(chance.choice(steps)(a, b))
    return found


@pytest.mark.parametrize("first", [0, pytest.param(300, marks=pytest.mark.exhaustive)])
def test_every_call_that_passes_the_guards_gets_the_integers_results(first):
    served = 0
    for seed in range(first, 10 * first + 300):
        n, m = random.Random(-seed).choices(range(2, 16), k=2)
        env = ShapeEnv()
        found = env.solve(lambda: calculate(seed, env.length("n", n), env.length("m", m)))  # noqa: B023
        assert at(env, {"n": n, "m": m})
        for other in itertools.product(range(1, 18, 2), range(2, 17)):
            if value := at(env, dict(zip("nm", other, strict=True))):
                assert [*map(value, found)] == calculate(seed, *other), (seed, other)
                served += 1
    assert served > 10_000


def test_expressions_have_one_form():
    env = ShapeEnv()
    n, m = env.length("n", 20), env.length("m", 30)
    assert (n * m * 6) // (2 * m) is 3 * n
    assert (2 * n + 1) // 2 is n
    assert n // 2 // 2 is n // 4
    assert -(-n // 2) is ceil_div(n, 2)
    assert least(n, 512) is n and (n * m + n - 1) % n is n - 1
    assert repr((n - 3) // 2 * m + 1) == "((n + 1) // 2)*m + 1 - 2*m"


def test_ranges_settle_comparisons_with_no_guard():
    env = ShapeEnv()
    n, m = env.length("n", 20), env.length("m", 30)
    known = len(env.guards)
    assert 0 < n <= 255 and n * m > n and 2 * (n // 2) <= n and n % 3 < 3 and n != 1
    assert len(env.guards) == known
    assert n < m and len(env.guards) == known + 1


def test_guards_narrow_ranges_and_typical_values():
    env = ShapeEnv()
    n = env.length("n", 200)
    half = n // 2
    assert 3 * n >= 385 and not sizes.surely_at_most(64, half)
    env.narrow()
    assert sizes.surely_at_most(64, half) and not sizes.surely_at_most(65, half)
    assert (typical(n), typical(half)) == (129, 64)


def test_equal_lengths_become_one_expression():
    env = ShapeEnv()

    def halved_and_doubled():
        n = env.length("n", 20)
        assert n // 2 * 2 == n
        return n

    assert repr(env.solve(halved_and_doubled)) == "2*(n // 2)"
    assert at(env, {"n": 22}) and not at(env, {"n": 21})


def test_nothing_but_guards_shows_the_witness():
    def assumed(witness):
        env = ShapeEnv()
        return typical(env.length("n", witness) // 3), repr(env)

    assert assumed(16) == assumed(255) != assumed(256)


def test_without_a_witness_nothing_is_guessed():
    n = ShapeEnv(has_witness=False).length("n", 2)
    assert n > 0
    with pytest.raises(Undecided):
        assert n < 512

"""Symbolic lengths: integers that are known only when a program runs.

A `Size` behaves as an `int`, and is typed as one, so rules and passes serve both. It belongs to a
`ShapeEnv`, in which each named length has a range and a *witness*: its value in the call that is
being compiled. A comparison that the ranges do not settle is answered by the witness and recorded
as a *guard*, and the program serves just the calls that pass its guards.

    n * 4 // 2      2*n
    n > 0           True, by the range
    n <= 512        True, under the guard 512 - n >= 0
    int(n)          restarts the compilation, with the witness in place of n
    typical(n)      a fixed number from the range, for costs

The witness shows only through guards, so all the calls that a program serves would have compiled
that very program.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import numbers
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, cast

from symgrad.ir.bounds import Atom, is_nonnegative, lower_bound, upper_bound
from symgrad.ir.dims import SIZE_MARK, Index
from symgrad.ir.names import quoted

LONGEST = 1 << 48
THREADS = f"{SIZE_MARK}<threads>"
_RANGE_STARTS = (2, 16, 256, 4096, 65536, LONGEST + 1)
_TYPICAL = (8, 64, 1024, 16384, 262144)
_TYPICAL_THREADS = 16
_LONGEST_TEXT = 100
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "//": lambda a, b: a // max(b, 1),  # a divisor is positive, though its typical value may not be
    "min": min,
    "max": max,
}
_RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}

_Result = TypeVar("_Result")


class Guard(NamedTuple):
    """How an expression compares with zero."""

    expression: Index
    relation: Literal["==", "!=", ">="]


class _Restart(BaseException):
    """An expression has turned out to equal another, so what was built from it is stale."""


class Undecided(Exception):
    """A comparison that ranges do not settle, where there is no call to ask."""


def _arithmetic(
    symbolic: Callable[[ShapeEnv, Index, Index], Index] | None,
    plain: Callable[[Any, Any], Any],
    is_reflected: bool = False,
) -> Callable[[Size, Any], Any]:
    """A memoised operator method. What has no `symbolic` form needs the number itself."""

    def method(size: Size, other: Any) -> Any:
        env, order = size.env, -1 if is_reflected else 1
        if type(other) is not int and type(other) is not Size:
            if not isinstance(other, numbers.Real):
                return NotImplemented
            other = int(other) if isinstance(other, numbers.Integral) else float(other)
        if symbolic is None or type(other) is float:
            return plain(*(int(size), other)[::order])
        if (result := env.memo.get(key := (method, size, other))) is None:
            operands = (size.index, Index.of(other))[::order]
            result = env.memo[key] = env.size(symbolic(env, *operands))
        return result

    return method


def _comparison(sign: int, is_strict: bool) -> Callable[[Size, Any], Any]:
    def method(size: Size, other: Any) -> Any:
        if type(other) is not int and not isinstance(other, numbers.Integral):
            if not isinstance(other, numbers.Real):
                return NotImplemented
            if not math.isfinite(other):
                return -sign * float(other) > 0
            other = math.floor(other) if (sign > 0) == is_strict else math.ceil(other)
        env = size.env
        if (result := env.memo.get(key := (method, size, other))) is None:  # guards are for good
            result = env.memo[key] = env.decide(Index.of((size - other) * sign - is_strict))
        return result

    return method


def _plus(env: ShapeEnv, a: Index, b: Index) -> Index:
    return a + b


def _minus(env: ShapeEnv, a: Index, b: Index) -> Index:
    return a - b


def _times(env: ShapeEnv, a: Index, b: Index) -> Index:
    return a * b


def _quotient(env: ShapeEnv, a: Index, b: Index) -> Index:
    return env.quotient(a, b)


def _remainder(env: ShapeEnv, a: Index, b: Index) -> Index:
    return a - env.quotient(a, b) * b


@numbers.Integral.register
class Size:
    """A polynomial over the atoms of a `ShapeEnv`. It is never constant, and is interned."""

    __slots__ = ("env", "index")

    def __init__(self, env: ShapeEnv, index: Index) -> None:
        self.env, self.index = env, index

    __add__ = __radd__ = _arithmetic(_plus, operator.add)
    __mul__ = __rmul__ = _arithmetic(_times, operator.mul)
    __sub__ = _arithmetic(_minus, operator.sub)
    __rsub__ = _arithmetic(_minus, operator.sub, True)
    __floordiv__ = _arithmetic(_quotient, operator.floordiv)
    __rfloordiv__ = _arithmetic(_quotient, operator.floordiv, True)
    __mod__ = _arithmetic(_remainder, operator.mod)
    __rmod__ = _arithmetic(_remainder, operator.mod, True)
    __truediv__ = _arithmetic(None, operator.truediv)
    __rtruediv__ = _arithmetic(None, operator.truediv, True)
    __rpow__ = _arithmetic(None, operator.pow, True)
    __ge__, __gt__ = _comparison(1, False), _comparison(1, True)
    __le__, __lt__ = _comparison(-1, False), _comparison(-1, True)

    def __pow__(self, power: Any) -> Any:
        is_polynomial = type(power) is int and 0 <= power <= 4
        return math.prod([cast(int, self)] * power) if is_polynomial else int(self) ** power

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> int:
        return greatest(cast(int, self), -self)

    def __eq__(self, other: object) -> bool:
        """True only of the same expression. See `optimising`."""
        if self is not other and self.env.guards_equality:
            if type(other) is int or isinstance(other, numbers.Integral):
                self.env.tell_apart(self - other)
            elif isinstance(other, float) and other.is_integer():
                return self == int(other)
        return self is other

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.env.equate(self.index + -self.env.witness(self.index))
        raise AssertionError("equate restarts")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(name)
        return getattr(int(self), name)

    def __repr__(self) -> str:
        return self.index.text(self.env.texts)

    def __format__(self, _: str) -> str:
        return repr(self)


class ShapeEnv:
    """The named lengths of one compilation, the expressions over them, and its guards."""

    def __init__(self, has_witness: bool = True, is_wide: bool = False) -> None:
        """Without a witness, a comparison that would need a guard raises `Undecided`.

        In a wide one, one range holds all from 2. It says nothing of what is typical.
        """
        self._starts = (_RANGE_STARTS[0], _RANGE_STARTS[-1]) if is_wide else _RANGE_STARTS
        self.atoms: dict[str, Atom] = {}
        self.texts: dict[str, str] = {}
        self.sources: dict[str, tuple[int, int]] = {}
        self.guards: dict[Guard, None] = {}
        """In order: a divisor's sign is checked before the division."""
        self.guards_equality = self._has_witness = has_witness
        self.memo: dict[Any, Any] = {}
        self._sizes: dict[Index, Size] = {}
        self._witnesses: dict[str, int] = {}
        self._typicals: dict[str, int] = {}
        self._typical_values: dict[Index, int] = {}
        self._operations: dict[tuple[str, Index, Index], str] = {}
        self._replacements: dict[str, Index] = {}
        self._proofs: dict[Index, bool] = {}
        self._rules: dict[str, Callable[[Mapping[str, int]], int]] = {}

    def length(
        self, name: str, witness: int, source: tuple[int, int] = (0, 0), usual: int | None = None
    ) -> int:
        """The length of this name, which a call reads off the argument and the axis `source`.

        One of 0 or 1 is a constant, since it changes broadcasting. Its typical value is `usual`, or
        else that of its range.
        """
        if witness < _RANGE_STARTS[0]:
            return witness
        if (key := SIZE_MARK + quoted(name)) not in self.atoms:
            at = sum(start <= witness for start in self._starts) - 1
            low, high = self._starts[at], self._starts[at + 1] - 1
            if not self._has_witness:
                low, high = 1, LONGEST
            self.atoms[key] = Atom("length", (), low, high, len(self.atoms))
            self._witnesses[key], self._typicals[key] = witness, usual or _TYPICAL[at]
            self.texts[key], self.sources[key] = quoted(name), source
            self.guards[Guard(Index.of(key) + -low, ">=")] = None
            self.guards[Guard(Index.of(high) - Index.of(key), ">=")] = None
        return self.size(self._replaced(Index.of(key)))

    def threads(self, witness: int) -> int:
        """The number of threads that a program runs on. No result's bits may depend on it."""
        if THREADS not in self.atoms:
            self.atoms[THREADS] = Atom("length", (), 1, LONGEST, len(self.atoms))
            self._witnesses[THREADS], self._typicals[THREADS] = witness, _TYPICAL_THREADS
            self.texts[THREADS] = THREADS.removeprefix(SIZE_MARK)
        return self.size(Index.of(THREADS))

    def deferred(self, rule: Callable[[Mapping[str, int]], int], typical: int) -> int:
        """A positive size that `values_at` gets from `rule`, which is given the earlier atoms."""
        key = f"{SIZE_MARK}{len(self.atoms)}"
        self.atoms[key] = Atom("length", (), 1, LONGEST, len(self.atoms))
        self._rules[key], self.texts[key] = rule, key
        self._witnesses[key], self._typicals[key] = rule(self._witnesses), typical
        return self.size(Index.of(key))

    def values_at(self, lengths: Sequence[int]) -> dict[str, int] | None:
        """Each atom's value, given the lengths by their sources, or `None` if a guard fails."""
        values: dict[str, int] = {}
        for key, (name, operands, *_) in self.atoms.items():
            if operands:
                values[key] = _OPERATIONS[name](*[x.evaluated(values) for x in operands])
            else:
                rule = self._rules.get(key)
                values[key] = rule(values) if rule else lengths[self.sources[key][0]]
        for expression, relation in self.guards:
            if not _RELATIONS[relation](expression.evaluated(values), 0):
                return None
        return values

    def size(self, index: Index) -> int:
        if (constant := index.constant) is not None:
            return constant
        if index not in self._sizes:
            self._sizes[index] = Size(self, index)
        return cast(int, self._sizes[index])

    def witness(self, index: Index) -> int:
        return index.evaluated(self._witnesses)

    def typical(self, index: Index) -> int:
        if (value := self._typical_values.get(index)) is None:
            value = self._typical_values[index] = index.evaluated(self._typicals)
        return value

    def take_witness_as_typical(self) -> None:
        """For reports on a program that is finished. Nothing may be compiled afterwards."""
        self._typicals, self._typical_values = self._witnesses, {}

    def solve(self, attempt: Callable[[], _Result]) -> _Result:
        """Repeats an attempt at compiling until it learns no new equality."""
        while True:
            known = len(self._replacements)
            try:
                result = attempt()
            except (_Restart, Exception):  # NumPy may replace what a conversion raises
                if len(self._replacements) == known:
                    raise
            if len(self._replacements) == known:
                return result

    def narrow(self) -> None:
        """Shrinks the atoms' ranges, and moves typical values, to what the guards have shown.

        Expressions may then simplify further, so no type rule may run again on older ones.
        """
        limits: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for expression, relation in self.guards:
            match expression.terms:
                case [([name], slope)] | [([], _), ([name], slope)] if relation == ">=":
                    limits[name].append((slope, int(expression.at_zero(name))))
        for name, atom in self.atoms.items():
            low, high = atom.low, atom.high
            if atom.operands:
                low, high = self._range(atom.operator, atom.operands)
            low = max([low, atom.low, *(-(rest // a) for a, rest in limits[name] if a > 0)])
            high = min([high, atom.high, *(rest // -a for a, rest in limits[name] if a < 0)])
            self.atoms[name] = atom._replace(low=low, high=high)
            self._typical_values.clear()
            if atom.operands:
                self._typicals[name] = _OPERATIONS[atom.operator](*map(self.typical, atom.operands))
            self._typicals[name] = min(max(self._typicals[name], low), high)
        self._typical_values.clear()
        self._proofs.clear()

    def _range(self, operation: str, operands: Sequence[Index]) -> tuple[int, int]:
        ends = ((lower_bound(x, self.atoms), upper_bound(x, self.atoms)) for x in operands)
        corners = [*itertools.starmap(_OPERATIONS[operation], itertools.product(*ends))]
        return min(corners), max(corners)

    def proves(self, index: Index) -> bool:
        """Whether the ranges show that an expression is never negative."""
        if index not in self._proofs:
            is_plausible = self.witness(index) >= 0 and self.typical(index) >= 0
            self._proofs[index] = is_plausible and is_nonnegative(index, self.atoms)
        return self._proofs[index]

    def decide(self, index: Index) -> bool:
        """Whether an expression is at least 0, under a guard if need be."""
        holds = self.witness(index) >= 0
        if not self.proves(truth := index if holds else index * -1 + -1):
            self._guard(truth, ">=")
        return holds

    def tell_apart(self, size: int) -> None:
        """Guards that an expression is not 0, or else restarts."""
        if (key := ("nonzero", size)) in self.memo:
            return
        difference = Index.of(size)
        if (value := self.witness(difference)) == 0:
            self.equate(difference)
        elif not self.proves(difference * (1 if value > 0 else -1) + -1):
            self._guard(difference, "!=")
        self.memo[key] = True

    def equate(self, zero: Index) -> None:
        """Guards that an expression is 0, solves that for one of its atoms, and restarts."""
        self._guard(zero, "==")
        for name in zero.variables:  # `n * (m - k)` is 0 because `m` is `k`, whatever `n` is
            while self.atoms[name].low > 0 and zero.terms and not zero.at_zero(name).terms:
                zero, _ = zero.divided(Index.of(name))
        newest_first = sorted(zero.variables, key=lambda name: -self.atoms[name].serial)
        for name in newest_first:
            solution, remainder = (zero.at_zero(name) * -1).divided(slope := zero.stride(name))
            if zero.is_linear_in(name) and slope.constant and not remainder.terms:
                break
        else:
            name = newest_first[0]
            solution = Index.of(self._witnesses[name])
            self._guard(Index.of(name) - solution, "==")
        self._replacements[name] = solution
        self.memo.clear()
        raise _Restart

    def _guard(self, index: Index, relation: Literal["==", "!=", ">="]) -> None:
        if not self._has_witness:
            raise Undecided(f"{index.text(self.texts)} {relation} 0")
        self.guards[Guard(index, relation)] = None

    def _replaced(self, index: Index) -> Index:
        for name, solution in self._replacements.items():  # a later one is free of the earlier
            index = index.substituted(name, solution)
        return index

    def quotient(self, dividend: Index, divisor: Index) -> Index:
        """Floor division. Whatever divides exactly is taken out, so `(2*n + 1) // 2` is `n`."""
        if (divisor.constant or 0) <= 0:
            if not self.decide(divisor):
                dividend, divisor = dividend * -1, divisor * -1
            if not self.decide(divisor + -1):
                raise ZeroDivisionError("a length is divided by zero")
        whole, rest = dividend.divided(divisor)
        only = self.witness(rest) // self.witness(divisor)
        if self.proves(excess := rest - divisor * only) and self.proves(divisor - excess + -1):
            return whole + only
        if (number := divisor.constant) is None:
            return whole + self._operation("//", rest, divisor)
        if rest.terms[-1][1] < 0:  # one form for both ways to round up
            return whole - self.quotient(rest * -1 + (number - 1), divisor)
        common = math.gcd(number, *(factor for names, factor in rest.terms if names))
        rest = Index(tuple((names, a // common) for names, a in rest.terms if a // common))
        number //= common
        match rest.terms:
            case [([name], 1)] | [([], _), ([name], 1)] if self.atoms[name].operator == "//":
                inner, scale = self.atoms[name].operands
                merged = self._replaced(inner) + rest.at_zero(name) * scale
                if scale.constant and name not in merged:
                    return whole + self.quotient(merged, scale * number)
        return whole + self._operation("//", rest, Index.of(number))

    def extreme(self, which: Literal["min", "max"], first: Index, second: Index) -> Index:
        for low, high in (first, second), (second, first):
            if self.proves(high - low):
                return low if which == "min" else high
        return self._operation(which, *sorted((first, second), key=lambda index: index.terms))

    def _operation(self, name: Literal["//", "min", "max"], left: Index, right: Index) -> Index:
        if (name, left, right) not in self._operations:
            key = self._operations[name, left, right] = f"{SIZE_MARK}{len(self.atoms)}"
            operands, apply = (left, right), _OPERATIONS[name]
            self.atoms[key] = Atom(name, operands, *self._range(name, operands), len(self.atoms))
            self._witnesses[key] = apply(*map(self.witness, operands))
            self._typicals[key] = apply(*map(self.typical, operands))
            text = self.definition(key)
            self.texts[key] = text if len(text) <= _LONGEST_TEXT else key
        return self._replaced(Index.of(self._operations[name, left, right]))

    def definition(self, key: str) -> str:
        """An operation's atom as text."""
        name, operands, *_ = self.atoms[key]
        texts = [operand.text(self.texts) for operand in operands]
        if name != "//":
            return f"{name}({', '.join(texts)})"
        pairs = zip(texts, operands, strict=True)
        return "({} // {})".format(*(t if x.is_atomic else f"({t})" for t, x in pairs))

    def __repr__(self) -> str:
        """All that has been assumed so far, and nothing of the witness."""
        return repr((self.atoms, self.sources, [*self.guards]))


@contextlib.contextmanager
def optimising(env: ShapeEnv | None) -> Iterator[None]:
    """Lets `==` deny, with no guard, what it cannot prove.

    Type rules and compositions decide what a program means, so for them different expressions must
    be different numbers. An optimisation that misses a coincidence is still right.
    """
    env = env or ShapeEnv()
    before, env.guards_equality = env.guards_equality, False
    try:
        yield
    finally:
        env.guards_equality = before


def env_of(*sizes: object) -> ShapeEnv | None:
    return next((size.env for size in sizes if isinstance(size, Size)), None)


def is_symbolic(attribute: Any) -> bool:
    """Whether it is or holds a `Size`."""
    if type(attribute) is int:  # the usual case, and `Mapping` is slow to test for
        return False
    if isinstance(attribute, tuple | list):
        return any(map(is_symbolic, attribute))
    if isinstance(attribute, Mapping):
        return any(map(is_symbolic, attribute.values()))
    return isinstance(attribute, Size)


def as_int(value: Any) -> int:
    """`operator.index`, except that a `Size` stays symbolic."""
    return cast(int, value) if isinstance(value, Size) else operator.index(value)


def _extreme(which: Literal["min", "max"], first: int, second: int) -> int:
    if (env := env_of(first, second)) is None:
        return _OPERATIONS[which](first, second)
    return env.size(env.extreme(which, Index.of(first), Index.of(second)))


def least(first: int, second: int) -> int:
    """`min`, with no guard."""
    return _extreme("min", first, second)


def greatest(first: int, second: int) -> int:
    """`max`, with no guard."""
    return _extreme("max", first, second)


def greatest_of(sizes: Iterable[int]) -> int:
    """The greatest of some lengths, or 0."""
    return functools.reduce(greatest, sorted(dict.fromkeys(sizes), key=typical)[::-1] or [0])


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def surely_at_most(first: int, second: int) -> bool:
    """`first <= second` for every call that the ranges allow. It adds no guard."""
    gap: Any = second - first
    return gap.env.proves(gap.index) if isinstance(gap, Size) else bool(gap >= 0)


def typical(size: int) -> int:
    """The number to plan for. It must decide only how fast a program is.

    That of a `Size` is never 0 or 1, which would pass for a special case.
    """
    if not isinstance(size, Size):
        return size
    value = size.env.typical(size.index)
    return min(value, -2) if value < 0 and most(size) < 0 else max(value, 2)


def typicals(sizes: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(typical, sizes))


def most(size: int) -> int:
    """An upper bound."""
    return upper_bound(size.index, size.env.atoms) if isinstance(size, Size) else size


def witness(size: int) -> int:
    """Its value in the call that is being compiled. Nothing that is compiled may depend on this."""
    return size.env.witness(size.index) if isinstance(size, Size) else size

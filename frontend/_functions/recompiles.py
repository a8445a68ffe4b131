"""Tells users when a function compiles, why, and when it does so too often."""

from __future__ import annotations

import itertools
import logging
import sys
import traceback
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import TypeAlias

from symgrad._functions.arguments import ArgumentType
from symgrad.ir.dims import Index
from symgrad.ir.graph import Node
from symgrad.ir.names import quoted
from symgrad.ir.origin import user_frame
from symgrad.ir.sizes import LONGEST, ShapeEnv, is_symbolic

Signature: TypeAlias = tuple[ArgumentType, ...]

MANY = 16
FELL_BACK = "an operator needs them as numbers, which the log names"
_MOST_EXAMPLES = 3
_ADVICE = {
    "shape": 'name the lengths that vary, as in Variable("x", ("batch", 784))',
    "dtype": "declare dtypes",
    "value": "keep to a few values where they decide shapes",
    "presence": "pass the same parameters to every call",
}

_log = logging.getLogger("symgrad.compile")


class RecompileWarning(UserWarning):
    """One function has been compiled for many different arguments."""


class TracedEnv(ShapeEnv):
    """Notes which of the user's operators made a length equal a number."""

    def __init__(self) -> None:
        super().__init__()
        self.pins: list[str] = []

    def equate(self, zero: Index) -> None:
        if len(zero.variables) == 1:
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
            nodes = (x for frame in frames if isinstance(x := frame.f_locals.get("node"), Node))
            node = next(nodes, None)  # whichever a rule or a pass is working on
            cause = f"{node.origin.operator} at {node.origin.place}" if node else "the compiler"
            self.pins.append(f"{cause} fixes {self.texts[zero.variables[0]]}")
        super().equate(zero)

    def scope(self, lengths: Mapping[str, int]) -> str:
        """The calls that the variant serves, given the named lengths of the one that made it."""
        ranges = []
        for name, length in lengths.items():
            size, text = self.length(name, length), quoted(name)
            if not is_symbolic(size):
                ranges.append(f"{text} = {length}")
            elif repr(size) != text:
                ranges.append(f"{text} = {size}")
            else:
                atom = self.atoms[Index.of(size).variables[0]]
                ranges.append(
                    f"{text} from {atom.low}" + f" to {atom.high}" * (atom.high < LONGEST)
                )
        conditions = [
            f"{guard.expression.text(self.texts)} {guard.relation} 0"
            for guard in self.guards
            if guard.relation == "!="
            or (guard.relation == ">=" and not self.proves(guard.expression))
        ]
        listed = ", ".join([*conditions[:_MOST_EXAMPLES], "..."][: len(conditions)])
        served = f"; it serves {', '.join(ranges)}" + f", if {listed}" * bool(listed)
        return "; ".join([served, *dict.fromkeys(self.pins)])


def log_compile(
    function: object,
    new: Signature,
    known: Sequence[Signature],
    seconds: float,
    is_cached: bool,
    scope: str,
) -> None:
    """`known` lists the function's other specialisations, the latest last.

    `scope` says which lengths a variant serves.
    """
    if _log.isEnabledFor(logging.INFO):
        frame, _ = user_frame()
        _log.info(
            "%s %r in %.3f s%s at %s:%d: %s%s",
            "recompiled" if known else "compiled",
            function,
            seconds,
            " from the disk cache" if is_cached else "",
            frame.f_code.co_filename,
            frame.f_lineno,
            _reason(new, known),
            scope,
        )


def log_fixed_lengths(function: object, obstacle: Exception) -> None:
    _log.info("%r could not keep its lengths open: %s", function, obstacle, exc_info=obstacle)


def warn_of_many(
    function: object,
    signatures: Sequence[Signature],
    open_axes: Mapping[str, Container[int]],
    pins: Sequence[str],
) -> None:
    """`pins` says what has fixed the lengths of `open_axes`."""
    tables = list(map(_facts, signatures))
    varying, advice = [], dict[str, None]()
    for fact in dict.fromkeys(fact for table in tables for fact in table):
        seen = list(dict.fromkeys(table[fact] for table in tables if fact in table))
        if fact[0] == "presence" and not all(fact in table for table in tables):
            varying.append(f"whether {fact[1]!r} is passed")
        elif len(seen) > 1:
            examples = [*seen[:_MOST_EXAMPLES], "..."][: len(seen)]
            varying.append(f"the {fact[0]} of {fact[1]!r} ({', '.join(examples)})")
        else:
            continue
        if fact[0] != "shape":
            advice[_ADVICE[fact[0]]] = None
            continue
        shapes = [x.shape for signature in signatures for x in signature if x.name == fact[1]]
        for axis, lengths in enumerate(itertools.zip_longest(*shapes)):
            if len(set(lengths)) > 1 and axis not in open_axes.get(fact[1], ()):
                advice[_ADVICE["shape"]] = None
            elif len(set(lengths)) > 1 and pins:
                causes = " and ".join([*dict.fromkeys(pins)][:_MOST_EXAMPLES])
                advice[f"pad to a few lengths or avoid what fixes them ({causes})"] = None
    message = (
        f"{function!r} is being compiled for the {len(signatures)}th time. What varies:"
        f" {'; '.join(varying)}. To compile less, {' and '.join(advice)}, or use eager tensors."
        f" The logger {_log.name!r} gives the reason for each compile."
    )
    warnings.warn(message, RecompileWarning, stacklevel=user_frame()[1])


def _facts(signature: Signature) -> dict[tuple[str, str], str]:
    """A signature as text, keyed by aspect (presence, shape, dtype or value) and input name."""
    facts = {}
    for name, shape, dtype, is_weak, constant_value in signature:
        name = str(name)
        facts["presence", name], facts["shape", name] = "", str(shape)
        if dtype is not None:
            facts["dtype", name] = f"Python's {dtype}" if is_weak else str(dtype)
        if constant_value is not None:
            facts["value", name] = f"{list(constant_value) if shape else constant_value[0]!s:.60}"
    return facts


def _reason(new: Signature, known: Sequence[Signature]) -> str:
    """Explains a recompile by the differences from the closest existing specialisation."""
    if not known:
        return f"the first time, for ({', '.join(map(str, new))})"
    fewest = min((list(_changes(old, new)) for old in reversed(known)), key=len)
    return "; ".join(fewest)


def _changes(old: Signature, new: Signature) -> Iterator[str]:
    before, after = _facts(old), _facts(new)
    for fact in before | after:
        kind, name = fact
        if kind == "presence" and (fact in before) != (fact in after):
            yield f"{name!r} is {'now' if fact in after else 'no longer'} passed"
        elif fact in before and fact in after and before[fact] != after[fact]:
            yield f"the {kind} of {name!r} changed from {before[fact]} to {after[fact]}"

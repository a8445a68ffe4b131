"""Tells users when a function compiles, why, and when it does so too often."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from symgrad._functions.arguments import ArgumentType
from symgrad.ir.origin import user_frame

Signature: TypeAlias = tuple[ArgumentType, ...]

MANY = 16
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


def log_compile(
    function: object, new: Signature, known: Sequence[Signature], seconds: float, is_cached: bool
) -> None:
    """`known` lists the function's other specialisations, the latest last."""
    if _log.isEnabledFor(logging.INFO):
        frame, _ = user_frame()
        _log.info(
            "%s %r in %.3f s%s at %s:%d: %s",
            "recompiled" if known else "compiled",
            function,
            seconds,
            " from the disk cache" if is_cached else "",
            frame.f_code.co_filename,
            frame.f_lineno,
            _reason(new, known),
        )


def log_fixed_lengths(function: object, obstacle: Exception) -> None:
    _log.info("%r could not keep its lengths open: %s", function, obstacle, exc_info=obstacle)


def warn_of_many(function: object, signatures: Sequence[Signature]) -> None:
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
        advice[_ADVICE[fact[0]]] = None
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

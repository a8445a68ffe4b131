"""Checks of the settings of layers, optimisers and schedules."""

import math
import numbers
from typing import Any

from symgrad.ir.errors import InputError


def check_count(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < 1:
        raise InputError(f"{name} must be at least 1, not {value}")
    return int(value)


def check_lengths(name: str, given: Any) -> tuple[int, ...]:
    """One count, or several."""
    listed = given if isinstance(given, tuple | list) else [given]
    return tuple(check_count(name, length) for length in listed)


def check_number(name: str, value: Any, most: float = math.inf, below: float = math.inf) -> float:
    """It must be finite, and not negative."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if most < math.inf and not 0 <= float(value) <= most:
        raise InputError(f"{name} must lie from 0 to {most}, not {value}")
    if not 0 <= float(value) < below:
        bound = "finite" if below == math.inf else f"below {below}"
        raise InputError(f"{name} must be at least 0 and {bound}, not {value}")
    return float(value)


def check_limit(name: str, value: float | None) -> None:
    if value is not None and check_number(name, value) == 0:
        raise InputError(f"{name} must be above 0, or None for no clipping")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return str(value)


def check_flag(name: str, value: Any, advice: str) -> bool:
    if value not in (False, True):
        raise TypeError(f"{name} must be True or False, not {value!r}: {advice}")
    return bool(value)

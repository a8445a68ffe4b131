"""Checks of the numbers that configure optimisers and schedules."""

import math
import numbers

from symgrad.ir.errors import InputError


def check_number(name: str, value: object, below: float = math.inf) -> None:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not 0 <= float(value) < below:
        raise InputError(f"{name} must be at least 0 and below {below}, not {value}")


def check_limit(name: str, value: float | None) -> None:
    if value is not None:
        check_number(name, value)
        if value == 0:
            raise InputError(f"{name} must be above 0, or None for no clipping")


def check_steps(name: str, value: object) -> None:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}")
    if int(value) < 1:
        raise InputError(f"{name} must be at least 1, not {value}")

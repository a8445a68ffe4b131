"""The options that commands share. Those of the form `NAME=VALUE` are gathered by name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import click

from symgrad.compiler.targets import check_target_name
from symgrad.ir.dtypes import as_dtype
from symgrad.ir.sizes import LONGEST
from symgrad.ir.types import Ints
from symgrad.runtime.cuda.ptx import ARCHITECTURES

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _fields(text: str) -> list[str]:
    """A list with commas, perhaps written as Python prints a tuple."""
    bare = text.strip().strip("()[]").strip().removesuffix(",")
    return [field.strip() for field in bare.split(",")] if bare else []


def _shape(text: str) -> Ints:
    if not all(field.isdecimal() for field in _fields(text)):
        raise ValueError("lengths are whole numbers with commas between, as in x=2,3")
    return tuple(map(int, _fields(text)))


def _length(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("a length is a whole number, as in batch=8")
    return int(text)


def _size(text: str) -> int:
    if (length := _length(text)) > LONGEST:
        raise ValueError("no memory holds such a length")
    return length


def _sizes(text: str) -> tuple[int, int]:
    low, _, high = text.partition("..")
    if not (low.isdecimal() and high.isdecimal()) or int(low) > int(high):
        raise ValueError("give the least size and the greatest, as in batch=1..64")
    return _size(low), _size(high)


def _range(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, _fields(text))
    except ValueError:
        raise ValueError("a range is two numbers, as in x=0,1") from None
    if not -math.inf < low <= high < math.inf:
        raise ValueError("a range is finite, and has its low end first")
    return low, high


def _by_name(
    flag: str, form: str, parse: Callable[[str], Any], help: str
) -> Callable[[_Command], _Command]:
    def gather(_: click.Context, __: click.Parameter, items: tuple[str, ...]) -> dict[str, Any]:
        gathered = {}
        for item in items:
            name, _equals, text = item.rpartition("=")
            try:
                if not name:
                    raise ValueError(f"write it as NAME={form}")
                if name in gathered:
                    raise ValueError(f"{name!r} is given twice")
                gathered[name] = parse(text)
            except ValueError as problem:
                raise click.BadParameter(f"{item!r}: {problem}") from None
        return gathered

    return click.option(
        f"--{flag}", f"{flag}s", multiple=True, metavar=f"NAME={form}", callback=gather, help=help
    )


shapes = _by_name("shape", "2,3", _shape, "A variable's shape; NAME= is a scalar. Repeatable.")
dims = _by_name("dim", "8", _length, "The length of a named dimension. Repeatable.")
opens = _by_name(
    "open", "32", _size, "Keep a length open, in the variant that serves this size. Repeatable."
)
open_ranges = _by_name(
    "open", "1..64", _sizes, "Keep a length open, for all these sizes. Repeatable."
)
dtypes = _by_name("dtype", "float64", as_dtype, "A variable's dtype. Repeatable.")
ranges = _by_name(
    "range",
    "LOW,HIGH",
    _range,
    "Draw a variable from LOW up to, but not including, HIGH. Repeatable.",
)


def _existing_target(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        check_target_name(name)
    except ValueError as problem:
        raise click.BadParameter(str(problem)) from None
    return name


grad = click.option(
    "--grad", is_flag=True, help="Add the gradients of the float inputs to the outputs."
)
target = click.option(
    "--target",
    default="llvm",
    metavar="T",
    callback=_existing_target,
    help="llvm (default), numpy, cuda or cuda-sim.",
)
weights = click.option(
    "--weights", metavar="FILE", help="Take the parameters' values from a safetensors file."
)
architecture = click.option(
    "--arch",
    "architecture",
    default=ARCHITECTURES[-1],
    show_default=True,
    type=click.Choice(ARCHITECTURES),
    help="The kind of GPU, for --target cuda.",
)

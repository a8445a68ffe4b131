"""Which variant of a model with open lengths to show, and what its symbolic sizes stand for."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from symgrad.ir.dims import Index
from symgrad.ir.errors import CompilerError, GraphError, InputError
from symgrad.ir.sizes import LONGEST, Guard, ShapeEnv
from symgrad.ir.variants import TooManyVariants, Variant, variants
from symgrad.tools.model import Model

_MOST_TRIALS = 16
_ANY = 2, LONGEST
_ATOM = re.compile(r"\$\d+")

_Item = TypeVar("_Item")


def lengths_stay_open(model: Model, target: str, sizes: Mapping[str, int]) -> bool:
    """Whether `compile` would leave any open. `sizes` are those that the user asked to."""
    if sizes and target == "numpy":
        raise InputError(f"--open: the target {target!r} takes one size at a time, so use --dim")
    return bool(model.open_lengths) and target != "numpy" and not model.memory_limit


def chosen_variant(
    model: Model,
    sizes: Mapping[str, int],
    show: Callable[[Model, ShapeEnv | None, list[_Item]], None],
    is_wide: bool = False,
) -> Variant[tuple[list[_Item], Exception | None]]:
    """The variant for `sizes`, and for ordinary sizes of the other lengths that the graph takes.

    `show` adds to a list. The result has that list, and the error that cut it short, if any.
    """

    def build(lengths: Mapping[str, int], env: ShapeEnv) -> tuple[list[_Item], Exception | None]:
        items: list[_Item] = []
        try:
            show(model.at(lengths), env if env.atoms else None, items)
        except (GraphError, InputError, CompilerError) as problem:
            return items, problem
        return items, None

    sources = model.open_lengths
    ranges = {name: (sizes[name],) * 2 if name in sizes else _ANY for name in sources}
    tried = []
    with contextlib.suppress(TooManyVariants):
        for variant in variants(ranges, build, _MOST_TRIALS, sources, is_wide):
            if not isinstance(variant.result[1], GraphError):
                return variant
            tried.append(variant)
    return tried[0]


def legend(env: ShapeEnv, text: str) -> str:
    """The footnote to a stage's text, unless that would tell nothing."""
    lines = [*conditions(env), *definitions(env, text)]
    return "\n  ".join(["\nwhere", *lines]) if lines else ""


def conditions(env: ShapeEnv) -> list[str]:
    """Each length's range, and then the guards so far, less those that a tighter bound implies."""
    floors: dict[Index, int] = {}
    for expression, relation in env.guards:
        if relation == ">=":
            part, floor = _varying_part(expression)
            floors[part] = max(floor, floors.get(part, floor))
    lines, lengths = [], set[Index]()
    for key in env.sources:
        lengths.update(ends := (Index.of(key), Index.of(key) * -1))
        low, high = floors[ends[0]], -floors[ends[1]]
        if (low, high) != _ANY:
            lines.append(f"{low} <= {env.texts[key]}" + f" <= {high}" * (high < LONGEST))

    def is_news(guard: Guard) -> bool:
        part, number = _varying_part(guard.expression)
        if guard.relation == ">=":
            return part not in lengths and floors[part] == number
        return guard.relation == "==" or floors.get(part, number) <= number

    return lines + [_guard_text(guard, env) for guard in env.guards if is_news(guard)]


def _varying_part(expression: Index) -> tuple[Index, int]:
    """An expression as the first less the second."""
    number = -int(expression.at_zero(*expression.variables))
    return expression + number, number


def _guard_text(guard: Guard, env: ShapeEnv) -> str:
    """With no minus signs, and a lone number on the right."""
    left = Index(tuple(term for term in guard.expression.terms if term[1] > 0))
    right, relation = left - guard.expression, str(guard.relation)
    if left.constant is not None:
        left, right, relation = right, left, relation.replace(">", "<")
    return f"{left.text(env.texts)} {relation} {right.text(env.texts)}"


def definitions(env: ShapeEnv, text: str) -> list[str]:
    """Those of the atoms that a text or the guards use, and of the atoms that these use in turn."""
    found, pending = dict[str, str](), _ATOM.findall(" ".join([text, *conditions(env)]))
    while pending:
        if (key := pending.pop()) in env.atoms and key not in found:
            found[key] = env.definition(key)
            pending += _ATOM.findall(found[key])
    return [f"{key} = {found[key]}" for key in env.atoms if key in found]

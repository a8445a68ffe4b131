"""How the values that a user's function takes or returns are nested."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from symgrad.ir.graph import Value
from symgrad.ir.op import as_value
from symgrad.symbol import Symbol, is_group, operand


@dataclass(frozen=True)
class Nesting:
    """A tensor, `None`, or a tuple or list of more of these. A group counts as a tuple."""

    kind: type | None
    parts: tuple[Nesting, ...] = ()

    @staticmethod
    def of(nested: Any) -> tuple[Nesting, list[Value]]:
        if nested is None:
            return Nesting(None), []
        if not isinstance(nested, tuple | list) and not (
            isinstance(nested, Symbol) and is_group(nested)
        ):
            return Nesting(Symbol), [as_value(operand(nested))]
        parts = [Nesting.of(part) for part in nested]
        form = Nesting(
            list if isinstance(nested, list) else tuple, tuple(form for form, _ in parts)
        )
        return form, [value for _, values in parts for value in values]

    def holding(self, inner: Nesting) -> Nesting:
        """This nesting, with `inner` in place of each tensor."""
        parts = tuple(part.holding(inner) for part in self.parts)
        return inner if self.kind is Symbol else Nesting(self.kind, parts)

    def build(self, values: Iterable[Value]) -> Any:
        """Symbols for `values`, nested in this way."""
        return self._take(iter(values))

    def _take(self, values: Iterator[Value]) -> Any:
        if self.kind is Symbol:
            return Symbol([next(values)])
        return self.kind and self.kind([part._take(values) for part in self.parts])

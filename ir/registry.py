"""Every operator, by name and by alias. Importing `symgrad.ir.ops` fills it."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from symgrad.ir.op import Op

OPERATORS: dict[str, Op] = {}


def register(op: Op) -> None:
    for name in (op.name, *op.aliases):
        if OPERATORS.setdefault(name, op) is not op:
            raise ValueError(f"two operators are called {name!r}")


def all_operators() -> list[Op]:
    return [op for name, op in OPERATORS.items() if name == op.name]

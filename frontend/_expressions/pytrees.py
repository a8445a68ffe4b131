"""Pytrees: the nested containers of tensors that users' functions take and return."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from symgrad.ir.graph import Value
from symgrad.ir.op import as_value
from symgrad.symbol import Symbol, is_group, operand


@dataclass(frozen=True)
class PyTree:
    """A tensor, `None`, or a tuple, list or dict of more of these. A group counts as a tuple."""

    kind: type | None
    parts: tuple[PyTree, ...] = ()
    keys: tuple[Any, ...] = ()
    follows_numpy: bool = field(default=False, compare=False)
    """For a tensor: whether Python's operators on it, and so on its stand-ins, are NumPy's."""

    @staticmethod
    def of(pytree: Any) -> tuple[PyTree, list[Value]]:
        if pytree is None:
            return PyTree(None), []
        kind = type(pytree)
        keys: tuple[Any, ...] = ()
        if isinstance(pytree, Mapping):
            kind, keys = dict, tuple(sorted(pytree, key=str))
            pytree = [pytree[key] for key in keys]
        elif isinstance(pytree, Symbol) and is_group(pytree):
            kind = tuple
        elif not isinstance(pytree, tuple | list):
            leaf = PyTree(Symbol, follows_numpy=getattr(pytree, "_follows_numpy", False))
            return leaf, [as_value(operand(pytree))]
        parts = [PyTree.of(part) for part in pytree]
        values = [value for _, held in parts for value in held]
        return PyTree(kind, tuple(form for form, _ in parts), keys), values

    def __str__(self) -> str:
        """Equal for pytrees that hold their tensors in the same places."""
        if self.kind in (None, Symbol):
            return "tensor" if self.kind else "None"
        if self.kind is dict:
            pairs = zip(self.keys, self.parts, strict=True)
            return "{" + ", ".join(f"{key!r}: {part}" for key, part in pairs) + "}"
        return f"({', '.join(map(str, self.parts))})"

    def holding(self, inner: PyTree) -> PyTree:
        """This pytree, with `inner` in place of each leaf."""
        parts = tuple(part.holding(inner) for part in self.parts)
        return inner if self.kind is Symbol else PyTree(self.kind, parts, self.keys)

    def build(self, values: Iterable[Value]) -> Any:
        """Unflattens `values` into a pytree of symbols with this structure."""
        return self.fill(Symbol([value]) for value in values)

    def fill(self, tensors: Iterable[Any]) -> Any:
        return self._take(iter(tensors))

    def _take(self, tensors: Iterator[Any]) -> Any:
        if self.kind is None:
            return None
        if self.kind is Symbol:
            tensor = next(tensors)
            if self.follows_numpy:
                tensor._follows_numpy = True
            return tensor
        parts = [part._take(tensors) for part in self.parts]
        if self.kind is dict:
            return dict(zip(self.keys, parts, strict=True))
        return getattr(self.kind, "_make", self.kind)(parts)  # as a named tuple needs

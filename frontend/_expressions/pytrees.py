"""Pytrees: the nested containers of tensors that users' functions take and return.

optree takes them apart. Users register their own classes with it, in the namespace "symgrad".
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from symgrad.ir.graph import Value
from symgrad.ir.op import as_value
from symgrad.symbol import Symbol, is_group, operand

if TYPE_CHECKING:
    from optree import PyTreeSpec

NAMESPACE = "symgrad"
CONTAINERS = (
    "tuples, named tuples, lists, dicts, or classes that are registered with optree, as by"
    f' @optree.dataclasses.dataclass(namespace="{NAMESPACE}")'
)
"""For error messages."""


@functools.cache
def _optree() -> Any:
    return importlib.import_module("optree")  # late, as it would add 3% to `import symgrad`


def flatten(
    tree: Any, is_leaf: Callable[[Any], bool] | None = None, none_is_leaf: bool = False
) -> tuple[list[Any], PyTreeSpec]:
    found: tuple[list[Any], PyTreeSpec] = _optree().tree_flatten(
        tree, is_leaf, none_is_leaf=none_is_leaf, namespace=NAMESPACE
    )
    return found


def flatten_operands(tree: Any) -> tuple[list[Any], PyTreeSpec]:
    """As `flatten`, but any mapping counts as a dict, and a group as a tuple."""

    def is_other_container(node: Any) -> bool:
        if isinstance(node, Mapping):
            return type(node) is not dict and not is_registered(type(node))
        return is_group(node) if isinstance(node, Symbol) else False

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Mapping):
            return dict(leaf)
        return tuple(leaf) if isinstance(leaf, tuple | list) or is_other_container(leaf) else leaf

    leaves, structure = flatten(tree, is_other_container)
    opened = [*map(plain, leaves)]
    if all(new is old for new, old in zip(opened, leaves, strict=True)):
        return leaves, structure
    return flatten_operands(structure.unflatten(opened))


def is_registered(kind: type) -> bool:
    entry = _optree().register_pytree_node.get(kind, namespace=NAMESPACE)
    return entry is not None and entry.kind == _optree().PyTreeKind.CUSTOM


def one_level(node: Any) -> Any:
    """A container's `children`, `entries`, `metadata` and `unflatten_func`. `None` for a leaf."""
    if node is None or _optree().tree_is_leaf(node, namespace=NAMESPACE):
        return None
    return _optree().tree_flatten_one_level(node, namespace=NAMESPACE)


def is_nested(tree: Any) -> bool:
    """Whether it is more than a tensor or a flat sequence of them."""
    entries = tree if isinstance(tree, list | tuple) else [tree]
    return any(isinstance(entry, Mapping | list | tuple) for entry in entries)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.unflatten(map(function, leaves))


def text_of(structure: PyTreeSpec) -> str:
    """Equal for pytrees that hold their tensors in the same places. A list reads as a tuple."""
    if structure.is_leaf() or structure.type is type(None):
        return "tensor" if structure.is_leaf() else "None"
    parts = [*map(text_of, structure.children())]
    if structure.type is dict:
        pairs = zip(structure.entries(), parts, strict=True)
        return "{" + ", ".join(f"{key!r}: {part}" for key, part in pairs) + "}"
    kind = structure.type or tuple
    return f"{'' if issubclass(kind, tuple | list) else kind.__name__}({', '.join(parts)})"


@dataclass(frozen=True)
class PyTree:
    """The structure of a pytree of tensors, which gives other tensors their places."""

    structure: PyTreeSpec
    follow_numpy: tuple[bool, ...]
    """For each tensor: whether Python's operators on it, and so on its stand-ins, are NumPy's."""

    @staticmethod
    def of(pytree: Any) -> tuple[PyTree, list[Value]]:
        leaves, structure = flatten_operands(pytree)
        marks = tuple(getattr(leaf, "_follows_numpy", False) for leaf in leaves)
        return PyTree(structure, marks), [as_value(operand(leaf)) for leaf in leaves]

    def __str__(self) -> str:
        return text_of(self.structure)

    def holding(self, inner: PyTree) -> PyTree:
        """This pytree, with `inner` in place of each leaf."""
        marks = inner.follow_numpy * len(self.follow_numpy)
        return PyTree(self.structure.compose(inner.structure), marks)

    def build(self, values: Iterable[Value]) -> Any:
        """Unflattens `values` into a pytree of symbols with this structure."""
        return self.fill(Symbol([value]) for value in values)

    def fill(self, tensors: Iterable[Any]) -> Any:
        leaves = []
        for follows_numpy, tensor in zip(self.follow_numpy, tensors, strict=False):
            tensor._follows_numpy |= follows_numpy
            leaves.append(tensor)
        return self.structure.unflatten(leaves)

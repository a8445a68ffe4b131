"""Symbolic lengths as shape arithmetic, in a form that outlives their `ShapeEnv`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from symgrad.ir.bounds import Atom
from symgrad.ir.dims import Index
from symgrad.ir.sizes import greatest, least

Tree: TypeAlias = "int | str | tuple[str, Tree, Tree]"
"""A number, the name of a length, or one of `_OPERATIONS` and its operands."""

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": least,
    "max": greatest,
}


class Computed(str):
    """A length that follows from named ones. It is a name too, so rules treat both alike."""

    __slots__ = ("tree",)
    tree: Tree

    def __new__(cls, tree: Tree) -> Computed:
        name = super().__new__(cls, tree if isinstance(tree, str) else f"<{tree}>")
        name.tree = tree
        return name


def tree_of(index: Index, atoms: Mapping[str, Atom], names: Mapping[str, str]) -> Tree:
    """`names` has the name of each length's atom."""

    def of_atom(key: str) -> Tree:
        if key in names:
            return names[key]
        left, right = (tree_of(operand, atoms, names) for operand in atoms[key].operands)
        return atoms[key].operator, left, right

    def joined(sign: str, parts: list[Tree]) -> Tree:
        return functools.reduce(lambda left, right: (sign, left, right), parts)

    products = [
        joined("*", [*map(of_atom, keys), *[factor] * (factor != 1 or not keys)])
        for keys, factor in index.terms
    ]
    return joined("+", products[::-1] or [0])


def names_in(tree: Tree) -> Iterator[str]:
    if isinstance(tree, tuple):
        yield from (name for operand in tree[1:] for name in names_in(operand))
    elif isinstance(tree, str):
        yield tree


def evaluated(tree: Tree, lengths: Mapping[str, int]) -> int:
    """Its value at these lengths, which may be symbolic."""
    if isinstance(tree, tuple):
        return _OPERATIONS[tree[0]](evaluated(tree[1], lengths), evaluated(tree[2], lengths))
    return lengths[tree] if isinstance(tree, str) else tree


def may_be_negative(tree: Tree) -> bool:
    if isinstance(tree, tuple):
        return (all if tree[0] == "max" else any)(map(may_be_negative, tree[1:]))
    return isinstance(tree, int) and tree < 0


def leaves(attribute: Any) -> Iterator[Any]:
    if isinstance(attribute, slice):
        yield from (attribute.start, attribute.stop, attribute.step)
    elif isinstance(attribute, tuple | list | Mapping):
        for part in attribute.values() if isinstance(attribute, Mapping) else attribute:
            yield from leaves(part)
    else:
        yield attribute


def map_leaves(change: Callable[[Any], Any], attribute: Any) -> Any:
    if isinstance(attribute, slice):
        return slice(*map(change, leaves(attribute)))
    if isinstance(attribute, Mapping):
        return {key: map_leaves(change, part) for key, part in attribute.items()}
    if isinstance(attribute, tuple | list):
        parts = [map_leaves(change, part) for part in attribute]
        return getattr(attribute, "_make", type(attribute))(parts)
    return change(attribute)

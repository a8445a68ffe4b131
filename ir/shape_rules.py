"""Shape rules that many operators share, and the parts that others are made from."""

from collections.abc import Callable, Iterable
from itertools import zip_longest

from symgrad.ir.constraints import Rule, Slot, TypeMismatch, Typing
from symgrad.ir.types import Dim, Ints, Shape, is_known


def axis_index(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise TypeMismatch(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def axis_indices(axes: Iterable[int], rank: int) -> Ints:
    indices = tuple(axis_index(axis, rank) for axis in axes)
    if len(set(indices)) < len(indices):
        raise TypeMismatch(f"axes {indices} name one axis twice")
    return indices


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """`shape` with `dims` in place of one axis."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Dim] = []
    for dims in zip_longest(*map(reversed, shapes), fillvalue=1):
        non_unit = set(dims) - {1}
        lengths = [dim for dim in dims if dim in non_unit and is_known(dim)]
        if any(length != lengths[0] for length in lengths):
            raise TypeMismatch(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.append(
            lengths[0] if lengths else None if len(non_unit) > 1 else next(iter(non_unit), 1)
        )
    return tuple(reversed(result))


def check_broadcasts(source: Shape, target: Shape) -> None:
    if len(source) > len(target) or any(
        is_known(old) and is_known(new) and old not in (1, new)
        for old, new in zip(reversed(source), reversed(target), strict=False)
    ):
        raise TypeMismatch(f"shape {source} does not broadcast to {target}")


def tie_shapes(*slots: Slot) -> None:
    for slot in slots[1:]:
        slots[0].unify_shape(slot.shape)
    for slot in slots[1:]:
        slot.unify_shape(slots[0].shape)


def same_shape(t: Typing) -> None:
    """All inputs and the output have one shape, and any of them gives it."""
    tie_shapes(*t.inputs, t.out)


def broadcasting(t: Typing) -> None:
    """NumPy's broadcasting. It runs backwards only past scalars, where it is unambiguous."""
    shaped = [slot for slot in t.inputs if slot.shape != ()] or t.inputs[:1]
    known = {slot.shape: None for slot in shaped if slot.shape is not None}
    if len(shaped) == 1:
        tie_shapes(shaped[0], t.out)
    elif known:
        shape = next(iter(known)) if len(known) == 1 else broadcast_shapes(*known)
        if all(slot.shape is not None for slot in shaped):
            t.out.unify_shape(shape)


def shape_attribute(t: Typing) -> None:
    t.out.unify_shape(t.attrs["shape"])


def forwards(derive: Callable[..., Shape]) -> Rule:
    """The rule that gives every output `derive(*input shapes, **attrs)`, once ranks are known."""

    def rule(t: Typing) -> None:
        shapes = [slot.shape for slot in t.inputs]
        if None not in shapes:
            shape = derive(*shapes, **t.attrs)
            for output in t.outputs:
                output.unify_shape(shape)

    return rule


def same_shape_with_axis(t: Typing) -> None:
    """`same_shape`, for an operator whose `axis` must exist."""
    same_shape(t)
    if t.out.shape is not None:
        axis_index(t.attrs["axis"], len(t.out.shape))

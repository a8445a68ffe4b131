"""`vmap`: a function of one example, applied to a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from symgrad._expressions.control import misuse, stand_in
from symgrad._expressions.pytrees import PyTree, flatten
from symgrad.eager.tracing import also_on_tensors, on_arrays
from symgrad.ir.body import Body, Trace
from symgrad.ir.graph import Value, toposort
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.draws import split_stream
from symgrad.ir.state import state_besides_streams
from symgrad.passes.control import vmap as _vmap

if TYPE_CHECKING:
    from symgrad._typing import Transformed

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def map_rows(
    fn: Callable[..., Sequence[Value]], stacks: Sequence[Value], may_draw: bool = False
) -> Sequence[Value]:
    """`fn` of each row of `stacks`. If it `may_draw`, each row gets random streams of its own."""
    trace = Trace()
    rows = tuple(stand_in(stack, row=True) for stack in stacks)
    (body,), outer, stateful = trace.close(Body(rows, tuple(fn(*rows))))
    if stateful and (not may_draw or state_besides_streams(toposort(body.results))):
        problem = "the function cannot change state, such as running statistics: do so outside it"
        raise misuse("vmap", problem)
    # Splitting advances each outer stream, so the rows' own next states are not needed.
    streams = [split_stream(stacks[0], stream=stream) for stream in outer[:stateful]]
    body = Body(body.parameters, body.results[: len(body.results) - stateful])
    mapped = [*stacks, *streams]
    return _vmap.vmap.outputs(*mapped, *outer[stateful:], bodies=(body,), mapped=len(mapped))


@overload
def vmap(
    fn: Callable[_Arguments, _Result], in_axes: Any = 0, out_axes: Any = 0
) -> Transformed[_Arguments, _Result]: ...
@overload  # for a generic function, such as a layer, which mypy cannot fit to the first
def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]: ...
def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `fn` to every position along an axis of its arguments, all at once.

    Args:
        fn: A function of one example. It may use outer symbols, and its random operators draw
            independently for each position.
        in_axes: That axis, or one for each positional argument, where `None` shares an argument
            among all positions. An argument that is a pytree may have a pytree of axes. Keyword
            arguments are mapped along axis 0.
        out_axes: Where the axis goes in the results, or a pytree with a place for each.

    Returns:
        A function of batches. On NumPy's arrays alone, it gives arrays.

    Example:
        >>> sg.vmap(lambda row: row @ row)(np.array([[1.0, 2.0], [3.0, 4.0]])).tolist()
        [5.0, 25.0]
    """

    @also_on_tensors("vmap")
    def build(arguments: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        count = len(arguments[0])
        listed = (*in_axes,) if isinstance(in_axes, Sequence) else (in_axes,) * count
        if len(listed) != count:
            raise misuse("vmap", f"in_axes has {len(listed)} entries for {count} arguments")
        axes, parts, structure = _paired("in_axes", (listed, 0), arguments)
        mapped = {at: PyTree.of(parts[at]) for at, axis in enumerate(axes) if axis is not None}
        stacks = [
            moveaxis(value, axes[at], 0) if axes[at] else value
            for at, (_, values) in mapped.items()
            for value in values
        ]
        if not stacks:
            raise misuse("vmap", "at least one argument must have an axis to map over")
        forms: list[PyTree] = []

        def example(*rows: Value) -> list[Value]:
            remaining = iter(rows)
            given = {at: form.build(remaining) for at, (form, _) in mapped.items()}
            args, kwargs = structure.unflatten(given.get(at, x) for at, x in enumerate(parts))
            form, results = PyTree.of(fn(*args, **kwargs))
            if not results:
                raise misuse("vmap", "the function returns nothing")
            forms.append(form)
            return results

        stacked = map_rows(example, stacks, may_draw=True)
        places, results, _ = _paired("out_axes", out_axes, forms[0].build(stacked))
        if None in places:
            raise misuse("vmap", "out_axes cannot be None: every result gets the mapped axis")
        pairs = zip(places, results, strict=True)
        return forms[0].build(
            moveaxis(y, 0, axis) if axis else y for axis, part in pairs for y in PyTree.of(part)[1]
        )

    @functools.wraps(fn, updated=())  # a layer's attributes are not the wrapper's
    def batched(*args: Any, **kwargs: Any) -> Any:
        return on_arrays(build, (args, kwargs))

    return batched


def _paired(name: str, axes: Any, tree: Any) -> tuple[list[Any], list[Any], Any]:
    """The leaves of `axes`, the part of `tree` that each is for, and their common structure."""
    leaves, structure = flatten(axes, none_is_leaf=True)
    if not all(isinstance(axis, int | None) for axis in leaves):
        raise misuse(
            "vmap", "in_axes has one int or None for each argument, and out_axes is an int"
        )
    try:
        return leaves, structure.flatten_up_to(tree), structure
    except ValueError as problem:
        raise misuse(
            "vmap", f"{name} does not have the form of its values: {problem!s:.200}"
        ) from None

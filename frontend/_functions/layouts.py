"""The pytrees in which a compiled function takes its arguments and gives its results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from symgrad._expressions import pytrees
from symgrad.ir.errors import InputError

if TYPE_CHECKING:
    from optree import PyTreeSpec

_TENSOR = "tensor"


class Layout(NamedTuple):
    inputs: Sequence[PyTreeSpec]
    """One for each positional argument."""
    outputs: PyTreeSpec

    @staticmethod
    def of(inputs: Sequence[Any], outputs: Any) -> Layout | None:
        """That of these pytrees, or `None` if they are bare tensors and at most a list of them."""
        *taken, given = (pytrees.flatten(tree)[1] for tree in (*inputs, outputs))
        is_flat = given.is_leaf() or (
            given.type is list and all(x.is_leaf() for x in given.children())
        )
        return None if is_flat and all(x.is_leaf() for x in taken) else Layout(taken, given)

    def leaves_of(self, args: Sequence[Any]) -> list[Any]:
        if len(args) > len(self.inputs):
            raise InputError(f"{len(args)} arguments are too many for {len(self.inputs)} inputs")
        leaves = []
        for position, (argument, structure) in enumerate(zip(args, self.inputs, strict=False)):
            try:
                leaves += structure.flatten_up_to(argument)
            except ValueError as problem:
                expected = pytrees.text_of(structure)
                raise InputError(
                    f"argument {position} must be {expected}: {problem!s:.200}"
                ) from None
        return leaves

    def record(self) -> dict[str, Any]:
        """For a file, in which containers other than dicts and lists become tuples."""
        return {"inputs": [*map(_written, self.inputs)], "outputs": _written(self.outputs)}

    @staticmethod
    def read(record: Any, inputs: int, outputs: int) -> Layout | None:
        """The layout of a function with so many inputs and outputs."""
        layout = record and Layout.of([*map(_read, record["inputs"])], _read(record["outputs"]))
        if not layout:
            return None
        if (sum(x.num_leaves for x in layout.inputs), layout.outputs.num_leaves) != (
            inputs,
            outputs,
        ):
            raise ValueError("its layout has other inputs or outputs than its graph")
        return Layout(*layout)


def _written(structure: PyTreeSpec) -> Any:
    if structure.is_leaf() or structure.type is type(None):
        return _TENSOR if structure.is_leaf() else None
    parts = [*map(_written, structure.children())]
    if structure.type is None or not issubclass(structure.type, dict):
        return {"list" if structure.type is list else "tuple": parts}
    for key in structure.entries():
        if type(key) not in (str, int):
            raise InputError(
                f"only a dict whose keys are strings or integers is saved, not {key!r}"
            )
    return {"keys": structure.entries(), "values": parts}


def _read(record: Any) -> Any:
    match record:
        case None | "tensor":
            return record
        case {"list": list(parts)}:
            return [*map(_read, parts)]
        case {"tuple": list(parts)}:
            return (*map(_read, parts),)
        case {"keys": list(keys), "values": list(parts)}:
            return dict(zip(keys, map(_read, parts), strict=True))
    raise ValueError(f"{record!r:.60} is not a pytree")

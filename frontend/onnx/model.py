"""`load`, and the models that it returns."""

from __future__ import annotations

import difflib
import fnmatch
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import onnx

from symgrad._functions.collector import full_collections_postponed
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.sources import variable
from symgrad.onnx import files, weights
from symgrad.onnx.importer import Importer
from symgrad.onnx.tensors import Tensors
from symgrad.symbol import Symbol, value_of


class Variables(Symbol):
    """A group of variables, which also has the `keys`, `values` and `items` of a dictionary."""

    __slots__ = ()

    def __init__(self, variables: Iterable[Value]) -> None:
        super().__init__(variables, is_group=True)

    def keys(self) -> list[str]:
        return self.list_output_names()

    def values(self) -> list[Symbol]:
        return list(self)

    def items(self) -> list[tuple[str, Symbol]]:
        return list(zip(self.keys(), self, strict=True))

    def __contains__(self, key: object) -> bool:
        return key in (self.keys() if isinstance(key, str) else self.values())


class Model:
    """The graph of an ONNX file, as symbols. `load` makes one, and `model[name]` is any value."""

    def __init__(
        self,
        values: Mapping[str, Value],
        inputs: Sequence[str],
        outputs: Sequence[str],
        remarks: onnx.ModelProto,
    ) -> None:
        self._values, self._inputs, self._outputs, self._remarks = values, inputs, outputs, remarks

    @property
    def outputs(self) -> Symbol:
        """The outputs as a group, in the file's order."""
        return Symbol((self._values[name] for name in self._outputs), is_group=True)

    @property
    def output_names(self) -> list[str]:
        """The names of the outputs, in the file's order."""
        return list(self._outputs)

    @property
    def inputs(self) -> Variables:
        """The variables that a call gives, in the file's order."""
        return Variables(self._values[name] for name in self._inputs)

    @property
    def trainable(self) -> Variables:
        """The weights that the outputs depend on and that are not frozen."""
        used = {node.out for node in toposort(self._values[name] for name in self._outputs)}
        return Variables(w for _, w in self._weights() if w.node.attrs["trainable"] and w in used)

    def _weights(self) -> Iterator[tuple[str, Value]]:
        for name, value in self._values.items():
            if value.node.op is variable and value.node.attrs["init"] is not None:
                yield name, value

    def __getitem__(self, name: str) -> Symbol:
        if name not in self._values:
            alike = difflib.get_close_matches(str(name), self._values)
            advice = f"; did you mean {' or '.join(map(repr, alike))}?" if alike else ""
            raise InputError(f"the model has no value called {name!r}{advice}")
        return Symbol([self._values[name]])

    def __iter__(self) -> Iterator[str]:
        """The names of all the values, producers first."""
        return iter(self._values)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def cut(self, *names: str) -> Model:
        """A model whose outputs are the values called `names`. It shares symbols with this one."""
        used = {node.out for node in toposort(value_of(self[name]) for name in names)}
        inputs = [name for name in self._inputs if self._values[name] in used]
        return Model(self._values, inputs, names, self._remarks)

    def freeze(self, *patterns: str) -> Model:
        """A copy in which optimisers leave alone the weights whose names match `patterns`.

        Those are as in a shell, such as `"encoder.*"`, and each must match some weight.
        """
        found = dict(self._weights())
        frozen: dict[Value, Value] = {}
        for pattern in patterns:
            names = [n for n in found if n == pattern or fnmatch.fnmatchcase(n, pattern)]
            if not names:
                some = ", ".join(list(found)[:5])
                raise InputError(f"no weight's name matches {pattern!r}; some are: {some}")
            frozen |= {found[n]: weights.parameter(found[n].node, trainable=False) for n in names}
        return Model(_replaced(self._values, frozen), self._inputs, self._outputs, self._remarks)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {self._values[name].type}" for name in self._inputs)
        return f"<ONNX model ({inputs}) -> ({', '.join(self._outputs)})>"


def remarks_of(model: Model) -> onnx.ModelProto:
    """The metadata of the file that the model came from, which `save` writes back."""
    return model._remarks


def _replaced(values: Mapping[str, Value], new: Mapping[Value, Value]) -> dict[str, Value]:
    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        return [new[node.out]] if node.out in new else node.with_inputs(inputs).outputs

    return dict(zip(values, transform(list(values.values()), rebuild), strict=True))


def load(source: str | os.PathLike[str] | bytes | onnx.ModelProto) -> Model:
    """Reads an ONNX model, which can then be run, cut and trained like any other graph.

    Args:
        source: A path, the bytes of a file, or a `ModelProto`.

    Returns:
        A `Model`.

    Example:
        >>> sg.onnx.save("relu.onnx", sym.relu(sym.Variable("x", ("n",), "float32")))
        >>> model = sg.onnx.load("relu.onnx")
        >>> sg.compile(model.outputs, model.inputs)([-1.0, 2.0])
        [array([0., 2.], dtype=float32)]
    """
    path = None
    if isinstance(source, bytes):
        source = files.parse_model(source, "the model")
    elif isinstance(source, str | os.PathLike):
        source = files.read_model(path := Path(source))
    elif not isinstance(source, onnx.ModelProto):
        raise TypeError(f"expected a path, bytes or a ModelProto, not {type(source).__name__}")
    files.check_text(source)
    with full_collections_postponed():
        try:
            graph = Importer(source, Tensors(path), path.name if path else "model")
        except GraphError as problem:
            raise InputError(f"the model is not sound: {problem}") from None
        found = weights.parameters(graph.initialisers.values(), toposort(graph.values.values()))
        values = _replaced(graph.values, found)
    outputs = [output.name for output in source.graph.output]
    return Model(values, list(graph.inputs), outputs, files.remarks_in(source))

"""Graphs as flat lists, producers first. The nodes of bodies are in the one list with the rest."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from symgrad.ir.body import Body, bodies_in
from symgrad.ir.dtypes import Array
from symgrad.ir.file_format import limits
from symgrad.ir.file_format.atoms import AtomWriter, Unknown, named, read_atom
from symgrad.ir.file_format.versions import Document, phase_from_name
from symgrad.ir.formulas import Formula, holds
from symgrad.ir.graph import Attrs, Node, Value, toposort
from symgrad.ir.op import Op
from symgrad.ir.ops.deferred import Application
from symgrad.ir.ops.lengths import with_lengths
from symgrad.ir.ops.sources import variable
from symgrad.ir.origin import Origin, Phase, recorded_origin
from symgrad.ir.primitives import Primitive
from symgrad.ir.registry import OPERATORS
from symgrad.ir.signature import REQUIRED, Parameter
from symgrad.ir.types import as_type

_Entry = TypeVar("_Entry")

_PRIMITIVES_OF_USERS_GRAPHS = {"variable", "chain", "chain_both", "contract", "reshape_to"}


class GraphWriter:
    """Lists all that `values` depend on. `changes` replaces some attributes of some nodes."""

    def __init__(self, values: Sequence[Value], changes: Mapping[Node, Attrs]) -> None:
        self.atoms = AtomWriter()
        self._changes = changes
        self._positions = {node: position for position, node in enumerate(_as_built(values))}
        self._tally = limits.Tally()
        self._tally.add_values(sum(len(node.outputs) for node in self._positions))
        self._origins: dict[Origin, int] = {}
        self._bodies: dict[Body, int] = {}
        self._nodes = list(map(self._node, self._positions))

    def references(self, values: Iterable[Value]) -> list[tuple[int, int]]:
        return [(self._positions[value.node], value.index) for value in values]

    def document(self) -> Document:
        bodies = [
            {"parameters": self.references(b.parameters), "results": self.references(b.results)}
            for b in self._bodies
        ]
        origins = [origin.record() for origin in self._origins]
        return {"origins": origins, "nodes": self._nodes, "bodies": bodies}

    def _node(self, node: Node) -> Any:
        attrs = {**node.attrs, **self._changes.get(node, {})}
        if node.op is variable and isinstance(attrs["init"], np.ndarray):
            attrs["init"] = self.atoms.store(attrs["init"], node.name)
        entry = self._application(node.op, node.roles, attrs, depth=0)
        entry["inputs"] = self.references(node.inputs)
        entry["name"] = self.atoms.write(node.name)
        entry["origin"] = self._origins.setdefault(node.origin, len(self._origins))
        entry["phase"] = node.origin.phase.name
        if node.op is variable:  # it may know more than it declares, as a body's parameters do
            entry["type"] = self._attribute(node.out.type, depth=0)
        return entry

    def _application(self, op: Op, roles: Sequence[str], attrs: Attrs, depth: int) -> Any:
        written = {name: self._attribute(value, depth) for name, value in attrs.items()}
        return {"op": _savable(op).name, "roles": roles, "attrs": written}

    def _attribute(self, value: Any, depth: int) -> Any:
        limits.ATTRIBUTE_DEPTH.check(depth)
        if isinstance(value, Application):
            return {"application": self._application(*value, depth + 1)}
        if isinstance(value, tuple):
            return [self._attribute(item, depth + 1) for item in value]
        if isinstance(value, Mapping):
            return {"mapping": {k: self._attribute(item, depth + 1) for k, item in value.items()}}
        if isinstance(value, Body):
            self._tally.add_use(value)
            return {"body": self._bodies.setdefault(value, len(self._bodies))}
        return self.atoms.write(value)


def _as_built(values: Sequence[Value]) -> list[Node]:
    """All nodes, bodies included, in creation order, which also orders the mutations of a state."""
    nodes: list[Node] = []
    seen: set[Value] = set()
    pending = [values]
    while pending:
        for node in toposort(pending.pop(), seen):
            nodes.append(node)
            seen.update(node.outputs)
            pending += [(*body.parameters, *body.results) for body in bodies_in(node.attrs)]
    return sorted(nodes, key=lambda node: node.serial)


class GraphReader:
    """Builds a document's nodes. Each is checked as it would be if a user had built it.

    `check` raises for a node that passes its type rules and is still wrong. `inits` replaces the
    `init` of the variables at some positions.
    """

    def __init__(
        self,
        document: Document,
        arrays: Mapping[str, Array],
        check: Callable[[Node], None],
        inits: Mapping[int, Any] = {},
    ) -> None:
        limits.VALUES.check(len(document["nodes"]))  # at once, not after minutes of building
        self.nodes: list[Node] = []
        self._inits = inits
        self._arrays, self._body_entries = arrays, document["bodies"]
        self._origins = list(map(recorded_origin, document["origins"]))
        self._bodies: dict[int, Body] = {}
        self._tally = limits.Tally()
        for position, entry in enumerate(document["nodes"]):
            try:
                self.nodes.append(self._node(entry))
                check(self.nodes[-1])
            except Exception as problem:
                name = entry.get("op") if isinstance(entry, dict) else entry
                problem.add_note(f"at node {position}, {name!r:.60}")
                raise

    def read(self, references: Iterable[Any]) -> tuple[Value, ...]:
        return tuple(
            _entry(_entry(self.nodes, node, "earlier node").outputs, index, "output")
            for node, index in references
        )

    def _node(self, entry: Any) -> Node:
        op, roles, attrs = self._application(entry, depth=0)
        inputs, name = self.read(entry["inputs"]), read_atom(entry["name"], self._arrays)
        if len(inputs) != len(roles) or not isinstance(name, str):
            raise ValueError(f"node {len(self.nodes)} needs a name, and a role for each input")
        self._tally.add_values(max(op.output_count(op.complete(inputs, attrs)), 1))
        origin = _entry(self._origins, entry["origin"], "origin")
        if "phase" in entry:
            phase = named(Phase.__members__, entry["phase"], "phase")
        else:
            phase = phase_from_name(name, origin)
        node = op.node(inputs, roles, attrs, name, origin.in_phase(phase))
        if op is not variable:
            return node
        shape, dtype = self._attribute(entry["type"], depth=0)
        known = as_type(shape, dtype)
        init = self._inits.get(len(self.nodes), attrs["init"])
        return node.clone(types=[known], attrs={**attrs, "init": init})

    def _application(self, entry: Any, depth: int, takes_formulas: bool = False) -> Application:
        op = named(OPERATORS, entry["op"], "operator")
        given = {
            name: self._attribute(data, depth, op is with_lengths)
            for name, data in entry["attrs"].items()
        }
        attrs = _checked_attributes(_savable(op), given, takes_formulas)
        return Application(op, _checked_roles(op, entry["roles"], attrs), attrs)

    def _attribute(self, data: Any, depth: int, takes_formulas: bool = False) -> Any:
        limits.ATTRIBUTE_DEPTH.check(depth)
        match data:
            case list():
                return tuple([self._attribute(item, depth + 1) for item in data])
            case {"application": entry}:
                return self._application(entry, depth + 1, takes_formulas)
            case {"mapping": dict(entries)}:
                return {name: self._attribute(item, depth + 1) for name, item in entries.items()}
            case {"body": int(position)}:
                return self._body(position)
        return read_atom(data, self._arrays)

    def _body(self, position: int) -> Body:
        if position not in self._bodies:
            entry = _entry(self._body_entries, position, "body")
            body = Body(self.read(entry["parameters"]), self.read(entry["results"]))
            inside = toposort([*body.parameters, *body.results])
            if tuple(node.out for node in inside if node.op is variable) != body.parameters:
                raise ValueError(f"the variables of body {position} are not its parameters")
            self._bodies[position] = body
        self._tally.add_use(self._bodies[position])
        return self._bodies[position]


def _entry(entries: Sequence[_Entry], position: int, kind: str) -> _Entry:
    if not 0 <= position < len(entries):
        raise ValueError(f"there is no {kind} {position}")
    return entries[position]


def _savable(op: Op) -> Op:
    """Rejects internal primitives. They skip checks, as `gather` does of its indices."""
    if isinstance(op, Primitive) and not op.public and op.name not in _PRIMITIVES_OF_USERS_GRAPHS:
        raise ValueError(f"only the compiler may use the operator {op.name!r}")
    return op


def _is_needed(role: Parameter, attrs: Attrs) -> bool:
    """Whether a node must have this input. A learned one is required unless its flag is off."""
    if role.learned:
        return not role.learned.unless_off or bool(attrs[role.learned.unless_off])
    return role.is_needed


def _checked_roles(op: Op, roles: Sequence[str], attrs: Attrs) -> tuple[str, ...]:
    expected: list[str] = []
    for parameter in op.signature.inputs:
        if parameter.variadic:
            expected += [parameter.name] * roles.count(parameter.name)
        elif _is_needed(parameter, attrs) or parameter.name in roles:
            expected.append(parameter.name)
    if strays := set(roles) - set(expected):
        raise Unknown(f"the input {min(strays)!r:.60} of {op.name}")
    if roles != expected:
        raise ValueError(f"{op.name} has the inputs {roles!r:.200}, not {expected!r:.200}")
    return tuple(roles)


def _checked_attributes(op: Op, given: Attrs, takes_formulas: bool) -> Attrs:
    """An attribute that is newer than the file takes its default.

    One with a formula is checked whenever that is given a value.
    """
    attrs = {}
    for parameter in op.signature.attributes:
        assert parameter.convert is not None
        if (value := given.get(parameter.name, parameter.default)) is REQUIRED:
            raise ValueError(f"{op.name} lacks its attribute {parameter.name!r}")
        try:
            is_open = takes_formulas and holds(value, Formula)
            attrs[parameter.name] = value if is_open else parameter.convert(value)
        except (TypeError, ValueError, OverflowError) as problem:
            raise ValueError(f"{op.name}: bad {parameter.name}: {problem}") from None
    derived = {name: value for name, value in given.items() if name not in attrs}
    if derived and not _derives_attributes(op):
        raise Unknown(f"the attribute {min(derived)!r:.60} of {op.name}")
    return attrs | derived


@functools.cache
def _derives_attributes(op: Op) -> bool:
    """Whether `op.complete` may add attributes, which its function takes as `**kwargs`."""
    return inspect.getfullargspec(op.function).varkw is not None

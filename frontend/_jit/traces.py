"""One run of a function on symbols, and the calls that it then serves."""

from __future__ import annotations

import functools
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

from symgrad._expressions import pytrees
from symgrad._functions.layouts import Layout
from symgrad._jit import running
from symgrad._jit.arguments import Arguments, Input
from symgrad._jit.gradients import state_of
from symgrad._jit.guards import Guards, Outdated
from symgrad._jit.options import Options
from symgrad._jit.programs import Program
from symgrad._jit.recording import Recording
from symgrad._jit.results import Outputs
from symgrad._jit.samples import Sample
from symgrad.compiler.targets import is_device
from symgrad.eager import modes
from symgrad.eager.cells import Cell
from symgrad.eager.row_gradients import DISCARDED
from symgrad.eager.tensor import Tensor, value_storage
from symgrad.eager.tensor_base import tensor_over
from symgrad.function import Function, laid_out
from symgrad.ir.body import is_placeholder
from symgrad.ir.dtypes import as_dtype
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import Value, next_serial, toposort
from symgrad.ir.op import graph_error
from symgrad.ir.ops.sources import variables
from symgrad.ir.streams import PROCESS
from symgrad.params import bound_parameter
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol

_SETTINGS = modes.Mode._fields.index("capture") + 1
"""How many of a mode's fields a trace depends on."""


class Trace:
    """`match(args, kwargs)` gives the arguments of `run`, or else says why the trace is unfit."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        leading: tuple[Any, ...],
        call: tuple[tuple[Any, ...], dict[str, Any]],
        options: Options,
        programs: MutableMapping[Any, Program],
    ) -> None:
        """`leading` arguments go before those of the `call`, and are the same in every call."""
        recording, guards, mode, start = Recording(), Guards(), modes.current(), next_serial()
        settings = f"(x := {guards.constant(modes.current)}())"
        condition = f"x[:{_SETTINGS}] == {guards.constant(mode[:_SETTINGS])}"
        guards.require(f"{settings} is {guards.constant(mode)} or {condition}", _OTHER_BLOCK)
        arguments = Arguments(recording, guards, options)
        args, kwargs = arguments.stand_ins(*call, len(leading))
        recording.watcher.watch(function, name)
        for instance in leading:
            recording.watcher.watch(instance, options.parameter_at(0))
        self._taken = pytrees.flatten(arguments.by_position)
        named = {options.parameter_at(at): x for at, x in enumerate(args, len(leading))} | kwargs
        contents = {key: running.contents_of(argument) for key, argument in named.items()}
        self._function = functools.partial(function, *leading)
        result, effects = running.run(self._function, args, kwargs, recording)

        outputs = Outputs(recording, effects)
        with modes.changed(capture=recording, no_grad=False):
            self._result = outputs.of_result(result, arguments.has_arrays or arguments.has_tensors)
            self._stores = [(store.write, outputs.of_store(store)) for store in effects.stores]
        self.results = outputs.values[self._result.outputs]
        written = (x for x in named if running.was_written(named[x], contents[x], {*self.results}))
        self.lost = [*effects.lost, *(f"its argument {key}" for key in written)]
        self.lost += arguments.with_new_flags()
        """What the function changed that later calls will not."""
        self.unrepeatable = effects.unrepeatable

        inputs = arguments.settled_inputs()
        self._public = [x.tensor for x in inputs]
        for tensor, source in effects.guard(guards).items():
            if (stored := recording.stored.get(value_storage(tensor))) is not None:
                inputs.append(Input(source, stored.variable, tensor))
        _guard_against_aliases(recording, inputs, guards)
        cells = self._plan_gradients(recording, inputs, outputs, guards, options.keep_grad)
        self._hidden = [str(x.variable.node.name) for x in inputs[len(self._public) :]]
        self._place = _place_of(recording, inputs, options.target)
        self._program = self._program_for(name, recording, inputs, outputs, options, start)
        self._program = programs.setdefault(self._program.key, self._program)
        if self._program.draws:
            seedings = f"{guards.constant(PROCESS)}.seedings == {PROCESS.seedings}"
            guards.require(seedings, Outdated("sg.seed was called"))

        self._gives_tensors = arguments.has_tensors or mode.auto_forward is not None
        self._gives_tensors |= not arguments.has_arrays and bool(recording.seen)
        self._follow_numpy = outputs.follow_numpy
        self._captured: list[Tensor] | None = None
        """If calls are recorded on the tape, the operands that follow the inputs."""
        self._runs_in_python = False
        if self._gives_tensors and not mode.no_grad:
            self._plan_recording(recording, outputs)
        sources = "".join(f"{self._source_of(x, guards)}, " for x in inputs)
        found = "args, kwargs" if self._runs_in_python else f"({sources}), ({cells})"
        self.match = guards.compiled(found)
        self.first_call = guards.compiled(found, checks=False)
        self._dtypes = [x.variable.dtype for x in inputs]
        self._samples: list[Sample] = []
        self._is_plain = not (self._gives_tensors or self._stores or self._kept)
        self._is_plain &= not (self._is_bare and self._result.numbers)

    def _plan_gradients(
        self,
        recording: Recording,
        inputs: list[Input],
        outputs: Outputs,
        guards: Guards,
        keeps_all: bool,
    ) -> str:
        """Returns an expression for the cells whose gradients a call changes."""
        passed = {x.tensor._cell: f"{x.source}._cell" for x in inputs if x.tensor is not None}
        self._rows: list[Any] = []
        """For each of those, what it is left with as its `rows`."""
        self._kept: list[tuple[int, int]] = []
        """Those that are left with a gradient, each with the output that gives it."""
        changed: list[str] = []
        for gradient in dict.fromkeys(recording.gradients.values()):
            if gradient.cell is None:
                continue
            cell = passed.get(gradient.cell) or guards.constant(gradient.cell)
            if gradient.began_as:
                condition = f"{guards.constant(state_of)}({cell}) == {gradient.began_as!r}"
                guards.require(condition, f"the grad of {gradient.like.node.name} is another kind")
            if gradient.argument is not None:
                inputs.append(Input(f"{cell}.gradient.host()", gradient.argument))
            if gradient.is_changed:
                is_spent = gradient.is_consumed and not gradient.began_as and not keeps_all
                is_discarded = gradient.value is not None and (is_spent or gradient.is_discarded)
                if gradient.value is not None and not is_discarded:
                    self._kept.append((len(changed), outputs.add(gradient.value)))
                self._rows.append(DISCARDED if is_discarded else None)
                changed.append(f"{cell}, ")
        return "".join(changed)

    def _program_for(
        self,
        name: str,
        recording: Recording,
        inputs: Sequence[Input],
        outputs: Outputs,
        options: Options,
        start: int,
    ) -> Program:
        stored = recording.stored.values()
        updates = {x.variable: x.versions[-1] for x in stored if x.is_assigned}
        live = set(toposort([*outputs.values, *updates.values()]))
        for node in recording.mutators:  # eager code changes state even if no result needs it
            if node not in live:
                outputs.add(node.out)
                self._hidden.append(f"the state that {node.origin.operator} changes")
        taken = [x.variable for x in inputs]
        ours = {x.variable: x.parameter for x in stored}
        parameters = {}
        for node in variables([*outputs.values, *updates, *updates.values()]):
            if node.out in ours and node.out not in taken and not bound_parameter(node):
                parameters[str(node.name)] = ours[node.out]
            elif node.out not in ours and node.out not in taken and not bound_parameter(node):
                _check_own(node.out, recording, start)
        self._is_bare = self._result.structure.is_leaf() and len(outputs.values) == 1
        self._is_bare &= not self._result.fixed
        target = options.target or modes.target_for(self._place)
        settings = {"target": target, "memory_limit": options.memory_limit, "debug": options.debug}
        results = Symbol(outputs.values, is_group=not self._is_bare)
        return Program(name, taken, results, updates, parameters, settings)

    def _plan_recording(self, recording: Recording, outputs: Outputs) -> None:
        """A call on tensors is one node of the tape, unless it takes gradients itself."""
        if recording.roots or self._kept or not outputs.values:
            return
        stored = recording.stored.values()
        trains = any(x.is_assigned and any(t.need_grad for t in x.tensors) for x in stored)
        if not trains and self._program.has_static_shapes:
            tensors = {x.parameter: x.tensors[0] for x in stored if x.tensors}
            self._captured = self._program.captured(tensors)
        else:
            self._runs_in_python = recording.is_differentiable(outputs.values)

    def _source_of(self, given: Input, guards: Guards) -> str:
        if given.tensor is None or self._captured is not None:
            return given.source
        storage = f"{guards.constant(value_storage)}({given.source})"
        return (
            f"{storage}.on({guards.constant(self._place)})" if self._place else f"{storage}.host()"
        )

    def run(self, inputs: Any, cells: Any) -> Any:
        if self._is_plain:
            outputs = self._program.call(*inputs)
            if cells:
                for cell, rows in zip(cells, self._rows):  # noqa: B905  (a keyword doubles its time)
                    cell._gradient, cell.rows = None, rows
            return outputs if self._is_bare else self._result.filled(outputs)
        if self._runs_in_python:
            return self._function(*inputs, **cells)
        outputs, tensors = self._outputs_of(inputs)
        for cell, rows in zip(cells, self._rows, strict=True):
            cell._gradient, cell.rows = None, rows
        for position, output in self._kept:
            cells[position].gradient = value_storage(tensors[output])
        for write, template in self._stores:
            write(template.filled(tensors))
        return self._result.filled(tensors if self._gives_tensors else outputs)

    def _outputs_of(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
        """A call's outputs, and the same as tensors."""
        if self._captured is not None:
            with modes.changed(has_device=True, device=self._place):
                given = [x if isinstance(x, Tensor) else Tensor(x) for x in inputs]
                outputs = tensors = self._program.recorded(given, self._captured)
        else:
            outputs = self._program.call(*inputs)
            outputs = [outputs] if self._is_bare else outputs
            tensors = [_leaf(output, self._place) for output in outputs]
        for tensor, follows_numpy in zip(tensors, self._follow_numpy, strict=True):
            tensor._follows_numpy = follows_numpy
        return outputs, tensors

    def function(self) -> Function:
        """The compiled function, on the traced arguments alone and without effects on Python."""
        if self._hidden:
            raise InputError(
                f"this call also depends on {self._hidden[0]}, which a compiled function cannot"
                " hold: pass it as an argument and return it, or keep it in an nn.Weight"
            )
        leaves, structure = self._taken
        public = {id(x) for x in self._public}
        places = (0 if isinstance(x, Symbol) or _take(public, id(x)) else None for x in leaves)
        inputs = [x for x in structure.unflatten(places) if pytrees.flatten(x)[0]]
        results = self._result._replace(fixed=dict.fromkeys(self._result.fixed), numbers=())
        layout = Layout.of(inputs, results.filled([0] * len(self.results)))
        if len(self.results) == len(self._program.outputs._values):
            return laid_out(self._program.function(), layout)
        is_bare = self._result.structure.is_leaf() and bool(self.results)
        return laid_out(self._program.compiled(Symbol(self.results, not is_bare)), layout)

    def keep_samples(self, inputs: Sequence[Any]) -> None:
        if not self._runs_in_python:
            self._samples = [*map(Sample.of, inputs, self._dtypes)]

    def measured(self, method: str, inputs: Sequence[Any] | None) -> Any:
        """The compiled function's `profile` or `peak_memory` for `inputs`, or for the samples."""
        if self._runs_in_python:
            raise InputError(f"{method} needs a call that is compiled: pass arrays, or use no_grad")
        if inputs is None:
            inputs = [sample.repeated() for sample in self._samples]
        return getattr(self._program.function(), method)(*inputs)


_OTHER_BLOCK = "it is called in another block, such as no_grad"


def _take(members: set[int], member: int) -> bool:
    is_there = member in members
    members.discard(member)
    return is_there


def _leaf(array: Any, place: modes.Place) -> Tensor:
    cell = Cell(array.shape, as_dtype(array.dtype), place, Storage(array))
    return tensor_over(cell, array.shape, False)


def _place_of(recording: Recording, inputs: Sequence[Input], target: str | None) -> modes.Place:
    if target is not None:
        return modes.place_called(target) if is_device(target) else None
    tensors = [*(x.tensor for x in inputs if x.tensor is not None), *recording.seen]
    return modes.chosen_place(next(filter(None, (x._cell.place for x in tensors)), None))


def _guard_against_aliases(recording: Recording, inputs: Sequence[Input], guards: Guards) -> None:
    """An input must not be what the function writes, and a leaf must come in by one way only."""
    taken = {x.variable for x in inputs}
    captured = [x for x in recording.stored.values() if x.variable not in taken]
    written = frozenset(x.parameter.storage for x in captured if x.is_written)
    all_captured = frozenset(x.parameter.storage for x in captured)
    leaves = []
    for source, variable, tensor in inputs:
        if tensor is None:
            continue
        is_leaf = tensor.need_grad and tensor.parent is None
        leaves += [f"{source}._cell"] * is_leaf
        if tensor._cell.value in (others := all_captured if is_leaf else written):
            problem = (
                f"{variable.node.name} shares its data with a tensor that the function captures"
            )
            raise GraphError(f"jit: {problem}: pass a copy, or do not pass it")
        if others:
            condition = f"{source}._cell.value not in {guards.constant(others)}"
            guards.require(condition, f"{variable.node.name} is a tensor that it also captures")
    if leaves[1:]:
        guards.require(f"len({{{', '.join(leaves)}}}) == {len(leaves)}", "a leaf is passed twice")


def _check_own(value: Value, recording: Recording, start: int) -> None:
    """Refuses a variable that is no input and no tensor, unless it is an operator's own."""
    node, init = value.node, value.node.attrs["init"]
    if value in recording.unreadable:
        problem = (
            f"{recording.unreadable[value]!r} is read after a loop or several operators have"
            " changed it: read it in another function"
        )
    elif is_placeholder(node):
        problem = "a value from inside a loop, a branch or vmap is used outside it"
    elif node.serial < start or init is None:
        problem = (
            f"the function uses {node.name!r}, a symbol of another graph or one that has leaked out"
            " of an earlier trace: pass its value as an argument, and return what you want to keep"
        )
    elif callable(init) and node.attrs["trainable"]:
        problem = f"nothing would hold the weight {node.name!r}: pass one, or use a layer of nn"
    else:
        return
    raise graph_error(f"jit: {problem}", node.origin)

"""Inference, lowering and differentiation of bodies."""

import contextlib
from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

from symgrad.ir.body import Body, body_of
from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value, transform
from symgrad.ir.ops.conversion import check_exact
from symgrad.ir.types import TensorType
from symgrad.passes.decompose import decompose
from symgrad.passes.forward import tangents
from symgrad.passes.gradient import gradients
from symgrad.passes.inference import Inference, require_complete

Types = tuple[TensorType, ...]

# Rules run many times over. Without this, nested bodies would be inferred exponentially often.
_answers: WeakKeyDictionary[Body, dict[tuple[Types, bool], Types]] = WeakKeyDictionary()
_lowered_ahead: WeakKeyDictionary[Body, Body] = WeakKeyDictionary()


def no_rule(t: Typing) -> None:
    """A body gives shapes and dtypes together, so one of an operator's two rules does for both."""


def _inference(body: Body, known: Sequence[TensorType]) -> Inference:
    values = [*body.parameters, *body.results]
    inference = Inference(values)
    inference.assume(zip(values, known, strict=False))
    return inference


def _deduce(body: Body, known: Types, settle: bool) -> Types:
    answers = _answers.setdefault(body, {})
    if (known, settle) not in answers:
        inference = _inference(body, known)
        if settle:
            inference.settle_dtypes()
        answers[known, settle] = tuple(map(inference.type_of, (*body.parameters, *body.results)))
    return answers[known, settle]


def _firm(slots: Sequence[Slot]) -> Types:
    """The slots' types, without the dtypes of literals, which are weak."""
    return tuple(TensorType(s.shape, s.dtype if s.literal is None else None) for s in slots)


def _with_literals(body: Body, slots: Sequence[Slot], settle: bool) -> Types:
    """A literal keeps its own dtype unless the body forbids that, so a counter stays an integer.

    A float one yields to all that may yet be learnt, until it is time to `settle`.
    """
    known = list(_firm(slots))
    ranks = {i: slot.literal.ndim for i, slot in enumerate(slots) if slot.literal is not None}
    for index in sorted(ranks, key=lambda index: ranks[index] == 0):  # arrays before numbers
        slot = slots[index]
        if settle or not (slot.dtype and slot.dtype.is_float):
            with contextlib.suppress(GraphError):
                _deduce(body, (*known[:index], slot.type, *known[index + 1 :]), settle=False)
                known[index] = slot.type
    return _deduce(body, (*known,), settle)


def relate(*bindings: tuple[Body, Sequence[Slot]]) -> None:
    """Unifies each body's parameters and results with the slots that are bound to them."""
    operands = [slot for body, slots in bindings for slot in slots[: len(body.parameters)]]
    if any(
        slot.may_be_complex and (slot.literal is not None or not slot.dtype) for slot in operands
    ):
        _relate_open_complex(bindings, operands)
        return
    for body, slots in bindings * len(bindings):
        # An integer dtype may stem from a literal, which an operand still unknown could overrule.
        is_final = all(s.dtype for s in operands) or all(s.literal is None for s in operands)
        found, certain = _with_literals(body, slots, False), _deduce(body, _firm(slots), False)
        for slot, (shape, dtype), (_, sure) in zip(slots, found, certain, strict=True):
            slot.unify_shape(shape)
            if slot.literal is None and dtype and (is_final or dtype.is_float or sure):
                slot.unify_dtype(dtype)
    if not all(slot.dtype for slot in operands):
        return
    for body, slots in reversed(bindings):
        for slot, (_, dtype) in zip(slots, _with_literals(body, slots, True), strict=True):
            if slot.dtype is None:
                slot.fallback = dtype  # the graph around the body has its say first
            elif slot.literal is not None and dtype:
                if not dtype.is_float:
                    check_exact(slot.literal, dtype)
                slot.wanted = dtype


def _relate_open_complex(
    bindings: Sequence[tuple[Body, Sequence[Slot]]], operands: Sequence[Slot]
) -> None:
    """A body would take a complex operand of open width for a real one, so its dtypes wait.

    A complex literal then has 128 bits, unless the other floats have 32-bit parts.
    """
    if not all(slot.dtype for slot in operands):
        for body, slots in bindings:
            shapes = tuple(TensorType(slot.shape) for slot in slots)
            for slot, (shape, _) in zip(slots, _deduce(body, shapes, False), strict=True):
                slot.unify_shape(shape)
        return
    widths = {s.dtype.real for _, slots in bindings for s in slots if s.dtype and s.literal is None}
    is_narrow = DType.float32 in widths and DType.float64 not in widths
    dtype, firm = DType.complex64 if is_narrow else DType.complex128, {}
    for slot in operands:
        if slot.may_be_complex and slot.literal is not None:
            slot.wanted, firm[slot] = dtype, Slot(TensorType(slot.shape, dtype))
    relate(*((body, [firm.get(slot, slot) for slot in slots]) for body, slots in bindings))


def typed(body: Body, types: Sequence[TensorType]) -> Body:
    """A copy in which every value is typed, given its parameters' types and maybe its results'."""
    inference = _inference(body, types)
    inference.settle_dtypes()
    require_complete(inference)
    values = inference.typed_outputs()
    count = len(body.parameters)
    return Body((*values[:count],), (*values[count:],))


def lowered(body: Body, types: Sequence[TensorType]) -> Body:
    ready = _lowered_ahead.pop(body, None)
    if ready and [x.type for x in ready.parameters] == [*types]:
        return ready
    return typed(body, types).after(decompose)


def lowered_ahead(body: Body) -> Body:
    """Lowers a typed body for an analysis, and keeps that for the node that will hold the body."""
    ready = _lowered_ahead[body] = body.after(decompose)
    return ready


def backward(
    body: Body, seeded: Sequence[int], wrt: Sequence[int], saved: Sequence[Value] = ()
) -> Body:
    """The gradient of a typed body.

    It takes the cotangents of the results `seeded`, the values of the body that were `saved` and so
    are not recomputed, and the body's own parameters. It gives the gradients of those `wrt`.
    """
    first, count = len(seeded) + len(saved), len(body.results)

    def build(*operands: Value) -> list[Value]:
        seeds, arguments = operands[: len(seeded)], operands[first:]
        results = Body(body.parameters, (*body.results, *saved))(*arguments)
        ys, xs = [results[index] for index in seeded], [arguments[index] for index in wrt]
        found = gradients(ys, xs, seeds, allow_unused=True)
        given = dict(zip(results[count:], operands[len(seeded) : first], strict=True))

        def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
            return [given[node.out]] if node.out in given else node.with_inputs(inputs).outputs

        return transform(found, rebuild) if saved else found

    operands = [*(body.results[index] for index in seeded), *saved, *body.parameters]
    return body_of([value.type for value in operands], build)


def forward(body: Body, wrt: Sequence[int], wanted: Sequence[int]) -> Body:
    """The forward derivative of a typed body.

    It takes the body's parameters and then the tangents of those `wrt`. It gives the body's results
    and then the tangents of those `wanted`.
    """
    count = len(body.parameters)

    def build(*operands: Value) -> list[Value]:
        results = body(*operands[:count])
        ys, xs = [results[index] for index in wanted], [operands[index] for index in wrt]
        return [*results, *tangents(ys, xs, operands[count:])]

    operands = [*body.parameters, *(body.parameters[index] for index in wrt)]
    return body_of([value.type for value in operands], build)


def tangents_only(body: Body, wrt: Sequence[int], wanted: Sequence[int]) -> Body:
    """As `forward`, without the body's own results."""
    both = forward(body, wrt, wanted)
    return Body(both.parameters, both.results[len(body.results) :])


def floats(values: Sequence[Value], among: Iterable[int]) -> list[int]:
    """Those of the positions `among` that hold floats, since only they carry gradients."""
    return [index for index in among if values[index].dtype.is_float]

"""Inference, lowering and differentiation of bodies."""

from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

from symgrad.ir.body import Body, body_of
from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.types import TensorType
from symgrad.passes.decompose import decompose
from symgrad.passes.gradient import gradients
from symgrad.passes.inference import Inference, require_complete

Types = tuple[TensorType, ...]

# Rules run many times over. Without this, nested bodies would be inferred exponentially often.
_answers: WeakKeyDictionary[Body, dict[tuple[Types, bool], Types]] = WeakKeyDictionary()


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


def relate(*bindings: tuple[Body, Sequence[Slot]]) -> None:
    """Lets bodies and the slots for their parameters, and then results, learn from each other.

    A plain number takes the dtype that a body gives it, and keeps its own only if none does.
    """

    def sweep(settle: bool) -> None:
        for body, slots in bindings:
            known = tuple(TensorType(slot.shape, _dtype(slot)) for slot in slots)
            for slot, (shape, dtype) in zip(slots, _deduce(body, known, settle), strict=True):
                slot.learn_shape(shape)
                if slot.literal is None:
                    slot.learn_dtype(dtype)
                else:
                    slot.wanted = dtype

    operands = [slot for body, slots in bindings for slot in slots[: len(body.parameters)]]
    for slot in operands:
        slot.wanted = None
    for _ in bindings:
        sweep(settle=False)
    if all(slot.dtype for slot in operands):
        for slot in operands:
            slot.wanted = slot.wanted or slot.dtype
        sweep(settle=True)


def _dtype(slot: Slot) -> DType | None:
    return slot.dtype if slot.literal is None else slot.wanted


def typed(body: Body, types: Sequence[TensorType]) -> Body:
    """A copy in which every value is typed, given its parameters' types and maybe its results'."""
    inference = _inference(body, types)
    inference.settle_dtypes()
    require_complete(inference)
    values = inference.typed_outputs()
    count = len(body.parameters)
    return Body((*values[:count],), (*values[count:],))


def lowered(body: Body, types: Sequence[TensorType]) -> Body:
    return typed(body, types).after(decompose)


def backward(body: Body, seeded: Sequence[int], wrt: Sequence[int]) -> Body:
    """The gradient of a typed body.

    It takes the gradients of the results `seeded`, and then the body's own parameters, and gives the
    gradients of the parameters `wrt`.
    """

    def build(*operands: Value) -> list[Value]:
        seeds, arguments = operands[: len(seeded)], operands[len(seeded) :]
        results = body(*arguments)
        ys, xs = [results[index] for index in seeded], [arguments[index] for index in wrt]
        return gradients(ys, xs, seeds, allow_unused=True)

    operands = [*(body.results[index] for index in seeded), *body.parameters]
    return body_of([value.type for value in operands], build)


def floats(values: Sequence[Value], among: Iterable[int]) -> list[int]:
    """Gradients pass through a body by its floats alone."""
    return [index for index in among if values[index].dtype.is_float]

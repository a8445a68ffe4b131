"""Rules for gradients whose expansions differ from length to length, and so would need many Ifs."""

from collections.abc import Sequence

from symgrad.ir.ops.deferred import Application
from symgrad.ir.types import Ints, is_static
from symgrad.onnx.writing.builder import OnnxBuilder, OnnxValue, Unwritable
from symgrad.onnx.writing.indexing import positions_in, scattered
from symgrad.onnx.writing.reductions import contracted, labelled
from symgrad.onnx.writing.rules import RULES, translates
from symgrad.onnx.writing.shapes import full_like

_SELECTING = {"getitem", "strided_slice", "slice_like", "split", "roll"}


@translates("vjp")
def _(
    g: OnnxBuilder, *operands: OnnxValue, of: Application, wrt: Ints, seeded: Ints
) -> list[OnnxValue]:
    cotangents, inputs = dict(zip(seeded, operands, strict=False)), operands[len(seeded) :]
    if not all(is_static(x.shape) for x in inputs):
        if of.op.name in _SELECTING and wrt == (0,):
            return [_of_selection(g, of, cotangents, *inputs)]
        if of.op.name == "einsum":
            return [_of_einsum(g, of.attrs["spec"], cotangents[0], inputs, index) for index in wrt]
    raise Unwritable("its expansion is simpler")


def _of_selection(
    g: OnnxBuilder,
    of: Application,
    cotangents: dict[int, OnnxValue],
    data: OnnxValue,
    *others: OnnxValue,
) -> OnnxValue:
    """The gradient of an operator that selects elements: a scatter-add to their positions."""
    found = RULES[of.op.name].function(g, positions_in(g, data), *others, **of.attrs)
    sources = [found] if isinstance(found, OnnxValue) else found
    total = full_like(g, data)
    for index, cotangent in cotangents.items():
        total = scattered(g, total, sources[index], cotangent, reduction="add").shaped(data.shape)
    return total


def _of_einsum(
    g: OnnxBuilder, spec: str, cotangent: OnnxValue, inputs: Sequence[OnnxValue], index: int
) -> OnnxValue:
    """The gradient for operand `index`: the einsum with that operand and the output exchanged."""
    terms, output, lengths = labelled(spec, inputs)
    own, others = terms[index], [*terms[:index], output, *terms[index + 1 :]]
    is_plain = len(set(own)) == len(own) and set(own) <= set("".join(others))
    if not is_plain or any(len(lengths[letter]) > 1 for letter in lengths):
        raise Unwritable("it also takes a diagonal, sums one operand alone, or broadcasts")
    return contracted(g, others, own, [*inputs[:index], cotangent, *inputs[index + 1 :]])

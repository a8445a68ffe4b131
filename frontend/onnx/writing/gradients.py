"""Gradients whose expansions would change with the lengths, and so could not leave them open."""

from collections.abc import Sequence

from symgrad.ir.ops.deferred import Application
from symgrad.ir.types import Ints, is_static
from symgrad.onnx.writing.builder import Builder, Tensor, Unwritable
from symgrad.onnx.writing.indexing import positions_in, scattered
from symgrad.onnx.writing.reductions import contracted, labelled
from symgrad.onnx.writing.rules import RULES, translates
from symgrad.onnx.writing.shapes import full_like

_SELECTING = {"getitem", "strided_slice", "slice_like", "split", "roll"}


@translates("vjp")
def _(g: Builder, *operands: Tensor, of: Application, wrt: Ints, seeded: Ints) -> list[Tensor]:
    seeds, inputs = dict(zip(seeded, operands, strict=False)), operands[len(seeded) :]
    if not all(is_static(x.shape) for x in inputs):
        if of.op.name in _SELECTING and wrt == (0,):
            return [_of_selection(g, of, seeds, *inputs)]
        if of.op.name == "einsum":
            return [_of_einsum(g, of.attrs["spec"], seeds[0], inputs, index) for index in wrt]
    raise Unwritable("its expansion is simpler")


def _of_selection(
    g: Builder, of: Application, seeds: dict[int, Tensor], data: Tensor, *others: Tensor
) -> Tensor:
    """It goes back to where the elements came from."""
    found = RULES[of.op.name].function(g, positions_in(g, data), *others, **of.attrs)
    sources = [found] if isinstance(found, Tensor) else found
    total = full_like(g, data)
    for index, seed in seeds.items():
        total = scattered(g, total, sources[index], seed, reduction="add").shaped(data.shape)
    return total


def _of_einsum(g: Builder, spec: str, seed: Tensor, inputs: Sequence[Tensor], index: int) -> Tensor:
    """The seed and one operand change places."""
    terms, output, lengths = labelled(spec, inputs)
    own, others = terms[index], [*terms[:index], output, *terms[index + 1 :]]
    is_plain = len(set(own)) == len(own) and set(own) <= set("".join(others))
    if not is_plain or any(len(lengths[letter]) > 1 for letter in lengths):
        raise Unwritable("it also takes a diagonal, sums one operand alone, or broadcasts")
    return contracted(g, others, own, [*inputs[:index], seed, *inputs[index + 1 :]])

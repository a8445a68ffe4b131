import pytest

from symgrad import CompilerError, sym
from symgrad.ir.dtypes import DType
from symgrad.ir.types import TensorType
from symgrad.ir.verifier import verify
from symgrad.passes.decompose import decompose
from symgrad.symbol import value_of


def variable(shape=(2, 3), dtype="float32"):
    return sym.Variable("x", shape, dtype)


def test_decomposing_gives_what_a_lowered_graph_must_be():
    value = value_of(sym.softmax(variable() * 2 + variable(dtype="int32")))
    verify([value])
    verify(decompose([value]), lowered=True)
    with pytest.raises(CompilerError):
        verify([value], lowered=True)


def test_types_must_be_complete():
    with pytest.raises(CompilerError, match=r"float32\[n\] is incomplete"):
        verify([value_of(variable(("n",)))])


@pytest.mark.parametrize("wrong", [((3, 2), DType.float32), ((2, 3), DType.float64)])
def test_a_result_must_obey_its_operators_rules(wrong):
    node = value_of(sym.exp(variable(), name="here")).node
    with pytest.raises(CompilerError, match=r"(?s)malformed exp.*'here' at .*test_verifier\.py"):
        verify(node.clone(types=[TensorType(*wrong)]).outputs)


def test_operands_must_obey_their_operators_rules():
    node = value_of(variable() + variable()).node
    with pytest.raises(CompilerError, match="do not broadcast"):
        verify(node.clone([node.inputs[0], value_of(variable((4,)))]).outputs)


def test_a_node_must_have_as_many_inputs_and_outputs_as_its_operator():
    node = value_of(variable() + variable()).node
    with pytest.raises(CompilerError, match="2 roles for 1 inputs"):
        verify(node.clone(node.inputs[:1]).outputs)
    with pytest.raises(CompilerError, match="2 outputs, not 1"):
        verify(node.clone(types=[node.out.type] * 2).outputs)


def test_a_lowered_graph_holds_only_primitives():
    with pytest.raises(CompilerError, match="softmax: it is not a primitive"):
        verify([value_of(sym.softmax(variable()))], lowered=True)


@pytest.mark.parametrize("operand", [2.0, variable(dtype="int32")], ids=["number", "integers"])
def test_a_lowered_graph_converts_only_by_cast(operand):
    with pytest.raises(CompilerError, match="converted implicitly"):
        verify([value_of(variable() + operand)], lowered=True)

"""Wrong calls are reported where they are made, in one form."""

import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.registry import OPERATORS
from symgrad.ir.types import TensorType
from tests.operators.cases import families

ERRORS = [error for module in families().values() for error in module.ERRORS]
PUBLIC = [name for name, op in OPERATORS.items() if op.public]


@pytest.mark.parametrize("error", ERRORS, ids=str)
def test_wrong_call(error):
    types = [TensorType(each.shape, each.dtype or "float32") for each in error.inputs.values()]
    inputs = [sym.Variable(f"x{i}", *each) for i, each in enumerate(types)]
    with pytest.raises(sg.GraphError) as caught:
        error.build(inputs)
    problem, *details = str(caught.value).splitlines()
    assert problem.startswith(f"{error.op.name}: ")
    assert error.message in problem
    assert "cases.py" in details[-1] and "apply(self.op, args, kwargs)" in details[-1]
    if not problem.startswith(f"{error.op.name}: bad "):  # which no operand could put right
        assert all(str(each) in details[0] for each in types)


def test_clash_found_by_inference_names_the_line_that_built_the_node():
    x, y = sym.Variable("x"), sym.Variable("y")
    product = sym.exp(x) @ y
    with pytest.raises(sg.GraphError) as caught:
        sg.graph_util.infer_shape(product, x=(2, 3), y=(4, 5))
    for part in ["matmul: ", "[2, 3]", "[4, 5]", __file__, "product = sym.exp(x) @ y"]:
        assert part in str(caught.value)


@pytest.mark.parametrize("name", PUBLIC)
def test_unknown_keyword(name):
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        getattr(sym, name)(colour="red")


def test_missing_surplus_and_unusable_operands():
    x = sym.Variable("x")
    with pytest.raises(TypeError, match="missing its argument 'rhs'"):
        sym.add(x)
    with pytest.raises(TypeError, match="at most 1 positional"):
        sym.exp(x, x)
    with pytest.raises(TypeError, match="multiple values for argument 'data'"):
        sym.exp(x, data=x)
    with pytest.raises(TypeError, match="not a group of 2"):
        sym.exp(sym.Group([x, x]))

"""What fuzzing has found, shrunk, with its kin."""

import pytest

from symgrad import sym
from tests.fuzz.checks import check
from tests.fuzz.inputs import Inputs
from tests.gpus import GPU


@pytest.mark.parametrize(
    "reader",
    [
        lambda x, nowhere: sym.top_k(x, 0)[0],
        lambda x, nowhere: sym.take(x, nowhere, 0),
        lambda x, nowhere: sym.take(x @ sym.tile(x, (1, 30)), nowhere, 0),
        lambda x, nowhere: sym.take(sym.sort(x), nowhere, 0),
    ],
)
def test_a_value_whose_only_reader_is_empty(reader):
    given = Inputs()
    greatest = sym.max(given.argument("x", (9, 9, 2), "float64"), 2)
    nowhere = given.argument("nowhere", (0,), "int64")
    check(given, [reader(greatest, nowhere)], {}, ["llvm", GPU])


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [("float32", "bfloat16"), ("int32", "int16"), ("int32", "int8"), ("int64", "int32")],
)
def test_a_narrowed_tail_of_one_element_leaves_the_next_row_alone(wide, narrow):
    given = Inputs()
    x = given.argument("x", (9, 81), wide)
    check(given, [sym.cast(x, narrow), sym.cast(sym.cumsum(x, 0), narrow)], {}, ["llvm"])

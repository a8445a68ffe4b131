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

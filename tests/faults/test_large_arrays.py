"""Arrays of more than 2**31 elements. They are nearly all zeros, which take no memory to read."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import Tensor, sym
from symgrad.runtime import capacity

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.skipif(
        min(capacity.total_bytes(), capacity._reported_bytes("meminfo", "MemAvailable")) < 12 << 30,
        reason="needs 12 GB of free memory",
    ),
]

ROWS, COLUMNS = 65539, 32771
SIZE = ROWS * COLUMNS
PLACES = np.array([5, 2**31 - 1, 2**31, 2**31 + COLUMNS + 3, SIZE - 1])
MARKS = np.array([1, 2, 3, 9, 4], np.uint8)
ROW_OF, COLUMN_OF = divmod(PLACES, COLUMNS)


@pytest.fixture(scope="module")
def flat():
    array = np.zeros(SIZE, np.uint8)
    array[PLACES] = MARKS
    return array


@pytest.fixture
def matrix(flat):
    return flat.reshape(ROWS, COLUMNS)


def compiled(function, *arrays):
    inputs = [sym.Variable(f"x{i}", each.shape, each.dtype) for i, each in enumerate(arrays)]
    return sg.compile(function(*inputs), inputs)(*arrays)


def eager(function, *arrays):
    return np.asarray(function(*map(Tensor, arrays)))


def assert_holds_only(array, places, values):
    assert array[places].tolist() == values.tolist()
    assert np.count_nonzero(array) == len(values)


@pytest.mark.parametrize("run", [compiled, eager])
def test_elementwise(flat, run):
    assert_holds_only(run(lambda x: x * x, flat), PLACES, MARKS * MARKS)


def test_reductions_of_everything(flat):
    results = compiled(lambda x: [sym.sum(x), sym.max(x), sym.argmax(x)], flat)
    assert results == [MARKS.sum(), 9, PLACES[3]]


def test_a_count_that_needs_more_than_31_bits(flat):
    assert compiled(lambda x: sym.sum(sym.cast(x < 1, "int64")), flat) == SIZE - len(MARKS)


@pytest.mark.parametrize(("axis", "positions"), [(0, COLUMN_OF), (1, ROW_OF)])
def test_reductions_along_an_axis(matrix, axis, positions):
    expected = np.zeros(matrix.shape[1 - axis], np.uint8)
    np.maximum.at(expected, positions, MARKS)
    np.testing.assert_array_equal(compiled(lambda x: sym.max(x, axis), matrix), expected)


def test_gathers(flat, matrix):
    assert compiled(sym.take, flat, np.tile(PLACES, 20)).tolist() == [*MARKS] * 20
    rows = compiled(lambda x, at: sym.take(x, at, axis=0), matrix, ROW_OF.astype(np.int32))
    np.testing.assert_array_equal(rows, matrix[ROW_OF])
    columns = compiled(lambda x, at: sym.take(x, at, axis=1), matrix, COLUMN_OF.astype(np.int32))
    np.testing.assert_array_equal(columns, matrix[:, COLUMN_OF])


def test_slices_with_offsets_and_strides_beyond_31_bits(flat):
    slices = [np.s_[2**31 - 50 : 2**31 + 50], np.s_[:: 2**31], np.s_[:: 2**27], np.s_[:: -(2**26)]]
    results = compiled(lambda x: [x[each] + 1 for each in slices], flat)
    assert [each.tolist() for each in results] == [(flat[each] + 1).tolist() for each in slices]


def test_reversal(flat):
    assert_holds_only(compiled(lambda x: x[::-1], flat), SIZE - 1 - PLACES, MARKS)


def test_transpose(matrix):
    assert_holds_only(compiled(sym.transpose, matrix), (COLUMN_OF, ROW_OF), MARKS)


def test_a_product_with_a_vector(matrix):
    vector = (np.arange(COLUMNS) % 7 + 1).astype(np.uint8)
    expected = np.zeros(ROWS, np.uint8)
    np.add.at(expected, ROW_OF, MARKS * vector[COLUMN_OF])
    np.testing.assert_array_equal(compiled(sym.matmul, matrix, vector), expected)


def test_a_product_on_the_matrix_kernel():
    x = sym.Variable("x", (ROWS, COLUMNS), "float32")
    w = sym.Variable("w", (COLUMNS, 16), "float32")
    f = sg.compile(x @ w, [x, w])
    assert f.peak_memory() < 1 << 30
    matrix, expected = np.zeros(x.shape, "f"), np.zeros((ROWS, 16), "f")
    matrix[ROW_OF, COLUMN_OF] = MARKS
    weights = np.random.randint(9, size=w.shape).astype("f")
    np.add.at(expected, ROW_OF, MARKS[:, None] * weights[COLUMN_OF])
    np.testing.assert_array_equal(f(matrix, weights), expected)

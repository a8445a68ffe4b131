import numpy as np
from scipy import sparse

from tests.operators.cases import FLOATS, Case, Error, Input, indices


def sparse_matmul(dense, rows, columns, values, shape, is_reflected=False):
    matrix = np.zeros((1, *shape)[-2:], values.dtype)
    np.add.at(matrix, (rows, columns), values)
    matrix = matrix.reshape(shape)
    return dense @ matrix.T if is_reflected else matrix @ dense


def csr_product(dense, ends, columns, values=None):
    values = np.ones(len(columns), dense.dtype) if values is None else values
    rows = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
    return sparse_matmul(dense, rows, columns, values, (len(ends), len(dense)))


def lists(matrix):
    return matrix.indptr[1:], matrix.indices, matrix.data


_ROWS, _COLUMNS = indices((9,), 0, 3), indices((9,), 0, 4, "int32")
_MATRIX = sparse.csr_array(np.array([[0, 2, 0, 0, -1], [0] * 5, [1, 0.5, 0, 3, 0]]))
_WHOLE = Input((9,), whole=True)  # which gets no gradient
_ENDS = np.array([2, 2, 9], np.int32)

CASES = [
    Case(
        "sparse_matmul",
        *(sparse_matmul, (5, 3), _ROWS, _COLUMNS, (9,)),
        shape=(4, 5),
        dtypes=(*FLOATS, "int32"),
    ),
    Case(
        "sparse_matmul",
        *(sparse_matmul, (2, 3, 5), _ROWS, _COLUMNS, (9,)),
        shape=(4, 5),
        is_reflected=True,
    ),
    Case("sparse_matmul", sparse_matmul, (5,), indices((9,), 0, 0), _COLUMNS, (9,), shape=(5,)),
    Case("csr_product", csr_product, Input((5, 37), whole=True), _ENDS, _COLUMNS, _WHOLE),
    Case("csr_product", csr_product, Input((5, 1), whole=True), _ENDS, _COLUMNS),
    Case(
        "csr_matmul",
        lambda dense, *lists: csr_product(dense, *lists[:3]),
        *((5,), *lists(_MATRIX), *lists(_MATRIX.T.tocsr())),
    ),
]
ERRORS = [
    Error("sparse_matmul", "lengths 5 and 3", (3,), _ROWS, _COLUMNS, (9,), shape=(4, 5)),
    Error("sparse_matmul", "not a matrix", (), _ROWS, _COLUMNS, (9,), shape=(4, 5)),
    Error("csr_product", "int32 or int64", (5, 1), _ENDS.astype("i1"), indices((9,), 0, 4, "int8")),
]

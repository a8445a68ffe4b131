"""SciPy's sparse matrices times symbols and tensors, and the segment reductions."""

import gc

import numpy as np
import pytest
from scipy import sparse

import symgrad as sg
from symgrad import sym
from symgrad.sparse import _SNAPSHOTS

RNG = np.random.default_rng(0)
# An entry that repeats, unsorted columns, an empty row and an explicit zero.
AWKWARD = sparse.csr_array(([1.0, 2, 3, 0, -4], [3, 0, 3, 1, 2], [0, 3, 3, 5]), shape=(3, 4))
FORMATS = "csr", "csc", "coo", "bsr", "dia", "lil", "dok"
WRITTEN = {
    "A @ x": (4,),
    "A.T @ x": (3, 5),
    "x @ A": (3,),
    "x @ A.T": (5, 4),
    "A.dot(x)": (4, 1),
}


def on_symbols(function, array, shape=None, target="numpy"):
    x = sym.Variable("x", shape or array.shape, array.dtype)
    y = function(x)
    return sg.compile([y, sg.grad(sym.sum(y * y), x)], [x], target=target)(array)


def on_tensors(function, array):
    x = sg.Tensor(array, need_grad=True)
    y = function(x)
    sym.sum(y * y).backward()
    return y.data, x.grad


def check(text, matrix, shape):
    x = RNG.standard_normal(shape)
    dense, product = sym.constant(matrix.toarray()), text.replace(".dot", " @ ")
    expected = on_symbols(lambda x: eval(product, {"A": dense, "x": x}), x)
    for run in on_symbols, on_tensors:
        found = run(lambda x: eval(text, {"A": matrix, "x": x}), x)
        for got, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-12, strict=True)


@pytest.mark.parametrize("kind", ["array", pytest.param("matrix", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_on_either_side(format, kind):
    matrix = getattr(sparse, f"{format}_{kind}")(AWKWARD.copy())
    for text, shape in WRITTEN.items():
        check(text, matrix, shape)


@pytest.mark.parametrize(
    ("text", "matrix", "shape"),
    [
        ("A @ x", AWKWARD, (2, 4, 3)),
        ("x @ A", AWKWARD, (2, 5, 3)),
        ("A @ x", sparse.csr_array((3, 4)), (4,)),
        ("A @ x", sparse.csr_array(np.eye(4, dtype=bool)), (4,)),
        ("A @ x", sparse.coo_array(np.array([0, 2, 0, 3])), (4, 2)),
        ("x @ A", sparse.coo_array(np.array([0, 2, 0, 3])), (2, 4)),
    ],
)
def test_other_shapes_and_dtypes(text, matrix, shape):
    check(text, matrix, shape)


@pytest.mark.parametrize("x", [np.arange(4.0), np.arange(4) * (1 - 2j)])
def test_complex_entries(x):
    matrix, symbol = AWKWARD * (2 + 1j), sym.Variable("x", x.shape, x.dtype)
    y = matrix @ symbol
    slope = 2 * matrix.conj().T @ (matrix @ x)
    found = sg.compile([y, sg.grad(sym.sum(abs(y) ** 2), symbol)], [symbol], target="numpy")(x)
    np.testing.assert_allclose(found[0], matrix @ x)
    np.testing.assert_allclose(found[1], slope if x.dtype.kind == "c" else slope.real)


def test_a_star_is_a_product_for_the_older_classes_alone():
    x, old = np.arange(4.0), sparse.csr_matrix(AWKWARD)
    np.testing.assert_array_equal((old * sg.Tensor(x)).data, AWKWARD @ x)
    np.testing.assert_array_equal((sg.Tensor(x) * old.T).data, AWKWARD @ x)
    for operand in sg.Tensor(x, need_grad=True), sym.Variable("x", (4,)):
        with pytest.raises(TypeError, match="entries are constants"):
            AWKWARD * operand


def test_a_wrong_length_is_refused():
    for operand in sg.Tensor(np.ones(5)), sym.Variable("x", (5,)):
        with pytest.raises(sg.GraphError, match="lengths 4 and 5"):
            AWKWARD @ operand


def test_a_product_reads_the_matrix_when_it_is_written():
    matrix, x = AWKWARD.copy(), sg.Tensor(np.arange(4.0), need_grad=True)
    symbol = sym.Variable("x", (4,), "float64")
    first, graph = matrix @ x, matrix @ symbol
    for part, at, new in (matrix.data, 0, 7), (matrix.indices, 4, 0), (matrix.indptr, 1, 2):
        part[at] = new
        np.testing.assert_array_equal((matrix @ x).data, matrix @ x.data)
    first.backward()
    np.testing.assert_array_equal(x.grad, AWKWARD.sum(0))
    np.testing.assert_array_equal(sg.compile(graph)(x=x.data), first.data)


def test_products_share_one_copy_that_dies_with_the_matrix():
    matrix, x = AWKWARD.copy(), sym.Variable("x", (4,))
    gc.collect()
    before = len(_SNAPSHOTS)
    names = (matrix.T @ (matrix @ x)).get_internals().list_output_names()
    assert sum(name.startswith("constant") for name in names) == 3
    del matrix
    gc.collect()
    assert len(_SNAPSHOTS) == before


@pytest.mark.exhaustive
def test_a_large_product_has_scipys_bits_and_is_never_dense():
    matrix = sparse.random_array((10**5, 10**5), density=2e-5, format="csr", rng=RNG)
    x = RNG.standard_normal((10**5, 3))
    y, gradient = on_symbols(lambda x: matrix @ x, x, ("n", "k"), "llvm")
    np.testing.assert_array_equal(y, matrix @ x)
    np.testing.assert_array_equal(gradient, matrix.T @ (2 * y))
    np.testing.assert_array_equal(on_tensors(lambda x: matrix @ x, x)[1], gradient)


def test_a_saved_product_loads(tmp_path):
    x = sym.Variable("x", (4,), "float64")
    sg.save(tmp_path / "f", sg.compile(AWKWARD @ x, [x], target="numpy"))
    np.testing.assert_array_equal(sg.load(tmp_path / "f")(np.ones(4)), AWKWARD.sum(1))


def test_empty_segments_ties_and_nan():
    x = sg.Tensor(np.array([1.0, 3, 3, np.nan, 2]), need_grad=True)
    ids = np.array([0, 0, 0, 2, 2])
    greatest = sg.ops.segment_max(x, ids)
    np.testing.assert_array_equal(greatest.data, [3, -np.inf, np.nan])
    np.testing.assert_array_equal(sym.segment_min(x, ids).data, [1, np.inf, np.nan])
    np.testing.assert_array_equal(sym.segment_mean(x, ids, 4).data, [7 / 3, 0, np.nan, 0])
    greatest.backward()
    np.testing.assert_array_equal(x.grad, [0, 0.5, 0.5, 1, 0])


@pytest.mark.parametrize("bad", [-1, 2])
def test_an_id_out_of_range_raises_or_is_dropped(bad):
    x, ids = sg.Tensor(np.array([1.0, 2, 4])), np.array([1, bad, 1])
    with pytest.raises(IndexError):
        sym.segment_sum(x, ids, 2)
    np.testing.assert_array_equal(sym.segment_sum(x, ids, 2, mode="drop").data, [0, 5])


def test_symbolic_ids_need_a_number_of_segments_which_may_be_open():
    x, ids = sym.Variable("x", ("n",), "float64"), sym.Variable("ids", ("n",), "int64")
    with pytest.raises(TypeError, match="needs num_segments"):
        sym.segment_sum(x, ids)
    function = sg.compile(sym.segment_sum(x, ids, x.shape[0]), [x, ids], target="numpy")
    np.testing.assert_array_equal(function([1.0, 2, 4], [2, 0, 2]), [2, 0, 5])

"""What the operator table cannot show of indexing: failures, costs, keys and packed batches."""

import random

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.graph import toposort
from symgrad.passes.decompose import decompose
from symgrad.symbol import values_of

READERS = {
    "take": lambda w, i, name: sym.take(w, i, 0, name=name),
    "embedding": lambda w, i, name: sym.embedding(i, w, ignore_index=9, name=name),
    "take_along_axis": lambda w, i, name: sym.take_along_axis(w, i[:, None], 0, name=name),
    "gather_nd": lambda w, i, name: sym.gather_nd(w, i[None], name=name),
    "one_hot": lambda w, i, name: sym.one_hot(i[:, None], 3, name=name) @ w,
    "scatter_add": lambda w, i, name: sym.scatter_add(w, i, 1, name=name),
    "getitem": lambda w, i, name: sym.getitem(w, (i, 0), name=name),
    "set_item": lambda w, i, name: sym.set_item(w, i, 0, name=name),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_bad_index_names_the_node_and_changes_no_parameter(compile_, read):
    w = sym.Variable("w", init=np.ones((3, 2), "float32"))
    loss = sym.sum(read(w, sym.Variable("i", (2,), "float32"), "lookup"))
    step = compile_(loss, updates={w: w - sg.grad(loss, w)})
    for bad in [3, -4, 0.5, np.nan, 1e30]:
        with pytest.raises(IndexError, match="'lookup'"):
            step(i=np.array([0, bad], "float32"))
    assert (step.params["w"] == 1).all()
    step(i=np.array([0, -3], "float32"))
    assert not (step.params["w"] == 1).all()


def test_a_bad_constant_index_fails_when_the_function_runs(compile_):
    f = compile_(sym.Variable("x", (3,), "float32")[[0, 3]])
    with pytest.raises(IndexError, match="length 3"):
        f(x=np.zeros(3))


@pytest.mark.parametrize("entries", [0, 1])
def test_more_marks_than_entries(compile_, entries):
    f = compile_(sym.bool_scatter(sym.Variable("src", (entries,)), sym.Variable("mask", (3,))))
    with pytest.raises(IndexError):
        f(src=np.zeros(entries), mask=np.arange(3) <= entries)


def test_float_indices_get_no_gradient(compile_):
    i = sym.Variable("i", (2,), "float32")
    slope = sg.grad(sym.sum(sym.take(np.float32([3, 5, 7]), i)), i)
    assert compile_(slope)(i=np.float32([2, 0])).tolist() == [0, 0]


def test_the_gradient_of_an_embedding_holds_nothing_larger_than_the_table():
    table = sym.Variable("table", (5000, 8), "float32")
    rows = sym.embedding(sym.Variable("i", (30, 100), "int64"), table, ignore_index=0)
    nodes = toposort(decompose(values_of(sg.grad(sym.sum(rows * rows), table))))
    assert max(node.out.size for node in nodes) == 5000 * 8


def test_an_embedding_makes_its_table(compile_):
    f = compile_(sym.embedding(sym.Variable("i"), num_embeddings=50, dim=40, name="words"))
    rows, table = f(i=np.array([7, -1])), f.params["words_weight"]
    np.testing.assert_array_equal(rows, table[[7, -1]])
    assert table.shape == (50, 40) and 0.8 < table.std() < 1.2


def random_key(chance):
    entries = [0, -1, None, None, slice(None), slice(None, None, -2), slice(1, None)]
    entries += [[1, 0, 1], [[0], [-1]], np.array([1]), [True, False, True], np.eye(3, dtype=bool)]
    key = chance.choices(entries, k=chance.randint(1, 4))
    if chance.random() < 0.5:
        key.insert(chance.randint(0, len(key)), ...)
    return tuple(key)


def test_random_keys_read_write_and_fail_as_in_numpy():
    array = np.arange(3.0**4).reshape(3, 3, 3, 3)
    x, chance = sym.Variable("x", array.shape, "float64"), random.Random(0)
    for key in (random_key(chance) for _ in range(300)):
        try:
            read = array[key]
        except IndexError:
            with pytest.raises(sg.GraphError):
                x[key]
            continue
        written, value = array.copy(), -np.arange(1.0, read.size + 1).reshape(read.shape)
        written[key] = value
        results = sg.compile([x[key], sym.set_item(x, key, value)], target="numpy")(x=array)
        for got, expected in zip(results, [read, written], strict=True):
            np.testing.assert_array_equal(got, expected, str(key), strict=True)


def test_a_mask_must_be_known_to_be_one_and_must_fit(compile_):
    x, marks = sym.Variable("x", (3,), "float32"), np.array([True, False, True])
    assert compile_(x[sym.constant(marks)])(x=np.arange(3)).tolist() == [0, 2]
    with pytest.raises(sg.InputError, match="mask in a key must be a constant"):
        compile_(x[sym.Variable("m")])(x=np.arange(3), m=marks)
    with pytest.raises(sg.GraphError, match="mask has length 2 where the data has 3"):
        x[marks[:2]]


def test_resizing_keeps_an_infinite_pixel_from_its_neighbours(compile_):
    f = compile_(sym.resize(sym.Variable("x"), (1, 4)))
    assert f(x=np.array([[[[1, np.inf]]]])).ravel().tolist() == [1, np.inf, np.inf, np.inf]


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing_and_unpacking(compile_, batch_first):
    arrays = {"a": [1.0], "b": [2.0, 3.0, 4.0], "c": [5.0, 6.0]}
    sequences = [sym.Variable(name, len(each), "float64") for name, each in arrays.items()]
    packed = sym.pack_sequence(sequences, enforce_sorted=False)
    assert [each.tolist() for each in packed[1:]] == [[3, 2, 1], [1, 2, 0], [2, 0, 1]]
    padded, lengths = sym.pad_packed_sequence(packed, batch_first, -1, total_length=4)
    assert lengths.tolist() == [1, 3, 2]
    again = sym.pack_padded_sequence(padded, [1.0, 3.0, 2.0], batch_first, enforce_sorted=False)
    outputs = [packed.data, again.data, padded, sym.pad_sequence(sequences, batch_first, -1)]
    first, second, *batches = compile_(outputs)(**arrays)
    assert first.tolist() == second.tolist() == [2, 5, 1, 3, 6, 4]
    expected = np.array([[1, -1, -1, -1], [2, 3, 4, -1], [5, 6, -1, -1]])
    for got, steps in zip(batches, [4, 3], strict=True):
        np.testing.assert_array_equal(got if batch_first else got.T, expected[:, :steps])


def test_lengths_must_be_whole_numbers():
    x = sym.Variable("x", (3, 2), "float32")
    with pytest.raises(sg.GraphError, match="bad lengths"):
        sym.pack_padded_sequence(x, [2.5, 1])
    with pytest.raises(sg.GraphError, match="must not increase"):
        sym.pack_sequence([x[:1], x])
    with pytest.raises(sg.GraphError, match=r"but are \[3, None\]"):
        sym.pack_sequence([x, sym.Variable("y")])
    with pytest.raises(TypeError, match="expected a PackedSequence"):
        sym.pad_packed_sequence(x)


WINDOWS = {
    "rows": lambda i: np.s_[i : i + 2],
    "behind": lambda i: np.s_[..., i - 1 : i + 1],
    "block": lambda i: np.s_[2 * i : 2 * (i + 1), 1, i : 3 + i],
    "stepped": lambda i: np.s_[:, i : i + 5 : 2],
    "with_an_index": lambda i: np.s_[[4, 0, 4], i : i + 2, None, i],
    "from_the_end": lambda i: np.s_[-i - 3 : -i - 1],
    "empty": lambda i: np.s_[i:i],
}


@pytest.mark.parametrize("key", WINDOWS.values(), ids=WINDOWS)
def test_a_slice_may_start_at_a_symbol(key):
    array = np.arange(8.0 * 7 * 6).reshape(8, 7, 6)
    x, i = sym.Variable("x", dtype="float64"), sym.Variable("i", (), "int64")
    f = sg.compile([x[key(i)], sym.set_item(x, key(i), -x[key(i)])], [x, i])
    for start in 1, 2:
        written = array.copy()
        written[key(start)] = -array[key(start)]
        for got, expected in zip(f(array, start), [array[key(start)], written], strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("start", [4, 5, -1, -2, -6])
def test_a_slice_that_numpy_would_shorten_is_an_error(start):
    x, i = sym.Variable("x", (5,), "float64"), sym.Variable("i", (), "int64")
    with pytest.raises(IndexError):
        sg.compile(x[i : i + 2], [x, i])(np.zeros(5), start)


def test_a_slice_needs_a_known_length():
    x, i, j = sym.Variable("x"), sym.Variable("i"), sym.Variable("j", (3,), "int64")
    assert sym.zeros(9)[j[0] : j[0] + 2].shape == (2,)
    for key in np.s_[i:], np.s_[:i], np.s_[i:j], np.s_[i : 2 * i], np.s_[1:i]:
        with pytest.raises(TypeError, match="a length that is known now"):
            x[key]

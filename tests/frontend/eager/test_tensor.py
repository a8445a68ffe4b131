import copy
import operator
import pickle
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import Tensor, sym

A = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], np.float32)
B = np.array([[0.5, 1.5, 2.0], [1.0, 3.0, 0.25]], np.float32)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint64", "bool"])
def test_b47_a_tensor_copies_its_array_and_keeps_the_dtype(dtype):
    array = A.astype(dtype)
    t = Tensor(array)
    array[...] = 0
    assert (t.shape, t.size, t.ndim, t.dtype) == ((2, 3), 6, 2, dtype)
    assert not t.need_grad and not t.persistent
    assert_array_equal(t.data, A.astype(dtype), strict=True)


def test_b47_zeros_and_flags():
    t = Tensor.zeros((2, 3), need_grad=True)
    assert_array_equal(t.data, np.zeros((2, 3), np.float32), strict=True)
    assert t.need_grad
    assert t.apply(need_grad=False, persistent=True) is t
    assert t.persistent and not t.need_grad
    with pytest.raises(TypeError, match="no flag 'shape'"):
        t.apply(shape=(6,))


def test_bad_tensors_are_refused():
    for make in (
        lambda: Tensor("text"),
        lambda: Tensor([[1], [2, 3]]),
        lambda: Tensor(np.datetime64("2020")),
        lambda: Tensor(sym.Variable("x")),
        lambda: Tensor.zeros((2, None)),
        lambda: Tensor.zeros(-1),
        lambda: Tensor.zeros(2, "datetime64"),
    ):
        with pytest.raises(sg.InputError):
            make()
    with pytest.raises(MemoryError):
        Tensor.zeros((2**30, 2**14))
    with pytest.raises(TypeError, match="bad input 'rhs'"):
        Tensor(A) + "one"
    with pytest.raises(TypeError, match="stack them"):
        sym.sum([Tensor(A), Tensor(A)])
    with pytest.raises(TypeError, match="set_item"):
        Tensor(A)[0] = 1


def test_b47_sources_give_tensors_only_inside_a_block():
    assert isinstance(sym.full((2,), 3.0), sg.Symbol)
    with sg.auto_forward():
        assert_array_equal(sym.full((2,), 3.0), [3, 3])
        assert_array_equal(sym.constant(A), A)
        assert_array_equal(sym.add(A, 1), A + 1)
        assert isinstance(sym.relu(sym.Variable("x")), sg.Symbol)
    with sg.auto_forward(False):
        assert isinstance(sym.randn(shape=(2,)), Tensor)


def test_b47_dot_writes_into_out(mode):
    a, out = Tensor(A, need_grad=True), Tensor.zeros((2, 2))
    view = out.data
    assert sym.dot(a, Tensor(B.T), out=out) is out
    out.forward()
    assert_allclose(view, A @ B.T)
    out.backward()
    assert_allclose(a.grad, np.ones((2, 2)) @ B)
    with pytest.raises(sg.InputError, match=r"out is float32\[3\]"):
        sym.dot(a, Tensor(B.T), out=Tensor.zeros(3))
    with pytest.raises(sg.GraphError, match="depends on"):
        sym.dot(out, out, out=out)
    with pytest.raises(TypeError, match="tensors alone"):
        sym.dot(sym.Variable("a"), B.T, out=out)


def test_b48_data_and_gradient_are_writable_views():
    x = Tensor(A, need_grad=True)
    data, grad = x.data, x.grad
    x.data[...] = 2
    x.data += 1
    assert_array_equal(x * 1, np.full((2, 3), 3))
    for value in (7, [1, 2, 3], np.arange(6).reshape(2, 3)):
        x.data = x.grad = value
        assert_array_equal(data, np.broadcast_to(value, (2, 3)).astype("f"), strict=True)
        assert_array_equal(grad, data, strict=True)
    x.zero_grad()
    assert not x.grad.any()


def test_an_assignment_that_does_not_fit_changes_nothing():
    x, counts = Tensor(A), Tensor([1, 2])
    with pytest.raises(sg.InputError, match=r"'data' has shape \(2,\)"):
        x.data = [1, 2]
    with pytest.raises(sg.InputError, match="not whole"):
        counts.data = 0.5
    assert_array_equal(x, A)
    assert_array_equal(counts, [1, 2])


def test_b49_blocks_nest_and_both_modes_agree():
    x = Tensor(A)
    with sg.auto_forward(False):
        waiting = sym.tanh(x)
        with sg.auto_forward():
            at_once = sym.tanh(x)
        with pytest.raises(ZeroDivisionError), sg.auto_forward():
            raise ZeroDivisionError
        also_waiting = sym.tanh(x)
    assert waiting.shape == (2, 3)
    assert "not yet computed" in repr(also_waiting)
    with pytest.raises(sg.GraphError, match=r"call forward\(\)"):
        np.asarray(waiting)
    waiting.forward()
    assert_array_equal(waiting, at_once)
    assert_array_equal(also_waiting * 1, sym.tanh(x))


def test_a_block_can_be_entered_again_and_can_decorate():
    x, block = Tensor(A, need_grad=True), sg.no_grad()
    with block:
        with block:
            pass
        assert not (x * 1).need_grad
    assert (x * 1).need_grad and not block(lambda: x * 1)().need_grad


def test_a_block_holds_for_its_own_thread_alone():
    results = []
    with sg.auto_forward(False):
        thread = threading.Thread(target=lambda: results.append(np.array(Tensor(A) * 1)))
        thread.start()
        thread.join()
    assert_array_equal(results, [A])


def test_b50_a_graph_runs_again_on_new_data(mode):
    x = Tensor(A)
    y = sym.tanh(x * 2) + x
    for data in A, B, A:
        x.data = data
        y.forward(clear_buffer=True)
        assert_allclose(y, np.tanh(data * 2) + data, 1e-6)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow"])
def test_b52_b53_arithmetic(name):
    plain, in_place = getattr(operator, name), getattr(operator, f"i{name}")
    a, b = Tensor(A), Tensor(B)
    for got, expected in [
        (plain(a, b), plain(A, B)),
        (plain(a, 1.5), plain(A, 1.5)),
        (plain(1.5, a), plain(1.5, A)),
        (plain(np.float32(2), a), plain(2, A)),
        (in_place(a, 2), plain(A, 2)),
    ]:
        assert isinstance(got, Tensor) and got is not a and got.dtype == "float32"
        assert_allclose(got, expected, 1e-6)
    assert_array_equal(a, A)


def test_b52_signs_and_comparisons():
    a = Tensor(A)
    assert_array_equal(-a, -A)
    assert_array_equal(+a, A)
    assert_array_equal(a == 2, A == 2)
    assert_array_equal(Tensor(B) != a, A != B)
    assert a != "text" and len({a, Tensor(A)}) == 2


def test_numbers_are_typed_afresh_though_the_call_is_cached():
    small = Tensor(np.array([1, 200], np.uint8))
    assert_array_equal(small + 3, np.array([4, 203], np.uint8), strict=True)
    for number in 256, -1:
        with pytest.raises(sg.GraphError, match="does not fit uint8"):
            small + number
    assert_array_equal(small < 2, [True, False])
    assert_array_equal(small < 300, [True, True])
    assert_array_equal(sym.set_item(small, 0, 7), [7, 200])
    with pytest.raises(sg.GraphError, match="does not fit uint8"):
        sym.set_item(small, 0, 300)
    sym.clip_by_norm(Tensor(A), 1.0)
    with pytest.raises(ValueError, match="must be positive"):
        sym.clip_by_norm(Tensor(A), -1.0)


def test_numbers_keep_their_bits():
    assert_array_equal(Tensor(np.ones(1)) * 0.1, [0.1])
    assert np.signbit(Tensor(A) * -0.0).all() and not np.signbit(Tensor(A) * 0.0).any()
    assert np.isinf(Tensor(A) * 1e300).all()


def test_floats_of_two_widths_are_cast_and_gradients_are_cast_back():
    a, b = Tensor(A, need_grad=True), Tensor(B.astype(float), need_grad=True)
    y = a * b
    y.backward()
    assert (y.dtype, a.grad.dtype, b.grad.dtype) == ("float64", np.float32, np.float64)
    assert_array_equal(a.grad, B)


def test_b56_reading_numbers():
    x = Tensor(A, need_grad=True)
    y = sym.sum(x * x)
    before = sg.graph_stats()
    assert (float(y), int(y), f"{y:.1f}") == (91, 91, "91.0")
    assert sg.graph_stats() == before
    y.backward()
    assert_array_equal(x.grad, 2 * A)
    assert bool(y > 0) and "abc"[Tensor(1)] == "b"
    with pytest.raises(sg.InputError, match="no one truth"):
        bool(x)
    for read, tensor in (float, x), (int, x), (float, Tensor.zeros(0)):
        with pytest.raises(TypeError, match="not one number: reduce it first"):
            read(tensor)
    with sg.no_grad():
        assert float(sym.mean(x)) == 3.5


def test_b57_b58_nodes(mode):
    x = Tensor(A)
    h = sym.tanh(x)
    y = sym.sum(h + h * x, axis=1)
    assert x.parent is None and x.device == "cpu"
    assert h.parent.name == "tanh" and y.parent.attrs["axis"] == (1,)
    assert h.parent.inputs[0] is x and h.parent.outputs[0] is h
    visited = []
    y.visit(visited.append)
    assert [node.name for node in visited] == ["tanh", "multiply", "add", "sum"]


def test_indexing():
    x = Tensor(A, need_grad=True)
    assert_array_equal(x[1, ::-1], A[1, ::-1])
    assert_array_equal(x[Tensor(1)], A[1])
    assert_array_equal(x[Tensor([1, 1]), [0, 2]], A[[1, 1], [0, 2]])
    assert_array_equal(list(x), A)
    for limit in 4, 9, 1:
        x.zero_grad()
        picked = x[x > limit]
        picked.backward()
        assert_array_equal(picked, A[limit < A])
        assert_array_equal(x.grad, limit < A)
    assert_array_equal(sym.set_item(x, x > 4, 0), np.where(A > 4, 0, A))


def test_a_moving_index_or_batch_compiles_once(steps_built):
    array = np.arange(36, dtype=np.float32).reshape(12, 3)
    x = Tensor(array, need_grad=True)
    for i in range(-3, 3):
        for key in i, (..., None, i), slice(i + 3, i + 5), slice(i + 7, i + 3, -2):
            x.zero_grad()
            x[key].backward()
            marks = np.zeros_like(array)
            marks[key] = 1
            assert_array_equal(x[key], array[key], strict=True)
            assert_array_equal(x.grad, marks)
        assert i == -3 or not steps_built
        steps_built.clear()
    assert_array_equal(list(Tensor(array)), array)
    with pytest.raises(IndexError, match="out of range for length 12"):
        x[12]


def test_a_failure_names_the_line_of_its_own_call():
    x = Tensor(A)
    sym.take(x, Tensor([0]))
    with pytest.raises(IndexError, match=r"sym.take\(x, Tensor\(\[9\]\)\)"):
        sym.take(x, Tensor([9]))
    with pytest.raises(sg.GraphError, match=r"(?s)float32\[2, 3\].*x @ x"):
        x @ x


def test_left_out_inputs():
    x = Tensor(A)
    assert_allclose(sym.dense(x, Tensor(B)), A @ B.T)
    assert_allclose(sym.rms_norm(x), sym.rms_norm(x, np.ones(3)))
    with pytest.raises(TypeError, match="missing its argument 'weight'"):
        sym.dense(x, units=2)
    with pytest.raises(TypeError, match="changes its input 'moving_mean'"):
        sym.batch_norm(x, moving_mean=np.zeros(3), training=True)


def test_bool_scatter_overwrites_dst_and_shares_its_data(mode):
    src, dst = Tensor([1.0, 2.0], need_grad=True), Tensor([7.0, 8.0, 9.0], need_grad=True)
    y = sym.bool_scatter(src, Tensor([True, False, True]), dst)
    y.forward()
    y.backward([1, 2, 3])
    assert_array_equal(dst, [1, 8, 2])
    assert np.shares_memory(y.data, dst.data)
    assert_array_equal(src.grad, [1, 3])
    assert_array_equal(dst.grad, [0, 2, 0])


def test_negative_sampling_takes_a_sampler():
    x, label, w = Tensor(A), Tensor([0, 1]), Tensor(np.concatenate([A, B]) / 9)
    drawn = np.array([[3, 1, 2], [3, 0, 3]])
    asked = []
    loss = sym.negative_sampling_loss(
        x, label, w, sampler=lambda shape: asked.append(shape) or drawn, sample_size=2
    )
    assert asked == [(2, 3)]
    assert float(loss) == float(sym.negative_sampling_loss(x, label, w, drawn[:, 1:]))
    with pytest.raises(sg.InputError, match="the sampler gave shape"):
        sym.negative_sampling_loss(x, label, w, sampler=lambda shape: drawn, sample_size=1)


def test_packed_sequences_take_lengths_from_tensors():
    x = Tensor(A.T, need_grad=True)
    packed = sym.pack_padded_sequence(x, Tensor([3, 1]))
    padded, lengths = sym.pad_packed_sequence(packed)
    padded.backward()
    assert_array_equal(packed.data, [1, 4, 2, 3])
    assert_array_equal(x.grad, [[1, 1], [1, 0], [1, 0]])
    assert lengths.tolist() == [3, 1]


def test_b84_numpy_takes_tensors():
    x = Tensor(A, need_grad=True)
    assert_array_equal(np.exp(Tensor(A)), np.exp(A), strict=True)
    with sg.no_grad():
        assert_array_equal(np.exp(x), np.exp(A), strict=True)
    assert (np.sum(x), np.mean(x), np.reshape(x, -1).shape) == (21, 3.5, (6,))
    assert np.shares_memory(np.asarray(x), x.data) and not np.shares_memory(np.array(x), x.data)
    assert_array_equal(sg.compile(sym.Variable("x") * 2)(x=x), 2 * A)


def test_dlpack_shares_memory_both_ways():
    array = A.copy()
    t = Tensor.from_dlpack(array)
    array += 1
    assert_array_equal(t * 1, A + 1)
    assert np.shares_memory(np.from_dlpack(t), array)
    assert_array_equal(Tensor.from_dlpack(A.T) * 1, A.T)
    with pytest.raises(TypeError, match="__dlpack__"):
        Tensor.from_dlpack([1.0])


def test_torch_exchanges_tensors():
    torch = pytest.importorskip("torch")
    theirs = torch.arange(3.0)
    ours = Tensor.from_dlpack(theirs)
    torch.from_dlpack(ours).add_(1)
    assert theirs.tolist() == ours.data.tolist() == Tensor(theirs).data.tolist() == [1, 2, 3]


def test_b86_arrays_on_either_side():
    t, row = Tensor(A, need_grad=True), B[0].astype(float)
    (row * t + t / row + row / t).backward()
    assert_allclose(t.grad, row + 1 / row - row / A**2, 1e-6)
    for function in operator.imul, operator.itruediv:
        array = B.copy()
        for result in function(t, array), function(array, t):
            assert isinstance(result, Tensor) and result.need_grad
        assert_array_equal(t, A)


def test_an_array_is_copied_so_that_the_gradient_is_of_what_ran():
    t, array = Tensor(A, need_grad=True), B.copy()
    y = t * array
    array[...] = 0
    y.backward()
    assert_array_equal(t.grad, B)


def test_copies_are_leaves():
    y = Tensor(A, need_grad=True) * 2
    for each in copy.deepcopy(y), pickle.loads(pickle.dumps(y)):
        assert each.parent is None and each.need_grad and not np.shares_memory(each.data, y.data)
        assert_array_equal(each, 2 * A)
    assert repr(Tensor([1, 2])) == "Tensor([1, 2], int64)"


def test_b92_graph_stats_counts_live_nodes_and_keeps_none():
    before = sg.graph_stats()
    x = Tensor(A)
    h = sym.tanh(x)
    y = sym.tanh(h) + x
    stats = sg.graph_stats()
    assert stats.nodes == before.nodes + 3
    assert stats.operators["tanh"] == before.operators.get("tanh", 0) + 2
    for length in 1, 2, 3:
        assert stats.path_lengths[length] == before.path_lengths.get(length, 0) + 1
    alive = weakref.ref(h)
    del h, y
    assert alive() is None  # no cycle holds it
    assert sg.graph_stats() == before


def test_a_long_chain_needs_no_recursion():
    y = x = Tensor(np.float32(0), need_grad=True)
    for _ in range(5000):
        y = y + 1
    y.forward()
    y.backward()
    assert y.need_grad and (float(y), x.grad) == (5000, 1)

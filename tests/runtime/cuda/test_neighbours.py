"""Arrays pass to and from other libraries. It needs a real GPU, and SYMGRAD_TEST_TARGETS=cuda."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgrad as sg
from symgrad import sym
from tests.gpus import GPU

pytestmark = [
    pytest.mark.skipif(GPU != "cuda", reason="it needs a GPU"),
    pytest.mark.filterwarnings("ignore"),  # other libraries' own
]

MATRIX = np.arange(12 * 1024, dtype=np.float32).reshape(12, 1024)


@pytest.fixture
def double():
    x = sym.Variable("x")
    return sg.compile(x + x, [x], target="cuda")


def test_pytorch(double):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    tensor = torch.from_numpy(MATRIX).cuda()
    for view in (tensor, tensor.T, tensor[::2, 1:], tensor.flatten()[1:9]):
        result = double(view)
        shared = torch.as_tensor(result, device="cuda")
        assert shared.data_ptr() == result.address
        assert torch.equal(shared, 2 * view)
    pinned = torch.from_numpy(MATRIX).pin_memory()
    array = sg.cuda.array(pinned.numpy())
    pinned.zero_()
    assert_array_equal(array, MATRIX)


def test_pytorch_by_dlpack_on_a_stream_of_its_own(double):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.zeros(1 << 24, device="cuda")
        double(theirs)
        for _ in range(200):  # work that is still queued when we are called
            theirs += 1
        ours = sg.cuda.from_dlpack(theirs)
        result = double(ours)
        shared = torch.from_dlpack(result)
        assert (ours.address, shared.data_ptr()) == (theirs.data_ptr(), result.address)
        assert bool((shared == 400).all())
    tensor = sg.Tensor.from_dlpack(theirs)
    assert tensor.device == "cuda:0" and torch.from_dlpack(tensor).data_ptr() == ours.address


def test_jax_by_dlpack(double):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    theirs = jax.numpy.asarray(MATRIX)
    ours = sg.cuda.from_dlpack(theirs)
    assert ours.address == theirs.unsafe_buffer_pointer()
    assert_array_equal(jax.numpy.from_dlpack(double(ours)), 2 * MATRIX)


def test_cupy_on_a_stream_of_its_own(double):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(1 << 24, np.float32)
        double(array)
        for _ in range(200):  # work that is still queued when we are called
            array += 1
        result = double(array)
        array.fill(-1)
        assert bool((cupy.asarray(result) == 400).all())

"""DLPack on GPUs. The other library is played by code that follows dlpack.h, byte by byte."""

import ctypes
import gc
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgrad as sg
import symgrad.numpy as snp
from symgrad import Tensor, sym
from symgrad.ir.dtypes import DType
from tests.runtime.cuda.fake_pycuda import Foreign
from tests.runtime.cuda.test_calls import FIVE
from tests.runtime.cuda.test_nvidia import machine  # noqa: F401

# ruff: noqa: F811

_api, _object, _pointer = ctypes.pythonapi, ctypes.py_object, ctypes.c_void_p
_new = ctypes.PYFUNCTYPE(_object, _pointer, ctypes.c_char_p, _pointer)(("PyCapsule_New", _api))
_open = ctypes.PYFUNCTYPE(_pointer, _object, ctypes.c_char_p)(("PyCapsule_GetPointer", _api))
_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, _object)(("PyCapsule_GetName", _api))

TENSOR, HEADER = struct.Struct("PiiiBBHPPQ"), struct.Struct("IIPPQ")
VERSIONED, UNVERSIONED = b"dltensor_versioned", b"dltensor"
GRID = np.arange(24, dtype=np.float32).reshape(4, 6).copy()


class Producer:
    """A GPU array that has only DLPack. It notes each request, and each call of its deleter."""

    def __init__(self, gpu, view, flags=0, major=1, code=2):
        self.gpu, self.address, self.flags, self.major = (
            gpu,
            Foreign(gpu, view).address,
            flags,
            major,
        )
        self.shape, self.dtype, self.streams, self.deleted = view.shape, view.dtype, [], []
        self._deleter = ctypes.CFUNCTYPE(None, _pointer)(self.deleted.append)
        self._axes = np.array([view.shape, np.array(view.strides) // view.itemsize], np.int64)
        places = [row.ctypes.data for row in self._axes]
        kind = code, 8 * view.itemsize, 1
        self._tensor = TENSOR.pack(self.address - 8, 2, gpu.number, view.ndim, *kind, *places, 8)

    def __dlpack_device__(self):
        return 2, self.gpu.number

    def __dlpack__(self, stream, **options):
        if self.major == 0 and options:
            raise TypeError("max_version is not known here")
        self.streams.append(stream)
        deleter = ctypes.cast(self._deleter, _pointer).value
        if self.major:
            whole = HEADER.pack(self.major, 0, 0, deleter, self.flags) + self._tensor
        else:
            whole = self._tensor + struct.pack("PP", 0, deleter)
        self.managed = ctypes.create_string_buffer(whole)
        self.capsule = _new(self.managed, VERSIONED if self.major else UNVERSIONED, None)
        return self.capsule


def contents(capsule):
    """The flags, and the fields of the `DLTensor` up to its shape."""
    address, flags = _open(capsule, _name(capsule)), None
    if _name(capsule) == VERSIONED:
        flags, address = HEADER.unpack(ctypes.string_at(address, 32))[-1], address + 32
    data, kind, number, rank, *dtype, shape, _, offset = TENSOR.unpack(
        ctypes.string_at(address, 48)
    )
    lengths = np.frombuffer(ctypes.string_at(shape, 8 * rank), np.int64)
    return flags, data + offset, (kind, number), (*dtype,), (*lengths,)


def double(target="cuda"):
    x = sym.Variable("x")
    return sg.compile(x + x, [x], target=target)


@pytest.mark.parametrize("version", [None, (1, 2)])
@pytest.mark.parametrize(
    ("dtype", "code"),
    [("float32", 2), ("bfloat16", 4), ("bool", 6), ("complex64", 5), ("uint8", 1)],
)
def test_a_capsule_describes_the_devices_memory(machine, version, dtype, code):
    array = sg.cuda.array(GRID.astype(DType[dtype].numpy), "cuda:1")
    machine.counts()
    found = contents(array.__dlpack__(max_version=version))
    assert found == (version and 0, array.address, (2, 1), (code, DType[dtype].bits, 1), (4, 6))
    assert array.__dlpack_device__() == (2, 1) and not machine.log


@pytest.mark.parametrize(("stream", "is_ordered"), [(None, 0), (1, 0), (-1, 0), (2, 1), (77, 1)])
def test_the_consumers_stream_waits_and_the_host_does_not(machine, stream, is_ordered):
    array = sg.cuda.array(FIVE)
    machine.counts()
    array.__dlpack__(stream=stream)
    waits = [call for call in machine.log if call != "event"]
    assert waits == [f"stream {stream} follows {machine.gpus[0].handle}"] * is_ordered


@pytest.mark.parametrize(("stream", "waits"), [(None, 0), (77, 1), (-1, 1)])
def test_memory_is_reused_only_when_its_consumer_is_done(machine, stream, waits):
    array = sg.cuda.array(FIVE)
    address, capsule = array.address, array.__dlpack__(stream=stream)
    del array
    other = sg.cuda.array(FIVE)
    assert other.address != address
    del capsule
    machine.counts()
    assert sg.cuda.array(FIVE).address == address
    assert machine.counts()["wait"] == waits


def test_copies_are_made_when_asked_for_and_say_so(machine):
    array = sg.cuda.array(FIVE)
    flags, address, device, *_ = contents(array.__dlpack__(max_version=(1, 0), copy=True))
    assert (flags, device) == (2, (2, 0)) and address != array.address
    assert_array_equal(np.from_dlpack(array, device="cpu"), FIVE, strict=True)
    for options in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 1)}):
        with pytest.raises(BufferError, match="cuda:0"):
            array.__dlpack__(**options)
    with pytest.raises(ValueError, match="not 0"):
        array.__dlpack__(stream=0)


@pytest.mark.parametrize("major", [0, 1])
def test_an_import_is_shared_and_deleted_once_after_its_last_reader(machine, major):
    f, theirs = double(), Producer(machine.gpus[0], GRID, major=major)
    ours = sg.cuda.from_dlpack(theirs, copy=False)
    assert (ours.address, theirs.streams) == (theirs.address, [machine.gpus[0].handle])
    assert _name(theirs.capsule).startswith(b"used_dltensor")
    result = f(ours)
    del ours
    gc.collect()
    sg.cuda.array(FIVE)
    assert not theirs.deleted and not {"wait", "copy"} & set(machine.log)
    assert_array_equal(result, 2 * GRID)
    assert theirs.deleted == [ctypes.addressof(theirs.managed)]


@pytest.mark.parametrize("view", [GRID.T, GRID[::-1, 1::2], GRID.ravel()[1:5]], ids=np.shape)
def test_a_strided_or_unaligned_import_is_copied_on_the_device(machine, view):
    theirs = Producer(machine.gpus[1], view)
    ours = sg.cuda.from_dlpack(theirs)
    assert ours.device.name == "cuda:1" and not {"upload", "download", "wait"} & set(machine.log)
    assert not theirs.deleted
    assert_array_equal(ours.numpy(), view, strict=True)
    with pytest.raises(BufferError, match="strided or unaligned"):
        sg.cuda.from_dlpack(theirs, copy=False)
    sg.cuda.synchronize("cuda:1")


@pytest.mark.parametrize("options", [{"flags": 1}, {"major": 0}], ids=str)
def test_memory_that_may_be_read_only_is_never_written(machine, options):
    theirs = Producer(machine.gpus[0], GRID, **options)
    ours = sg.cuda.from_dlpack(theirs)
    with pytest.raises(sg.InputError, match="read-only"):
        ours.copy_from(GRID)
    assert contents(ours.__dlpack__(max_version=(1, 0)))[:2] == (1, theirs.address)
    assert contents(ours.__dlpack__())[1] != theirs.address
    other = Producer(machine.gpus[0], GRID, **options)
    assert sg.cuda.from_dlpack(Tensor.from_dlpack(other)).address != other.address
    del ours
    gc.collect()
    sg.cuda.synchronize()


def test_what_cannot_be_imported_says_why(machine):
    for options, complaint in [({"code": 10}, "code 10"), ({"major": 2}, "DLPack 2")]:
        theirs = Producer(machine.gpus[0], GRID, **options)
        with pytest.raises(sg.InputError, match=f"'x' .*{complaint}"):
            double()(theirs)
        assert _name(theirs.capsule) == VERSIONED  # so its own destructor frees it
    with pytest.raises(BufferError, match=r"not on a GPU: use sg\.cuda\.array"):
        sg.cuda.from_dlpack(GRID)


@pytest.mark.parametrize("make", [double, lambda: sg.jit(lambda x: x + x, target="cuda")])
def test_an_argument_may_have_only_dlpack(machine, make):
    theirs = Producer(machine.gpus[0], GRID)
    result = make()(theirs)
    assert not {"upload", "download", "copy"} & set(machine.log)
    assert_array_equal(result, 2 * GRID)
    gc.collect()
    assert len(theirs.deleted) == len(theirs.streams)


def test_a_tensor_stays_on_the_gpu_both_ways(machine):
    theirs = Producer(machine.gpus[1], GRID)
    x = Tensor.from_dlpack(theirs, need_grad=True)
    y = (x * x).reshape(24)
    _, address, *rest = contents(x.__dlpack__())
    assert (x.device, address, y.__dlpack_device__()) == ("cuda:1", theirs.address, (2, 1))
    assert rest[0] == (2, 1) and contents(y.__dlpack__())[-1] == (24,)
    assert "download" not in machine.log
    y.sum().backward()
    assert_array_equal(x.grad, 2 * GRID)
    del x, y
    gc.collect()
    sg.cuda.synchronize("cuda:1")
    assert len(theirs.deleted) == 1


def test_without_a_usable_gpu_a_tensor_asks_for_a_copy_on_the_host():
    class Elsewhere:
        def __dlpack_device__(self):
            return 2, 99

        def __dlpack__(self, dl_device, **options):
            assert dl_device == (1, 0)
            return FIVE.copy().__dlpack__(**options)

    tensor = Tensor.from_dlpack(Elsewhere())
    assert tensor.device == "cpu" and tensor.data.tolist() == FIVE.tolist()


def test_writes_on_either_side_are_seen_on_the_other():
    """The simulator's memory is the host's, so NumPy can play the other library."""
    ours = snp.asarray(FIVE).to("cuda-sim")
    theirs = np.from_dlpack(ours)
    for value in (7, 8):
        held = ours.data
        theirs[0] = value
        assert float(ours.sum()) == value + 10 and ours.data[0] == np.asarray(ours)[0] == value
    del held
    ours.data[1] = -1
    ours[2] = -2
    assert theirs.tolist() == [8, -1, -2, 3, 4]
    held = ours.data
    held[3] = -3
    assert float(ours.sum()) == theirs.sum() == 6
    theirs[4] = 0
    del theirs, held
    assert ours.data.tolist() == [8, -1, -2, -3, 0]


@pytest.mark.parametrize("target", ["llvm", "cuda-sim:0", "cuda-sim:1"])
def test_every_target_reads_what_another_library_wrote_to_a_parameter(target):
    w = Tensor(FIVE, need_grad=True).to("cuda-sim")
    f, theirs = sg.jit(lambda: w + 0, target=target), np.from_dlpack(w)
    for value in range(3):
        theirs[:] = value
        assert_array_equal(f().data, theirs)


def test_our_own_arrays_and_tensors_share_on_the_simulator():
    array = sg.cuda.array(FIVE, "cuda-sim")
    tensors = Tensor.from_dlpack(array), snp.from_dlpack(array, copy=False)
    copied = snp.from_dlpack(array, copy=True)
    array.copy_from(2 * FIVE)
    for tensor in (*tensors, Tensor.from_dlpack(tensors[0])):
        assert sg.cuda.from_dlpack(tensor).address == array.address
        assert tensor.device == "cuda-sim:0" and tensor.data.tolist() == [0, 2, 4, 6, 8]
    assert_array_equal(copied.data, FIVE)

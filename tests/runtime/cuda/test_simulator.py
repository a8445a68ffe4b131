import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.values import Pointer
from symgrad.ir.dtypes import DType
from symgrad.runtime.cuda.device import Device
from symgrad.runtime.cuda.driver import (
    NO_FAULT,
    SHARED_BYTES,
    Extent,
    Kernel,
    KernelCall,
    tabulated,
)
from symgrad.runtime.cuda.simulator import Simulator, SimulatorError, linking

THREADS = 64


class Draft:
    """A kernel that reads `%source` and writes `%target`, with `THREADS` words of shared memory."""

    def __init__(self, dtype=DType.int32, shared_bytes=4 * THREADS):
        self.module = Module()
        self.code = code = self.module.function("probe")
        self.status = code.pointer_parameter("status", DType.uint64)
        self.ticket = code.parameter("ticket", DType.uint64)
        self.source = code.pointer_parameter("source", dtype)
        self.target = code.pointer_parameter("target", dtype)
        self.size = code.parameter("size", DType.int64)
        self.shared_bytes = shared_bytes
        cast = code.assign("addrspacecast ptr addrspace(3) @shared to ptr")
        self.shared = Pointer(code, dtype, cast)
        self.thread, self.block, self.blocks = (
            code.call_value(DType.int32, 0, f"llvm.nvvm.read.ptx.sreg.{name}.x")
            for name in ("tid", "ctaid", "nctaid")
        )
        self.index = self.block * THREADS + self.thread

    def word(self, value):
        return self.code.constant(value, DType.int32)

    def barrier(self):
        self.code.call("llvm.nvvm.barrier.cta.sync.aligned.all", self.word(0))

    def shuffle(self, mode, value, operand, control=31):
        operands = self.word(-1), value, self.word(operand), self.word(control)
        return self.code.call_value(DType.int32, 0, f"llvm.nvvm.shfl.sync.{mode}.i32", *operands)

    @contextmanager
    def only(self, thread):
        with self.code.when(self.index.eq(thread)):
            yield

    def kernel(self):
        shared = (
            f"@shared = internal addrspace(3) global [{self.shared_bytes} x i8] undef, align 16"
        )
        text = str(self.module).replace("define void", "define ptx_kernel void")
        return Kernel("probe", f"{shared}\n{text}", THREADS)


@pytest.fixture(params=[False, True], ids=["ascending", "descending"])
def device(request):
    return Device("cuda-sim:0", Simulator(descending=request.param))


def launch(device, kernel, blocks, extents, addresses, size=0):
    """Returns the status."""
    status = device.array(np.array(NO_FAULT, np.uint64))
    with device.driver.current():
        device.driver.load([kernel])
        setup, table = tabulated(kernel, blocks, extents, [size])
        device.driver.launch(KernelCall(setup, status.address, 1000, addresses, table))
    return int(status.numpy())


def run(device, draft, blocks=2, source=None, size=0):
    source = np.arange(blocks * THREADS, dtype=np.int32) if source is None else source
    arrays = device.array(source), device.array(np.zeros_like(source))
    extents = [Extent(source.nbytes, False), Extent(source.nbytes, True)]
    launch(device, draft.kernel(), blocks, extents, [each.address for each in arrays], size)
    return arrays[1].numpy()


def complaint(device, draft, **options):
    with pytest.raises(SimulatorError, match="kernel probe") as caught:
        run(device, draft, **options)
    return str(caught.value)


def test_threads_know_their_place_and_their_arguments(device):
    k = Draft()
    value = (k.source + k.index).load() + k.blocks * 1000 + k.size.to(DType.int32)
    (k.target + k.index).store(value)
    np.testing.assert_array_equal(run(device, k, 3, size=-7), np.arange(3 * THREADS) + 2993)


def rotations(skipped=None):
    """Passes values to the next thread three times, through shared memory."""
    k = Draft()
    value = k.code.variable((k.source + k.index).load())
    with k.code.loop(0, 3):
        (k.shared + (k.thread + 1) % THREADS).store(value.get())
        if skipped != "after writing":
            k.barrier()
        value.set((k.shared + k.thread).load())
        if skipped != "after reading":
            k.barrier()
    (k.target + k.index).store(value.get())
    return k


def test_barriers_order_shared_memory(device):
    expected = np.roll(np.arange(2 * THREADS).reshape(2, -1), 3, axis=1)
    np.testing.assert_array_equal(run(device, rotations()), expected.ravel())


def test_a_removed_barrier_is_caught(device):
    assert "not before a barrier" in complaint(device, rotations(skipped="after writing"))
    message = complaint(device, rotations(skipped="after reading"))
    assert "a race on byte" in message and "of shared memory" in message
    assert "store i32" in message and "load i32" in message


def test_a_race_is_caught_even_where_this_order_gives_the_right_answer(device):
    k = Draft()
    (k.shared + k.thread).store(k.thread)
    k.barrier()
    with k.only(3):
        (k.shared + 5).store(k.word(5))
    with k.only(40):
        k.target.store((k.shared + 5).load())
    message = complaint(device, k)
    assert "a race on byte 20 of shared memory" in message
    assert "block 0, thread 3, line" in message and "block 0, thread 40, line" in message


@pytest.mark.parametrize("writer", [0, 17, 31])
def test_a_shuffle_does_not_order_memory(device, writer):
    k = Draft()
    with k.code.when(k.index < 32):
        value = k.shuffle("bfly", k.target.load(), 1)
        with k.only(writer):
            k.target.store(value)
    assert "a race on byte 0 of %target" in complaint(device, k)


@pytest.mark.parametrize("other", ["load", "store"])
def test_a_barrier_does_not_order_blocks(device, other):
    k = Draft()
    with k.only(THREADS + 2):
        (k.target + 9).store(k.thread)
    k.barrier()
    with k.only(3 * THREADS + 2):
        (k.target + 9).load() if other == "load" else (k.target + 9).store(k.thread)
    message = complaint(device, k, blocks=5)
    assert "a race on byte 36 of %target" in message
    assert "block 1, thread 2, line" in message and "block 3, thread 2, line" in message


def test_a_barrier_orders_global_memory_in_a_block(device):
    k = Draft()
    (k.target + k.index).store(k.index)
    k.barrier()
    value = (k.target + (k.index ^ 33)).load()
    k.barrier()
    (k.target + k.index).store(value)
    np.testing.assert_array_equal(run(device, k), np.arange(2 * THREADS) ^ 33)


def test_neighbouring_bytes_do_not_race_but_overlapping_accesses_do(device):
    k = Draft(DType.int8)
    (k.target + k.index).store((k.source + k.index).load())
    source = np.arange(2 * THREADS, dtype=np.int8)
    np.testing.assert_array_equal(run(device, k, source=source), source)
    with k.only(4):
        (k.target + 4).load(2)
    assert "a race on byte 5 of %target" in complaint(device, k, source=source)


@pytest.mark.parametrize("shift", [0, 4])
def test_races_are_seen_through_two_names_for_one_buffer(device, shift):
    k = Draft()
    (k.target + k.index).store((k.source + k.index).load() + 1)
    array = device.array(np.zeros(THREADS + 1, np.int32))
    extents = [Extent(4 * THREADS, False), Extent(4 * THREADS, True)]
    arguments = device, k.kernel(), 1, extents, [array.address, array.address + shift]
    if shift:
        with pytest.raises(SimulatorError, match="a race"):
            launch(*arguments)
    else:
        launch(*arguments)
        assert array.numpy().tolist() == [1] * THREADS + [0]


def test_shared_memory_does_not_outlive_its_block(device):
    k = Draft()
    with k.code.when(k.block.ne(1)):
        (k.shared + k.thread).store(k.thread)
    (k.target + k.index).store((k.shared + k.thread).load())
    message = complaint(device, k, blocks=3)
    assert "which the block has not written" in message and "block 1, thread" in message


@pytest.mark.parametrize("leavers", [1, 32])
def test_a_barrier_that_some_threads_miss_is_caught(device, leavers):
    k = Draft()
    with k.code.when(k.thread >= leavers):
        k.barrier()
    message = complaint(device, k)
    assert "diverge" in message and "has returned" in message and "barrier.cta" in message


def test_warps_at_different_barriers_are_caught(device):
    k = Draft()
    for half in (k.thread < 32, k.thread >= 32):
        with k.code.when(half):
            k.barrier()
    assert complaint(device, k).count("barrier.cta") == 2


def test_a_shuffle_that_some_lanes_miss_is_caught(device):
    k = Draft()
    with k.code.when(k.thread.ne(37)):
        k.shuffle("down", k.thread, 1)
    message = complaint(device, k)
    assert "thread 37 has returned" in message and "shfl.sync.down" in message


LANE = np.arange(32)


@pytest.mark.parametrize(
    ("mode", "operand", "control", "sources"),
    [
        ("bfly", 5, 31, LANE ^ 5),
        ("idx", 7, 31, LANE * 0 + 7),
        ("up", 3, 0, np.where(LANE < 3, LANE, LANE - 3)),
        ("down", 3, 31, np.where(LANE > 28, LANE, LANE + 3)),
        ("idx", 10, 24 << 8 | 31, LANE // 8 * 8 + 2),
        ("up", 3, 24 << 8, np.where(LANE % 8 < 3, LANE, LANE - 3)),
        ("down", 3, 24 << 8 | 31, np.where(LANE % 8 > 4, LANE, LANE + 3)),
    ],
)
def test_shuffles_pick_their_lanes(device, mode, operand, control, sources):
    k = Draft()
    once = k.shuffle(mode, k.index, operand, control)
    (k.target + k.index).store(k.shuffle(mode, once, operand, control))
    expected = np.arange(2 * THREADS).reshape(-1, 32)[:, sources][:, sources]
    np.testing.assert_array_equal(run(device, k), expected.ravel())


def fragments(matrix, dtype):
    """The words that each lane holds of a matrix's 8-row tiles, taken down and then across."""
    words = np.ascontiguousarray(matrix.astype(dtype.numpy)).view(np.int32)
    rows, columns = words.shape
    tiles = [(row, column) for column in range(0, columns, 4) for row in range(0, rows, 8)]
    return [words[row + LANE // 4, column + LANE % 4] for row, column in tiles]


@pytest.mark.parametrize(
    ("form", "dtype", "depth"),
    [
        ("m16n8k8.row.col.tf32", DType.float32, 8),
        ("m16n8k8.row.col.f32.f32", DType.float16, 8),
        ("m16n8k16.row.col.f32.f32", DType.float16, 16),
        ("m16n8k16.row.col.bf16", DType.bfloat16, 16),
    ],
)
def test_tensor_cores_multiply_fragments(device, form, dtype, depth):
    left, right = (np.random.randint(-99, 99, (rows, depth)) / 8 for rows in (16, 8))
    words = np.stack([*fragments(left, dtype), *fragments(right, dtype)])
    k, kind = Draft(), "<2 x half>" if dtype is DType.float16 else "i32"
    arguments = []
    for word in range(len(words)):
        value = (k.source + (k.thread % 32 + 32 * word)).load()
        arguments.append(f"{kind} " + k.code.assign(f"bitcast {value.typed} to {kind}"))
    arguments += [f"float {addend}.0" for addend in range(4)]
    four = "{float, float, float, float}"
    sums = k.code.assign(f"call {four} @llvm.nvvm.mma.{form}({', '.join(arguments)})")
    for element in range(4):
        total = k.code.emit(DType.float32, 0, f"extractvalue {four} {sums}, {element}")
        (k.target.to(DType.float32) + (k.thread + THREADS * element)).store(total)
    results = run(device, k, 1, np.resize(words, 4 * THREADS)).view(np.float32).reshape(4, 2, 32)
    for element, of_warps in enumerate(results):
        expected = (left @ right.T)[LANE // 4 + element // 2 * 8, LANE % 4 * 2 + element % 2]
        np.testing.assert_array_equal(of_warps, [expected + element] * 2)


def test_rounding_to_tf32_takes_ties_away_from_zero(device):
    k = Draft(DType.float32)
    value = (k.source + k.index).load()
    rounded = k.code.call_value(DType.int32, 0, "llvm.nvvm.f2tf32.rna", value)
    (k.target + k.index).store(rounded.bitcast(DType.float32))
    source = np.resize(np.float32([1 + 2**-12, -1 - 2**-11, np.inf, np.nan]), THREADS)
    np.testing.assert_array_equal(run(device, k, 1, source)[:4], [1, -1 - 2**-10, np.inf, np.nan])


@pytest.mark.parametrize(
    ("name", "offset", "words"),
    [
        ("target", 2 * THREADS, "4 bytes at byte 512 of %target, which has 512"),
        ("target", -1, "4 bytes at byte -4 of %target"),
        ("target", 1 << 58, f"at byte {1 << 60} of %target"),
        ("shared", THREADS, "4 bytes at byte 256 of shared memory, which has 256"),
        ("source", 3, "a write to byte 12 of %source, which the launch may only read"),
    ],
)
def test_a_stray_write_is_caught(device, name, offset, words):
    k = Draft()
    with k.only(THREADS + 6):
        (getattr(k, name) + offset).store(k.thread)
    message = complaint(device, k)
    assert words in message and "block 1, thread 6, line" in message and "store i32" in message
    assert run(device, rotations())[3] == 0


def test_an_overrun_into_the_next_buffer_is_caught_before_it_happens(device):
    k = Draft()
    chosen = k.source.where(k.thread.eq(9), k.target)
    with k.code.when(k.thread.eq(9) | k.thread.eq(10)):
        (chosen + 1).store(k.word(1))
    array = device.array(np.zeros(3, np.int32))
    extents, addresses = [Extent(4, True), Extent(8, True)], [array.address, array.address + 4]
    with pytest.raises(SimulatorError, match=r"at byte 4 of %source.*\n.*thread 9"):
        launch(device, k.kernel(), 1, extents, addresses)
    assert array.numpy()[1] == 0


def test_a_vector_must_fit_whole(device):
    k = Draft()
    (k.source + (2 * THREADS - 3)).load(4)
    assert "16 bytes at byte 500 of %source" in complaint(device, k)


@pytest.mark.parametrize("offset", [0, 1 << 40])
def test_a_pointer_of_unknown_origin_must_lie_in_some_buffer(device, offset):
    k = Draft()
    slot = k.code.allocate("ptr")
    k.code.line(f"store {(k.target + k.index + offset).typed}, ptr {slot}")
    Pointer(k.code, DType.int32, k.code.assign(f"load ptr, ptr {slot}")).store(k.index)
    if offset:
        assert "in none of its buffers" in complaint(device, k)
    else:
        np.testing.assert_array_equal(run(device, k), np.arange(2 * THREADS))


def test_a_misaligned_vector_is_caught(device):
    k = Draft()
    k.code.assign(f"load <4 x i32>, {(k.source + 4).typed}, align 16")
    run(device, k)
    k.code.assign(f"load <4 x i32>, {(k.source + 2).typed}, align 16")
    assert "byte 8 of %source is no multiple of 16" in complaint(device, k)


@pytest.mark.parametrize("lanes", [0, 4])
@pytest.mark.parametrize(("dividend", "divisor"), [(1, 0), (-(2**31), -1)])
def test_a_division_that_would_trap_is_reported(device, lanes, dividend, divisor):
    k = Draft()
    quotient = k.code.constant(dividend, DType.int32, lanes) // k.size.to(DType.int32)
    with k.only(0):
        k.target.store(quotient)
    assert run(device, k, size=1)[0] == dividend
    assert "integer division" in complaint(device, k, size=divisor)


def test_the_least_fault_wins_the_status(device):
    k = Draft()
    k.status.load()
    with k.code.when(k.index > 70):
        fault = k.ticket + k.index.to(DType.uint64)
        k.code.assign(f'atomicrmw umin ptr %status, {fault.typed} syncscope("device") monotonic')
    assert launch(device, k.kernel(), 2, [Extent(0, False)] * 2, [0, 0]) == 1071


def test_atomic_updates_race_only_with_plain_accesses(device):
    k = Draft()
    k.code.assign("atomicrmw add ptr %target, i32 1 monotonic, align 4")
    assert run(device, k)[0] == 2 * THREADS
    k.target.load()
    assert "a race" in complaint(device, k)


def test_what_cannot_be_checked_is_refused(device):
    k = Draft()
    k.source.load(mask=k.code.first_lanes(2, 4))
    assert "cannot be simulated" in complaint(device, k)
    k = Draft()
    k.code.call("llvm.nvvm.membar.gl")
    assert "llvm.nvvm.membar.gl" in complaint(device, k)
    k = Draft()
    k.code.line("%wrong = add i32 %ticket, 1")
    assert "not valid LLVM IR" in complaint(device, k)


def test_launches_that_a_gpu_refuses_are_refused(device):
    assert "bytes of shared memory" in complaint(device, Draft(shared_bytes=SHARED_BYTES + 16))
    kernel, extents = Draft().kernel(), [Extent(0, False)] * 2
    with device.driver.current(), pytest.raises(SimulatorError, match="not been loaded"):
        setup, table = tabulated(kernel, 1, extents, [0])
        device.driver.launch(KernelCall(setup, 0, 0, [0, 0], table))
    with pytest.raises(SimulatorError, match="a grid of 0 blocks"):
        launch(device, kernel, 0, extents, [0, 0])
    with pytest.raises(SimulatorError, match="blocks of 1056 threads"):
        launch(device, replace(kernel, threads=1056), 1, extents, [0, 0])
    with pytest.raises(SimulatorError, match="takes 2 buffers and 1 sizes"):
        launch(device, kernel, 1, extents[:1], [0])


def test_buffers_must_lie_in_live_allocations(device):
    array, kernel = device.empty((4,), DType.int32), Draft().kernel()
    address = array.address
    with pytest.raises(SimulatorError, match="%target of kernel probe, 17 bytes"):
        launch(device, kernel, 1, [Extent(16, False), Extent(17, True)], [address] * 2)
    with device.driver.current():
        with pytest.raises(SimulatorError, match="overlap"):
            device.driver.copy(address, address + 4, 8)
        del array
        with pytest.raises(SimulatorError, match="not inside an allocation"):
            device.driver.fill(address, 0, 1)


@pytest.mark.parametrize("dtype", [x for x in DType if x.is_float and not x.is_complex])
def test_fresh_memory_is_aligned_junk(device, dtype):
    array = device.empty((5,), dtype)
    assert array.address % 256 == 0 and np.isnan(array.numpy()).all()


def test_memory_runs_out_and_comes_back():
    device = Device("cuda-sim:0", Simulator(capacity=1000))
    held = device.empty((600,), DType.uint8)
    with pytest.raises(MemoryError, match="400 left"):
        device.empty((600,), DType.uint8)
    del held
    assert device.empty((1000,), DType.uint8).nbytes == 1000


def test_each_thread_must_make_the_device_current():
    simulator, outcomes = Simulator(), []

    def use():
        with pytest.raises(SimulatorError, match="current"):
            simulator.allocate(1)
        outcomes.append("refused")

    with simulator.current():
        thread = threading.Thread(target=use)
        thread.start()
        thread.join()
    use()
    assert outcomes == ["refused"] * 2


def test_compiled_kernels_come_back_from_the_disk(device, monkeypatch):
    expected = run(device, rotations())
    linking.linked.cache_clear()
    monkeypatch.delattr(linking, "_compile")
    np.testing.assert_array_equal(run(device, rotations()), expected)

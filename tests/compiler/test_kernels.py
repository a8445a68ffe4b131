"""Kernels on their own: sizes at run time, sharing, and code for other processors."""

import ctypes
import re

import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym
from symgrad.compiler.cpu import outlining
from symgrad.compiler.cpu.kernels import kernel_code
from symgrad.compiler.cpu.nests import emit_nest
from symgrad.compiler.kernel import loops
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.arithmetic import add
from symgrad.runtime import native, workers
from tests import machines
from tests.plans import compilation_of, stage_text


@pytest.mark.parametrize("machine", machines.RUNNABLE, ids=lambda each: each.cpu)
def test_one_kernel_serves_any_extents_and_strides(machine):
    source, sums = (Buffer((), DType.float32) for _ in range(2))
    row = Index.of(loops.START) + Index.of("i")
    at = row * Index.of("pitch") + Index.of("j") * Index.of("step")
    element = loops.Load(DType.float32, loops.Element(source, at))
    axes = loops.Axis("i", Index.of(loops.COUNT), 4), loops.Axis("j", Index.of("width"), 64, True)
    total = loops.Reduce(loops.Element(sums, row), element, add, 0, False)
    stages = (loops.Nest(axes, (element,), (), (total,)),)
    sizes = ("rows", "width", "pitch", "step")
    kernel = loops.Kernel(Index.of("rows"), loops.Schedule(4), stages, sizes=sizes)
    ((symbol, module),) = kernel_code(kernel, machine).modules.items()
    library = native.Library([native.object_code(str(module), machine)], [symbol])
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(library.address(symbol))

    whole = np.arange(9 * 200, dtype="float32").reshape(9, 200) % 7
    for view in (whole, whole[:5, :37], whole[::2, ::3], whole.T, whole[:, :0]):
        out = np.full(len(view), np.nan, "float32")
        words = [0, 0, view.ctypes.data, out.ctypes.data, *view.shape, *np.divide(view.strides, 4)]
        arguments = (ctypes.c_int64 * len(words))(*map(int, words))
        for task in range(kernel.schedule.tasks(len(view))):
            run(arguments, task, None)
        np.testing.assert_array_equal(out, view.sum(1))


def test_specialisations_share_the_kernels_that_are_the_same(monkeypatch):
    compiled = []
    submit = workers.submit
    monkeypatch.setattr(workers, "submit", lambda *job: compiled.append(job[1]) or submit(*job))
    x, w = sym.Variable("x", dtype="float32"), sym.Variable("w", (700, 701), "float32")
    f = sg.compile([x * 0.40625, sym.erf(w * 0.40625)])
    counts = []
    for batch in (3, 5):
        f(x=np.ones(batch), w=np.ones((700, 701)))
        counts.append(sum("@kernel_" in ir and "@symgrad_run" not in ir for ir in compiled))
    assert counts == [2, 3]


def test_nests_that_differ_only_in_their_buffers_are_emitted_once(monkeypatch):
    def emitted(shifts):
        nests = []
        monkeypatch.setattr(
            outlining, "emit_nest", lambda *job: nests.append(job) or emit_nest(*job)
        )
        xs = [sym.Variable(f"x{at}", (64, 48), "float32") for at in range(len(shifts))]
        ys = [1 / (sym.softmax(x) * shift) for x, shift in zip(xs, shifts, strict=True)]
        found = sg.compile(ys, xs)(*np.ones((len(xs), 64, 48), "float32"))
        assert [y[0, 0] for y in found] == [np.copysign(np.inf, shift) for shift in shifts]
        return len(nests)

    assert emitted([0.0] * 3) == emitted([0.0]) == emitted([0.0, -0.0]) - 1


@pytest.mark.parametrize(
    ("machine", "multiply_add"),
    [(machines.AVX512, r"vfmadd\w+ps.*(%zmm\d+)"), (machines.NEON, r"fmla\s+(v\d+)\.4s")],
    ids=["AVX512", "NEON"],
)
def test_a_training_step_assembles_with_tiles_that_fill_the_registers(machine, multiply_add):
    x, t = sym.Variable("x", (50, 70), "float32"), sym.Variable("t", (50,), "int64")
    loss = sym.softmax_cross_entropy(sym.dense(sym.tanh(sym.dense(x, units=90)), units=11), t)
    f = sg.compile(loss, updates=optim.Adam().updates(loss), target="numpy")
    units = compilation_of(f._definition.declared_step(), machine).code
    assert all(native.object_code(unit.source, machine).startswith(b"\x7fELF") for unit in units)
    (products,) = (unit for unit in units if unit.is_library)
    sums = set(re.findall(multiply_add, native.assembly(products.source, machine)))
    assert len(sums) >= 24  # of 32 registers


@pytest.mark.parametrize(
    ("machine", "register"),
    [(machines.AVX2, "%ymm"), (machines.AVX512, "%zmm"), (machines.NEON, ".4s")],
    ids=["AVX2", "AVX512", "NEON"],
)
def test_code_is_vector_code_without_fast_math(machine, register):
    y = sym.softmax(sym.gelu(sym.Variable("x", (40, 100), "float32")))
    step = sg.compile(y, target="numpy")._definition.declared_step()
    assert register in stage_text(step, "asm", machine)
    ir = stage_text(step, "llvm", machine)
    assert not any(f" {flag} " in ir for flag in ("fast", "contract", "nnan", "reassoc", "nsz"))

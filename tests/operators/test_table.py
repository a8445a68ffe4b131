"""Every case of the table against its reference, on every target."""

import pytest

from symgrad.compiler.cpu import routines as cpu_routines
from symgrad.compiler.cuda import routines as cuda_routines
from symgrad.compiler.llvm.elementwise import LOWERINGS
from symgrad.ir import primitives
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.collectives import all_reduce_bucket
from symgrad.ir.registry import all_operators
from symgrad.runtime import native
from tests import machines
from tests.gpus import GPU
from tests.operators.cases import COMPILED_TARGETS, families
from tests.operators.trials import check

pytestmark = pytest.mark.usefixtures("assembled")

FAMILIES = {name: module.CASES for name, module in families().items()}
CASES = [case for cases in FAMILIES.values() for case in cases]

_ONE_OF_EACH_KIND = ("float32", "float64", "int32", "uint8", "bool", "complex64")
_CASES_PER_COMPILE = 16


def batches(choose):
    """The (case, dtype) pairs that `choose(cases)` gives for each family, a compile at a time."""
    for family, cases in FAMILIES.items():
        pairs = choose(cases)
        for start in range(0, len(pairs), _CASES_PER_COMPILE):
            yield pytest.param(pairs[start : start + _CASES_PER_COMPILE], id=f"{family}-{start}")


def first_cases(cases, dtypes, primitive):
    """Each primitive's, or each composition's, first case in each of `dtypes` that it takes."""
    chosen = {}
    for case in cases:
        if isinstance(case.op, primitives.Primitive) == primitive:
            for dtype in [each for each in dtypes if each in case.dtypes]:
                chosen.setdefault((case.op, dtype), (case, dtype))
    return list(chosen.values())


def one_case_per_composition(cases):
    """In float32, if the operator takes floats."""
    chosen = {}
    for case, dtype in first_cases(cases, _ONE_OF_EACH_KIND, primitive=False):
        if dtype == "float32" or case.op not in chosen:
            chosen[case.op] = case, dtype
    return list(chosen.values())


def first_cases_quick(cases):
    """All of them, but only each operator's first is in `make test`."""
    seen = set()
    for case in cases:
        marks = pytest.mark.exhaustive if case.op in seen else ()
        seen.add(case.op)
        yield pytest.param(case, id=str(case), marks=marks)


def test_every_operator_is_in_the_table():
    in_every_case = {"variable", "vjp", "jvp"}
    # These exist only under symbolic lengths, where test_named_lengths.py and its kin reach them.
    symbolic = {"data_length", "dim_array", "dim_value"}
    missing = {op.name for op in all_operators()} - {case.op.name for case in CASES}
    assert missing == in_every_case | symbolic


def test_every_primitive_has_a_lowering():
    """The other kinds have one lowering each, which `test_compiled_primitives` runs."""
    elementwise = {op for op in all_operators() if isinstance(op, primitives.Elementwise)}
    assert elementwise == set(LOWERINGS)
    routines = {op for op in all_operators() if isinstance(op, primitives.Routine)}
    assert routines == set(cpu_routines.ROUTINES)
    # On a GPU, an all-reduce is a step of the plan and not a kernel.
    fused = {op for op in routines if isinstance(op, primitives.FusedRoutine)}  # it expands those
    assert routines - fused - {all_reduce_bucket} == set(cuda_routines.ROUTINES)


def interpreted_cases():
    """`make test` has an operator's first case in every dtype, and a third of the others in one."""
    seen = set()
    for at, case in enumerate(CASES):
        dtypes = sorted(case.dtypes, key=lambda dtype: dtype not in ("float64", "complex128"))
        quick = int(at % 3 == 0) if case.op in seen else len(dtypes)
        seen.add(case.op)
        if quick:
            yield pytest.param(case, dtypes[:quick], id=str(case))
        if rest := dtypes[quick:]:
            yield pytest.param(case, rest, id=f"{case}-rest", marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(("case", "dtypes"), list(interpreted_cases()))
def test_interpreted(case, dtypes):
    check([(case, dtype) for dtype in dtypes], "numpy", order=2)


@pytest.mark.parametrize("case", list(first_cases_quick(CASES)))
@pytest.mark.sampled(2)
def test_both_modes_built_before_any_type_is_known(case):
    """Where static inputs decide the shapes, they are declared."""
    dtype = next((x for x in ("float64", "complex128") if x in case.dtypes), case.dtypes[0])
    check([(case, dtype)], "numpy", order=2, declared=bool(case.static), forward=True)


@pytest.mark.parametrize("target", COMPILED_TARGETS)
@pytest.mark.parametrize(
    "pairs", list(batches(lambda cases: first_cases(cases, _ONE_OF_EACH_KIND, primitive=True)))
)
def test_compiled_primitives(pairs, target):
    check(pairs, target)


@pytest.mark.parametrize("target", ["llvm", pytest.param(GPU, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("pairs", list(batches(one_case_per_composition)))
def test_compiled_compositions(pairs, target):
    check(pairs, target, order=1)


_EVERYTHING = list(
    batches(lambda cases: [(c, d.name) for d in DType for c in cases if d.name in c.dtypes])
)


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", COMPILED_TARGETS)
@pytest.mark.parametrize("pairs", _EVERYTHING)
def test_everything_compiled(pairs, target):
    check(pairs, target, order=2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["AVX2", "SSE2"])
@pytest.mark.parametrize("pairs", _EVERYTHING)
def test_everything_on_other_processors(pairs, name, monkeypatch):
    machine = getattr(machines, name)
    if machine not in machines.RUNNABLE:
        pytest.skip(f"this processor cannot run {name} code")
    if machine.vector_bits == native.host().vector_bits:
        pytest.skip("test_everything_compiled has run this code")
    monkeypatch.setattr(native, "host", lambda: machine)
    check(pairs, "llvm", order=2)

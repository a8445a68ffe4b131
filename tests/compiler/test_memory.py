import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from symgrad.compiler.schedule.memory import plan_arena, plan_scratch
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.runtime.program import ALIGNMENT

lives = st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 1000))


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(lives, max_size=20))
def test_buffers_that_live_together_never_overlap(drawn):
    spans = {Buffer((size,), DType.uint8): sorted(ends) for *ends, size in drawn}
    arena = plan_arena([[b for b, ends in spans.items() if time in ends] for time in range(10)])
    for buffer, offset in arena.offsets.items():
        assert offset % ALIGNMENT == 0 and offset + buffer.nbytes <= arena.nbytes
    for a, b in itertools.combinations(spans, 2):
        if spans[a][0] <= spans[b][1] and spans[b][0] <= spans[a][1] and a.size and b.size:
            first, second = sorted((a, b), key=arena.offsets.get)
            assert arena.offsets[first] + first.nbytes <= arena.offsets[second]


def test_freed_neighbours_make_room_for_a_larger_buffer():
    a, b, kept, large = (Buffer((size,), DType.uint8) for size in (128, 128, 64, 256))
    assert plan_arena([[a, b, kept], [kept, large]]).nbytes == 320


def test_an_early_gap_that_nothing_fits_does_not_widen_the_arena():
    early, kept, large = (Buffer((size,), DType.uint8) for size in (128, 64, 256))
    assert plan_arena([[early, kept], [kept], [kept, large]]).nbytes == 320


def test_page_sized_scratch_buffers_start_in_different_sets_of_the_cache():
    buffers = [Buffer((64, 64), DType.float32) for _ in range(12)]
    offsets, nbytes = plan_scratch([buffers])
    assert len({offsets[buffer] % 4096 for buffer in buffers}) == len(buffers)
    starts = [*sorted(offsets.values()), nbytes]
    assert all(b - a >= buffers[0].nbytes for a, b in itertools.pairwise(starts))

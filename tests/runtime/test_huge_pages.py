"""The small weights of a large model move to huge pages, and nothing else does."""

import numpy as np
from numpy.testing import assert_array_equal

import symgrad as sg
from symgrad import sym
from symgrad.runtime import huge_pages
from symgrad.runtime.huge_pages import PAGE_BYTES, filled_pages


def test_only_pages_that_are_mostly_weights_are_chosen():
    eighth = PAGE_BYTES // 8
    spans = [(4 * eighth, 7 * eighth), (12 * eighth, 3 * eighth), (23 * eighth, 10 * eighth)]
    assert filled_pages(spans) == [PAGE_BYTES, 3 * PAGE_BYTES]


def test_values_are_kept():
    arrays = [np.full(1 << 20, number, np.uint8) for number in range(20)]
    huge_pages.promote(arrays)
    for number, array in enumerate(arrays):
        assert_array_equal(array, number)


def test_parameters_that_calls_write_are_left_alone(monkeypatch):
    promoted = []
    monkeypatch.setattr(huge_pages, "promote", promoted.extend)
    x = sym.Variable("x", (), "float32")
    frozen, written = (sym.Variable(f"w{n}", (n,), "float32", init=1.0) for n in (3, 4))
    assert_array_equal(sg.compile(frozen * x, updates={written: written + x})(x=2), [2, 2, 2])
    assert [array.shape for array in promoted] == [(3,)]

"""Moves a large model's weights to huge pages, which spare each pass over them misses in the TLB.

NumPy asks for such pages only for an array of 4 MB or more, and most weights are smaller.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from symgrad.ir.dtypes import Array
from symgrad.ir.snapshots import is_paged
from symgrad.runtime.buffers import address_of

PAGE_BYTES = 2 << 20
_NUMPYS_THRESHOLD = 4 << 20
_FEWEST_BYTES = 16 << 20  # the TLB reaches about half as far with small pages
_LEAST_SHARE = 0.75  # of a huge page, since all of it becomes resident
_MADV_COLLAPSE = 25  # Linux before 6.1 refuses it
_SETTINGS = Path("/sys/kernel/mm/transparent_hugepage")


def promote(arrays: Sequence[Array]) -> None:
    """Asks the system to, where it can. No address or value changes."""
    small = [x for x in arrays if x.nbytes < _NUMPYS_THRESHOLD and not is_paged(x)]
    if sum(array.nbytes for array in small) >= _FEWEST_BYTES and _is_offered():
        madvise = ctypes.CDLL(None).madvise
        madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        for page in filled_pages({(address_of(x), x.nbytes) for x in small}):
            madvise(page, PAGE_BYTES, _MADV_COLLAPSE)


def filled_pages(spans: Iterable[tuple[int, int]]) -> list[int]:
    """The addresses of the huge pages that are mostly covered, given starts and lengths."""
    covered: Counter[int] = Counter()
    for start, nbytes in spans:
        for page in range(start - start % PAGE_BYTES, start + nbytes, PAGE_BYTES):
            covered[page] += min(page + PAGE_BYTES, start + nbytes) - max(page, start)
    return [page for page, nbytes in covered.items() if nbytes >= _LEAST_SHARE * PAGE_BYTES]


@functools.cache
def _is_offered() -> bool:
    """Whether the system has pages of this size. A collapse would ignore that they are off."""
    try:
        enabled, size = ((_SETTINGS / name).read_text() for name in ("enabled", "hpage_pmd_size"))
    except OSError:
        return False
    return sys.platform == "linux" and "[never]" not in enabled and int(size) == PAGE_BYTES

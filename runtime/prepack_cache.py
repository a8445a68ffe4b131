"""Prepacked buffers, which a function's specialisations share so that weights are packed once."""

from collections.abc import Sequence
from weakref import WeakValueDictionary

from symgrad.ir.dtypes import Array, DType
from symgrad.runtime.buffers import address_of, aligned_empty
from symgrad.runtime.program import Prepacked


class PrepackCache:
    """Keeps a buffer while any program uses it. Those programs must not run concurrently."""

    def __init__(self) -> None:
        self._buffers: WeakValueDictionary[tuple[str, str], Array] = WeakValueDictionary()

    def buffers(self, wanted: Sequence[Prepacked], parameters: Sequence[Array]) -> list[Array]:
        # A key names parameters by position, which changes when one is passed as an argument.
        sources = repr([*map(address_of, parameters)]) if wanted else ""
        return [
            self._buffers.setdefault((key, sources), aligned_empty((nbytes,), DType.uint8))
            for nbytes, key in wanted
        ]

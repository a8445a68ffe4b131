"""What an export's object and its header must agree on."""

from __future__ import annotations

import enum
import pkgutil
from collections.abc import Mapping, Sequence
from string import Template
from typing import NamedTuple

from symgrad.ir.domains import Interval
from symgrad.ir.dtypes import DType
from symgrad.ir.types import Ints
from symgrad.runtime.processors import MAX_THREADS


class Tensor(NamedTuple):
    name: str
    shape: Ints
    dtype: DType
    size: int
    """How many elements it has, at most."""
    dims: Sequence[str]
    """Its lengths, for a reader."""

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Interface(NamedTuple):
    """Each list is in the order of the program's slots."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    parameters: Sequence[Tensor]
    ranges: Mapping[str, Interval]
    """Those of the open lengths. With any, a tensor's shape is an upper bound."""
    workspace_bytes: int
    thread_bytes: int

    @property
    def most_axes(self) -> int:
        tensors = *self.inputs, *self.outputs, *self.parameters
        return max([1, *(len(tensor.shape) for tensor in tensors)])


class Status(enum.Enum):
    """The C API's status codes. A program's own faults are positive, counting from 1."""

    OK = 0, "no error"
    FILE_ERROR = -1, "the file cannot be read or written, and errno says why"
    WRONG_WEIGHTS = -2, "the file does not hold the weights of this model"
    DAMAGED_WEIGHTS = -3, "the weights have the wrong length or fail their checksum"
    NO_MEMORY = -4, "out of memory"
    NULL_ARRAY = -5, "an input or an output is NULL"
    NO_PARAMETER = -6, "no parameter has that name and that many bytes"
    BAD_THREADS = -7, f"the number of threads must be from 1 to {MAX_THREADS}"
    OVERLAP = -8, "an output overlaps another array: give it memory of its own"
    BAD_LENGTH = -9, "a length is out of its range, or the graph does not take these lengths"

    def __init__(self, code: int, message: str) -> None:
        self.code, self.message = code, message


def c_bytes(text: str) -> bytes:
    """Modified UTF-8: NUL would end a C string, so it takes the two-byte form that Java uses."""
    return text.encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")


def filled(file_name: str, blanks: Mapping[str, object]) -> str:
    """Fills in a template file of this package. Substituted text is not expanded again."""
    template = pkgutil.get_data("symgrad.compiler.export", file_name) or b""
    return Template(template.decode()).substitute(blanks)

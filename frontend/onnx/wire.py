"""Reads an ONNX file without its large initialisers, by walking protobuf's wire format.

Parsing them would copy each one three times. Instead they become external data, whose place is the
model's own file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import onnx

from symgrad.ir.snapshots import SMALLEST_BYTES

IN_MODEL_FILE = "in_model_file"
"""The key that marks such external data."""

_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALISER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_EXTERNAL_DATA = onnx.TensorProto.EXTERNAL_DATA_FIELD_NUMBER
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class _Field(NamedTuple):
    number: int
    start: int
    """Where its tag is."""
    payload: int
    end: int

    @property
    def is_large(self) -> bool:
        return self.end - self.payload >= SMALLEST_BYTES


def without_large_data(file: BinaryIO, size: int) -> bytes:
    """The model in a file of `size` bytes. Raises `ValueError` if its fields do not add up."""

    def read(start: int, end: int) -> bytes:
        file.seek(start)
        return file.read(end - start)

    def rewritten(message: _Field, number: int, rewrite: Callable[[_Field], bytes]) -> bytes:
        pieces, done = list[bytes](), message.payload
        for field in _fields(file, message):
            if field.number == number and field.is_large:
                payload = rewrite(field)
                tag = _encoded(number << 3 | _DELIMITED)
                pieces += read(done, field.start), tag, _encoded(len(payload)), payload
                done = field.end
        return b"".join([*pieces, read(done, message.end)])

    def tensor(message: _Field) -> bytes:
        match [f for f in _fields(file, message) if f.number in (_RAW_DATA, _EXTERNAL_DATA)]:
            case [data] if data.number == _RAW_DATA and data.is_large:
                return (
                    read(message.payload, data.start) + read(data.end, message.end) + _place(data)
                )
        return read(message.payload, message.end)

    whole = _Field(0, 0, 0, size)
    return rewritten(whole, _GRAPH, lambda graph: rewritten(graph, _INITIALISER, tensor))


def _place(data: _Field) -> bytes:
    """The fields of a tensor that say where its data is."""
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    entries = {IN_MODEL_FILE: "", "offset": data.payload, "length": data.end - data.payload}
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())


def _fields(file: BinaryIO, message: _Field) -> Iterator[_Field]:
    end = message.payload
    while (start := end) < message.end:
        file.seek(start)
        number, kind = divmod(_varint(file), 8)
        if not number or kind not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
            raise ValueError("a field has a bad tag")
        length = _FIXED_BYTES.get(kind) or _varint(file) * (kind == _DELIMITED)
        if (end := file.tell() + length) > message.end:
            raise ValueError("a field is cut short")
        yield _Field(number, start, end - length, end)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        (byte,) = file.read(1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a number is too long")


def _encoded(number: int) -> bytes:
    *lower, top = (number >> shift & 127 for shift in range(0, number.bit_length() or 1, 7))
    return bytes([*(digit | 128 for digit in lower), top])

"""Writes a model so that a crash at any moment leaves the old one or the new one, whole."""

import contextlib
import hashlib
import mmap
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from symgrad.ir.atomic import replacing
from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.errors import InputError
from symgrad.onnx.writing.builder import element_type

_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the initialisers' names and shapes
_SMALLEST_EXTERNAL = 1024  # shape inference reads axes and shapes, and only from the model itself
_PAGE = 4096
_DIGEST_BYTES = 6


def write(
    path: str, model: onnx.ModelProto, arrays: Mapping[str, Array], external_data: bool
) -> None:
    """Adds `arrays` to the model as its initialisers, and replaces the file at `path`."""
    if model.ByteSize() + sum(array.nbytes for array in arrays.values()) > _MOST_BYTES:
        external_data = True
    apart = {k: x for k, x in arrays.items() if external_data and x.nbytes >= _SMALLEST_EXTERNAL}
    inside = (numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in apart)
    model.graph.initializer.extend(inside)
    final, data = Path(os.path.realpath(path)), set()
    try:
        with replacing(path) as draft:
            data |= _own_data(final)
            if apart:
                data.add(_write_data(final, model, apart))
            draft.write_bytes(model.SerializeToString())
    except OSError as problem:
        raise InputError(f"cannot write {path!r}: {problem.strerror or problem}") from None
    finally:
        with contextlib.suppress(OSError):
            for path_of_data in data:
                if not _is_needed(path_of_data, final):
                    path_of_data.unlink()


def _bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _write_data(final: Path, model: onnx.ModelProto, arrays: Mapping[str, Array]) -> Path:
    """Writes the external data under a content hash, so the old model's data is not overwritten."""
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(array.nbytes.to_bytes(8, "little"))
        digest.update(_bytes_of(array))
    data = final.with_name(f"{final.name}.{digest.digest()[:_DIGEST_BYTES].hex()}.data")
    with replacing(str(data)) as draft, open(draft, "wb") as file:
        for name, array in arrays.items():
            file.write(bytes(-file.tell() % _PAGE))  # so that a reader can map it
            tensor = model.graph.initializer.add(name=name, dims=array.shape)
            tensor.data_type = element_type(as_dtype(array.dtype))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": data.name, "offset": file.tell(), "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(_bytes_of(array))
    return data


def _own_data(final: Path) -> set[Path]:
    """The external data files that `write` made for the model now at `final`."""
    ours = re.compile(rf"{re.escape(final.name)}\.[0-9a-f]{{{2 * _DIGEST_BYTES}}}\.data")
    found = {path for path in final.parent.iterdir() if ours.fullmatch(path.name)}
    return {path for path in found if final.exists() and _names(final, path)}


def _is_needed(data: Path, final: Path) -> bool:
    """Whether a model in the folder refers to `data`: `final`, or a copy such as `best.onnx`."""
    for path in final.parent.iterdir():
        is_model = ".onnx" in path.name or path.suffix == final.suffix or final.name in path.name
        is_data = path.suffix == ".data" and path != final
        if is_model and not is_data and path.is_file() and _names(path, data):
            return True
    return False


def _names(model: Path, data: Path) -> bool:
    if not 0 < model.stat().st_size < 2**31:
        return False
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        return view.find(os.fsencode(data.name)) >= 0

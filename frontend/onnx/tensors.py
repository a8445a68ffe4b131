"""The arrays in an ONNX file, and in the files beside it."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
import onnx

from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.ir.snapshots import Snapshots
from symgrad.onnx.ops.registry import DTYPES
from symgrad.onnx.wire import IN_MODEL_FILE
from symgrad.runtime.buffers import checked_size
from symgrad.runtime.capacity import check_room


class Tensors:
    """Reads the tensors of one model, whose external data must lie in the folder of its `file`."""

    def __init__(self, file: Path | None) -> None:
        self._file, self._snapshots = file, Snapshots()

    def read(self, tensor: onnx.TensorProto) -> Array:
        """The tensor's elements. Its element type must be a supported one."""
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape is {tuple(tensor.dims)}")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor)
            return onnx.numpy_helper.to_array(tensor)
        except InputError:
            raise
        except (ValueError, TypeError, onnx.checker.ValidationError) as problem:
            raise InputError(f"the tensor {tensor.name!r} is damaged: {problem}") from None

    def read_sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        try:
            checked_size(tuple(tensor.dims), DTYPES[tensor.values.data_type])
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            flat = np.ravel_multi_index(indices.T, dense.shape) if indices.ndim == 2 else indices
            dense.reshape(-1)[flat] = values
        except (ValueError, TypeError, IndexError) as problem:
            raise InputError(f"the tensor {tensor.values.name!r} is damaged: {problem}") from None
        return dense

    def _external(self, tensor: onnx.TensorProto) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, dtype = entries.get("location", ""), DTYPES[tensor.data_type]
        own = self._file if IN_MODEL_FILE in entries else None
        location = own.name if own else location
        where = f"the data of {tensor.name!r} is in {location!r}"
        path = own or self._beside(location, where)
        offset, size = int(entries.get("offset", 0)), math.prod(tensor.dims) * dtype.itemsize
        if offset < 0 or int(entries.get("length", size)) != size:
            raise ValueError(f"its place in {location!r} does not fit its shape")
        try:
            if (held := path.stat().st_size) < offset + size:
                raise InputError(f"{where}, which is cut short: {held} of {offset + size} bytes")
            check_room(size, f"the tensor {tensor.name!r}")
            return self._snapshots.array(path, offset, tensor.dims, dtype)
        except OSError as problem:
            raise InputError(f"{where}, which cannot be read: {problem.strerror}") from None

    def _beside(self, location: str, where: str) -> Path:
        if self._file is None:
            raise InputError(f"{where}: load the model by its path, so that this can be found")
        relative = Path(location.replace("\\", "/"))
        path = self._file.parent / relative
        if (
            relative.is_absolute()
            or ".." in relative.parts
            or not any(map(path.resolve().is_relative_to, _link_targets(self._file)))
        ):
            raise InputError(f"{where}, which is outside the model's folder")
        if not path.is_file():
            raise InputError(f"{where}, which is {'not a file' if path.exists() else 'missing'}")
        return path


def _link_targets(file: Path) -> list[Path]:
    """The folders into which external data may resolve through symbolic links.

    An untrusted archive can hold a link to any file. So a link must stay under the common parent of
    the model's folder and the model's real location.
    """
    folder, real = file.parent.resolve(), file.resolve().parent
    if folder.anchor != real.anchor:
        return [folder, real]
    common = Path(os.path.commonpath([folder, real]))
    # Hugging Face keeps small files in a repository's `blobs`, and large ones in the cache's.
    return [common, common.parent / "blobs"] if real == common / "blobs" else [common]

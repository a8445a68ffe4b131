"""Reads weights from safetensors and its shards, `.npz` and NNabla's HDF5. None can run code."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symgrad._parameters.birthmarks import FILE_KEY, Birthmark, read_birthmarks
from symgrad.ir import tensor_file
from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.file_format.atoms import OWN_PREFIX
from symgrad.ir.file_format.documents import DOCUMENT
from symgrad.nn import shards

if TYPE_CHECKING:
    import zipfile

FROZEN = "not_trainable"
"""The key of the metadata that lists, in JSON, the entries that optimisers leave alone."""

_SNIFFED_BYTES = 9
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_PICKLE_SIGNATURES = b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"
_LFS_SIGNATURE = b"version "
_PICKLED = (
    "which could run code: in PyTorch, load it and write it with"
    " safetensors.torch.save_model(model, 'model.safetensors')"
)


class SavedWeight(NamedTuple):
    array: Array
    trainable: bool = True
    birthmark: Birthmark | None = None
    is_foreign: bool = False
    """Whether it may have PyTorch's name and layout: another program wrote it, with no slash."""
    source: str = ""
    """Its key in the file, for messages."""


def read(file: str) -> dict[str, SavedWeight]:
    """The entries in the order of their making. The contents tell the format, not the name."""
    file = shards.file_in(file) if os.path.isdir(file) else file
    entries = _read_shards(file) if _is_index(file) else _reader_of(file)(file)
    if not entries:
        raise InputError(f"{file!r} holds no weights")
    return {name: _checked(file, name, entry) for name, entry in entries.items()}


def _start_of(file: str) -> bytes:
    if os.path.isfile(file):
        with contextlib.suppress(OSError), open(file, "rb") as stream:
            return stream.read(_SNIFFED_BYTES)
    return b""


def _is_index(file: str) -> bool:
    """Whether it is named as JSON, and has no signature that tells otherwise."""
    start = _start_of(file)
    has_signature = start.startswith((b"PK", _HDF5_SIGNATURE, _LFS_SIGNATURE))
    is_json = os.path.isfile(file) and os.path.splitext(file)[1].lower() == ".json"
    return is_json and not (has_signature or tensor_file.starts_like_one(start))


def _reader_of(file: str) -> Callable[[str], dict[str, SavedWeight]]:
    """Picks a reader by the file's signature. The default, safetensors, reports bad files."""
    if not tensor_file.starts_like_one(start := _start_of(file)):
        if start.startswith(_PICKLE_SIGNATURES):
            raise InputError(f"{file!r} is not a safetensors file: it is a pickle, {_PICKLED}")
        if start.startswith(b"PK"):
            return _read_npz
    return _read_hdf5 if start.startswith(_HDF5_SIGNATURE) else _read_safetensors


def _read_shards(index: str) -> dict[str, SavedWeight]:
    """All that the shards hold. For a key that several have, the index decides."""
    entries: dict[str, SavedWeight] = {}
    for shard, keys in shards.shards_of(index).items():
        held = _reader_of(shard)(shard)
        if absent := [key for key in keys if key not in held]:
            raise InputError(f"{shard!r} lacks {absent}, although {index!r} says that it has them")
        entries = held | entries | {key: held[key] for key in keys}
    return entries


def _checked(file: str, name: str, entry: SavedWeight) -> SavedWeight:
    if "" in name.split("/"):
        raise InputError(f"{file!r} has an entry {name!r}, whose name has an empty level")
    try:
        dtype = as_dtype(entry.array.dtype)
    except ValueError:
        raise InputError(
            f"{file!r}: {name!r} holds {entry.array.dtype}, not real numbers"
        ) from None
    array = entry.array.astype(dtype.numpy, copy=False)
    return entry._replace(array=array, trainable=entry.trainable and dtype.is_float, source=name)


def _read_safetensors(file: str) -> dict[str, SavedWeight]:
    arrays, metadata = tensor_file.read(file)
    try:
        frozen = set(json.loads(metadata.get(FROZEN, "[]")))
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{file!r} is corrupt: its {FROZEN!r} is not a list of names") from None
    try:
        if DOCUMENT in arrays:
            written = dict(json.loads(arrays[DOCUMENT].tobytes())).get(FILE_KEY, {})
        else:
            written = json.loads(metadata.get(FILE_KEY, "{}"))
        marks = read_birthmarks(written)
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise InputError(f"{file!r} is corrupt: its {FILE_KEY!r} cannot be read") from None
    if any(name.startswith(OWN_PREFIX) for name in arrays):
        arrays = _of_layers(arrays)
    elif FROZEN not in metadata and not marks:
        # `safetensors.torch.save_model` stores a tied weight once, and notes its other names.
        tied = {name: arrays[kept] for name, kept in metadata.items() if kept in arrays}
        return {name: _of_another_program(name, x) for name, x in (arrays | tied | arrays).items()}
    return {name: SavedWeight(x, name not in frozen, marks.get(name)) for name, x in arrays.items()}


def _of_another_program(name: str, array: Array) -> SavedWeight:
    return SavedWeight(array, is_foreign="/" not in name)


def _of_layers(saved: dict[str, Array]) -> dict[str, Array]:
    """What `sg.save` wrote, less the graph, other variables, and state such as `w.adam_mean`."""
    return {
        name: array
        for name, array in saved.items()
        if "/" in name and not name.startswith(OWN_PREFIX) and name.rpartition(".")[0] not in saved
    }


def _read_npz(file: str) -> dict[str, SavedWeight]:
    import zipfile  # late, as most programs never read one

    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.namelist()
            if pickle := next((name for name in members if name.endswith("/data.pkl")), None):
                raise InputError(f"{file!r} is a zip file with {pickle!r}, a pickle, {_PICKLED}")
            if other := next((name for name in members if not name.endswith(".npy")), None):
                advice = "save the weights as safetensors or with np.savez"
                raise InputError(f"{file!r} is a zip file with {other!r}, not an .npz: {advice}")
            return {name.removesuffix(".npy"): _read_member(archive, name) for name in members}
    except InputError:
        raise
    except Exception as problem:  # zipfile, zlib and NumPy each have errors of their own
        raise InputError(f"{file!r} is truncated or corrupt: {problem}") from None


def _read_member(archive: zipfile.ZipFile, name: str) -> SavedWeight:
    with archive.open(name) as stream:
        try:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        except ValueError as problem:
            if "allow_pickle" not in str(problem):
                raise
            held = "holds pickled objects, which could run code"
            raise InputError(
                f"{archive.filename!r}: {name.removesuffix('.npy')!r} {held}"
            ) from None
        if stream.read(1):  # which also makes zipfile compare the checksum
            raise ValueError(f"{name!r} is longer than its header says")
    return _of_another_program(name, array)


def _read_hdf5(file: str) -> dict[str, SavedWeight]:
    try:
        import h5py
    except ImportError:
        raise ImportError(f"reading {file!r} needs h5py: pip install 'symgrad[hdf5]'") from None
    found: list[tuple[int, str, SavedWeight]] = []

    def visit(name: str | bytes, held: Any) -> None:  # h5py follows no link out of the file
        if isinstance(name, bytes):
            raise ValueError(f"the name {name!r} is not UTF-8")
        if isinstance(held, h5py.Dataset):
            if held.external or held.is_virtual:
                raise InputError(f"{file!r}: {name!r} refers to data in another file")
            entry = SavedWeight(np.asarray(held[()]), bool(held.attrs.get("need_grad", True)))
            found.append((int(held.attrs.get("index", len(found))), name, entry))

    try:
        with h5py.File(file, "r") as groups:
            groups.visititems(visit)
    except InputError:
        raise
    except Exception as problem:  # h5py raises many kinds of exception
        raise InputError(f"{file!r} is truncated or corrupt: {problem}") from None
    found.sort(key=lambda item: item[0])
    return dict(_from_nnabla(name, entry) for _, name, entry in found)


_NNABLA_NAMES = {
    "affine": {"W": "weight", "b": "bias"},
    "conv": {"W": "weight", "b": "bias"},
    "deconv": {"W": "weight", "b": "bias"},
    "embed": {"W": "weight"},
    "bn": {"gamma": "gamma", "beta": "beta", "mean": "moving_mean", "var": "moving_var"},
}


def _from_nnabla(name: str, entry: SavedWeight) -> tuple[str, SavedWeight]:
    """Gives the weights of NNabla's layers the names and the layouts of ours."""
    *levels, own = name.split("/")
    layer, array = "".join(levels[-1:]), entry.array
    if own not in _NNABLA_NAMES.get(layer, ()):
        return name, entry
    if (layer, own) == ("affine", "W") and array.ndim:
        array = np.moveaxis(array, 0, -1)
    elif layer == "bn":
        array = np.atleast_1d(array.squeeze())
    return "/".join([*levels, _NNABLA_NAMES[layer][own]]), entry._replace(array=array)

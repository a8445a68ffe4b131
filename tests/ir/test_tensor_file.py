import io
import json
import os
import resource
import signal
import struct

import numpy as np
import pytest
import safetensors.numpy

from symgrad import InputError
from symgrad.ir.dtypes import DType
from symgrad.ir.tensor_file import read, write

ARRAYS = {"w": np.arange(6, dtype="float32").reshape(2, 3), "count": np.array(7)}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "weights.safetensors"
    write(path, ARRAYS, {"note": "é"})
    return path


def bits(arrays):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()}


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_every_dtype_comes_back_bit_for_bit_and_in_order(dtype, path):
    noise = np.random.randint(0, 2 if dtype is DType.bool else 256, 600 * dtype.itemsize, "uint8")
    values = noise.view(dtype.numpy).reshape(20, 30)
    arrays = {"z": values, "strided": values.T[::2], "0-d": values[0, 0, ...], "empty": values[:0]}
    write(path, arrays)
    assert list(bits(read(path).arrays).items()) == list(bits(arrays).items())


def test_byte_order_is_the_files_own(path):
    write(path, {"w": ARRAYS["w"].astype(">f4")})
    assert bits(read(path).arrays) == bits({"w": ARRAYS["w"]})


def test_metadata_comes_back_as_given(path):
    assert read(path).metadata == {"note": "é"}
    write(path, {})
    assert read(path) == ({}, {})


def test_safetensors_reads_ours_and_we_read_its(path):
    assert bits(safetensors.numpy.load_file(path)) == bits(ARRAYS)
    safetensors.numpy.save_file(ARRAYS, path)
    assert bits(read(path).arrays) == bits(ARRAYS)


def test_a_file_cut_anywhere_is_called_truncated(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="is truncated" if length else "is empty"):
            read(path)


def test_no_flipped_bit_changes_an_array_unnoticed(path):
    whole = path.read_bytes()
    for position in range(len(whole)):
        for bit in (1, 4, 128):
            damaged = bytearray(whole)
            damaged[position] ^= bit
            path.write_bytes(damaged)
            try:
                found = read(path)
            except InputError as problem:
                assert path.name in str(problem)
            else:  # only the name of the checksums themselves is not covered
                assert bits(found.arrays) == bits(ARRAYS) and found.metadata["note"] == "é"


def test_the_damaged_array_is_named(path):
    path.write_bytes(path.read_bytes().replace(np.float32(5).tobytes(), np.float32(6).tobytes()))
    with pytest.raises(InputError, match="corrupt: the array 'w' fails its checksum"):
        read(path)


@pytest.mark.parametrize(
    "mangle",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.decode("latin-1").encode("utf-8"),
        lambda data: data.decode("latin-1").encode("utf-16"),
        lambda data: b"\xef\xbb\xbf" + data,
    ],
)
def test_a_file_that_was_handled_as_text_is_refused(mangle, path):
    write(path, {"w": np.arange(256, dtype="uint8")})
    path.write_bytes(mangle(path.read_bytes()))
    with pytest.raises(InputError, match="is corrupt"):
        read(path)


def written_by(save):
    file = io.BytesIO()
    save(file, np.ones(3))
    return file.getvalue()


def holding(dtype, shape, size):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(size)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (written_by(np.savez), "it is a zip archive"),
        (written_by(np.save), "it is an .npy file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><p>Not found", "not a safetensors file"),
        (holding("F32", [1], 4) + b"\n", "is corrupt: it has"),
        (holding("F8_E4M3", [2], 2), "holds 'w' as F8_E4M3"),
        (holding("F32", [1 << 40], 4), "is corrupt"),
        (holding("F32", [1] * 70, 4), "holds 'w', which is no array"),
    ],
    ids=range(8),
)
def test_other_files_are_told_apart(content, message, path):
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(path)


def test_a_wrong_path_is_explained(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read(tmp_path / "absent")
    with pytest.raises(InputError, match="is not a file"):
        read(tmp_path)
    with pytest.raises(InputError, match="it is a folder"):
        write(tmp_path, ARRAYS)
    with pytest.raises(InputError, match=r"there is no folder .*absent"):
        write(tmp_path / "absent" / "w", ARRAYS)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="it is not a plain file"):
        write(tmp_path / "pipe", ARRAYS)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"w": np.ones(2, "datetime64[s]")}, "cannot save 'w'"),
        ({"__metadata__": 1}, "__metadata__"),
    ],
)
def test_what_cannot_be_written_leaves_the_old_file(arrays, message, path):
    with pytest.raises(InputError, match=message):
        write(path, arrays)
    assert bits(read(path).arrays) == bits(ARRAYS)


def test_running_out_of_room_leaves_the_old_file_and_no_draft(path):
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot write .*too large"):
            write(path, {"w": np.zeros(1 << 16)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert bits(read(path).arrays) == bits(ARRAYS)
    assert list(path.parent.iterdir()) == [path]


def test_the_data_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    synced = []

    def note(descriptor):
        synced.append((os.fstat(descriptor).st_ino, "new" in read(path).arrays))

    monkeypatch.setattr(os, "fsync", note)
    write(path, {"new": 1})
    assert synced == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


def test_modes_and_links_are_kept(path):
    plain = path.with_name("plain")
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    write(link, {"new": 1})
    assert link.is_symlink() and list(read(path).arrays) == ["new"]
    assert path.stat().st_mode & 0o777 == 0o640


def test_only_old_drafts_are_cleared_away(path):
    old, recent = (path.with_name(f".symgrad-draft-{age}") for age in ("old", "recent"))
    for folder in old, recent:
        folder.mkdir()
        (folder / "draft").touch()
        os.utime(folder, (0, 0))
    os.utime(old / "draft", (0, 0))
    write(path, ARRAYS)
    assert set(path.parent.iterdir()) == {path, recent}

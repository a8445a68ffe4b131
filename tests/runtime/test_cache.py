import dataclasses
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import platformdirs
import pytest

from symgrad.ir.dtypes import DType
from symgrad.runtime import cache, disk, workers
from symgrad.runtime.program import ALIGNMENT, ArraySpec, Fault, Program
from tests.machines import AVX2, SSE2
from tests.runtime.programs import run_python

SOURCE = "define i32 @answer() { ret i32 42 }"

PROGRAM = Program(
    objects=(b"first\0", b"", b"third"),
    arguments=(ArraySpec((np.int64(2), 3), DType.float32), ArraySpec((), DType.bool)),
    parameters=(ArraySpec((0, 4), DType.int8),),
    outputs=(),
    constants=(
        np.array([np.nan, -0.0, 1e-320]),
        np.array(True),
        np.zeros((0, 3), np.uint16),
        np.arange(6, dtype=np.int32).reshape(2, 3).T,
    ),
    arena_bytes=1 << 40,
    scratch_bytes=64,
    faults=(Fault(7, "IndexError", "índex out of range"),),
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMGRAD_CACHE_DIR", str(tmp_path / "nested" / "cache"))
    monkeypatch.setattr(cache, "_recent", type(cache._recent)())
    return tmp_path / "nested" / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """The sources that reach LLVM."""
    sources, submit = [], workers.submit

    def counted(function, source, *processor):
        sources.append(source)
        return submit(function, source, *processor)

    monkeypatch.setattr(workers, "submit", counted)
    return sources


def test_digest_is_unambiguous():
    inputs = [(), ("",), ("", ""), (b"",), ("ab",), (b"ab",), ("a", "b"), ("as1:b",), ("\ud800",)]
    assert len({cache.digest(*parts) for parts in inputs}) == len(inputs)


def test_program_survives_a_round_trip():
    assert cache.load_program("key") is None
    cache.store_program("key", PROGRAM)
    loaded = cache.load_program("key")
    for field in dataclasses.fields(Program):
        if field.name != "constants":
            assert getattr(loaded, field.name) == getattr(PROGRAM, field.name)
    assert loaded.faults[0].error == "IndexError"
    for got, wanted in zip(loaded.constants, PROGRAM.constants, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert got.tobytes() == wanted.tobytes()
        assert got.ctypes.data % ALIGNMENT == 0


def test_any_key_stays_inside_a_private_folder(folder):
    cache.store_program("../" * 200, PROGRAM)
    assert len(list(folder.iterdir())) == 1
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_default_folder(monkeypatch):
    monkeypatch.setenv("SYMGRAD_CACHE_DIR", "")
    assert disk.folder() == platformdirs.user_cache_path("symgrad", appauthor=False)


def test_every_damaged_entry_is_a_miss(folder):
    cache.store_program("key", PROGRAM)
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    for at in range(0, len(whole), 7):
        flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for damaged in (whole[:at], flipped, whole + b"\0"):
            path.write_bytes(damaged)
            assert cache.load_program("key") is None
    cache.store_program("key", PROGRAM)
    assert cache.load_program("key") is not None


def test_renamed_entry_is_a_miss(folder):
    disk.write("one", [b"content"])
    (folder / "one.symgrad").rename(folder / "two.symgrad")
    assert disk.read("two") is None


def test_entry_of_another_user_is_a_miss(folder, monkeypatch):
    disk.write("key", [b"content"])
    if os.geteuid() == 0:
        os.chown(folder / "key.symgrad", 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert disk.read("key") is None


def test_file_in_place_of_the_folder(folder):
    folder.parent.write_text("not a folder")
    cache.store_program("key", PROGRAM)
    assert cache.load_program("key") is None
    assert cache.compiled_object(SOURCE, SSE2, persist=True)


def test_read_only_folder_is_still_read(folder, monkeypatch):
    disk.write("old", [b"content"])

    def refuse(*_):
        raise PermissionError

    # Permission bits would not stop root.
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        disk.write("new", [b"content"])
        assert disk.read("new") is None
        assert disk.read("old") == b"content"


def test_full_disk_keeps_the_old_entry_and_leaves_no_litter(folder):
    disk.write("key", [b"old"])
    run_python("""
        import resource
        from symgrad.runtime import disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        disk.write("key", [bytes(2000)])
    """)
    assert disk.read("key") == b"old"
    assert [path.name for path in folder.iterdir()] == ["key.symgrad"]


def test_concurrent_writers_never_expose_a_torn_entry(folder):
    contents = [bytes([writer]) * (100_000 + writer) for writer in range(4)]

    def churn(content):
        for _ in range(25):
            disk.write("key", [content])
            assert bytes(disk.read("key")) in contents

    with ThreadPoolExecutor(len(contents)) as threads:
        list(threads.map(churn, contents))
    assert [path.name for path in folder.iterdir()] == ["key.symgrad"]


def test_oldest_entries_are_evicted_and_other_files_are_not(folder, monkeypatch):
    monkeypatch.setattr(disk, "_CAPACITY_BYTES", 3500)
    for key in "abc":
        disk.write(key, [bytes(1000)])
    (folder / "notes.txt").write_bytes(bytes(5000))
    for last_use, name in enumerate(["notes.txt", "b.symgrad", "a.symgrad", "c.symgrad"]):
        os.utime(folder / name, (last_use, 0))
    disk.write("d", [bytes(1000)])
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


def test_source_is_compiled_once_for_each_machine(compiled, folder):
    for machine in (SSE2, AVX2, SSE2, AVX2):
        cache.compiled_object(SOURCE, machine)
    assert len(compiled) == 2
    assert not folder.exists()


def test_least_recently_used_object_is_forgotten(compiled, monkeypatch):
    monkeypatch.setattr(cache, "_RECENT_OBJECTS", 2)
    for comment in "abacab":
        cache.compiled_object(f"{SOURCE} ; {comment}", SSE2)
    assert [source[-1] for source in compiled] == list("abcb")


def test_persisted_object_outlives_the_process_but_not_the_toolchain(compiled, monkeypatch):
    code = cache.compiled_object(SOURCE, SSE2)
    cache.compiled_object(SOURCE, SSE2, persist=True)
    cache._recent.clear()
    assert cache.compiled_object(SOURCE, SSE2, persist=True) == code
    assert len(compiled) == 1
    monkeypatch.setattr(cache, "toolchain", lambda: "another LLVM")
    cache.compiled_object(SOURCE, SSE2, persist=True)
    assert len(compiled) == 2


def test_damaged_object_is_replaced(folder):
    code = cache.compiled_object(SOURCE, SSE2, persist=True)
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    cache._recent.clear()
    assert cache.compiled_object(SOURCE, SSE2, persist=True) == code
    assert path.read_bytes() == whole

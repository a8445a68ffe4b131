import dataclasses
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import platformdirs
import pytest

from symgrad.ir.dtypes import DType
from symgrad.ir.errors import InputError
from symgrad.runtime import cache, disk, workers
from symgrad.runtime.program import ALIGNMENT, ArraySpec, Fault, Program
from tests.machines import AVX2, SSE2
from tests.runtime.programs import run_python
from tests.systems import needs_owners, needs_rlimit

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


def test_any_key_stays_inside_the_folder(folder):
    cache.store_program("../" * 200, PROGRAM)
    assert len([*folder.iterdir()]) == 1


@needs_owners
def test_the_folder_and_its_entries_are_private(folder):
    cache.store_program("key", PROGRAM)
    (entry,) = folder.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600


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


def give_away(path, monkeypatch):
    if os.geteuid() == 0:
        os.chown(path, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)


def open_to_all(path, monkeypatch):
    path.chmod(0o777)


def open_to_a_group(path, monkeypatch):
    path.chmod(0o770)
    monkeypatch.setattr(disk, "_is_own_group", lambda *_: False)


@pytest.mark.parametrize("expose", [give_away, open_to_all, open_to_a_group])
@needs_owners
def test_entry_that_others_could_have_written_is_a_miss(expose, folder, monkeypatch):
    disk.write("key", [b"content"])
    monkeypatch.setattr(disk, "_is_trusted", lambda _: True)
    expose(folder / "key.symgrad", monkeypatch)
    assert disk.read("key") is None


@pytest.mark.parametrize(
    ("expose", "reason"),
    [
        (give_away, "another user owns it"),
        (open_to_all, "other users can write to it"),
        (open_to_a_group, "other users can write to it"),
    ],
)
@needs_owners
def test_exposed_folder_is_not_used_and_that_is_said_once(expose, reason, folder, monkeypatch):
    disk.write("key", [b"content"])
    assert disk.distrust() is None
    expose(folder, monkeypatch)
    with pytest.warns(RuntimeWarning, match=f"without its cache in .*, because {reason}") as said:
        assert disk.read("key") is None
        assert cache.compiled_object(SOURCE, SSE2, persist=True)
    assert len(said) == 1
    assert disk.distrust() == reason
    assert [path.name for path in folder.iterdir()] == ["key.symgrad"]


@pytest.mark.parametrize(
    ("name", "members", "own"),
    [("ann", [], True), ("ann", ["ann"], True), ("ann", ["bob"], False), ("staff", [], False)],
)
@needs_owners
def test_a_group_of_one_is_the_user(name, members, own, monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", lambda _: SimpleNamespace(pw_name="ann", pw_gid=7))
    monkeypatch.setattr("grp.getgrgid", lambda _: SimpleNamespace(gr_name=name, gr_mem=members))
    assert disk._is_own_group.__wrapped__(7, 1000) == own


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


@needs_rlimit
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
            found = disk.read("key")
            if found is not None or os.name != "nt":  # Windows opens no file that is being replaced
                assert bytes(found) in contents

    with ThreadPoolExecutor(len(contents)) as threads:
        list(threads.map(churn, contents))
    assert [path.name for path in folder.iterdir()] == ["key.symgrad"]


KEYS = {letter: f"{cache.digest(letter)}.object" for letter in "abcd"}


def test_least_recently_used_entries_are_evicted(folder, monkeypatch):
    monkeypatch.setenv("SYMGRAD_CACHE_LIMIT", "3500")
    for written, letter in enumerate("abc"):
        disk.write(KEYS[letter], [bytes(1000)])
        os.utime(folder / f"{KEYS[letter]}.symgrad", (written, written))
    disk.read(KEYS["a"])
    disk.write(KEYS["d"], [bytes(1000)])
    assert [letter for letter, key in KEYS.items() if disk.read(key)] == ["a", "c", "d"]


@pytest.mark.parametrize("limit", ["0", "1K"])
def test_entry_above_the_limit_is_not_stored_and_evicts_nothing(limit, monkeypatch):
    disk.write(KEYS["a"], [b"small"])
    monkeypatch.setenv("SYMGRAD_CACHE_LIMIT", limit)
    disk.write(KEYS["b"], [bytes(1024)])
    assert (disk.read(KEYS["a"]), disk.read(KEYS["b"])) == (b"small", None)


@pytest.mark.parametrize(
    ("setting", "size"), [("", 2 << 30), ("17", 17), ("500M", 500 << 20), (" 4 GiB", 4 << 30)]
)
def test_limit(setting, size, monkeypatch):
    monkeypatch.setenv("SYMGRAD_CACHE_LIMIT", setting)
    assert disk.limit() == size


@pytest.mark.parametrize("setting", ["-1", "big", "1.5G", "G", "9" * 5000], ids=lambda s: s[:5])
def test_bad_limit_is_named(setting, monkeypatch):
    monkeypatch.setenv("SYMGRAD_CACHE_LIMIT", setting)
    with pytest.raises(InputError, match="SYMGRAD_CACHE_LIMIT must be a size"):
        disk.write(KEYS["a"], [b"content"])


def test_only_entries_are_counted_evicted_and_cleared(folder, monkeypatch):
    assert disk.usage() == disk.clear() == (0, 0)
    assert not folder.exists()
    folder.mkdir(mode=0o700, parents=True)
    others = {folder / name for name in ("notes.txt", "model.symgrad", KEYS["a"])}
    for path in others:
        path.write_bytes(bytes(50_000))
    monkeypatch.setenv("SYMGRAD_CACHE_LIMIT", "20K")
    disk.write(KEYS["a"], [bytes(1000)])
    cache.store_program("key", PROGRAM)
    cache.compiled_object(SOURCE, SSE2, persist=True)
    size = sum(path.stat().st_size for path in set(folder.iterdir()) - others)
    assert disk.usage() == disk.clear() == (3, size)
    assert disk.usage() == (0, 0)
    assert set(folder.iterdir()) == others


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

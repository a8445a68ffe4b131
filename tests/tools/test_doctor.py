import numpy as np
import pytest

from symgrad.runtime import cache, disk, native
from symgrad.runtime.cuda import libcuda
from tests.runtime.cuda.fake_pycuda import Machine


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMGRAD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("SYMGRAD_CACHE_LIMIT", "3M")
    monkeypatch.setattr(libcuda, "LIBRARY", "libsymgrad-absent.so")
    return tmp_path / "cache"


@pytest.fixture
def rows(output):
    return lambda command: dict(line.split(None, 1) for line in output(command).splitlines())


def store(*sizes):
    for size in sizes:
        disk.write(f"{cache.digest(str(size))}.object", [bytes(size)])


def test_doctor_describes_this_machine(rows, folder, monkeypatch):
    monkeypatch.setenv("SYMGRAD_NUM_THREADS", "3")
    found = rows("doctor")
    assert found["LLVM"] == native.LLVM_VERSION and f"numpy {np.__version__}" in found["packages"]
    assert found["CPU"].startswith(native.host().cpu) and found["threads"].startswith("3, of ")
    assert found["features"] and all(map(native.host().has, found["features"].split()))
    assert str(folder) in found["cache"] and "SYMGRAD_NUM_THREADS=3" in found["settings"]
    assert found["CUDA"].startswith("unusable: ") and "NVIDIA's driver" in found["CUDA"]


@pytest.mark.parametrize(
    ("capability", "line"),
    [
        ((9, 0), "Fake H100 as sm_90, the first of 2; the driver has CUDA 13.0"),
        ((6, 1), "unusable: 'cuda:0' (Fake H100) is too old"),
    ],
)
def test_doctor_describes_a_gpu(capability, line, rows, monkeypatch):
    Machine(capability=capability).install(monkeypatch)
    assert rows("doctor")["CUDA"].startswith(line)


def test_wrong_settings_hide_nothing_else(rows, monkeypatch):
    monkeypatch.setenv("SYMGRAD_NUM_THREADS", "many")
    monkeypatch.setenv("SYMGRAD_CACHE_LIMIT", "lots")
    found = rows("doctor")
    assert "not 'many'" in found["threads"] and "not 'lots'" in found["cache"] and "CUDA" in found


def test_looking_at_the_cache_makes_no_folder(rows, output, folder):
    empty = {"folder": str(folder), "entries": "0", "size": "0 bytes", "limit": "3.0 MiB"}
    assert rows("cache") == empty
    assert output("cache", "--clear").startswith("deleted 0 entries") and not folder.exists()


def test_clearing_deletes_entries_and_nothing_else(rows, output, folder):
    store(4096, 6144)
    (folder / "notes.symgrad").write_text("mine")
    assert (rows("cache")["entries"], rows("cache")["size"]) == ("2", "10.1 KiB")
    assert output("cache", "--clear") == f"deleted 2 entries (10.1 KiB) from {folder}\n"
    assert [path.name for path in folder.iterdir()] == ["notes.symgrad"]


def test_entries_that_stay_are_an_error(error, monkeypatch):
    store(1)
    monkeypatch.setattr(disk, "_delete", lambda path: False)
    assert "1 entry (33 bytes) could not be deleted" in error("cache", "--clear")


def test_a_folder_that_is_not_trusted_says_why(rows, folder):
    folder.mkdir()
    folder.chmod(0o777)
    assert "other users can write" in rows("cache")["unused"]

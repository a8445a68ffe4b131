"""Whole programs on a cache folder that is in trouble."""

import os
import subprocess
import sys
import textwrap

import pytest

from symgrad.runtime import disk
from tests.systems import needs_rlimit

pytestmark = pytest.mark.exhaustive

PROGRAM = """
    import sys
    import symgrad as sg

    print("ready", flush=True)
    sys.stdin.read()
    x = sg.sym.Variable("x", (3,), "float32")
    print(sg.compile(sg.sym.sum(x * x) + 1)(x=[1, 2, 3]))
"""


def answers(processes=1, before=""):
    """What each of some processes prints, which all start to compile at the same moment."""
    command = [sys.executable, "-B", "-W", "error", "-c", before + textwrap.dedent(PROGRAM)]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = {**os.environ, "SYMGRAD_NUM_THREADS": "1"}
    started = [subprocess.Popen(command, env=environment, **options) for _ in range(processes)]
    for process in started:
        process.stdout.readline()
    for process in started:
        process.stdin.close()
    printed = []
    for process in started:
        with process:
            printed.append(process.stdout.read().strip())
    return printed


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMGRAD_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("limit", ["", "8K"], ids=["roomy", "evicting"])
def test_eight_processes_fill_one_cache(limit, folder, monkeypatch):
    monkeypatch.setenv("SYMGRAD_CACHE_LIMIT", limit)
    assert answers(8) == ["15.0"] * 8
    keys = [path.name.removesuffix(".symgrad") for path in folder.iterdir()]
    assert all(disk.read(key) is not None for key in keys)
    assert keys or limit
    assert disk.usage().bytes <= disk.limit()


def test_a_corrupt_cache_is_mended(folder):
    assert answers() == ["15.0"]
    keys = []
    for count, path in enumerate(sorted(folder.iterdir())):
        whole = path.read_bytes()
        path.write_bytes([b"", whole[:-9], whole[::-1]][count % 3])
        keys.append(path.name.removesuffix(".symgrad"))
    assert answers() == ["15.0"]
    assert keys and all(disk.read(key) is not None for key in keys)


FULL = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
# Permission bits would not stop root.
READ_ONLY = """
import errno, os, sys

def refuse_changes(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.mkdir", "os.rename", "os.remove", "os.utime"):
        if str(arguments[0]).startswith(os.environ["SYMGRAD_CACHE_DIR"]):
            raise OSError(errno.EROFS, "Read-only file system")

sys.addaudithook(refuse_changes)
"""


@pytest.mark.parametrize(
    "trouble", [pytest.param(FULL, marks=needs_rlimit), READ_ONLY], ids=["full", "read-only"]
)
def test_a_cache_that_cannot_be_written(trouble, folder):
    assert answers(before=trouble) == ["15.0"]
    assert list(folder.iterdir()) == []

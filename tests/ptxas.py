"""NVIDIA's assembler, which needs no GPU. It is the judge of whether our PTX is valid."""

import functools
import re
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import pytest

from symgrad.runtime.cuda.ptx import to_ptx

_REPORT = re.compile(
    r"Function properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores.*?"
    r"Used (\d+) registers",
    re.DOTALL,
)


class Usage(NamedTuple):
    stack_bytes: int
    spilled_bytes: int
    registers: int


@functools.cache
def program():
    try:
        files = metadata.files("nvidia-cuda-nvcc")
    except metadata.PackageNotFoundError:
        return None
    return next(each.locate() for each in files if each.name == "ptxas")


def assemble(kernels, architecture):
    """What each distinct kernel uses. They go into one file, since starting ptxas is slow."""
    if program() is None:
        pytest.skip("ptxas is not installed")
    kernels = [*dict.fromkeys(kernels)]
    first, *others = to_ptx(kernels, architecture)
    bodies = (text.partition(".address_size 64")[2] for text in others)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "all.ptx").write_text("".join([first, *bodies]))
        command = [program(), f"-arch={architecture}", "-v", "-Werror", "all.ptx"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    usage = {name: Usage(*map(int, numbers)) for name, *numbers in _REPORT.findall(run.stderr)}
    return [usage[kernel.name] for kernel in kernels]

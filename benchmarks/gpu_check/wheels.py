"""Gathers pycuda and symgrad's dependencies, for a GPU machine with this Python and no network.

It needs a package index, a C++ compiler and the CUDA toolkit's headers, but no GPU or driver.
"""

import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from benchmarks.gpu_check.needs import dependencies

_DRIVER_FUNCTION = re.compile(r"\bCUresult\s+(cu\w+)\s*\(")


def _pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", *arguments], check=True)


def _download(destination):
    """NumPy is left out: the machine has its own, which its other packages were built against."""
    with tempfile.TemporaryDirectory() as folder:
        _pip("download", "--only-binary=:all:", "-d", folder, *dependencies())
        for wheel in Path(folder).iterdir():
            if not wheel.name.startswith("numpy-"):
                _recompress(wheel, Path(destination, wheel.name))


def _recompress(wheel, target):
    """LZMA saves a third of LLVM's library. Both pip and `zipfile` unpack it."""
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.infolist():
            new.writestr(member, old.read(member), zipfile.ZIP_LZMA)


def _link_stub(toolkit, folder):
    """A libcuda to link against. It defines every function, or the linker would drop it."""
    headers = "#include <cuda.h>\n#include <cudaProfiler.h>\n"
    compiler = ["cc", "-x", "c", "-", f"-I{toolkit}/include"]
    declared = subprocess.check_output([*compiler, "-E"], input=headers, text=True)
    source = "".join(f"void {name}(void) {{}}\n" for name in {*_DRIVER_FUNCTION.findall(declared)})
    library = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so"]
    subprocess.run([*compiler, *library], input=source, text=True, check=True)


def _build_pycuda(toolkit, destination):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _link_stub(toolkit, folder)
        _pip("download", "--no-deps", "--no-binary=pycuda", "-d", folder, "pycuda")
        with tarfile.open(next(folder.glob("pycuda-*.tar.gz"))) as archive:
            archive.extractall(folder / "source", filter="data")
        [source] = (folder / "source").iterdir()
        settings = {
            "CUDA_ROOT": toolkit,
            "CUDA_ENABLE_CURAND": False,
            "CUDADRV_LIB_DIR": [name],
            "CXXFLAGS": ["-g0"],
            "LDFLAGS": ["-s"],
        }
        (source / "siteconf.py").write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()))
        _pip("wheel", "--no-deps", "-w", destination, source)


def main(toolkit, destination):
    if not Path(toolkit, "include", "cuda.h").exists():
        sys.exit(f"building pycuda needs cuda.h, which {toolkit} lacks: set CUDA_HOME")
    Path(destination).mkdir(exist_ok=True)
    _download(destination)
    _build_pycuda(toolkit, destination)


if __name__ == "__main__":
    main(*sys.argv[1:])

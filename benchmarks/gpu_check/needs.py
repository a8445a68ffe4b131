"""Fails, and says why, if this Python lacks a package that the check cannot do without.

It takes the check's own arguments.
"""

import sys
from importlib.util import find_spec

_OF_SYMGRAD = "numpy llvmlite ml_dtypes platformdirs networkx click rich safetensors"
_OF_THE_TESTS = "pytest hypothesis scipy mpmath"


def main(*arguments):
    needed = f"{_OF_SYMGRAD} {_OF_THE_TESTS}".split()
    if not any("cuda-sim" in argument for argument in arguments):
        needed.append("pycuda")
    if missing := [name for name in needed if find_spec(name) is None]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}")


if __name__ == "__main__":
    main(*sys.argv[1:])

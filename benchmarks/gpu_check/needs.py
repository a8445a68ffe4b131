"""Fails, and says why, if this Python lacks a package that the check cannot do without.

It takes the check's own arguments.
"""

import sys
from configparser import ConfigParser
from importlib import metadata
from pathlib import Path

_OF_THE_TESTS = ["pytest", "hypothesis", "scipy", "mpmath"]


def dependencies():
    """symgrad's own, with the versions that it accepts."""
    setup = ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    return setup["options"]["install_requires"].strip().splitlines()


def unmet(requirements):
    """Those that are not installed in a version that suits."""
    try:
        from packaging.requirements import Requirement
    except ImportError:
        return ["pytest"]  # which would have brought it

    def is_met(requirement):
        try:
            version = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            return False
        return requirement.specifier.contains(version, prereleases=True)

    return [text for text in requirements if not is_met(Requirement(text))]


def main(*arguments):
    is_simulated = any("cuda-sim" in argument for argument in arguments)
    if missing := unmet([*dependencies(), *_OF_THE_TESTS, *([] if is_simulated else ["pycuda"])]):
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}")


if __name__ == "__main__":
    main(*sys.argv[1:])

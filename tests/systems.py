"""Marks for tests that need what only some operating systems have."""

import os
import sys

import pytest


def _limits_addresses():
    """qemu accepts the limit, and ignores it."""
    if sys.platform != "linux":
        return False
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (1 << 62, hard))
    is_limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
    resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
    return is_limited


needs_rlimit_as = pytest.mark.skipif(not _limits_addresses(), reason="it needs RLIMIT_AS")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's /proc")
needs_rlimit = pytest.mark.skipif(os.name != "posix", reason="it needs setrlimit")
needs_owners = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX owners and modes")

"""Marks for tests that need what only some operating systems have."""

import os
import sys

import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's /proc")
needs_rlimit = pytest.mark.skipif(os.name != "posix", reason="it needs setrlimit")
needs_owners = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX owners and modes")

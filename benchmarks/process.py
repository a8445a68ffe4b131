"""A worker's process, which runs only while it answers a request."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys

from benchmarks.contenders import CONTENDERS, ROOT, environment
from benchmarks.protocol import NoResult


class Process:
    def __init__(self, contender, cache, settings):
        python = CONTENDERS[contender].python
        if not python.exists():
            raise NoResult(f"missing: there is no {CONTENDERS[contender].venv}")
        self._timeout = settings.timeout
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._child = subprocess.Popen(
                [python, "-m", "benchmarks.worker", str(theirs.fileno())],
                cwd=ROOT,
                env=environment(settings.threads, cache),
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__,  # standard output is for the tables alone
                pass_fds=[theirs.fileno()],
                process_group=0,  # so that signals also reach the compilers that it starts
            )
        self.pid = self._child.pid

    def ask(self, request, *arguments):
        """Calls a method of the `Worker`, then freezes it: idle thread pools spin for a while."""
        self._signal(signal.SIGCONT)
        try:
            self._connection.send((request, arguments))
            if not self._connection.poll(self._timeout):
                raise NoResult(f"timed out after {self._timeout:g} s")
            reply = self._connection.recv()
        except (EOFError, ConnectionError):
            raise NoResult(f"crashed with status {self._child.wait()}") from None
        finally:
            self._signal(signal.SIGSTOP)
        if isinstance(reply, NoResult):
            raise reply
        return reply

    def _signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._signal(signal.SIGKILL)
        self._child.wait()
        self._connection.close()

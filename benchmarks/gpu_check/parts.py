"""Runs the parts of the check, each in a process of its own and within a time limit."""

import collections
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from typing import NamedTuple

from benchmarks.contenders import ROOT
from benchmarks.gpu_check.timing import FIGURE
from symgrad.runtime.processors import thread_count

_MOST_PROCESSES = 8  # each has a context on the GPU
_GRACE = 4  # the seconds in which an interrupted pytest may say what has failed
_OUTCOME = re.compile(r"^(?=.*\[ *\d+%\]).*?\b(PASSED|FAILED|ERROR|SKIPPED)\b.*\n", re.MULTILINE)


class Verdict(NamedTuple):
    text: str
    is_good: bool
    seconds: float


@dataclass(frozen=True)
class Session:
    target: str
    size: str
    cache: str
    deadline: float

    def _run(self, command, seconds, **settings):
        """What it printed, and its status, or `None` if the time ran out."""
        seconds = min(seconds, self.deadline - time.monotonic()) - _GRACE
        if seconds <= 0:
            return "", None
        environment = {
            **os.environ,
            "SYMGRAD_TEST_TARGETS": self.target,
            "SYMGRAD_CACHE_DIR": self.cache,
            "SYMGRAD_TENSOR_CORES": "0",
            "GPU_CHECK_SIZE": self.size,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # a stray plugin's warning would be an error
            "PYTHONUNBUFFERED": "1",
            **settings,
        }
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            child = subprocess.Popen(command, cwd=ROOT, env=environment, process_group=0, **streams)
            try:
                status = child.wait(seconds)
            except subprocess.TimeoutExpired:
                status = None
                child.send_signal(signal.SIGINT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_GRACE)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            log.seek(0)
            return log.read(), status

    def test(self, selection, seconds, is_sample=False):
        """Of a sample, as much as the time allows is enough."""
        began, processes = time.monotonic(), min(thread_count(), _MOST_PROCESSES)
        options = ["-v", "--tb=short", "--color=no", "-p", "no:cacheprovider"]
        if find_spec("xdist"):
            options += ["-p", "xdist.plugin", f"-n{processes}"]
        output, status = self._run([sys.executable, "-m", "pytest", *options, *selection], seconds)
        counts = collections.Counter(_OUTCOME.findall(output))
        notes = [f"{count} {outcome.lower()}" for outcome, count in counts.items()]
        if status is None:
            notes.append("out of time")
        has_failures = counts["FAILED"] or counts["ERROR"] or status not in (0, None)
        is_good = bool(counts["PASSED"] and not has_failures and (status == 0 or is_sample))
        if not is_good:
            print(_OUTCOME.sub("", output), flush=True)
        return Verdict(", ".join(notes) or "no test ran", is_good, time.monotonic() - began)

    def figures(self, python, contender, names, seconds, **settings):
        """The seconds that a call takes, for each of the names that could be timed."""
        script = ["-m", "benchmarks.gpu_check.timing", contender, self.target, self.size, *names]
        output, status = self._run([python, *script], seconds, **settings)
        found = re.findall(rf"^{FIGURE} (\S+) (\S+)$", output, re.MULTILINE)
        if len(found) < len(names):
            print(
                output if status is not None else f"{output}{contender} ran out of time", flush=True
            )
        return {name: float(figure) for name, figure in found}

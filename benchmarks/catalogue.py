"""Finds the benchmarks, and gives all kinds one interface for the harness."""

import functools
import inspect
import itertools
import pkgutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

import benchmarks
from benchmarks import language, micro, pretrained, programs, pytorch, scientific, workloads
from benchmarks.contenders import CONTENDERS, ROOT
from benchmarks.protocol import NoResult
from benchmarks.pytorch.support import VERSIONS as TORCH_VERSIONS


class Entry(NamedTuple):
    """What one process runs. A contender may have several variants in a micro-benchmark."""

    contender: str
    variant: str = ""

    def __str__(self):
        return ", ".join(filter(None, self))


@dataclass(frozen=True)
class Benchmark:
    name: str
    sizes: tuple[tuple[str, int], ...] = ()  # those that differ from the defaults

    tolerance = 1e-4  # of the contenders' agreement
    may_cancel = (
        False  # if elements may be nearly zero, errors are relative to their array's largest
    )

    def __str__(self):
        sizes = ",".join(f"{name}={size}" for name, size in self.sizes)
        return f"{self.name}:{sizes}" if sizes else self.name

    @property
    def module(self):
        return import_module(f"{self.package.__name__}.{self.name}")

    @property
    def summary(self):
        return self.module.__doc__.splitlines()[0]

    def setting(self, name, default):
        """A constant that the benchmark's module, or else its kind, may set."""
        return getattr(self.module, name, getattr(self, name, default))

    def problem(self):
        """The same numbers in every process."""
        return self.module.problem(np.random.default_rng(0), **dict(self.sizes))

    def make_files(self):
        """Makes what the contenders will read, before any of them starts."""


class Workload(Benchmark):
    package = workloads

    def entries(self):
        return [Entry(name) for name, contender in CONTENDERS.items() if contender.framework]

    def prepare(self, entry):
        """Does the imports and makes the data. Returns a function that builds the call to time."""
        contender = self._taking_part(entry)
        models = [f"{self.module.__name__}.{dialect}" for dialect in contender.dialects]
        if (model := next(filter(find_spec, models), None)) is None:
            raise NoResult(f"not run: there is no {models[-1]}")
        framework = import_module(f"benchmarks.frameworks.{contender.framework}")
        loss, problem = import_module(model).loss, self.problem()

        def build():
            step, batches = framework.training_step(loss, problem), itertools.cycle(problem.batches)
            return lambda: step(*next(batches))

        return build

    def _taking_part(self, entry):
        if reason := getattr(self.module, "NOT_RUN", {}).get(entry.contender):
            raise NoResult(f"not run: {reason}")
        return CONTENDERS[entry.contender]


class Pretrained(Workload):
    package = pretrained
    may_cancel = True

    def entries(self):
        return [Entry(name) for name, contender in CONTENDERS.items() if contender.runner]

    def make_files(self):
        """In a process of its own, as it may need torch. Should it fail, the contenders say so."""
        command = [sys.executable, "-m", "benchmarks.models.files", str(self.module.MODEL)]
        subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=False)

    def prepare(self, entry):
        runner = import_module(f"benchmarks.models.{self._taking_part(entry).runner}")
        source, (batches, _, tuning) = runner.source(self.module.MODEL), self.problem()

        def build():
            step = runner.tuning_step(source, tuning) if tuning else runner.predictor(source)
            rotation = itertools.cycle(batches)
            return lambda: step(next(rotation))

        return build


class Serving(Pretrained):
    """A step serves every request. It keeps one vector of each answer, to check agreement."""

    package = benchmarks

    def entries(self):
        return list(map(Entry, self.module.CONTENDERS))

    def prepare(self, entry):
        runner = import_module(f"benchmarks.models.{CONTENDERS[entry.contender].runner}")
        source, requests = runner.source(self.module.MODEL), self.problem().batches

        def build():
            predict = runner.predictor(source)
            return lambda: np.array([predict(request)[-1, 0].copy() for request in requests])

        return build


class Micro(Benchmark):
    package = micro

    def entries(self):
        return [Entry(*key) for key in self.module.VERSIONS]

    def prepare(self, entry):
        version, operands = self.module.VERSIONS[entry], self.problem()
        return lambda: version(*operands)


class Program(Micro):
    package = programs


class Language(Micro):
    package = language
    may_cancel = True
    CHECKED_CALLS, MOST_WINDOWS = 1, 7  # a call takes about a second
    BOUNDS_MEMORY = True  # by the first peer's, whose weights are as wide

    def make_files(self):
        """Should this fail, the contenders say so."""
        script, formats = f"{language.__name__}.support.files", self.setting("GGUF", [])
        command = [sys.executable, "-m", script, self.module.REPOSITORY, *formats]
        subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=False)

    def prepare(self, entry):
        from benchmarks.language.support.files import folder_of

        build = self.module.VERSIONS[entry](folder_of(self.module.REPOSITORY))
        return functools.partial(build, *self.problem())


class TorchModel(Benchmark):
    package = pytorch
    CHECKED_CALLS, MOST_WINDOWS = 3, 11  # the third call shows what the first learnt

    def entries(self):
        return [Entry(*key) for key in TORCH_VERSIONS]

    def prepare(self, entry):
        return TORCH_VERSIONS[entry](self.problem())


class Scientific(Benchmark):
    package = scientific
    tolerance, may_cancel = 1e-8, True
    CHECKED_CALLS, MOST_WINDOWS = 2, 7  # which fit all of them into five minutes

    @property
    def required(self):
        return self.setting("REQUIRED", 1)

    def entries(self):
        return [Entry("symgrad"), Entry("jax")]

    def program(self, namespace):
        return functools.partial(self.module.program, namespace)

    def prepare(self, entry):
        namespace = import_module(f"benchmarks.frameworks.{entry.contender}_namespace")
        program, operands = self.program(namespace), self.problem()
        return lambda: namespace.jitted(program, operands)


class Study(Micro):
    """Versions of one step in symgrad alone."""

    package = benchmarks

    def baseline(self, entry):
        """The version that another one's times are set against."""
        if choose := getattr(self.module, "baseline", None):
            return entry._replace(variant=choose(entry.variant))
        return self.entries()[0]


def _kinds():
    found = {
        module.name: kind
        for kind in (Workload, Pretrained, Language, TorchModel, Program, Scientific, Micro)
        for module in pkgutil.iter_modules(kind.package.__path__)
        if module.name not in ("__main__", "support")
    }
    found["serving"] = Serving
    return found | dict.fromkeys(("recomputation", "scaling", "depth", "writes"), Study)


def names():
    return list(_kinds())


def names_of(kind):
    return [name for name, own in _kinds().items() if own is kind]


GROUPS = {"scientific": Scientific, "language": Language, "pytorch": TorchModel}


def everything():
    return [*names(), *(f"{name}:odd" for name in names_of(Workload))]


def find(spec):
    """The benchmark for a text such as `mlp`, `mlp:odd` or `mlp:batch=100,hidden=500`."""
    name, _, listed = spec.partition(":")
    if (kind := _kinds().get(name)) is None:
        raise ValueError(f"{name!r} is not one of {', '.join(names())}")
    if listed == "odd" and kind is Workload:
        return kind(name, tuple(kind(name).module.ODD_SIZES.items()))
    _, *known = inspect.signature(kind(name).module.problem).parameters
    sizes = {}
    for setting in filter(None, listed.split(",")):
        key, _, size = setting.partition("=")
        if key not in known:
            raise ValueError(f"{name} has no size {key!r}; it has {', '.join(known)}")
        if not size.isdecimal() or int(size) == 0:
            raise ValueError(f"{key} must be a positive integer, not {size!r}")
        sizes[key] = int(size)
    return kind(name, tuple(sizes.items()))

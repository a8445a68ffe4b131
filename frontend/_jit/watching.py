"""Finds the Python state that a trace can depend on, by following the code that runs.

A profile hook reports each function as it first starts, before it can change anything. Its bytecode
gives the globals, closure cells and attributes that it mentions, and the heap walk follows those.
"""

from __future__ import annotations

import contextlib
import datetime
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from types import (
    FrameType,
)
from typing import Any

from symgrad._jit import places
from symgrad._jit.heap import Heap, stores
from symgrad._jit.mentions import Mentions, Use, mentions_of
from symgrad._jit.packages import USER, is_users, package_of
from symgrad._jit.places import Item

_FRESH_VALUES = {"urandom", "now", "utcnow", "today"}
_DATES = datetime.date, datetime.datetime
_COPIERS = {"dataclasses", "copy", "pickle"}  # which read every attribute of what they are given


class Watcher(Heap):
    def __init__(self, is_tracing: Callable[[], bool]) -> None:
        """While `is_tracing` is false, as when a layer makes its weights, code is not followed."""
        super().__init__()
        self._is_tracing = is_tracing
        self._base: FrameType | None = None
        self._has_run: set[int] = set()
        self._imports: set[str] = set()

    @contextlib.contextmanager
    def following_calls(self, base: FrameType) -> Iterator[None]:
        """Follows the calls made in this `with` block, which stands in the frame `base`."""
        has_run, self._base = self._has_run, base

        def on_event(frame: FrameType, event: str, callee: Any) -> None:
            if event == "call" and id(frame.f_code) not in has_run and self._is_tracing():
                self._enter(frame)
            elif event == "c_call" and callee.__name__ in _FRESH_VALUES and self._is_tracing():
                self._note_fresh_value(frame, callee)

        profiler: Any = sys.getprofile()
        sys.setprofile(on_event)
        try:
            yield
        finally:
            self._base = None
            was_displaced = sys.getprofile() is not on_event
            sys.setprofile(profiler if callable(profiler) else None)
            if hasattr(profiler, "enable"):  # cProfile's is not a function
                profiler.enable()
        if was_displaced:
            self.volatile.append("code that ran under another profiler")
        self._find_imports()
        self._watch_caches()
        if self.has_seen("parameters", "named_parameters", "params", "get_parameters"):
            for place in self._weight_counts:  # a list of weights lacks those that are made later
                place.is_read = True

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """A block whose calls are not followed, for a library whose result is known to repeat."""
        hook = sys.getprofile()
        sys.setprofile(None)
        try:
            yield
        finally:
            sys.setprofile(hook)

    def has_seen(self, *names: str) -> bool:
        """Whether the user's code that has run mentions any of these."""
        mentions = map(mentions_of, self._codes[USER])
        return any(name in x.attributes or name in x.variables for x in mentions for name in names)

    def _enter(self, frame: FrameType) -> None:
        code, package = frame.f_code, package_of(frame.f_globals.get("__name__"))
        if package in _COPIERS:
            if frame.f_back and is_users(frame.f_back):
                self._become_reflective()
        elif package != USER or not self._is_importing(frame):
            self._has_run.add(id(code))
            self._codes[package].append(code)
            for holder in [*self._holders[package]]:
                self._scan(holder, mentions_of(code), package)
            if package == USER:
                self._follow_variables(frame, mentions_of(code))
        self._drain()

    def _note_fresh_value(self, frame: FrameType, builtin: Any) -> None:
        """These are not found in the heap: `default_rng()` makes its generator during the trace."""
        if builtin is os.urandom and not self._is_importing(frame):
            self.volatile.append("the system's random bytes, as a generator without a seed does")
        elif is_users(frame) and any(builtin.__self__ is x for x in _DATES):
            self.volatile.append("the clock")

    def _is_importing(self, frame: FrameType) -> bool:
        """Whether the frame is part of an import that the traced code began, and so runs once."""
        for caller, _ in traceback.walk_stack(frame):
            if caller is self._base or caller.f_code.co_filename.startswith("<frozen importlib"):
                return caller is not self._base
        return False

    def _follow_variables(self, frame: FrameType, mentions: Mentions) -> None:
        scope, variables = frame.f_globals, mentions.variables
        if "globals" in variables:
            variables = {name: {Use()} for name in scope if not name.startswith("_")} | variables
        for name, uses in variables.items():
            if name in frame.f_code.co_freevars:
                for cell in self._closures[name]:
                    self._use(self._place(places.ClosureCell, cell, None, name), uses)
            elif name not in frame.f_code.co_cellvars and (name in scope or stores(uses)):
                self._use(self._place(Item, scope, name, name), uses)
        for name, level in mentions.imports:
            with contextlib.suppress(ImportError):
                full = importlib.util.resolve_name("." * level + name, scope.get("__package__"))
                self._imports |= {full, full.partition(".")[0]}
        self._find_imports()
        if mentions.is_reflective:
            self._become_reflective()

    def _find_imports(self) -> None:
        for name in self._imports & sys.modules.keys():
            self._reach(sys.modules[name], name, self)

"""Gives random streams new keys in other processes, so that workers do not repeat each other.

Each new key follows from the old state and from which child, task or rank it is for. So a program
that calls `sg.seed` still repeats itself. A stream with a `seed=` of its own is left alone.
"""

from __future__ import annotations

import enum
import os
from weakref import WeakKeyDictionary

from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Node
from symgrad.ir.streams import PROCESS, branched
from symgrad.params import Parameter, locked

_copies_sent: WeakKeyDictionary[Parameter, int] = WeakKeyDictionary()
"""For each stream that is re-keyed in other processes, how many copies have been sent."""


class _BranchReason(enum.IntEnum):
    FORK = enum.auto()
    PICKLE = enum.auto()
    RANK = enum.auto()


def watch(variable: Node, stream: Parameter) -> None:
    if not variable.attrs["init"].is_fixed:
        _copies_sent.setdefault(stream, 0)


def key_for_copy(stream: Parameter) -> Array | None:
    """The state for the next copy that goes to another process, if this is a watched stream."""
    with locked([stream]):
        if stream not in _copies_sent or stream.storage is None:
            return None
        _copies_sent[stream] += 1
        return branched(stream.storage.host(), (_BranchReason.PICKLE, _copies_sent[stream]))


def become_rank(rank: int) -> None:
    """Sets this process's streams apart from those of other ranks, future streams included."""
    if rank != PROCESS.rank:
        PROCESS.rank = rank
        with locked(list(_copies_sent)):
            _branch_all(_BranchReason.RANK, rank)


def _branch_all(cause: _BranchReason, number: int) -> None:
    for stream in list(_copies_sent):
        # A forked child cannot reach a GPU, and so cannot call a function that runs there either.
        storage = stream.storage
        if storage is not None and (cause is not _BranchReason.FORK or storage.is_on_host):
            storage.claim()[...] = branched(storage.host(), (cause, number))


def _before_fork() -> None:
    PROCESS.forks += 1


def _in_child() -> None:
    _branch_all(_BranchReason.FORK, PROCESS.forks)
    PROCESS.ancestry, PROCESS.forks = (*PROCESS.ancestry, PROCESS.forks), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)

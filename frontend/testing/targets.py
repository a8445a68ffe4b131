"""Which targets a check runs on."""

from __future__ import annotations

import os
from collections.abc import Iterable

from symgrad.compiler.targets import find_target
from symgrad.ir.errors import InputError

_DEFAULT = "llvm"


def chosen_targets(exclude: Iterable[str] | None, only: Iterable[str] | None) -> list[str]:
    """A target that is not run by default, such as `'numpy'`, is run when `only` names it."""
    excluded, wanted = _names(exclude), _names(only)
    listed = os.environ.get("SYMGRAD_TEST_TARGETS", "").replace(",", " ").split()
    for name in listed:
        try:
            find_target(name)
        except InputError as problem:
            raise InputError(f"SYMGRAD_TEST_TARGETS: {problem}") from None
    available = [name for name in wanted if _exists(name)]
    for candidates in (listed or [_DEFAULT, *available], [_DEFAULT], available):
        allowed = [n for n in candidates if n not in excluded and (only is None or n in wanted)]
        if allowed:
            return list(dict.fromkeys(allowed))
    raise ValueError(f"no target is left by exclude_targets={exclude!r}, only_targets={only!r}")


def _names(names: Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _exists(name: str) -> bool:
    try:
        find_target(name)
    except InputError:
        return False
    return True

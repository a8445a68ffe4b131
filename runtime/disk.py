"""The on-disk cache: byte strings under keys. Any failure is treated as a miss.

A key is a `cache.digest`, a dot and the kind of entry. Files with other names are left alone.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import stat
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from symgrad.ir.errors import InputError

_DEFAULT_LIMIT_BYTES = 2 << 30
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_SUFFIX = ".symgrad"
_OUR_FILE = re.compile(rf"[0-9a-f]{{64}}\.[\w.-]+{re.escape(_SUFFIX)}")


class Usage(NamedTuple):
    entries: int
    bytes: int


class _Entry(NamedTuple):
    last_use: int
    bytes: int
    path: str


def folder() -> Path:
    if chosen := os.environ.get("SYMGRAD_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("symgrad", appauthor=False)


def limit() -> int:
    """The most bytes that the entries should take together."""
    setting = os.environ.get("SYMGRAD_CACHE_LIMIT", "").strip()
    if not setting:
        return _DEFAULT_LIMIT_BYTES
    size = re.fullmatch(r"([0-9]{1,20}) ?(?:([KMGT])(?:iB)?)?", setting)
    if not size:
        raise InputError(f"SYMGRAD_CACHE_LIMIT must be a size such as 500M or 4G, not {setting!r}")
    return int(size[1]) << 10 * " KMGT".index(size[2] or " ")


def usage() -> Usage:
    return _total(_entries(folder()))


def clear() -> Usage:
    """Deletes every entry that it can, and returns their count and size."""
    return _total([entry for entry in _entries(folder()) if _delete(entry.path)])


def distrust() -> str | None:
    """Why the folder is not used, as in "other users can write to it". None if it is used."""
    try:
        return _exposure(folder().stat())
    except OSError:
        return None


def read(key: str) -> memoryview | None:
    """The entry under a key, if it is there and intact."""
    home = folder()
    path = home / f"{key}{_SUFFIX}"
    try:
        if not _is_trusted(home):
            return None
        with open(path, "rb") as file:
            # The folder may have been swapped since, or have been open to others in the past.
            if _exposure(os.fstat(file.fileno())):
                return None
            entry = memoryview(file.read())
    except OSError:
        return None
    checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, [content]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # most file systems keep no exact time of access
    return content


def write(key: str, chunks: Sequence[bytes | memoryview]) -> None:
    """Stores the chunks end to end. Readers see the whole entry or none of it."""
    size, capacity = _CHECKSUM_BYTES + sum(map(len, chunks)), limit()
    if size > capacity:
        return
    home = folder()
    draft = home / f"{key}.{os.urandom(8).hex()}.draft{_SUFFIX}"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_trusted(home):
            return
        # There is no fsync: the checksum catches what a power cut leaves behind.
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.writelines([_checksum(key, chunks), *chunks])
        draft.replace(home / f"{key}{_SUFFIX}")
        # Listing the folder is slow, so it is done about once for each 2% of the limit written.
        if int.from_bytes(os.urandom(16)) % capacity < 50 * size:
            _evict(home, capacity)
    except OSError:
        pass
    finally:
        _delete(draft)


def _checksum(key: str, chunks: Sequence[bytes | memoryview]) -> bytes:
    # Covers the key too, so that an entry is good under its own name alone.
    checksum = hashlib.sha256(key.encode())
    for chunk in chunks:
        checksum.update(chunk)
    return checksum.digest()


def _is_trusted(home: Path) -> bool:
    """Entries are machine code, so whoever can write to the folder could run as this user."""
    reason = _exposure(home.stat())
    if reason:
        _warn_once(
            f"symgrad compiles without its cache in {home}, because {reason}. "
            "Set SYMGRAD_CACHE_DIR to a folder that only you can write to"
        )
    return not reason


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _exposure(status: os.stat_result) -> str | None:
    """How someone other than this user and root could change a file or folder."""
    if not hasattr(os, "geteuid"):
        return None
    if status.st_uid not in (0, os.geteuid()):
        return "another user owns it"
    by_group = status.st_mode & stat.S_IWGRP and not _is_own_group(status.st_gid, os.geteuid())
    return "other users can write to it" if by_group or status.st_mode & stat.S_IWOTH else None


@functools.cache
def _is_own_group(group_id: int, user_id: int) -> bool:
    """Many systems give each user a group of one, and let it write to every new folder."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(group_id), pwd.getpwuid(user_id)
    except KeyError:
        return False
    return group_id == user.pw_gid and {group.gr_name, *group.gr_mem} == {user.pw_name}


def _entries(home: Path) -> list[_Entry]:
    """Lists the cache's files, with temporary ones, so that those a killed process left expire."""
    entries = []
    with contextlib.suppress(OSError), os.scandir(home) as files:
        for file in files:
            if _OUR_FILE.fullmatch(file.name):
                with contextlib.suppress(OSError):
                    status = file.stat(follow_symlinks=False)
                    entries.append(_Entry(status.st_mtime_ns, status.st_size, file.path))
    return entries


def _total(entries: Sequence[_Entry]) -> Usage:
    return Usage(len(entries), sum(entry.bytes for entry in entries))


def _evict(home: Path, capacity: int) -> None:
    for entry in sorted(_entries(home), reverse=True):
        capacity -= entry.bytes
        if capacity < 0:
            _delete(entry.path)


def _delete(path: str | Path) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True

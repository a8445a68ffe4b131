"""The cache folder: byte strings under keys. Whatever goes wrong with it is only a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

_CAPACITY_BYTES = 2 << 30
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_SUFFIX = ".symgrad"  # the folder may hold a user's own files too, which are never evicted


def folder() -> Path:
    if chosen := os.environ.get("SYMGRAD_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("symgrad", appauthor=False)


def _checksum(key: str, chunks: Sequence[bytes | memoryview]) -> bytes:
    # Covers the key too, so that an entry is good under its own name alone.
    checksum = hashlib.sha256(key.encode())
    for chunk in chunks:
        checksum.update(chunk)
    return checksum.digest()


def _is_trusted(descriptor: int) -> bool:
    """Entries are machine code, so one that another user left in a shared folder is not run."""
    return not hasattr(os, "geteuid") or os.fstat(descriptor).st_uid in (0, os.geteuid())


def read(key: str) -> memoryview | None:
    """The entry under a key, which must be a plain file name, if it is there and intact."""
    try:
        with open(folder() / f"{key}{_SUFFIX}", "rb") as file:
            if not _is_trusted(file.fileno()):
                return None
            entry = memoryview(file.read())
    except OSError:
        return None
    checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return content if checksum == _checksum(key, [content]) else None


def write(key: str, chunks: Sequence[bytes | memoryview]) -> None:
    """Stores the chunks end to end. Readers see the whole entry or none of it."""
    home = folder()
    draft = home / f"{key}.{os.urandom(8).hex()}.draft{_SUFFIX}"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # There is no fsync: the checksum catches what a power cut leaves behind.
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
            file.writelines([_checksum(key, chunks), *chunks])
        draft.replace(home / f"{key}{_SUFFIX}")
        # Listing the folder is slow, so it is done about once for each 2% of the capacity written.
        if int.from_bytes(os.urandom(8)) % _CAPACITY_BYTES < 50 * sum(map(len, chunks)):
            _evict(home)
    except OSError:
        pass
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _evict(home: Path) -> None:
    """Deletes the least recently used entries, and abandoned drafts, that exceed the capacity."""
    files = []
    for path in home.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            status = path.stat()
            files.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    kept = 0
    for _, size, path in sorted(files, reverse=True):
        if kept + size <= _CAPACITY_BYTES:
            kept += size
        else:
            path.unlink(missing_ok=True)

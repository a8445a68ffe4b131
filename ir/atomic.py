"""Replacing a file so that a crash at any moment leaves the old one or the new one, whole."""

import contextlib
import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_DRAFT_PREFIX = ".symgrad-draft-"
_ABANDONED_AFTER_SECONDS = 3600


@contextlib.contextmanager
def replacing(path: str) -> Iterator[Path]:
    """Yields a temporary path. If the block succeeds, that is synced and renamed to `path`."""
    final = Path(os.path.realpath(path))  # a link keeps pointing at the file
    _check_replaceable(final)
    _remove_abandoned_drafts(final.parent)
    # A folder, so that it also holds whatever temporary files the writer makes beside the draft.
    with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=final.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch()
        mode = (final if final.exists() else draft).stat().st_mode
        yield draft
        with open(draft, "rb+") as file:
            with contextlib.suppress(OSError):  # some file systems have no modes
                draft.chmod(mode)
            os.fsync(file.fileno())
        draft.replace(final)
    _sync_folder(final.parent)


def _check_replaceable(final: Path) -> None:
    """A rename would also replace a device, or a file that its owner has protected."""
    if final.exists() and not final.is_file():
        raise OSError(
            errno.EINVAL, "it is a folder" if final.is_dir() else "it is not a plain file"
        )
    if final.exists() and not os.access(final, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    if not final.parent.is_dir():
        raise OSError(errno.ENOENT, f"there is no folder {str(final.parent)!r}")


def _remove_abandoned_drafts(folder: Path) -> None:
    """A process that is killed leaves its draft behind. A recent one may still be in use."""
    for draft in folder.glob(f"{_DRAFT_PREFIX}*"):
        with contextlib.suppress(OSError):
            written = max(entry.stat().st_mtime for entry in (draft, *draft.iterdir()))
            if time.time() - written > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(draft)


def _sync_folder(folder: Path) -> None:
    """Makes a rename survive a power cut, on the systems that can open and sync a folder."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:
        return
    try:
        os.fsync(descriptor)
    except OSError as problem:
        if problem.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)

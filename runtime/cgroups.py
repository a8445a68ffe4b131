"""The limits of Linux's control groups, v1 and v2, which containers, Slurm and systemd set."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_SELF = Path("/proc/self")


def limits(controller: str, *file_names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group that sets them: this process's, and its ancestors.

    A group without a limit has "max" or -1 there, or lacks the file.
    """
    for folder in _folders(controller):
        with contextlib.suppress(OSError):
            words = [word for name in file_names for word in (folder / name).read_bytes().split()]
            if words and all(word.isdigit() for word in words):
                yield list(map(int, words))


@functools.cache
def _folders(controller: str) -> list[Path]:
    try:
        groups, mounts = _lines("cgroup"), _lines("mountinfo")
    except OSError:
        return []
    # Each version has its own file system. The one hierarchy of v2 names no controller.
    paths = {
        "cgroup" if controllers else "cgroup2": PurePosixPath(path)
        for _, controllers, path in (line.split(":", 2) for line in groups)
        if not controllers or controller in controllers.split(",")
    }
    folders = []
    for line in mounts:
        fields = line.split(" ")
        kind, options = fields[fields.index("-") + 1], fields[-1].split(",")
        if kind in paths and (kind == "cgroup2" or controller in options):
            root, mount_point = map(_unescaped, fields[3:5])
            # A container mounts only part of the hierarchy. ".." leaves a namespace's part.
            if paths[kind].is_relative_to(root):
                group = paths[kind].relative_to(root)
                if ".." not in group.parts:
                    folders += [Path(mount_point, folder) for folder in (group, *group.parents)]
    return folders


def _lines(file_name: str) -> list[str]:
    return [os.fsdecode(line) for line in (_SELF / file_name).read_bytes().split(b"\n") if line]


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)

"""Finds the files of a Hugging Face checkpoint: a folder's weights, and an index's shards."""

import json
import os
from pathlib import Path, PureWindowsPath

from symgrad.ir.errors import InputError

_PATTERNS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "*.safetensors.index.json",
    "*.safetensors",
    "pytorch_model*.bin",  # so that the error says what these are
)


def file_in(folder: str) -> str:
    """The file in a folder that holds its weights, or lists its shards."""
    for pattern in _PATTERNS:
        found = sorted(path for path in Path(folder).glob(pattern) if not path.name.startswith("."))
        if len(found) > 1 and not pattern.endswith(".bin"):
            names = ", ".join(repr(path.name) for path in found)
            raise InputError(f"{folder!r} holds {names}: name one of them, or an index of shards")
        if found:
            return str(found[0])
    raise InputError(f"{folder!r} is not a file, and holds no safetensors file or index of shards")


def shards_of(index: str) -> dict[str, list[str]]:
    """Each shard's path, with the keys that the index says it holds."""
    try:
        document = json.loads(Path(index).read_bytes())
    except (OSError, ValueError, RecursionError) as problem:
        raise InputError(f"{index!r} cannot be read as a JSON index of shards: {problem}") from None
    places = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise InputError(f"{index!r} is no index of shards: it has no 'weight_map' of file names")
    shards: dict[str, list[str]] = {}
    for key, name in places.items():
        shards.setdefault(_beside(index, name), []).append(key)
    if missing := [Path(shard).name for shard in shards if not os.path.isfile(shard)]:
        raise InputError(
            f"{index!r} lists shards that are missing: {', '.join(map(repr, missing))}"
        )
    return shards


def _beside(index: str, name: str) -> str:
    """Only the name is checked, since Hugging Face's cache makes each shard a link elsewhere."""
    path = PureWindowsPath(name)  # which knows both separators, and drives
    if path.anchor or ".." in path.parts:
        raise InputError(f"{index!r} names the shard {name!r}, which is outside its folder")
    return str(Path(index).parent.joinpath(*path.parts))

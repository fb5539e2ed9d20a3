"""Our own datasets, and those of Hugging Face's `save_to_disk`: folders with files that are not data."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Sequence

from sparkprep.errors import InputError
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.seals import is_intact

_NOTES = ("dataset_info.json", "state.json", "dataset_dict.json")


def without_bookkeeping(files: list[TextFile]) -> list[TextFile]:
    """The files without metadata files, the caches of `map`, and shards left from an earlier save."""
    if (shards := _own_shards(files)) is not None:
        return [file for file in files if file.name in shards]
    arrows = [file for file in files if file.name.endswith(".arrow")]
    notes = {file.name: file for file in files if posixpath.basename(file.name) in _NOTES}
    if not (arrows and notes):
        return files
    left = set(notes)
    for folder in {posixpath.dirname(file.name) for file in arrows}:
        inside = [file.name for file in arrows if posixpath.dirname(file.name) == folder]
        state = notes.get(posixpath.join(folder, "state.json"))
        if state and state.location.filesystem and (shards := _shards(state, inside)):
            left |= set(inside) - shards
        else:
            left |= {name for name in inside if posixpath.basename(name).startswith("cache-")}
    return [file for file in files if file.name not in left]


def _own_shards(files: list[TextFile]) -> set[str] | None:
    """If the folder is a dataset of ours, the shards of its splits."""
    manifest = next((file for file in files if file.name == "manifest.json"), None)
    if not (manifest and manifest.location.filesystem and any(f.name.startswith("pipeline/") for f in files)):
        return None
    try:
        data = json.loads(b"".join(chunk for _, chunk in manifest.chunks()))
        names = {shard["path"] for split in data["splits"].values() for shard in split["shards"]}
        intact = is_intact(data)
    except (ValueError, KeyError, TypeError, AttributeError):  # Some other program's file of that name.
        return None
    if not intact:
        raise InputError(
            f"{manifest} was altered: its checksum is wrong or gone. Copy the whole folder again."
        )
    return _all_present(manifest, names, [file.name for file in files])


def _all_present(index: TextFile, names: set[str], present: Sequence[str]) -> set[str]:
    if missing := sorted(names - set(present)):
        raise InputError(f"{index} lists {missing[0]}, which is missing. Copy the whole folder again.")
    return names


def _shards(state: TextFile, present: Sequence[str]) -> set[str]:
    folder = posixpath.dirname(state.name)
    try:
        entries = json.loads(b"".join(chunk for _, chunk in state.chunks()))["_data_files"]
        names = {posixpath.join(folder, entry["filename"]) for entry in entries}
    except (ValueError, KeyError, TypeError):  # Some other program's file of that name.
        return set()
    return _all_present(state, names, present)

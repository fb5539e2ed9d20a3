"""Folders whose writer recorded which files hold the rows: ours, Hugging Face's, Spark's and Databricks'."""

from __future__ import annotations

import json
import posixpath
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from urllib.parse import unquote

from sparkprep.errors import InputError
from sparkprep.formats.files.listing import is_hidden
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.seals import is_intact

Files = dict[str, TextFile]  # Those below one folder, by their names there.
_OTHER_PROGRAM = (ValueError, KeyError, TypeError, AttributeError)  # Its file has the same name as a record.


def without_bookkeeping(files: list[TextFile]) -> list[TextFile]:
    """The files without hidden ones, records, caches, and what a failed or an earlier write left."""
    left = {file.name for file in files if is_hidden(file.name)}
    for mark, leftovers in _RECORDS.items():
        marks = map(re.compile(f"(.*/|){mark}").fullmatch, (file.name for file in files))
        for folder in {match[1] for match in marks if match and not is_hidden(f"{match[1]}file")}:
            below = {file.name.removeprefix(folder): file for file in _below(files, folder)}
            left.update(folder + name for name in leftovers(below, folder))
    return [file for file in files if file.name not in left]


def _below(files: list[TextFile], folder: str) -> list[TextFile]:
    """`files` are in order of name, and there may be a record in each of thousands of partitions."""
    start = bisect_left(files, folder, key=lambda file: file.name)
    return files[start : bisect_left(files, f"{folder}\U0010ffff", key=lambda file: file.name)]


def _of_ours(files: Files, folder: str) -> Iterator[str]:
    """A dataset inside the input is an earlier run's output, and is left out whole."""
    manifest = files["manifest.json"]
    if not any(name.startswith("pipeline/") for name in files):
        return
    if folder:
        yield from files
    else:
        try:
            data = json.loads(_text(manifest))
            shards = {shard["path"] for split in data["splits"].values() for shard in split["shards"]}
            intact = is_intact(data)
        except _OTHER_PROGRAM:
            return
        if not intact:
            raise InputError(
                f"{manifest} was altered: its checksum is wrong or gone. Copy the whole folder again."
            )
        yield from _unlisted(manifest, shards, files)


def _of_hugging_face(files: Files, folder: str) -> Iterator[str]:
    state = files["state.json"]
    if not any(name.endswith(".arrow") for name in files):
        return
    yield "state.json"
    try:
        shards = {entry["filename"] for entry in json.loads(_text(state))["_data_files"]}
    except _OTHER_PROGRAM:
        return
    yield from (name for name in _unlisted(state, shards, files) if name.endswith(".arrow"))


def _of_a_stream(files: Files, folder: str) -> Iterator[str]:
    """The log has a file for each batch. Its paths are absolute, but the folder may have moved."""
    logs = (file for name, file in files.items() if re.fullmatch(_STREAM_LOG, name))
    paths = (path for log in logs for path in re.findall(r'"path"\s*:\s*"([^"]*)"', _text(log)))
    committed = {posixpath.basename(unquote(path)) for path in paths}
    return (name for name in files if posixpath.basename(name) not in committed)


def _of_databricks(files: Files, folder: str) -> Iterator[str]:
    """A write's number is in the names of its files. Its commit lists them, and those that it replaced."""
    added, writes = set(), set()
    for name, file in files.items():
        if re.fullmatch(_WRITE_MARK, name):
            writes.add(name.rpartition("_")[2])
        if name.startswith("_committed_"):
            try:
                commit = json.loads(_text(file))
                added.update(commit["added"])
                yield from commit["removed"]
            except _OTHER_PROGRAM:
                raise InputError(f"{file} is cut off or damaged. Copy the whole folder again.") from None
    for name in files.keys() - added:
        if (write := re.match(r"[^/]*-tid-(\d+)-", name)) and write[1] in writes:
            yield name


def _text(file: TextFile) -> str:
    if not file.location.filesystem:  # Only Spark reaches it.
        return ""
    return b"".join(chunk for _, chunk in replace(file, encoding="utf-8").chunks()).decode(errors="replace")


def _unlisted(record: TextFile, shards: set[str], files: Files) -> set[str]:
    if missing := sorted(shards - files.keys()):
        raise InputError(f"{record} lists {missing[0]}, which is missing. Copy the whole folder again.")
    return files.keys() - shards


_STREAM_LOG, _WRITE_MARK = r"_spark_metadata/\d+(?:\.compact)?", r"_(?:started|committed)_\d+"
# The file that marks a folder, and what gives the names in that folder that hold none of its rows.
_RECORDS: dict[str, Callable[[Files, str], Iterator[str]]] = {
    r"manifest\.json": _of_ours,
    r"state\.json": _of_hugging_face,
    _STREAM_LOG: _of_a_stream,
    _WRITE_MARK: _of_databricks,
}

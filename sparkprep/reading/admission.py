"""Hash an input's files in the executor's tasks, and leave out those that an earlier run read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa

from sparkprep.dataset.progress.input_files import PIECE_BYTES, InputFile, identified, piece_hashes
from sparkprep.executors.base import Batches
from sparkprep.executors.spark import on_spark
from sparkprep.formats.files.byte_ranges import task_count, weight
from sparkprep.formats.files.selection import ChosenFiles
from sparkprep.formats.files.text_file import TextFile
from sparkprep.reading import binary_files
from sparkprep.reading.request import NothingNew, Reader

_PIECES = pa.schema({"file": pa.string(), "start": pa.int64(), "hashes": pa.list_(pa.string())})


def admitted(
    reader: Reader, *sides: ChosenFiles
) -> tuple[Sequence[ChosenFiles], Callable[[], list[InputFile]], dict[str, str]]:
    """The inputs without the files to skip, and the `files` and `passed` of their `RowSource`.

    A pair of aligned files is read if either of them is new. A file keeps the name and the format that it has
    among all the input's files.
    """
    groups = cache(lambda: list(zip(*(_identified(reader, side) for side in sides), strict=True)))
    new, passed = [], dict[str, str]()
    for place in range(len(sides[0].files)):
        group = groups()[place] if reader.earlier else ()
        known = {file.path: old for file in group if reader.earlier and (old := reader.earlier(file))}
        if known and all(file.path in known for file in group):
            passed |= known
        else:
            new.append(place)
    if passed and not new:
        raise NothingNew(passed)
    left = [replace(each, files=[each.files[n] for n in new], is_whole=False) for each in sides]
    return left if passed else sides, lambda: [file for place in new for file in groups()[place]], passed


def _identified(reader: Reader, chosen: ChosenFiles) -> list[InputFile]:
    executor, files = reader.executor, chosen.files
    if all(file.location.filesystem for file in files):
        pieces, count = _pieces(files), task_count(files, executor.cores)
        shares = [pieces[task::count] for task in range(min(count, len(pieces)))]
        found = executor.each(shares, _hashed, _PIECES, sum(map(weight, files)))
    elif small := [file for file in files if file.size <= binary_files.MAX_FILE_BYTES]:
        found = on_spark(executor).rows_of(binary_files.fetched(reader, small)).map(_hashed_whole, _PIECES)
    else:
        return identified(chosen, {})
    by_file: dict[str, list[Any]] = {}
    for row in found.collect().sort_by("start").to_pylist():
        by_file.setdefault(row["file"], []).append(row["hashes"])
    return identified(chosen, by_file)


def _pieces(files: Iterable[TextFile]) -> list[tuple[TextFile, int]]:
    return [(file, start) for file in files for start in range(0, file.size or 1, PIECE_BYTES)]


def _hashed(pieces: Sequence[tuple[TextFile, int]]) -> Batches:
    files, starts = zip(*pieces, strict=True)
    with ThreadPoolExecutor(16) as pool:  # An object store takes a request for each block.
        hashes = list((map if files[0].location.is_local else pool.map)(piece_hashes, files, starts))
    yield pa.record_batch([[file.location.shown for file in files], starts, hashes], schema=_PIECES)


def _hashed_whole(contents: Batches) -> Batches:
    for file, _, _ in binary_files.whole_files(contents):
        yield from _hashed(_pieces([file]))

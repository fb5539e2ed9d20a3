"""Files cut into byte ranges, and ranges packed into tasks of about equal work."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sparkprep.formats.files.text_file import TextFile

SMALLEST_TASK, LARGEST_TASK = 2 << 20, 128 << 20
MOST_READERS = 8  # Of one compressed file. Each decompresses all that lies before its range.
_ROUNDS, _FEW_TASKS, _WHOLE_SHARD_TASK = 4, 8, 64 << 20
_OPENING = 8 << 10  # Opening a file costs about as much as reading this many bytes.
PREVIEW_TASKS, _PREVIEW_BYTES = 32, 8 << 20


class ByteRange(NamedTuple):
    file: int  # Its index among the files.
    start: int
    stop: int | None  # None is the end of the file.


def weight(file: TextFile) -> int:
    return _OPENING + file.size * (3 if file.compression else 1)


def task_count(files: Sequence[TextFile], cores: int) -> int:
    """Whole rounds of the cores, but fewer tasks when there is too little to share.

    A killed job loses the round that it was in. So there are several, as far as that leaves no shards to merge.
    """
    total = sum(map(weight, files))
    spare = max(total // _WHOLE_SHARD_TASK, min(_FEW_TASKS, total // (2 * SMALLEST_TASK))) // cores
    rounds = max(-(-total // (cores * LARGEST_TASK)), min(_ROUNDS, spare))
    return max(1, min(cores * rounds, total // SMALLEST_TASK))


def shared_streams(files: Sequence[TextFile], cores: int) -> dict[int, int]:
    """The compressed files that would leave cores idle, by index, and how many tasks should read each.

    Not bzip2, which takes longer to decompress than most jobs take to do the rest.
    """
    share = max(SMALLEST_TASK, sum(map(weight, files)) / cores)
    readers = {
        index: min(MOST_READERS, round(weight(file) / share))
        for index, file in enumerate(files)
        if file.compression not in (None, "bz2")
    }
    return {index: count for index, count in readers.items() if count > 1}


def plan(
    files: Sequence[TextFile], tasks: int, divisible: bool = True, streams: Mapping[int, int] | None = None
) -> list[list[ByteRange]]:
    """At most `tasks` runs of splits. End to end they are the files in order.

    A compressed file is one split, unless it is among the `streams`: see `shared_streams`.
    """
    share = sum(map(weight, files)) / tasks
    runs: list[list[ByteRange]] = [[] for _ in range(tasks)]
    done = 0
    for index, file in enumerate(files):
        size = weight(file)
        pieces, length = 1, file.size
        if divisible and streams and index in streams:
            pieces, length = streams[index], file.estimated_length()
        elif divisible and not file.compression:
            pieces = max(
                1, min(file.size, round(size / share) if size > 4 * share else round(4 * size / share))
            )
            pieces = 1 if size <= share / 2 or tasks == 1 else pieces
        for piece in range(pieces):
            run = runs[min(tasks - 1, int((done + size * (piece + 0.5) / pieces) / share))]
            start = run.pop().start if run and run[-1].file == index else length * piece // pieces
            run.append(
                ByteRange(index, start, length * (piece + 1) // pieces if piece + 1 < pieces else None)
            )
        done += size
    return [run for run in runs if run]


def spread(files: Sequence[TextFile], divisible: bool, is_cut: bool) -> list[list[ByteRange]]:
    """A preview's tasks: ranges from all over the input. With `is_cut`, only their starts."""
    ranges = [each for run in plan(files, PREVIEW_TASKS // 2, divisible) for each in run]
    size = sum(min(weight(files[each.file]), _PREVIEW_BYTES // PREVIEW_TASKS) for each in ranges)
    ranges = ranges[:: math.ceil(size / _PREVIEW_BYTES)]
    if is_cut:
        most = max(_PREVIEW_BYTES // len(ranges), _PREVIEW_BYTES // PREVIEW_TASKS)
        ranges = [each._replace(stop=min(each.start + most, each.stop or 1 << 62)) for each in ranges]
    step = math.ceil(len(ranges) / PREVIEW_TASKS)
    return [ranges[start : start + step] for start in range(0, len(ranges), step)]

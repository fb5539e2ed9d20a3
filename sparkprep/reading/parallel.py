"""`read_parallel`: two line-aligned files as pairs.

Lines are counted once, a number for each byte range. Each task then knows where its target lines begin.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import from_numpy
from sparkprep.errors import InputError
from sparkprep.formats.files.column_names import FILE, OFFSET
from sparkprep.formats.files.parsing import LF, Parsed, ParsedRows, blocks, strings_schema
from sparkprep.formats.files.selection import choose
from sparkprep.formats.files.text_file import TextFile, changed
from sparkprep.formats.reading import FileReading, Head, Pair, Tasks, plan, task_count
from sparkprep.formats.text import PlainLines
from sparkprep.reading.opening import list_paths
from sparkprep.reading.ranges import admitted, file_source, is_fetched, unsplit_findings
from sparkprep.reading.request import Paths, Reader, Request, for_users
from sparkprep.reading.source import RowSource


def read_parallel_source(
    reader: Reader,
    source: Paths,
    target: Paths,
    *,
    encoding: str = "utf-8",
    on_bad_row: str = "error",
    io: str = "arrow",
    partitions: int | None = None,
) -> RowSource:
    """Read two line-aligned files as a DataFrame with the columns `source` and `target`.

    If each side has several files, they are paired in order of name. This call counts the lines, and raises
    an error if two paired files differ. The other arguments are those of `read`.
    """
    request, other = (
        Request.of(path, "text", encoding, on_bad_row, io, partitions) for path in (source, target)
    )
    ours, theirs = (choose(list_paths(reader, each), "text", str(each)) for each in (request, other))
    if len(ours.files) != len(theirs.files):
        raise InputError(
            f"{request} has {len(ours.files):,} files but {other} has {len(theirs.files):,}. "
            "Each source file needs one target file."
        )
    (ours, theirs), files, passed = admitted(reader, ours, theirs)
    pairs = [Pair(**vars(one), target=two) for one, two in zip(ours.files, theirs.files, strict=True)]
    is_ours = not is_fetched(pairs)
    if is_ours and pairs[0].newline() == b"\r" and b"\n" not in pairs[0].head():
        raise InputError(f"{pairs[0]} has CR alone between its lines. Save parallel files with LF or CRLF.")
    tasks = plan(pairs, partitions or task_count(pairs, reader.executor.cores), divisible=is_ours)
    unsplit = unsplit_findings([*ours.files, *theirs.files], False, {}, 1) if is_ours else ()
    counting = FileReading(LineCounts(), LineCounts.schema.names)
    tasks = aligned(tasks, file_source(reader, None, ours.folder, tasks, counting).rows().collect())
    reading = FileReading(Parallel(), Parallel.schema.names, request.skip)
    rows = file_source(reader, partitions, ours.folder, tasks, reading)
    heads = {
        "source": Head(ours.files, PlainLines(), "text"),
        "target": Head(theirs.files, PlainLines(), "text"),
    }
    findings = ours.findings + theirs.findings + unsplit
    return replace(rows, heads=heads, findings=findings, files=files, passed=passed)


read_parallel = for_users(read_parallel_source)


class Parallel:
    schema = strings_schema(["source", "target"])

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        assert isinstance(file, Pair)
        targets = PlainLines().parse(file.target, file.target_start, None, ())
        held, used, left = ParsedRows({}, np.zeros(0, np.int64)), file.passed, file.left
        for rows in PlainLines().parse(file, start, stop, ()):
            pieces, done, size = [], 0, min(len(rows.offsets), left)
            while done < size:
                while used >= len(held.offsets):
                    used -= len(held.offsets)
                    if (following := next(targets, None)) is None:
                        raise changed(file.target)
                    held = following
                count = min(size - done, len(held.offsets) - used)
                pieces.append(held.columns["text"].slice(used, count))
                for row, fault in held.faults.items():
                    if used <= row < used + count:
                        placed = fault._replace(at=(file.target, int(held.offsets[row])))
                        rows.faults.setdefault(done + row - used, placed)
                done, used = done + count, used + count
            if size:
                columns = {"source": rows.columns["text"][:size], "target": pa.concat_arrays(pieces)}
                yield ParsedRows(columns, rows.offsets[:size], rows.faults)
            left -= size


class LineCounts:
    """A parser whose one row for each range has its lines, and those up to the last that is not blank."""

    schema = pa.schema(dict.fromkeys(["lines", "filled", "target_lines", "target_filled"], pa.int64()))

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        assert isinstance(file, Pair)
        theirs = _counted(file.target, _in_target(file, start), stop and _in_target(file, stop))
        counts = map(from_numpy, np.array([*_counted(file, start, stop), *theirs], np.int64))
        yield ParsedRows(dict(zip(self.schema.names, counts, strict=True)), np.array([start]))


def _counted(file: TextFile, start: int, stop: int | None) -> tuple[int, int]:
    lines = filled = 0
    for _, data in blocks(file, start, stop, long_lines=True):
        lines += int(np.count_nonzero(np.frombuffer(data, np.uint8) == LF))
        if end := len(data.rstrip()):
            filled = lines + 1 - data.count(b"\n", end)
    return lines, filled


def _in_target(pair: Pair, offset: int) -> int:
    """The offset at the same share of the target. It is 0 only for the top of the file."""
    return offset and max(1, offset * pair.target.size // pair.size)


def aligned(tasks: Tasks, counts: pa.Table) -> Tasks:
    """Given the rows of `LineCounts`, point each range at the target line that matches its first source line."""
    pairs = {file.name: file for task in tasks for file, _, _ in task if isinstance(file, Pair)}
    rows = counts.sort_by([(FILE, "ascending"), (OFFSET, "ascending")]).to_pylist()
    placed = {}
    for name, group in groupby(rows, itemgetter(FILE)):
        pair, own = pairs[name], list(group)
        (ours, our_end), (theirs, their_end) = _numbered(own, ""), _numbered(own, "target_")
        # Blank lines at the end are forgiven only where the text itself ends on the same line.
        if ours[-1] != theirs[-1] and our_end != their_end:
            hint = " Only LF and CRLF end a line, not CR alone." if min(ours[-1], theirs[-1]) == 1 else ""
            raise InputError(
                f"{pair.target} has {theirs[-1]:,} {'line' if theirs[-1] == 1 else 'lines'} but {pair} has "
                f"{ours[-1]:,}. Parallel files need one line per pair.{hint}"
            )
        for row, line in zip(own, ours, strict=False):
            holder = bisect_right(theirs, line, hi=len(own)) - 1
            start, left = _in_target(pair, own[holder][OFFSET]), max(0, theirs[-1] - line)
            placed[name, row[OFFSET]] = replace(
                pair, target_start=start, passed=line - theirs[holder], left=left
            )
    # Of a pair that cannot be divided, only the first range gave a row.
    runs = [[part for part in task if (part.file.name, part.start) in placed] for task in tasks]
    return [[part._replace(file=placed[part.file.name, part.start]) for part in run] for run in runs if run]


def _numbered(counts: list[dict[str, Any]], side: str) -> tuple[list[int], int]:
    """The lines before each range, and the number of the last line that is not blank."""
    before = [0, *accumulate(row[f"{side}lines"] for row in counts)]
    filled = (row[f"{side}filled"] for row in counts)
    return before, max((at + count for at, count in zip(before, filled, strict=False) if count), default=0)

"""Two files whose lines pair up by number."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ints, offsets_of
from sparkprep.errors import InputError
from sparkprep.formats.files.byte_ranges import ByteRange
from sparkprep.formats.files.lines import LF, blocks
from sparkprep.formats.files.rows import ParsedRows, strings_schema
from sparkprep.formats.files.text_file import TextFile, changed
from sparkprep.formats.text.plain import PlainLines


@dataclass(frozen=True, kw_only=True)
class Pair(TextFile):
    """A source file with its target, as one range of the source sees it."""

    target: TextFile
    target_start: int = 0
    target_stop: int | None = None  # Only for counting.
    passed: int = 0  # Lines from `target_start` on that belong to earlier ranges.
    wanted: int | None = None  # How many lines to read, if the source has extra blank lines at its end.

    def check_unchanged(self) -> None:
        super().check_unchanged()
        self.target.check_unchanged()


class Parallel:
    schema = strings_schema(["source", "target"])

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        assert isinstance(file, Pair)
        targets = PlainLines().parse(file.target, file.target_start, None, ())
        held, used = ParsedRows({}, np.zeros(0, np.int64)), file.passed
        for rows in _first(PlainLines().parse(file, start, stop, ()), file.wanted):
            pieces, done = [], 0
            while done < len(rows.offsets):
                while used >= len(held.offsets):
                    used -= len(held.offsets)
                    if (following := next(targets, None)) is None:
                        raise changed(file.target)
                    held = following
                count = min(len(rows.offsets) - done, len(held.offsets) - used)
                pieces.append(held.columns["text"].slice(used, count))
                for row, fault in held.faults.items():
                    if used <= row < used + count:
                        placed = fault._replace(at=(file.target, int(held.offsets[row])))
                        rows.faults.setdefault(done + row - used, placed)
                done, used = done + count, used + count
            columns = {"source": rows.columns["text"], "target": pa.concat_arrays(pieces)}
            yield ParsedRows(columns, rows.offsets, rows.faults)


class LineCount(NamedTuple):
    lines: int
    filled: int  # The lines up to the last that is not blank.


def _first(parts: Iterator[ParsedRows], count: int | None) -> Iterator[ParsedRows]:
    for rows in parts:
        if count is not None:
            rows = ParsedRows({"text": rows.columns["text"][:count]}, rows.offsets[:count], rows.faults)
            count -= len(rows.offsets)
        if len(rows.offsets):
            yield rows


def pair_up(
    sources: Sequence[TextFile], targets: Sequence[TextFile], tasks: list[list[ByteRange]]
) -> tuple[list[Pair], list[list[ByteRange]]]:
    """A pair for each split of the sources, with the same share of the target, ready to be counted."""
    pairs: list[Pair] = []
    runs: list[list[ByteRange]] = []
    divisible: dict[int, bool] = {}
    for task in tasks:
        runs.append([])
        for index, start, stop in task:
            source, target = sources[index], targets[index]
            if not start:
                divisible[index] = stop is not None and source.is_seekable() and target.is_seekable()
            if start and not divisible[index]:
                continue
            stop = stop if divisible[index] else None
            # Never 0, which would mean the top of the file.
            edges = [at and max(1, at * target.size // source.size) for at in (start, stop)]
            runs[-1].append(ByteRange(len(pairs), start, stop))
            pairs.append(
                Pair(**vars(source), target=target, target_start=edges[0] or 0, target_stop=edges[1])
            )
    return pairs, [run for run in runs if run]


def count_lines(pair: Pair, start: int, stop: int | None) -> tuple[LineCount, LineCount]:
    def count(file: TextFile, start: int, stop: int | None) -> LineCount:
        lines = filled = 0
        for _, data in blocks(file, start, stop, long_lines=True):
            lines += int(np.count_nonzero(np.frombuffer(data, np.uint8) == LF))
            if end := len(data.rstrip()):
                filled = lines + 1 - data.count(b"\n", end)
        return LineCount(lines, filled)

    return count(pair, start, stop), count(pair.target, pair.target_start, pair.target_stop)


def aligned(pairs: Sequence[Pair], counts: Sequence[tuple[LineCount, LineCount]]) -> list[Pair]:
    """Given each pair's `count_lines`, point it at the target line that matches its first source line."""
    groups: dict[str, list[int]] = {}
    for index, pair in enumerate(pairs):
        groups.setdefault(pair.name, []).append(index)
    result = []
    for group in groups.values():
        (ours, our_end), (theirs, their_end) = (
            _numbered([counts[i][side] for i in group]) for side in (0, 1)
        )
        # Blank lines at the end are forgiven only where the text itself ends on the same line.
        if ours[-1] != theirs[-1] and our_end != their_end:
            raise _unequal(pairs[group[0]], int(ours[-1]), int(theirs[-1]))
        for index, line in zip(group, ours, strict=False):
            holder = int(np.searchsorted(theirs[:-1], line, "right")) - 1
            start, passed = pairs[group[holder]].target_start, int(line - theirs[holder])
            wanted = max(0, int(theirs[-1] - line)) if ours[-1] > theirs[-1] else None
            result.append(
                replace(pairs[index], target_start=start, target_stop=None, passed=passed, wanted=wanted)
            )
    return result


def _numbered(counts: Sequence[LineCount]) -> tuple[Ints, int]:
    """The lines before each range, and the number of the last line that is not blank."""
    before = offsets_of(np.array([count.lines for count in counts]))
    return before, max(
        (int(at) + c.filled for at, c in zip(before, counts, strict=False) if c.filled), default=0
    )


def _unequal(pair: Pair, ours: int, theirs: int) -> InputError:
    hint = " Only LF and CRLF end a line, not CR alone." * (min(ours, theirs) == 1)
    return InputError(
        f"{pair.target} has {theirs:,} line{'s' * (theirs != 1)} but {pair} has {ours:,}. "
        f"Parallel files need one line per pair.{hint}"
    )

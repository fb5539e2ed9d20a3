"""Decide which candidates to drop. Rows are taken in order, and each is compared only with earlier kept rows.

So every dropped row is similar to a kept one, and a chain of small edits keeps a row every few steps. A row is
compared with the kept rows that share a band with it. BUCKET_ROWS and GROUP_HASHES keep the time linear and the
memory bounded. If either limit prevented a comparison, a row that is kept is marked `undecided`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar import compiled
from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    cuts,
    from_numpy,
    offsets_of,
    string_bytes,
    to_numpy,
    whole,
    windows,
)

BUCKET_ROWS = 16  # Later rows are compared with at most this many kept rows of each band.
GROUP_HASHES = 1 << 24  # A group's kept rows are remembered until they have this many shingles and bands.
WINDOW_BYTES = 32 << 20  # New rows to take at a time. No decision depends on it.
_INTERPRETED_SHINGLES = 300_000  # Below this, plain Python finishes before Numba would have loaded.
_ROW_BITS = 12


def decided(
    batches: Iterable[pa.RecordBatch], threshold: float, schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """The dropped and undecided rows among candidates in order within each `group`. No two groups share a band."""
    held: list[pa.RecordBatch] = []  # The remembered rows of the last group, which may go on.
    for window in windows(batches, WINDOW_BYTES):
        rows, known = pa.Table.from_batches([*held, *window]), sum(map(len, held))
        groups, bands = to_numpy(whole(rows["group"])), to_numpy(whole(pc.list_flatten(rows["bands"])))
        buckets = np.unique(bands, return_inverse=True)[1].reshape(len(rows), -1)
        may_go = to_numpy(whole(rows["may_go"])) & (np.arange(len(rows)) >= known)
        values, offsets = _sets(rows["shingles"])
        choose = compiled.machine_code(survivors) if len(values) > _INTERPRETED_SHINGLES else survivors
        kept_by, similarity, undecided, remembered = choose(
            np.append(True, groups[1:] != groups[:-1]),
            may_go,
            buckets,
            values,
            offsets,
            threshold,
            BUCKET_ROWS,
            GROUP_HASHES,
        )
        told = np.flatnonzero((kept_by >= 0) | undecided)
        small = rows.select(["row", "split", "example"])
        own, kept = small.take(told), small.take(pa.array(kept_by[told], mask=undecided[told]))
        columns = [*own.columns, *kept.columns, from_numpy(similarity[told]), pa.array(undecided[told])]
        yield from pa.Table.from_arrays(columns, schema.names).cast(schema).to_batches()
        del values
        held = _only(rows.to_batches(), remembered & (groups == groups[-1]))


def survivors(
    opens: Bools,
    may_go: Bools,
    buckets: Ints,
    values: Ints,
    offsets: Ints,
    threshold: float,
    bucket_rows: int,
    group_hashes: int,
) -> tuple[Ints, Ints, Bools, Bools]:
    """For each row: the kept row that it repeats or -1, their similarity, and if it is undecided or remembered.

    `opens` marks each group's first row. A row's `values` are its distinct shingles, rising.
    """
    rows, width = buckets.shape
    kept_by, similarity = np.full(rows, -1), np.zeros(rows)
    undecided, remembered = np.zeros(rows, np.bool_), np.zeros(rows, np.bool_)
    # Each bucket's kept rows are a linked list of places in `buckets`.
    newest, before = np.full(rows * width, -1), np.full(rows * width, -1)
    sizes, compared_with, used = np.zeros(rows * width, np.int64), np.full(rows, -1), 0
    for row in range(rows):
        used = 0 if opens[row] else used
        size, hidden = offsets[row + 1] - offsets[row], used > group_hashes
        for band in range(width - 1 if may_go[row] else -1, -1, -1):
            place = newest[buckets[row, band]]
            hidden |= sizes[buckets[row, band]] > bucket_rows
            while place >= 0 and kept_by[row] < 0:
                other, place = place // width, before[place]
                if compared_with[other] == row:
                    continue
                compared_with[other] = row
                at, end = offsets[row], offsets[row + 1]
                other_at, other_end = offsets[other], offsets[other + 1]
                both, shared = size + other_end - other_at, 0
                needed = int(both * threshold / (1 + threshold))
                while max(1, needed - shared) <= min(end - at, other_end - other_at):
                    one, two = values[at], values[other_at]
                    shared, at, other_at = shared + (one == two), at + (one <= two), other_at + (two <= one)
                if shared / (both - shared) >= threshold:
                    kept_by[row], similarity[row] = other, shared / (both - shared)
        if kept_by[row] >= 0:
            continue
        undecided[row] = hidden and may_go[row]
        if used <= group_hashes:
            remembered[row], used = True, used + size + 4 * width
            for band in range(width):
                bucket = buckets[row, band]
                sizes[bucket] += 1
                if sizes[bucket] <= bucket_rows:
                    before[row * width + band], newest[bucket] = newest[bucket], row * width + band
    return kept_by, similarity, undecided, remembered


def _only(batches: list[pa.RecordBatch], wanted: Bools) -> list[pa.RecordBatch]:
    """A batch that is wanted whole is not copied."""
    masks = np.split(wanted, np.cumsum([len(batch) for batch in batches])[:-1])
    return [b if mask.all() else b.filter(mask) for b, mask in zip(batches, masks, strict=True) if mask.any()]


def _sets(shingles: pa.ChunkedArray) -> tuple[Ints, Ints]:
    """Each row's distinct shingles, sorted. The top bits hold the row's number, so one sort handles many rows."""
    found, counts, filled = np.empty(shingles.nbytes // 8, np.uint64), [], 0
    for chunk in shingles.chunks:
        data, offsets = string_bytes(chunk)
        for start, stop in cuts(offsets + (np.arange(len(offsets)) << 23 - _ROW_BITS), 1 << 23):
            given = data[offsets[start] : offsets[stop]].view(np.uint64)
            values = np.right_shift(given, np.uint64(_ROW_BITS), out=found[filled : filled + len(given)])
            numbers = np.arange(stop - start, dtype=np.uint64) << np.uint64(64 - _ROW_BITS)
            if stop - start > 1:
                values |= np.repeat(numbers, np.diff(offsets[start : stop + 1]) // 8)
            values.sort()
            values = values[np.append(True, values[1:] != values[:-1])[: len(values)]]
            counts.append(np.diff(np.searchsorted(values, numbers), append=len(values)))
            np.left_shift(values, np.uint64(_ROW_BITS), out=found[filled : (filled := filled + len(values))])
    return found[:filled], offsets_of(np.concatenate(counts))

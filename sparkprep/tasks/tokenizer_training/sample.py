"""A seeded sample of a corpus: the distinct passages with the smallest hashes, up to a number of bytes.

One pass shuffles only hashes and sizes, to find how small a hash must be. A second fetches those passages.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import Ints, ranges, string_bytes, strings_from, whole
from sparkprep.corpus.grouping import aggregated, grouped, integers
from sparkprep.errors import InputError
from sparkprep.executors.base import Batches
from sparkprep.formats.files.column_names import SKIPPED, listed
from sparkprep.reading.source import RowSource

PASSAGE_BYTES = 4096
HELD_OUT = 20  # One byte is held out for this many that are trained on.

_LOOK_BACK = 64
_READ = ""  # In place of a reason, for the count of all rows.
_SIZES = pa.schema({"reason": pa.string()} | dict.fromkeys(["key", "bin", "size", "rows"], pa.int64()))
_TOTALS = ["reason", "bin", "size", "rows"]
_PASSAGES = pa.schema({"key": pa.int64(), "text": pa.string()})


@dataclass(frozen=True)
class Sample:
    training: pa.Array
    held_out: pa.Array
    corpus_bytes: int  # Of its distinct passages.
    rows_read: int
    rows_dropped: dict[str, int]


def draw(source: RowSource, columns: Sequence[str], size: int, seed: int) -> Sample:
    source = source.without_address().select(columns)
    sizes = source.rows().map(partial(_sizes, columns, seed), _SIZES)
    distinct = grouped(sizes, _SIZES.names[:-1], {"rows": "sum"}, partial(integers, "key"))
    totals = distinct.select(_TOTALS).map(partial(aggregated, _TOTALS[:2], {"size": "sum", "rows": "sum"}))
    bins, rows = Counter[int](), Counter[str]()
    for reason, bin_, weight, count in zip(*totals.collect().to_pydict().values(), strict=True):
        bins[bin_] += weight
        rows[reason] += count
    wanted, found, last = size + size // HELD_OUT + 2 * PASSAGE_BYTES, 0, 0
    for last in sorted(bins):
        if (found := found + bins[last]) >= wanted:
            break
    if not found:
        raise InputError("The input has no text, so nothing was written. Check INPUT and --where.")
    chosen = source.rows().map(partial(_chosen, columns, seed, last), _PASSAGES)
    chosen = grouped(chosen, _PASSAGES.names, {}, partial(integers, "key"), chosen.executor.partitions(found))
    texts = whole(chosen.collect().sort_by([("key", "ascending"), ("text", "ascending")])["text"])
    if source.check_unchanged:
        source.check_unchanged()
    offsets = string_bytes(texts)[1]
    if offsets[-1] != found:
        raise InputError("The rows changed between two passes. Save or cache them first.")
    if len(texts) < 2:
        raise InputError(
            "The input is one short text, which leaves none to evaluate the tokenizer on. Give more text."
        )
    held = max(1, int(np.searchsorted(offsets, min(size, found) // HELD_OUT, "right")) - 1)
    stop = int(np.searchsorted(offsets, offsets[held] + size, "right")) - 1
    read = rows.pop(_READ)
    return Sample(texts[held:stop], texts[:held], sum(bins.values()), read, dict(sorted(rows.items())))


def passages(texts: pa.Array, size: int = PASSAGE_BYTES) -> pa.Array:
    """Long texts cut about every `size` bytes: before a space or line break if one is near, else between characters.

    >>> passages(pa.array(["one two three", "", None, "ééééé"]), 9).to_pylist()
    ['one two', ' three', 'éééé', 'é']
    """
    data, offsets = string_bytes(texts)
    counts = np.maximum(np.diff(offsets) - 1, 0) // size
    marks = np.repeat(offsets[:-1], counts) + size * ranges(1, counts)
    behind = data[marks[:, None] - np.arange(min(_LOOK_BACK, size))]
    merit = 2 * np.isin(behind, (10, 32)) + (behind & 0xC0 != 0x80)
    return strings_from(data, np.unique(np.concatenate([offsets, marks - merit.argmax(axis=1)])))


def _keyed(batch: pa.RecordBatch, columns: Sequence[str], seed: int) -> tuple[pa.Array, Ints, Ints]:
    """Each passage's key, and its bin: the key rounded down to 7 significant bits, so that bins are few."""
    if SKIPPED in batch.schema.names:
        batch = batch.filter(batch[SKIPPED].is_null())
    texts = pa.concat_arrays([batch[name] for name in columns])
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        raise InputError(
            f"A text in {listed(columns)} is not valid UTF-8. Read it with its own encoding (often cp1252)."
        ) from None
    texts = passages(texts)
    keys = (hash_rows([texts], seed % 2**32 + 1) >> np.uint64(11)).astype(np.int64)
    return texts, keys, keys.astype(np.float64).view(np.int64) >> 46


def _sizes(columns: Sequence[str], seed: int, batches: Batches) -> Batches:
    rows = Counter({_READ: 0})
    for batch in batches:
        rows[_READ] += batch.num_rows
        if SKIPPED in batch.schema.names:
            for each in batch[SKIPPED].drop_null().value_counts().to_pylist():
                rows[each["values"]] += each["counts"]
        texts, keys, bins = _keyed(batch, columns, seed)
        sizes = np.diff(string_bytes(texts)[1])
        yield pa.record_batch([pa.repeat(_READ, len(keys)), keys, bins, sizes, 0 * keys], schema=_SIZES)
    zeros = [0] * len(rows)
    yield pa.record_batch([list(rows), zeros, zeros, zeros, list(rows.values())], schema=_SIZES)


def _chosen(columns: Sequence[str], seed: int, last_bin: int, batches: Batches) -> Batches:
    for batch in batches:
        texts, keys, bins = _keyed(batch, columns, seed)
        yield pa.record_batch([keys, texts], schema=_PASSAGES).filter(pa.array(bins <= last_bin))

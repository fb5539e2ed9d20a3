"""The form in which sequences are shuffled to the tasks that fill their blocks.

The line is all of a corpus's sequences, ordered by a seeded hash of their content. For best-fit, they are first
ordered by length, longest first. The line is divided into cells. A sequence's cell follows from that sequence
alone, so counting the cells gives the position at which each one starts.

A record holds some sequences of one cell as a few binary values, which Spark moves far faster than lists.
Equal sequences are sent once, with their count.

>>> step = PackOptions(input_col="ids", length=2)
>>> rows = pa.record_batch([pa.array([[7, 7, 7, 7, 8]], pa.list_(pa.int32()))], ["input_ids"])
>>> [records] = wrap(step, [keyed(step, rows)])
>>> records["weight"].to_pylist(), records["tokens"].to_pylist()
([2, 1], [2, 1])
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import (
    Ints,
    Ragged,
    cuts,
    from_numpy,
    offsets_of,
    ranges,
    string_bytes,
    to_numpy,
)
from sparkprep.columnar.random import PACKING, streams
from sparkprep.kernels.packing.sequences import PackOptions

CELL_BITS = 14  # Hash bits that choose the cell: for concat, and for best-fit's sequences of full length.
_LENGTH_BITS = 6  # Hash bits that choose the cell among shorter sequences of one length.
_BATCH_TOKENS = 1 << 20

# `check` is a second hash, so that a collision of keys in a huge corpus is not mistaken for a copy.
HEAD = np.dtype([("key", "<u8"), ("copies", "<i8"), ("length", "<i4"), ("check", "<i4")])


@dataclass(frozen=True)
class KeyedRows:
    """KeyedRows: a HEAD for each, its ids and its labels as bytes, and its kept columns."""

    heads: NDArray[Any]
    tokens: list[pa.Array]
    kept: list[pa.Array]

    @classmethod
    def joined(cls, parts: Sequence[KeyedRows]) -> KeyedRows:
        return cls(
            np.concatenate([part.heads for part in parts]),
            [pa.concat_arrays(arrays) for arrays in zip(*(part.tokens for part in parts), strict=True)],
            [pa.concat_arrays(arrays) for arrays in zip(*(part.kept for part in parts), strict=True)],
        )

    def take(self, rows: Ints) -> KeyedRows:
        which = from_numpy(rows)
        return KeyedRows(
            self.heads[rows], [a.take(which) for a in self.tokens], [a.take(which) for a in self.kept]
        )

    def distinct(self, stretch: Ints) -> tuple[Ints, Ints]:
        """The distinct rows, ordered by `stretch` and then by key, and the number of copies of each."""
        heads = self.heads
        keys = [heads["check"], heads["length"], heads["key"], stretch]
        order = np.lexsort(keys)
        firsts = np.flatnonzero(np.logical_or.reduce([_starts(key[order]) for key in keys]))
        return order[firsts], np.add.reduceat(heads["copies"][order], firsts)


def record_schema(step: PackOptions, blocks: pa.Schema) -> pa.Schema:
    """`weight` is how much of the line a record takes; `tokens` is how many it carries."""
    fields = dict.fromkeys(["cell", "weight", "tokens"], pa.int64()) | {"heads": pa.binary()}
    fields |= {f"tokens_{place}": pa.binary() for place in range(len(step.token_cols))}
    return pa.schema(fields | {f"kept_{n}": blocks.field(name).type for n, name in enumerate(step.keep_cols)})


def keyed(step: PackOptions, batch: pa.RecordBatch) -> KeyedRows:
    """What `KeyedRows` gave, with its keys. For best-fit, a long row is cut into whole blocks and the rest."""
    columns, kept = [Ragged.of(batch[name]) for name in step.token_cols], [batch[n] for n in step.keep_cols]
    offsets, pieces = columns[0].offsets, -(-columns[0].lengths // step.length)
    if step.strategy == "best-fit" and pieces.max() > 1:
        parents = np.repeat(np.arange(batch.num_rows), pieces)
        offsets = np.append(offsets[parents] + ranges(0, pieces) * step.length, offsets[-1])
        kept = [array.take(from_numpy(parents)) for array in kept]
    values = [to_numpy(column.values) for column in columns]
    heads = np.empty(len(offsets) - 1, HEAD)
    hashes = hash_rows([*(Ragged(column.values, offsets).to_arrow() for column in columns), *kept])
    heads["key"], heads["copies"], heads["length"] = streams(hashes, step.seed, PACKING), 1, np.diff(offsets)
    heads["check"] = np.add.reduceat(np.square(values[0]), offsets[:-1], dtype=values[0].dtype)
    return KeyedRows(heads, [_binary(each, offsets) for each in values], kept)


def wrap(step: PackOptions, parts: Sequence[KeyedRows]) -> Iterator[pa.RecordBatch]:
    """A record for each cell that these rows reach."""
    every = KeyedRows.joined(parts)
    cells = _cells(step, every.heads)
    order, copies = every.distinct(cells)
    firsts = np.flatnonzero(_starts(cells[order]))
    edges, carried = np.append(firsts, len(order)), offsets_of(every.heads["length"][order])
    for start, stop in cuts(carried[edges], _BATCH_TOKENS):
        span, rows = slice(edges[start], edges[stop]), edges[start : stop + 1] - edges[start]
        part = every.take(order[span])
        part.heads["copies"] = copies[span]
        columns = {
            "cell": from_numpy(cells[order[firsts[start:stop]]]),
            "weight": from_numpy(np.add.reduceat(copies[span] * units(step, part.heads), rows[:-1])),
            "tokens": from_numpy(np.diff(carried[edges[start : stop + 1]])),
            "heads": _binary(part.heads, rows).cast(pa.binary()),
        }
        for place, (data, offsets) in enumerate(map(string_bytes, part.tokens)):
            columns[f"tokens_{place}"] = _binary(data, offsets[rows]).cast(pa.binary())
        columns |= {f"kept_{place}": Ragged(array, rows).to_arrow() for place, array in enumerate(part.kept)}
        yield pa.RecordBatch.from_pydict(columns)


def unwrap(step: PackOptions, records: pa.RecordBatch) -> tuple[KeyedRows, Ints]:
    """The rows in some records, and how many each record held."""
    data, edges = string_bytes(records["heads"])
    heads = data.view(HEAD)
    offsets, tokens = offsets_of(heads["length"]), []
    for place in range(len(step.token_cols)):
        values, _ = string_bytes(records[f"tokens_{place}"])
        tokens.append(_binary(values, offsets * (len(values) // offsets[-1])))
    kept = [records[f"kept_{place}"].flatten() for place in range(len(step.keep_cols))]
    return KeyedRows(heads, tokens, kept), np.diff(edges) // HEAD.itemsize


def units(step: PackOptions, heads: NDArray[Any]) -> Ints:
    """How much of the line each sequence takes: best-fit counts rows, and concat counts tokens."""
    return heads["length"].astype(np.int64) if step.strategy == "concat" else np.ones(len(heads), np.int64)


def cell_lengths(step: PackOptions, cells: Ints) -> Ints:
    """The length of the sequences in each of best-fit's cells."""
    return step.length - (cells >> CELL_BITS)


def _cells(step: PackOptions, heads: NDArray[Any]) -> Ints:
    buckets = (heads["key"] >> np.uint64(64 - CELL_BITS)).astype(np.int64)
    if step.strategy == "concat":
        return buckets
    room = step.length - heads["length"].astype(np.int64)
    return room << CELL_BITS | np.where(room > 0, buckets >> (CELL_BITS - _LENGTH_BITS), buckets)


def _starts(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.append(True, values[1:] != values[:-1])


def _binary(values: NDArray[Any], offsets: Ints) -> pa.Array:
    """Runs of `values` as binary rows, sharing their memory. Arrow takes those with a copy a row."""
    buffers = [None, pa.py_buffer(offsets * values.itemsize), pa.py_buffer(values.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)

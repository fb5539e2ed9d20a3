"""The packer's options, its work on each row, and the form in which it shuffles the resulting sequences.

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

from sparkprep.choices import INT32, PACK_STRATEGIES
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
from sparkprep.errors import RowError
from sparkprep.kernels.base import IDS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.kernels.shaping import checked_labels
from sparkprep.kernels.windows import MAX_LENGTH, id_list_type, widened, with_bos_eos
from sparkprep.options import setting

CELL_BITS = 14  # Hash bits that choose the cell: for concat, and for best-fit's sequences of full length.
_LENGTH_BITS = 6  # Hash bits that choose the cell among shorter sequences of one length.
_BATCH_TOKENS = 1 << 20

# `check` is a second hash, so that a collision of keys in a huge corpus is not mistaken for a copy.
HEAD = np.dtype([("key", "<u8"), ("copies", "<i8"), ("length", "<i4"), ("check", "<i4")])


@dataclass(frozen=True, kw_only=True)
class PackOptions(Kernel):
    reads = ("input_col", "label_col", "keep_cols")
    changes_rows = True

    input_col: str = setting("Column of ids, without padding.")
    length: int = setting("Maximum number of tokens in a block.", at_least=1, at_most=MAX_LENGTH)
    output_col: str = setting("Output column of each block's ids.", "input_ids")
    strategy: str = setting(
        "'best-fit' splits only the rows that are longer than a block. 'concat' joins all rows and cuts "
        "wherever a block ends.",
        "best-fit",
        one_of=PACK_STRATEGIES,
    )
    bos_id: int | None = setting("Id to put before each row.", None, **INT32)
    eos_id: int | None = setting("Id to put after each row.", None, **INT32)
    pad_id: int | None = setting(
        "Id that the loader pads blocks with. By default, the input column's padding id, or 0.", None, **INT32
    )
    length_col: str = setting(
        "Output column that lists the lengths of the sequences in each block.", "seq_lengths"
    )
    label_col: str | None = setting(
        "Column with a label for each id. Rows with labels are never split between blocks.", None
    )
    label_output_col: str = setting("Output column of each block's labels.", "labels")
    keep_cols: Sequence[str] = setting(
        "Columns to keep. Each becomes a list with one item for each sequence in the block.", ()
    )
    seed: int = setting("Random seed that decides which rows share a block.", 0)

    @property
    def token_cols(self) -> list[str]:
        """The output columns that have an item for each token."""
        return [self.output_col, *([self.label_output_col] if self.label_col else [])]


@dataclass(frozen=True, kw_only=True)
class Sequences(PackOptions):
    """Add BOS and EOS, and drop what is empty.

    >>> step = Sequences(input_col="ids", length=8, eos_id=0)
    >>> step.run(Batch({"ids": pa.array([[1, 2], [], [3]])}, 3)).columns["input_ids"].to_arrow().to_pylist()
    [[1, 2, 0], [3, 0]]
    """

    name = "SequencePacker"  # `Pack` is defined later, and takes the name in the registry.

    serving: bool = False

    def carries(self, name: str) -> bool:
        return name in self.keep_cols

    def describe(self, columns: Schema) -> dict[str, Column]:
        ids = self.expect(columns, self.input_col, IDS)
        if ids.width is not None and ids.pad_id is not None:
            self.refuse(
                f"column {self.input_col!r} is padded. Set padSide='none' on the stage that makes it."
            )
        pads = (self.pad_id, ids.pad_id, getattr(ids.vocabulary, "pad_id", None), 0)
        pad_id = next(id_ for id_ in pads if id_ is not None)
        made = {self.output_col: Column(id_list_type(ids.type), "ids", ids.vocabulary, pad_id=pad_id)}
        if self.label_col:
            labels = self.expect(columns, self.label_col, IDS)
            made[self.label_output_col] = Column(
                id_list_type(labels.type), "targets", labels.vocabulary, pad_id=IGNORE
            )
        return made

    def run(self, batch: Batch) -> Result:
        rows = widened(batch.ragged(self.input_col))
        filled, lengths = rows.lengths > 0, rows.lengths[rows.lengths > 0]
        ids = _framed(rows, self.bos_id, self.eos_id)
        flow = Flow(self.input_col, self.output_col, stop=lengths, lead=int(self.bos_id is not None))
        result = Result(
            {self.output_col: ids}, [flow], None if filled.all() else 1 * filled, {"empty": ~filled}
        )
        result.tallies["lengths"] = (from_numpy(ids.lengths), 1)
        long = ids.lengths > self.length
        if self.label_col:
            if long.any() and not self.serving:
                raise RowError(
                    f"{ids.lengths[long][0]:,} tokens do not fit in {self.length:,}, and a row with labels is "
                    "never split. Cut it first, or raise the length.",
                    int(np.flatnonzero(filled)[long.argmax()]),
                )
            labels = checked_labels(
                widened(batch.ragged(self.label_col)), rows, self.label_col, self.input_col, IGNORE
            )
            edges = (None if id_ is None else IGNORE for id_ in (self.bos_id, self.eos_id))
            result.columns[self.label_output_col] = _framed(labels, *edges)
        result.notes["rows_split"] = int(long.sum())
        return result


def _framed(rows: Ragged, first: int | None, last: int | None) -> Ragged:
    """The rows that are not empty, each between these ids."""
    filled = offsets_of(rows.lengths[rows.lengths > 0])
    values, offsets = with_bos_eos(to_numpy(rows.values), filled, first, last)
    return Ragged(from_numpy(values), offsets)


@dataclass(frozen=True)
class KeyedRows:
    """Sequences: a HEAD for each, its ids and its labels as bytes, and its kept columns."""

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
        firsts = run_edges(*(key[order] for key in keys))[:-1]
        return order[firsts], np.add.reduceat(heads["copies"][order], firsts)


def record_schema(step: PackOptions, blocks: pa.Schema) -> pa.Schema:
    """`weight` is how much of the line a record takes; `tokens` is how many it carries."""
    fields = dict.fromkeys(["cell", "weight", "tokens"], pa.int64()) | {"heads": pa.binary()}
    fields |= {f"tokens_{place}": pa.binary() for place in range(len(step.token_cols))}
    return pa.schema(fields | {f"kept_{n}": blocks.field(name).type for n, name in enumerate(step.keep_cols)})


def keyed(step: PackOptions, batch: pa.RecordBatch) -> KeyedRows:
    """What `Sequences` gave, with its keys. For best-fit, a long row is cut into whole blocks and the rest."""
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
    edges, carried = run_edges(cells[order]), offsets_of(every.heads["length"][order])
    for start, stop in cuts(carried[edges], _BATCH_TOKENS):
        span, rows = slice(edges[start], edges[stop]), edges[start : stop + 1] - edges[start]
        part = every.take(order[span])
        part.heads["copies"] = copies[span]
        columns = {
            "cell": from_numpy(cells[order[edges[start:stop]]]),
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


def _cells(step: PackOptions, heads: NDArray[Any]) -> Ints:
    buckets = (heads["key"] >> np.uint64(64 - CELL_BITS)).astype(np.int64)
    if step.strategy == "concat":
        return buckets
    room = step.length - heads["length"].astype(np.int64)
    return room << CELL_BITS | np.where(room > 0, buckets >> (CELL_BITS - _LENGTH_BITS), buckets)


def run_edges(*keys: NDArray[Any]) -> Ints:
    """Where each run of rows with equal keys starts, and where the last ends."""
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(np.concatenate([[True], changes, [True]])[: len(keys[0]) + 1])


def _binary(values: NDArray[Any], offsets: Ints) -> pa.Array:
    """Runs of `values` as binary rows, sharing their memory. Arrow takes those with a copy a row."""
    buffers = [None, pa.py_buffer(offsets * values.itemsize), pa.py_buffer(values.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)

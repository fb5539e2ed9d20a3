"""Rewrite the staged shards in the order of `dataset/shuffled.py`.

Slices of Arrow rows are exchanged as bytes, so Spark spends no time on each row and converts no value.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import pyarrow as pa

from sparkprep.accounting.outcome import Outcome, Outcomes
from sparkprep.columnar.hashing import fingerprint
from sparkprep.columnar.ragged import whole
from sparkprep.corpus.execution import collect, record
from sparkprep.corpus.grouping import integers
from sparkprep.corpus.progress import RECORDS
from sparkprep.dataset.manifest import Shard
from sparkprep.dataset.shards import ROW_GROUP_BYTES, ShardReader, ShardWriter, nullable
from sparkprep.dataset.shuffled import (
    BUCKET_BYTES,
    ShuffledSplit,
    Slices,
    content_bits,
    one_batch,
    travelling,
)
from sparkprep.dataset.staging import Staging
from sparkprep.errors import DatasetError
from sparkprep.executors.base import Batches, Executor

_SIZES = pa.schema({"split": pa.int64(), "bits": pa.int64()})
_SLICES = pa.schema({"split": pa.int64(), "bucket": pa.int64(), "target": pa.int64(), "rows": pa.binary()})
Staged = tuple[int, Shard]  # A shard as it was first written, with the number of its split.


def shuffle_shards(
    executor: Executor, outcomes: Outcomes, schema: pa.Schema, staging: Staging, seed: int
) -> None:
    """Replace the outcomes' shards. The new ones must hold the same samples."""
    names = [name for name, outcome in outcomes.items() if outcome.rows]
    if not names:
        return
    logging.getLogger("sparkprep").info("Shuffling")
    shards = [(split, Shard(**shard)) for split, name in enumerate(names) for shard in outcomes[name].shards]
    schema, stored = nullable(schema), sum(shard.bytes for _, shard in shards)
    measured = executor.each(shards, partial(_measure, staging, schema), _SIZES, stored).collect().to_pylist()
    splits = []
    for number, name in enumerate(names):
        size = sum(each["bits"] for each in measured if each["split"] == number) // 8
        splits.append(ShuffledSplit(outcomes[name].rows, size, seed, BUCKET_BYTES))
    rounds, target = _Rounds(staging, schema, names, splits), partial(integers, "target")
    count, size = sum(split.buckets for split in splits), sum(split.size for split in splits)
    keyed = executor.each(shards, rounds.by_hash, _SLICES, size).exchange(target, count).map(rounds.by_key)
    reports = keyed.exchange(target, count).map_tasks(rounds.write, RECORDS)
    written = collect(reports, {name: Outcome() for name in names})
    for name, split in zip(names, splits, strict=True):
        old, new = outcomes[name], written[name]
        if (new.rows, new.fingerprint) != (old.rows, old.fingerprint) or len(new.shards) > split.buckets:
            raise DatasetError(
                f"shuffle: split {name!r} changed while it was shuffled ({new.rows:,} of {old.rows:,} "
                f"samples, in {len(new.shards):,} shards). Run again, or leave out --shuffle."
            )
        old.shards = new.shards


def _measure(staging: Staging, schema: pa.Schema, staged: Staged) -> Batches:
    split, reader = staged[0], ShardReader(staging.root, staged[1], schema)
    groups = (reader.read([group]) for group in range(len(reader.groups())))
    bits = sum(content_bits(whole(column)) for table in groups for column in table.columns)
    yield pa.record_batch([[split], [bits]], schema=_SIZES)


@dataclass(frozen=True)
class _Rounds:
    staging: Staging
    schema: pa.Schema
    names: Sequence[str]
    splits: Sequence[ShuffledSplit]

    def by_hash(self, staged: Staged) -> Batches:
        split, shard = staged
        for table in ShardReader(self.staging.root, shard, self.schema).stream(self.splits[split].chunk_rows):
            yield self._serialized(split, self.splits[split].by_hash(one_batch(table)))

    def by_key(self, slices: Batches) -> Batches:
        for split, _, rows in self._buckets(slices):
            for chunk in self.splits[split].by_key(rows):
                yield self._serialized(split, chunk)

    def write(self, partition: int, slices: Batches) -> Batches:
        outcomes = Outcomes()
        for split, bucket, rows in self._buckets(slices):
            rows = self.splits[split].in_order(rows)
            with (
                # The driver sorts the shards by these names.
                self.staging.attempt(f"shuffled-{bucket:09d}") as prefix,
                ShardWriter(self.staging.root, f"{prefix}part", shard_bytes=1 << 62) as writer,
            ):
                writer.write_groups(
                    pa.Table.from_batches([rows]), self.splits[split].rows_in(ROW_GROUP_BYTES)
                )
                shards = [*map(asdict, writer.close())]
            written = Outcome(rows=len(rows), fingerprint=fingerprint(rows.columns), shards=shards)
            outcomes.setdefault(self.names[split], Outcome()).merge(written)
        yield record(partition, outcomes)

    def _serialized(self, split: int, slices: Slices) -> pa.RecordBatch:
        """Each bucket of each split has a partition of its own, its `target`."""
        first, buckets = sum(each.buckets for each in self.splits[:split]), [bucket for bucket, _ in slices]
        data = [rows.serialize().to_pybytes() for _, rows in slices]
        targets = [first + bucket for bucket in buckets]
        return pa.record_batch([[split] * len(slices), buckets, targets, data], schema=_SLICES)

    def _buckets(self, slices: Batches) -> Iterator[tuple[int, int, pa.RecordBatch]]:
        schema = travelling(self.schema)
        parts: dict[tuple[int, int], list[pa.RecordBatch]] = {}
        for batch in slices:
            for each in batch.select(["split", "bucket", "rows"]).to_pylist():
                rows = pa.ipc.read_record_batch(pa.py_buffer(each["rows"]), schema)
                parts.setdefault((each["split"], each["bucket"]), []).append(rows)
        for place in sorted(parts):
            yield *place, one_batch(pa.Table.from_batches(parts.pop(place), schema))

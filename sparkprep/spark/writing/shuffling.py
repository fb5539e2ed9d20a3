"""Rewrite the staged shards in the order of `dataset/shuffled.py`.

Spark moves slices of Arrow rows as bytes, so it spends no time on each row and converts no value.
"""

from __future__ import annotations

import logging
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import BinaryType, LongType, StructType

from sparkprep.accounting.outcome import Outcome, Outcomes
from sparkprep.columnar.hashing import fingerprint
from sparkprep.columnar.ragged import whole
from sparkprep.dataset.manifest import Shard
from sparkprep.dataset.shards import ROW_GROUP_BYTES, ShardReader, ShardWriter, nullable
from sparkprep.dataset.shuffled import BUCKET_BYTES, ShuffledSplit, content_bits, one_batch, travelling
from sparkprep.dataset.staging import Staging
from sparkprep.errors import DatasetError
from sparkprep.spark.corpus.execution import collect, record
from sparkprep.spark.corpus.progress import RECORDS
from sparkprep.spark.row_source import Batches, mapped
from sparkprep.spark.session.cluster import task_frame
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.session.sail import keep_sorted
from sparkprep.spark.session.worker import start_task

log = logging.getLogger("sparkprep")

_SIZES = StructType().add("split", LongType()).add("bits", LongType())
_SLICES = StructType().add("split", LongType()).add("bucket", LongType()).add("rows", BinaryType())


def shuffle_shards(
    spark: SparkSession, outcomes: Outcomes, schema: pa.Schema, staging: Staging, seed: int
) -> None:
    """Replace the outcomes' shards. The new ones must hold the same samples."""
    names = [name for name, outcome in outcomes.items() if outcome.rows]
    if not names:
        return
    log.info("Shuffling")
    shards = [(split, Shard(**shard)) for split, name in enumerate(names) for shard in outcomes[name].shards]
    staged, tasks = _Staged(staging, nullable(schema), shards), task_frame(spark, len(shards))
    with plain_errors():
        sizes = mapped(tasks, staged.measure, _SIZES).collect()
    splits = [
        ShuffledSplit(
            outcomes[name].rows, sum(bits for n, bits in sizes if n == split) // 8, seed, BUCKET_BYTES
        )
        for split, name in enumerate(names)
    ]
    count, rounds = sum(split.buckets for split in splits), _Rounds(staging, staged.schema, names, splits)
    hashed = mapped(tasks, partial(staged.by_hash, splits), _SLICES)
    keyed = mapped(_gathered(hashed, count), rounds.by_key, _SLICES)
    reports = mapped(_gathered(keyed, count), rounds.write, RECORDS)
    written = collect([reports], {name: Outcome() for name in names}, count)
    for name, split in zip(names, splits, strict=True):
        old, new = outcomes[name], written[name]
        if (new.rows, new.fingerprint) != (old.rows, old.fingerprint) or len(new.shards) > split.buckets:
            raise DatasetError(
                f"shuffle: split {name!r} changed while it was shuffled ({new.rows:,} of {old.rows:,} "
                f"samples, in {len(new.shards):,} shards). Run again, or leave out --shuffle."
            )
        old.shards = new.shards


def _gathered(slices: DataFrame, buckets: int) -> DataFrame:
    return keep_sorted(slices.repartition(buckets, "split", "bucket"), "split", "bucket")


@dataclass(frozen=True)
class _Staged:
    """The shards as they were first written, each with the number of its split. A task reads one."""

    staging: Staging
    schema: pa.Schema
    shards: Sequence[tuple[int, Shard]]

    def measure(self, tasks: Batches) -> Batches:
        for split, reader in self._readers(tasks):
            groups = (reader.read([group]) for group in range(len(reader.groups())))
            bits = sum(content_bits(whole(column)) for table in groups for column in table.columns)
            yield pa.RecordBatch.from_pylist([{"split": split, "bits": bits}])

    def by_hash(self, splits: Sequence[ShuffledSplit], tasks: Batches) -> Batches:
        for split, reader in self._readers(tasks):
            for table in reader.stream(splits[split].chunk_rows):
                yield _serialized(split, splits[split].by_hash(one_batch(table)))

    def _readers(self, tasks: Batches) -> Iterator[tuple[int, ShardReader]]:
        start_task()
        for split, shard in (self.shards[task] for batch in tasks for task in batch.column(0).to_pylist()):
            yield split, ShardReader(self.staging.root, shard, self.schema)


@dataclass(frozen=True)
class _Rounds:
    staging: Staging
    schema: pa.Schema
    names: Sequence[str]
    splits: Sequence[ShuffledSplit]

    def by_key(self, slices: Batches) -> Batches:
        start_task()
        for split, _, rows in self._buckets(slices):
            for chunk in self.splits[split].by_key(rows):
                yield _serialized(split, chunk)

    def write(self, slices: Batches) -> Batches:
        partition, outcomes = start_task(), Outcomes()
        for split, bucket, rows in self._buckets(slices):
            rows = self.splits[split].in_order(rows)
            with (
                # The driver sorts the shards by these names.
                self.staging.attempt(f"shuffled-{bucket:09d}-{uuid.uuid4().hex[:12]}") as prefix,
                ShardWriter(self.staging.root, f"{prefix}part", shard_bytes=1 << 62) as writer,
            ):
                writer.write_groups(
                    pa.Table.from_batches([rows]), self.splits[split].rows_in(ROW_GROUP_BYTES)
                )
                shards = [*map(asdict, writer.close())]
            written = Outcome(rows=len(rows), fingerprint=fingerprint(rows.columns), shards=shards)
            outcomes.setdefault(self.names[split], Outcome()).merge(written)
        yield record(partition, outcomes)

    def _buckets(self, slices: Batches) -> Iterator[tuple[int, int, pa.RecordBatch]]:
        schema = travelling(self.schema)
        each = (
            row
            for batch in slices
            for row in zip(
                batch["split"].to_pylist(), batch["bucket"].to_pylist(), batch["rows"], strict=True
            )
        )
        for (split, bucket), own in groupby(each, itemgetter(0, 1)):
            parts = (pa.ipc.read_record_batch(pa.py_buffer(data.as_py()), schema) for *_, data in own)
            yield split, bucket, one_batch(pa.Table.from_batches(parts, schema))


def _serialized(split: int, slices: Sequence[tuple[int, pa.RecordBatch]]) -> pa.RecordBatch:
    columns = {
        "split": [split] * len(slices),
        "bucket": [bucket for bucket, _ in slices],
        "rows": [rows.serialize().to_pybytes() for _, rows in slices],
    }
    return pa.RecordBatch.from_pydict(columns)

"""writer="spark": Spark's own writer makes the shards, with Hadoop's file systems and credentials."""

from __future__ import annotations

from dataclasses import asdict

import pyarrow as pa
import pyarrow.parquet as pq

from sparkprep.accounting.outcome import Outcome, Outcomes
from sparkprep.columnar.hashing import fingerprint
from sparkprep.columnar.ragged import whole
from sparkprep.dataset.manifest import Shard
from sparkprep.dataset.shards import SHARD_BYTES, checksum, nullable, read_footer
from sparkprep.dataset.staging import Staging
from sparkprep.errors import InputError
from sparkprep.spark.corpus.execution import Execution, collect, record
from sparkprep.spark.corpus.progress import RECORDS
from sparkprep.spark.reading.spark_sources import literal
from sparkprep.spark.row_source import Batches
from sparkprep.spark.session.cluster import cores
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.session.worker import start_task
from sparkprep.spark.writing.shard_merging import groups


def write_with_spark(execution: Execution, target: Staging) -> Outcomes:
    """An audit gives the ledgers. The shards are read back, and must hold the rows that it saw."""
    audited, columns = execution.execute(None), execution.columns
    schema = nullable(pa.schema({name: column.type for name, column in columns.items()}))
    for split, outcome in audited.items():
        if not outcome.rows:
            continue
        frame = execution.frame(split)
        folder = f"{target.folder}/{split}"
        row_bytes = sum(
            4 * (column.width or 256 ** pa.types.is_nested(column.type)) for column in columns.values()
        )
        options = {
            "maxRecordsPerFile": max(1, SHARD_BYTES // row_bytes),
            "parquet.block.size": 1 << 20,  # The loader shuffles row groups.
        }
        spark = frame.sparkSession
        with plain_errors():
            frame.write.options(**options).parquet((target.root / folder).for_spark)
        sizes = [
            info.size for name, info in (target.root / folder).files().items() if name.endswith(".parquet")
        ]
        if merged := groups(sizes, cores(spark)):
            small, folder = spark.read.parquet(literal(target.root / folder)), f"{folder}.merged"
            count = len(sizes) - sum(len(group) - 1 for group in merged)
            small.coalesce(count).write.options(**options).parquet((target.root / folder).for_spark)
        files = spark.read.format("binaryFile").load(literal(target.root / folder))
        read = files.select("path", "content").mapInArrow(_Describe(split, folder, schema), RECORDS)
        written = collect([read], {split: Outcome()}, len(sizes))[split]
        if (written.rows, written.fingerprint) != (outcome.rows, outcome.fingerprint):
            raise InputError(
                f"The rows of split {split!r} changed between two passes. Save or cache them first."
            )
        outcome.shards = written.shards
    return audited


class _Describe:
    def __init__(self, split: str, folder: str, schema: pa.Schema) -> None:
        self._split, self._folder, self._schema = split, folder, schema

    def __call__(self, batches: Batches) -> Batches:
        partition, outcome = start_task(), Outcome()
        for batch in batches:
            for path, content in zip(*batch.columns, strict=True):
                outcome.merge(self._of(path.as_py().rpartition("/")[2], content.as_buffer()))
        yield record(partition, {self._split: outcome})

    def _of(self, name: str, data: pa.Buffer) -> Outcome:
        file, outcome = pq.ParquetFile(pa.BufferReader(data), coerce_int96_timestamp_unit="us"), Outcome()
        for batch in file.iter_batches(1 << 14):
            columns = pa.Table.from_batches([batch]).cast(self._schema).columns
            outcome.merge(Outcome(rows=batch.num_rows, fingerprint=fingerprint([*map(whole, columns)])))
        footer = checksum([read_footer(pa.BufferReader(data))])
        if outcome.rows:
            outcome.shards = [
                asdict(Shard(f"{self._folder}/{name}", outcome.rows, data.size, checksum([data]), footer))
            ]
        return outcome

"""The keys of a dataset's earlier runs, so that a corpus stage compares appended rows with the old ones.

The stage decides on the old rows that it kept and the new rows together. Old rows sort first within their
input, and have a negative `row.task`. They are in the dataset already, so nothing decided on them is applied.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkprep.dataset.manifest import DataFile
from sparkprep.dataset.progress.batch_files import read_batches
from sparkprep.errors import ParameterError
from sparkprep.spark.corpus.addresses import ROW
from sparkprep.spark.corpus.progress import Progress
from sparkprep.spark.corpus.protocol import Decision
from sparkprep.spark.row_source import Batches
from sparkprep.storage import Location

KEYS, DECISIONS = "keys of ", "decisions of "  # With a stage's name, what a file of the record holds.
_IS_OLD = "coalesce(row.task, 0) < 0"
_IDENTITY = ("part", "file", "offset", "number", "task")


@dataclass(frozen=True)
class History:
    parts: Sequence[Sequence[str]]  # For each run, the split of each of its inputs.
    stages: Sequence[str]  # Those whose keys were recorded.
    splits: Sequence[str]
    files: Sequence[DataFile]

    def check(self, stage: str, shown: str, shared: bool) -> None:
        why = f"--append: {shown} must compare the new rows with the keys of the old ones"
        if stage not in self.stages:
            raise ParameterError(
                f"{why}, and the dataset has none, as after a run with --io spark. Run the task on all the files, "
                "with --overwrite."
            )
        if not shared:
            raise ParameterError(f"{why}, which executors cannot read under --io spark. Pass --io arrow.")

    def with_parts(self, new: Sequence[str]) -> list[str]:
        """The splits of this run's inputs, and then those of the inputs that only earlier runs had."""
        return list(dict.fromkeys([*new, *(split for run in self.parts for split in run)]))

    def keys(
        self, progress: Progress, stage: str, new: Sequence[DataFile], schema: pa.Schema, parts: Sequence[str]
    ) -> DataFrame:
        """The keys of the old rows that this stage kept, and those in the `new` files."""
        numbers = {run: [*map(self.with_parts(parts).index, own)] for run, own in enumerate(self.parts)}
        keys, decisions = ([f for f in self.files if f.holds == kind + stage] for kind in (KEYS, DECISIONS))
        old = progress.restored(keys, schema, partial(_old_keys, numbers))
        if decisions:
            gone = pa.schema({f"_gone_{name}": ROW.field(name).type for name in _IDENTITY})
            same = [F.col(f"row.{name}") == F.col(f"_gone_{name}") for name in _IDENTITY]
            old = old.join(progress.restored(decisions, gone, partial(_dropped, numbers)), same, "left_anti")
        return old.union(progress.restored(new, schema, _new_keys))


def on_new_rows(decision: Decision, stage: str) -> Decision:
    """With a warning if the stage would drop old rows, as it may for a new held-out row."""
    assert decision.rows is not None
    rows, warnings = decision.rows, list(decision.warnings)
    if "reason" in rows.columns and (late := rows.where(f"{_IS_OLD} and reason is not null").count()):
        warnings.append(
            f"Given the appended rows, {stage} would drop {late:,} of the dataset's earlier rows. They are "
            "kept, and may duplicate rows of validation or test. To drop them, run the task on all the "
            "files, with --overwrite."
        )
    return replace(decision, rows=rows.where(f"not ({_IS_OLD})"), warnings=warnings)


def _fields(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict(zip(ROW.names, batch["row"].flatten(), strict=True))


def _with_row(batch: pa.RecordBatch, fields: Mapping[str, pa.Array]) -> pa.RecordBatch:
    row = pa.StructArray.from_arrays([fields[name] for name in ROW.names], fields=list(ROW))
    return pa.record_batch([row if n == "row" else batch[n] for n in batch.schema.names], batch.schema.names)


def _aged(batch: pa.RecordBatch, numbers: Sequence[int], run: int) -> dict[str, pa.Array]:
    fields = _fields(batch)
    return fields | {
        "part": pa.array(numbers, pa.int32()).take(fields["part"]),
        "rank": pa.repeat("", len(batch)),
        "task": pa.repeat(-1 - run, len(batch)),
    }


def _new_keys(root: Location, file: DataFile) -> Batches:
    for batch in read_batches(root, file):
        fields = _fields(batch)
        rank = pc.binary_join_element_wise("+", fields["rank"].fill_null(""), "")
        yield _with_row(batch, fields | {"rank": rank})


def _old_keys(numbers: Mapping[int, Sequence[int]], root: Location, file: DataFile) -> Batches:
    return (_with_row(batch, _aged(batch, numbers[file.run], file.run)) for batch in read_batches(root, file))


def _dropped(numbers: Mapping[int, Sequence[int]], root: Location, file: DataFile) -> Batches:
    for batch in read_batches(root, file):
        if "reason" in batch.schema.names:
            is_own = pc.greater_equal(_fields(batch)["task"].fill_null(0), 0)
            fields = _aged(
                batch.filter(pc.and_(is_own, batch["reason"].is_valid())), numbers[file.run], file.run
            )
            yield pa.record_batch([fields[name] for name in _IDENTITY], [f"_gone_{n}" for n in _IDENTITY])

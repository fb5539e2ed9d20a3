"""The fused runner: a whole plan in one `mapInArrow`, whose tasks write their shards and report on them."""

from __future__ import annotations

import json
import math
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkprep.accounting.ledger import Ledger, StepLedger
from sparkprep.accounting.outcome import Outcome, Outcomes
from sparkprep.columnar.hashing import fingerprint
from sparkprep.dataset.shards import ShardWriter
from sparkprep.dataset.staging import Staging
from sparkprep.kernels.base import Schema
from sparkprep.kernels.corpus import BySplit
from sparkprep.spark.columns import schema_of
from sparkprep.spark.corpus.branches import Branch
from sparkprep.spark.corpus.progress import RECORDS, Progress, record_of
from sparkprep.spark.row_source import Batches, RowSource, mapped, union
from sparkprep.spark.session.cluster import cores
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.session.worker import start_task

_DRIVER_RECORDS = 256  # A record holds a profile, which may take 100 kB.

Samples = Callable[[Batches, Outcomes], BySplit]


@dataclass(frozen=True)
class Execution:
    """The last pass of a pipeline. Each of the `passes` is a source, what a task makes of it, and its splits."""

    passes: Sequence[tuple[RowSource, Samples, Sequence[str]]]
    columns: Schema
    known: Outcomes  # What is known before the pass.

    @classmethod
    def of(cls, branches: Sequence[Branch], drop_nulls: bool = True) -> Execution:
        passes = [(branch.source(), branch.task(drop_nulls), branch.possible_splits) for branch in branches]
        return cls(passes, branches[0].plan.columns, blank_outcomes(branches))

    def execute(self, target: Staging | None, progress: Progress | None = None, key: Any = None) -> Outcomes:
        """With no `target`, nothing is written. `progress` keeps each task's shards, under `key`."""
        sources = [s.then(partial(_reported, samples, target), RECORDS) for s, samples, _ in self.passes]
        if progress:
            sources = [progress.tasks([key, n], source, shards_of) for n, source in enumerate(sources)]
        frames = [source.rows() for source in sources]
        outcomes = {
            split: Outcome(known.ledger, known.profile, kernels=known.kernels)
            for split, known in self.known.items()
        }
        return collect(frames, outcomes, sum(source.tasks for source, _, _ in self.passes))

    def audit(self) -> Outcomes:
        return self.execute(None)

    def frame(self, split: str) -> DataFrame:
        """One split's samples as a DataFrame."""
        frames = [
            source.then(partial(_of_split, samples, split), schema_of(self.columns)).rows()
            for source, samples, splits in self.passes
            if split in splits
        ]
        return union(frames)


def blank_outcomes(branches: Sequence[Branch]) -> Outcomes:
    return {
        split: Outcome(Ledger(steps=[StepLedger(step.name) for step in branch.plan.steps]))
        for branch in branches
        for split in branch.splits
    }


def _of_split(samples: Samples, wanted: str, batches: Batches) -> Batches:
    start_task()
    return (batch for split, batch in samples(batches, {}) if split == wanted)


def _reported(samples: Samples, target: Staging | None, batches: Batches) -> Batches:
    """Write the samples under a name of this attempt's own, and give one row of RECORDS."""
    partition = start_task()
    outcomes: Outcomes = {}
    with ExitStack() as stack:
        writers: dict[str, ShardWriter] = {}
        prefix = target and stack.enter_context(target.attempt(f"{partition:09d}-{uuid.uuid4().hex[:12]}"))
        for split, batch in samples(batches, outcomes):
            mark = fingerprint(batch.columns) if batch.num_columns else 0
            outcome = outcomes.setdefault(split, Outcome())
            outcome.rows += batch.num_rows
            outcome.fingerprint = (outcome.fingerprint + mark) % 2**64
            if target:
                if split not in writers:
                    writers[split] = stack.enter_context(ShardWriter(target.root, f"{prefix}{split}"))
                writers[split].write(batch)
        for split, writer in writers.items():
            outcomes[split].shards += map(asdict, writer.close())
    yield record(partition, outcomes)


def record(partition: int, outcomes: Outcomes) -> pa.RecordBatch:
    return record_of(partition, as_json(outcomes))


def as_json(outcomes: Outcomes) -> dict[str, Any]:
    return {split: outcome.to_dict() for split, outcome in outcomes.items()}


def shards_of(outcomes: dict[str, Any]) -> list[dict[str, Any]]:
    return [shard for outcome in outcomes.values() for shard in outcome["shards"]]


def collect(frames: Sequence[DataFrame], outcomes: Outcomes, tasks: float = math.inf) -> Outcomes:
    """Run these frames of RECORDS as one job, and add up what its tasks report. A retried task reports once."""
    frame = added_up(union(frames), "partition", tasks)
    with plain_errors():
        rows = frame.collect()
    add_records((row.record for row in sorted(rows, key=lambda row: row.partition)), outcomes)
    for outcome in outcomes.values():
        # By what follows the run's folder, since a resumed job's shards lie in several.
        outcome.shards.sort(key=lambda shard: shard["path"].split("/", 2)[2])
    return outcomes


def added_up(frame: DataFrame, key: str, tasks: float) -> DataFrame:
    """Unless `tasks` are known to be few, executors add up the column `record`, to spare the driver's memory.

    A sum takes the place of its first record. Rows with no record pass.
    """
    if tasks <= _DRIVER_RECORDS:
        return frame
    adders = max(1, cores(frame.sparkSession) // 32)
    return mapped(frame.repartition(adders, key).sortWithinPartitions(key), _added, frame.schema)


def _added(batches: Batches) -> Batches:
    outcomes: Outcomes = {}
    first = None
    for batch in batches:
        reports = batch.filter(batch["record"].is_valid())
        if first is None and reports.num_rows:
            first = reports.slice(0, 1)
        add_records((text.as_py() for text in reports["record"]), outcomes)
        yield batch.filter(batch["record"].is_null())
    if first is not None:
        total = record(0, outcomes)["record"]
        names = first.schema.names
        yield pa.RecordBatch.from_arrays(
            [total if name == "record" else first[name] for name in names], names
        )


def add_records(texts: Iterable[str], outcomes: Outcomes) -> None:
    for text in texts:
        for split, outcome in json.loads(text).items():
            outcomes.setdefault(split, Outcome()).merge(Outcome.from_dict(outcome))

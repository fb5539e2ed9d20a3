"""The fused runner: a whole plan in one `mapInArrow`, whose tasks write their shards and report on them."""

from __future__ import annotations

import json
import math
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import IntegerType, StringType, StructType

from sparkprep.accounting.ledger import Ledger, StepLedger
from sparkprep.accounting.outcome import Outcome
from sparkprep.columnar.hashing import fingerprint
from sparkprep.dataset.shards import ShardWriter
from sparkprep.dataset.staging import Staging
from sparkprep.engine.auditor import Auditor
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.spark.columns import schema_of
from sparkprep.spark.corpus.parts import Part, by_split, skipped
from sparkprep.spark.reading.ranges import cores
from sparkprep.spark.row_locations import Locate, by_file
from sparkprep.spark.row_source import Batches, RowSource
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.session.worker import start_task

RECORDS = StructType().add("partition", IntegerType()).add("record", StringType())
_EXAMPLE_REACH = 4 << 20
_DRIVER_RECORDS = 256  # A record holds a profile, which may take 100 kB.

Outcomes = dict[str, Outcome]


@dataclass(frozen=True)
class Work:
    """What each task of one part does. It is pickled."""

    plan: Plan
    splits: Sequence[str]
    locate: Locate | None
    drop_nulls: bool = True

    def samples(self, batches: Batches, outcomes: Outcomes) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Each split's samples. Once they are all out, `outcomes` has their ledgers and profiles."""
        auditors = {split: Auditor(self.plan) for split in self.splits}
        runners = {split: Runner(self.plan, auditor, self.drop_nulls) for split, auditor in auditors.items()}
        for batch in batches:
            for split, rows in by_split(batch, self.splits):
                place, example = (by_file(rows, self.plan, self.locate, *n) for n in ((), (_EXAMPLE_REACH,)))
                for piece in runners[split].run(rows, place, skipped(rows), example):
                    yield split, runners[split].to_arrow(piece)
        for split, auditor in auditors.items():
            outcomes.setdefault(split, Outcome()).merge(Outcome(auditor.ledger, auditor.profile))


def records(
    samples: Iterator[tuple[str, pa.RecordBatch]], outcomes: Outcomes, target: Staging | None
) -> Batches:
    """Write the samples under a name of this attempt's own, and give one row of RECORDS."""
    partition = start_task()
    with ExitStack() as stack:
        writers: dict[str, ShardWriter] = {}
        prefix = target and stack.enter_context(target.attempt(f"{partition:09d}-{uuid.uuid4().hex[:12]}"))
        for split, batch in samples:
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
    text = json.dumps({split: outcome.to_dict() for split, outcome in outcomes.items()})
    return pa.RecordBatch.from_arrays([pa.array([partition], pa.int32()), pa.array([text])], RECORDS.names)


def collect(frames: Sequence[DataFrame], outcomes: Outcomes, tasks: float = math.inf) -> Outcomes:
    """Run these frames of RECORDS as one job, and add up what its tasks report. A retried task reports once."""
    frame = added_up(reduce(lambda left, right: left.union(right), frames), "partition", tasks)
    with plain_errors():
        rows = frame.collect()
    _add((row.record for row in sorted(rows, key=lambda row: row.partition)), outcomes)
    for outcome in outcomes.values():
        outcome.shards.sort(key=lambda shard: shard["path"])
    return outcomes


def added_up(frame: DataFrame, key: str, tasks: float) -> DataFrame:
    """Unless `tasks` are known to be few, executors add up the column `record`, to spare the driver's memory.

    A sum takes the place of its first record. Rows with no record pass.
    """
    if tasks <= _DRIVER_RECORDS:
        return frame
    adders = max(1, cores(frame.sparkSession) // 32)
    return frame.repartition(adders, key).sortWithinPartitions(key).mapInArrow(_added, frame.schema)


def _added(batches: Batches) -> Batches:
    outcomes: Outcomes = {}
    first = None
    for batch in batches:
        reports = batch.filter(batch["record"].is_valid())
        if first is None and reports.num_rows:
            first = reports.slice(0, 1)
        _add((text.as_py() for text in reports["record"]), outcomes)
        yield batch.filter(batch["record"].is_null())
    if first is not None:
        total = record(0, outcomes)["record"]
        names = first.schema.names
        yield pa.RecordBatch.from_arrays(
            [total if name == "record" else first[name] for name in names], names
        )


def _add(texts: Iterable[str], outcomes: Outcomes) -> None:
    for text in texts:
        for split, outcome in json.loads(text).items():
            outcomes.setdefault(split, Outcome()).merge(Outcome.from_dict(outcome))


def execute(work: Sequence[tuple[Part, Plan]], target: Staging | None, drop_nulls: bool = True) -> Outcomes:
    """Run each part through its plan. With no `target`, nothing is written."""

    def reported(part: Part, plan: Plan) -> DataFrame:
        source, task = prepared(part, plan, drop_nulls)

        def run(batches: Batches) -> Batches:
            outcomes: Outcomes = {}
            return records(task.samples(batches, outcomes), outcomes, target)

        return source.then(run, RECORDS).rows()

    tasks = sum(part.source.tasks for part, _ in work)
    return collect([reported(part, plan) for part, plan in work], blank_outcomes(work), tasks)


def blank_outcomes(work: Sequence[tuple[Part, Plan]]) -> Outcomes:
    return {
        split: Outcome(Ledger(steps=[StepLedger(step.name) for step in plan.steps]))
        for part, plan in work
        for split in part.splits
    }


def sample_frame(part: Part, plan: Plan, split: str) -> DataFrame:
    """One split's samples as a DataFrame, for Spark to write."""
    source, task = prepared(part, plan, True)

    def run(batches: Batches) -> Batches:
        start_task()
        own = (rows for batch in batches for name, rows in by_split(batch, task.splits) if name == split)
        return (batch for _, batch in task.samples(own, {}))

    return source.then(run, schema_of(plan.columns)).rows()


@dataclass(frozen=True)
class Fused:
    """Work whose steps take a row at a time. `Packing` offers the same for work that ends in a packer."""

    work: Sequence[tuple[Part, Plan]]

    def execute(self, target: Staging | None) -> Outcomes:
        return execute(self.work, target)

    def frame(self, split: str) -> DataFrame:
        return next(sample_frame(part, plan, split) for part, plan in self.work if split in part.splits)


def prepared(part: Part, plan: Plan, drop_nulls: bool = True) -> tuple[RowSource, Work]:
    source = part.select(plan.inputs or part.source.schema.names[:1]).source
    return source, Work(plan, part.splits, source.locate, drop_nulls)

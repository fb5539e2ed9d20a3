"""The last pass of a pipeline: a whole plan in one map, whose tasks write their shards and report on them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from sparkprep.accounting.ledger import Ledger, StepLedger
from sparkprep.accounting.outcome import Outcome, Outcomes
from sparkprep.columnar.hashing import fingerprint
from sparkprep.columnar.ragged import Ints, to_numpy
from sparkprep.corpus.branches import Branch
from sparkprep.corpus.progress import RECORDS, Progress, record_of
from sparkprep.dataset.shards import ShardWriter
from sparkprep.dataset.staging import Staging
from sparkprep.executors.base import Batches, Rows, union
from sparkprep.kernels.base import Schema
from sparkprep.kernels.corpus import BySplit

_DRIVER_RECORDS = 256  # A record holds a profile, which may take 100 kB.

Samples = Callable[[Batches, Outcomes], BySplit]


class Pass(NamedTuple):
    rows: Rows
    samples: Samples  # What a task makes of them.
    splits: Sequence[str]  # Those that the samples may go to.


@dataclass(frozen=True)
class Execution:
    passes: Sequence[Pass]
    columns: Schema
    known: Outcomes  # What is known before the pass.

    @classmethod
    def of(cls, branches: Sequence[Branch], drop_nulls: bool = True) -> Execution:
        passes = [
            Pass(each.source().rows(), each.task(drop_nulls), each.possible_splits) for each in branches
        ]
        return cls(passes, branches[0].plan.columns, blank_outcomes(branches))

    def execute(self, target: Staging | None, progress: Progress | None = None, key: Any = None) -> Outcomes:
        """With no `target`, nothing is written. `progress` keeps each task's shards, under `key`."""
        reports = [
            each.rows.map_tasks(partial(_reported, each.samples, target), RECORDS) for each in self.passes
        ]
        if progress:
            reports = [progress.remembered([key, n], rows, shards_of) for n, rows in enumerate(reports)]
        outcomes = {
            split: Outcome(known.ledger, known.profile, kernels=known.kernels)
            for split, known in self.known.items()
        }
        return collect(union(reports), outcomes)

    def audit(self) -> Outcomes:
        return self.execute(None)

    def samples(self, split: str) -> Rows:
        schema = pa.schema({name: column.type for name, column in self.columns.items()})
        own = (each for each in self.passes if split in each.splits)
        return union(each.rows.map(partial(_of_split, each.samples, split), schema) for each in own)


def blank_outcomes(branches: Sequence[Branch]) -> Outcomes:
    return {
        split: Outcome(Ledger(steps=[StepLedger(step.name) for step in branch.plan.steps]))
        for branch in branches
        for split in branch.splits
    }


def _of_split(samples: Samples, wanted: str, batches: Batches) -> Batches:
    return (batch for split, batch in samples(batches, {}) if split == wanted)


def _reported(samples: Samples, target: Staging | None, partition: int, batches: Batches) -> Batches:
    """Write the samples under a name of this attempt's own, and give one row of RECORDS."""
    outcomes: Outcomes = {}
    with ExitStack() as stack:
        writers: dict[str, ShardWriter] = {}
        prefix = target and stack.enter_context(target.attempt(f"{partition:09d}"))
        for split, batch in samples(batches, outcomes):
            mark = fingerprint(batch.columns) if batch.num_columns else 0
            outcome = outcomes.setdefault(split, Outcome())
            outcome.rows += batch.num_rows
            outcome.fingerprint = (outcome.fingerprint + mark) % 2**64
            if target:
                if split not in writers:
                    writers[split] = stack.enter_context(ShardWriter(target.root, f"{prefix}{split}"))
                writers[split].write(batch)
                for name in batch.schema.names:
                    outcome.profile.tally_shapes(name, batch[name])
        for split, writer in writers.items():
            outcomes[split].shards += map(asdict, writer.close())
    yield record(partition, outcomes)


def record(partition: int, outcomes: Outcomes) -> pa.RecordBatch:
    return record_of(partition, as_json(outcomes))


def as_json(outcomes: Outcomes) -> dict[str, Any]:
    return {split: outcome.to_dict() for split, outcome in outcomes.items()}


def shards_of(outcomes: dict[str, Any]) -> list[dict[str, Any]]:
    return [shard for outcome in outcomes.values() for shard in outcome["shards"]]


def collect(reports: Rows, outcomes: Outcomes) -> Outcomes:
    """Run these rows of RECORDS, and add up what their tasks report. A retried task reports once."""
    table = added_up(reports, reports.tasks).collect()
    add_records(table.sort_by("partition")["record"].to_pylist(), outcomes)
    for outcome in outcomes.values():
        # By what follows the run's folder, since a resumed job's shards lie in several.
        outcome.shards.sort(key=lambda shard: shard["path"].split("/", 2)[2])
    return outcomes


def added_up(rows: Rows, reporters: float) -> Rows:
    """Unless the `reporters` are known to be few, tasks add up the column `record`, to spare the driver's memory.

    A sum takes the place of its first record. Rows with no record pass.
    """
    if reporters <= _DRIVER_RECORDS:
        return rows
    adders = max(1, rows.executor.cores // 32)
    return rows.exchange(_partition, adders, ["partition"]).map(_added)


def _partition(batch: pa.RecordBatch) -> Ints:
    return to_numpy(batch["partition"].fill_null(0))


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

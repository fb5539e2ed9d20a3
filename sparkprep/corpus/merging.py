"""Run a plan that ends in a stage that merges rows.

Tasks run the steps before it, fused, and give its keys and their own outcome. The stage arranges those keys,
and a second pass makes the samples of them. If the executor holds rows, the first pass runs only once.

Keys that are staged on a local disk leave their bulk there. Only its place is exchanged, and the second pass maps
it from the file. An object store would take too many small reads for that, and so would very many files.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from sparkprep.accounting.ledger import StepLedger, count
from sparkprep.accounting.outcome import Outcomes
from sparkprep.corpus.branches import Branch, BranchWork
from sparkprep.corpus.execution import Execution, Pass, add_records, added_up, as_json, blank_outcomes
from sparkprep.corpus.grouping import grouped
from sparkprep.corpus.progress import Progress
from sparkprep.corpus.protocol import Arranging
from sparkprep.dataset.progress.batch_files import PLACE, fetched, read_columns, read_with_places
from sparkprep.dataset.staging import Staging
from sparkprep.errors import InputError
from sparkprep.executors.base import Batches, BatchFunction, Rows, union
from sparkprep.kernels.corpus import BySplit, MergingKernel

# Among the keys, each task gives one row that has no split, with its outcomes as `record`.
_OWN = {"split": pa.string(), "partition": pa.int32(), "record": pa.string()}
MOST_MAPPED_FILES = 256


@dataclass(frozen=True)
class Merging(Execution):
    """Making one runs the first pass. Then all is known but the fingerprints and the shards."""

    name: str

    @classmethod
    def arranged(cls, stage: Arranging, branches: Sequence[Branch], progress: Progress | None) -> Merging:
        """With no `progress` the keys are not kept, and are made again if the samples are wanted."""
        if not all(branch.plan.steps and branch.plan.steps[-1].merges_rows for branch in branches):
            stage.step().refuse("a split lacks its input column. Give every split the same columns.")
        parts, outcomes, plan = [*map(_key_rows, branches)], blank_outcomes(branches), branches[0].plan
        keys, files, fetch = union(parts), None, None
        if progress and progress.journal:
            files = progress.stored(
                ["keys", [branch.plan.steps for branch in branches]], parts, compression=None
            )
            keys, merging = progress.restored(files, keys.schema), plan.steps[-1]
            assert isinstance(merging, MergingKernel)
            if progress.root.is_local and len(files) <= MOST_MAPPED_FILES:
                light = [field for field in keys.schema if field.name not in merging.bulk]
                read = partial(read_with_places, names=[field.name for field in light])
                keys = progress.restored(files, pa.schema([*light, *PLACE]), read)
                fetch = partial(fetched, progress.root, merging.bulk)
        elif progress:
            keys = keys.hold()

        def totals(by: str, sums: Sequence[str]) -> tuple[pa.Table, Mapping[str, StepLedger]]:
            narrow = keys.select(names := [*_OWN, by, *sums])
            if progress and files:  # The rest of each file is not fetched.
                narrow = progress.restored(files, narrow.schema, partial(read_columns, names=names))
            table = _totals(narrow, by, sums, sum(part.tasks for part in parts), outcomes)
            return table, {split: outcome.ledger.steps[-1] for split, outcome in outcomes.items()}

        own = pa.schema(field for field in keys.schema if field.name not in ("partition", "record"))
        arrangement = stage.arrange(keys.map(_without_records).padded(own), totals)
        for split, outcome in outcomes.items():  # The tasks counted rows. The step gives samples.
            step, samples = outcome.ledger.steps[-1], arrangement.samples[split]
            step.rows_added = max(0, samples - step.rows_out)
            count(step.rows_dropped, "merged", max(0, step.rows_out - samples))
            for note, amount in arrangement.notes[split].items():
                count(step.notes, note, amount)
            outcome.rows = step.rows_out = samples
        apply = partial(_applied, plan.steps[-1], fetch, arrangement.layout, plan.schema)
        return cls(
            [Pass(arrangement.rows, apply, list(outcomes))], plan.columns, outcomes, plan.steps[-1].name
        )

    def execute(self, target: Staging | None, progress: Progress | None = None, key: Any = None) -> Outcomes:
        outcomes = super().execute(target, progress, key)
        if any(outcomes[split].rows != known.rows for split, known in self.known.items()):
            raise InputError(f"{self.name}: its rows changed between two passes. Save or cache them first.")
        return outcomes

    def audit(self) -> Outcomes:
        return self.known


def _totals(keys: Rows, by: str, sums: Sequence[str], tasks: float, outcomes: Outcomes) -> pa.Table:
    """The sums for each split and value of `by`. The `outcomes` gain what the first pass's `tasks` reported."""
    adders = max(1, keys.executor.cores // 32)
    summed = grouped(keys, [*_OWN, by], dict.fromkeys(sums, "sum"), count=adders)
    table = added_up(summed, tasks).collect()
    add_records(table.sort_by("partition")["record"].drop_null().to_pylist(), outcomes)
    return table.filter(table["record"].is_null()).select(["split", by, *sums]).sort_by(by)


def _without_records(batches: Batches) -> Batches:
    for batch in batches:
        has_records = batch["record"].null_count < len(batch)
        yield batch.filter(batch["record"].is_null()) if has_records else batch


def _applied(
    step: Any,
    fetch: BatchFunction | None,
    layout: Any,
    schema: pa.Schema,
    batches: Batches,
    outcomes: Outcomes,
) -> BySplit:
    return step.apply(fetch(batches) if fetch else batches, layout, schema)


def _key_rows(branch: Branch) -> Rows:
    *before, step = branch.plan.steps
    assert isinstance(step, MergingKernel)
    keys = {name: column.type for name, column in step.describe_keys(branch.plan.made[-1]).items()}
    schema = pa.schema(_OWN | keys)
    branch = replace(branch, plan=branch.plan.with_steps([*before, step.each_row()]))
    return branch.source().rows().map_tasks(partial(_keys, branch.task(), step, schema), schema)


def _keys(
    task: BranchWork, step: MergingKernel, schema: pa.Schema, partition: int, batches: Batches
) -> Batches:
    outcomes: Outcomes = {}
    for split, keys in step.keys(task(batches, outcomes)):
        own = [pa.repeat(split, len(keys)), pa.nulls(len(keys), pa.int32()), pa.nulls(len(keys), pa.string())]
        yield pa.RecordBatch.from_arrays([*own, *map(keys.column, schema.names[len(own) :])], schema=schema)
    yield pa.RecordBatch.from_pylist(
        [{"partition": partition, "record": json.dumps(as_json(outcomes))}], schema
    )

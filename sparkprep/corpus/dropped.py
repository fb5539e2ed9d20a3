"""Save the rows that a pipeline drops, each with its reason and place. It takes a pass of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.accounting.outcome import Outcome, Outcomes
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, to_numpy, whole
from sparkprep.corpus.branches import Branch, BranchWork
from sparkprep.corpus.execution import Execution, Pass
from sparkprep.corpus.progress import Progress
from sparkprep.dataset.manifest import DROPPED, Shard
from sparkprep.dataset.shards import empty_shard
from sparkprep.dataset.staging import Staging
from sparkprep.errors import InputError
from sparkprep.executors.base import Batches
from sparkprep.executors.columns import arrow_schema
from sparkprep.formats.files.column_names import FILE, OFFSET, OWN
from sparkprep.kernels.corpus import BySplit, MergingKernel

_FACTS = pa.schema(
    {"reason": pa.string(), "split": pa.string(), "file": pa.string(), "offset": pa.int64()}
    | {"kept_split": pa.string(), "kept_file": pa.string(), "kept_offset": pa.int64()}
)


def write_dropped(
    branches: Sequence[Branch], written: Outcomes, target: Staging, progress: Progress
) -> list[Shard]:
    """`written` are the outcomes of the pass that made the samples. With no dropped row, one file is empty."""
    placed = [number for number, branch in enumerate(branches) if branch.part.source.has_places]
    passes, schemas = [], []
    for branch in map(before_merging, branches):
        source = branch.source(addressed=True)
        read = [
            name
            for name in branch.plan.inputs
            if name in (*branch.part.source.schema.names, *branch.plan.fields)
        ]
        own = pa.schema(
            [field for field in arrow_schema(source.schema) if field.name in read and field.name not in OWN]
        )
        address = (
            (FILE, OFFSET) if FILE in source.schema.names else source.address if source.has_places else None
        )
        dropped = _Dropped(branch.task(), own, address, list(branch.decisions), placed)
        passes.append(Pass(source.rows(), dropped, [DROPPED]))
        schemas.append(dropped.schema)
    outcome = Execution(passes, {}, {DROPPED: Outcome()}).execute(target, progress, DROPPED)[DROPPED]
    if outcome.ledger.rows_dropped != sum(
        (Counter(each.ledger.rows_dropped) for each in written.values()), Counter()
    ):
        raise InputError(
            "The rows changed between two passes, so the dropped ones are not known. Save or cache them first."
        )
    shards = [Shard(**shard) for shard in outcome.shards]
    return shards or [empty_shard(target.root, f"{target.folder}/{DROPPED}.parquet", schemas[0])]


def before_merging(branch: Branch) -> Branch:
    if not (steps := branch.plan.steps) or not isinstance(last := steps[-1], MergingKernel):
        return branch
    return replace(branch, plan=branch.plan.with_steps([*steps[:-1], last.each_row()]))


@dataclass(frozen=True)
class _Dropped:
    task: BranchWork
    own: pa.Schema
    address: tuple[str, str] | None
    decisions: list[str]
    placed: list[int]  # The inputs whose rows have a file and an offset.

    @property
    def schema(self) -> pa.Schema:
        names = [f"row_{name}" if name.lower() in _FACTS.names else name for name in self.own.names]
        return pa.schema([*_FACTS, *zip(names, self.own.types, strict=True)])

    def __call__(self, batches: Batches, outcomes: Outcomes) -> BySplit:
        runner, counts = self.task.runner(), outcomes.setdefault(DROPPED, Outcome()).ledger.rows_dropped
        splits = pa.array([self.task.name_of(split) for split in range(3)])
        for batch in batches:
            for _ in (run := self.task.run(runner, batch)):
                pass
            for reason, rows in run.dropped.items():
                counts[reason] = counts.get(reason, 0) + len(rows)
                taken, nothing = batch.take(from_numpy(rows)), pa.nulls(len(rows))
                columns = [
                    pa.repeat(reason, len(rows)),
                    splits.take(from_numpy(run.homes[rows])),
                    *([taken[name] for name in self.address] if self.address else [nothing] * 2),
                    *(self._kept(taken, reason) or [nothing] * 3),
                    *(taken[name] for name in self.own.names),
                ]
                columns = [*map(self.task.plan.hidden, columns)]
                yield (
                    DROPPED,
                    pa.record_batch(
                        [c.cast(t) for c, t in zip(columns, self.schema.types, strict=True)], self.schema
                    ),
                )

    def _kept(self, rows: pa.RecordBatch, reason: str) -> list[pa.Array] | None:
        """The split, file and offset of the rows that a corpus stage kept in these rows' place."""
        for lists in (Ragged.of(rows[name]) for name in self.decisions):
            told = dict(zip((field.name for field in lists.values.type), lists.values.flatten(), strict=True))
            if (
                "kept_row" not in told
                or not (own := to_numpy(pc.equal(told["reason"], reason).fill_null(False))).any()
            ):
                continue
            first: Ints = np.full(len(lists), -1)
            first[np.repeat(np.arange(len(lists)), lists.lengths)[own]] = np.flatnonzero(own)
            kept, split = (
                whole(told[name].take(pa.array(first, mask=first < 0))) for name in ("kept_row", "kept_split")
            )
            has_place = pc.is_in(pc.struct_field(kept, "part"), pa.array(self.placed, pa.int32()))
            return [
                split,
                *(pc.if_else(has_place, pc.struct_field(kept, name), None) for name in ("file", "offset")),
            ]
        return None

"""Save the rows that a pipeline drops, each with its reason and place. It takes a pass of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.accounting.outcome import Outcome, Outcomes
from sparkprep.columnar.ragged import Ragged, from_numpy, to_numpy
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
        read = {*branch.plan.inputs} & {*branch.part.source.schema.names, *branch.plan.fields} - {*OWN}
        own = pa.schema(field for field in arrow_schema(source.schema) if field.name in read)
        address = source.address if source.has_places else None
        if FILE in source.schema.names:
            address = (FILE, OFFSET)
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
                    *self._kept(taken, reason),
                    *(taken[name] for name in self.own.names),
                ]
                yield DROPPED, pa.record_batch([*map(self.task.plan.hidden, columns)], schema=self.schema)

    def _kept(self, rows: pa.RecordBatch, reason: str) -> list[pa.Array]:
        """The split, file and offset of the rows that a corpus stage kept in these rows' place."""
        found = [pa.nulls(len(rows), type_) for type_ in _FACTS.types[-3:]]
        for lists in (Ragged.of(rows[name]) for name in self.decisions):
            if lists.values.type.get_field_index("kept_row") < 0:
                continue
            own = lists.filter(
                to_numpy(pc.equal(pc.struct_field(lists.values, "reason"), reason).fill_null(False))
            )
            told = own.values.take(pa.array(own.offsets[:-1], mask=own.lengths == 0))
            part, file, offset = (
                pc.struct_field(told, ["kept_row", name]) for name in ("part", "file", "offset")
            )
            has_place = pc.is_in(part, pa.array(self.placed, pa.int32()))
            place = (pc.if_else(has_place, each, None) for each in (file, offset))
            found = [*map(pc.coalesce, found, [pc.struct_field(told, "kept_split"), *place])]
        return found

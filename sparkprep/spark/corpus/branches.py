"""One input and the steps that run on it, fused."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkprep.accounting.outcome import Outcome, Outcomes
from sparkprep.columnar import compiled
from sparkprep.engine.auditor import Auditor
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Piece, Run, Runner
from sparkprep.formats.files.column_names import SKIPPED
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.corpus import BySplit
from sparkprep.kernels.curation.splitting import Split
from sparkprep.spark.columns import columns_of
from sparkprep.spark.corpus.addresses import told
from sparkprep.spark.corpus.parts import Part
from sparkprep.spark.reading.fields import picked
from sparkprep.spark.row_locations import Locate, by_file
from sparkprep.spark.row_source import Batches, RowSource, is_case_sensitive
from sparkprep.spark.session.threads import until_cancelled

_EXAMPLE_REACH = 4 << 20


@dataclass(frozen=True)
class Branch:
    """`decisions` are those of the corpus stages among the steps, by the name of the column that will hold them."""

    part: Part
    plan: Plan
    decisions: Mapping[str, DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, part: Part) -> Branch:
        """Rows that an earlier `transform` gave their splits go on in those."""
        given = columns_of(part.source.schema)
        marked = [name for name, column in given.items() if column.role == "split"]
        steps = [Split(split_col=name, output_col=name) for name in marked[-1:]]
        return cls(part, Plan.of([], given, case_sensitive=is_case_sensitive(part.source.frame))).then(*steps)

    def then(self, *steps: Kernel) -> Branch:
        """Rows that were given as held out skip the steps that are not for them."""
        steps = tuple(step for step in steps if self.part.trains or step.sees_held_out)
        return replace(self, plan=self.plan.with_steps([*self.plan.steps, *steps]))

    def select(self, names: Sequence[str]) -> Branch:
        return replace(self, plan=self.plan.select(names).pruned())

    @property
    def splits(self) -> list[str]:
        """Those that there will be, with rows or without."""
        assigned = [name for step in self.plan.steps for name in step.splits if name != SPLITS[0]]
        return [self.part.split, *dict.fromkeys(assigned)]

    @property
    def possible_splits(self) -> list[str]:
        return [self.part.split, *SPLITS[1:] * any(step.splits for step in self.plan.steps)]

    def source(self, more: Sequence[str] = (), addressed: bool = False) -> RowSource:
        """The columns that the plan reads and `more`, with the decisions on each row."""
        source = self.part.source
        source = picked(source, [*self.plan.inputs, *more] or source.schema.names[:1])
        return told(source, self.decisions) if self.decisions or addressed else source.without_address()

    def task(self, drop_nulls: bool = True, skips: Mapping[int, Container[int]] | None = None) -> Task:
        source = self.part.source
        return Task(self.plan, self.part.split, source.locate, source.lenient, drop_nulls, skips)


@dataclass(frozen=True)
class Task:
    """What each task of a branch does. It is pickled."""

    plan: Plan
    split: str
    locate: Locate | None
    lenient: bool
    drop_nulls: bool
    skips: Mapping[int, Container[int]] | None

    def runner(self, auditor: Auditor | None = None) -> Runner:
        return Runner(
            self.plan, auditor, self.drop_nulls, splits=True, skips=self.skips, lenient=self.lenient
        )

    def start(self, runner: Runner, batch: pa.RecordBatch) -> Run:
        place, example = (by_file(batch, self.plan, self.locate, *n) for n in ((), (_EXAMPLE_REACH,)))
        skipped = batch[SKIPPED] if SKIPPED in batch.schema.names else None
        return runner.run(batch, place, skipped, example)

    def run(self, runner: Runner, batch: pa.RecordBatch) -> Iterator[Piece]:
        return until_cancelled(self.start(runner, batch))

    def name_of(self, split: int) -> str:
        return SPLITS[split] if split else self.split

    def __call__(self, batches: Batches, outcomes: Outcomes) -> BySplit:
        """Each split's samples. Once they are all out, `outcomes` has their ledgers and profiles."""
        runner = self.runner(Auditor(self.plan))
        for batch in batches:
            for piece in self.run(runner, batch):
                yield self.name_of(piece.split), runner.to_arrow(piece)
        for split, auditor in runner.auditors.items():
            own = Outcome(auditor.ledger, auditor.profile, kernels=[compiled.kernels_used()])
            outcomes.setdefault(self.name_of(split), Outcome()).merge(own)

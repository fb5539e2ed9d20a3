"""The inputs of a pipeline, each under the name of its split, and the steps that run on one, fused."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkprep.accounting.outcome import Outcome, Outcomes
from sparkprep.columnar import compiled
from sparkprep.corpus.addresses import told
from sparkprep.engine.auditor import Auditor
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Run, Runner
from sparkprep.errors import ParameterError, shorten
from sparkprep.executors.base import Batches, Executor, Rows
from sparkprep.executors.columns import columns_of
from sparkprep.formats.files.column_names import FILE, OFFSET, SKIPPED
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.corpus import BySplit
from sparkprep.kernels.curation.splitting import Split
from sparkprep.reading.source import Locate, RowSource, picked

Data = DataFrame | RowSource | Mapping[str, DataFrame | RowSource]
Place = Callable[[int], str]  # Names a row of a batch, for an error or an example.
_EXAMPLE_REACH = 4 << 20


@dataclass(frozen=True)
class Part:
    """One input. A step may send rows of the one that `trains` to other splits."""

    source: RowSource
    split: str
    trains: bool


def parts_of(data: Data, executor: Executor | None = None) -> Sequence[Part]:
    """They share one executor: the given one, or else a new one for the first DataFrame's session."""
    named = data if isinstance(data, Mapping) else {"train": data}
    if not named:
        raise ParameterError("There are no splits. Give a DataFrame, or a dict of them by split.")
    train, parts = "train" if "train" in named else next(iter(named)), []
    for name, rows in named.items():
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9][\w-]*", name)) or name == "pipeline":
            raise ParameterError(f"{shorten(name)} cannot name a split's folder. Use a name such as 'test'.")
        if not isinstance(rows, RowSource) and not hasattr(rows, "mapInArrow"):
            raise ParameterError(f"Split {name!r} is a {type(rows).__name__}. Give a Spark DataFrame.")
        if getattr(rows, "isStreaming", False):
            raise ParameterError(
                "A stream never ends, so it cannot be fitted on or written as a dataset. Use "
                "model.transform on it."
            )
        parts.append(Part(RowSource.of(rows, executor), name, name == train))
        executor = parts[0].source.executor
    return parts


@dataclass(frozen=True)
class Branch:
    """`decisions` are those of the corpus stages among the steps, by the name of the column that will hold them."""

    part: Part
    plan: Plan
    decisions: Mapping[str, Rows | DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, part: Part) -> Branch:
        """Rows that an earlier `transform` gave their splits go on in those."""
        given = columns_of(part.source.schema)
        marked = [name for name, column in given.items() if column.role == "split"]
        steps = [Split(split_col=name, output_col=name) for name in marked[-1:]]
        return cls(part, Plan.of([], given, case_sensitive=part.source.executor.case_sensitive)).then(*steps)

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
        if any(step.splits for step in self.plan.steps):
            return [self.part.split, *SPLITS[1:]]
        return [self.part.split]

    def source(self, more: Sequence[str] = (), addressed: bool = False) -> RowSource:
        """The columns that the plan reads and `more`, with the decisions on each row."""
        source = self.part.source
        source = picked(source, [*self.plan.inputs, *more] or source.schema.names[:1])
        return told(source, self.decisions) if self.decisions or addressed else source.without_address()

    def task(self, drop_nulls: bool = True, skips: Mapping[int, Container[int]] | None = None) -> BranchWork:
        source = self.part.source
        return BranchWork(self.plan, self.part.split, source.locate, source.lenient, drop_nulls, skips)


@dataclass(frozen=True)
class BranchWork:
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

    def run(self, runner: Runner, batch: pa.RecordBatch) -> Run:
        skipped = batch[SKIPPED] if SKIPPED in batch.schema.names else None
        return runner.run(batch, self._place(batch, math.inf), skipped, self._place(batch, _EXAMPLE_REACH))

    def _place(self, batch: pa.RecordBatch, reach: float) -> Place:
        """A line's number takes reading the file up to it, which is not done past `reach` bytes."""
        locate = self.locate
        if locate is None or FILE not in batch.schema.names:
            return by_value(batch, self.plan)

        def place(row: int) -> str:
            file, offset = batch[FILE][row].as_py(), batch[OFFSET][row].as_py()
            return locate(file, offset) if offset <= reach else f"{file}, byte {offset:,}"

        return place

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


def by_value(batch: pa.RecordBatch, plan: Plan) -> Place:
    """A DataFrame's rows have no numbers, so show how this one starts."""

    def place(row: int) -> str:
        name = plan.steps[0].inputs[0] if plan.steps else batch.schema.names[0]
        shown = plan.hidden(batch[name].slice(row, 1))
        try:
            value = repr(shown[0].as_py())
        except UnicodeDecodeError:
            value = repr(shown.cast(pa.binary())[0].as_py())
        return f"the row with {name} = {value[:60]}{'…' * (len(value) > 60)}"

    return place

"""A fitted pipeline as runs of our stages, between those that only Spark can run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pyspark.ml import Estimator, Pipeline, PipelineModel, Transformer

from sparkprep.accounting.outcome import Outcomes, chained
from sparkprep.corpus.branches import Branch
from sparkprep.corpus.corpus import Corpus
from sparkprep.corpus.execution import Execution
from sparkprep.corpus.merging import Merging
from sparkprep.corpus.protocol import Arranging, Fusable
from sparkprep.errors import ParameterError
from sparkprep.formats.files.column_names import OWN


@dataclass(frozen=True)
class Segment:
    after: list[str]  # The foreign stages just before it.
    corpus: Corpus
    stages: list[Fusable]
    columns: Sequence[str]

    @property
    def checked(self) -> list[Branch]:
        """The branches as far as they are known before any job: no corpus stage has decided."""
        steps = [stage.step() for stage in self.stages]
        return [Branch.of(part).then(*steps) for part in self.corpus.parts]

    def execution(self, samples: bool = True) -> Execution:
        """Without `samples`, it is good for an audit only, and every step runs."""
        branches = self.corpus.branches(self.stages)
        if samples:
            branches = [branch.select(self.columns) for branch in branches]
        else:
            branches = [Branch(each.part, each.plan.select([]), each.decisions) for each in branches]
        if self.stages and isinstance(last := self.stages[-1], Arranging):
            return Merging.arranged(last, branches, self.corpus.progress if samples else None)
        return Execution.of(branches, drop_nulls=bool(self.columns))


def segments(model: Any, corpus: Corpus, columns: Sequence[str] | None) -> list[Segment]:
    """Every error that needs no rows is raised here. The last segment gives `columns`; the others none."""
    stages = list(flattened(model))
    if unfitted := next((stage for stage in stages if isinstance(stage, Estimator)), None):
        raise ParameterError(
            f"{type(unfitted).__name__} is not fitted. Call sparkprep.fit(pipeline, df) first."
        )
    runs = [list(run) for _, run in groupby(stages, lambda stage: isinstance(stage, Fusable))]
    if not stages or not isinstance(stages[0], Fusable):
        runs.insert(0, [])
    if len(runs) % 2 == 0:
        runs.append([])
    found: list[Segment] = []
    after: list[str] = []
    for ours, foreign in zip(runs[::2], [*runs[1::2], []], strict=True):
        if foreign and ours and (last := ours[-1].step()).merges_rows:
            last.refuse(
                f"it must be the last stage, but {type(foreign[0]).__name__} follows it. Change their order."
            )
        branches = Segment(after, corpus, ours, []).checked
        if foreign:
            found.append(Segment(after, corpus, ours, []))
            corpus, after = corpus.transformed(ours + foreign), [type(stage).__name__ for stage in foreign]
    if columns is None:  # A row's split is the folder that it goes to.
        columns = [
            n for n, column in branches[0].plan.columns.items() if n not in OWN and column.role != "split"
        ]
    for branch in branches:
        branch.select(columns)
    return [*found, Segment(after, corpus, runs[-1], columns)]


def with_earlier(found: Sequence[Segment], last: Outcomes) -> Outcomes:
    """Steps before a foreign stage run inside Spark's plan, where they cannot report. Each run takes a pass."""
    totals, *later = [*(each.execution(samples=False).audit() for each in found[:-1]), last]
    for segment, outcomes in zip(found[1:], later, strict=True):
        totals = chained(totals, segment.after, outcomes)
    return totals


def flattened(stage: Any) -> Iterator[Any]:
    """The stages of a pipeline, a model or a list, at any depth."""
    if isinstance(stage, Pipeline | PipelineModel | list | tuple):
        inner: Any = stage.getStages() if isinstance(stage, Pipeline) else getattr(stage, "stages", stage)
        for each in inner:
            yield from flattened(each)
    elif isinstance(stage, Estimator | Transformer):
        yield stage
    else:
        raise ParameterError(f"A {type(stage).__name__} is not a pipeline or a stage of pyspark.ml.")

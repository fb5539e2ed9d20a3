"""A pipeline's inputs, and what its corpus stages have decided on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from sparkprep.dataset.manifest import DataFile
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.corpus import Apply, CorpusKernel, MakeKeys, RowNumbers
from sparkprep.spark.columns import arrow_schema
from sparkprep.spark.corpus.addresses import RANK, ROW, addressed_to, ranked, row_ids, with_content_address
from sparkprep.spark.corpus.branches import Branch, Task
from sparkprep.spark.corpus.history import DECISIONS, KEYS, History, on_new_rows
from sparkprep.spark.corpus.parts import Part
from sparkprep.spark.corpus.progress import Progress, data_files, digest
from sparkprep.spark.corpus.protocol import Deciding, Decision, Fusable, Keys
from sparkprep.spark.row_source import Batches, RowSource, union
from sparkprep.spark.session.absent import LocalFrame, NeedsSpark
from sparkprep.spark.session.cluster import cores
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.session.worker import start_task

BROADCAST_ROWS = 1_000_000  # With more decisions than this, joining them to rows shuffles the rows.
_NO_ROWS = "A stage decides on rows, unless its kernel sets applies = False."


class Corpus:
    """Inside a `with` block, each stage decides once, however many passes follow.

    Outside one nothing is persisted, since nothing would release it.
    """

    def __init__(
        self, parts: Sequence[Part], drop_nulls: bool = True, held: list[DataFrame] | None = None
    ) -> None:
        self.parts, self.drop_nulls, self._held = list(parts), drop_nulls, held
        self._reports = held is not None
        self._decided: list[tuple[tuple[Any, ...], dict[int, DataFrame], Decision]] = []
        self.progress = Progress()
        self.history: History | None = None  # Of the dataset that these rows are appended to.
        self.recorded: dict[str, list[DataFile]] = {}  # By stage, the files of its keys and decisions.

    def __enter__(self) -> Corpus:
        self._held, self._reports = [], True
        return self

    def __exit__(self, *error: object) -> None:
        for frame in reversed(self._held or ()):
            frame.unpersist()
        self._held = None

    def hold(self, frame: DataFrame) -> DataFrame:
        if self._held is not None:
            try:
                self._held.append(frame.persist(StorageLevel.DISK_ONLY))
            except PySparkException:  # Databricks serverless cannot. Each pass then does the work again.
                self._held = self._held or None
        return frame

    def transformed(self, stages: Sequence[Any]) -> Corpus:
        """The good rows, through these stages' own `transform`."""
        parts = []
        for part in self.parts:
            own = [s for s in stages if part.trains or not isinstance(s, Fusable) or s.step().sees_held_out]
            frame = reduce(lambda rows, stage: stage.transform(rows), own, part.source.for_user())
            parts.append(
                replace(
                    part,
                    source=RowSource(
                        frame, frame.schema, locate=part.source.locate, lenient=part.source.lenient
                    ),
                )
            )
        return Corpus(parts, self.drop_nulls, self._held)

    def branches(self, stages: Sequence[Fusable | Kernel]) -> list[Branch]:
        """Each input with these stages' steps. Checks are left out: `check` runs one."""
        branches = [Branch.of(part) for part in self.parts]
        for stage in stages:
            step = stage if isinstance(stage, Kernel) else stage.step()
            if not isinstance(step, CorpusKernel):
                branches = [branch.then(step) for branch in branches]
            elif step.applies:
                assert isinstance(stage, Deciding)
                branches = self._decide(stage, step, branches)
        return branches

    def check(self, stages: Sequence[Fusable]) -> list[Decision]:
        """The findings of the checks among these stages, and of the stages that have decided."""
        found = [decision for *_, decision in self._decided]
        for place, stage in enumerate(stages):
            step = stage.step()
            if not isinstance(step, CorpusKernel) or step.applies:
                continue
            assert isinstance(stage, Deciding)
            if keying := _keying(step, self.branches(stages[:place])):
                key = ["check", [branch.plan.steps for branch in keying.values()]]
                found.append(Decision(**self.progress.kept(key, partial(self._checked, stage, keying))))
        return found

    def _checked(self, stage: Deciding, keying: dict[int, Branch]) -> dict[str, Any]:
        with plain_errors():
            decision = stage.decide(self._keys(keying, addressed=False))
        return {"findings": dict(decision.findings), "warnings": list(decision.warnings)}

    def _decide(self, stage: Deciding, step: CorpusKernel, branches: list[Branch]) -> list[Branch]:
        for number in _keying(step, branches):
            if not (part := self.parts[number]).source.address:
                source = with_content_address(part.source)
                self.parts[number] = replace(part, source=replace(source, frame=self.hold(source.frame)))
        branches = [replace(branch, part=part) for branch, part in zip(branches, self.parts, strict=True)]
        if not (keying := _keying(step, branches)):
            return branches
        question = (stage.decide, [branch.plan.steps for branch in keying.values()])
        asked = [each for each, *_ in self._decided]
        name = f"_decisions_{(place := [*asked, question].index(question))}"
        if place == len(asked):
            with plain_errors():
                decision = self._decision(stage, keying)
                self._decided.append((question, self._by_part(decision, name, keying), decision))
        for number, rows in self._decided[place][1].items():
            branch = branches[number]
            keys = keying[number].plan.steps[-1]
            assert isinstance(keys, MakeKeys)
            applying = branch.then(Apply(whole=keys.whole, decisions_col=name))
            branches[number] = replace(applying, decisions={**branch.decisions, name: rows})
        return branches

    def _decision(self, stage: Deciding, keying: dict[int, Branch]) -> Decision:
        """Where executors reach the output, the keys and the decision go through files there."""
        step, progress, history = stage.step(), self.progress, self.history
        steps = [branch.plan.steps for branch in keying.values()]
        before = sum(isinstance(each, Apply) for each in steps[0])
        name = f"{step.name}-{before}-{digest(step)}"
        if history:
            history.check(name, step.name, progress.shared)
        if not progress.shared:
            return stage.decide(self._keys(keying, addressed=True))
        sources = self._key_sources(keying, addressed=True)
        files, schema = progress.stored(["keys", steps], sources), arrow_schema(sources[0].schema)

        def decide() -> dict[str, Any]:
            keys = self._described(progress.restored(files, schema), keying)
            if history:
                parts = history.with_parts(own := [part.split for part in self.parts])
                keys.frame = history.keys(progress, name, files, schema, own)
                keys.splits = list(dict.fromkeys([*history.splits, *keys.splits]))
                keys.training_part = parts.index(SPLITS[0]) if parts[1:] else None
            decision = stage.decide(keys)
            assert decision.rows is not None, _NO_ROWS
            few = decision.rows.repartition(cores(progress.spark))  # Each partition gives a file.
            rows = progress.stored(["decided", steps], [RowSource(few, few.schema)])
            found = {"findings": dict(decision.findings), "warnings": list(decision.warnings)}
            return found | {"files": [*map(asdict, rows)], "schema": decision.rows.schema.jsonValue()}

        kept = progress.kept(["decision", steps], decide, itemgetter("files"))
        decided = data_files(kept["files"])
        self.recorded[name] = [
            *(replace(file, holds=KEYS + name) for file in files),
            *(replace(file, holds=DECISIONS + name) for file in decided),
        ]
        rows = progress.restored(decided, arrow_schema(StructType.fromJson(kept["schema"])))
        decision = Decision(rows, kept["findings"], kept["warnings"])
        return on_new_rows(decision, step.name) if history else decision

    def _by_part(self, decision: Decision, name: str, branches: dict[int, Branch]) -> dict[int, DataFrame]:
        assert decision.rows is not None, _NO_ROWS
        reused = len(branches) > 1 and not self.progress.shared
        rows, found = self.hold(decision.rows) if reused else decision.rows, {}
        for number, branch in branches.items():
            source, own = branch.part.source, rows.where(F.col("row.part") == number)
            own = self.hold(addressed_to(source, branch.decisions, name, own))
            joined = self._held is not None and source.tasks == math.inf
            found[number] = own.hint("broadcast") if joined and own.count() <= BROADCAST_ROWS else own
        return found

    def _keys(self, keying: dict[int, Branch], addressed: bool) -> Keys:
        if isinstance(self.parts[0].source.frame, LocalFrame):
            raise NeedsSpark
        frames = (source.rows() for source in self._key_sources(keying, addressed))
        return self._described(union(frames), keying)

    def _key_sources(self, keying: dict[int, Branch], addressed: bool) -> list[RowSource]:
        sources = []
        for number, branch in keying.items():
            if addressed:
                source = ranked(branch.part.source, branch.plan.steps[-1].inputs)
                branch = replace(branch, part=replace(branch.part, source=source))
            source = branch.source([RANK], addressed)
            work = _Keying(branch.task(self.drop_nulls), number, source.address if addressed else None)
            sources.append(source.then(work, from_arrow_schema(work.schema)))
        return sources

    def _described(self, frame: DataFrame, keying: dict[int, Branch]) -> Keys:
        splits = dict.fromkeys(split for branch in keying.values() for split in branch.possible_splits)
        training = next((n for n, part in enumerate(self.parts) if part.trains and self.parts[1:]), None)
        return Keys(frame, list(splits), training, self.hold, reports=self._reports)


def _keying(step: CorpusKernel, branches: Sequence[Branch]) -> dict[int, Branch]:
    """By the number of its part, each branch that has the step's columns, made to give the step's keys."""
    found = {}
    for number, branch in enumerate(branches):
        if step.splits and not branch.part.trains and branches[1:]:  # It was given as held out.
            continue
        if isinstance(bound := step.bind(branch.plan.columns), CorpusKernel):
            keyed = branch.then(MakeKeys(whole=bound))
            found[number] = keyed.select(list(keyed.plan.columns))
    return found


@dataclass(frozen=True)
class _Keying:
    task: Task
    part: int
    address: tuple[str, str] | None

    @property
    def schema(self) -> pa.Schema:
        row = [("row", pa.struct(ROW))] if self.address else []
        return pa.schema([*self.task.plan.schema, ("split", pa.string()), *row])

    def __call__(self, batches: Batches) -> Batches:
        start_task()
        runner, schema = self.task.runner(), self.schema
        for batch in batches:
            numbers = RowNumbers(batch.num_rows)
            for piece in self.task.run(runner, batch):
                origins, split = piece.origins, self.task.name_of(piece.split)
                columns = [*runner.to_arrow(piece).columns, pa.repeat(split, len(origins))]
                if self.address:
                    columns.append(
                        row_ids(batch, self.address, self.part, origins, numbers(origins, piece.split))
                    )
                yield pa.RecordBatch.from_arrays(columns, schema=schema)

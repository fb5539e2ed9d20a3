"""A pipeline's inputs, and what its corpus stages have decided on them."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from operator import itemgetter
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkprep.columnar.nested_text import has_text
from sparkprep.corpus.addresses import RANK, ROW, addressed_to, ranked, row_ids, with_content_address
from sparkprep.corpus.branches import Branch, BranchWork, Part
from sparkprep.corpus.history import KEYS, History, on_new_rows, to_record
from sparkprep.corpus.progress import Progress, data_files, digest
from sparkprep.corpus.protocol import Deciding, Decision, Fusable, Keys, is_one_pass
from sparkprep.dataset.manifest import DataFile
from sparkprep.executors.base import Batches, Executor, Rows, union
from sparkprep.executors.failures import plain_errors
from sparkprep.executors.spark import on_spark
from sparkprep.finding import Finding, serious
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.corpus import Apply, CorpusKernel, MakeKeys, RowNumbers
from sparkprep.kernels.hiding import hides
from sparkprep.kernels.once import MADE, Once
from sparkprep.reading.source import RowSource


@dataclass(frozen=True)
class Verdict:
    """What came of one stage's `decide`."""

    facts: dict[str, Any]  # For the manifest's `findings`.
    findings: list[Finding]
    rows: Rows | None = None
    record: list[DataFile] = field(default_factory=list)  # The files of its keys, for an append.
    name: str = ""  # Under which the record has them.


class Corpus:
    """Each stage decides once here, however many passes follow.

    `history` is that of the dataset to which these rows are appended. One that `grows` records every stage's keys.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        progress: Progress | None = None,
        history: History | None = None,
        drop_nulls: bool = True,
        grows: bool = False,
    ) -> None:
        self.parts, self.history, self.drop_nulls, self.grows = list(parts), history, drop_nulls, grows
        self.executor: Executor = parts[0].source.executor
        self.progress = progress or Progress(self.executor)
        self._once: list[Kernel] = []
        self._hides = False
        self._questions: list[tuple[Any, ...]] = []
        self._verdicts: list[Verdict] = []
        self._told: list[dict[int, Rows | DataFrame]] = []  # Each verdict's rows, by their part.

    def expect(self, stages: Sequence[Any], again: bool) -> None:
        """Learn which costly steps a job would run in several passes. With `again`, each stage runs in two."""
        passes = [n for n, stage in enumerate(stages) if not is_one_pass(stage)]
        steps = {n: stage.step() for n, stage in enumerate(stages) if isinstance(stage, Fusable)}
        self._hides = any(map(hides, steps.values()))
        self._once = [
            step
            for n, step in steps.items()
            if step.is_costly
            and (again or n < max(passes, default=0))
            and step.sees_held_out
            and not hides(step)
        ]

    def transformed(self, stages: Sequence[Any]) -> Corpus:
        """The good rows, through these stages' own `transform`."""
        parts = []
        for part in self.parts:
            own = [s for s in stages if part.trains or not isinstance(s, Fusable) or s.step().sees_held_out]
            frame = reduce(lambda rows, stage: stage.transform(rows), own, part.source.for_user())
            source = RowSource(
                self.executor, frame, frame.schema, locate=part.source.locate, lenient=part.source.lenient
            )
            parts.append(replace(part, source=source))
        return Corpus(parts, drop_nulls=self.drop_nulls)

    def branches(self, stages: Sequence[Fusable | Kernel]) -> list[Branch]:
        """Each input with these stages' steps. Checks are left out: `verdicts` runs them."""
        branches = [Branch.of(part) for part in self.parts]
        for stage in stages:
            step = stage if isinstance(stage, Kernel) else stage.step()
            if not isinstance(step, CorpusKernel):
                if step in self._once:
                    branches = self._applying(None, Once(whole=step), branches)
                else:
                    branches = [branch.then(step) for branch in branches]
            elif step.applies:
                assert isinstance(stage, Deciding)
                branches = self._applying(stage, step, branches)
        return branches

    def verdicts(self, stages: Sequence[Fusable]) -> list[Verdict]:
        """Those of the stages that have decided, and of the checks among these stages."""
        found = list(self._verdicts)
        for place, stage in enumerate(stages):
            step = stage.step()
            if not isinstance(step, CorpusKernel) or step.applies:
                continue
            assert isinstance(stage, Deciding)
            if keying := _keying(step, self.branches(stages[:place])):
                with plain_errors():
                    found.append((self._recorded if self.progress.journal else self._decided)(stage, keying))
        return found

    def _applying(self, stage: Deciding | None, step: CorpusKernel, branches: list[Branch]) -> list[Branch]:
        """The branches with a step that carries out this stage's decisions. `Once` has no stage."""
        step = self.history.comparable(step) if self.history else step
        for number in _keying(step, branches):
            if not (part := self.parts[number]).source.address:
                self.parts[number] = replace(part, source=with_content_address(part.source))
        branches = [replace(branch, part=part) for branch, part in zip(branches, self.parts, strict=True)]
        if not (keying := _keying(step, branches)):
            return branches
        question = (stage and stage.decide, [branch.plan.steps for branch in keying.values()])
        place = [*self._questions, question].index(question)
        name = f"_decisions_{place}"
        if place == len(self._questions):
            with plain_errors():
                decide = self._recorded if self.progress.journal else self._decided
                verdict = decide(stage, keying) if stage else self._results(keying)
                assert verdict.rows
                told = {
                    n: addressed_to(branch.part.source, n, name, verdict.rows) for n, branch in keying.items()
                }
            self._questions.append(question)
            self._verdicts.append(verdict)
            self._told.append(told)
        for number, rows in self._told[place].items():
            branch, keys = branches[number], keying[number].plan.steps[-1]
            assert isinstance(keys, MakeKeys)
            applying = branch.then(Apply(whole=keys.whole, decisions_col=name))
            branches[number] = replace(applying, decisions={**branch.decisions, name: rows})
        return branches

    def _results(self, keying: dict[int, Branch]) -> Verdict:
        """Text that is yet to be masked is held by the executor, and stays out of the output's folder."""
        logging.getLogger("sparkprep").info(f"Running {_step_of(keying).name}")
        parts, progress = self._key_rows(keying, addressed=True), self.progress
        schema, key = parts[0].schema, ["results", [branch.plan.steps for branch in keying.values()]]
        makes_text = any(field.name.startswith(MADE) and has_text(field.type) for field in schema)
        if progress.journal and not (self._hides and makes_text):
            rows = progress.restored(progress.stored(key, parts), schema)
        else:
            rows = union(parts).hold()
        return Verdict({}, [], rows.select([name for name in schema.names if name != "split"]))

    def _decided(self, stage: Deciding, keying: dict[int, Branch]) -> Verdict:
        """Without a journal, the executor holds the keys and the decision."""
        applies = _step_of(keying).applies
        keys = union(self._key_rows(keying, addressed=applies))
        if applies and self.executor.holds:
            keys = keys.hold().measured() if keys.size == math.inf else keys.hold()
        decision = stage.decide(self._keys(keys, keying))
        return replace(_verdict(_as_json(decision)), rows=self._rows_of(decision).hold() if applies else None)

    def _recorded(self, stage: Deciding, keying: dict[int, Branch]) -> Verdict:
        """With a journal, the keys and the decision go through files in the output. Some keys become its record."""
        step, progress = _step_of(keying), self.progress
        history = self.history if step.compares else None
        steps = [branch.plan.steps for branch in keying.values()]
        earlier = sum(isinstance(each, Apply) and not isinstance(each.whole, Once) for each in steps[0])
        name = f"{step.name}-{earlier}-{digest(stage.step())}"
        if history and step.applies:
            history.check(name, step.name)
        key_rows = self._key_rows(keying, addressed=step.applies)
        new = progress.restored(progress.stored(["keys", steps], key_rows), key_rows[0].schema)

        def decide() -> dict[str, Any]:
            keys = self._keys(new, keying)
            if history:
                own = [part.split for part in self.parts]
                parts = history.with_parts(own)
                keys = Keys(
                    history.keys(progress, step, name, new, own),
                    list(dict.fromkeys([*history.splits, *keys.splits])),
                    parts.index(SPLITS[0]) if parts[1:] else None,
                )
            decision = stage.decide(keys)
            if not step.applies:
                return _as_json(decision) | {"files": []}
            rows = self._rows_of(decision)
            files = [*map(asdict, progress.stored(["decided", steps], [rows]))]
            return _as_json(decision) | {"files": files, "schema": rows.schema.serialize().to_pybytes().hex()}

        kept = progress.kept(["decision", steps], decide, itemgetter("files"))
        verdict = _verdict(kept)
        if step.applies:
            schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(kept["schema"])))
            rows = progress.restored(data_files(kept["files"]), schema)
            rows, late = on_new_rows(rows, step.name) if history else (rows, [])
            verdict = replace(verdict, findings=verdict.findings + late, rows=rows)
        if not (step.compares and (step.always_recorded or self.grows)):
            return verdict
        files = progress.stored(["record", steps], [to_record(new, verdict.rows, step, steps[0])])
        return replace(verdict, record=[replace(file, holds=KEYS + name) for file in files], name=name)

    def _rows_of(self, decision: Decision) -> Rows:
        assert decision.rows is not None, "A stage decides on rows, unless its kernel sets applies = False."
        if isinstance(decision.rows, Rows):
            return decision.rows
        frame = decision.rows
        if self.progress.journal:  # Each partition gives a file.
            frame = frame.repartition(self.executor.cores)
        return on_spark(self.executor).rows_of(frame)

    def _key_rows(self, keying: dict[int, Branch], addressed: bool) -> list[Rows]:
        found = []
        for number, branch in keying.items():
            if addressed:
                source = ranked(branch.part.source, branch.plan.steps[-1].inputs)
                branch = replace(branch, part=replace(branch.part, source=source))
            source = branch.source([RANK], addressed)
            work = _Keying(branch.task(self.drop_nulls), number, source.address if addressed else None)
            found.append(source.rows().map(work, work.schema))
        return found

    def _keys(self, rows: Rows, keying: dict[int, Branch]) -> Keys:
        splits = dict.fromkeys(split for branch in keying.values() for split in branch.possible_splits)
        training = next((n for n, part in enumerate(self.parts) if part.trains and self.parts[1:]), None)
        return Keys(rows, list(splits), training, reports=self.executor.holds)


def _as_json(decision: Decision) -> dict[str, Any]:
    findings = [
        serious("stage_warning", each) if isinstance(each, str) else each for each in decision.warnings
    ]
    return {"facts": dict(decision.findings), "findings": findings}


def _verdict(data: dict[str, Any]) -> Verdict:
    return Verdict(data["facts"], [Finding(*each) for each in data["findings"]])


def _step_of(keying: dict[int, Branch]) -> CorpusKernel:
    making = next(iter(keying.values())).plan.steps[-1]
    assert isinstance(making, MakeKeys) and isinstance(making.whole, CorpusKernel)
    return making.whole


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
    task: BranchWork
    part: int
    address: tuple[str, str] | None

    @property
    def schema(self) -> pa.Schema:
        row = [("row", pa.struct(ROW))] if self.address else []
        return pa.schema([*self.task.plan.schema, ("split", pa.string()), *row])

    def __call__(self, batches: Batches) -> Batches:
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

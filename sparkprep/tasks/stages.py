"""A job's stages: the user's, those that curate the rows and choose their splits, and the task's own."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa

import sparkprep
from sparkprep.accounting.profile import Profile
from sparkprep.columnar.ragged import whole
from sparkprep.corpus.breakdown import Breakdown
from sparkprep.corpus.corpus import Corpus
from sparkprep.corpus.execution import Execution
from sparkprep.corpus.fit import fit_stages
from sparkprep.corpus.protocol import Fusable
from sparkprep.corpus.segments import segments
from sparkprep.corpus.writer import Writing
from sparkprep.errors import ParameterError
from sparkprep.executors.base import Executor
from sparkprep.formats.files.column_names import FILE
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.hiding import hidden
from sparkprep.spark.saved import stages_of
from sparkprep.spark.stages.splits import HeldOutFilter
from sparkprep.tasks import curation
from sparkprep.tasks.assignment import Assignment
from sparkprep.tasks.column_inference import Inputs
from sparkprep.tasks.inputs import Sources
from sparkprep.tasks.recipe import GROUP, Recipe

log = logging.getLogger("sparkprep")
MOST_REPEATS = 0.2  # The share of rows that repeat another, past which a missing key is worth a warning.


@dataclass(frozen=True)
class Ready:
    writing: Writing
    recipe: Recipe  # With the options that were chosen from the data.
    facts: dict[str, Any]  # For the manifest.
    masking: list[Kernel]  # The steps that hide what a message or a report must not show.


@dataclass(frozen=True)
class Stages:
    before: list[Any]
    selecting: list[Any]
    own: list[Any]  # If the task has a trial, these are the trial's.
    facts: dict[str, Any]

    @classmethod
    def of(cls, task: Assignment, sources: Sources, executor: Executor) -> Stages:
        recipe, inputs, facts = sources.recipe, sources.inputs, dict[str, Any]()
        decontaminator = curation.decontaminator(recipe, executor) if recipe.decontaminate else None
        if items := decontaminator and decontaminator.items:
            facts["items"] = {"read": len(items.table), "too_short": items.too_short}
        choosing = curation.choosers(recipe, inputs, sources.names, task.after)
        scorers = [stage for stage in choosing if isinstance(stage, sparkprep.TextScorer)]
        if models := {stage.getModel(): stage.step().files.mark for stage in scorers}:
            facts["models"] = models
            if task.appending and task.appending.manifest.findings.get("models") != models:
                raise ParameterError(
                    f"--append: a model of --score is not the one that scored the earlier rows ({', '.join(models)}). "
                    "Put that one back, or run the task on all the files, with --overwrite."
                )
        selecting, given = (
            _selection(sources, decontaminator, choosing),
            {part.split for part in sources.parts},
        )
        if task.appending:
            given.update(task.appending.records[0].files)
        elif (
            task.original and sources.is_labelled and (held := task.original.held_out([*given, *task.named]))
        ):
            facts["kept_apart"] = list(held)
            if len(hashes := np.unique(np.concatenate([*held.values()]))):
                selecting.append(HeldOutFilter(inputCols=inputs.text, hashes=hashes.tobytes().hex()))
        selecting += [*_checks(sources, len(given)), *curation.kept_maskers(recipe, inputs, sources.kept)]
        lacking = []
        if task.original:
            task.original.check_curation(_saved([each for each in selecting if each not in task.after]))
            # A refresh on text that was not curated makes the edits itself.
            lacking = [step for step in task.original.carried if step not in sources.edits]
        trial = recipe.trial()
        own = trial.stages(inputs) if trial else _own(task, recipe, inputs)
        return cls([*stages_of(lacking, task.data), *task.before], selecting, own, facts)

    @property
    def all(self) -> list[Any]:
        return [*self.before, *self.selecting, *self.own]

    @property
    def masking(self) -> list[Kernel]:
        return [stage.step() for stage in _saved([*self.before, *self.selecting])]

    def fitted(self, task: Assignment, sources: Sources, corpus: Corpus) -> Ready:
        stages, chosen = self._chosen_and_fitted(task, sources, corpus)
        recipe = replace(sources.recipe, **chosen)
        columns = list(dict.fromkeys(recipe.stored_by(stages.own, sources.inputs) + sources.kept))
        saved = stages._to_save(task, sources, [each in task.after for each in self.selecting])
        writing = Writing.of(
            [*stages.before, *stages.selecting, *recipe.for_this_run(stages.own)],
            corpus,
            task.appending.in_order(columns) if task.appending else columns,
            task.original.vectors if task.original else recipe.stored_vectors(),
            saved=[*chain(*saved.values()), *stages.own],
        )
        if recipe.by:
            earlier = task.appending.manifest.findings["by"] if task.appending else {}
            writing = replace(writing, by=Breakdown(sources.names.get(recipe.by, recipe.by), earlier))
        facts = {"chosen": sources.chosen | chosen, **self.facts}
        facts |= {name: len(own) for name, own in saved.items() if own}
        if task.own:
            facts["own_stages"] = [type(stage).__name__ for stage in task.own]
        ways = filter(recipe.has, ("split_by", "split_col", "split_time", "stratify"))
        if splitting := recipe.cuts | {name: getattr(recipe, name) for name in ways}:
            facts["splitting"] = splitting  # A refresh inherits these.
        return Ready(writing, recipe, facts, task.appending.steps if task.appending else stages.masking)

    def _chosen_and_fitted(
        self, task: Assignment, sources: Sources, corpus: Corpus
    ) -> tuple[Stages, dict[str, Any]]:
        """The fitted stages, and the options that were chosen from the data."""
        recipe, stages, chosen = sources.recipe, self, {}
        trial = recipe.trial()
        corpus.expect(self.all, again=recipe.reads_again())

        def with_own(own: list[Any]) -> Stages:
            return replace(stages, own=recipe.keeping(own, sources.kept))._fit(corpus)

        if trial:
            log.info("Measuring the rows")
            stages = stages._fit(corpus)
            measure = partial(_profile, stages.all, corpus, trial.stored_by(stages.own, sources.inputs))
            chosen = corpus.progress.kept("chosen", lambda: recipe.chosen_from(measure()))
        stages = with_own(_own(task, replace(recipe, **chosen), sources.inputs) if trial else stages.own)
        if not task.original and (settled := replace(recipe, **chosen).settled_by(stages.own)):
            chosen |= settled
            stages = with_own(_own(task, replace(recipe, **chosen), sources.inputs))
        return stages, chosen

    def _fit(self, corpus: Corpus) -> Stages:
        fitted = fit_stages(self.all, corpus)
        first, second = len(self.before), len(self.before) + len(self.selecting)
        return replace(self, before=fitted[:first], selecting=fitted[first:second], own=fitted[second:])

    def _to_save(self, task: Assignment, sources: Sources, is_after: list[bool]) -> dict[str, list[Any]]:
        """The parts of the dataset's pipeline that come before the task's own stages."""
        original = task.original
        before = _saved(self.before[len(self.before) - len(task.before) :])
        after = _saved(list(compress(self.selecting, is_after)))
        if original and len(before + after) > original.own_steps:
            raise ParameterError(
                f"before, after: {original.shown} was made without some of these steps, and only filters can be "
                "added to its pipeline. Leave the others out."
            )
        edits = original.curation() if original else [s for s in _saved(self.selecting) if s not in after]
        if after:  # They come ahead of any cut into sentences, which the task's own stages make again.
            edits = [stage for stage in edits if not isinstance(stage, sparkprep.SentenceSplitter)]
        carried = stages_of(original.carried if original else sources.edits, task.data)
        return {"carried": carried, "before": before, "curation": edits, "after": after}


def masked(masking: Sequence[Kernel], samples: pa.Table) -> pa.Table:
    """A report is passed around, so it masks even the columns that are stored as they are."""
    return pa.table([hidden(masking, whole(column)) for column in samples.columns], samples.schema)


def _own(task: Assignment, recipe: Recipe, inputs: Inputs) -> list[Any]:
    if task.original:
        return task.original.stages(recipe)
    return [*curation.field_maskers(recipe, inputs), *recipe.stages(inputs)]


def _saved(stages: Sequence[Any]) -> list[Any]:
    """Those that a dataset's pipeline keeps, because they do more than select rows."""
    return [stage for stage in stages if isinstance(stage, Fusable) and stage.step().saved()]


def _profile(stages: list[Any], corpus: Corpus, columns: list[str]) -> Profile:
    """Of the training rows, before any are merged."""
    if (step := stages[-1].step()).merges_rows:
        stages, columns = stages[:-1], step.inputs[:1]
    *_, last = segments(stages, corpus, columns)
    training, *_ = last.corpus.branches(last.stages)
    return Execution.of([training.select(columns)]).audit()["train"].profile


def _selection(sources: Sources, decontaminator: Any, choosing: list[Any]) -> list[Any]:
    """The stages that curate the rows and give them their splits. `choosing` follows the cheap filters."""
    recipe, inputs = sources.recipe, sources.inputs
    texts, named = recipe.text_columns(inputs), sources.names.get(recipe.split_col or "")
    stages = curation.cleaners(recipe, texts)
    stages += [] if recipe.keeps_empty_text else [sparkprep.BlankRowFilter(inputCols=inputs.text)]
    stages += [*curation.filters(recipe, texts), *curation.maskers(recipe, texts)]
    if named:  # Rows that the user held out lose nothing to what follows. They may be the benchmark itself.
        stages.append(sparkprep.DatasetSplitter(inputCols=inputs.text, splitCol=named, outputCol="_named"))
    if decontaminator:
        stages.append(decontaminator.setParams(**curation.reading(recipe, texts)))
    if not recipe.cuts:
        return [*stages, *choosing]
    cuts = {"outputCol": "_split", **recipe.cuts}
    if recipe.split_time:
        return [*stages, *choosing, sparkprep.TimeSplitter(inputCol=sources.names[recipe.split_time], **cuts)]
    cuts |= {"inputCols": inputs.text, "groupCol": recipe.split_by and GROUP, "seed": recipe.seed}
    if stratifier := recipe.stratifier(inputs):  # The shares are of the rows that stay.
        return [*stages, *choosing, stratifier.setParams(**cuts)]
    splitter = sparkprep.DatasetSplitter(splitCol=named, **cuts)
    finer = None if recipe.split_by else recipe.before_splitting(inputs)
    if finer or recipe.repeated_lines or named:  # The text that is left decides the split.
        return [*stages, *choosing, *filter(None, [finer]), splitter]
    return [*stages, splitter, *choosing]  # So a copy is counted in its own split.


def _checks(sources: Sources, given_splits: int) -> Iterator[Any]:
    """The keys of random draws, and the check for texts that occur twice."""
    recipe, inputs = sources.recipe, sources.inputs
    keyed = recipe.keyed and not inputs.other
    if keyed:
        yield sparkprep.RowKeyGenerator(optionalCols=[FILE])
    labels = [name for name in inputs.labels if name and recipe.dedupe and not recipe.many_answers]
    most = MOST_REPEATS if keyed and FILE not in sources.parts[0].source.schema.names else None
    # Splits by a hash of the text cannot share one.
    if given_splits > 1 or recipe.split_by or recipe.split_col or recipe.split_time or labels or most:
        yield sparkprep.OverlapCheck(inputCols=inputs.text, labelCols=labels, mostRepeats=most)

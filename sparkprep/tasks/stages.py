"""A job's stages: the user's, those that curate the rows and choose their splits, and the task's own."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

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
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.hiding import hidden
from sparkprep.spark.saved import stages_of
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
        recipe, inputs, columns = sources.recipe, sources.inputs, sources.parts[0].source.schema.names
        decontaminator = curation.decontaminator(recipe, executor) if recipe.decontaminate else None
        given = {part.split for part in sources.parts}
        given.update(task.appending.records[0].files if task.appending else ())
        choosing = curation.choosers(recipe, inputs, sources.names, task.after)
        selecting = selection(recipe, inputs, len(given), columns, decontaminator, choosing)
        selecting += curation.kept_maskers(recipe, inputs, sources.kept)
        if task.original:
            task.original.check_curation(_saved([each for each in selecting if each not in task.after]))
        trial, facts = recipe.trial(), dict[str, Any]()
        scorers = [stage for stage in choosing if isinstance(stage, sparkprep.TextScorer)]
        if models := {stage.getModel(): stage.step().files.mark for stage in scorers}:
            facts["models"] = models
            if task.appending and task.appending.manifest.findings.get("models") != models:
                raise ParameterError(
                    f"--append: a model of --score is not the one that scored the earlier rows ({', '.join(models)}). "
                    "Put that one back, or run the task on all the files, with --overwrite."
                )
        if items := decontaminator and decontaminator.items:
            facts["items"] = {"read": len(items.table), "too_short": items.too_short}
        # A refresh on text that was not curated makes the edits itself.
        lacking = (
            [step for step in task.original.carried if step not in sources.edits] if task.original else []
        )
        own = trial.stages(inputs) if trial else _own(task, recipe, inputs)
        return cls([*stages_of(lacking, task.data), *task.before], selecting, own, facts)

    @property
    def all(self) -> list[Any]:
        return [*self.before, *self.selecting, *self.own]

    @property
    def masking(self) -> list[Kernel]:
        return [stage.step() for stage in _saved([*self.before, *self.selecting])]

    def fitted(self, task: Assignment, sources: Sources, corpus: Corpus) -> Ready:
        recipe, inputs, stages, chosen = sources.recipe, sources.inputs, self, {}
        corpus.expect(self.all, again=bool(recipe.save_dropped or recipe.by or recipe.trial()))
        if trial := recipe.trial():
            log.info("Measuring the rows")
            stages = stages._fit(corpus)
            measure = partial(_profile, stages.all, corpus, trial.stored_by(stages.own, inputs))
            chosen = corpus.progress.kept("chosen", lambda: task.recipe.chosen_from(measure()))
            recipe = replace(recipe, **chosen)
            stages = replace(stages, own=_own(task, recipe, inputs))
        stages = replace(stages, own=recipe.keeping(stages.own, sources.kept))._fit(corpus)
        if not task.original and (settled := recipe.settled_by(stages.own)):
            recipe, chosen = replace(recipe, **settled), chosen | settled
            stages = replace(stages, own=recipe.keeping(_own(task, recipe, inputs), sources.kept))._fit(
                corpus
            )
        columns = list(dict.fromkeys(recipe.stored_by(stages.own, inputs) + sources.kept))
        carried = stages_of(task.original.carried if task.original else sources.edits, task.data)
        before = stages.before[len(stages.before) - len(task.before) :]
        is_after = [each in task.after for each in self.selecting]  # Fitting keeps their places.
        after = _saved(list(compress(stages.selecting, is_after)))
        edits = (
            task.original.curation()
            if task.original
            else [s for s in _saved(stages.selecting) if s not in after]
        )
        if task.original and len(_saved(before) + after) > task.original.own_steps:
            raise ParameterError(
                f"before, after: {task.original.shown} was made without some of these steps, and only filters can be "
                "added to its pipeline. Leave the others out."
            )
        if after:  # They come ahead of any cut into sentences, which the task's own stages make again.
            edits = [stage for stage in edits if not isinstance(stage, sparkprep.SentenceSplitter)]
        writing = Writing.of(
            [*stages.before, *stages.selecting, *recipe.for_this_run(stages.own)],
            corpus,
            task.appending.in_order(columns) if task.appending else columns,
            task.original.vectors if task.original else recipe.stored_vectors(),
            saved=[*carried, *before, *edits, *after, *stages.own],
        )
        if recipe.by:
            earlier = task.appending.manifest.findings["by"] if task.appending else {}
            writing = replace(writing, by=Breakdown(sources.names.get(recipe.by, recipe.by), earlier))
        counts = {"carried": carried, "before": _saved(before), "curation": edits, "after": after}
        facts: dict[str, Any] = {"chosen": sources.chosen | chosen}
        facts |= {name: len(own) for name, own in counts.items() if own} | self.facts
        if task.own:
            facts["own_stages"] = [type(stage).__name__ for stage in task.own]
        if splitting := _splitting(recipe):
            facts["splitting"] = splitting
        return Ready(writing, recipe, facts, task.appending.steps if task.appending else stages.masking)

    def _fit(self, corpus: Corpus) -> Stages:
        fitted, first, second = (
            fit_stages(self.all, corpus),
            len(self.before),
            len(self.before + self.selecting),
        )
        return replace(self, before=fitted[:first], selecting=fitted[first:second], own=fitted[second:])


def _splitting(recipe: Recipe) -> dict[str, Any]:
    """The options that a refresh inherits. A held-out split is among them as a share, but not as a path."""
    names = ("validation", "test", "split_by", "split_col", "stratify")
    given = {name: getattr(recipe, name) for name in names if recipe.has(name)}
    return {name: value for name, value in given.items() if name not in SPLITS or isinstance(value, float)}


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


def selection(
    recipe: Recipe,
    inputs: Inputs,
    given_splits: int,
    columns: Collection[str],
    decontaminator: Any,
    deduplicating: list[Any],
) -> list[Any]:
    """`columns` are those of the training input."""
    texts = recipe.text_columns(inputs)
    validation, test = (
        share if isinstance(share, float) else 0 for share in (recipe.validation, recipe.test)
    )
    splitter = sparkprep.DatasetSplitter(inputCols=inputs.text, outputCol="_split", seed=recipe.seed)
    splitter.setParams(validation=validation, test=test, groupCol=recipe.split_by and GROUP)
    splitting = (
        [splitter.setSplitCol(recipe.split_col and GROUP)] if validation or test or recipe.split_col else []
    )
    finer = recipe.before_splitting(inputs) if (validation or test) and not recipe.split_by else None

    stages = curation.cleaners(recipe, texts)
    stages += [] if recipe.keeps_empty_text else [sparkprep.BlankRowFilter(inputCols=inputs.text)]
    stages += [*curation.filters(recipe, texts), *curation.maskers(recipe, texts)]
    if decontaminator:
        # Rows that the user held out may be the benchmark itself. A fraction is taken of the rows that are left.
        place = splitting if recipe.split_col else stages
        place.append(decontaminator.setParams(**curation.reading(recipe, texts)))
    # A copy is counted in its own split, unless the rows that get splits are only made later.
    if stratifier := recipe.stratifier(inputs):  # The shares are of the rows that stay.
        shared = ("inputCols", "outputCol", "validation", "test", "groupCol", "seed")
        stages += [*deduplicating, stratifier.setParams(**{n: splitter.getOrDefault(n) for n in shared})]
    elif finer or (
        recipe.repeated_lines and not recipe.split_col
    ):  # The text that is left decides the split.
        stages += [*deduplicating, *filter(None, [finer]), *splitting]
    else:
        stages += [*splitting, *deduplicating]
    keyed = recipe.keyed and not inputs.other
    if keyed:
        stages.append(sparkprep.RowKeyGenerator(optionalCols=[FILE]))
    labels = [name for name in inputs.labels if name and recipe.dedupe and not recipe.many_answers]
    most = MOST_REPEATS if keyed and FILE not in columns else None
    # Splits by a hash of the text cannot share one.
    if given_splits > 1 or recipe.split_by or recipe.split_col or labels or most:
        stages.append(sparkprep.OverlapCheck(inputCols=inputs.text, labelCols=labels, mostRepeats=most))
    return stages

"""The stages that the curation options stand for, and the checks of those options that need no rows."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

import sparkprep
from sparkprep.corpus.items import item_batches
from sparkprep.dataset.manifest import read_pipeline
from sparkprep.engine.plan import Plan, renamed
from sparkprep.errors import InputError, ParameterError
from sparkprep.executors.base import Executor
from sparkprep.formats.files.column_names import OFFSET
from sparkprep.formats.files.selection import format_of
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.column import Column
from sparkprep.kernels.hiding import MaskKept, hidden
from sparkprep.options import flag
from sparkprep.reading.request import Reader
from sparkprep.reading.rows import dataset_at, read_source
from sparkprep.reading.tagged import read_tagged_source
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.cleaning import PiiMasker
from sparkprep.storage import split_query
from sparkprep.tasks.column_inference import Inputs
from sparkprep.tasks.recipe import Recipe


def check_curation(recipe: Recipe) -> None:
    if recipe.content == "words":
        for name in ("clean", "mask_pii", "quality"):
            if getattr(recipe, name):
                raise ParameterError(
                    f"{flag(name)} works on running text, and {recipe.name} reads words that are already split. "
                    "Leave it out, or curate the text before it is split."
                )
    removers = {
        "--quality c4": "c4" in map(str.lower, recipe.quality),
        "--repeated-lines": recipe.repeated_lines,
    }
    for name in filter(removers.get, removers) if recipe.content != "text" else ():
        raise ParameterError(
            f"{name} removes lines from one column of text, and {recipe.name} reads {recipe.content} here. "
            "Leave it out, or run sparkprep curate on that column first."
        )
    for stage in (*scorers(recipe, ["text"]), *score_filters(recipe, "text", {})):
        stage.step()  # A model is fetched here, so that a wrong name shows before any work.
    stages = [*filters(recipe, ["text"])]
    Plan.of([stage.step() for stage in stages], {"text": Column(pa.string())})


def curated_edits(paths: Sequence[str], found: Inputs, inputs: Inputs) -> list[Kernel]:
    """The edits that made the text, if all of it is the output of curate. Requests have not had them yet."""
    names = {
        own: name for own, name in zip(found.text, inputs.text, strict=True) if found.types[own] == "string"
    }
    each = []
    for path in paths:
        base, query = split_query(path)  # Without its query, a URL names another store.
        root, manifest, _ = (
            dataset_at(path) or dataset_at(posixpath.dirname(base) + query) or (None, None, None)
        )
        if not (root and manifest and manifest.task == "curate" and manifest.plan):
            return []
        steps = [step for step in read_pipeline(root)[1] if step.inputs[0] in names]
        editors = [step for step in steps if step.inputs == [getattr(step, "output_col", step.inputs[0])]]
        each.append([renamed(step, names) for step in editors])
    return [step for step in each[0] if all(step in steps for steps in each)] if each else []


def cleaners(recipe: Recipe, columns: Sequence[str]) -> list[Any]:
    return _editors(sparkprep.TextCleaner, recipe, columns) if recipe.clean else []


def maskers(recipe: Recipe, columns: Sequence[str]) -> list[Any]:
    return _editors(PiiMasker, recipe, columns) if recipe.mask_pii else []


def field_maskers(recipe: Recipe, inputs: Inputs) -> list[Any]:
    """For what else goes into a sample, such as labels and tools."""
    names = [name for name in inputs.names if name and "string" in inputs.types.get(name, "")]
    return [
        PiiMasker(inputCol=name, outputCol=name, inJson=True, optionalCols=[name])
        for name in _to_mask(recipe, inputs, names)
    ]


def kept_maskers(recipe: Recipe, inputs: Inputs, kept: Sequence[str]) -> list[Any]:
    for name in recipe.unmasked:
        if name not in (*kept, *inputs.names) or name in recipe.text_columns(inputs):
            raise ParameterError(
                f"--unmasked {name}: that is not a kept column or a label. Check its spelling, or add --keep-col."
            )
    return [_KeptMasker(inputCol=n, outputCol=n, cleans=recipe.clean) for n in _to_mask(recipe, inputs, kept)]


class _KeptMasker(PiiMasker):
    cleans: Option[bool] = option("Whether to look at the text as --clean would leave it.", default=False)

    def step(self) -> MaskKept:
        cleaner = (
            sparkprep.TextCleaner(inputCol="text", outputCol="text").step()
            if self.values()["cleans"]
            else None
        )
        return MaskKept(**vars(super().step()), cleaner=cleaner)


def _to_mask(recipe: Recipe, inputs: Inputs, names: Sequence[str]) -> list[str]:
    spared = (*recipe.text_columns(inputs), *recipe.unmasked, *getattr(recipe, "number_col", ()), OFFSET)
    return [name for name in names if recipe.mask_pii and name not in spared]


def filters(recipe: Recipe, columns: Sequence[str]) -> Iterator[Any]:
    """Each side of a translation must be in one of the languages."""
    if recipe.language:
        for own in [[name] for name in columns] if recipe.content == "translations" else [columns]:
            yield sparkprep.LanguageFilter(languages=recipe.language, **reading(recipe, own))
    if recipe.quality:
        yield sparkprep.QualityFilter(
            rules=recipe.quality,
            thresholds=recipe.threshold,
            stopWords=list(recipe.quality_stop_words) or None,
            **reading(recipe, columns),
        )


def deduplicators(recipe: Recipe, inputs: Inputs, names: Mapping[str, str]) -> Iterator[Any]:
    """Lines are counted after copies are dropped, or a text with many copies would lose all its lines."""
    texts, prefer = recipe.text_columns(inputs), recipe.prefer and names.get(recipe.prefer, recipe.prefer)
    if recipe.dedupe:
        yield recipe.deduplicator(inputs).setPreferCol(prefer)
    if recipe.near_dedupe:
        near = sparkprep.NearDeduplicator(
            threshold=recipe.similarity, preferCol=prefer, **reading(recipe, texts)
        )
        yield near.setKeepHeldOut(bool(recipe.split_col))
    if recipe.repeated_lines:
        yield sparkprep.RepeatedLineRemover(inputCol=texts[0], minDocuments=recipe.repeated_lines)
        if recipe.dedupe:  # Texts that differed only in those lines are now equal.
            yield recipe.deduplicator(inputs).setPreferCol(prefer)


def choosers(recipe: Recipe, inputs: Inputs, names: Mapping[str, str], after: Sequence[Any]) -> list[Any]:
    """What follows the cheap filters. A model scores only the rows that are left, unless --prefer needs it."""
    texts = recipe.text_columns(inputs)
    scoring = list(scorers(recipe, texts))
    early = [stage for stage in scoring if stage.getOutputCol() == recipe.prefer]
    cuts = list(score_filters(recipe, texts[0], names))
    for name, limit in recipe.caps.items():
        limiter = sparkprep.GroupLimiter(groupCol=names.get(name, name), limit=limit, seed=recipe.seed)
        cuts.append(limiter.setKeepHeldOut(bool(recipe.split_col)))
    made = [stage.getOutputCol() for stage in after if stage.hasParam("outputCol")]
    late = [stage for stage in cuts if stage.step().inputs[0] in made]
    others = [stage for stage in (*scoring, *cuts) if stage not in (*early, *late)]
    return [*early, *deduplicators(recipe, inputs, names), *others, *after, *late]


def scorers(recipe: Recipe, columns: Sequence[str]) -> Iterator[Any]:
    for name, given in recipe.pairs("score").items():
        model, label = (given, None) if os.path.exists(given) or ":" not in given else given.rsplit(":", 1)
        yield sparkprep.TextScorer(outputCol=name, model=model, label=label, **reading(recipe, columns))


def score_filters(recipe: Recipe, text: str, names: Mapping[str, str]) -> Iterator[Any]:
    """A score that chooses no rows gets one too, for its histogram."""
    least, top = recipe.pairs("at_least"), recipe.pairs("top")
    for name in recipe.pairs("score") | least | top:
        try:
            bounds: dict[str, Any] = {
                key: float(own[name]) for key, own in (("atLeast", least), ("top", top)) if name in own
            }
        except ValueError as error:
            raise ParameterError(
                f"--at-least and --top take a column and a number, such as {name}=0.5 ({error})."
            ) from None
        yield sparkprep.ScoreFilter(inputCol=names.get(name, name), textCol=text, **bounds)


def reading(recipe: Recipe, columns: Sequence[str]) -> dict[str, Any]:
    """The parameters with which a stage reads these columns as one text."""
    return {"inputCol": columns[0], "otherCols": list(columns[1:]), "inJson": recipe.content == "messages"}


def decontaminator(recipe: Recipe, executor: Executor) -> Any:
    """The model of --decontaminate. Its items are cleaned and masked as the rows are, so that they still match."""
    edits = [stage.step() for stage in (*cleaners(recipe, ["text"]), *maskers(recipe, ["text"]))]

    def edited(column: pa.Array) -> pa.Array:
        for step in edits:
            column = Batch(step.run(Batch({"text": column}, len(column))).columns, len(column))["text"]
        return column

    batches = (batch for path in recipe.decontaminate for batch in _items(Reader(executor), path))
    estimator = sparkprep.Decontaminator(inputCol="text", ngram=recipe.decontaminate_ngram)
    model = estimator.fitted((hidden(edits, places), [*map(edited, columns)]) for places, columns in batches)
    if model.items.too_short == len(model.items.table):
        raise InputError(
            f"--decontaminate {recipe.decontaminate[0]} has no text of three words or more, so nothing "
            "could match. Name a benchmark's own files."
        )
    return model


def _items(reader: Reader, path: str) -> Iterator[tuple[pa.Array, list[pa.Array]]]:
    is_tagged = format_of(path) in ("conll", "conllu")
    source = read_tagged_source(reader, path) if is_tagged else read_source(reader, path, split=None)
    return item_batches(source, f"--decontaminate {path}")


def _editors(stage: Any, recipe: Recipe, columns: Sequence[str]) -> list[Any]:
    """New rows to serve may have only the first column."""
    in_json = recipe.content == "messages"
    return [
        stage(inputCol=name, outputCol=name, inJson=in_json, optionalCols=[name] if place else [])
        for place, name in enumerate(columns)
    ]

"""The stages that the curation options stand for, and the checks of those options that need no Spark."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

import sparkprep
from sparkprep.engine.plan import Plan
from sparkprep.errors import InputError, ParameterError
from sparkprep.formats.files.selection import format_of
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.column import Column
from sparkprep.redaction import redacted
from sparkprep.spark.fitting.items import item_batches
from sparkprep.spark.reading import read_source, read_tagged_source
from sparkprep.spark.session.absent import NeedsSpark, NoSpark
from sparkprep.tasks.options import flag
from sparkprep.tasks.recipe import Recipe


def check_curation(recipe: Recipe) -> None:
    if recipe.content == "words":
        for name in ("clean", "mask_pii", "quality"):
            if getattr(recipe, name):
                raise ParameterError(
                    f"{flag(name)} works on running text, and {recipe.name} reads words that are already split. "
                    "Leave it out, or curate the text before it is split."
                )
    if "c4" in map(str.lower, recipe.quality) and recipe.content != "text":
        raise ParameterError(
            f"--quality c4 removes lines from one column of text, and {recipe.name} reads {recipe.content} here. "
            "Choose gopher or fineweb, or run sparkprep curate on that column first."
        )
    stages = [*filters(recipe, ["text"])]
    Plan.of([stage.step() for stage in stages], {"text": Column(pa.string())})


def cleaners(recipe: Recipe, columns: Sequence[str]) -> list[Any]:
    return _editors(sparkprep.TextCleaner, recipe, columns) if recipe.clean else []


def maskers(recipe: Recipe, columns: Sequence[str]) -> list[Any]:
    return _editors(sparkprep.PiiMasker, recipe, columns) if recipe.mask_pii else []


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


def reading(recipe: Recipe, columns: Sequence[str]) -> dict[str, Any]:
    """The parameters with which a stage reads these columns as one text."""
    return {"inputCol": columns[0], "otherCols": list(columns[1:]), "inJson": recipe.content == "messages"}


def decontaminator(recipe: Recipe, start: Callable[[], Any]) -> Any:
    """The model of --decontaminate. Its items are cleaned and masked as the rows are, so that they still match."""
    edits = [stage.step() for stage in (*cleaners(recipe, ["text"]), *maskers(recipe, ["text"]))]

    def edited(column: pa.Array) -> pa.Array:
        for step in edits:
            column = Batch(step.run(Batch({"text": column}, len(column))).columns, len(column))["text"]
        return column

    def fitted(spark: Callable[[], Any]) -> Any:
        batches = (batch for path in recipe.decontaminate for batch in _items(spark(), path))
        estimator = sparkprep.Decontaminator(inputCol="text", ngram=recipe.decontaminate_ngram)
        return estimator.fitted((places, [*map(edited, columns)]) for places, columns in batches)

    model = None
    with suppress(NeedsSpark):
        model = fitted(NoSpark)
    model = model or fitted(start)
    if model.items.too_short == len(model.items.table):
        raise InputError(
            f"--decontaminate {redacted(recipe.decontaminate[0])} has no text of three words or more, so nothing "
            "could match. Name a benchmark's own files."
        )
    return model


def _items(spark: Any, path: str) -> Iterator[tuple[pa.Array, list[pa.Array]]]:
    read: Any = read_tagged_source if format_of(path) in ("conll", "conllu") else read_source
    return item_batches(read(spark, path), f"--decontaminate {redacted(path)}")


def _editors(stage: Any, recipe: Recipe, columns: Sequence[str]) -> list[Any]:
    """New rows to serve may have only the first column."""
    in_json = recipe.content == "messages"
    return [
        stage(inputCol=name, outputCol=name, inJson=in_json, optionalCols=[name] if place else [])
        for place, name in enumerate(columns)
    ]

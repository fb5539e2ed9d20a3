"""From a task's arguments to the rows of its splits."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql.types import ArrayType, DataType, StringType

from sparkprep.errors import ParameterError
from sparkprep.formats.files.column_names import OWN
from sparkprep.spark.corpus.parts import Part, parts_of
from sparkprep.spark.reading.spark_sources import filtered
from sparkprep.spark.row_source import RowSource
from sparkprep.spark.session.start import session
from sparkprep.tasks import rows, splitting
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.recipe import Recipe

PREVIEW_ROWS = 2000


@dataclass
class Sources:
    inputs: Inputs
    parts: list[Part] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) or (isinstance(data, list | tuple) and all(map(is_path, data)))


def open_sources(recipe: Recipe, data: Any, inputs: Inputs | None) -> Sources:
    """The first input's names become the pipeline's, unless a frozen pipeline has its `inputs` already."""
    named = dict(data) if isinstance(data, Mapping) else {"train": data}
    for split in ("validation", "test"):
        if (given := getattr(recipe, split)) is not None and split in named:
            raise ParameterError(f"Split {split!r} is given twice: among the data, and as an option.")
        if given is not None and not isinstance(given, float):
            named[split] = given
    if "train" not in named:
        raise ParameterError(f"The splits are {', '.join(named)}. Name the one to fit on 'train'.")
    spark = (
        next((each.sparkSession for each in named.values() if hasattr(each, "mapInArrow")), None) or session()
    )
    sources = None
    for split in sorted(named, key=lambda name: name != "train"):
        row_source, header = _open(recipe, spark, named[split], split, needs_labels=inputs is None)
        found = recipe.inputs(header)
        kept = [header.named(name) for name in recipe.keep_col]
        if sources is None:
            inputs = inputs or found
            sources = Sources(inputs, kept=list(dict.fromkeys(kept)), chosen=header.chosen)
            kept_names = kept
            _check_kept(recipe, sources)
        columns = _columns(header, found, sources.inputs) | dict(zip(kept_names, kept, strict=True))
        if split == "train" and (group := recipe.split_by or recipe.split_col):
            columns[splitting.GROUP] = header.named(group)
        if None in found.labels:
            row_source = replace(
                row_source,
                warnings=(*row_source.warnings, f"{header.source} has no labels, so its rows have none."),
            )
        sources.parts.append(_prepared(recipe, rows.arranged(row_source, columns), split, sources.inputs))
    assert sources
    return sources


def _open(recipe: Recipe, spark: Any, data: Any, split: str, needs_labels: bool) -> tuple[RowSource, Header]:
    if from_reader := is_path(data):
        row_source, source = recipe.read(spark, data, split), str(data)
    else:
        source = "The DataFrame" if split == "train" else f"The DataFrame of {split}"
        row_source = filtered(parts_of({split: data})[0].source, recipe.where, source)
        if partitions := recipe.partitions:
            row_source = row_source.through(lambda frame: frame.repartition(partitions))
    types = {each.name: each.dataType.simpleString() for each in row_source.schema if each.name not in OWN}
    return row_source, Header(source, types, from_reader, needs_labels)


def _columns(header: Header, found: Inputs, wanted: Inputs) -> dict[str, str | DataType]:
    if len(found.text) != len(wanted.text) or len(found.other) != len(wanted.other):
        raise ParameterError(
            f"The pipeline takes the columns {wanted.text + wanted.other}, but {header.source} gives "
            f"{found.text + found.other}. Name as many."
        )
    columns: dict[str, str | DataType] = dict(
        zip(wanted.text + wanted.other, found.text + found.other, strict=True)
    )
    for name, source in zip(wanted.labels, [*found.labels, *[None] * len(wanted.labels)], strict=False):
        assert name
        columns[name] = source or (
            ArrayType(StringType()) if wanted.types[name].startswith("array") else StringType()
        )
    return columns


def _check_kept(recipe: Recipe, sources: Sources) -> None:
    added = (
        "attention_mask",
        "position_ids",
        "decoder_input_ids",
        "source_mask",
        "target_mask",
    )  # By the loader.
    ours = [*recipe.stored(sources.inputs), *added, *["labels"] * bool(getattr(recipe, "pack", None))]
    for name in sources.kept:
        if name.lower() in ours:
            raise ParameterError(
                f"--keep-col {name}: the dataset has a column of that name itself. Rename yours."
            )


def _prepared(recipe: Recipe, row_source: RowSource, split: str, inputs: Inputs) -> Part:
    if recipe.preview:
        row_source = row_source.through(
            lambda frame: frame.sparkSession.createDataFrame(frame.take(PREVIEW_ROWS), frame.schema).coalesce(
                1
            )
        )
    if not recipe.keeps_empty_text:
        row_source = rows.without_blanks(row_source, inputs.text)
    if recipe.dedupe:
        row_source = rows.deduplicated(row_source, [name for name in inputs.text + inputs.labels if name])
    if recipe.keyed and not inputs.other:
        row_source = rows.keyed(row_source)
    shares = [share if isinstance(share, float) else 0 for share in (recipe.validation, recipe.test)]
    if split == "train" and recipe.split_col:
        return splitting.by_column(row_source, recipe.split_col)
    if split != "train" or not any(shares):
        return Part(row_source, (split,))
    if not recipe.split_by and (stage := recipe.before_splitting(inputs)):
        row_source = rows.refined(row_source, stage.step())
    return splitting.by_fraction(row_source, inputs.text, recipe.seed, *shares)

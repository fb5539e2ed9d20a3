"""From a task's arguments to the rows of its splits, under the names that its pipeline reads."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
from pyspark.ml import Estimator
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, StringType, StructField, StructType

from sparkprep.accounting.ledger import FILTERED
from sparkprep.dataset.progress.input_files import InputFile
from sparkprep.errors import ParameterError
from sparkprep.formats.files.column_names import ADDRESS, FILE, OFFSET, OWN, SKIPPED
from sparkprep.formats.head import Head
from sparkprep.redaction import redacted
from sparkprep.spark.columns import arrow_schema, columns_of, schema_of
from sparkprep.spark.corpus.parts import Part, parts_of
from sparkprep.spark.fitting.fit import check, is_ours
from sparkprep.spark.reading.fields import nested_types, picked, with_numbers_as_text
from sparkprep.spark.reading.intake import NothingNew, taking
from sparkprep.spark.reading.spark_sources import filtered
from sparkprep.spark.row_source import Batches, RowSource, column
from sparkprep.spark.session.absent import LocalFrame
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.named_splits import Division, divided
from sparkprep.tasks.notices.columns import assumed_header, unused
from sparkprep.tasks.recipe import GROUP, Recipe

PREVIEW_ROWS = 2000

# For each column, the input column that it comes from, or the type of the nulls that fill it.
Origins = dict[str, str | DataType]


@dataclass
class Sources:
    inputs: Inputs
    parts: list[Part] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)  # The columns that nothing reads.
    heads: list[tuple[str, Head]] = field(default_factory=list)  # Of the columns of text.
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: dict[str, list[InputFile]] = field(default_factory=dict)  # By split. A table has none.


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) or (isinstance(data, list | tuple) and all(map(is_path, data)))


def open_sources(
    recipe: Recipe,
    data: Any,
    before: Sequence[Any],
    inputs: Inputs | None,
    session: Callable[[], Any],
    is_new: Callable[[InputFile], bool] = lambda file: True,
) -> Sources:
    """Open the input of each split, with its columns under the names that the pipeline reads.

    The names come from the first input, or from `inputs` if the pipeline is already fitted. A task may also
    read columns that the stages in `before` make. Only files for which `is_new` holds are read, and if there
    are none it raises `NothingNew`.
    """
    named = _by_split(recipe, data)
    spark = (
        next((each.sparkSession for each in named.values() if hasattr(each, "mapInArrow")), None) or session()
    )
    division = divided(recipe, spark, data) if is_path(data) else Division(recipe, {})
    named, sources = named | division.paths, None
    keeping: Sequence[str] | None = None
    for split, given in named.items():
        try:
            with taking(is_new) as intake:
                source, shown = _open(division.reader(split), spark, given, split)
        except NothingNew:
            continue
        early = _EarlyStages(before, source)
        header = Header(shown, early.types, from_reader=is_path(given), needs_labels=inputs is None)
        header.nested = {name: type_.simpleString() for name, type_ in nested_types(source.schema).items()}
        found = recipe.inputs(header)
        keeping = recipe.kept_columns(header, found) if keeping is None else keeping
        kept = [_kept(header, source, name) for name in keeping]
        if sources is None:
            inputs = inputs or found
            sources, kept_names = Sources(inputs, kept=list(dict.fromkeys(kept)), chosen=header.chosen), kept
            sources.warnings, sources.notes = division.warnings, division.notes
            _check_kept(recipe, sources)
        origins = _with_kept(_origins(header, found, sources.inputs), kept_names, kept, source)
        if split == "train" and (group := recipe.split_by or recipe.split_col):
            origins[GROUP] = header.named(group)
        if None in found.labels:
            source = replace(
                source, warnings=(*source.warnings, f"{shown} has no labels, so its rows have none.")
            )
        needed = early.needs(origins)
        used = [*early.made, *(origin for origin in needed.values() if isinstance(origin, str))]
        sources.unused += unused([*header.types, *source.unread], [*used, *sources.unused], recipe.where)
        sources.heads += [
            (n, source.heads[n]) for n in found.text if n in source.heads and n not in early.made
        ]
        sources.warnings += assumed_header(source, header)
        texts = [*sources.inputs.text, *(sources.inputs.labels if recipe.labels_are_text else [])]
        source = with_numbers_as_text(_arranged(source, needed), texts)
        source = replace(source, lenient=recipe.on_bad_row == "skip")
        sources.parts.append(Part(_previewed(source) if recipe.preview else source, split, split == "train"))
        sources.files[split] = intake.files
    if sources is None:
        raise NothingNew
    return sources


class _EarlyStages:
    """What the user's own stages make of one input's columns."""

    def __init__(self, stages: Sequence[Any], source: RowSource) -> None:
        self._reads: set[str] = set()
        self._unread: dict[str, str] = {}  # The stage that made each column that no later stage reads.
        self.made: set[str] = set()
        schema = source.schema
        for stage in stages:
            if is_ours(stage):
                plan = check([stage], columns_of(schema))
                reads, made = (
                    [n for step in plan.steps for n in step.inputs],
                    [n for m in plan.made for n in m],
                )
                filters = any(step.changes_rows for step in plan.steps) and not made
                new = schema_of(plan.columns)
                schema = StructType([new[name] if name in made else schema[name] for name in plan.columns])
            elif isinstance(stage, Estimator):
                raise ParameterError(
                    f"before: {type(stage).__name__} is not fitted. Pass the model that it gives."
                )
            else:  # Nothing tells which columns it reads.
                reads, filters = schema.names, True
                schema = stage.transform(source.frame.sparkSession.createDataFrame([], schema)).schema
                made = [name for name in schema.names if name not in reads]
            self._reads |= set(reads) - self.made
            self.made |= set(made)
            self._unread = {name: maker for name, maker in self._unread.items() if name not in reads}
            self._unread |= {} if filters else dict.fromkeys(made[:1], type(stage).__name__)
        self.types = {each.name: each.dataType.simpleString() for each in schema if each.name not in OWN}

    def needs(self, origins: Origins) -> Origins:
        """The input's columns that give the task these."""
        for name, maker in self._unread.items():
            if name not in origins.values():
                raise ParameterError(
                    f"before: {maker} makes the column {name!r}, which the task does not read. Name it, as in "
                    f"text_col={name!r}, or keep it with keep_col."
                )
        for name, origin in origins.items():
            if origin in self.made and name != origin:
                raise ParameterError(
                    f"before: a stage makes {origin!r}, where the task needs a column of the input."
                )
        reads = [name for name in sorted(self._reads) if name not in OWN]
        return {name: origin for name, origin in origins.items() if origin not in self.made} | {
            n: n for n in reads
        }


def _by_split(recipe: Recipe, data: Any) -> dict[str, Any]:
    """The training rows come first."""
    named = dict(data) if isinstance(data, Mapping) else {"train": data}
    for split, given in (("validation", recipe.validation), ("test", recipe.test)):
        if given is not None and split in named:
            raise ParameterError(f"Split {split!r} is given twice: among the data, and as an option.")
        if given is not None and not isinstance(given, float):
            named[split] = given
    if "train" not in named:
        raise ParameterError(f"The splits are {', '.join(named)}. The split to fit on must be named 'train'.")
    return {"train": named["train"]} | named


def _open(recipe: Recipe, spark: Any, data: Any, split: str) -> tuple[RowSource, str]:
    if is_path(data):
        first, *others = data if isinstance(data, list | tuple) and data else [data]
        return recipe.read(spark, data, split), redacted(str(first)) + f" (and {len(others):,} more)" * bool(
            others
        )
    shown = "The DataFrame" if split == "train" else f"The DataFrame of {split}"
    source = filtered(parts_of({split: data})[0].source, recipe.where, shown)
    if partitions := recipe.partitions:
        source = source.through(lambda frame: frame.repartition(partitions))
    return source, shown


def _origins(header: Header, found: Inputs, wanted: Inputs) -> Origins:
    if len(found.text) != len(wanted.text) or len(found.other) != len(wanted.other):
        raise ParameterError(
            f"The pipeline takes the columns {wanted.text + wanted.other}, but {header.source} gives "
            f"{found.text + found.other}. Name the same number of columns."
        )
    origins: Origins = dict(zip(wanted.text + wanted.other, found.text + found.other, strict=True))
    for name, origin in zip(wanted.labels, [*found.labels, *[None] * len(wanted.labels)], strict=False):
        assert name
        origins[name] = origin or (
            ArrayType(StringType()) if wanted.types[name].startswith("array") else StringType()
        )
    return origins


def _kept(header: Header, source: RowSource, name: str) -> str:
    if name not in (FILE, OFFSET):
        return header.named(name)
    if name not in source.schema.names and source.address != ADDRESS:
        raise ParameterError(
            f"--keep-col {name}: the rows of {header.source} have no file and offset. Only text, CSV, JSON, "
            "CoNLL and Parquet files give them. Keep a column that identifies a row, such as an id."
        )
    return name


def _with_kept(origins: Origins, names: list[str], kept: list[str], source: RowSource) -> Origins:
    """A row of Parquet has its ADDRESS for a file and an offset. Later stages need both, or neither."""
    origins = dict(origins)
    for name, origin in zip(names, kept, strict=True):
        if isinstance(taken := origins.get(name, origin), str) and taken != origin:
            raise ParameterError(
                f"--keep-col {origin}: the pipeline reads the column {taken!r} under that name. Rename one of them."
            )
        origins[name] = origin
    if {FILE, OFFSET} & set(kept) - set(source.schema.names):
        origins |= dict(zip((FILE, OFFSET), ADDRESS, strict=True))
    return origins


def _check_kept(recipe: Recipe, sources: Sources) -> None:
    for name in sources.kept:
        if name.lower() in recipe.batch_columns(sources.inputs):
            raise ParameterError(
                f"--keep-col {name}: the dataset has a column of that name itself. Rename yours."
            )


def _arranged(source: RowSource, origins: Origins) -> RowSource:
    source = picked(source, [origin for origin in origins.values() if isinstance(origin, str)])
    origins = origins | {name: name for name in OWN if name in source.schema.names}
    if all(name == origin for name, origin in origins.items()):
        return source
    given = {each.name: each.dataType for each in source.schema}
    types = {name: given[o] if isinstance(o, str) else o for name, o in origins.items()}
    schema = StructType([StructField(name, type_) for name, type_ in types.items()])
    if source.read is None:
        values = [column(o) if isinstance(o, str) else F.lit(None).cast(o) for o in origins.values()]
        return replace(source, frame=source.frame.select(*values).toDF(*origins), schema=schema)
    fields = list(zip(arrow_schema(schema), origins.values(), strict=True))

    def arrange(batches: Batches) -> Batches:
        for batch in batches:
            arrays = [batch[o] if isinstance(o, str) else pa.nulls(batch.num_rows, f.type) for f, o in fields]
            yield pa.RecordBatch.from_arrays(arrays, [field.name for field, _ in fields])

    return source.then(arrange, schema)


def _previewed(source: RowSource) -> RowSource:
    if isinstance(source.frame, LocalFrame):
        rows: Any = source.rows()
        return replace(source, frame=rows.held(PREVIEW_ROWS), read=iter, tasks=1)
    return source.through(_first_rows)


def _first_rows(frame: DataFrame) -> DataFrame:
    if SKIPPED in frame.columns:
        frame = frame.where(~column(SKIPPED).eqNullSafe(FILTERED))
    return frame.sparkSession.createDataFrame(frame.take(PREVIEW_ROWS), frame.schema).coalesce(1)

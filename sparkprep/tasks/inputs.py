"""From a task's arguments to the rows of its splits, under the names that its pipeline reads."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.ml import Estimator
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, FloatType, StringType, StructField, StructType

from sparkprep.columnar.ragged import whole
from sparkprep.corpus.branches import Part, parts_of
from sparkprep.corpus.fit import check
from sparkprep.corpus.protocol import is_ours
from sparkprep.dataset.progress.input_files import InputFile
from sparkprep.errors import InputError, ParameterError
from sparkprep.executors.base import Batches
from sparkprep.executors.columns import arrow_schema, columns_of, schema_of
from sparkprep.executors.spark import column, on_spark
from sparkprep.finding import Finding
from sparkprep.formats.files.column_names import ADDRESS, FILE, OFFSET, OWN, SKIPPED, listed
from sparkprep.kernels.base import Kernel
from sparkprep.reading.previews import PREVIEW_ROWS, previewed
from sparkprep.reading.request import NothingNew, Reader
from sparkprep.reading.source import RowSource, nested_types, picked, with_numbers_as_text
from sparkprep.reading.spark_sources import filtered
from sparkprep.spark.stages.functions import FunctionTransformer
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.curation import curated_edits
from sparkprep.tasks.named_splits import Division, divided
from sparkprep.tasks.notices import MARK, check_reading, mark_among, unused, without_bad_rows
from sparkprep.tasks.recipe import GROUP, Recipe
from sparkprep.tasks.refresh import Original

# For each column, the input column that it comes from, or the type of the nulls that fill it.
Origins = dict[str, str | DataType]


@dataclass(frozen=True)
class Sources:
    recipe: Recipe  # With the splits that it inherits.
    inputs: Inputs
    parts: list[Part]
    kept: list[str]
    chosen: dict[str, Any]
    unused: list[str]  # The columns that nothing reads.
    findings: list[Finding]
    passed: dict[str, str]  # For each file that an append skips, the path from which an earlier run read it.
    edits: list[Kernel]  # Those that an earlier curate made to the text.
    names: dict[str, str]  # For each of the recipe's `curation_columns`, its name in the pipeline.
    is_labelled: bool  # Rows without labels are for prediction.

    @property
    def files(self) -> dict[str, list[InputFile]]:
        """By split. A table has none."""
        return {part.split: part.source.files() for part in self.parts}


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) or (isinstance(data, list | tuple) and all(map(is_path, data)))


def open_sources(
    reader: Reader,
    recipe: Recipe,
    data: Any,
    before: Sequence[Any] = (),
    after: Sequence[Any] = (),
    original: Original | None = None,
    named_options: Collection[str] = (),
) -> Sources:
    """Open the input of each split, with its columns under the names that the pipeline reads.

    The names come from the first input, or from the `original` whose pipeline is used. A task may also read
    columns that the stages in `before` make. If the reader admits no file, this raises `NothingNew`.
    """
    reader = replace(reader, for_sql=bool(recipe.where), previews=recipe.preview, asks=True)
    reader = replace(reader, also=recipe.curation_columns())
    steps = [stage.step() for stage in (*before, *after) if isinstance(stage, FunctionTransformer)]
    reader = replace(reader, also=[*reader.also, *(name for step in steps for name in step.inputs)])
    named = _by_split(recipe, data)
    division = divided(recipe, reader, data) if is_path(data) else Division(recipe, {})
    opened, passed = [], dict[str, str]()
    for split, given in (named | division.paths).items():
        try:
            source, shown = _open(reader, division.recipe, given, split)
        except NothingNew as nothing:
            passed |= nothing.passed
            continue
        passed |= source.passed
        early = _EarlyStages(before, list(recipe.pairs("score")), after, source)
        values = cache(partial(_first_values, source))
        header = Header(shown, early.types, is_path(given), values, original.inputs if original else None)
        header.nested = {name: type_.simpleString() for name, type_ in nested_types(source.schema).items()}
        opened.append(_Input(split, source, early, header, recipe.inputs(header)))
    if not opened:
        raise NothingNew(passed)
    first = opened[0]
    inputs = original.inputs if original else first.found
    is_labelled = first.found.labels[:1] != [None]
    if original and is_labelled:
        recipe = original.splitting(recipe, named_options, [each.split for each in opened])
    keeping = recipe.kept_columns(first.header, first.found)
    keeping = [*keeping, *recipe.pairs("score")]
    kept = [_kept(first.header, first.source, name) for name in keeping]
    _check_kept(recipe, inputs, kept)
    parts, not_read, findings, names = [], list[str](), list(division.findings), dict[str, str]()
    for split, source, early, header, found in opened:
        own = [_kept(header, source, name) for name in keeping]
        origins = _with_kept(_origins(header, found, inputs), kept, own, source)
        if split == "train" and recipe.split_by:
            origins[GROUP] = header.named(recipe.split_by)
        for wanted in recipe.curation_columns():
            is_needed = split == "train" or wanted in recipe.pairs("at_least") | recipe.pairs("top")
            origin = _curation_origin(header, source, wanted, is_needed)
            taken = [
                name for name in (*recipe.batch_columns(inputs), *origins) if origins.get(name) != origin
            ]
            name = origin if isinstance(origin, str) else wanted
            origins[
                names.setdefault(wanted, f"_{name}" if name.lower() in map(str.lower, taken) else name)
            ] = origin
        needed = early.needs(origins)
        used = [*early.made, *(origin for origin in needed.values() if isinstance(origin, str))]
        unread = unused([*header.types, *source.unread], used, recipe.where)
        if mark := mark_among(unread, recipe, header, found):
            needed[MARK] = mark
            unread.remove(mark)
        not_read += [name for name in unread if name not in not_read]
        check_reading(recipe, source, header, found, is_new=original is None and not before)
        if original and None in found.labels:
            _check_unlabelled(header, unread, original)
        texts = [*inputs.text, *(inputs.labels if recipe.labels_are_text else [])]
        source = with_numbers_as_text(_arranged(source, needed), texts)
        source = without_bad_rows(source) if mark else source
        source = replace(source, lenient=recipe.on_bad_row == "skip")
        parts.append(Part(previewed(source) if recipe.preview else source, split, split == "train"))
    paths = recipe.request(named["train"]).paths if is_path(named["train"]) else []
    kept, edits = [*dict.fromkeys(kept)], curated_edits(paths, first.found, inputs)
    return Sources(
        recipe,
        inputs,
        parts,
        kept,
        first.header.chosen,
        not_read,
        findings,
        passed,
        edits,
        names,
        is_labelled,
    )


def _first_values(source: RowSource, name: str) -> pa.Array:
    """A column that the user's stages make has none yet. Faults are left for the job to report."""
    if name in (*source.schema.names, *nested_types(source.schema)):
        with suppress(InputError):
            rows = picked(source, [name]).without_address().rows().head(PREVIEW_ROWS)
            return whole(
                (rows.filter(rows[SKIPPED].is_null()) if SKIPPED in rows.column_names else rows)[name]
            )
    return pa.nulls(0, pa.string())


def _check_unlabelled(header: Header, unread: list[str], original: Original) -> None:
    """Rows without labels are for prediction, unless a new column may be the labels under another name."""
    known = ["id", *original.manifest.findings.get("unused", ()), *original.manifest.columns]
    if new := [name for name in unread if name not in known]:
        raise ParameterError(
            f"{header.source} lacks the labels of {original.shown}, but has {listed(new)}. If they are there, "
            f"name their column, as with --label-col in classify. For rows to predict, pass --keep-col {new[0]}."
        )


class _Input(NamedTuple):
    split: str
    source: RowSource
    early: _EarlyStages
    header: Header
    found: Inputs


class _EarlyStages:
    """What the user's own stages make of one input's columns."""

    def __init__(
        self, before: Sequence[Any], scores: list[str], after: Sequence[Any], source: RowSource
    ) -> None:
        self._reads: set[str] = set()
        self._unread: dict[str, str] = {}  # The stage that made each column that no later stage reads.
        self.made: set[str] = set()
        schema = source.schema
        stage: Any
        for stage in (*before, scores, *after):
            if stage is scores:
                if taken := set(scores) & set(schema.names):
                    raise ParameterError(
                        f"--score: the input has a column {min(taken)!r}. Give the score another name."
                    )
                reads, made, filters = list[str](), scores, True
                schema = StructType([*schema, *(StructField(name, FloatType()) for name in scores)])
            elif is_ours(stage):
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
                schema = stage.transform(on_spark(source.executor).spark.createDataFrame([], schema)).schema
                made = [name for name in schema.names if name not in reads]
            self._reads |= set(reads) - self.made
            self.made |= set(made)
            self._unread = {name: maker for name, maker in self._unread.items() if name not in reads}
            self._unread |= (
                {}
                if filters
                else dict.fromkeys(
                    made[:1], getattr(getattr(stage, "function", None), "name", type(stage).__name__)
                )
            )
        self.types = {each.name: each.dataType.simpleString() for each in schema if each.name not in OWN}

    def needs(self, origins: Origins) -> Origins:
        """The input's columns that give the task these."""
        for name, maker in self._unread.items():
            if name not in origins.values():
                raise ParameterError(
                    f"{maker} makes the column {name!r}, which the task does not read. Name it, as in "
                    f"text_col={name!r}, or keep it with keep_col. To edit a column, give a function "
                    "that column's name."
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
    if twice := [split for split in (*recipe.cuts, *recipe.held_out_inputs) if split in named]:
        raise ParameterError(f"Split {twice[0]!r} is given twice: among the data, and as an option.")
    named |= recipe.held_out_inputs
    if "train" not in named:
        raise ParameterError(f"The splits are {', '.join(named)}. The split to fit on must be named 'train'.")
    return {"train": named["train"]} | named


def _open(reader: Reader, recipe: Recipe, data: Any, split: str) -> tuple[RowSource, str]:
    if is_path(data):
        return recipe.read(reader, data, split), str(recipe.request(data))
    shown = "The DataFrame" if split == "train" else f"The DataFrame of {split}"
    source = filtered(parts_of({split: data}, reader.executor)[0].source, recipe.where, shown)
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


def _curation_origin(header: Header, source: RowSource, name: str, is_needed: bool) -> str | DataType:
    """Held-out rows may lack the column."""
    try:
        return name if name in source.schema.names else header.named(name)
    except ParameterError:
        if is_needed:
            raise
        return StringType()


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


def _check_kept(recipe: Recipe, inputs: Inputs, kept: list[str]) -> None:
    for name in kept:
        if name.lower() in recipe.batch_columns(inputs):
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
        return replace(source, origin=source.frame().select(*values).toDF(*origins), schema=schema)
    fields = list(zip(arrow_schema(schema), origins.values(), strict=True))

    def arrange(batches: Batches) -> Batches:
        for batch in batches:
            arrays = [batch[o] if isinstance(o, str) else pa.nulls(batch.num_rows, f.type) for f, o in fields]
            yield pa.RecordBatch.from_arrays(arrays, [field.name for field, _ in fields])

    return source.then(arrange, schema)

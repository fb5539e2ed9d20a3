"""One input's rows as a task wants them: under the pipeline's names, with blanks, copies and keys marked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, LongType, StringType, StructField, StructType

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import from_numpy, to_numpy
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.curation.text_identity import is_blank
from sparkprep.spark.columns import arrow_schema, columns_of
from sparkprep.spark.corpus.parts import skipped
from sparkprep.spark.row_locations import by_file
from sparkprep.spark.row_source import FILE, OFFSET, SKIPPED, Batches, RowSource, column
from sparkprep.tasks.recipe import KEY


def with_column(
    row_source: RowSource, name: str, type_: DataType, make: Callable[[pa.RecordBatch], pa.Array]
) -> RowSource:
    """Add or replace a column, inside the reader's task."""
    others = [field for field in row_source.schema if field.name != name]
    names = [field.name for field in others]

    def add(batches: Batches) -> Batches:
        for batch in batches:
            yield pa.RecordBatch.from_arrays([*map(batch.column, names), make(batch)], [*names, name])

    return row_source.then(add, StructType([*others, StructField(name, type_)]))


def arranged(row_source: RowSource, sources: Mapping[str, str | DataType]) -> RowSource:
    """The columns that `sources` names, each from a column of the row_source, or else all null of a type."""
    row_source = row_source.select([source for source in sources.values() if isinstance(source, str)])
    sources = {
        **sources,
        **{name: name for name in (FILE, OFFSET, SKIPPED) if name in row_source.schema.names},
    }
    if all(name == source for name, source in sources.items()):
        return row_source
    types = {name: row_source.schema[s].dataType if isinstance(s, str) else s for name, s in sources.items()}
    schema = StructType([StructField(name, type_) for name, type_ in types.items()])
    if row_source.read is None:
        values = [column(s) if isinstance(s, str) else F.lit(None).cast(s) for s in sources.values()]
        return replace(row_source, frame=row_source.frame.select(*values).toDF(*sources), schema=schema)
    fields = list(zip(arrow_schema(schema), sources.values(), strict=True))

    def arrange(batches: Batches) -> Batches:
        for batch in batches:
            arrays = [batch[s] if isinstance(s, str) else pa.nulls(batch.num_rows, f.type) for f, s in fields]
            yield pa.RecordBatch.from_arrays(arrays, [field.name for field, _ in fields])

    return row_source.then(arrange, schema)


def without_blanks(row_source: RowSource, text: Sequence[str]) -> RowSource:
    def reasons(batch: pa.RecordBatch) -> pa.Array:
        blank = np.logical_and.reduce([is_blank(batch[name]) for name in text])
        given = pa.nulls(batch.num_rows, pa.string()) if (found := skipped(batch)) is None else found
        if not blank.any():
            return given
        null = np.logical_and.reduce([to_numpy(batch[name].is_null()) for name in text])
        ours = pa.array([None, "empty_text", "null_text"]).take(from_numpy(blank.astype(np.int8) + null))
        return pc.coalesce(given.cast(pa.string()), ours)

    return with_column(row_source, SKIPPED, StringType(), reasons)


def keyed(row_source: RowSource) -> RowSource:
    def keys(batch: pa.RecordBatch) -> pa.Array:
        files = batch[FILE].dictionary_encode()
        names = hash_rows([files.dictionary]).view(np.int64)[to_numpy(files.indices)]
        return from_numpy(hash_rows([from_numpy(names), batch[OFFSET]]).view(np.int64))

    return with_column(row_source, KEY, LongType(), keys) if FILE in row_source.schema.names else row_source


def deduplicated(row_source: RowSource, alike: Sequence[str]) -> RowSource:
    """Of rows that are equal in these columns, the first in the files stays, or the least by its other values."""
    names = row_source.schema.names

    def mark(frame: DataFrame) -> DataFrame:
        reason = column(SKIPPED) if SKIPPED in names else F.lit(None).cast("string")
        others = [column(name) for name in names if name not in alike]
        order = [FILE, OFFSET] if FILE in names else [F.to_json(F.struct(F.lit(0), *others))]
        key = F.unhex(F.sha2(F.to_json(F.struct(*map(column, alike))), 256))
        # Bad rows are spread out, or they would all meet in one task.
        spread = F.when(reason.isNotNull(), F.monotonically_increasing_id())
        frame = frame.withColumn("_spread", spread)
        place = F.row_number().over(Window.partitionBy(key, "_spread").orderBy(*order))
        return frame.withColumn(SKIPPED, F.coalesce(reason, F.when(place > 1, "duplicate"))).drop("_spread")

    return row_source.through(mark)


def refined(row_source: RowSource, step: Kernel) -> RowSource:
    """Replace each good row by those that `step` makes of it, with its output in place of its input."""
    plan, names, locate = (
        Plan.of([step], columns_of(row_source.schema)),
        row_source.schema.names,
        row_source.locate,
    )
    plan = plan.select([next(iter(plan.made[0])) if name == step.inputs[0] else name for name in names])

    def refine(batches: Batches) -> Batches:
        runner = Runner(plan)
        for batch in batches:
            for piece in runner.run(batch, by_file(batch, plan, locate), skipped(batch)):
                yield pa.RecordBatch.from_arrays(runner.to_arrow(piece).columns, names)
            yield batch.filter(batch[SKIPPED].is_valid())

    return row_source.then(refine)

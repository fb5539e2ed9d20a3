"""`transform`: a step as an iterator pandas UDF, vectorized over each partition's batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkprep.columnar.ragged import Ragged, offsets_of, whole
from sparkprep.columnar.sparse import is_vector
from sparkprep.corpus.addresses import TASK, told
from sparkprep.corpus.branches import Branch, Part, by_value
from sparkprep.corpus.corpus import Corpus
from sparkprep.corpus.merging import Merging
from sparkprep.corpus.protocol import Arranging, Deciding
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.executors.columns import (
    as_declared,
    columns_of,
    received,
    returned_type,
    schema_of,
    vectors_of,
)
from sparkprep.executors.session import use_own_python
from sparkprep.executors.shipping import shipped
from sparkprep.executors.spark import SparkExecutor, column, start_task
from sparkprep.kernels.base import Kernel
from sparkprep.reading.source import RowSource, is_cached
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

_MADE, _CHAIN = "_sparkprep_made", "_sparkprep_chain"


def planned(frame: DataFrame, step: Kernel) -> Plan:
    return Plan.of(
        [step], columns_of(frame.schema), case_sensitive=SparkExecutor(frame.sparkSession).case_sensitive
    )


def transform(frame: DataFrame, step: Kernel) -> DataFrame:
    use_own_python(frame.sparkSession)
    if not (plan := planned(frame, step)).steps:
        return frame
    (step,), given = plan.steps, plan.with_steps([]).given
    made = plan.made[0]
    # Sending words to the JVM and back costs more than making them again. So the UDF starts with the cheap
    # steps just before it, and Spark prunes the columns that nobody asks for.
    earlier, start = vars(frame)[_CHAIN] if _CHAIN in vars(frame) and not is_cached(frame) else ((), given)
    chain = Plan.of([*earlier, step], start, case_sensitive=plan.case_sensitive).select(list(made)).pruned()
    values, fields = _udf(chain, frame.sparkSession), schema_of(made)
    if step.changes_rows or not _is_bare(chain):
        rows = F.explode(values) if step.changes_rows else values[0]
        frame = frame.withColumn(_MADE, rows)
        new = {field.name: F.col(_MADE)[f"_{place}"] for place, field in enumerate(fields)}
    else:
        # Spark would hand our Series straight to a user's UDF of the same kind. An expression between stops it.
        new = {fields[0].name: F.element_at(F.array(values), 1)}
    new = {name: received(value, made[name].type, frame.sparkSession) for name, value in new.items()}
    new = {name: value.alias(name, metadata=fields[name].metadata) for name, value in new.items()}
    gone = [name for name in given if not step.carries(name) and name not in made]
    result = (frame.withColumns(new) if new else frame).drop(_MADE, *gone)
    if not step.changes_rows and not step.splits and not gone and not set(made) & set(given):
        # A subclass may do any work, so it does not inherit the mark.
        is_cheap = vars(type(step)).get("cheap_to_rerun")
        vars(result)[_CHAIN] = ([*earlier, step], start) if is_cheap else (earlier, start | made)
    return result


def transform_corpus(frame: DataFrame, stage: Deciding) -> DataFrame:
    """Nothing is persisted, since nothing would release it: the result reads `frame` again."""
    step, executor = stage.step(), SparkExecutor(frame.sparkSession)
    plan = planned(frame, step)
    if not plan.steps or not step.changes_rows:
        return frame
    if frame.isStreaming:
        step.refuse("a stream has no end to decide on. Transform each batch in foreachBatch.")
    if isinstance(stage, Arranging):
        branch = Branch(Part(RowSource(executor, frame, frame.schema), "train", trains=True), plan)
        return executor.frame(
            Merging.arranged(stage, [branch], None).samples("train"), schema_of(plan.columns)
        )
    # Rows are not sent to the splits of an earlier stage here, so none is marked as one that trains.
    part = Part(RowSource.of(frame, executor), "train", trains=False)
    (branch,) = Corpus([part], drop_nulls=False).branches([stage])
    rows = told(branch.part.source, branch.decisions).for_user()
    return transform(rows, branch.plan.steps[-1]).drop(TASK, *branch.decisions)


def _input(plan: Plan, name: str) -> Column:
    root, *fields = plan.fields.get(name, (name,))
    return reduce(lambda struct, field: struct.getField(field), fields, column(root))


def _is_bare(plan: Plan) -> bool:
    """Whether the UDF gives its one column as it is. Otherwise it gives a list of structs for each row."""
    types = plan.schema.types
    return len(types) == 1 and not plan.steps[-1].changes_rows and not pa.types.is_struct(types[0])


def _udf(plan: Plan, spark: Any) -> Column:
    fields = {f"_{place}": type_ for place, type_ in enumerate(plan.schema.types or [pa.int8()])}
    type_ = fields["_0"] if _is_bare(plan) else pa.list_(pa.struct(fields))
    evaluate = shipped(partial(_evaluate, plan, type_), spark)

    def run(batches):  # type: ignore[no-untyped-def]
        return evaluate(batches)

    inputs = [_sent(_input(plan, name), plan.given[name].type) for name in plan.inputs]
    run.__name__ = plan.steps[-1].name
    run.__annotations__ = {"batches": Iterator[pd.Series], "return": Iterator[pd.Series]}
    udf = F.pandas_udf(run, returned_type(type_, spark))  # type: ignore[call-overload]
    # Spark copies a UDF into a filter on its result, unless it takes the UDF for random. No filter then moves
    # ahead of it, so only costly steps are marked.
    last = plan.steps[-1]
    is_costly = last.is_costly or any(isinstance(each, PretrainedTokenizer) for each in vars(last).values())
    once = is_costly and not last.changes_rows
    return (udf.asNondeterministic() if once else udf)(*inputs)


def _sent(values: Column, type_: pa.DataType) -> Column:
    if is_vector(type_):
        return F.unwrap_udt(values)
    # One null would turn a column of int64 into floats, so those travel as text.
    return values.cast("string") if type_ == pa.int64() else values


def _evaluate(plan: Plan, type_: pa.DataType, batches: Iterator[Any]) -> Iterator[pd.Series]:
    start_task()
    runner, bare = Runner(plan, drop_nulls=False), _is_bare(plan)
    for given in batches:
        series = given if isinstance(given, tuple) else (given,)
        arrays = [_to_arrow(each, plan.given[n].type) for n, each in zip(runner.inputs, series, strict=True)]
        batch = pa.RecordBatch.from_arrays(arrays, runner.inputs)
        pieces = runner.run(batch, by_value(batch, plan))
        if bare:
            yield from (opaque(runner.to_arrow(piece).column(0)) for piece in pieces)
            continue
        done, waiting = 0, []
        for piece in pieces:
            arrays = runner.to_arrow(piece).columns or [pa.nulls(piece.batch.size, pa.int8())]
            waiting.append((pa.StructArray.from_arrays(arrays, fields=type_.value_type), piece.origins))
            if not plan.steps[-1].changes_rows:
                yield _gathered(waiting, done, done + piece.batch.size, type_)
                done, waiting = done + piece.batch.size, []
            elif (last := int(waiting[-1][1][0])) > done and waiting[1:] and waiting[-2][1][-1] < last:
                yield _gathered(waiting[:-1], done, last, type_)  # These rows are whole, so none need wait.
                done, waiting = last, waiting[-1:]
        if done < batch.num_rows:
            yield _gathered(waiting, done, batch.num_rows, type_)


def _gathered(pieces: Sequence[tuple[pa.Array, Any]], start: int, stop: int, type_: pa.DataType) -> pd.Series:
    """For each input row from `start` to `stop`, the list of the rows that it gave."""
    structs = whole(pa.chunked_array([rows for rows, _ in pieces], type_.value_type))
    origins = np.concatenate([np.zeros(0, np.int64), *(origins for _, origins in pieces)])
    lengths = np.bincount(origins - start, minlength=stop - start)
    return opaque(Ragged(structs, offsets_of(lengths)).to_arrow())


def _to_arrow(values: pd.Series | pd.DataFrame, type_: pa.DataType) -> pa.Array:
    if isinstance(values, pd.DataFrame):
        fields = [_to_arrow(values[field.name], field.type) for field in type_]
        if is_vector(type_):
            return vectors_of(fields, type_)
        return pa.StructArray.from_arrays(fields, fields=type_)
    if type_ == pa.int64() and values.dtype == object:
        return whole(pa.array(values, pa.string(), from_pandas=True)).cast(type_)
    return whole(pa.array(values, type_, from_pandas=True))


class _Opaque(pd.arrays.ArrowExtensionArray):
    def map(self, mapper: Any, na_action: Any = None) -> _Opaque:
        return self


def opaque(values: pa.Array) -> pd.Series:
    """A Series that Spark passes on as one Arrow buffer. Use it only for the value handed to Spark.

    Spark calls `list()` on each row of a nested result, through the Series' `map`, which makes a pandas UDF
    slower than a row UDF. These values need no such mending. A test fails if Spark finds another way in.
    """
    return pd.Series(_Opaque(as_declared(values)), copy=False)

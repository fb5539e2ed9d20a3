"""Open a fitted pipeline, and answer requests with it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import fs

from sparkprep.accounting.profile import uneven_columns
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.choices import PadSide
from sparkprep.collate.arrays import to_arrays
from sparkprep.collate.model_inputs import to_tensors
from sparkprep.columnar.ragged import Bools, Ints, is_list, whole
from sparkprep.dataset.manifest import Manifest, read_pipeline
from sparkprep.engine.plan import Plan, find
from sparkprep.engine.runner import Runner
from sparkprep.errors import ParameterError, shorten
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.column import Column
from sparkprep.kernels.functions import to_serve
from sparkprep.kernels.packing.sequences import PackOptions
from sparkprep.kernels.shaping import Cutting, NextWord, Shape
from sparkprep.kernels.text.chat import Chat
from sparkprep.options import Rule
from sparkprep.serving.models import is_saved_model, manifest_of, saved_steps, steps_of
from sparkprep.storage import Location


def load_pipeline(
    path: Any,
    *,
    filesystem: fs.FileSystem | None = None,
    columns: Sequence[str] | None = None,
    functions: Sequence[Any] = (),
) -> LocalPipeline:
    """Load a fitted pipeline, to run it without Spark.

    Args:
        path: A dataset's folder, the folder of a saved `PipelineModel`, a fitted model itself, or a list of
            its stages. A dataset's shards are not read.
        filesystem: A pyarrow file system. If it is given, `path` is a path within it.
        columns: The columns to return. The default is those that the dataset stores, or all that the model
            makes.
        functions: Your own functions that the pipeline uses, which it knows only by name.
    """
    columns = Rule(list[str] | None).check("load_pipeline: columns", columns)
    if not isinstance(path, str | os.PathLike | Location):
        steps = list(steps_of(path))
    elif is_saved_model(root := Location.of(path, filesystem)):
        steps = list(saved_steps(root))
    else:
        manifest, steps = read_pipeline(root)
        return LocalPipeline(manifest, to_serve(steps, functions), columns)
    steps = to_serve(steps, functions)
    if not steps:
        raise ParameterError(
            "The model has no stage to serve. Stages that only select training rows are left out."
        )
    return LocalPipeline(manifest_of(steps), steps, columns)


class Samples(dict[str, NDArray[Any]]):
    """The result of `LocalPipeline.transform`: a dict of numpy arrays, with four attributes.

    Attributes:
        rows: For each sample, the index of the input row that it came from.
        kept: For each sample, False if training would have dropped its row. Such a sample is all padding.
        dropped: The reason for each such row, by the row's index.
        truncated: The indexes of the rows that were shortened to fit.
    """

    rows: Ints
    kept: Bools
    dropped: dict[int, str]
    truncated: list[int]
    _passed: list[str]  # The request's own columns, such as an id.

    def to(self, device: Any) -> dict[str, Any]:
        """Return the model's inputs as PyTorch tensors, as in `model.generate(**samples.to(model.device))`."""
        tensors = to_tensors({name: values for name, values in self.items() if name not in self._passed})
        return {name: each.to(device) if hasattr(each, "to") else each for name, each in tensors.items()}


class Answer(NamedTuple):
    """A request's samples as a dataset would store them. A row that training would drop has nulls."""

    table: pa.Table
    columns: dict[str, Column]
    made: list[str]  # The other columns are the request's own, such as an id.
    rows: Ints
    kept: Bools
    dropped: dict[int, str]
    truncated: list[int]


class LocalPipeline:
    """A fitted pipeline that runs without Spark, as `load_pipeline` returns it.

    It is safe to share between threads, and can be pickled for other processes.
    """

    def __init__(
        self, manifest: Manifest, steps: Sequence[Kernel], columns: Sequence[str] | None = None
    ) -> None:
        self.manifest, self.steps, self._columns = manifest, tuple(steps), columns
        self._of_model = not manifest.splits
        known = [*manifest.columns, *manifest.inputs.names] if self._of_model else list(manifest.columns)
        is_typed = not any(map(pa.types.is_null, manifest.inputs.types))
        if is_typed and (missing := [name for name in columns or () if name not in known]):
            raise ParameterError(
                f"load_pipeline: there is no column {missing[0]!r}. The columns are: {', '.join(known)}."
            )
        self._bound = lru_cache(64)(self._bind)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.manifest, self.steps, self._columns)

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        """The vocabulary of each column that has one, by column name, such as "input_ids" or "label"."""
        return {name: c.vocabulary for name, c in self.manifest.columns.items() if c.vocabulary is not None}

    def transform(self, data: Any, generate: bool | None = None, **options: Any) -> Samples:
        """Convert new rows to the arrays that the loader would give for them, in the same order.

        Args:
            data: A dict of columns, such as {"text": ["a request"]}, or a pandas, Arrow or Polars table.
                Labels may be left out. If the task read a single text column, you can call it "text" whatever
                its name was.
            generate: Whether the rows are prompts for a language model to continue. A prompt keeps its latest
                tokens, is padded on the left, and has no end token or labels. By default, a language model's
                texts are prompts, and so are conversations that wait for a reply.
            options: one_hot, embed, dense, trim and label_masks, as in `Dataset.batches`.
        """
        batch = self.request(data)
        continues, generate = bool(generate), self.generates(batch, generate)
        answer = self.answer(batch, generate, continues)
        uneven = uneven_columns(split.profile for split in self.manifest.splits.values())
        arrays = to_arrays(answer.table, answer.columns, uneven=uneven, **{"trim": generate} | options)
        lengths = [name for name, column in answer.columns.items() if generate and column.role == "length"]
        samples = Samples({name: values for name, values in arrays.items() if name not in lengths})
        samples.rows, samples.kept = answer.rows, answer.kept
        samples._passed = [name for name in answer.columns if name not in answer.made]
        samples.dropped, samples.truncated = answer.dropped, answer.truncated
        return samples

    def decode(self, ids: Any, column: str | None = None) -> Any:
        """Convert ids to text, with one string for each row. Padding, BOS and EOS are left out.

        `column` says whose vocabulary to use. The default is the first column of ids.
        """
        vocabulary = self._vocabulary(column, ("ids",))
        if np.ndim(ids[0]) if len(ids) else np.ndim(ids) > 1:
            return [self.decode(row, column) for row in ids]
        in_characters = any(getattr(step, "mode", None) == "char" for step in self.steps)
        return vocabulary.text(ids, "" if in_characters else " ")

    def decode_labels(self, ids: Any, column: str | None = None) -> Any:
        """Convert the ids of classes or tags to their names, in lists of the same shape. -100 gives None.

        `column` says whose vocabulary to use. The default is the first column of labels.
        """
        return self._vocabulary(column, ("targets", "label", "multilabel")).decode(ids)

    def _vocabulary(self, name: str | None, roles: Sequence[str]) -> Vocabulary:
        known = self.vocabularies
        name = name or next((name for name in known if self.manifest.columns[name].role in roles), None)
        if name not in known:
            raise ParameterError(f"Column {shorten(name)} has no vocabulary. These have: {', '.join(known)}.")
        return known[name]

    def generates(self, batch: pa.RecordBatch, generate: bool | None) -> bool:
        if generate is None:
            return holds_prompts(self.steps, self.manifest.task, batch)
        return bool(Rule(bool).check("generate", generate))

    def answer(self, batch: pa.RecordBatch, generate: bool, continues: bool) -> Answer:
        """If it `continues`, a conversation's last reply is left open."""
        fields = tuple(zip(batch.schema.names, batch.schema.types, strict=True))
        runner, columns = self._bound(fields, generate, continues)
        run = runner.run(batch)
        pieces = list(run)
        table = pa.Table.from_batches(map(runner.to_arrow, pieces), runner.schema)
        rows = np.concatenate([np.zeros(0, np.int64), *(piece.origins for piece in pieces)])
        truncated = set(run.cut)
        if generate:  # Of a prompt's sentences, the last is the one to continue.
            is_last = np.diff(rows, append=-1) != 0
            truncated.update(rows[~is_last].tolist())
            table, rows = table.filter(is_last), rows[is_last]
        dropped = {row: reason for reason, lost in run.dropped.items() for row in lost.tolist()}
        made = [name for name in columns if any(name in each for each in runner.plan.made)]
        kept = np.ones(len(rows), bool)
        if dropped:
            rows = np.concatenate([rows, list(dropped)])
            order = np.argsort(rows, kind="stable")
            rows, kept = rows[order], order < table.num_rows
            table = table.take(pa.array(order, mask=~kept))
            for place, name in enumerate(table.column_names):
                if name not in made:
                    table = table.set_column(place, name, batch[name].take(rows))
        truncated -= dropped.keys()
        return Answer(table, columns, made, rows, kept, dict(sorted(dropped.items())), sorted(truncated))

    def request(self, data: Any) -> pa.RecordBatch:
        inputs, arrays = self.manifest.inputs, {}
        request = ServingRequest(data, next(iter(inputs.names), "text"))
        texts = self.manifest.findings.get("inputs", {}).get("text", ())
        for field in inputs:
            array = request.get(field.name, field.type, case_sensitive=not self._of_model)
            if array is None and [field.name] == list(texts) and "text" not in inputs.names:
                array = request.get("text", field.type, case_sensitive=True)
            if array is not None and array.type == pa.list_(pa.null()) and field.type == pa.string():
                if any(field.name in step.inputs[:1] for step in self.steps):
                    raise ParameterError(
                        f"transform: {field.name!r} holds only empty lists. Give a text, or at least one message."
                    )
                array = pa.nulls(len(array), field.type)  # Such as no tools, which training had as JSON.
            if array is not None:
                arrays[field.name] = array
        if len({len(array) for array in arrays.values()}) > 1:
            sizes = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
            raise ParameterError(f"transform: the columns differ in length: {sizes}.")
        return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))

    def _bind(
        self, fields: tuple[tuple[str, pa.DataType], ...], generate: bool, continues: bool
    ) -> tuple[Runner, dict[str, Column]]:
        given, stored = {name: Column(type_) for name, type_ in fields}, self.manifest.columns
        plan = Plan.of(self.steps, given, unlabelled=True)
        if generate:
            plan = plan.with_steps(for_prompts(plan, continues))
        made = {name for each in plan.made for name in each}
        beside = ("label", "multilabel", "number", "feature")
        features = {name for name, c in stored.items() if c.role not in beside}
        wanted = [name for name in self.manifest.inputs.names if self._of_model or name[:1] != "_"]
        if not made & features and not set(wanted) <= set(given):
            raise ParameterError(f"transform: a column is missing. This pipeline takes: {', '.join(wanted)}.")
        offered = [name for name in plan.columns if name in made] if self._of_model else stored
        names = [name for name in self._columns or offered if name in plan.columns]
        if generate and not self._columns:
            names = [name for name in names if plan.columns[name].role != "targets"]
        plan = plan.select(names).pruned()
        columns = {
            name: replace(column, vectors=stored.get(name, column).vectors)
            for name, column in plan.columns.items()
        }
        return Runner(plan), columns


# A request, from any kind of table, as Arrow arrays of the types that kernels take


_PLAIN = {"large_string": pa.string(), "string_view": pa.string(), "binary_view": pa.binary()}


class ServingRequest:
    """A dict of columns, or a pandas, Arrow or Polars table. Only the columns that are asked for are converted."""

    def __init__(self, data: Any, example: str) -> None:
        if hasattr(data, "sparkSession"):
            raise ParameterError(
                "transform runs without Spark. Pass df.toPandas(), or call the Spark model's transform."
            )
        if isinstance(data, pa.RecordBatchReader):
            data = data.read_all()
        elif hasattr(type(data), "collect"):  # A LazyFrame of Polars.
            data = data.collect()
        if isinstance(data, pa.Table | pa.RecordBatch):
            names = data.schema.names
        elif isinstance(data, Mapping) or hasattr(data, "columns"):
            names = data if isinstance(data, Mapping) else data.columns
        else:
            raise ParameterError(f"transform takes a dict of columns, such as {{{example!r}: [...]}}.")
        self._data, self._names = data, [name for name in names if isinstance(name, str)]

    def get(self, name: str, type_: pa.DataType, case_sensitive: bool) -> pa.Array | None:
        """A column, or a struct's field by its dotted name. Values that show no type get `type_`."""
        if name in self._names:
            return _typed(self._array(name), type_)
        spelled = name.replace("`", "").lower() + "."
        roots = {each: self._array(each) for each in self._names if spelled.startswith(f"{each.lower()}.")}
        if not (found := find(name, {root: array.type for root, array in roots.items()}, case_sensitive)):
            untyped = (
                a for root, a in roots.items() if a.null_count == len(a) and name.startswith(f"{root}.")
            )
            return next((pa.nulls(len(array), type_) for array in untyped), None)
        (root, *fields), _ = found
        array = roots[root]
        for field in fields:
            array = pc.struct_field(array, [array.type.get_field_index(field)])
        return _typed(array, type_)

    def _array(self, name: str) -> pa.Array:
        if self._names.count(name) > 1:
            raise ParameterError(f"transform: two columns are named {name!r}. Drop one.")
        values = self._data[name]
        if isinstance(values, str | bytes):
            raise ParameterError(f"transform: {name!r} must be a list with an item for each row.")
        try:
            if hasattr(values, "to_arrow"):
                values = values.to_arrow()
            elif not isinstance(values, pa.Array | pa.ChunkedArray):
                values = pa.array(values, from_pandas=True)
            return _plain(whole(values))
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise ParameterError(f"transform: {name!r} must hold values of one type ({error}).") from None


def _plain(array: pa.Array) -> pa.Array:
    """Without categories, views or 64-bit offsets, at any depth. Arrow cannot cast all of those in one step."""
    type_ = array.type
    if pa.types.is_dictionary(type_):
        return _plain(array.dictionary).take(array.indices)
    if pa.types.is_struct(type_) and type_.num_fields:
        fields = [_plain(field) for field in array.flatten()]
        return pa.StructArray.from_arrays(fields, [field.name for field in type_], mask=array.is_null())
    if hasattr(type_, "value_field") and not pa.types.is_fixed_size_list(type_):
        values = _plain(array.flatten())
        if pa.types.is_list(type_) and values.type == type_.value_type:
            return array
        ends = pc.cumulative_sum(pc.list_value_length(array).fill_null(0)).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
        return pa.ListArray.from_arrays(offsets, values, mask=array.is_null())
    if pa.types.is_fixed_size_list(type_) and not pa.types.is_primitive(type_.value_type):
        return _plain(array.cast(pa.list_(type_.value_type)))
    return array.cast(_PLAIN[str(type_)]) if str(type_) in _PLAIN else array


def _typed(array: pa.Array, type_: pa.DataType) -> pa.Array:
    """pandas takes a column with no rows, or with only missing values, for floats."""
    if pa.types.is_null(type_):
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), type_)
    if is_list(array.type) and is_list(type_) and not len(array.flatten()):
        return pa.array([[]], type_).take(pc.if_else(array.is_null(), None, 0))
    if pa.types.is_fixed_size_list(array.type) and pa.types.is_list(type_):  # A dataset stores plain lists.
        return array.cast(pa.list_(array.type.value_type))
    if pa.types.is_integer(array.type) and pa.types.is_integer(type_):
        with suppress(pa.ArrowInvalid):  # A number that the stored type cannot hold stays as it is.
            return array.cast(type_)
    untyped = is_list(array.type) and is_list(type_) and pa.types.is_null(array.type.value_type)
    return array.cast(type_) if untyped else array


# Prompts for generation


def holds_prompts(steps: Sequence[Kernel], task: str | None, request: pa.RecordBatch) -> bool:
    """Whether the request is for generation, if the caller does not say."""
    given = {field.name: Column(field.type) for field in request.schema}
    for step in steps:
        if isinstance(step, Chat) and isinstance(chat := step.bind(given, unlabelled=True), Chat):
            return chat.asks(Batch({name: whole(request[name]) for name in given}, len(request)))
    return task == "lm" or any(isinstance(step, NextWord) for step in steps)


def for_prompts(plan: Plan, continues: bool) -> Iterator[Kernel]:
    """The steps for prompts, which a language model is to continue.

    Training frames a whole text, and cuts its end. A prompt keeps its latest tokens, and nothing comes after them:

        training   BOS  once  upon  a     time  EOS   PAD
        a prompt   PAD  PAD   BOS   once  upon  a     time
    """
    for step, made in zip(plan.steps, plan.made, strict=True):
        if isinstance(step, Chat):
            yield replace(step.for_generation(), generates=continues or step.generates)
        elif isinstance(step, NextWord):  # With no end token, a row's last token would be a target alone.
            yield replace(step, eos_id=step.eos_id or 0)
        elif isinstance(step, PackOptions):
            shape = {name: getattr(step, name) for name in ("input_col", "output_col", "length", "bos_id")}
            pad = made[step.output_col].pad_id or 0
            yield _Prompt(**shape, too_long="keep-tail", pad_side="none", pad_id=pad)
        elif isinstance(step, Cutting) and step.length:
            side: PadSide = "none" if step.pad_side == "none" else "left"
            prompt = replace(step, too_long="keep-tail", stride=0, pad_side=side)
            if isinstance(prompt, Shape):
                prompt = _Prompt(**vars(replace(prompt, eos_id=None, after_eos=None)))
            yield prompt
        else:
            yield step


class _Prompt(Shape):
    """Rows that are stored without padding get theirs on the left too."""

    def describe(self, columns: Schema) -> dict[str, Column]:
        return {
            name: replace(c, pad_side=c.pad_side and "left") for name, c in super().describe(columns).items()
        }

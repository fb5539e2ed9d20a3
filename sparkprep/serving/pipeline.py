"""Open a fitted pipeline, and answer requests with it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import fs

from sparkprep.accounting.profile import uneven_columns
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.collate.arrays import to_arrays
from sparkprep.collate.model_inputs import to_tensors
from sparkprep.columnar.ragged import Bools, Ints
from sparkprep.dataset.manifest import Manifest, read_pipeline
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.errors import ParameterError, shorten
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.column import Column
from sparkprep.kernels.functions import to_serve
from sparkprep.options import Rule
from sparkprep.serving.models import is_saved_model, manifest_of, saved_steps, steps_of
from sparkprep.serving.prompts import for_prompts, holds_prompts
from sparkprep.serving.requests import ServingRequest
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

    def to(self, device: Any) -> dict[str, Any]:
        """Return the arrays as PyTorch tensors on `device`, as in `model.generate(**samples.to(model.device))`."""
        return {name: v.to(device) if hasattr(v, "to") else v for name, v in to_tensors(self).items()}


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
        generate = self.generates(batch, generate)
        answer = self.answer(batch, generate)
        uneven = uneven_columns(split.profile for split in self.manifest.splits.values())
        arrays = to_arrays(answer.table, answer.columns, uneven=uneven, **{"trim": generate} | options)
        lengths = [name for name, column in answer.columns.items() if generate and column.role == "length"]
        samples = Samples({name: values for name, values in arrays.items() if name not in lengths})
        samples.rows, samples.kept = answer.rows, answer.kept
        samples.dropped, samples.truncated = answer.dropped, answer.truncated
        return samples

    def decode(self, ids: Any, column: str | None = None) -> Any:
        """Convert ids to text, with one string for each row. Padding, BOS and EOS are left out.

        `column` says whose vocabulary to use. The default is the first column of ids.
        """
        vocabulary = self._vocabulary(column, ("ids",))
        if np.ndim(ids[0]) if len(ids) else np.ndim(ids) > 1:
            return [self.decode(row, column) for row in ids]
        return vocabulary.text(ids, self._separator)

    def decode_labels(self, ids: Any, column: str | None = None) -> Any:
        """Convert the ids of classes or tags to their names, in lists of the same shape. -100 gives None.

        `column` says whose vocabulary to use. The default is the first column of labels.
        """
        return self._vocabulary(column, ("targets", "label", "multilabel")).decode(ids)

    @property
    def _separator(self) -> str:
        return "" if any(getattr(step, "mode", None) == "char" for step in self.steps) else " "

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

    def answer(self, batch: pa.RecordBatch, generate: bool) -> Answer:
        fields = tuple(zip(batch.schema.names, batch.schema.types, strict=True))
        runner, columns = self._bound(fields, generate)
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
        self, fields: tuple[tuple[str, pa.DataType], ...], generate: bool
    ) -> tuple[Runner, dict[str, Column]]:
        given, stored = {name: Column(type_) for name, type_ in fields}, self.manifest.columns
        plan = Plan.of(self.steps, given, unlabelled=True)
        if generate:
            plan = plan.with_steps(for_prompts(plan))
        made = {name for each in plan.made for name in each}
        features = {name for name, c in stored.items() if c.role not in ("label", "multilabel", "number")}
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

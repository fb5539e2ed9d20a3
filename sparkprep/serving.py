"""A dataset's pipeline, run in process on raw rows. It needs neither Spark nor Java."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import fs

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.collate.arrays import to_arrays
from sparkprep.columnar.ragged import Bools, Ints, is_list, whole
from sparkprep.dataset.manifest import Manifest
from sparkprep.dataset.plan_files import read_pipeline
from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.errors import ParameterError, shorten
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.column import Column
from sparkprep.storage import Location, PathLike


def load_pipeline(path: PathLike | Location, *, filesystem: fs.FileSystem | None = None) -> LocalPipeline:
    """Open the pipeline that wrote a dataset. It reads `manifest.json` and `pipeline/`, and no shard."""
    return LocalPipeline(*read_pipeline(Location.of(path, filesystem)))


class Samples(dict[str, NDArray[Any]]):
    """Arrays by name. Sample `i` comes from the request's row `rows[i]`.

    A row that training would drop still has a sample in its place: all padding, with `kept` false.
    `dropped` gives the reason for each such row.
    """

    rows: Ints
    kept: Bools
    dropped: dict[int, str]


class LocalPipeline:
    """Threads may share one, and it pickles, for other processes."""

    def __init__(self, manifest: Manifest, steps: Sequence[Kernel]) -> None:
        self.manifest, self.steps = manifest, tuple(steps)
        self._bound = lru_cache(64)(self._bind)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.manifest, self.steps)

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        return {name: c.vocabulary for name, c in self.manifest.columns.items() if c.vocabulary is not None}

    def transform(self, data: Any, **options: Any) -> Samples:
        """The arrays that the loader would give for these rows, in their order. Labels may be left out.

        `data` is a dict of columns, such as {"text": ["a request"]}, a pandas DataFrame or an Arrow table.
        "text" stands for the text column of a task that has only one, whatever its name was.
        `options` are the loader's: one_hot, embed, trim and label_masks.
        """
        batch = self._batch(data)
        runner, columns = self._bound(tuple(zip(batch.schema.names, batch.schema.types, strict=True)))
        run = runner.run(batch)
        pieces = list(run)
        table = pa.Table.from_batches(map(runner.to_arrow, pieces), runner.schema)
        rows = np.concatenate([np.zeros(0, np.int64), *(piece.origins for piece in pieces)])
        dropped = {row: reason for reason, lost in run.dropped.items() for row in lost.tolist()}
        kept = np.ones(len(rows), bool)
        if dropped:
            rows = np.concatenate([rows, list(dropped)])
            order = np.argsort(rows, kind="stable")
            rows, kept = rows[order], order < table.num_rows
            table = table.take(pa.array(order, mask=~kept))
            for place, name in enumerate(table.column_names):
                if not any(name in made for made in runner.plan.made):  # A kept column, such as an id.
                    table = table.set_column(place, name, batch[name].take(rows))
        samples = Samples(to_arrays(table, columns, **options))
        samples.rows, samples.kept, samples.dropped = rows, kept, dict(sorted(dropped.items()))
        return samples

    def decode(self, ids: Any, column: str | None = None) -> Any:
        """Ids as text: a string for each row, without padding, BOS and EOS. By default, of the first column."""
        vocabulary = self._vocabulary(column, ("ids",))
        if len(ids) and np.ndim(ids[0]):
            return [self.decode(row, column) for row in ids]
        return vocabulary.text(ids, self._separator)

    def decode_labels(self, ids: Any, column: str | None = None) -> Any:
        """Ids of classes or tags as their names, in lists of the same shape. -100 gives None."""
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

    def _batch(self, data: Any) -> pa.RecordBatch:
        if not isinstance(data, Mapping | pa.Table | pa.RecordBatch) and not hasattr(data, "columns"):
            example = self.manifest.inputs.names[0]
            raise ParameterError(f"transform takes a dict of columns, such as {{{example!r}: [...]}}.")
        given = data.schema.names if isinstance(data, pa.Table | pa.RecordBatch) else list(data)
        names = {name: name for name in given}
        texts = self.manifest.findings.get("inputs", {}).get("text", ())
        if len(texts) == 1 and "text" in given and "text" not in self.manifest.inputs.names:
            names.setdefault(texts[0], "text")
        arrays = {f.name: _array(f, data[names[f.name]]) for f in self.manifest.inputs if f.name in names}
        if len({len(array) for array in arrays.values()}) > 1:
            sizes = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
            raise ParameterError(f"transform: the columns differ in length: {sizes}.")
        return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))

    def _bind(self, fields: tuple[tuple[str, pa.DataType], ...]) -> tuple[Runner, dict[str, Column]]:
        given, stored = {name: Column(type_) for name, type_ in fields}, self.manifest.columns
        plan = Plan.of(self.steps, given, unlabelled=True)
        made = {name for each in plan.made for name in each}
        features = {name for name, c in stored.items() if c.role not in ("label", "multilabel", "number")}
        wanted = [name for name in self.manifest.inputs.names if not name.startswith("_")]
        if not made & features and not set(wanted) <= set(given):
            raise ParameterError(f"transform: a column is missing. This pipeline takes: {', '.join(wanted)}.")
        plan = plan.select([name for name in stored if name in plan.columns]).pruned()
        columns = {
            name: replace(column, vectors=stored[name].vectors) for name, column in plan.columns.items()
        }
        return Runner(plan), columns


def _array(field: pa.Field, values: Any) -> pa.Array:
    if isinstance(values, str | bytes):
        raise ParameterError(f"transform: {field.name!r} must be a list with an item for each row.")
    try:
        array = whole(
            values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
        )
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise ParameterError(f"transform: {field.name!r} must hold values of one type ({error}).") from None
    untyped = pa.types.is_null(array.type.value_type if is_list(array.type) else array.type)
    return array.cast(field.type) if untyped else array

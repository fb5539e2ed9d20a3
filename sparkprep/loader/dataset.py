"""One split of a dataset folder, or of several that share a pipeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from math import inf
from typing import Any

import pyarrow as pa
from pyarrow import fs

from sparkprep.accounting.ledger import Ledger
from sparkprep.assets.vectors import Vectors
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.collate.arrays import Attention, to_arrays
from sparkprep.collate.masks import masks_for
from sparkprep.columnar.sparse import is_vector
from sparkprep.dataset.manifest import Manifest, read_manifest
from sparkprep.dataset.plan_files import plan_meaning
from sparkprep.dataset.shards import nullable
from sparkprep.display import html_block, html_table, visible
from sparkprep.errors import DatasetError, ParameterError, shorten
from sparkprep.kernels.column import Column
from sparkprep.loader.batches import Batches
from sparkprep.loader.mapped import to_huggingface
from sparkprep.loader.order import BUFFER_BYTES, Order
from sparkprep.loader.windows import Source, sequence_columns
from sparkprep.options import Rule
from sparkprep.storage import Location, PathLike

POOL_BATCHES = 100  # Sorted by length together: more wastes less padding, fewer varies the lengths sooner.


def load(
    path: PathLike | Location | Sequence[PathLike | Location],
    split: str = "train",
    *,
    filesystem: fs.FileSystem | None = None,
) -> Dataset:
    """Open one split of a dataset, or of several that share a pipeline. No shard is read yet.

    `path` is a folder or a URI that pyarrow opens; with `filesystem`, a path within that file system.
    """
    paths = path if isinstance(path, Sequence) and not isinstance(path, str) else [path]
    if not paths:
        raise ParameterError("load: the list of datasets is empty. Give at least one folder.")
    roots = [Location.of(each, filesystem) for each in paths]
    return Dataset([(root, read_manifest(root)) for root in roots], split)


class Dataset:
    """Prepared samples. `sparkprep.load` makes one. Of several datasets, `manifest` is the first one's."""

    def __init__(self, parts: Sequence[tuple[Location, Manifest]], split: str) -> None:
        first, self.manifest = parts[0]
        for root, manifest in parts:
            if split not in manifest.splits:
                raise DatasetError(f"{root} has no split {shorten(split)}. It has {list(manifest.splits)}.")
            if difference := _difference(first, self.manifest, root, manifest):
                raise DatasetError(
                    f"{first} and {root} cannot be read as one: {difference}."
                    f" Prepare {root} with --pipeline {first} and the same kept columns."
                )
        self.split = split
        self.paths = [str(root) for root, _ in parts]
        self.columns: dict[str, Column] = self.manifest.columns
        self._splits = [manifest.splits[split] for _, manifest in parts]
        shards = [(root, shard) for root, manifest in parts for shard in manifest.splits[split].shards]
        self._source = Source(shards, self.columns)

    def __len__(self) -> int:
        return sum(split.rows for split in self._splits)

    @property
    def fingerprint(self) -> str:
        """A hash of the samples that does not depend on their order or sharding."""
        return f"{sum(int(split.fingerprint, 16) for split in self._splits) % 2**64:016x}"

    @property
    def ledger(self) -> Ledger:
        """Of several datasets, the sum. It has `steps` only if they all ran the same ones."""
        ledgers = [split.ledger for split in self._splits]
        if len({tuple(step.stage for step in ledger.steps) for ledger in ledgers}) > 1:
            ledgers = [replace(ledger, steps=[]) for ledger in ledgers]
        return sum(ledgers[1:], ledgers[0])

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        return {name: c.vocabulary for name, c in self.columns.items() if c.vocabulary is not None}

    @property
    def vectors(self) -> dict[str, Vectors]:
        return {name: c.vectors for name, c in self.columns.items() if c.vectors is not None}

    def batches(
        self,
        batch_size: int,
        shuffle: bool = True,
        seed: int = 0,
        epoch: int = 0,
        drop_last: bool = False,
        rank: int = 0,
        world_size: int = 1,
        one_hot: Sequence[str] = (),
        embed: Sequence[str] = (),
        state: Mapping[str, Any] | None = None,
        *,
        dense: Sequence[str] = (),
        trim: bool = False,
        group_by_length: bool = False,
        attention: Attention = "padding",
        label_masks: bool = False,
        buffer_bytes: int = BUFFER_BYTES,
        mask_share: float | None = None,
        whole_words: bool = False,
    ) -> Batches:
        """One epoch, as dicts of numpy arrays. Over all ranks each sample comes once, in as many steps.

        state            From the iterator's `state_dict()`. It brings its own order: shuffle, seed and epoch.
        group_by_length  Put rows of like length together, so that `trim` cuts more.
        buffer_bytes     How much is shuffled together. Memory peaks at a few times this.
        mask_share       For `mlm`: the share of tokens to predict, 0.15 by default. With 0 nothing is hidden.
        whole_words      For `mlm`: choose all the pieces of a word together.

        `sparkprep.collate.arrays.expand` describes one_hot, embed, dense, trim, attention and label_masks.
        """
        batch_size, world_size = _integer("batch_size", batch_size, 1), _integer("world_size", world_size, 1)
        if _integer("rank", rank, 0) >= world_size:
            raise ParameterError(f"batches: rank must be below world_size={world_size}, not {rank}.")
        if group_by_length and not sequence_columns(self.columns):
            raise ParameterError("batches: these rows have no length to group by. Leave group_by_length out.")
        order = Order(
            bool(shuffle),
            _integer("seed", seed),
            _integer("epoch", epoch, 0),
            _integer("buffer_bytes", buffer_bytes, 1),
            POOL_BATCHES * batch_size if group_by_length else 0,
        )
        options: dict[str, Any] = {"one_hot": one_hot or (), "embed": embed or (), "trim": trim}
        options |= {"attention": attention, "label_masks": label_masks, "dense": dense or ()}
        options["masks"] = masks_for(self.columns, mask_share, whole_words)
        to_arrays(self.head(0), self.columns, **options)  # A wrong option fails here, not in the loop.
        batches = Batches(
            self._source,
            order,
            options,
            batch_size=batch_size,
            drop_last=bool(drop_last),
            rank=int(rank),
            world_size=world_size,
            state=state,
        )
        for name, default in (("shuffle", True), ("seed", 0), ("epoch", 0)):
            if (given := getattr(order, name)) not in (default, saved := getattr(batches.order, name)):
                raise ParameterError(
                    f"batches: {name}={given}, but state was saved with {name}={saved}."
                    " Pass a state only to the epoch that it interrupted."
                )
        return batches

    def head(self, n: int = 5) -> pa.Table:
        """The first `n` rows, as stored."""
        tables, missing = [nullable(self._source.schema).empty_table()], _integer("n", n, 0, "head")
        stream = self._source.stream(min(n, 1 << 16))
        while missing and (table := next(stream, None)) is not None:
            tables.append(table.slice(0, missing))
            missing -= tables[-1].num_rows
        return pa.concat_tables(tables[1:] or tables)

    def to_arrow(self) -> pa.Table:
        """Every row, as stored, in memory."""
        return self.head(len(self))

    def to_pandas(self) -> Any:
        """Every row, as stored, in memory. Integers with nulls stay exact, as objects."""
        return self.to_arrow().to_pandas(integer_object_nulls=True)

    def to_spark(self, spark: Any) -> Any:
        """Every row, as stored, as a Spark DataFrame whose columns keep their roles and vocabularies."""
        # By name, since all else in the loader works without pyspark.
        return import_module("sparkprep.spark.datasets").frame_of(spark, self._source)

    def to_huggingface(self, cache_dir: PathLike | None = None, *, prompt_apart: bool = False) -> Any:
        """A memory-mapped `datasets.Dataset` without padding, for TRL and the Trainer's collators.

        It has `input_ids`, `labels`, `length`, the `seq_lengths` of packed blocks, and the kept columns.
        Preference pairs have whole `chosen_ids` and `rejected_ids`, for a reward model. With `prompt_apart`,
        for DPO, those are the replies alone, and `prompt_ids` is what comes before both.
        Its file is written once, to `cache_dir` or else `~/.cache/sparkprep`.
        """
        return to_huggingface(self._source, cache_dir, prompt_apart)

    def __repr__(self) -> str:
        columns = "".join(f"\n  {name}: {_describe(column)}" for name, column in self.columns.items())
        return f"Dataset({self._title()}){columns}"

    def _repr_html_(self) -> str:
        header = [f"{name}: {_describe(column)}" for name, column in self.columns.items()]
        rows = ([_show(row, *item) for item in self.columns.items()] for row in self.head().to_pylist())
        return html_block("Dataset", self._title(), html_table(header, rows))

    def _title(self) -> str:
        return f"{' + '.join(self.paths)}, split {self.split!r}, {len(self):,} rows"


def _integer(name: str, value: Any, at_least: float = -inf, caller: str = "batches") -> int:
    return Rule(int, at_least, inf).check(f"{caller}: {name}", value)


def column_difference(first: Mapping[str, Column], other: Mapping[str, Column]) -> str | None:
    if list(first) != list(other):
        return f"their columns are {list(first)} and {list(other)}"
    for name, column in first.items():
        for fact, value in vars(column).items():
            if value is not (theirs := getattr(other[name], fact)) and value != theirs:
                return f"the {fact} of column {name!r} differs"
    return None


def _difference(first_root: Location, first: Manifest, other_root: Location, other: Manifest) -> str | None:
    if difference := column_difference(first.columns, other.columns):
        return difference
    if first.plan == other.plan or (
        first.plan
        and other.plan
        and plan_meaning(first_root, first.plan) == plan_meaning(other_root, other.plan)
    ):
        return None
    return "their pipelines differ"


def _describe(column: Column) -> str:
    facts = ["vector" if is_vector(column.type) else str(column.type), column.role]
    if column.width is not None:
        facts.append(f"width {column.width:,}")
    if column.vocabulary is not None:
        facts.append(f"vocabulary of {len(column.vocabulary):,}")
    return ", ".join(facts)


def _show(row: dict[str, Any], name: str, column: Column) -> str:
    """A value for people to read: ids as their tokens, without padding."""
    value = row[name]
    if isinstance(value, list) and isinstance(length := row.get(column.length_column or ""), int):
        value = value[len(value) - length :] if column.pad_side == "left" else value[:length]
    if column.vocabulary is not None and column.role != "other" and value is not None:
        ids, count = value[:100] if isinstance(value, list) else [value], len(column.vocabulary)
        value = " ".join(str(column.vocabulary.decode(id_) if 0 <= id_ < count else id_) for id_ in ids)
    return visible(value, 120)

"""One split of a dataset folder, or of several that share a pipeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any

import pyarrow as pa
from pyarrow import fs

from sparkprep.accounting.ledger import Ledger
from sparkprep.accounting.profile import uneven_columns
from sparkprep.analysis.findings import findings
from sparkprep.assets.vectors import Vectors
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.collate.arrays import Attention, to_arrays
from sparkprep.collate.masks import masks_for
from sparkprep.columnar.sparse import is_vector
from sparkprep.dataset.manifest import Manifest, read_manifest
from sparkprep.dataset.pipeline_files import plan_meaning
from sparkprep.dataset.shards import nullable
from sparkprep.display import html_block, html_table, visible
from sparkprep.errors import DatasetError, ParameterError, shorten
from sparkprep.finding import Finding, serious_first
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
    """Open one split of a dataset. No samples are read until you ask for them.

    Args:
        path: The dataset's folder, or a URI that pyarrow can open. A list of datasets that were made with the
            same pipeline is read as one.
        split: The split to open, such as "train" or "validation".
        filesystem: A pyarrow file system. If it is given, `path` is a path within it.
    """
    paths = path if isinstance(path, Sequence) and not isinstance(path, str) else [path]
    if not paths:
        raise ParameterError("load: the list of datasets is empty. Give at least one folder.")
    roots = [Location.of(each, filesystem) for each in paths]
    return Dataset([(root, read_manifest(root)) for root in roots], split)


class Dataset:
    """The samples of one split, as `sparkprep.load` and the tasks return them.

    `len` gives the number of samples, and `columns` describes each stored column. `manifest` describes the
    whole dataset. If several datasets were loaded as one, it is that of the first.
    """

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
        self.columns: dict[str, Column] = self.manifest.columns
        self.paths, self._parts = [str(root) for root, _ in parts], list(parts)
        self._splits = [manifest.splits[split] for _, manifest in parts]
        shards = [(root, shard) for root, manifest in parts for shard in manifest.splits[split].shards]
        self._source = Source(shards, self.columns)

    def __len__(self) -> int:
        return self._source.rows

    @property
    def fingerprint(self) -> str:
        """A hash of the samples that does not depend on their order or sharding."""
        return f"{sum(int(split.fingerprint, 16) for split in self._splits) % 2**64:016x}"

    @property
    def ledger(self) -> Ledger:
        """The counts of the rows and tokens that this split read, kept and dropped.

        If several datasets were loaded as one, their ledgers are added up. The sum has `steps` only if they
        all ran the same steps.
        """
        ledgers = [split.ledger for split in self._splits]
        if len({tuple(step.stage for step in ledger.steps) for ledger in ledgers}) > 1:
            ledgers = [replace(ledger, steps=[]) for ledger in ledgers]
        return sum(ledgers[1:], ledgers[0])

    @property
    def findings(self) -> list[Finding]:
        """What you should know about the whole dataset before you train on it, with the serious findings first.

        These are the findings that the report shows. If several datasets were loaded as one, or mixed, those
        of each are listed.
        """
        return serious_first(each for _, manifest in self._parts for each in findings(manifest))

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        """The vocabulary of each column that has one, by column name, such as "input_ids" or "label"."""
        return {name: c.vocabulary for name, c in self.columns.items() if c.vocabulary is not None}

    @property
    def vectors(self) -> dict[str, Vectors]:
        """The pretrained vectors of each column that has them, by column name. `--vectors` stores them."""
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
        attention: Attention | None = None,
        label_masks: bool = False,
        buffer_bytes: int = BUFFER_BYTES,
        mask_share: float | None = None,
        whole_words: bool = False,
    ) -> Batches:
        """Iterate over one epoch. Each batch is a dict of numpy arrays.

        Each sample goes to exactly one rank, and all ranks take the same number of steps.

        Args:
            batch_size: The number of samples in a batch, on each rank.
            shuffle: Whether to shuffle the samples. If False, they come in stored order.
            seed: The seed of the shuffle. Give every rank the same one.
            epoch: The number of the epoch. Each epoch has a different order.
            drop_last: Leave out the samples that do not fill a last batch on every rank.
            rank: This process's number in distributed training, from 0.
            world_size: The number of processes that share the epoch.
            one_hot: Columns of ids to return as float32 one-hot vectors.
            embed: Columns of ids to return as their pretrained vectors.
            state: The result of `state_dict()` on an earlier iterator, to resume from. It also restores
                `shuffle`, `seed` and `epoch`.
            dense: Columns of MLlib vectors to return as float32 matrices. Other such columns come as the
                arrays of a CSR matrix: `<name>_data`, `<name>_indices`, `<name>_indptr` and `<name>_shape`.
            trim: Pad each batch only to the length of its longest row.
            group_by_length: Put rows of similar length in the same batch, so that `trim` removes more
                padding.
            attention: How the documents of a packed block are kept apart. The default, "positions", returns no
                mask, so that `model(**batch)` finds the documents from `position_ids` or FlashAttention's
                cumulative lengths. "flash" does the same, with the whole batch as one unpadded row. "block"
                returns an additive mask of shape [rows, 1, width, width]. With "padding" they are not kept
                apart, and `attention_mask` hides only the padding.
            label_masks: For each label column, add `<name>_mask`, which is true for the rows that have a
                label.
            buffer_bytes: The size of the shuffle buffer. Peak memory is a few times this.
            mask_share: For an `mlm` dataset, the fraction of tokens to predict. The default is 0.15, and 0
                turns masking off.
            whole_words: For an `mlm` dataset, mask all the subwords of a word together.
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
        options["uneven"] = uneven_columns(s.profile for _, m in self._parts for s in m.splits.values())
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
            given, saved = getattr(order, name), getattr(batches.order, name)
            if given not in (default, saved):
                raise ParameterError(
                    f"batches: {name}={given}, but state was saved with {name}={saved}."
                    " Pass a state only to the epoch that it interrupted."
                )
        return batches

    def head(self, n: int = 5) -> pa.Table:
        """Return the first `n` samples as an Arrow table."""
        tables, missing = [nullable(self._source.schema).empty_table()], _integer("n", n, 0, "head")
        stream = self._source.stream(min(n, 1 << 16))
        while missing and (table := next(stream, None)) is not None:
            tables.append(table.slice(0, missing))
            missing -= tables[-1].num_rows
        return pa.concat_tables(tables[1:] or tables)

    def to_arrow(self) -> pa.Table:
        """Read all the samples into memory as an Arrow table."""
        return self.head(len(self))

    def to_pandas(self) -> Any:
        """Read all the samples into a pandas DataFrame.

        An integer column with nulls gets the dtype `object`, so that no value is rounded.
        """
        return self.to_arrow().to_pandas(integer_object_nulls=True)

    def to_spark(self, spark: Any) -> Any:
        """Return the samples as a Spark DataFrame. Its columns keep their roles and vocabularies."""
        from sparkprep.loader.spark_frames import frame_of  # All else in the loader works without pyspark.

        return frame_of(spark, self._source)

    def to_huggingface(self, cache_dir: PathLike | None = None, *, prompt_apart: bool = False) -> Any:
        """Return a memory-mapped `datasets.Dataset` without padding, for TRL and the Trainer's collators.

        Its columns are `input_ids`, `labels`, `length`, the kept columns and, for packed blocks,
        `seq_lengths`. Preference pairs have `chosen_ids` and `rejected_ids`, each with the prompt, as a
        reward model needs them. A retrieval dataset has `query_ids`, `positive_ids` and `negative_ids`.

        Args:
            cache_dir: Where to keep the memory-mapped file, which is written once. The default is
                `~/.cache/sparkprep`.
            prompt_apart: For DPO, put the prompt in `prompt_ids`, and only the replies in `chosen_ids` and
                `rejected_ids`.
        """
        return to_huggingface(self._source, cache_dir, prompt_apart)

    def __repr__(self) -> str:
        columns = (f"  {name}: {_describe(column)}" for name, column in self.columns.items())
        return "\n".join(map(visible, [f"Dataset({self._title()})", *columns]))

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

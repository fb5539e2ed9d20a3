"""Rows by index, for the `transformers` Trainer. Import these from `sparkprep.loader.torch`."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import pyarrow as pa
import torch

from sparkprep.collate.arrays import Attention
from sparkprep.collate.masks import masks_for
from sparkprep.collate.model_inputs import Tensors, input_column, is_packed, model_inputs, to_tensors
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import Column
from sparkprep.loader.dataset import Dataset
from sparkprep.loader.mapped import cached, read_mapped
from sparkprep.storage import PathLike

MEMORY_BYTES = 256 << 20  # A larger split is memory-mapped.


class Row(Mapping[str, Any]):
    """A row's values without padding, read when asked for.

    The Trainer measures a `Mapping` to group by length, and would strip a `dict` of the stored lengths.
    """

    def __init__(self, stored: pa.RecordBatch, columns: Mapping[str, Column], source: str) -> None:
        self.stored, self.columns, self._source = stored, columns, source

    def __getitem__(self, name: str) -> Any:
        name = self._source if name == "input_ids" else name
        column, value = self.columns[name], self.stored.column(name)[0]
        if not isinstance(value, pa.ListScalar) or column.role not in ("ids", "targets"):
            return value.as_py()
        values = (value.values if value.is_valid else pa.array([], pa.int32())).to_numpy(zero_copy_only=False)
        if column.length_column is None:
            return values
        length = self.stored.column(column.length_column)[0].as_py() or 0
        length = sum(length) if isinstance(length, list) else length
        return values[len(values) - length :] if column.pad_side == "left" else values[:length]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(["input_ids", *self.columns]))

    def __len__(self) -> int:
        return len({"input_ids", *self.columns})


class TrainerRows(torch.utils.data.Dataset[Row]):
    """A split as a map-style dataset, for `Trainer(model, train_dataset=rows, data_collator=rows.collate)`.

    The Trainer reads rows by index, and does its own shuffling, sharding and resuming.

    Args:
        data: The split to read.
        trim: Pad each batch only to the length of its longest row.
        attention: As in `Dataset.batches`, but the default for packed blocks is "positions". Use
            `keeps_documents_apart` to check that your model supports it.
        cache_dir: Where to keep a memory-mapped copy of the split. By default, a split of up to 256 MiB is
            held in memory, and a larger one is copied to `~/.cache/sparkprep`.
        mask_share: As in `Dataset.batches`. The masks use PyTorch's random numbers, which the Trainer seeds.
        whole_words: As in `Dataset.batches`.
    """

    def __init__(
        self,
        data: Dataset,
        *,
        trim: bool = True,
        attention: Attention | None = None,
        cache_dir: PathLike | None = None,
        mask_share: float | None = None,
        whole_words: bool = False,
    ) -> None:
        self._masks = masks_for(data.columns, mask_share, whole_words)
        self._columns, self._source = data.columns, input_column(data.columns, "TrainerRows")
        self._options: dict[str, Any] = {
            "trim": trim,
            "attention": attention or ("positions" if is_packed(data.columns) else "padding"),
        }
        _inputs(data.head(0), self._columns, **self._options)  # A wrong option fails here.
        small = cache_dir is None and data._source.stored_bytes <= MEMORY_BYTES
        self._path = None if small else cached(data._source, cache_dir)
        self._hold(read_mapped(self._path) if self._path else data.to_arrow())

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Row:
        index = range(len(self))[index]
        chunk = bisect_right(self._starts, index) - 1
        return Row(self._chunks[chunk].slice(index - self._starts[chunk], 1), self._columns, self._source)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_chunks": []} if self._path else vars(self)  # A worker maps the file itself.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._path:
            self._hold(read_mapped(self._path))

    def collate(self, rows: Sequence[Row | pa.Table]) -> Tensors:
        """Make a batch that holds only the arguments of a Hugging Face model.

        It also accepts rows from the dataset's other splits, so one collator serves for training and
        evaluation.
        """
        masks = self._masks and replace(self._masks, seed=int(torch.randint(2**62, ())))
        return _inputs(pa.concat_tables(map(self._table, rows)), self._columns, masks=masks, **self._options)

    def _hold(self, table: pa.Table) -> None:
        self._chunks = table.to_batches()
        self._starts: list[int] = [0, *accumulate(map(len, self._chunks))]

    def _table(self, row: Any) -> pa.Table:
        if isinstance(row, Row):
            if row.columns is self._columns or _samples(row.columns) == _samples(self._columns):
                return pa.Table.from_batches([row.stored])
        elif isinstance(row, pa.Table) and _samples(self._columns) <= set(row.column_names):
            return row
        names = list(row) if isinstance(row, Mapping) else getattr(row, "column_names", [])
        raise ParameterError(
            f"TrainerRows.collate takes the rows of a TrainerRows with the columns {list(self._columns)},"
            f" not a {type(row).__name__} with {names}. Use the collate of the dataset that the rows come from,"
            " or one of transformers' collators for a Hugging Face dataset."
        )


def keeps_documents_apart(model: Any, attention: Attention = "positions") -> bool:
    """Check that a causal language model does not attend across the documents of a packed block.

    `attention` is the setting that you will train with. The check runs eight tokens forward and backward, and
    changes neither the model's weights nor their gradients.
    """
    ids = pa.list_(pa.int32())
    columns = {
        "input_ids": Column(ids, "ids", length_column="seq_lengths"),
        "seq_lengths": Column(ids, "length"),
    }
    blocks = pa.table({"input_ids": [[3, 4, 5, 6], [6, 5, 4, 3]], "seq_lengths": [[2, 2], [2, 2]]})
    batch = _inputs(blocks, columns, attention=attention)
    batch = {name: v.to(model.device) if torch.is_tensor(v) else v for name, v in batch.items()}
    del batch["labels"]
    embedded = []

    def watch(module: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
        embedded.append(output.detach().requires_grad_())
        return embedded[-1].clone()

    modes = {module: module.training for module in model.modules()}
    try:
        with model.get_input_embeddings().register_forward_hook(watch), torch.enable_grad():
            last = model.eval()(**batch).logits[-1, -1]
            # A mask gives a gradient of exactly zero, so no tolerance has to suit every precision.
            [gradient] = torch.autograd.grad(last.float().square().sum(), embedded[0])
    finally:
        for module, mode in modes.items():
            module.training = mode
    return not gradient.flatten(0, 1)[:-2].any()


class _Plain(int):
    """A number that a loop can move to a device along with the batch's tensors."""

    def to(self, *_: Any, **__: Any) -> _Plain:
        return self


def _inputs(rows: pa.Table, columns: Mapping[str, Column], **options: Any) -> Tensors:
    batch = to_tensors(model_inputs(rows, columns, **options))
    if options["attention"] == "positions":
        batch["use_cache"] = False  # With a cache, transformers does not look for documents in the positions.
        return {name: _Plain(value) if isinstance(value, int) else value for name, value in batch.items()}
    return batch


def _samples(columns: Mapping[str, Column]) -> set[str]:
    return {name for name, column in columns.items() if column.role not in ("other", "split")}

"""Batches for PyTorch, Accelerate and Lightning, and rows for the `transformers` Trainer."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from sparkprep.collate.arrays import Attention
from sparkprep.collate.masks import masks_for
from sparkprep.collate.model_inputs import Tensors, input_column, model_inputs
from sparkprep.collate.model_inputs import to_tensors as to_tensors
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import Column
from sparkprep.loader.batches import Batches
from sparkprep.loader.dataset import Dataset
from sparkprep.loader.mapped import cached, read_mapped
from sparkprep.storage import PathLike

try:
    import torch
    from torch import distributed
    from torch.nn.utils.rnn import pad_sequence
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "sparkprep.loader.torch needs PyTorch: pip install 'sparkprep[torch]'."
    ) from error


class TorchBatches(IterableDataset[Tensors]):
    """A PyTorch dataset of whole batches, for `DataLoader(..., batch_size=None)`.

    `options` are the arguments of `Dataset.batches`. The rank and world size come from `torch.distributed`,
    or else from torchrun's environment variables. With Accelerate on several ranks, use `TorchLoader`.
    """

    def __init__(self, data: Dataset, batch_size: int, *, epoch: int = 0, **options: Any) -> None:
        if "state" in options:
            raise ParameterError(
                "TorchBatches takes no state. Resume it with torchdata's StatefulDataLoader."
            )
        self.data, self._options = data, {"batch_size": batch_size, **options}
        self._inherited: dict[str, Any] = {}
        # In shared memory, so that `set_epoch` reaches persistent workers.
        self._epoch = torch.tensor(epoch).share_memory_()
        self._batches()  # A wrong option fails here, not in a worker.

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch. Call this before each one, or they all have the same order."""
        self._own_place()  # Accelerate calls this on every rank, so all of them see a refusal.
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        """This rank's steps in an epoch, over all its workers."""
        return len(self._batches())

    def __iter__(self) -> Iterator[Tensors]:
        worker, batches = get_worker_info(), self._batches()
        return _TensorBatches(batches.for_worker(worker.id, worker.num_workers) if worker else batches)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group, so it takes the rank of the process that sends it.
        return {**vars(self), "_inherited": self._own_place()}

    def _batches(self) -> Batches:
        return self.data.batches(epoch=int(self._epoch), **self._own_place() | self._options)

    def _own_place(self) -> dict[str, Any]:
        place, accelerate = _place() or self._inherited, sys.modules.get("accelerate.state")
        is_divided = place.get("world_size", 1) > 1 and "world_size" not in self._options
        if is_divided and accelerate and accelerate.is_initialized():
            raise ParameterError(
                "TorchBatches reads one rank's share, which Accelerate's prepare would divide again."
                " Use sparkprep.loader.torch.TorchLoader in place of DataLoader(TorchBatches(...))."
            )
        return place


class _TensorBatches(Iterator[Tensors]):
    """`StatefulDataLoader` saves and restores each worker's iterator."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self.state_dict, self.load_state_dict = batches.state_dict, batches.load_state_dict

    def __next__(self) -> Tensors:
        return to_tensors(next(self._batches))


class TorchLoader:
    """An iterable of this rank's batches, to use in place of a `DataLoader`.

    It reads ahead on threads, and can be resumed with `state_dict`. Because it is not a `DataLoader`,
    Accelerate and Lightning do not divide its batches among ranks a second time.

    `options` are the arguments of `Dataset.batches`. If `device` is given, the tensors are moved to it.
    """

    def __init__(
        self, data: Dataset, batch_size: int, *, epoch: int = 0, device: Any = None, **options: Any
    ) -> None:
        if "state" in options:
            raise ParameterError("TorchLoader takes no state. Pass it to load_state_dict.")
        self.data, self.batch_size, self.epoch, self.device = data, batch_size, epoch, device
        self._options = options
        self._state: dict[str, Any] | None = None  # Where the last pass has got to.
        self._resuming = False
        self._batches()  # A wrong option fails here, not in the loop.

    @property
    def sampler(self) -> TorchLoader:
        """The loader itself, because Lightning calls `set_epoch` on a loader's `sampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch. Call this before each one, or they all have the same order."""
        if epoch != self.epoch:
            self.epoch, self._state, self._resuming = epoch, None, False

    def __len__(self) -> int:
        """This rank's steps in a whole epoch."""
        return len(self._batches())

    def __iter__(self) -> Iterator[Tensors]:
        # Nothing here runs before the first batch is asked for. Lightning sets the epoch after `iter`.
        batches = self._batches(self._state if self._resuming else None)
        self._resuming = False
        for batch in batches:
            self._state = batches.state_dict()
            yield self._moved(to_tensors(batch))

    def state_dict(self) -> dict[str, Any]:
        """Return the position in the epoch, as a small dict that can be saved as JSON.

        Ranks that have taken the same number of steps have equal states, so it is enough to save one.
        """
        return self._state or self._batches().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the epoch from `state`. The next loop over that epoch starts where the saved one stopped."""
        batches = self._batches()
        batches.load_state_dict(state)
        self.epoch, self._state, self._resuming = batches.order.epoch, dict(state), True

    def _batches(self, state: Mapping[str, Any] | None = None) -> Batches:
        batches = self.data.batches(self.batch_size, epoch=self.epoch, **_place() | self._options)
        if state:
            batches.load_state_dict(state)
        return batches

    def _moved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._moved(each) for name, each in value.items()}
        return value.to(self.device) if torch.is_tensor(value) and self.device is not None else value


def _place() -> dict[str, Any]:
    if distributed.is_available() and distributed.is_initialized():
        return {"rank": distributed.get_rank(), "world_size": distributed.get_world_size()}
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    return {}


# Rows by index, for the `transformers` Trainer

MEMORY_BYTES = 256 << 20  # A larger split is memory-mapped.


class Row(Mapping[str, Any]):
    """A row's values without padding, read when asked for.

    The Trainer measures a `Mapping` to group by length, and would strip a `dict` of the stored lengths.
    """

    def __init__(self, stored: pa.Table, columns: Mapping[str, Column], source: str) -> None:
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
        attention: As in `Dataset.batches`. Use `keeps_documents_apart` to check your model.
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
        self._needed = {name for name, c in data.columns.items() if c.role not in ("other", "split")}
        self._options: dict[str, Any] = {"trim": trim, "attention": attention}
        model_inputs(data.head(0), self._columns, **self._options)  # A wrong option fails here.
        small = cache_dir is None and data._source.stored_bytes <= MEMORY_BYTES
        self._path = None if small else cached(data._source, cache_dir)
        self._rows = read_mapped(self._path) if self._path else data.to_arrow()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Row:
        return Row(self._rows.slice(range(len(self))[index], 1), self._columns, self._source)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_rows": None} if self._path else vars(self)  # A worker maps the file itself.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._path:
            self._rows = read_mapped(self._path)

    def collate(self, rows: Sequence[Row | pa.Table]) -> Tensors:
        """Make a batch that holds only the arguments of a Hugging Face model.

        It also accepts rows from the dataset's other splits, so one collator serves for training and
        evaluation.
        """
        masks = self._masks and replace(self._masks, seed=int(torch.randint(2**62, ())))
        table = pa.concat_tables(map(self._table, rows))
        return to_tensors(model_inputs(table, self._columns, masks=masks, **self._options))

    def _table(self, row: Any) -> pa.Table:
        table = row.stored if isinstance(row, Row) else row
        if isinstance(table, pa.Table) and self._needed.issubset(table.column_names):
            return table
        names = list(row) if isinstance(row, Mapping) else getattr(row, "column_names", [])
        raise ParameterError(
            f"TrainerRows.collate takes the rows of a TrainerRows with the columns {list(self._columns)},"
            f" not a {type(row).__name__} with {names}. Use the collate of the dataset that the rows come from,"
            " or one of transformers' collators for a Hugging Face dataset."
        )


class RetrievalCollator:
    """The `data_collator` with which `SentenceTransformerTrainer` takes `data.to_huggingface()`."""

    valid_label_columns = ()

    def __init__(self, data: Dataset) -> None:
        self._pad_id = data.vocabularies["query_ids"].pad_id or 0

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> Tensors:
        columns = {name: [row[f"{name}_ids"] for row in rows] for name in ("query", "positive")}
        for row in rows:
            for number, ids in enumerate(row.get("negative_ids", ()), 1):
                columns.setdefault(f"negative_{number}", []).append(ids)
        batch = {}
        for name, texts in columns.items():
            ids = [torch.tensor(text) for text in texts]
            batch[f"{name}_input_ids"] = pad_sequence(ids, batch_first=True, padding_value=self._pad_id)
            batch[f"{name}_attention_mask"] = pad_sequence([*map(torch.ones_like, ids)], batch_first=True)
        return batch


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
    batch = to_tensors(model_inputs(blocks, columns, attention=attention))
    batch = {name: values.to(model.device) for name, values in batch.items() if name != "labels"}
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

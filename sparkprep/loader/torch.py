"""Batches for PyTorch, and rows for the `transformers` Trainer."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.collate.arrays import Arrays, Attention, mask_name, to_arrays
from sparkprep.columnar.ragged import is_list
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import IGNORE
from sparkprep.loader.batches import Batches
from sparkprep.loader.dataset import Dataset

try:
    import torch
    from torch import distributed
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "sparkprep.loader.torch needs PyTorch: pip install 'sparkprep[torch]'."
    ) from error

Tensors = dict[str, Any]
_MODEL_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "labels", "shift_labels")
_FLASH_INPUTS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


def to_tensors(arrays: Mapping[str, NDArray[Any]]) -> Tensors:
    """Integers become int64, as losses want. What no tensor can hold, such as text, becomes a list."""
    return {name: _tensor(name, array) for name, array in arrays.items()}


def _tensor(name: str, array: NDArray[Any]) -> Any:
    if array.dtype.names is not None:
        return to_tensors({field: array[field].copy() for field in array.dtype.names})
    if array.dtype.kind not in "biuf" or not array.ndim:
        return array.tolist()
    if array.dtype.kind in "iu" and array.dtype.itemsize < 8 and name not in _FLASH_INPUTS:
        array = array.astype(np.int64)
    return torch.from_numpy(array)


class TorchBatches(IterableDataset[Tensors]):
    """Whole batches for `DataLoader(..., batch_size=None)`. `options` are those of `Dataset.batches`.

    The rank and world size come from `torch.distributed`, or else from torchrun's environment.
    """

    def __init__(self, data: Dataset, batch_size: int, *, epoch: int = 0, **options: Any) -> None:
        if "state" in options:
            raise ParameterError(
                "TorchBatches takes no state. Resume it with torchdata's StatefulDataLoader."
            )
        self.data, self._options = data, {"batch_size": batch_size, **options}
        self._inherited = {"rank": 0, "world_size": 1}
        # In shared memory, so that `set_epoch` reaches persistent workers.
        self._epoch = torch.tensor(epoch).share_memory_()
        self._batches()  # A wrong option fails here, not in a worker.

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch, or every epoch has the same order."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        """This rank's steps in an epoch, over all its workers."""
        return len(self._batches())

    def __iter__(self) -> Iterator[Tensors]:
        batches, worker = self._batches(), get_worker_info()
        return _TensorBatches(batches.for_worker(worker.id, worker.num_workers) if worker else batches)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group, so it takes the rank of the process that sends it.
        return {**vars(self), "_inherited": self._place()}

    def _place(self) -> dict[str, Any]:
        if distributed.is_available() and distributed.is_initialized():
            return {"rank": distributed.get_rank(), "world_size": distributed.get_world_size()}
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
        return self._inherited

    def _batches(self) -> Batches:
        return self.data.batches(epoch=int(self._epoch), **self._place() | self._options)


class _TensorBatches(Iterator[Tensors]):
    """`StatefulDataLoader` saves and restores each worker's iterator."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self.state_dict, self.load_state_dict = batches.state_dict, batches.load_state_dict

    def __next__(self) -> Tensors:
        return to_tensors(next(self._batches))


class TrainerRows(torch.utils.data.Dataset[pa.Table]):
    """A split in memory, for `Trainer(model, train_dataset=rows, data_collator=rows.collate)`.

    The Trainer does its own shuffling, sharding and resuming, for which it wants rows by index.
    Packed blocks get `attention="block"` unless told otherwise, which keeps their documents apart.
    """

    def __init__(self, data: Dataset, *, trim: bool = True, attention: Attention | None = None) -> None:
        self._columns = data.columns
        packed = any(c.role == "length" and is_list(c.type) for c in data.columns.values())
        self._options: dict[str, Any] = {
            "trim": trim,
            "attention": attention or ("block" if packed else "padding"),
        }
        if "input_ids" not in self._inputs(data.head(0)):
            raise ParameterError(
                f"TrainerRows needs input_ids or source_ids, but the columns are {list(data.columns)}."
            )
        self._table = data.to_arrow()

    def __len__(self) -> int:
        return int(self._table.num_rows)

    def __getitem__(self, index: int) -> pa.Table:
        return self._table.slice(range(len(self))[index], 1)

    def collate(self, rows: Sequence[pa.Table]) -> Tensors:
        """Only what a Hugging Face model takes, under its names. It serves every split of the dataset."""
        return to_tensors(self._inputs(pa.concat_tables(rows)))

    def _inputs(self, rows: pa.Table) -> Arrays:
        arrays = to_arrays(rows, self._columns, **self._options)
        if "source_ids" in arrays:
            arrays |= {"input_ids": arrays["source_ids"], "attention_mask": arrays["source_mask"]}
        for name, column in self._columns.items():
            if "labels" in arrays:
                break
            if column.start_id is not None:
                arrays["labels"] = np.where(arrays[mask_name(name)], arrays[name], IGNORE)
            elif column.role == "targets":
                # A model that shifts `labels` itself would never be taught each row's last target.
                arrays["shift_labels"] = arrays[name]
                arrays["labels"] = np.where(arrays[name] == IGNORE, IGNORE, arrays["input_ids"])
            elif column.role in ("label", "multilabel", "number"):
                arrays["labels"] = arrays[name]
        return {name: arrays[name] for name in _MODEL_INPUTS + _FLASH_INPUTS if name in arrays}

"""Batches for Keras 3's `fit`, `evaluate` and `predict`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras.utils import PyDataset

from sparkprep.collate.arrays import Arrays, mask_name, to_arrays
from sparkprep.collate.masks import is_masked, masks_for
from sparkprep.collate.model_inputs import is_packed
from sparkprep.columnar.sparse import is_vector
from sparkprep.errors import ParameterError, shorten
from sparkprep.kernels.column import IGNORE
from sparkprep.loader.dataset import Dataset


class KerasBatches(PyDataset):
    """Batches of `(x, y, sample_weight)` for Keras 3, in a new order each epoch.

    At positions that have no label, both `y` and its weight are 0.

    Args:
        data: The split to read.
        batch_size: The number of samples in a batch.
        x: The name of the input array, or a list of names for a dict of inputs. The default is the token ids
            and, for packed blocks, `position_ids` and a boolean `attention_mask` of shape [rows, width, width].
        y: The name of the array to predict. The default is the targets, or else the label. If the dataset has
            neither, each batch is `(x,)`.
        epoch: The epoch to start from.
        options: Other arguments of `Dataset.batches`. For `predict`, pass `shuffle=False`.
    """

    def __init__(
        self,
        data: Dataset,
        batch_size: int,
        *,
        x: str | Sequence[str] | None = None,
        y: str | None = None,
        epoch: int = 0,
        **options: Any,
    ) -> None:
        super().__init__()
        if "state" in options:
            raise ParameterError("KerasBatches takes no state. Pass the epoch to start from.")
        vectors = [name for name, c in data.columns.items() if is_vector(c.type)]
        options["dense"] = vectors  # Keras takes one array for an input.
        apart = ["position_ids", "attention_mask"] if is_packed(data.columns) else []
        if apart and (x is None or "attention_mask" in x):
            options.setdefault("attention", "block")
        self._data, self._options = data, {"batch_size": batch_size, **options, "label_masks": True}
        self._batches = data.batches(epoch=epoch, **self._options)
        masks, attention = masks_for(data.columns, options.get("mask_share")), options.get("attention")
        keys = list(to_arrays(data.head(0), data.columns, masks=masks, dense=vectors, attention=attention))
        columns = data.columns.items()
        outputs = [name for name, c in columns if c.role == "targets" or c.start_id is not None]
        outputs += [name for name, c in columns if c.role in ("label", "multilabel", "number")]
        self._y = y or next(iter(outputs), "labels" if "labels" in keys else None)
        inputs = [name for name, c in columns if c.role == "ids" and name != self._y]
        inputs = inputs or [name for name in vectors if name != self._y]
        inputs += [name for name, c in columns if c.role == "feature"]
        inputs += [key for key in keys if key in ("decoder_input_ids", *apart)]
        self._x = x or (inputs[0] if len(inputs) == 1 else inputs)
        named = [self._x] if isinstance(self._x, str) else [*self._x]
        if not named:
            raise ParameterError(f"KerasBatches: no column holds ids. Pass x, from {keys}.")
        for key in [*named, self._y] if self._y else named:
            if key not in keys:
                raise ParameterError(f"KerasBatches: x and y must be among {keys}, not {shorten(key)}.")
        # Tags have a vocabulary of their own. Other `labels` are the inputs, which Hugging Face models shift.
        tags = data.vocabularies.get("labels")
        self._shift = self._y == "labels" and (tags is None or tags == data.vocabularies.get("input_ids"))
        self._shift &= not is_masked(data.columns)

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        # Keras asks for a shuffled epoch's batches in a random order of its own. Each jump would read a
        # window, and the order is random already, so the next batch stands in for the one asked for.
        step = range(len(self))[index]
        if self._batches.order.shuffle:
            step = self._batches.step % len(self)
        if step != self._batches.step:
            self._batches.seek(step)
        batch = next(self._batches)
        if self._options.get("attention") == "block":
            batch["attention_mask"] = (
                batch["attention_mask"][:, 0] == 0
            )  # As Keras's attention layers take it.
        x = batch[self._x] if isinstance(self._x, str) else {key: batch[key] for key in self._x}
        return (x,) if self._y is None else (x, *self._weigh(batch, self._y))

    def on_epoch_end(self) -> None:
        if self._batches.step:  # Keras also calls this before it starts.
            self._batches = self._data.batches(epoch=self._batches.order.epoch + 1, **self._options)

    def _weigh(self, batch: Arrays, name: str) -> tuple[Any, Any]:
        y = batch[name]
        counted: Any
        if mask_name(name) in batch:
            counted = batch[mask_name(name)]
        elif y.dtype.kind == "f":
            counted = y.any(axis=-1) if y.ndim > 1 else ~np.isnan(y)
        else:
            counted = y != IGNORE
        if self._shift:
            y, counted = np.roll(y, -1, axis=1), np.roll(counted, -1, axis=1)
            counted[:, -1] = False
        y[~counted] = 0
        return y, counted.astype(np.float32)

"""Stored rows under the names that Hugging Face models take: as a padded batch, tensors or unpadded examples.

`word_tags` takes a tagger's predictions the other way, back to words.

>>> shape = {"width": 3, "length_column": "length"}
>>> columns = {
...     "input_ids": Column(pa.list_(pa.int32()), "ids", **shape),
...     "target_ids": Column(pa.list_(pa.int32()), "targets", **shape),
...     "length": Column(pa.int32(), "length"),
... }
>>> rows = pa.table({"input_ids": [[7, 8, 0]], "target_ids": [[8, 9, -100]], "length": [2]})
>>> examples(rows, columns).to_pylist()
[{'input_ids': [7, 8, 9], 'labels': [-100, 8, 9], 'length': 3}]
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.collate.arrays import Arrays, mask_name, to_arrays
from sparkprep.columnar.ragged import (
    Bools,
    Ints,
    Ragged,
    from_numpy,
    is_list,
    offsets_of,
    ranges,
    to_numpy,
    whole,
)
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import IGNORE, Column

Tensors = dict[str, Any]
MODEL_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "labels", "shift_labels")
FLASH_INPUTS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "use_cache")


def input_column(columns: Mapping[str, Column], caller: str) -> str:
    """The stored column that a model reads as `input_ids`."""
    for name in ("source_ids", "input_ids"):
        if name in columns:
            return name
    raise ParameterError(
        f"{caller} needs input_ids or source_ids, but the columns are {list(columns)}."
        " Give the ids one of those names, or train on Dataset.batches."
    )


def is_packed(columns: Mapping[str, Column]) -> bool:
    return any(column.role == "length" and is_list(column.type) for column in columns.values())


def model_inputs(rows: pa.Table, columns: Mapping[str, Column], **options: Any) -> Arrays:
    """A batch with only what a model takes. `options` are those of `to_arrays`."""
    arrays = _renamed(to_arrays(rows, columns, **options), columns)
    return {name: arrays[name] for name in MODEL_INPUTS + FLASH_INPUTS if name in arrays}


def examples(rows: pa.Table, columns: Mapping[str, Column]) -> pa.Table:
    """Rows without padding, for collators that pad and models that shift `labels`. Kept columns follow."""
    source = columns[input_column(columns, "to_huggingface")]
    beside = [
        name for name, c in columns.items() if c.length_column and c.length_column == source.length_column
    ]
    kept = [name for name, c in columns.items() if c.role in ("other", "feature")]
    kept = [name for name in kept if name not in (*beside, *MODEL_INPUTS)]
    arrays = _renamed(to_arrays(rows.drop_columns(kept), columns, trim=True, attention="padding"), columns)
    mask = arrays.get("attention_mask", np.ones(arrays["input_ids"].shape, bool))
    aligned = ["input_ids", *(name for name in beside if columns[name].role == "other")]
    found = {name: _unpadded(arrays[name], mask) for name in aligned}
    if "shift_labels" in arrays:
        found = _with_last_target(arrays["input_ids"], arrays["shift_labels"], mask)
    elif (labels := arrays.get("labels")) is not None:
        if labels.ndim == 1:
            found["labels"] = from_numpy(labels)
        elif labels.dtype.kind == "f":
            found["labels"] = Ragged.from_matrix(labels).to_arrow()
        else:
            found["labels"] = _unpadded(labels, arrays.get("decoder_attention_mask", mask))
    if is_packed(columns):
        found["seq_lengths"] = rows[source.length_column]
    found["length"] = from_numpy(Ragged.of(found["input_ids"]).lengths.astype(np.int32))
    return pa.table(found | {name: rows[name] for name in kept} | found)


def _renamed(arrays: Arrays, columns: Mapping[str, Column]) -> Arrays:
    if "source_ids" in arrays:
        arrays["input_ids"] = arrays["source_ids"]
        if "source_mask" in arrays:
            arrays["attention_mask"] = arrays["source_mask"]
    for name, column in columns.items():
        if "labels" in arrays:
            break
        if column.start_id is not None:
            mask = arrays.get(mask_name(name), np.ones(arrays[name].shape, bool))
            arrays |= {"labels": np.where(mask, arrays[name], IGNORE), "decoder_attention_mask": mask}
        elif column.role == "targets" and _predicts_next(column, columns):
            # A model that shifts `labels` itself would never be taught each row's last target.
            arrays["shift_labels"] = arrays[name]
            arrays["labels"] = np.where(arrays[name] == IGNORE, IGNORE, arrays["input_ids"])
        elif column.role in ("targets", "label", "multilabel", "number"):
            arrays["labels"] = arrays[name]
    return arrays


def _predicts_next(targets: Column, columns: Mapping[str, Column]) -> bool:
    """Tags have a vocabulary of their own."""
    words = [column.vocabulary for column in columns.values() if column.role == "ids"]
    return is_list(targets.type) and targets.vocabulary in [None, *words]


def _unpadded(matrix: NDArray[Any], mask: Bools) -> pa.Array:
    return Ragged(from_numpy(matrix[mask]), offsets_of(mask.sum(axis=1))).to_arrow()


def _with_last_target(ids: NDArray[Any], targets: NDArray[Any], mask: Bools) -> dict[str, pa.Array]:
    """Each row grows by its last target, so that a model which shifts `labels` is taught every one."""
    blank = np.full((len(ids), 1), IGNORE, targets.dtype)
    labels = np.hstack([blank, np.where(mask, targets, IGNORE)])
    read = np.pad(mask, ((0, 0), (0, 1)))
    mask = read | (labels != IGNORE)
    ids = np.where(read, np.hstack([ids, blank]), labels)
    return {"input_ids": _unpadded(ids, mask), "labels": _unpadded(labels, mask)}


def pair_examples(rows: pa.Table, columns: Mapping[str, Column], prompt_apart: bool) -> pa.Table:
    """Preference pairs in TRL's two forms: whole or, with `prompt_apart`, the prompt and each reply alone.

    Kept columns follow.

    >>> ids = Column(pa.list_(pa.int32()), "ids")
    >>> columns = {"chosen_ids": ids, "rejected_ids": ids, "prompt_length": Column(pa.int32(), "length")}
    >>> rows = pa.table({"chosen_ids": [[1, 2, 3]], "rejected_ids": [[1, 2, 4, 5]], "prompt_length": [2]})
    >>> pair_examples(rows, columns, prompt_apart=True).to_pylist()
    [{'prompt_ids': [1, 2], 'chosen_ids': [3], 'rejected_ids': [4, 5], 'length': 4}]
    """
    sides = {name: Ragged.of(rows[name]) for name in ("chosen_ids", "rejected_ids")}
    prompt = to_numpy(whole(rows["prompt_length"]))
    found = {"prompt_ids": _part(sides["chosen_ids"], 0, prompt)} if prompt_apart else {}
    found |= {name: _part(ids, prompt if prompt_apart else 0, ids.lengths) for name, ids in sides.items()}
    found["length"] = from_numpy(np.maximum(*(ids.lengths for ids in sides.values())).astype(np.int32))
    return pa.table(found | {name: rows[name] for name, c in columns.items() if c.role == "other"} | found)


def retrieval_examples(rows: pa.Table, columns: Mapping[str, Column]) -> pa.Table:
    """The ids of the query and the positive, and a list of ids for each negative. Kept columns follow."""
    arrays = to_arrays(rows, {name: c for name, c in columns.items() if c.role != "other"})
    found = {
        f"{text}_ids": _unpadded(arrays[f"{text}_ids"], arrays[f"{text}_mask"])
        for text in ("query", "positive")
    }
    if "negative_ids" in arrays:
        real = arrays["negative_lengths"] > 0
        texts = _unpadded(arrays["negative_ids"][real], arrays["negative_mask"][real])
        found["negative_ids"] = Ragged(texts, offsets_of(real.sum(axis=1))).to_arrow()
    return pa.table(found | {name: rows[name] for name, c in columns.items() if c.role == "other"})


def _part(rows: Ragged, start: Ints | int, stop: Ints) -> pa.Array:
    places = ranges(rows.offsets[:-1] + start, stop - start)
    return Ragged(rows.values.take(from_numpy(places)), offsets_of(stop - start)).to_arrow()


def to_tensors(arrays: Mapping[str, NDArray[Any]]) -> Tensors:
    """Convert a batch of numpy arrays to PyTorch tensors.

    Integers become int64, which PyTorch's losses need. Values that a tensor cannot hold, such as text, become
    lists.
    """
    return {name: _tensor(name, array) for name, array in arrays.items()}


class _Plain(int):
    """A number that a loop can move to a device along with the batch's tensors."""

    def to(self, *_: Any, **__: Any) -> _Plain:
        return self


def _tensor(name: str, array: NDArray[Any]) -> Any:
    import torch

    if array.dtype.names is not None:
        return to_tensors({field: array[field].copy() for field in array.dtype.names})
    if not array.ndim:
        return _Plain(array.item())
    if array.dtype.kind not in "biuf":
        return array.tolist()
    if array.dtype.kind in "iu" and array.dtype.itemsize < 8 and name not in FLASH_INPUTS:
        array = array.astype(np.int64)
    return torch.from_numpy(array)


def word_tags(
    predicted: Iterable[tuple[Mapping[str, Any], Any]], key: str, tags: Vocabulary | None = None
) -> dict[Any, list[Any]]:
    """Convert a tagger's predictions for subwords and windows to one tag for each original word.

    Each word gets the prediction at its first subword. A word that was truncated or has no subwords gets
    -100, or None if `tags` is given.

    Args:
        predicted: Pairs of a batch and its predictions, in any order. Predictions are ids of shape [rows,
            length] or scores of shape [rows, length, tags].
        key: The name of a kept column that identifies each input row.
        tags: The vocabulary of tags. If it is given, the result has tag names instead of ids.

    Returns:
        A dict from each value of `key` to the tags of that row's words.

    >>> batch = {"id": [7], "word_ids": [[-1, 0, 0, 2]], "word_starts": [[0, 1, 0, 1]], "word_count": [3]}
    >>> word_tags([(batch, [[0, 1, 0, 0]])], "id", Vocabulary(["O", "LOC"]))
    {7: ['LOC', None, 'O']}
    """
    parts, rows = [], 0
    for batch, predictions in predicted:
        for name in (key, "word_ids", "word_starts", "word_count"):
            if name not in batch:
                raise ParameterError(
                    f"word_tags: the batch has no {name!r}, only {list(batch)}. Prepare it with tag, "
                    "--tokenizer MODEL and --keep-col for the key."
                )
        words, ids = np.asarray(batch["word_ids"]), np.asarray(predictions)
        ids = ids.argmax(-1) if ids.ndim == 3 else ids
        if ids.shape != words.shape:
            raise ParameterError(f"word_tags: predictions of shape {ids.shape} for a batch of {words.shape}.")
        at = np.nonzero(np.asarray(batch["word_starts"]))
        parts.append(
            (np.asarray(batch[key]), np.asarray(batch["word_count"]), at[0] + rows, words[at], ids[at])
        )
        rows += len(words)
    if not parts:
        return {}
    keys, counts, row, word, tag = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    numbers = {value: number for number, value in enumerate(dict.fromkeys(keys.tolist()))}
    group = np.fromiter(map(numbers.__getitem__, keys.tolist()), np.int64, len(keys))
    sizes = np.zeros(len(numbers), np.int64)
    sizes[group] = counts = np.array([count or 0 for count in counts.tolist()], np.int64)  # None: a null row.
    offsets = offsets_of(sizes)
    places = offsets[group[row]] + word
    if (sizes[group] != counts).any() or np.bincount(places).max(initial=0) > 1:
        raise ParameterError(
            f"word_tags: two rows share a value of {key!r}, or a batch came twice. Keep a unique column."
        )
    flat = np.full(offsets[-1], IGNORE, np.int64)
    flat[places] = tag
    every = flat.tolist() if tags is None else tags.decode(flat)
    return {value: every[offsets[number] : offsets[number + 1]] for value, number in numbers.items()}

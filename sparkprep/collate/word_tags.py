"""Turn a tagger's predictions for pieces and windows back into one tag for each original word."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar.ragged import offsets_of
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import IGNORE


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

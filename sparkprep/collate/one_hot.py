"""A batch's ids as one-hot rows or vectors, which are hundreds of times larger and so have a limit."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from sparkprep.columnar.ragged import Ints, Ragged, to_numpy
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import IGNORE, Column

MAX_ARRAY_BYTES = 2 << 30


def check_size(what: str, shape: tuple[int, ...], way: str = "Use smaller batches, or trim=True.") -> None:
    if (size := 4 * np.prod(shape, dtype=float)) > MAX_ARRAY_BYTES:
        raise ParameterError(
            f"{what} would make {' × '.join(f'{n:,}' for n in shape)} floats, {size / 2**30:,.1f} GiB;"
            f" the limit is {MAX_ARRAY_BYTES >> 30} GiB a batch. {way}"
        )


def _check_ids(name: str, ids: Ints, count: int) -> None:
    if ids.size and ids.max() >= count:
        raise ParameterError(
            f"Column {name!r} holds the id {ids.max()}, but its vocabulary has {count:,} ids."
            " Give padding, BOS and EOS ids that are in the vocabulary."
        )


def _hot(name: str, shape: tuple[int, ...], places: Ints, ids: Ints, column: Column) -> NDArray[np.float32]:
    if column.vocabulary is None:
        raise ParameterError(f"one_hot: column {name!r} has no vocabulary, so the number of ids is unknown.")
    count = len(column.vocabulary)
    check_size(f"One-hot {name!r}", (*shape, count))
    _check_ids(name, ids, count)
    hot = np.zeros((*shape, count), np.float32)
    hot.reshape(-1)[(places * count + ids)[ids >= 0]] = 1
    return hot


def one_hot_rows(name: str, ids: Ints, column: Column) -> NDArray[np.float32]:
    return _hot(name, ids.shape, np.arange(ids.size), ids.reshape(-1), column)


def multi_hot_rows(name: str, rows: Ragged, column: Column) -> NDArray[np.float32]:
    places = np.repeat(np.arange(len(rows)), rows.lengths)
    return _hot(name, (len(rows),), places, to_numpy(rows.values.fill_null(IGNORE)), column)


def embedded_rows(name: str, ids: Ints, column: Column) -> NDArray[np.float32]:
    if column.vectors is None:
        raise ParameterError(f"embed: column {name!r} has no vectors. Prepare the dataset with --vectors.")
    matrix = column.vectors.matrix
    check_size(f"Embedded {name!r}", (*ids.shape, matrix.shape[1]))
    _check_ids(name, ids, len(matrix))
    vectors = matrix.take(ids, axis=0, mode="clip")
    vectors[ids < 0] = 0
    return vectors

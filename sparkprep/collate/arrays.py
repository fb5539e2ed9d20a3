"""Stored rows to model inputs, for the loader and for serving. The facts of each `Column` decide everything.

>>> columns = {
...     "input_ids": Column(pa.list_(pa.int32()), "ids", width=4, length_column="length", pad_id=0),
...     "length": Column(pa.int32(), "length"),
... }
>>> rows = pa.table({"input_ids": [[7, 0, 9, 0], None], "length": [3, None]})
>>> arrays = to_arrays(rows, columns, trim=True)
>>> arrays["input_ids"].tolist(), arrays["attention_mask"].tolist()
([[7, 0, 9], [0, 0, 0]], [[True, True, True], [False, False, False]])
"""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.collate.masks import Masks
from sparkprep.columnar.ragged import Bools, Ints, Ragged, is_list, offsets_of, ranges, to_numpy, whole
from sparkprep.columnar.sparse import SparseRows, is_vector
from sparkprep.errors import ParameterError, shorten
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.options import Rule

Arrays = dict[str, NDArray[Any]]
Stored = dict[str, Any]  # By column: numpy where every row has one shape, else Arrow.
Attention = Literal["padding", "positions", "block", "flash"]


def to_arrays(data: pa.RecordBatch | pa.Table, columns: Mapping[str, Column], **options: Any) -> Arrays:
    """The arrays that a model takes, for those of `columns` that `data` has. `options` are `expand`'s."""
    stored = {
        name: values.copy() if isinstance(values, np.ndarray) else values  # Arrow's memory is read-only.
        for name, values in unpack(data, columns).items()
    }
    return expand(stored, columns, **options)


def unpack(data: pa.RecordBatch | pa.Table, columns: Mapping[str, Column]) -> Stored:
    """The first half of `to_arrays`: it adds no bytes, so the loader does it for many batches at once."""
    present = data.schema.names
    return {name: _unpack(whole(data.column(name)), columns[name]) for name in columns if name in present}


def expand(
    stored: Stored,
    columns: Mapping[str, Column],
    *,
    one_hot: Sequence[str] = (),
    embed: Sequence[str] = (),
    dense: Sequence[str] = (),
    trim: bool = False,
    attention: Attention | None = None,
    label_masks: bool = False,
    masks: Masks | None = None,
    uneven: Collection[str] = (),
) -> Arrays:
    """The second half of `to_arrays`. A null row is all padding.

    `masks` says how to mask tokens for a masked language model, and adds `labels`. `uneven` is the
    dataset's `uneven_columns`. `Dataset.batches` describes the other options.
    """
    Rule.of(Attention).check("attention", attention or "padding")
    arrays: Arrays = {}
    added: Arrays = {}
    packed = None
    origins = dict(columns)  # The stored column whose ids each array holds.
    vectors = [name for name in stored if is_vector(columns[name].type)]
    for name in (dense := [dense] if isinstance(dense, str) else dense):
        if name not in vectors:
            raise ParameterError(f"dense: {shorten(name)} is not a column of vectors. Choose from {vectors}.")
    for name, values in stored.items():
        column = columns[name]
        lengths = stored.get(column.length_column or "")
        if name in dense:
            arrays[name] = dense_rows(name, values, column)
            continue
        if name in vectors:
            arrays |= csr_arrays(name, values, column, taken=stored)
            continue
        if column.role == "text_lengths":
            counts = Ragged.of(values)
            arrays[name] = _pad(counts, column, int(counts.lengths.max(initial=0)))
            continue
        if isinstance(lengths, pa.Array) and columns[column.length_column or ""].role == "text_lengths":
            arrays[name], added[mask_name(name)] = _separate_texts(values, Ragged.of(lengths), column)
            continue
        if isinstance(lengths, pa.Array):
            documents = Ragged.of(lengths)
            lengths = np.diff(offsets_of(to_numpy(documents.values))[documents.offsets])
            if column.role == "ids":
                packed = name, documents
        if label_masks and column.role in ("label", "multilabel", "number"):
            added[mask_name(name)] = _is_labelled(values, column)
        if not isinstance(values, np.ndarray):
            if column.role == "multilabel":
                values = hot_rows(name, Ragged.of(values), column)
            elif _is_padded(column):
                rows = Ragged.of(values)
                lengths = rows.lengths if lengths is None else lengths
                values = _pad(rows, column, int(rows.lengths.max(initial=1)))
            else:
                values = _carried(name, values, uneven, stack=column.width is not None)
        if lengths is not None and values.ndim > 1:
            left = column.pad_side == "left"
            if trim:
                keep = int(lengths.max(initial=1))
                values = np.ascontiguousarray(values[:, -keep:] if left else values[:, :keep])
            if column.role == "ids" or column.start_id is not None:
                added[mask_name(name)] = _mask(lengths, values.shape[1], left)
            if masks and column.mask_id is not None and column.role == "ids":
                values, added["labels"] = masks.draw(values, added[mask_name(name)], column)
            if column.start_id is not None:
                added["decoder_input_ids"] = _shift_right(values, lengths, column)
                origins.setdefault("decoder_input_ids", column)
            if column.role == "ids":
                origins.setdefault("labels", column)
        arrays[name] = values
    arrays = arrays | added | arrays  # A stored column keeps its place, and its name.
    if packed:
        _separate_documents(arrays, columns, *packed, attention or "positions")
    elif attention not in (None, "padding"):
        raise ParameterError(f"attention={attention!r} is for packed blocks, and these rows are not packed.")
    for option, names, widen in (("one_hot", one_hot, hot_rows), ("embed", embed, embedded_rows)):
        for name in [names] if isinstance(names, str) else names:
            if name not in arrays or arrays[name].dtype.kind not in "iu":
                ids = [key for key in stored if columns[key].role in ("ids", "targets", "label")]
                raise ParameterError(
                    f"{option}: {shorten(name)} is not a column of ids, or is named twice. Choose from {ids}."
                )
            arrays[name] = widen(name, arrays[name], origins.get(name, Column(pa.null())))
    return arrays


def mask_name(name: str) -> str:
    """
    >>> mask_name("input_ids"), mask_name("source_ids")
    ('attention_mask', 'source_mask')
    """
    return "attention_mask" if name == "input_ids" else f"{name.removesuffix('_ids')}_mask"


def _is_number(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_))


def _is_padded(column: Column) -> bool:
    meant = column.role in ("ids", "targets", "length", "feature") or column.length_column is not None
    return meant and is_list(column.type) and _is_number(column.type.value_type)


def _padding(column: Column) -> int:
    if column.pad_id is not None:
        return column.pad_id
    return IGNORE if column.role == "targets" else 0


def _filled(values: pa.Array, blank: float) -> NDArray[Any]:
    return to_numpy(values.fill_null(blank) if values.null_count else values)


def _unpack(array: pa.Array, column: Column) -> Any:
    if column.role == "number":
        return to_numpy(array).astype(np.float32, copy=False)
    if column.role != "other" and _is_number(column.type):
        return _filled(array, IGNORE if column.role in ("label", "targets") else _padding(column))
    if column.width is None or not _is_padded(column):
        return array
    values = array.flatten()
    if len(values) == len(array) * column.width:
        return _filled(values, _padding(column)).reshape(len(array), column.width)
    return _pad(Ragged.of(array), column, column.width)


def _mask(lengths: Ints, width: int, left: bool = False) -> Bools:
    places = np.arange(width, dtype=np.int32)
    return (places[::-1] if left else places) < lengths[..., None]


def _pad(rows: Ragged, column: Column, width: int) -> NDArray[Any]:
    values = _filled(rows.values, _padding(column))
    matrix = np.full((len(rows), width), _padding(column), values.dtype)
    matrix[_mask(rows.lengths, width, column.pad_side == "left")] = values
    if rows.valid is not None and column.role == "targets":
        matrix[~rows.valid] = IGNORE
    return matrix


def _separate_texts(ids: pa.Array, counts: Ragged, column: Column) -> tuple[Ints, Bools]:
    """Ids and their mask as [rows, texts, positions]. A row with fewer texts has some that are all padding."""
    lengths = _pad(counts, Column(counts.values.type), int(counts.lengths.max(initial=0)))
    mask = _mask(lengths, int(lengths.max(initial=1)))
    padded = np.full(mask.shape, _padding(column), np.int32)
    padded[mask] = to_numpy(Ragged.of(ids).values)
    return padded, mask


def _is_labelled(values: Any, column: Column) -> Bools:
    if column.role == "multilabel":
        return to_numpy(values.is_valid())
    return ~np.isnan(values) if column.role == "number" else values != IGNORE


def _shift_right(targets: Ints, lengths: Ints, column: Column) -> Ints:
    pad = max(_padding(column), 0)
    shifted = np.full_like(targets, pad)
    shifted[:, 1:] = targets[:, :-1]
    shifted[shifted < 0] = pad
    rows = np.flatnonzero(lengths)
    shifted[rows, -lengths[rows] if column.pad_side == "left" else 0] = column.start_id
    return shifted


def _separate_documents(
    arrays: Arrays, columns: Mapping[str, Column], name: str, documents: Ragged, attention: Attention
) -> None:
    """Add what keeps the documents of a packed block from learning from each other."""
    ids, mask = arrays[name], arrays[mask_name(name)]
    lengths = to_numpy(documents.values)
    positions = np.zeros(ids.shape, np.int32)
    positions[mask] = ranges(0, lengths)
    arrays["position_ids"] = positions
    arrays["labels"] = np.where(positions > 0, arrays.get("labels", ids), np.int32(IGNORE))
    if attention == "block":
        rows, width = ids.shape
        check_size("attention='block'", (rows, 1, width, width))
        places = np.arange(width, dtype=np.int32)
        # Padding sees itself: a position that sees nothing would make softmax divide by zero.
        seen = (places >= (places - positions)[:, None, :, None]) & (places <= places[:, None])
        arrays[mask_name(name)] = np.where(seen, np.float32(0), np.finfo(np.float32).min)
    elif attention == "positions":
        # FlashAttention reads the rows end to end. Each position of padding is a document of its own.
        lengths = np.diff(np.flatnonzero(positions == 0), append=positions.size)
    elif attention == "flash":
        aligned = [key for key in columns if columns[key].length_column == columns[name].length_column]
        for key in {*aligned, "position_ids", "labels"} & arrays.keys():
            arrays[key] = arrays[key][mask][None]
    if attention in ("positions", "flash"):
        # With a mask or a cache, transformers does not look for documents in the positions.
        del arrays[mask_name(name)]
        arrays["use_cache"] = np.array(False)
        for side in "qk":
            arrays[f"cu_seq_lens_{side}"] = offsets_of(lengths).astype(np.int32)
            arrays[f"max_length_{side}"] = np.array(lengths.max(initial=0))


def _carried(name: str, array: pa.Array, uneven: Collection[str], stack: bool = True) -> NDArray[Any]:
    """A kept column, with every value exact. With `stack`, lists of numbers of one length become a matrix."""
    type_ = array.type
    if pa.types.is_dictionary(type_):
        return _carried(name, array.dictionary_decode(), uneven, stack)
    if pa.types.is_struct(type_):
        parts = zip(type_, array.flatten(), strict=True)
        fields = {f.name: _carried(f"{name}.{f.name}", values, uneven) for f, values in parts}
        records = np.empty(len(array), [(field, v.dtype, v.shape[1:]) for field, v in fields.items()])
        for field, values in fields.items():
            records[field] = values
        return records
    is_even = name not in uneven and not array.null_count
    if is_list(type_) and is_even and (stack or pa.types.is_fixed_size_list(type_)):
        rows = Ragged.of(array)
        width = int(rows.lengths.max(initial=0))
        if len(rows.values) == len(rows) * width:
            values = _carried(f"{name}[]", rows.values, uneven)
            return values.reshape(len(rows), width, *values.shape[1:])
    # numpy has no null integer or boolean, and floats would round an id above 2^53.
    if pa.types.is_nested(type_) or (not is_even and (pa.types.is_integer(type_) or type_ == pa.bool_())):
        return np.fromiter(array.to_pylist(), object, len(array))
    return np.require(to_numpy(array), requirements="W")


# Ids and vectors as rows of floats can be hundreds of times larger, so their size has a limit.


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


def hot_rows(name: str, given: Ints | Ragged, column: Column) -> NDArray[np.float32]:
    """A one-hot row for each id of an array, or a multi-hot row for each list."""
    if column.vocabulary is None:
        raise ParameterError(f"one_hot: column {name!r} has no vocabulary, so the number of ids is unknown.")
    count = len(column.vocabulary)
    shape = (len(given), count) if isinstance(given, Ragged) else (*given.shape, count)
    check_size(f"One-hot {name!r}", shape)
    if isinstance(given, Ragged):
        places, ids = np.repeat(np.arange(len(given)), given.lengths), _filled(given.values, IGNORE)
    else:
        places, ids = np.arange(given.size), given.reshape(-1)
    _check_ids(name, ids, count)
    hot = np.zeros(shape, np.float32)
    hot.reshape(-1)[(places * count + ids)[ids >= 0]] = 1
    return hot


def embedded_rows(name: str, ids: Ints, column: Column) -> NDArray[np.float32]:
    if column.vectors is None:
        raise ParameterError(f"embed: column {name!r} has no vectors. Prepare the dataset with --vectors.")
    matrix = column.vectors.matrix
    check_size(f"Embedded {name!r}", (*ids.shape, matrix.shape[1]))
    _check_ids(name, ids, len(matrix))
    vectors = matrix.take(ids, axis=0, mode="clip")
    vectors[ids < 0] = 0
    return vectors


def csr_arrays(name: str, vectors: pa.Array, column: Column, taken: Container[str] = ()) -> dict[str, Any]:
    """MLlib vectors as the arrays of a CSR matrix, under SciPy's names. A null vector is a row of zeros.

    >>> from sparkprep.columnar.sparse import VECTOR
    >>> vectors = pa.array([(0, 3, [2], [7.0]), None], VECTOR)
    >>> {name: array.tolist() for name, array in csr_arrays("x", vectors, Column(VECTOR)).items()}
    {'x_data': [7.0], 'x_indices': [2], 'x_indptr': [0, 1, 1], 'x_shape': [2, 3]}
    """
    rows = SparseRows.of(vectors)
    parts = rows.values, rows.indices, rows.offsets.astype(np.int32), np.array(_shape(rows, column))
    keys = [f"{name}_{part}" for part in ("data", "indices", "indptr", "shape")]
    if key := next((key for key in keys if key in taken), None):
        raise ParameterError(
            f"The vectors of {name!r} need the name {key!r}, which a column has. Pass dense=[{name!r}]."
        )
    return {key: np.require(array, requirements="W") for key, array in zip(keys, parts, strict=True)}


def dense_rows(name: str, vectors: pa.Array, column: Column) -> NDArray[np.float32]:
    rows = SparseRows.of(vectors)
    count, width = shape = _shape(rows, column)
    check_size(f"Dense {name!r}", shape, "Use smaller batches, or leave out dense.")
    return rows.scattered(np.arange(count) * width, count * width, np.float32).reshape(shape)


def _shape(rows: SparseRows, column: Column) -> tuple[int, int]:
    return len(rows), int(rows.sizes.max(initial=column.vector_size or 0))

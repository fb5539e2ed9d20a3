"""The one hash of rows, behind splits, row keys and fingerprints. It never changes: datasets rely on it.

All arithmetic is modulo 2^64. `mix` is SplitMix64's finalizer and `weight(i) = mix((i + 1) * GOLDEN) | 1`.

    integer, boolean, date, time    the value
    float                           mix(its bits as a float64)
    string, binary                  mix(length + sum(mix(word + (i + 1) * GOLDEN))), over little-endian
                                    8-byte words, the last filled with zeros
    list                            mix(length + sum(weight(i) * item))
    struct, or several columns      mix(GOLDEN + sum(weight(i) * field))
    null                            NULL

Equal values hash alike whatever their width: int32 or int64, `string` or `large_string`.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.columnar.ragged import (
    Ints,
    Ragged,
    is_list,
    is_string,
    offsets_of,
    ranges,
    string_bytes,
    to_numpy,
    whole,
)

Hashes = NDArray[np.uint64]
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
NULL = np.uint64(0x6A09E667F3BCC908)
_BYTE_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_BLOCK = 1 << 15  # Items of lists to hash at a time, so that they stay in the processor's cache.
_TABLE = 1 << 20  # The weights for longer lists are worked out as they are needed.
_CACHE_ROWS = 1 << 15


def hash_rows(columns: Sequence[pa.Array | pa.ChunkedArray], salt: int = 0) -> Hashes:
    """A 64-bit hash of each row of these columns. Combine several salts for a wider hash.

    >>> hash_rows([pa.array(["a", "b", "a"])]) % 1000
    array([783, 861, 783], dtype=uint64)
    """
    total = np.full(len(columns[0]), GOLDEN + np.uint64(salt))
    for column, weight in zip(columns, _weights(np.arange(len(columns)), salt), strict=True):
        total += np.multiply(_digest(whole(column), salt), weight, dtype=np.uint64, casting="unsafe")
    return mix(total)


def fingerprint(columns: Sequence[pa.Array]) -> int:
    """The sum of the rows' hashes, which ignores their order. XOR would cancel duplicates."""
    parts = range(0, len(columns[0]), _CACHE_ROWS)
    return (
        sum(int(hash_rows([c.slice(start, _CACHE_ROWS) for c in columns]).sum()) for start in parts) % 2**64
    )


def mix(values: Hashes) -> Hashes:
    """Scramble each value, in place."""
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def word_view(data: NDArray[np.uint8]) -> Hashes:
    """`view[i]` is the 8 bytes from position `i` as one little-endian number, with zeros past the end."""
    padded = np.concatenate([data, np.zeros(40, np.uint8)])
    return np.ndarray((len(data) + 33,), "<u8", padded, strides=(1,))


def _weights(places: Ints, salt: int) -> Hashes:
    return mix((places + 1).astype(np.uint64) * GOLDEN + np.uint64(salt)) | np.uint64(1)


def _digest(array: pa.Array, salt: int) -> Ints:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if not array.null_count:
        return _digest_values(array, salt)
    digest = np.full(len(array), NULL)
    if array.null_count < len(array):
        digest[to_numpy(array.is_valid())] = _digest_values(array.drop_null(), salt).astype(np.uint64)
    return digest


def _digest_values(array: pa.Array, salt: int) -> Ints:
    type_ = array.type
    if pa.types.is_integer(type_) or pa.types.is_boolean(type_):
        return to_numpy(array)
    if pa.types.is_temporal(type_):
        return to_numpy(array.view(pa.int32() if type_.bit_width == 32 else pa.int64()))
    if pa.types.is_floating(type_):
        return mix(to_numpy(array).astype(np.float64).view(np.uint64))
    if pa.types.is_struct(type_):
        return hash_rows(array.flatten(), salt)
    if pa.types.is_map(type_):
        return _digest_lists(Ragged.of(array.cast(pa.list_(array.values.type))), salt)
    if is_list(type_):
        return _digest_lists(Ragged.of(array), salt)
    is_bytes = is_string(type_) or pa.types.is_binary(type_) or pa.types.is_large_binary(type_)
    data, offsets = string_bytes(array if is_bytes else array.cast(pa.string()))
    return hash_spans(data, offsets[:-1], np.diff(offsets), salt)


def hash_spans(data: NDArray[np.uint8], starts: Ints, lengths: Ints, salt: int = 0) -> Hashes:
    """The hash of each of these strings within `data`. `lengths` are int64."""
    counts = (lengths + 7) // 8
    places = ranges(0, counts)
    words = word_view(data)[np.repeat(starts, counts) + places * 8]
    bounds = offsets_of(counts)
    filled = counts > 0
    words[bounds[1:][filled] - 1] &= _BYTE_MASKS[(lengths[filled] - 1) % 8 + 1]
    words += (places + 1).view(np.uint64) * GOLDEN
    if salt:
        words ^= mix(np.array([salt], np.uint64))
    return mix(_row_sums(mix(words), bounds) + lengths.view(np.uint64))


def _digest_lists(rows: Ragged, salt: int) -> Hashes:
    items, lengths = _digest(rows.values, salt), rows.lengths
    longest = int(lengths.max(initial=0))
    weights = _weights(np.arange(min(longest, _TABLE)), salt)
    if len(items) == longest * len(rows) and longest <= _TABLE:
        sums = np.einsum(
            "ij,j->i", items.reshape(len(rows), longest), weights, dtype=np.uint64, casting="unsafe"
        )
        return mix(sums + lengths.view(np.uint64))
    sums = np.zeros(len(rows), np.uint64)
    for start in range(0, len(items), _BLOCK):
        first, last = np.searchsorted(rows.offsets, [start + 1, start + _BLOCK])
        offsets = rows.offsets[first - 1 : last + 1]
        bounds = np.clip(offsets, start, start + _BLOCK)
        places = ranges(bounds[:-1] - offsets[:-1], np.diff(bounds))
        weighted = weights.take(places, mode="clip") if longest <= _TABLE else _weights(places, salt)
        weighted *= items[start : start + _BLOCK].astype(np.uint64)
        sums[first - 1 : last] += _row_sums(weighted, bounds - start)
    return mix(sums + lengths.view(np.uint64))


def _row_sums(values: Hashes, offsets: Ints) -> Hashes:
    running = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values, out=running[1:])
    return np.diff(running[offsets])

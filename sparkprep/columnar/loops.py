"""The hottest loops, for Numba. `compiled.loops()` gives this module; each function has a twin in numpy.

Numba's cache does not notice a change in another file, so this one imports nothing of ours.
"""

from __future__ import annotations

import os
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]

WORD, SPACE, SYMBOL, MARK = range(4)
# A slot is three numbers: two for the key, and one with the word's value above ENTRY_BITS of its entry's index.
ENTRY_BITS = np.uint64(26)
_ENTRY = np.uint64((1 << 26) - 1)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SHORT = 15  # A word of up to so many bytes is its own key: its first eight, then the rest and its size.
_FIRST, _REST = (
    np.array([(1 << 8 * min(8, max(0, n - at))) - 1 for n in range(16)], np.uint64) for at in (0, 8)
)
_BLOCK = 64
_u = np.uint64  # An unsigned index spares Numba the check for a negative one.


def compiled(function: Any) -> Any:
    try:  # For code in a zip file, Numba would crash at the first call if HOME cannot be written.
        return numba.njit(cache=os.path.isfile(function.__code__.co_filename), nogil=True)(function)
    except RuntimeError:  # Numba found no writable folder for its cache.
        return numba.njit(nogil=True)(function)


@intrinsic
def _unaligned(typing: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.bitcast(builder.gep(array.data, [arguments[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return numba.uint64(data, numba.int64), generate


@intrinsic
def _prefetch(typing: Any, slots: Any, slot: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, number = context.make_array(signature.args[0])(context, builder, arguments[0]), ir.IntType(32)
        address = builder.gep(array.data, [builder.mul(arguments[1], ir.IntType(64)(3))])
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, number(0), number(3), number(1)])

    return numba.void(slots, numba.uint64), generate


@compiled
def split(
    data: Array,
    offsets: Array,
    ascii_kinds: Array,
    wide_kinds: Array,
    classes: Array,
    starts: Array,
    ends: Array,
) -> tuple[Array, bool]:
    """Fill `starts` and `ends` for the tokens of valid UTF-8.

    Gives each row's first token, and whether some letter needs more than ASCII's rule to be lowercased.
    """
    bounds, opened, closed, foreign = np.zeros(len(offsets), np.int64), _u(0), _u(0), False
    for row in range(len(offsets) - 1):
        at, stop, before = _u(offsets[row]), _u(offsets[row + 1]), SPACE
        while at < stop:
            byte, size = data[at], 1
            if byte < 0x80:
                kind = ascii_kinds[byte]
            else:
                size = 2 + (byte >= 0xE0) + (byte >= 0xF0)
                code = byte & (0x7F >> size)
                for place in range(1, size):
                    code = (code << 6) | (data[at + _u(place)] & 0x3F)
                foreign |= not (code < 0xC0 or code >> 5 == 7 or code >> 8 == 0x20)
                kind = wide_kinds[classes[code]]
                if kind == MARK:
                    if before == SYMBOL:
                        at += _u(size)
                        continue
                    kind = WORD
            # Both are written every time, and kept by counting, since a branch here would often be mispredicted.
            cut = (kind != before) | (kind == SYMBOL)
            starts[opened], ends[closed] = at, at
            opened += _u(cut & (kind != SPACE))
            closed += _u(cut & (before != SPACE))
            before = kind
            at += _u(size)
        ends[closed] = stop
        closed = opened
        bounds[row + 1] = opened
    return bounds, foreign


@compiled
def lowercased(data: Array) -> Array:
    lower = np.empty(len(data), np.uint8)
    for at in range(len(data)):
        lower[at] = data[at] | (np.uint8(data[at] - 65) < 26) << 5
    return lower


@compiled
def probe(
    slots: Array,
    shift: int,
    text: Array,
    edges: Array,
    entries: int,
    data: Array,
    starts: Array,
    lengths: Array,
    values: Array,
    found: Array,
) -> int:
    """Look words up in a hash table, or count them in it. Returns the number of entries.

    If `found` is not empty, it is filled with each word's value minus 1. Otherwise each word's item of `values`
    is added to its value, or 1 if `values` is empty.
    It is one function because Numba counts references to each array that it passes to another.
    """
    last, finding, weighted = _u(len(slots) - 1), len(found) > 0, len(values) > 0
    keys = np.empty((_BLOCK, 3), np.uint64)
    for block in range(0, len(starts), _BLOCK):
        # A block's slots are fetched from memory while its other keys are made.
        for word in range(block, min(block + _BLOCK, len(starts))):
            at, size = int(starts[_u(word)]), int(lengths[_u(word)])
            first, rest = _u(0), _u(0)
            if size > _SHORT:
                for place in range(0, size - 8, 8):
                    first = (first ^ _unaligned(data, at + place)) * _GOLDEN
                    first ^= first >> _u(32)
                rest = _unaligned(data, at + size - 8)
            elif at + 16 <= len(data):
                first, rest = (
                    _unaligned(data, at) & _FIRST[_u(size)],
                    _unaligned(data, at + 8) & _REST[_u(size)],
                )
            else:
                for place in range(min(size, 8)):
                    first |= _u(data[at + place]) << _u(8 * place)
                for place in range(size - 8):
                    rest |= _u(data[at + 8 + place]) << _u(8 * place)
            rest = rest << _u(8) | _u(min(size, 254) + 1)
            mixed = (first ^ rest * _GOLDEN) * _GOLDEN
            slot = (mixed ^ mixed >> _u(32)) * _GOLDEN >> _u(shift)
            keys[_u(word - block), 0], keys[_u(word - block), 1], keys[_u(word - block), 2] = (
                first,
                rest,
                slot,
            )
            _prefetch(slots, slot)
        for word in range(block, min(block + _BLOCK, len(starts))):
            first, rest, slot = (
                keys[_u(word - block), 0],
                keys[_u(word - block), 1],
                keys[_u(word - block), 2],
            )
            at, size = int(starts[_u(word)]), int(lengths[_u(word)])
            while slots[slot, 1]:
                if not (slots[slot, 0] ^ first) | (slots[slot, 1] ^ rest):
                    if size <= _SHORT:
                        break
                    entry = slots[slot, 2] & _ENTRY
                    start = edges[entry]
                    if edges[entry + _u(1)] - start == size:
                        differs = _unaligned(text, start + size - 8) ^ _unaligned(data, at + size - 8)
                        for place in range(0, size - 8, 8):
                            differs |= _unaligned(text, start + place) ^ _unaligned(data, at + place)
                        if not differs:
                            break
                slot = (slot + _u(1)) & last
            if finding:
                found[_u(word)] = np.int64(slots[slot, 2] >> ENTRY_BITS) - 1
                continue
            if not slots[slot, 1]:
                slots[slot, 0], slots[slot, 1], slots[slot, 2] = first, rest, entries
                start = edges[entries]
                for place in range(size):
                    text[start + place] = data[at + place]
                entries += 1
                edges[entries] = start + size
            slots[slot, 2] += _u(values[_u(word)] if weighted else 1) << ENTRY_BITS
    return entries


@compiled
def move_slots(old: Array, new: Array, shift: int) -> None:
    for place in range(len(old)):
        if old[place, 1]:
            mixed = (old[place, 0] ^ old[place, 1] * _GOLDEN) * _GOLDEN
            slot = (mixed ^ mixed >> _u(32)) * _GOLDEN >> _u(shift)
            while new[slot, 1]:
                slot = (slot + _u(1)) & _u(len(new) - 1)
            new[slot, 0], new[slot, 1], new[slot, 2] = old[place, 0], old[place, 1], old[place, 2]


@compiled
def pad(values: Array, first: Array, sizes: Array, leads: Array, length: int, filler: int) -> Array:
    """Row `i` has `sizes[i]` values from `first[i]` on, after `leads[i]` places."""
    padded = np.full(len(first) * length, filler, values.dtype)
    for row in range(len(first)):
        source, target = _u(first[row]), _u(row * length + leads[row])
        for place in range(_u(sizes[row])):
            padded[target + place] = values[source + place]
    return padded

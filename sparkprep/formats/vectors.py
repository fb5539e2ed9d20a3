"""Files of pretrained word vectors: word2vec (text or binary), GloVe, fastText's .vec and NDJSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkprep.assets.vectors import Vectors
from sparkprep.assets.vocabulary import SPECIAL_TOKENS, Vocabulary
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, to_numpy
from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.formats.files.parsing import cut, spans
from sparkprep.formats.files.text_file import TextFile, identify
from sparkprep.formats.vocabulary import check_options, open_text, text_blocks
from sparkprep.options import Rule
from sparkprep.storage import PathLike

MAX_WIDTH = 100_000
NUMBER = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|inf|infinity))"

Matrix = NDArray[np.float32]
# A block at a time: tokens, the width of each one's vector, and all the numbers. What is no number is NaN.
Entries = Iterator[tuple[pa.Array, Ints, Matrix]]

FORMATS = ("word2vec", "word2vec-binary", "glove", "fasttext", "ndjson")
_PADS = {"zeros": 0.0, "ones": 1.0}
_HEADER = re.compile(rb"\s*(\d{1,18})[ \t]+(\d{1,18})[ \t]*(?:\r*\n|\r|\Z)")  # The rows, and their width.
_REMEDY = "Save it as UTF-8, or give read_vectors its encoding"  # A task's --encoding does not apply.


def read_vectors(
    path: PathLike,
    *,
    format: str | None = None,
    special_tokens: Sequence[str] = SPECIAL_TOKENS,
    pad_vector: str = "zeros",
    max_words: int | None = None,
    encoding: str = "utf-8",
) -> tuple[Vocabulary, Vectors]:
    """Read pretrained word vectors: word2vec (text or binary), GloVe, fastText .vec or NDJSON.

    The special tokens get the first ids, and the words follow in the file's order. A token that is repeated in
    the file gets its last vector.

    Args:
        path: The file, which may be compressed.
        format: "word2vec", "word2vec-binary", "glove", "fasttext" or "ndjson". By default, it is detected.
        special_tokens: Tokens that get the first ids. Those that are not in the file get vectors of zeros.
        pad_vector: "zeros" or "ones", for the padding token. It overrides that token's vector in the file.
        max_words: Keep only this many words, from the start of the file. Special tokens do not count.
        encoding: The file's text encoding.

    Returns:
        The vocabulary and the vectors. Row `i` of the vectors belongs to id `i`.
    """
    check_options("read_vectors", max_words, special_tokens)
    Rule(str | None, one_of=FORMATS).check("read_vectors: format", format)
    Rule(str, one_of=tuple(_PADS)).check("read_vectors: pad_vector", pad_vector)
    if pad_vector != "zeros" and Vocabulary([], special_tokens=special_tokens).pad_id is None:
        raise ParameterError(
            f"read_vectors: pad_vector={pad_vector!r} needs a special token such as '<PAD>'."
        )
    file = open_text(path, encoding)
    limit = None if max_words is None else len(special_tokens) + max_words
    tokens, matrix = _gather(file, format, special_tokens, limit)
    vocabulary = Vocabulary(pa.array(tokens, pa.string()), special_tokens=special_tokens)
    if vocabulary.pad_id is not None:
        matrix[vocabulary.pad_id] = _PADS[pad_vector]
    return vocabulary, Vectors(matrix)


def _gather(
    file: TextFile, format: str | None, special_tokens: Sequence[str], limit: int | None
) -> tuple[list[str], Matrix]:
    """The special tokens and then the file's, up to `limit` in all, each with its last vector or zeros."""
    entries, announced, width = _entries(file, format)
    ids = {token: id_ for id_, token in enumerate(special_tokens)}
    data, count = bytearray(), 0  # It grows in place, so the matrix is never held twice.
    for tokens, widths, numbers in entries:
        width = width or _usual_width(file, widths.tolist())
        wrong, problem = widths != width, f"does not have width {width:,}"
        if not wrong.any():
            vectors = numbers.reshape(-1, width)
            wrong, problem = ~np.isfinite(vectors).all(axis=1), "holds a value that is not a finite number"
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(
                f"{file}, vector {count + row + 1:,}: the vector of {shorten(tokens[row].as_py())} {problem}. "
                "Mend or remove it."
            )
        rows = np.array([ids.setdefault(token, len(ids)) for token in tokens.to_pylist()])
        size, count = min(len(ids), limit or len(ids)), count + len(rows)
        data += bytes(4 * size * width - len(data))
        np.frombuffer(data, np.float32).reshape(size, width)[rows[rows < size]] = vectors[rows < size]
    if announced not in (None, count):
        raise InputError(
            f"{file} has {count:,} vectors, but its header says {announced:,}. Fetch it again, or mend the header."
        )
    if not data:
        raise InputError(f"{file} has no vectors. Check the path.")
    return list(ids)[:limit], np.frombuffer(data, np.float32).reshape(size, width)


def _entries(file: TextFile, format: str | None) -> tuple[Entries, int | None, int]:
    """The entries, and their number and width as the header gives them: None and 0 if there is no header."""
    stored = replace(file, encoding="utf-8").head()
    if other := identify(file.stored_head(decompress=True)):
        remedy = "Save its vectors as text" if "--format" in other[1] else other[1]
        raise InputError(f"{file} is {other[0]}. {remedy}.")
    head = file.head()
    if format == "ndjson" or (format is None and _NDJSON.match(head)):
        return _ndjson(file), None, 0
    header = _HEADER.match(head)
    if header and format == "glove" and len(head[header.end() :].lstrip().partition(b"\n")[0].split()) == 2:
        header = None  # Where vectors have one number, the first line can pass for a header.
    if not header and format == "word2vec-binary":
        raise InputError(f"{file} does not open with word2vec's header, `rows width`. Leave the format out.")
    if not header:
        return _text(file, 0), None, 0
    rows, width = int(header[1]), _usual_width(file, [int(header[2])])
    looks_binary = format != "glove" and _HEADER.match(stored) and _is_binary(stored[header.end() :])
    if format == "word2vec-binary" or looks_binary:
        return _binary(file, header.end(), width), rows, width
    return _text(file, width), rows, width


def _usual_width(file: TextFile, widths: Sequence[int]) -> int:
    """The commonest of the first few, so that a wrong first vector is the one that gets the blame."""
    width = mode(widths[:100])
    if not 1 <= width <= MAX_WIDTH:
        raise InputError(
            f"{file} has vectors of {width:,} numbers, outside the limit of 1 to {MAX_WIDTH:,}. Check that it "
            "has tokens, each with numbers such as 0.5, and spaces between."
        )
    return width


def _numbers(values: pa.Array) -> Matrix:
    try:
        return to_numpy(values.cast(pa.float32()))
    except pa.ArrowInvalid:
        is_number = pc.match_substring_regex(values, f"^{NUMBER}$")
        return to_numpy(pc.if_else(is_number, values, "nan").cast(pa.float32()))


# Text: a token and its numbers a line


def _text(file: TextFile, width: int) -> Entries:
    """A `width` comes from a header, which is passed over."""
    skip = int(width > 0)
    for _, block in text_blocks(file, _REMEDY):
        lines = pc.ascii_rtrim_whitespace(cut(block, *spans(block)))
        filled = np.flatnonzero(to_numpy(pc.binary_length(lines)))
        filled, skip = filled[skip:], 0 if len(filled) else skip
        if not len(filled):
            continue
        lines = lines.take(filled) if len(filled) < len(lines) else lines
        width = width or _first_width(file, lines[:100].to_pylist())
        # Split from the right, so that a token keeps the spaces inside it.
        fields = Ragged.of(pc.ascii_split_whitespace(lines, max_splits=width, reverse=True))
        tokens = pc.ascii_trim_whitespace(fields.values.take(from_numpy(fields.offsets[:-1])))
        is_value = np.ones(len(fields.values), bool)
        is_value[fields.offsets[:-1]] = False
        values = fields.values.filter(pa.array(is_value))
        too_wide = to_numpy(pc.match_substring_regex(tokens, rf"\s{NUMBER}$"))
        if too_wide.any():
            # If every value has a decimal point, the 66 of `route 66` is part of the token, not an extra value.
            if pc.all(pc.match_substring(values, ".")).as_py():
                too_wide &= ~to_numpy(pc.match_substring_regex(tokens, r"^[^.]*\s\d+$"))
            tokens = pc.if_else(too_wide, pc.replace_substring_regex(tokens, rf"(\s+{NUMBER})+$", ""), tokens)
        # A line that opens with a space and has only numbers is the vector of the space.
        yield pc.if_else(pc.equal(tokens, ""), " ", tokens), fields.lengths - 1 + too_wide, _numbers(values)


def _first_width(file: TextFile, lines: list[str]) -> int:
    tokens, widths = zip(*map(_split, lines), strict=True)
    width = _usual_width(file, widths)
    # Whole numbers may be item ids, but a column of fractions is part of the vectors.
    numbers = all(re.fullmatch(NUMBER, token) for token in tokens)
    if numbers and len(tokens) > 1 and 2 * sum("." in token for token in tokens) > len(tokens):
        raise InputError(f"{file} has numbers but no tokens. Put each vector's token first on its line.")
    return width


def _split(line: str) -> tuple[str, int]:
    """A token, and how many numbers follow it.

    >>> _split(". . . 0.1 -2e-3"), _split("1999 0.5")
    (('. . .', 2), ('1999', 1))
    """
    fields = line.encode().strip().rsplit(None, MAX_WIDTH + 1)
    count = sum(1 for _ in takewhile(re.compile(NUMBER.encode()).fullmatch, fields[:0:-1]))
    return b" ".join(fields[: len(fields) - count]).decode(), count


# word2vec's binary format: a header, then each token, a space, its float32s and perhaps an LF

MAX_TOKEN_BYTES = 10_000


def _is_binary(body: bytes) -> bool:
    """Whether what follows the header has bytes that are not text, and few lines that end in a number."""
    lines = [line.rstrip() for line in re.split(rb"[\r\n]+", body, maxsplit=40)[:40] if line.strip()]
    numeric = sum(bool(re.search(rb"[ \t][-+.,e0-9]*[0-9][-+.e ]*$", line[-40:])) for line in lines)
    return 2 * numeric < len(lines) and bool(re.search(rb"[^ -~\s]", body))


def _binary(file: TextFile, start: int, width: int) -> Entries:
    entry = re.compile(rb"(\n?)([^ \n\0]{0,%d}) (.{%d})" % (MAX_TOKEN_BYTES, 4 * width), re.DOTALL)
    rows, rest, token, gap = 0, b"", "", b""

    def broken(
        problem: str = "the file is cut off or damaged here", remedy: str = "Fetch it again"
    ) -> InputError:
        before = f", or the vector of {shorten(token)} before it does not have width {width:,}"
        return InputError(f"{file}, vector {rows + 1:,}: {problem}{before if rows else ''}. {remedy}.")

    for offset, chunk in replace(file, encoding="utf-8").chunks():  # As UTF-8, the bytes pass unchanged.
        rest += chunk if offset else chunk[start:]
        tokens, vectors, end = [], [], 0
        while found := entry.match(rest, end):
            if rows > 1 and found[1] != gap:  # Either every vector ends with a line feed, or none does.
                raise broken()
            try:
                token = found[2].decode(file.encoding)
            except UnicodeError:
                raise broken(f"the token is not valid {file.encoding}", _REMEDY) from None
            tokens.append(token)
            vectors.append(found[3])
            rows, gap, end = rows + 1, found[1], found.end()
        if tokens:
            yield pa.array(tokens), np.full(len(tokens), width), np.frombuffer(b"".join(vectors), "<f4")
        rest = rest[end:]
        if len(rest) > MAX_TOKEN_BYTES + 4 * width + 2:
            raise broken()
    if rest.strip():
        raise broken()


# `[token, vector]` in JSON: one a line, indented, or all in one array

_NDJSON = re.compile(rb'\s*(\[\s*)?\[\s*"([^"\\]|\\.)*"\s*,\s*\[')
# The numbers stay text for Arrow to parse: `json` would make a Python float of each.
_ENTRY = re.compile(rb'[\s,]*\[\s*("[^"\\]*(?:\\.[^"\\]*)*")\s*,\s*\[([^\]]*)\]\s*\]')
_ARRAY = re.compile(rb"\s*\[(?=\s*\[)")


def _ndjson(file: TextFile) -> Entries:
    array = _ARRAY.match(file.head())
    stop, rest, skip = 0, b"", array.end() if array else 0
    for offset, block in text_blocks(file, _REMEDY):
        stop, rest, skip = offset + len(block), rest + block[skip:], max(0, skip - len(block))
        tokens, texts, end = [], [], 0
        with suppress(ValueError):  # An entry whose token is no JSON string stays in the rest.
            while entry := _ENTRY.match(rest, end):
                tokens.append(json.loads(entry[1].decode()).encode())
                texts.append(entry[2].strip())
                end = entry.end()
        if tokens:
            values = Ragged.of(pc.split_pattern(pa.array(texts).view(pa.string()), ","))
            widths = values.lengths * list(map(bool, texts))
            yield pa.array(tokens, pa.string()), widths, _numbers(pc.ascii_trim_whitespace(values.values))
        rest = rest[end:]
        if len(rest) > 100 * MAX_WIDTH:  # No entry is so long, so reading on would not complete it.
            break
    if rest.strip(b" \t\r\n,") != (b"]" if array else b""):
        place = file.place(stop - len(rest.lstrip(b" \t\r\n,")))
        raise InputError(f'{place}: cut off, or not like ["token", [0.1, 0.2]]. Mend it, or fetch it again.')

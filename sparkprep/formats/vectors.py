"""Files of pretrained word vectors: word2vec (text or binary), GloVe, fastText's .vec and NDJSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkprep.assets.vectors import Vectors
from sparkprep.assets.vocabulary import SPECIAL_TOKENS, Vocabulary
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, to_numpy
from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.formats.files.signatures import identify
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.word_files import (
    PlacedLines,
    VectorFile,
    check_options,
    open_text,
    read_lines,
    text_blocks,
)
from sparkprep.options import Rule
from sparkprep.storage import PathLike

MAX_WIDTH = 100_000
NUMBER = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|inf|infinity))"

Matrix = NDArray[np.float32]
Entries = Iterator[tuple[pa.Array, Matrix]]  # Tokens and their vectors, a block at a time.


class VectorHeader(NamedTuple):
    """The first line of a word2vec or fastText file."""

    rows: int
    width: int
    size: int  # In bytes.

    @classmethod
    def of(cls, head: bytes) -> VectorHeader | None:
        found = re.match(rb"\s*(\d{1,18})[ \t]+(\d{1,18})[ \t]*(?:\r*\n|\r|\Z)", head)
        return cls(int(found[1]), int(found[2]), found.end()) if found else None

    def check_rows(self, file: TextFile, rows: int) -> None:
        if rows != self.rows:
            fewer = rows < self.rows
            raise InputError(
                f"{file} has {'fewer' if fewer else 'more'} vectors than its header says: {rows:,}, not "
                f"{self.rows:,}. Fetch it again, or mend the header."
            )


def check_width(file: TextFile, width: int) -> None:
    if not 1 <= width <= MAX_WIDTH:
        raise InputError(f"{file} has vectors of {width:,} numbers, outside the limit of 1 to {MAX_WIDTH:,}.")


def usual_width(widths: Ints) -> int:
    """The commonest of the first few, so that a wrong first vector is the one that gets the blame."""
    sample = widths[:100].tolist()
    return int(max(sample, key=sample.count))


def wrong_width(found: int, width: int) -> str:
    return f"the vector of {{}} has width {found:,}, not {width:,}. Mend or remove it."


def parse_numbers(tokens: PlacedLines, values: pa.Array, width: int) -> Matrix:
    """A row of `width` values for each token."""
    try:
        numbers = to_numpy(values.cast(pa.float32()))
        good = np.isfinite(numbers)
    except pa.ArrowInvalid:
        good = to_numpy(pc.match_substring_regex(values, f"^{NUMBER}$"))
        if good.all():
            raise
    if not good.all():
        place = int(good.argmin())
        value = shorten(values[place].as_py())
        tokens.refuse(
            place // width,
            f"the vector of {{}} holds {value}, which is not a finite number. Mend or remove it.",
        )
    return numbers.reshape(-1, width)


# From a file to a vocabulary and its matrix

FORMATS = ("word2vec", "word2vec-binary", "glove", "fasttext", "ndjson")
_PADS = {"zeros": 0.0, "ones": 1.0}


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
    file = VectorFile(**vars(open_text(path, encoding)))
    limit = None if max_words is None else len(special_tokens) + max_words
    tokens, matrix = _gather(file, _entries(file, format), special_tokens, limit)
    vocabulary = Vocabulary(pa.array(tokens, pa.string()), special_tokens=special_tokens)
    if vocabulary.pad_id is not None:
        matrix[vocabulary.pad_id] = _PADS[pad_vector]
    return vocabulary, Vectors(matrix)


def _entries(file: TextFile, format: str | None) -> Entries:
    stored = replace(file, encoding="utf-8").head()
    if other := identify(file.stored_head(decompress=True)):
        remedy = "Save its vectors as text" if "--format" in other[1] else other[1]
        raise InputError(f"{file} is {other[0]}. {remedy}.")
    head = file.head()
    if format == "ndjson" or (format is None and is_ndjson(head)):
        return read_ndjson(file)
    header = VectorHeader.of(head)
    if header and format == "glove" and len(head[header.size :].lstrip().partition(b"\n")[0].split()) == 2:
        header = None  # Where vectors have one number, the first line can pass for a header.
    if header:
        check_width(file, header.width)
        if format == "word2vec-binary" or (
            format != "glove" and VectorHeader.of(stored) and is_binary(stored[header.size :])
        ):
            return read_binary(file, header)
    elif format == "word2vec-binary":
        raise InputError(f"{file} does not open with word2vec's header, `rows width`. Leave the format out.")
    return read_text(file, header)


def _gather(
    file: TextFile, entries: Entries, special_tokens: Sequence[str], limit: int | None
) -> tuple[list[str], Matrix]:
    """The special tokens and then the file's, up to `limit` in all, each with its last vector or zeros."""
    ids = {token: id_ for id_, token in enumerate(special_tokens)}
    data = bytearray()  # It grows in place, so the matrix is never held twice.
    for tokens, vectors in entries:
        rows = np.array([ids.setdefault(token, len(ids)) for token in tokens.to_pylist()])
        size, width = min(len(ids), limit or len(ids)), vectors.shape[1]
        data += bytes(4 * size * width - len(data))
        np.frombuffer(data, np.float32).reshape(size, width)[rows[rows < size]] = vectors[rows < size]
    if not data:
        raise InputError(f"{file} has no vectors. Check the path.")
    return list(ids)[:limit], np.frombuffer(data, np.float32).reshape(size, width)


# Text: a token and its numbers a line, perhaps below a header


def read_text(file: TextFile, header: VectorHeader | None) -> Entries:
    width, rows, skip = header.width if header else 0, 0, int(header is not None)
    for lines in read_lines(file):
        lines = replace(lines, text=pc.ascii_rtrim_whitespace(lines.text))
        filled = np.flatnonzero(to_numpy(pc.binary_length(lines.text)))
        filled, skip = filled[skip:], 0 if len(filled) else skip
        if not len(filled):
            continue
        if len(filled) < len(lines.text):
            lines = PlacedLines(file, lines.text.take(filled), lines.offsets[filled])
        width = width or _first_width(lines)
        # Split from the right, so that a token keeps the spaces inside it.
        fields = Ragged.of(pc.ascii_split_whitespace(lines.text, max_splits=width, reverse=True))
        tokens = pc.ascii_trim_whitespace(fields.values.take(from_numpy(fields.offsets[:-1])))
        # A line that opens with a space and has only numbers is the vector of the space.
        named = replace(lines, text=pc.if_else(pc.equal(tokens, ""), " ", tokens))
        is_value = np.ones(len(fields.values), bool)
        is_value[fields.offsets[:-1]] = False
        values = fields.values.filter(pa.array(is_value))
        wrong = named.match(rf"\s{NUMBER}$")
        # If every value has a decimal point, the 66 of `route 66` is part of the token, not an extra value.
        if wrong.any() and pc.all(pc.match_substring(values, ".")).as_py():
            wrong &= ~named.match(r"^[^.]*\s\d+$")
        wrong |= fields.lengths != width + 1
        if wrong.any():
            row = int(wrong.argmax())
            token, found = _split(lines.text[row].as_py())
            replace(lines, text=pc.if_else(wrong, token, tokens)).refuse(row, wrong_width(found, width))
        rows += len(tokens)
        yield named.text, parse_numbers(named, values, width)
    if header:
        header.check_rows(file, rows)


def _first_width(lines: PlacedLines) -> int:
    tokens, widths = zip(*map(_split, lines.text[:100].to_pylist()), strict=True)
    width = usual_width(np.array(widths))
    if not width:
        lines.refuse(
            0, "expected a token and numbers such as 0.5, with spaces between, but found {}. Check the file."
        )
    # Whole numbers may be item ids, but a column of fractions is part of the vectors.
    numbers = all(re.fullmatch(NUMBER, token) for token in tokens)
    if numbers and len(tokens) > 1 and 2 * sum("." in token for token in tokens) > len(tokens):
        lines.refuse(0, "{} has numbers but no token. Put each vector's token first on its line.")
    check_width(lines.file, width)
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


def is_binary(body: bytes) -> bool:
    """Whether what follows the header has bytes that are not text, and few lines that end in a number."""
    lines = [line.rstrip() for line in re.split(rb"[\r\n]+", body, maxsplit=40)[:40] if line.strip()]
    numeric = sum(bool(re.search(rb"[ \t][-+.,e0-9]*[0-9][-+.e ]*$", line[-40:])) for line in lines)
    return 2 * numeric < len(lines) and bool(re.search(rb"[^ -~\s]", body))


def read_binary(file: TextFile, header: VectorHeader) -> Entries:
    size = 4 * header.width
    entry = re.compile(rb"(\n?)([^ \n\0]{0,%d}) (.{%d})" % (MAX_TOKEN_BYTES, size), re.DOTALL)
    rows, rest, token, gap = 0, b"", "", b""

    def misaligned(problem: str = "the file is damaged here", remedy: str = "") -> InputError:
        before = f", or the vector of {shorten(token)} before it does not have width {header.width:,}"
        return InputError(f"{file}, vector {rows + 1:,}: {problem}{before if rows else ''}.{remedy}")

    for offset, chunk in replace(file, encoding="utf-8").chunks():  # As UTF-8, the bytes pass unchanged.
        rest += chunk if offset else chunk[header.size :]
        tokens, vectors, end = [], [], 0
        while found := entry.match(rest, end):
            if rows > 1 and found[1] != gap:  # Either every vector ends with a line feed, or none does.
                raise misaligned()
            try:
                token = found[2].decode(file.encoding)
            except UnicodeError:
                remedy = " Give read_vectors its encoding."
                raise misaligned(f"the token is not valid {file.encoding}", remedy) from None
            tokens.append(token)
            vectors.append(found[3])
            rows, gap, end = rows + 1, found[1], found.end()
        matrix = np.frombuffer(b"".join(vectors), "<f4").reshape(-1, header.width)
        for row in np.flatnonzero(~np.isfinite(matrix).all(axis=1)).tolist():
            raise InputError(
                f"{file}, vector {rows - len(tokens) + row + 1:,}: the vector of {shorten(tokens[row])} holds "
                "a value that is not a finite number. Mend or remove it."
            )
        if tokens:
            yield pa.array(tokens, pa.string()), matrix
        rest = rest[end:]
        if len(rest) > MAX_TOKEN_BYTES + size + 2:
            raise misaligned()
    if rest.strip():
        name, space, vector = rest.lstrip(b"\n").partition(b" ")
        if rows >= header.rows or len(vector) >= size or not re.fullmatch(rb"[^\0\n]*", name):
            raise misaligned()
        if space:
            raise InputError(
                f"{file} has fewer vectors than its header says: it ends inside vector {rows + 1:,} of "
                f"{header.rows:,}, that of {shorten(name.decode(file.encoding, 'replace'))}. Fetch it again."
            )
    header.check_rows(file, rows)


# `[token, vector]` in JSON: one a line, indented, or all in one array

# The numbers stay text for Arrow to parse: `json` would make a Python float of each.
_ENTRY = re.compile(rb'[\s,]*(\[)\s*("[^"\\]*(?:\\.[^"\\]*)*")\s*,\s*\[([^\]]*)\]\s*\]')
_ARRAY = re.compile(rb"\s*\[(?=\s*\[)")


def is_ndjson(head: bytes) -> bool:
    return bool(re.match(rb'\s*(\[\s*)?\[\s*"([^"\\]|\\.)*"\s*,\s*\[', head))


def read_ndjson(file: TextFile) -> Entries:
    array = _ARRAY.match(file.head())
    start, rest, width, skip = 0, b"", 0, array.end() if array else 0
    for offset, block in text_blocks(file):
        start, rest, skip = offset + skip - len(rest), rest + block[skip:], max(0, skip - len(block))
        found, end = [], 0
        while entry := _ENTRY.match(rest, end):
            found.append(entry)
            end = entry.end()
        if found:
            offsets = np.array([entry.start(1) for entry in found]) + start
            tokens = PlacedLines(
                file, pa.array([_token(file, entry, start) for entry in found], pa.string()), offsets
            )
            vectors = pc.ascii_trim_whitespace(pa.array([entry[3] for entry in found]).view(pa.string()))
            values = Ragged.of(pc.split_pattern(vectors, ","))
            widths = values.lengths * to_numpy(pc.not_equal(vectors, ""))
            width = width or usual_width(widths)
            check_width(file, width)
            tokens.require(widths == width, wrong_width(widths[(widths != width).argmax()], width))
            yield tokens.text, parse_numbers(tokens, pc.ascii_trim_whitespace(values.values), width)
        start, rest = start + end, rest[end:]
        if len(rest) > 100 * MAX_WIDTH:  # No entry is so long, so reading on would not complete it.
            break
    if rest.strip(b" \t\r\n,") != (b"]" if array else b""):
        place = file.place(start + len(rest) - len(rest.lstrip(b" \t\r\n,")))
        raise InputError(
            f'{place}: cut off, or not of the form ["token", [0.1, 0.2]]. Mend it, or fetch it again.'
        )


def _token(file: TextFile, entry: re.Match[bytes], start: int) -> bytes:
    try:
        return json.loads(entry[2].decode()).encode()
    except ValueError:
        raise InputError(
            f"{file.place(start + entry.start(2))}: the token is not a valid JSON string. Mend it."
        ) from None

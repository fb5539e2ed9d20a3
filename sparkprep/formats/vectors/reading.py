"""From a file of vectors to a vocabulary and its matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparkprep.assets.vectors import Vectors
from sparkprep.assets.vocabulary import SPECIAL_TOKENS, Vocabulary
from sparkprep.columnar.lookup import MISSING, Lookup
from sparkprep.columnar.ragged import Ints
from sparkprep.errors import InputError, ParameterError
from sparkprep.formats.files.signatures import identify
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.vectors.binary import is_binary, read_binary
from sparkprep.formats.vectors.entries import Entries, Matrix, VectorHeader, check_width
from sparkprep.formats.vectors.ndjson import is_ndjson, read_ndjson
from sparkprep.formats.vectors.text import read_text
from sparkprep.formats.word_files import VectorFile, check_options, open_text, repeats
from sparkprep.options import Rule
from sparkprep.storage import PathLike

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
    Rule(str | None, one_of=tuple(FORMATS)).check("read_vectors: format", format)
    Rule(str, one_of=tuple(_PADS)).check("read_vectors: pad_vector", pad_vector)
    if pad_vector != "zeros" and Vocabulary([], special_tokens=special_tokens).pad_id is None:
        raise ParameterError(
            f"read_vectors: pad_vector={pad_vector!r} needs a special token such as '<PAD>'."
        )
    file = VectorFile(**vars(open_text(path, encoding)))
    limit = None if max_words is None else len(special_tokens) + max_words
    tokens, matrix = _gather(file, _entries(file, format), special_tokens, limit)
    _, first, last = repeats(tokens)
    first, last = first[:limit], last[:limit]
    vocabulary = Vocabulary(tokens.take(first), special_tokens=special_tokens)
    _move_rows(matrix, last, first)
    _move_rows(matrix, first, np.arange(len(first)))
    if vocabulary.pad_id is not None:
        matrix[vocabulary.pad_id] = _PADS[pad_vector]
    return vocabulary, Vectors(matrix[: len(first)])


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
) -> tuple[pa.Array, Matrix]:
    """The special tokens with zeros, then the entries. Past `limit` tokens, only repeats are held."""
    # A bytearray grows in place, so the matrix is never held twice, and no header is trusted with its size.
    parts, data, width, rows, known = [pa.array(special_tokens, pa.string())], bytearray(), 0, 0, None
    for tokens, vectors in entries:
        if not width:
            width, rows = vectors.shape[1], len(special_tokens)
            data += bytes(4 * width * rows)
        if known is not None:
            wanted = known(tokens) != MISSING
            tokens, vectors = tokens.filter(pa.array(wanted)), vectors[wanted]
        parts.append(tokens)
        data += vectors.data
        rows += len(tokens)
        if known is None and limit is not None and rows >= limit:
            distinct = pa.chunked_array(parts).unique()
            known = Lookup(distinct[:limit], np.arange(limit)) if len(distinct) >= limit else None
    if not width:
        raise InputError(f"{file} has no vectors. Check the path.")
    return pa.concat_arrays(parts), np.frombuffer(data, np.float32).reshape(rows, width)


def _move_rows(matrix: Matrix, sources: Ints, targets: Ints) -> None:
    """In place, a few rows at a time. No row may be a target before it is a source."""
    moved = np.flatnonzero(sources != targets)
    for part in np.array_split(moved, 1 + len(moved) * matrix.shape[1] // 2**20):
        matrix[targets[part]] = matrix[sources[part]]

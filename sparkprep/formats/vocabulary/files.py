"""Vocabulary files: a word a line, `word count` or `word id`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.vocabulary import MAX_ID, Vocabulary
from sparkprep.columnar.ragged import Bools, Ints, from_numpy, string_bytes, to_numpy
from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.formats.files.compression import compressed
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.vocabulary.entries import entries
from sparkprep.formats.word_files import PlacedLines, check_options, open_text, repeats
from sparkprep.options import Rule
from sparkprep.storage import Location, PathLike

_FORMAT = Rule(str, one_of=("words", "counts", "ids"))
SPECIAL_COUNT = 10**9  # Written for special tokens, so that any reader's minimum count keeps them.


def read_vocabulary(
    path: PathLike,
    format: str,
    *,
    min_count: int = 1,
    max_words: int | None = None,
    special_tokens: Sequence[str] = (),
    encoding: str = "utf-8",
    integers: bool = False,
) -> Vocabulary:
    """Read a vocabulary file.

    In the formats "words" and "counts", ids follow the file's order. A repeated word uses up an id each time
    that it occurs, and keeps the last one.

    Args:
        path: The file, which may be compressed.
        format: What each line holds: a word ("words"), a word and its count ("counts"), or a word and its
            id ("ids").
        min_count: With "counts", leave out the words whose count is lower than this.
        max_words: Keep only this many words: those with the highest counts, or else the lowest ids.
        special_tokens: Tokens such as `<PAD>`. With "words" and "counts", they get the first ids.
        encoding: The file's text encoding.
        integers: Whether the words are integer item ids.
    """
    _FORMAT.check("read_vocabulary: format", format)
    check_options("read_vocabulary", max_words, special_tokens)
    if format != "counts" and min_count > 1:
        raise ParameterError(
            f"read_vocabulary: min_count={min_count} needs format 'counts'. A file of {format} has no counts."
        )
    words, numbers = entries(open_text(path, encoding), format)
    special = to_numpy(pc.is_in(words.text, pa.array(special_tokens, pa.string())))
    if integers:
        words = _as_integers(words, special)
    if format == "counts":
        kept = special | (numbers >= min_count)
        words, numbers, special = words.filter(kept), numbers[kept], special[kept]
    distinct, first, last = repeats(words.text)
    wanted = last[~special[last]]
    rank = {"words": first[~special[last]], "counts": -numbers[wanted], "ids": numbers[wanted]}[format]
    wanted = wanted[np.argsort(rank, kind="stable")[:max_words]]
    if format == "ids":
        rows, ids = np.sort(np.append(wanted, last[special[last]])), numbers
        _check_ids(words, ids, rows)
        tokens, ids = words.text.take(rows), ids[rows]
    else:
        numbered = special | np.isin(distinct, distinct[wanted])
        numbered[first[special[first]]] = False
        rows, ids = wanted, np.cumsum(numbered) - 1 + len(special_tokens)
        tokens, ids = words.text.take(rows), ids[rows]
    counts = numbers[rows] if format == "counts" else None
    vocabulary = Vocabulary(tokens, ids=ids, counts=counts, special_tokens=special_tokens)
    if integers:
        table = vocabulary.table.set_column(0, "token", vocabulary.words.cast(pa.int64()))
        return Vocabulary.from_table(table, **vocabulary.facts)
    return vocabulary


def write_vocabulary(vocabulary: Vocabulary, path: PathLike, format: str) -> None:
    """Write a vocabulary file that `read_vocabulary` reads back with the same ids.

    Args:
        vocabulary: The vocabulary to write.
        path: The file to write, in UTF-8. A name such as `vocab.txt.gz` compresses it.
        format: What each line holds: a word ("words"), a word, a tab and its count ("counts"), or a word, a
            tab and its id ("ids").
    """
    _FORMAT.check("write_vocabulary: format", format)
    location, specials = Location.of(path), vocabulary.special_tokens
    ids = np.append(np.array([*specials.values()], np.int64), vocabulary.word_ids)
    counts = np.append(np.full(len(specials), SPECIAL_COUNT), vocabulary.table["count"].to_numpy())
    tokens = pa.concat_arrays([pa.array([*specials], pa.string()), vocabulary.words.cast(pa.string())])
    order = np.argsort(ids)
    tokens, ids, counts = tokens.take(order), ids[order], counts[order]

    def require(good: Bools, problem: str) -> None:
        if not good.all():
            token = shorten(tokens[int(good.argmin())].as_py())
            raise ParameterError(f"{location}: a file of {format} cannot hold the token {token}: {problem}")

    if not len(tokens):
        raise ParameterError(f"{location}: the vocabulary is empty, so there is nothing to write.")
    if format != "ids":
        require(ids == np.arange(len(ids)), "the id before it is unused. Use format 'ids'.")
    if format == "counts":
        require(counts > 0, "its count is not known. Use format 'words' or 'ids'.")
    way_out = "Change the token, or save to_dict() as JSON."
    require(
        ~to_numpy(pc.match_substring_regex(tokens, r"[\n\r\t]|^$")),
        f"it is empty or has a line break or a tab. {way_out}",
    )
    lines = tokens
    if format != "words":
        numbers = from_numpy(ids if format == "ids" else counts).cast(pa.string())
        lines = pc.binary_join_element_wise(tokens, numbers, "\t")
    data = string_bytes(pc.binary_join_element_wise(lines, "", "\n"))[0].tobytes()
    # The reader forgives stray spaces, quotes and the like, so it is the judge of what survives.
    try:
        back = entries(TextFile(location, "", len(data), content=data), format)[0].text[: len(tokens)]
    except InputError:
        back = tokens[:0]
    same = np.zeros(len(tokens), bool)
    same[: len(back)] = to_numpy(pc.equal(back, tokens[: len(back)]))
    require(same, f"it would be read back as something else. {way_out}")
    codec = TextFile(location, location.path, 0).compression
    location.write(compressed(data, codec) if codec else data)


def _as_integers(words: PlacedLines, special: Bools) -> PlacedLines:
    """The words as integers in one spelling, so that `07` and `7` are the same word."""
    words = replace(
        words, text=pc.if_else(special, words.text, pc.replace_substring_regex(words.text, r"\.0$", ""))
    )
    problem = "{} is not a 64-bit integer. Name it in special_tokens, or leave out integers=True."
    words.require(special | words.match(r"^-?\d{1,19}$"), problem)
    numbers = pc.if_else(special, "0", words.text).cast(pa.decimal128(19))
    wrapped = numbers.cast(pa.int64(), safe=False)
    words.require(to_numpy(pc.equal(wrapped.cast(numbers.type), numbers)), problem)
    return replace(words, text=pc.if_else(special, words.text, wrapped.cast(pa.string())))


def _check_ids(words: PlacedLines, ids: Ints, rows: Ints) -> None:
    hint = "If the numbers are counts, pass format 'counts'."
    words.require(ids < MAX_ID, f"the id of {{}} is past the limit of {MAX_ID - 1:,}. {hint}")
    again = np.setdiff1d(rows, rows[np.unique(ids[rows], return_index=True)[1]])
    if len(again):
        words.refuse(int(again[0]), f"{{}} has the id {ids[again[0]]}, as an earlier word does. {hint}")

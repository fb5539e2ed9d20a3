"""Vocabulary files: a word a line, `word count` or `word id`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.vocabulary import MAX_ID, Vocabulary, check_special_tokens
from sparkprep.columnar.ragged import Bools, Ints, from_numpy, string_bytes, to_numpy
from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.formats.csv import Delimited
from sparkprep.formats.files.parsing import blocks, cut, spans, undecodable
from sparkprep.formats.files.selection import format_of
from sparkprep.formats.files.text_file import TextFile, codec_name, compressed
from sparkprep.options import Rule
from sparkprep.storage import Location, PathLike

_FORMAT = Rule(str, one_of=("words", "counts", "ids"))
SPECIAL_COUNT = 10**9  # Written for special tokens, so that any reader's minimum count keeps them.


@dataclass(frozen=True)
class PlacedLines:
    """Text from some lines of a file, and the way back to those lines."""

    file: TextFile
    text: pa.Array
    offsets: Ints

    def filter(self, keep: Bools) -> PlacedLines:
        return PlacedLines(self.file, self.text.filter(pa.array(keep)), self.offsets[keep])

    def match(self, pattern: str) -> Bools:
        return to_numpy(pc.match_substring_regex(self.text, pattern))

    def refuse(self, row: int, problem: str) -> NoReturn:
        """`{}` in the problem stands for the row's text."""
        place = self.file.place(int(self.offsets[row]))
        raise InputError(f"{place}: {problem.replace('{}', shorten(self.text[row].as_py()), 1)}")

    def require(self, good: Bools, problem: str) -> None:
        if not good.all():
            self.refuse(int(good.argmin()), problem)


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
    else:
        numbered = special | np.isin(distinct, distinct[wanted])
        numbered[first[special[first]]] = False
        rows, ids = wanted, np.cumsum(numbered) - 1 + len(special_tokens)
    counts = numbers[rows] if format == "counts" else None
    tokens = words.text.take(rows)
    vocabulary = Vocabulary(tokens, ids=ids[rows], counts=counts, special_tokens=special_tokens)
    if integers:
        table = vocabulary.table.set_column(0, "token", vocabulary.words.cast(pa.int64()))
        return Vocabulary.from_table(table, **vocabulary.facts)
    return vocabulary


def repeats(tokens: pa.Array) -> tuple[Ints, Ints, Ints]:
    """Number the distinct tokens as they appear. Gives each row's, and each one's first and last row.

    >>> [part.tolist() for part in repeats(pa.array(["b", "a", "b"]))]
    [[0, 1, 0], [0, 1], [2, 1]]
    """
    distinct = to_numpy(tokens.dictionary_encode().indices)
    first = np.unique(distinct, return_index=True)[1]
    return distinct, first, len(tokens) - 1 - np.unique(distinct[::-1], return_index=True)[1]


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
    whole = pc.replace_substring_regex(words.text, r"\.0$", "")
    words = replace(words, text=pc.if_else(special, words.text, whole))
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


# A table whose header says where the words and the numbers are: `id,word,count`

NAMES = {
    "words": r"word|token|term|item",
    "counts": r"(?:\w+_)?(?:counts?|freq|frequency|occurrences|n)",
    "ids": r"(?:\w+_)?(?:id|idx|index)",
}


def word_table(file: TextFile, format: str) -> PlacedLines | None:
    """Each row as its word, a tab and its number. None without such a header."""
    header = re.match(rb"\s*?([^\r\n]{1,1000})[\r\n]", file.head())
    cells = re.split(r"[\t,;]", header[1].decode(errors="replace")) if header else []
    places = [_place(cells, kind) for kind in ("words", format)]
    if None in places or (places, len(cells)) == ([0, 1], 2):
        return None
    parser = Delimited.of([file], tabs=bool(header and b"\t" in header[1]))
    found = [_place(parser.schema.names, kind) for kind in ("words", format)]
    names = [parser.schema.names[place] for place in found if place is not None]
    if len(names) < 2:
        return None
    lines, offsets = [pa.array([], pa.string())], [np.zeros(0, np.int64)]
    for rows in parser.parse(file, 0, None, names):
        if rows.faults:
            row, fault = min(rows.faults.items())
            remedy = fault.remedy if fault.reason.startswith("invalid_") else "Mend the line"
            raise InputError(f"{file.place(int(rows.offsets[row]))}: {fault.cause}. {remedy}.")
        lines.append(pc.binary_join_element_wise(*(rows.columns[name] for name in names), "\t"))
        offsets.append(rows.offsets)
    return PlacedLines(file, pa.concat_arrays(lines), np.concatenate(offsets))


def _place(cells: list[str], kind: str) -> int | None:
    named = (place for place, cell in enumerate(cells) if re.fullmatch(NAMES[kind], cell.strip('" ').lower()))
    return next(named, None)


# The words and numbers in a file, in whatever layout it was saved

_NUMBER = r'"?(?P<number>\d{1,18}|\d{1,3}(?:,\d{3}){1,5})(?:\.00?)?"?'
_CSV = (
    r'^ *(?P<word>"(?:[^"]|"")+"|[^{0}]+|{0}) *{0}{1}'
    + _NUMBER.replace("{", "{{").replace("}", "}}")
    + "[ {0}]*$"
)
# Patterns for a line, and whether each uses CSV quoting. The one that fits most lines wins, or the first in a tie.
_LAYOUTS = {
    rf"^(?P<word>[^\t]+)\t+ *{_NUMBER}[ \t]*$": False,
    _CSV.format(";", " *"): True,
    _CSV.format(",", " +"): True,
    rf"^[ \t]*(?P<word>[^ \t][^\t]*?)[ \t]+{_NUMBER}[ \t]*$": False,
    _CSV.format(",", " *"): True,
}
_HEADER = re.compile(
    rf'(?i).*\w"?[ \t,;]+"?(?:(?P<counts>{NAMES["counts"]})|(?P<ids>{NAMES["ids"]}))[" \t,;]*'
)


def entries(file: TextFile, format: str) -> tuple[PlacedLines, Ints]:
    """Each line's word and number."""
    if format_of(file.name) == "jsonl":
        raise InputError(f"{file} is JSON. Load its list or mapping, and pass that to Vocabulary().")
    table = None if format == "words" else word_table(file, format)
    lines = table or read_lines(file)
    blank = lines.match(r"^[ \t\r]*$" if format == "words" else r"^[ \t\r,;]*$")
    if blank.all():
        raise InputError(f"{file} has no words. Check the path.")
    if format == "words":
        if lines.match("^[^ ]$").sum() > (~blank).sum() / 2:  # In a list of characters, a space is one too.
            blank &= ~lines.match("^ $")
        words = _trimmed(lines.filter(~blank))
        _check_no_numbers(words, r"[ \t,;]+", "Pass format 'counts' or 'ids'.")
        if len(words.text) > 2 and words.match(r"^\d+[ \t,;]+\D")[1:].all():
            words.refuse(1, "every word opens with a number, as {} does. Keep only the words in the file.")
        words.require(~words.match("\t"), "the word {} holds a tab. Keep only the words in the file.")
        return words, np.zeros(len(words.text), np.int64)
    lines = lines.filter(~blank) if table else _below_header(lines.filter(~blank), format)
    sample = replace(lines, text=lines.text[:1000])
    layout = max(_LAYOUTS, key=lambda pattern: sample.match(pattern).sum())
    fields = pc.extract_regex(lines.text, layout)
    lines.require(
        to_numpy(fields.is_valid()),
        f"expected a word, then its {format[:-1]} as a whole number, but found {{}}. "
        "Mend the line, or pass another format.",
    )
    words = _trimmed(replace(lines, text=fields.field("word")))
    quoted = words.match('^"([^"]|"")+"$')
    if _LAYOUTS[layout] or (quoted.all() and len(quoted) > 1):
        inner = pc.replace_substring(pc.utf8_slice_codeunits(words.text, 1, -1), '""', '"')
        words = replace(words, text=pc.if_else(quoted, inner, words.text))
    if "\\t+" not in layout:
        _check_no_numbers(words, " +", f"Keep only the word and its {format[:-1]} on each line.")
    numbers = to_numpy(pc.replace_substring(fields.field("number"), ",", "").cast(pa.int64()))
    if format == "counts" and _ends_in_a_total(words, numbers):
        return words.filter(np.arange(len(numbers)) < len(numbers) - 1), numbers[:-1]
    return words, numbers


def _ends_in_a_total(words: PlacedLines, counts: Ints) -> bool:
    named = words.text[-1].as_py().lower().rstrip(":") in ("total", "grand total", "sum")
    return named and len(counts) > 2 and bool(counts[-1] == counts[:-1].sum())


def _trimmed(words: PlacedLines) -> PlacedLines:
    """The words without surrounding spaces. A word that is only spaces is kept as it is."""
    text = pc.ascii_trim(words.text, " \t\r")
    return replace(words, text=pc.if_else(pc.equal(text, ""), words.text, text))


def _below_header(lines: PlacedLines, format: str) -> PlacedLines:
    """The lines without a header such as `word,count`, and a title above it."""
    entry = np.any([replace(lines, text=lines.text[:10]).match(pattern) for pattern in _LAYOUTS], axis=0)
    for row, line in enumerate(lines.text[: len(entry) - 1].to_pylist()):
        if len(line) < 200 and (header := _HEADER.fullmatch(line)) and entry[:row].sum() <= 1:
            if header.lastgroup != format:
                lines.refuse(
                    row, f"the header {{}} announces {header.lastgroup}, not {format}. Pass that format."
                )
            return lines.filter(np.arange(len(lines.text)) > row)
    return lines


def _check_no_numbers(words: PlacedLines, separator: str, remedy: str) -> None:
    """Refuse a number after every word, which suggests an extra column. `class 1`, `class 2` are accepted."""
    pattern = rf"(.){separator}\d+$"
    below = words.text[1:]  # The first line may be a header.
    if words.match(pattern)[1:].all() and len(pc.replace_substring_regex(below, pattern, r"\1").unique()) > 1:
        words.refuse(1, f"every word ends in a number, as {{}} does. {remedy}")


# Opening a file of words, stop words or vectors


def check_options(caller: str, max_words: int | None, special_tokens: Sequence[str]) -> None:
    Rule(int | None, at_least=1).check(f"{caller}: max_words", max_words)
    check_special_tokens(caller, special_tokens)


def open_text(path: PathLike, encoding: str) -> TextFile:
    encoding = codec_name(encoding)
    location = Location.of(path)
    if not location.info().is_file:
        problem = "is a folder. Name one file" if location.exists() else "does not exist. Check the path"
        raise InputError(f"{location} {problem}.")
    if format_of(location.path) in ("packed", "parquet", "arrow"):
        raise InputError(f"{location} is an archive or a table. Unpack it, or save it as text.")
    return TextFile.of(location, encoding).in_memory()


def text_blocks(file: TextFile, remedy: str = "") -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines of valid UTF-8. A `remedy` takes the place of --encoding."""
    for offset, block in blocks(file, newline=file.newline()):
        if fault := undecodable(file, block, np.array([0]), np.array([len(block)]), offset).get(0):
            if remedy and "--encoding" in fault.remedy:
                fault = fault._replace(remedy=remedy)
            raise InputError(fault.message(file.place(fault.at[1] if fault.at else offset), ""))
        yield offset, block


def read_lines(file: TextFile) -> PlacedLines:
    parts = dict(text_blocks(file))
    starts, ends = spans(text := b"".join(parts.values()))
    return PlacedLines(file, cut(text, starts, ends), starts + min(parts, default=0))

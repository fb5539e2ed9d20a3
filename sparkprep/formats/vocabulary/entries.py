"""The words and numbers in a vocabulary file, in whatever layout it was saved."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ints, to_numpy
from sparkprep.errors import InputError
from sparkprep.formats.files.selection import format_of
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.vocabulary.table import NAMES, word_table
from sparkprep.formats.word_files import PlacedLines, read_lines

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
    parts = [PlacedLines(file, *table)] if table else list(read_lines(file))
    parts = parts or [PlacedLines(file, pa.array([], pa.string()), np.zeros(0, np.int64))]
    text = pa.concat_arrays([part.text for part in parts])
    lines = PlacedLines(file, text, np.concatenate([part.offsets for part in parts]))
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

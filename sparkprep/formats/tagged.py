"""Tagged sentences in CoNLL and CoNLL-U files.

Such a file has a word a line, and a blank line between sentences. A row is a sentence, and a column is a list.
"""

from __future__ import annotations

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, Ints, Ragged, from_numpy, to_numpy
from sparkprep.errors import InputError
from sparkprep.formats.files.parsing import (
    LONG_LINE,
    Fault,
    Parsed,
    ParsedRows,
    blocks,
    cut,
    sections,
    spans,
    too_large,
    undecodable,
)
from sparkprep.formats.files.text_file import TextFile, size_limit

_WORDS = pa.list_(pa.string())
_CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_BLANK = rb"[ \t\r]*"
_NO_WORD = r"^\d+[-.]\d+\t"  # A range (3-4) or an empty node (8.1).
_SPAN_TAG = re.compile(rb"[Oo_-]|([BIESLU]-.+|[BI])")
_UPOS = set(b"ADJ ADP ADV AUX CCONJ CONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X".split())
# As a spreadsheet or pandas saves it.
_HEADER = re.compile(
    rb"(?i)(?:[^\t]+\t)?(?:token|word|form)s?(?:\t[^\t]+)*\t(?:\w+_)?(?:tags?|labels?|ner|u?pos|bio|iob|entity)"
)


@dataclass(frozen=True)
class Conll:
    """Fields are separated by tabs, or by spaces in a line that has no tab. `#` may be a word."""

    width: int
    tabs: bool
    numbered: bool = False  # Whether the first column counts the words of each sentence.
    spans: Sequence[int] = ()  # The columns of tags such as B-LOC.
    has_upos: bool = False  # Whether the fourth column is that of CoNLL-U.

    @classmethod
    def of(cls, files: Sequence[TextFile]) -> Conll:
        for file in files:
            for _, block in blocks(file, newline=file.newline(), long_lines=True):
                lines = [] if block is LONG_LINE else block[: 1 << 16].split(b"\n")[:-1] or [block[: 1 << 16]]
                lines = [line.strip() for line in lines if not re.match(rb"\s*$|-DOCSTART-", line)]
                lines = [line for line in lines if not re.match(rb"#\s", line)] or lines
                if lines:
                    return cls._of_lines(lines[1:] if lines[1:] and _HEADER.fullmatch(lines[0]) else lines)
        raise InputError(f"{files[0]} is empty: it has no sentence within {size_limit()}.")

    @classmethod
    def _of_lines(cls, lines: list[bytes]) -> Conll:
        rows = [re.split(rb" *\t\s*" if b"\t" in line else rb" +", line) for line in lines]
        width = Counter(map(len, rows)).most_common(1)[0][0]
        rows = [row for row in rows if len(row) == width and not re.match(rb"#|\d+[-.]\d+$", row[0])]
        numbers = [int(row[0]) if re.fullmatch(rb"\d{1,9}", row[0]) else -1 for row in rows]
        counting = sum(this in (0, 1) or this == last + 1 > 0 for last, this in pairwise([-1, *numbers]))
        numbered = width > 1 and counting > 0.9 * len(rows) and (width > 2 or len(set(numbers)) > 1)
        columns = [set(column) for column in zip(*rows, strict=True)]
        tags = [[_SPAN_TAG.fullmatch(value) for value in column] for column in columns]
        spans = [
            at for at, own in enumerate(tags) if at > numbered and all(own) and any(m and m[1] for m in own)
        ]
        has_upos = numbered and width > 3 and columns[3] - {b"_"} <= _UPOS and bool(columns[3] & _UPOS)
        return cls(width, any(b"\t" in line for line in lines), numbered, spans, has_upos)

    @property
    def tag_columns(self) -> list[str]:
        """Those that may hold the tags. It is the last, unless the layout speaks against that."""
        places = [*range(1 + self.numbered, self.width)]
        if self.numbered:
            places = [*self.spans] or places
        elif not self.spans or self.width - 1 in self.spans:
            places = places[-1:]
        return [f"_c{place}" for place in places]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(f"_c{position}", _WORDS) for position in range(self.width)])

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        for offset, block in sections(file, start, stop, _BLANK):
            text = _Paragraphs(file, offset, block)
            lines = text.lines
            has_tab = to_numpy(pc.match_substring(lines, "\t"))
            if b" " in text.block:
                spaced = pc.replace_substring_regex(lines, " +", "\t")
                lines = pc.if_else(pc.match_substring(lines, "\t"), lines, spaced)
            if b"\t\t" in text.block or b" \t" in text.block or b"\t " in text.block:
                lines = pc.replace_substring_regex(lines, "[ \t]*\t[ \t]*", "\t")
            fields = Ragged.of(pc.split_pattern(lines, "\t"))
            breaks = text.blank | _begins(lines, "-DOCSTART-")
            if offset <= len(codecs.BOM_UTF8) and _HEADER.fullmatch(lines[0].as_py().encode()):
                breaks[0] = True
            # Some corpora put comments above a sentence. Their number of fields distinguishes them from the word "#".
            remark = _begins(lines, "#\t") | _begins(lines, "# ")
            remark &= (fields.lengths != self.width) | (self.tabs & ~has_tab)
            words = np.cumsum(~remark & ~breaks)
            remark &= words == np.maximum.accumulate(np.where(breaks, words, 0))
            if self.numbered:
                remark = to_numpy(pc.match_substring_regex(lines, f"^#|{_NO_WORD}"))
            positions = {name: self.schema.names.index(name) for name in names}
            yield text.rows(fields, ~breaks & ~remark, breaks, self.width, positions)


@dataclass(frozen=True)
class ConllU:
    """Ranges (3-4) and empty nodes (8.1) are not words. `sent_id` and `text` come from the comments."""

    width: int = len(_CONLLU)  # Some corpora leave out the last columns.

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            dict.fromkeys(_CONLLU[: self.width], _WORDS) | {"sent_id": pa.string(), "text": pa.string()}
        )

    def parse(self, file: TextFile, start: int, stop: int | None, names: Sequence[str]) -> Parsed:
        for offset, block in sections(file, start, stop, _BLANK):
            text = _Paragraphs(file, offset, block)
            lines, comments = text.lines, _begins(text.lines, "#")
            words = ~text.blank & ~comments & ~to_numpy(pc.match_substring_regex(lines, _NO_WORD))
            positions = {name: _CONLLU.index(name) for name in names if name in _CONLLU}
            fields = Ragged.of(pc.split_pattern(lines, "\t"))
            rows = text.rows(fields, words, text.blank, self.width, positions)
            if "upos" in names:
                rows.columns["upos"] = _null_if_unspecified(rows.columns["upos"])
            sentence = np.cumsum(text.blank)
            for name in set(names) - set(_CONLLU):
                key = rf"^#\s*{name}\s*=\s*"
                line_of = np.full(sentence[-1] + 1, -1)
                found = np.flatnonzero(to_numpy(pc.match_substring_regex(lines, key)))
                line_of[sentence[found]] = found
                chosen = line_of[np.unique(sentence[words])]
                values = lines.take(pa.array(chosen, mask=chosen < 0))
                rows.columns[name] = pc.replace_substring_regex(values, key, "")
            yield rows


class _Paragraphs:
    """The lines of a block of whole sentences."""

    def __init__(self, file: TextFile, offset: int, block: bytes) -> None:
        starts, ends = spans(block)
        self.file, self.block, self.offsets = file, block, starts + offset
        self.faults = undecodable(file, block, starts, ends)
        if block is LONG_LINE:
            self.faults[0] = too_large("Put a blank line between sentences")
        bad = list(self.faults)
        ends[bad] = starts[bad]
        self.lines = pc.ascii_trim(cut(block, starts, ends), " \t\r")
        self.blank = to_numpy(pc.binary_length(self.lines)) == 0
        self.blank[bad] = False

    def rows(
        self, fields: Ragged, words: Bools, breaks: Bools, width: int, positions: dict[str, int]
    ) -> ParsedRows:
        lines = np.flatnonzero(words)
        firsts = np.flatnonzero(np.diff(np.cumsum(breaks)[lines], prepend=-1))
        edges, counts = np.append(firsts, len(lines)), fields.lengths[lines]
        columns = {}
        for name, position in positions.items():
            at = fields.offsets[lines] + np.minimum(position, counts - 1)
            columns[name] = Ragged(fields.values.take(from_numpy(at)), edges).to_arrow()
        faults: dict[int, Fault] = {}
        for word in np.flatnonzero((counts != width) | np.isin(lines, list(self.faults))).tolist():
            line = int(lines[word])
            short = Fault("wrong_field_count", f"expected {width} fields but found {counts[word]}")
            fault = self.faults.get(line, short)._replace(at=(self.file, int(self.offsets[line])))
            faults.setdefault(int(np.searchsorted(firsts, word, "right")) - 1, fault)
        return ParsedRows(columns, self.offsets[lines[firsts]], faults)


def _begins(lines: pa.Array, prefix: str) -> Bools:
    return to_numpy(pc.starts_with(lines, prefix))


def _null_if_unspecified(lists: pa.Array) -> pa.Array:
    """A sentence whose every tag is "_" is untagged."""
    tags = Ragged.of(lists)
    given: Ints = np.append(0, np.cumsum(~to_numpy(pc.match_like(tags.values, r"\_"))))
    tagged = np.diff(given[tags.offsets]) > 0
    kept = tags.filter(np.repeat(tagged, tags.lengths))
    return Ragged(kept.values, kept.offsets, tagged).to_arrow()

"""Tagged sentences: CoNLL and CoNLL-U files, and the check of tokens against tags for any format.

Such a file has a word a line, and a blank line between sentences. A row is a sentence, and a column is a list.
"""

from __future__ import annotations

import codecs
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, Ints, Ragged, from_numpy, to_numpy
from sparkprep.errors import InputError, shorten
from sparkprep.formats.files.column_names import FILE, OFFSET, SKIPPED
from sparkprep.formats.files.parsing import (
    LONG_LINE,
    Fault,
    ParsedRows,
    blocks,
    cut,
    spans,
    too_large,
    undecodable,
)
from sparkprep.formats.files.text_file import TextFile, is_too_large, size_limit
from sparkprep.formats.reading import reasons, without

_WORDS = pa.list_(pa.string())
_CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_END = 1 << 62  # Past any offset.
_BLANK = re.compile(rb"^[ \t\r]*\n", re.MULTILINE)
_TO_LAST_BLANK = re.compile(rb".*^[ \t\r]*\n", re.MULTILINE | re.DOTALL)
# As a spreadsheet or pandas saves it.
_HEADER = re.compile(
    rb"(?i)(?:[^\t]+\t)?(?:token|word|form)s?(?:\t[^\t]+)*\t(?:\w+_)?(?:tags?|labels?|ner|u?pos|bio|iob|entity)"
)


@dataclass(frozen=True)
class Conll:
    """Fields are separated by tabs, or by spaces in a line that has no tab. `#` is a word like any other."""

    width: int
    tabs: bool

    @classmethod
    def of(cls, files: Sequence[TextFile]) -> Conll:
        for file in files:
            for _, block in blocks(file, newline=file.newline(), long_lines=True):
                if block is LONG_LINE:
                    continue
                lines = [line.strip() for line in block[: 1 << 16].split(b"\n")]
                lines = [line for line in lines if line and not line.startswith(b"-DOCSTART-")]
                lines = [line for line in lines if not line.startswith(b"# ")] or lines
                if lines:
                    shapes = Counter(
                        len(re.split(rb"\t\s*" if b"\t" in each else rb" +", each)) for each in lines
                    )
                    return cls(shapes.most_common(1)[0][0], any(b"\t" in line for line in lines))
        raise InputError(f"{files[0]} is empty: it has no sentence within {size_limit()}.")

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(f"_c{position}", _WORDS) for position in range(self.width)])

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        for text in _paragraphs(file, start, stop):
            if isinstance(text, int):
                yield _too_large(text, self.schema)
                continue
            lines = text.lines
            has_tab = to_numpy(pc.match_substring(lines, "\t"))
            if b" " in text.block:
                spaced = pc.replace_substring_regex(lines, " +", "\t")
                lines = pc.if_else(pc.match_substring(lines, "\t"), lines, spaced)
            if b"\t\t" in text.block or b" \t" in text.block or b"\t " in text.block:
                lines = pc.replace_substring_regex(lines, "[ \t]*\t[ \t]*", "\t")
            fields = Ragged.of(pc.split_pattern(lines, "\t"))
            breaks = text.blank | _begins(lines, "-DOCSTART-")
            if text.offsets[0] <= len(codecs.BOM_UTF8) and _HEADER.fullmatch(
                lines.view(pa.binary())[0].as_py()
            ):
                breaks[0] = True
            # Some corpora put comments above a sentence. Their number of fields distinguishes them from the word "#".
            remark = _begins(text.lines, "# ") & ((fields.lengths != self.width) | (self.tabs & ~has_tab))
            words = np.cumsum(~remark & ~breaks)
            remark &= words == np.maximum.accumulate(np.where(breaks, words, 0))
            positions = {name: self.schema.names.index(name) for name in names}
            yield text.rows(fields, ~breaks & ~remark, breaks, self.width, positions)


def is_conllu(file: TextFile) -> bool:
    return bool(re.match(rb"(#.*\n|\r?\n)*1(-\d+)?(\t[^\t\n]*){9}\n", file.head()))


class ConllU:
    """Ranges (3-4) and empty nodes (8.1) are not words. `sent_id` and `text` come from the comments."""

    schema = pa.schema(
        [*((name, _WORDS) for name in _CONLLU), ("sent_id", pa.string()), ("text", pa.string())]
    )

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        for text in _paragraphs(file, start, stop):
            if isinstance(text, int):
                yield _too_large(text, self.schema)
                continue
            lines, comments = text.lines, _begins(text.lines, "#")
            words = ~text.blank & ~comments & ~to_numpy(pc.match_substring_regex(lines, r"^\d+[-.]\d+\t"))
            positions = {name: _CONLLU.index(name) for name in names if name in _CONLLU}
            rows = text.rows(
                Ragged.of(pc.split_pattern(lines, "\t")), words, text.blank, len(_CONLLU), positions
            )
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


def _paragraphs(file: TextFile, start: int, stop: int | None) -> Iterator[_Paragraphs | int]:
    """Blocks of whole sentences. One past the size limit is never held whole: only its offset is given."""
    start = _blank_after(file, start) if start else 0
    if start == _END:
        return
    stop = None if stop is None else _blank_after(file, stop)
    if stop is not None and start >= stop:
        return
    pending: list[bytes] = []
    passing = False  # Whether the rest of such a sentence is still to come.
    for offset, block in blocks(file, start, stop, file.newline(), long_lines=True):
        start = start if pending else offset
        end = blank.start() if (blank := _BLANK.search(block)) else len(block)
        if not passing and (block is LONG_LINE or is_too_large(offset + end - start)):
            pending, passing = [], True
            yield start
        if passing:
            start = offset = offset + end
            block, passing = block[end:], not blank
        if whole := _TO_LAST_BLANK.match(block):
            yield _Paragraphs(file, start, b"".join([*pending, whole[0]]))
            start, pending, block = offset + whole.end(), [], block[whole.end() :]
        if block:
            pending.append(block)
    if pending:
        yield _Paragraphs(file, start, b"".join(pending))


def _too_large(offset: int, schema: pa.Schema) -> ParsedRows:
    columns = {field.name: pa.nulls(1, field.type) for field in schema}
    return ParsedRows(columns, np.array([offset]), {0: too_large("Put a blank line between sentences")})


def _blank_after(file: TextFile, position: int) -> int:
    for offset, block in blocks(file, position, newline=file.newline(), long_lines=True):
        if blank := _BLANK.search(block):
            return offset + blank.start()
    return _END


def _begins(lines: pa.Array, prefix: str) -> Bools:
    return to_numpy(pc.starts_with(lines, prefix))


def _null_if_unspecified(lists: pa.Array) -> pa.Array:
    """A sentence whose every tag is "_" is untagged."""
    tags = Ragged.of(lists)
    given: Ints = np.append(0, np.cumsum(~to_numpy(pc.match_like(tags.values, r"\_"))))
    tagged = np.diff(given[tags.offsets]) > 0
    kept = tags.filter(np.repeat(tagged, tags.lengths))
    return Ragged(kept.values, kept.offsets, tagged).to_arrow()


# A list of tokens and a list of tags, from any format, checked against each other


@dataclass(frozen=True)
class Sentences:
    tokens: str
    tags: str | None
    carried: dict[str, str]  # Each further output column's name in the input.
    skip: bool
    source: str
    locate: Callable[[str, int], str] | None = None

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return map(self._checked, batches)

    def _checked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        tokens = _words(batch.column(self.tokens))
        tags = _words(batch.column(self.tags)) if self.tags else pa.nulls(batch.num_rows, _WORDS)
        ours, theirs = Ragged.of(tokens).lengths, Ragged.of(tags).lengths
        checked = to_numpy(tags.is_valid())
        if SKIPPED in batch.schema.names:
            checked = checked & to_numpy(batch.column(SKIPPED).is_null())
        faults = {
            row: Fault(
                "length_mismatch", f"{ours[row]} tokens but {theirs[row]} tags", "Give each token a tag"
            )
            for row in np.flatnonzero((ours != theirs) & checked).tolist()
        }
        if faults and not self.skip:
            row, fault = min(faults.items())
            raise InputError(fault.message(self._place(batch, row, tokens)))
        skipped = reasons(faults, batch.num_rows)
        if SKIPPED in batch.schema.names:
            skipped = pc.coalesce(batch.column(SKIPPED).cast(pa.string()), skipped)
        columns = [*without([tokens, tags], faults), *map(batch.column, self.carried.values()), skipped]
        return pa.RecordBatch.from_arrays(columns, ["tokens", "tags", *self.carried, SKIPPED])

    def _place(self, batch: pa.RecordBatch, row: int, tokens: pa.Array) -> str:
        if self.locate:
            return self.locate(batch.column(FILE)[row].as_py(), batch.column(OFFSET)[row].as_py())
        words = " ".join(map(str, (tokens[row].as_py() or [])[:20]))
        values = "".join(
            f", {name} {shorten(batch.column(each)[row].as_py())}" for name, each in self.carried.items()
        )
        return f"{self.source}, the row with tokens {shorten(words)}{values}"


def _words(lists: pa.Array) -> pa.Array:
    rows = Ragged.of(lists)
    return rows.with_values(rows.values.cast(pa.string())).to_arrow()

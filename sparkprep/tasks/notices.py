"""Findings on what a job left unused or assumed, judged from the start of a few files."""

from __future__ import annotations

import csv
import json
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise

from sparkprep.columnar.ragged import is_list
from sparkprep.dataset.manifest import Manifest
from sparkprep.errors import shorten
from sparkprep.finding import Finding, note, serious
from sparkprep.formats.csv import Delimited
from sparkprep.formats.files.column_names import listed
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.head import Head
from sparkprep.reading.source import RowSource
from sparkprep.tasks.column_inference import Header
from sparkprep.tasks.recipe import Recipe

Sample = Sequence[tuple[TextFile, list[str]]]
_SEPARATORS = {"\t": "tsv", ",": "csv", ";": "csv", "|": "csv"}
_WRAPPED = 0.25  # The share of lines that fill the width and stop in mid-sentence.
# Only these names, since HTML tags and [sic] are text.
_NAMES = "unk|oov|pad|bos|eos|sos|eod|eol|sep|cls|mask"
_MARKER = re.compile(rf"(?i:<(?:{_NAMES}|/?s)>)|\[(?:{_NAMES.upper()})\]|<\|\w{{1,40}}\|>")
_BRACKETED = re.compile(r"<[^<>\s]{1,40}>|\[[^\[\]\s]{1,40}\]")


def text_findings(heads: Sequence[tuple[str, Head]], recipe: Recipe, manifest: Manifest) -> Iterator[Finding]:
    """`heads` are those of the task's columns of text, each with the column's name."""
    texts: list[str] = []
    lines = []
    for name, head in heads:
        sample = list(head.sample())
        texts += (text for _, own in sample for text in own)
        if head.is_plain and name == head.column:  # The sides of parallel files are text by definition.
            lines += [(file, own, head.has_lines) for file, own in sample]
    if not recipe.format:
        yield from records_as_text([(file, own) for file, own, _ in lines])
    if recipe.shuffles_lines:
        yield from shuffled_prose([(file, own) for file, own, by_line in lines if by_line])
    lists = {field.name for field in manifest.inputs if is_list(field.type)}
    ready = all(name in lists for name, _ in heads)
    yield from misread_markers(texts, recipe, manifest, ready)


def unused(columns: Collection[str], used: Collection[str], where: str | None) -> list[str]:
    """A column is used through one of its fields too, or by being spelled in the condition.

    >>> unused(["id", "pair", "month", "on"], ["pair.en"], "Month = 1")
    ['id', 'on']
    """
    roots = {each[: dot.start()] for each in used for dot in re.finditer(r"\.", each)} | set(used)
    return [
        name
        for name in columns
        if name not in roots
        and not (where and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", where, re.IGNORECASE))
    ]


def unused_note(names: list[str]) -> Finding:
    which = "This column was" if len(names) == 1 else "These columns were"
    return note(
        "unused_columns", f"{which} not read: {listed(names)}. --keep-col carries a column into the dataset."
    )


def assumed_header(source: RowSource, header: Header) -> Iterator[Finding]:
    """Nothing shows that the first row holds names, unless a column was found by one."""
    head = next(iter(source.heads.values()), None)
    if head and isinstance(head.parser, Delimited) and head.parser.header and not header.by_name:
        row = ", ".join(shorten(name) for name in head.parser.schema.names[:8])
        yield serious(
            "assumed_header",
            f"{header.source}: no column was found by name, and this row was taken for the header: {row}. "
            "If it is data, pass --no-header. If not, choose a column by its name.",
        )


def records_as_text(sample: Sample) -> Iterator[Finding]:
    for file, lines in sample:
        if format := record_format(lines):
            kind = "JSON" if format == "jsonl" else "rows of a table"
            yield serious(
                "records_as_text",
                f"The first lines of {file} all look like {kind}, but were read as plain text. Pass --format "
                f"{format} to read their fields, or --format text if they are text.",
            )
            return


def shuffled_prose(sample: Sample) -> Iterator[Finding]:
    if file := next((file for file, lines in sample if is_wrapped(lines)), None):
        yield serious(
            "shuffled_prose",
            f"{file} looks like hard-wrapped prose, and --pack shuffles it line by line. Pass --unit document "
            "to keep each file's text in order.",
        )


def record_format(lines: Sequence[str]) -> str | None:
    """
    >>> record_format(['{"a": 1}']), record_format(["a,1", "b,2", "c,3"]), record_format(["Yes, sir"] * 3)
    ('jsonl', 'csv', None)
    """
    lines = [line for line in lines if line.strip()]
    if lines and all(map(_is_json, lines)):
        return "jsonl"
    return next((format for mark, format in _SEPARATORS.items() if _is_table(lines, mark)), None)


def _is_json(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict | list)
    except (ValueError, RecursionError):
        return False


def _is_table(lines: Sequence[str], separator: str) -> bool:
    quote = None if separator == "\t" else '"'
    try:
        rows = list(csv.reader((line.lstrip() for line in lines), delimiter=separator, quotechar=quote))
    except csv.Error:
        return False
    # In prose, a space follows the mark.
    spaced = sum(field.startswith(" ") for row in rows for field in row[1:])
    return len(rows) > 2 and {len(row) for row in rows} == {len(rows[0])} != {1} and spaced < len(rows) / 2


def is_wrapped(lines: Sequence[str]) -> bool:
    lengths = sorted(len(line) for line in lines if line.strip())
    if len(lengths) < 5 or not 30 <= (width := lengths[len(lengths) * 95 // 100]) <= 130:
        return False
    broken = sum(
        len(line) > 0.8 * width and line[-1] not in ".!?" and following.lstrip()[:1].islower()
        for line, following in pairwise(lines)
    )
    return broken > _WRAPPED * len(lengths)


def misread_markers(
    texts: Iterable[str], recipe: Recipe, manifest: Manifest, ready: bool = False
) -> Iterator[Finding]:
    vocabularies = (c.vocabulary for c in manifest.columns.values() if c.role == "ids")
    if (vocabulary := next((each for each in vocabularies if each is not None), None)) is None:
        return
    text, specials = "\n".join(texts), set(vocabulary.special_tokens)
    markers = {*_MARKER.findall(text), *specials.intersection(_BRACKETED.findall(text))}
    tokens = {marker: recipe.tokens_of(marker, vocabulary, ready) for marker in sorted(markers)}
    if cut := [marker for marker, pieces in tokens.items() if len(pieces) > 1]:
        yield serious(
            "markers_cut",
            f"The text holds {listed(cut, 5)}, which the tokenizer cuts up into pieces such as "
            f"{listed(tokens[cut[0]], 8)}. Use the raw text, or remove such markers. With a word tokenizer, "
            f"--whole-token {shlex.quote(cut[0])} keeps one whole.",
        )
    if own := [marker for marker, pieces in tokens.items() if len(pieces) == 1 and pieces[0] in specials]:
        yield serious(
            "markers_special",
            f"The text holds {listed(own, 5)}, which the tokenizer takes for its own special "
            f"token{'s' * (len(own) > 1)}. If that is not intended, remove or change such markers.",
        )

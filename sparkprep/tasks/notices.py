"""What a job leaves unused, and the questions that it asks before any work, judged from the start of a few files."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Sequence
from itertools import pairwise

from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.finding import Finding, note
from sparkprep.formats.csv import USUAL_NAME, Delimited
from sparkprep.formats.files.column_names import listed
from sparkprep.formats.head import Head
from sparkprep.formats.jsonl import JsonLines
from sparkprep.formats.text import PlainLines
from sparkprep.reading.source import RowSource
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.recipe import Recipe, WordTask
from sparkprep.tasks.recipes.shared import WORD_MARKERS, EncodesTexts, tokens_of

_WRAPPED = 0.25  # The share of lines that fill the width and stop in mid-sentence.
_MARKED = 0.02  # A marker that is in fewer of the texts is only mentioned there.
# Only these names, since HTML tags and [sic] are text.
_NAMES = "unk|oov|pad|bos|eos|sos|eod|eol|sep|cls|mask"
_MARKER = re.compile(rf"(?i:<(?:{_NAMES}|/?s)>)|\[(?:{_NAMES.upper()})\]|<\|\w{{1,40}}\|>")
_BRACKETED = re.compile(r"<[^<>\s]{1,40}>|\[[^\[\]\s]{1,40}\]")
_NUMBER = re.compile(r"-?[\d.]+")


def check_reading(recipe: Recipe, source: RowSource, header: Header, found: Inputs, is_new: bool) -> None:
    """Stop if the input has another likely reading. Unless the pipeline `is_new`, it has settled what text means."""
    head = next(iter(source.heads.values()), None)
    parser = head.parser if head else None
    if isinstance(parser, Delimited) and recipe.header is None and not header.by_name:
        _check_header([*source.heads.values()], header, bool(parser.title))
    for name in filter(None, [*found.text, *found.labels]):
        if isinstance(parser, JsonLines) and name in parser.renamed:
            raise InputError(
                f"{parser.renamed[name]} where other files have {shorten(name)}. Give the column one name, or pass "
                f"--option {shlex.quote(f'schema=`{name}` string')} if that file's rows have none."
            )
    if head and isinstance(parser, PlainLines) and recipe.shuffles_lines:
        for file, lines in head.sample():
            if is_wrapped(lines):
                raise ParameterError(
                    f"{file} looks like hard-wrapped prose, which --pack would shuffle line by line. Pass --unit "
                    "document to keep each file's text in order, --unit sentence, or --unit line."
                )
    if is_new and isinstance(recipe, WordTask | EncodesTexts):
        heads = [source.heads[name] for name in found.text if name in source.heads]
        ready = all(found.types.get(name, "").startswith("array") for name in found.text)
        _check_markers([text for head in heads for _, own in head.sample() for text in own], recipe, ready)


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


def _check_header(heads: list[Head], header: Header, has_title: bool) -> None:
    """A row holds names if one is a usual name, or stands above numbers."""
    for head in heads[:20]:
        values = [value for _, own in head.sample() for value in own]
        is_number = [bool(_NUMBER.fullmatch(value)) for value in (head.column, *values)]
        is_named = USUAL_NAME.fullmatch(head.column) and head.column not in values
        if is_named or (len(values) > 1 and all(is_number[1:]) and not is_number[0]):
            return
    row = listed([head.column for head in heads], 8)
    other = " If the line above it names the only column, pass --separator tab." if has_title else ""
    raise ParameterError(
        f"{header.source}: this row may hold names or data: {row}. Pass --header or --no-header.{other}"
    )


def is_wrapped(lines: Sequence[str]) -> bool:
    lengths = sorted(len(line) for line in lines if line.strip())
    if len(lengths) < 5 or not 30 <= (width := lengths[len(lengths) * 95 // 100]) <= 130:
        return False
    broken = sum(
        len(line) > 0.8 * width and line[-1] not in ".!?" and following.lstrip()[:1].islower()
        for line, following in pairwise(lines)
    )
    return broken > _WRAPPED * len(lengths)


def _check_markers(texts: list[str], recipe: WordTask | EncodesTexts, ready: bool) -> None:
    has_model = isinstance(recipe, EncodesTexts) and recipe.has_model
    if recipe.markers == "special" or (recipe.markers and has_model):
        return
    text = "\n".join(texts)
    specials = recipe.special_tokens if isinstance(recipe, EncodesTexts) else WORD_MARKERS
    markers = {*_MARKER.findall(text), *specials.intersection(_BRACKETED.findall(text))}
    for marker in sorted(markers - set(getattr(recipe, "whole_token", ()))):
        pieces = tokens_of(recipe, marker, ready) if isinstance(recipe, WordTask) else [marker]
        is_common = sum(marker in each for each in texts) >= _MARKED * len(texts)
        if len(pieces) == 1 and pieces[0] in specials and (is_common or not has_model):
            other = "--markers text if it is text" if has_model else "change it in the input"
            raise ParameterError(
                f"The text holds {shorten(marker)}, which the tokenizer takes for its own special token. Pass "
                f"--markers special if that is meant, or {other}."
            )
        if len(pieces) > 1 and is_common and not recipe.markers:
            other = (
                "use the raw text" if has_model else f"--whole-token {shlex.quote(marker)} to keep it whole"
            )
            raise ParameterError(
                f"The text holds {shorten(marker)}, which the tokenizer cuts up into {listed(pieces, 8)}. Pass "
                f"--markers text if it is text, or {other}."
            )

"""What a job leaves unused, and the questions that it asks before any work, judged from the start of a few files."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import StringType, StructType

from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.executors.base import Batches
from sparkprep.finding import Finding, note
from sparkprep.formats.csv import USUAL_NAME, Delimited
from sparkprep.formats.files.column_names import SKIPPED, listed
from sparkprep.formats.jsonl import JsonLines
from sparkprep.formats.reading import Head
from sparkprep.formats.text import PlainLines
from sparkprep.kernels.labels import canonical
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


# Columns that change what a row means. A task reads them, or asks; it never leaves them unread

MARK = "_mark"  # The column that says whether a row is a good example.
_BAD = ("false", "no", "0", "-1")


class ColumnRule(NamedTuple):
    """An unread column fits if its name matches, and at least `share` of its first values do."""

    tasks: Sequence[str]
    name: str
    values: str
    question: str | None  # None if the column marks each row as good or bad.
    unless: Sequence[str] = ()  # Options that show that the user has chosen among the columns.
    share: float = 1


_VERDICT = "labels?|kto_tag|(is_)?(correct|good|desirable|relevant|duplicate|positive)|relevance"
_HALF = r"(sentence|question|text)_?([12ab]|pair)?|query|premise|hypothesis|claim|evidence|answer|response"
_PASSAGE = "input|contexts?|passages?|paragraph|document|article|story|background|instruction|choices|options"
_PROSE = r"(\pL\S*\s+(\S+\s+)*){3}\S|[\p{Han}\p{Hiragana}\p{Thai}]{8}"
_SCORE, _ANY = r"^-?[\d.]+(e-?\d+)?$", ""
_GRADED = (
    'may say which rows are good examples. To use only those, pass a condition such as --where "{0} = 1"'
)
_SECOND = (
    "is a second text beside {text!r}. For a pair, pass --text-col {1} --pair-col {2} with a --tokenizer "
    "MODEL. To join them, pass --text-col {1} --text-col {2}"
)
_CONTEXT = "may be part of the prompt. If it is text to put after {text!r}, pass --context-col {0}"
_CHATS, _TEXT, _PROMPT = ("chat", "preference"), ("text_col", "tokens_col", "pair_col"), ("prompt_col",)

# The first that fits a column counts.
LAYOUTS = (
    ColumnRule(["chat"], _VERDICT, "^(true|false)$", None),
    ColumnRule(["chat"], _VERDICT, "^(-?1|0|yes|no)$", _GRADED),
    ColumnRule(["retrieval"], f"{_VERDICT}|score", "^(true|false|yes|no|-?1|0)$", None),
    ColumnRule(["retrieval"], _VERDICT, _ANY, _GRADED),
    ColumnRule(["retrieval"], "score|similarity", _SCORE, _GRADED, ["positive_col"]),
    ColumnRule(["classify"], f"{_HALF}|passage|context", r"\pL", _SECOND, _TEXT, 0.5),
    ColumnRule(["classify"], "(?!label|categor|class|intent).*", _PROSE, _SECOND, _TEXT, 0.5),
    ColumnRule(_CHATS, _PASSAGE, _ANY, _CONTEXT, [*_PROMPT, "context_col"]),
    ColumnRule(_CHATS, "history", _ANY, "may hold earlier turns. If so, pass --history-col {0}", _PROMPT),
    ColumnRule(
        _CHATS, "system_(prompt|message)", _ANY, "may hold system messages. If so, pass --system-col {0}"
    ),
    ColumnRule(
        ["seq2seq"], _PASSAGE, _ANY, "may be part of the source. If so, join it to {text!r}", ["source_col"]
    ),
)


def mark_among(unread: Sequence[str], recipe: Recipe, header: Header, inputs: Inputs) -> str | None:
    """The unread column that marks bad rows, if any. Raises a question if one may mean something else."""
    mark = None
    for name in unread:
        layout = next((each for each in LAYOUTS if _fits(each, name, recipe, header, inputs)), None)
        if layout and not layout.question and not mark:
            mark = name
        elif layout and not header.original:  # An earlier dataset has settled which columns are read.
            in_order = [each for each in header.types | header.nested if each in (name, inputs.text[0])]
            question = (layout.question or _GRADED).format(name, *in_order, text=inputs.text[0])
            raise ParameterError(
                f"{header.source}: the column {name!r} {question}. If it has no bearing on the samples, "
                f"pass --keep-col {name}."
            )
    return mark


def _fits(layout: ColumnRule, name: str, recipe: Recipe, header: Header, inputs: Inputs) -> bool:
    if recipe.name not in layout.tasks or any(map(recipe.has, layout.unless)):
        return False
    has_prompt = (
        len(inputs.labels) > (recipe.name == "preference") and inputs.types[inputs.text[0]] == "string"
    )
    if "prompt_col" in layout.unless and not has_prompt:  # Messages hold their own passages and history.
        return False
    if layout.question == _SECOND and header.types.get(name) != "string":
        return False
    return (
        bool(re.fullmatch(layout.name, name, re.IGNORECASE))
        and header.share(name, layout.values) >= layout.share
    )


def without_bad_rows(source: RowSource) -> RowSource:
    """Count the rows that MARK calls bad as skipped."""
    fields = [each for each in source.schema if each.name not in (MARK, SKIPPED)]
    names = [each.name for each in fields]

    def skip(batches: Batches) -> Batches:
        for batch in batches:
            is_bad = pc.is_in(pc.ascii_lower(canonical(batch[MARK])), pa.array(_BAD))
            reasons = pc.if_else(is_bad, "marked_bad", None)
            if SKIPPED in batch.schema.names:
                reasons = pc.coalesce(batch[SKIPPED].cast(pa.string()), reasons)
            yield pa.record_batch([*batch.select(names).columns, reasons], [*names, SKIPPED])

    return source.then(skip, StructType(fields).add(SKIPPED, StringType()))

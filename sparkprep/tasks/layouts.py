"""Columns that change what a row means. A task reads them, or asks; it never leaves them unread."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import StringType, StructType

from sparkprep.errors import ParameterError
from sparkprep.executors.base import Batches
from sparkprep.formats.files.column_names import SKIPPED
from sparkprep.kernels.labels import canonical
from sparkprep.reading.source import RowSource
from sparkprep.tasks.column_inference import Header, Inputs
from sparkprep.tasks.recipe import Recipe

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
_NUMBER, _ANY = r"^-?[\d.]+(e-?\d+)?$", ""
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
    ColumnRule(["retrieval"], "score|similarity", _NUMBER, _GRADED, ["positive_col"]),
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

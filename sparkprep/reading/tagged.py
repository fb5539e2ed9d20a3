"""`read_tagged`: sentences as a list of tokens and a list of tags."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import ArrayType, IntegralType, NullType, StringType, StructField, StructType

from sparkprep.columnar.ragged import Ragged, to_numpy
from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.formats.files.column_names import (
    ADDRESS,
    FILE,
    OFFSET,
    OWN,
    SKIPPED,
    fold,
    listed,
    resolve_column,
)
from sparkprep.formats.files.parsing import Fault, reasons, without
from sparkprep.formats.jsonl import Tfjs
from sparkprep.formats.tagged import Conll
from sparkprep.reading.opening import open_source
from sparkprep.reading.request import Paths, Reader, Request, for_users
from sparkprep.reading.source import RowSource, nested_types, picked, roots
from sparkprep.reading.spark_sources import filtered

_WORDS = pa.list_(pa.string())
_TOKEN_NAMES = ("tokens", "words", "form", "_c0")
_TAG_NAMES = ("tags", "ner_tags", "labels", "upos", "pos_tags")


def read_tagged_source(
    reader: Reader,
    path: Paths,
    *,
    format: str | None = None,
    token_col: str | int | None = None,
    tag_col: str | int | None = None,
    label_col: str | int | None = None,
    keep: Sequence[str | int] = (),
    where: str | None = None,
    encoding: str = "utf-8",
    on_bad_row: str = "error",
    io: str = "arrow",
    partitions: int | None = None,
    options: Mapping[str, Any] | None = None,
) -> RowSource:
    """Read tagged sentences as a DataFrame with the columns `tokens` and `tags`.

    If the input has no tags, `tags` is null.

    Args:
        format: conll, conllu or tfjs. It may also be jsonl, parquet or any Spark data source, if the tokens
            and tags are stored as lists.
        token_col: The column of tokens. The default is the column of words in CoNLL, FORM in CoNLL-U, and
            otherwise `tokens` or `words`.
        tag_col: The column of tags. The default is the last column or the one of B- and I- tags in CoNLL,
            UPOS in CoNLL-U, and otherwise `tags`, `ner_tags` or `labels`.
        label_col: A column with one label for the whole sentence, which is returned as `label`. For tfjs, the
            default is the intent.
        keep: Other columns to include.

    The other arguments are those of `read`. `where` uses the input's own column names.
    """
    request = Request.of(path, format, encoding, on_bad_row, io, partitions, options)
    source = open_source(reader, replace(request, tagged=True))
    names = [name for name in source.schema.names if name not in OWN]
    lists = [name for name in names if isinstance(source.schema[name].dataType, ArrayType)]
    parser = next((head.parser for head in source.heads.values()), None)
    token_names: Sequence[str] = _TOKEN_NAMES
    usual: Sequence[str] = _TAG_NAMES
    if isinstance(parser, Conll) and parser.numbered:
        lists, token_names = lists[1:], ["_c1"]
    tokens = _list_column(source, token_col, token_names, "token_col", request)
    others = [name for name in lists if name != tokens]
    nested = list(nested_types(source.schema))
    kept = [
        resolve_column(names, each, request, nested) for each in ([keep] if isinstance(keep, str) else keep)
    ]
    tags = None
    if isinstance(parser, Conll):
        likely = [name for name in parser.tag_columns if name in others] or others[-1:]
        usual = likely if len(likely) == 1 else ()
    if tag_col is not None or any(name not in kept or fold(name) in usual for name in others):
        tags = _list_column(source, tag_col, usual, "tag_col", request)
    label_col = "label" if label_col is None and isinstance(parser, Tfjs) else label_col
    carried = {} if label_col is None else {"label": resolve_column(names, label_col, request, nested)}
    for name in dict.fromkeys(kept):
        if fold(name) in ("tokens", "tags", *carried):
            raise ParameterError(
                f"The kept column {shorten(name)} has the same name as one of the reader's output columns. "
                "Rename it."
            )
        carried[name] = name
    also = {*map(fold, reader.also)} - {"tokens", "tags", *map(fold, carried)}
    carried |= {name: name for name in (*names, *nested) if fold(name) in also}
    needed = [tokens, *([tags] if tags else []), *carried.values()]
    used = roots(source.schema, needed)
    source = picked(filtered(source, where, request, used), needed)
    heads = {"tokens": source.heads[tokens]} if tokens in source.heads else {}
    source = replace(source, heads=heads, unread=tuple(name for name in names if name not in used))
    return _as_sentences(source, request, tokens, tags, carried)


read_tagged = for_users(read_tagged_source)


def _list_column(
    source: RowSource, wanted: str | int | None, usual: Sequence[str], parameter: str, origin: object
) -> str:
    names = [name for name in source.schema.names if name not in OWN]
    nested = nested_types(source.schema)
    if wanted is None:
        wanted = next((name for each in usual for name in names if fold(name) == each), None)
    if wanted is None:
        option = "--" + parameter.replace("_", "-")
        raise ParameterError(
            f"{origin} has the columns {listed([*names, *nested])}. Choose one with {option}."
        )
    if str(wanted) in map(str, range(-len(names), 0)):
        wanted = names[int(wanted)]
    name = resolve_column(names, wanted, origin, list(nested))
    type_ = nested[name] if name in nested else source.schema[name].dataType
    if not (
        isinstance(type_, ArrayType) and isinstance(type_.elementType, StringType | IntegralType | NullType)
    ):
        raise ParameterError(
            f"{origin}: column {shorten(name)} holds {type_.simpleString()}, but {parameter} needs a list "
            "of strings or integers. Choose such a column, or save the file as CoNLL, with one word on "
            "each line."
        )
    return name


def _as_sentences(
    source: RowSource, request: Request, tokens: str, tags: str | None, carried: dict[str, str]
) -> RowSource:
    """Check the tokens against the tags. `carried` has each further output column's name in the input."""
    carried = carried | {name: name for name in (FILE, OFFSET, *ADDRESS) if name in source.schema.names}
    skip, shown, locate = request.skip, str(request), source.locate

    def place(row: dict[str, Any]) -> str:
        if locate:
            return locate(row[FILE], row[OFFSET])
        words = " ".join(map(str, (row[tokens] or [])[:20]))
        values = "".join(f", {name} {shorten(row[each])}" for name, each in carried.items())
        return f"{shown}, the row with tokens {shorten(words)}{values}"

    def checked(batch: pa.RecordBatch) -> pa.RecordBatch:
        lists = [_words(batch[name]) if name else pa.nulls(len(batch), _WORDS) for name in (tokens, tags)]
        ours, theirs = (Ragged.of(each).lengths for each in lists)
        skipped = (
            batch[SKIPPED].cast(pa.string()) if SKIPPED in batch.schema.names else reasons({}, len(batch))
        )
        unequal = (ours != theirs) & to_numpy(lists[1].is_valid()) & to_numpy(skipped.is_null())
        remedy = "Give each token a tag"
        faults = {
            row: Fault("length_mismatch", f"{ours[row]} tokens but {theirs[row]} tags", remedy)
            for row in np.flatnonzero(unequal).tolist()
        }
        if faults and not skip:
            row, fault = min(faults.items())
            raise InputError(fault.message(place(batch.slice(row, 1).to_pylist()[0])))
        columns = [*(without(each, faults) for each in lists), *map(batch.column, carried.values())]
        return pa.record_batch([*columns, pc.coalesce(skipped, reasons(faults, len(batch)))], schema.names)

    fields = [StructField(name, ArrayType(StringType())) for name in ("tokens", "tags")]
    fields += [StructField(name, source.schema[given].dataType) for name, given in carried.items()]
    schema = StructType(fields).add(SKIPPED, StringType())
    return source.then(partial(map, checked), schema)


def _words(lists: pa.Array) -> pa.Array:
    rows = Ragged.of(lists)
    return rows.with_values(rows.values.cast(pa.string())).to_arrow()

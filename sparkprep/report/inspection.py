"""What `sparkprep inspect` prints of chosen samples, and of dropped rows."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkprep.analysis.measures import Figures
from sparkprep.analysis.wording import counted
from sparkprep.columnar.ragged import Bools, Ragged, is_list, is_string, offsets_of, to_numpy, whole
from sparkprep.dataset.manifest import Manifest, Shard, read_manifest
from sparkprep.dataset.shards import ShardReader
from sparkprep.display import aligned, visible
from sparkprep.errors import DatasetError, ParameterError, shorten
from sparkprep.kernels.column import Column
from sparkprep.report.as_json import described
from sparkprep.report.samples import (
    cell_value,
    sample_lines,
    samples_text,
    source_text,
    spelling_of,
    token_bytes,
)
from sparkprep.report.summary_text import summary
from sparkprep.storage import Location
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

_SHOWN = 1000  # Characters of a dropped row's value.
Found = Iterator[tuple[int, pa.Table]]  # Rows, each with its number.


def inspected(
    dataset: str,
    as_json: bool,
    split: str | None,
    rows: int | None,
    row: int | None,
    grep: str | None,
    dropped: str | None,
) -> str:
    """Up to `rows` samples or dropped rows that contain `grep`, from number `row` on. They are counted from 1."""
    root, searches = Location.of(dataset), grep is not None or dropped is not None
    manifest = read_manifest(root)
    if split and split not in manifest.splits:
        raise DatasetError(f"{root} has no split {shorten(split)}. It has {list(manifest.splits)}.")
    if rows is None:
        rows = 1 if row and not searches else 3
    if dropped is None:
        name = split or next(iter(manifest.splits))
        found = dict(islice(_samples(root, manifest, name, row, grep), rows))
        table = pa.concat_tables([manifest.schema.empty_table()] if not found else found.values())
        shown = sample_lines(manifest, table)
        none = visible(f"No sample of {name} holds {shorten(grep)}.") if searches and rows else ""
        texts = [
            "" if row or searches else summary(manifest, dataset),
            samples_text(manifest, table, [*found]) or none,
        ]
    else:
        title, every = _dropped(root, manifest, split, dropped, row, grep)
        found = dict(islice(every, rows))
        shown = [*map(_dropped_lines, found.values())]
        blocks = [
            "\n".join([f"Dropped row {n}", *aligned(lines)]) for n, lines in zip(found, shown, strict=True)
        ]
        texts = [visible(f"{title}."), *blocks, "None of them matches." if rows and not found else ""]
    if as_json:
        listed = [{"row": number, "values": dict(lines)} for number, lines in zip(found, shown, strict=True)]
        return json.dumps({"status": "inspected"} | described(manifest, manifest) | {"rows": listed})
    return "\n\n".join(filter(None, texts))


def _samples(root: Location, manifest: Manifest, name: str, first: int | None, grep: str | None) -> Found:
    split = manifest.splits[name]
    if first and first > split.rows:
        raise ParameterError(
            f"--row {first:,} is past the end: split {name} has {counted(split.rows, 'sample')}."
        )
    search = None if grep is None else Search(grep, manifest, manifest.columns)
    return _found(root, split.shards, manifest.schema, first or 1, search)


def _dropped(
    root: Location, manifest: Manifest, split: str | None, reason: str, first: int | None, grep: str | None
) -> tuple[str, Found]:
    """A title, and the rows dropped for `reason`, numbered as in the folder `dropped`."""
    ledger = manifest.splits[split].ledger if split else Figures(manifest).total
    where = f"Split {split} of {root}" if split else str(root)
    if reason not in ledger.rows_dropped:
        reasons = f" The reasons are: {', '.join(ledger.rows_dropped)}." if ledger.rows_dropped else ""
        raise ParameterError(f"{where} has no row dropped as {shorten(reason)}.{reasons}")
    title = f"{where} dropped {counted(ledger.rows_dropped[reason], 'row')} as {reason}"
    if not manifest.dropped:
        raise DatasetError(f"{title}, but saved none. Run the task again with --save-dropped.")
    search = None if grep is None else Search(grep, manifest, {})

    def wanted(rows: pa.Table) -> Bools:
        found = to_numpy(whole(pc.equal(rows["reason"], reason)))
        if split:
            found = found & to_numpy(whole(pc.equal(rows["split"], split)))
        return found & search(rows.drop_columns(["reason", "split", "kept_split"])) if search else found

    file = root / manifest.dropped[0].path
    try:
        schema = pq.read_schema(file.path, filesystem=file.filesystem)
    except (OSError, ValueError):
        raise DatasetError(f"{file} is missing or cannot be read. Copy the dataset again.") from None
    return title, _found(root, manifest.dropped, schema, first or 1, wanted)


def _found(
    root: Location,
    shards: Sequence[Shard],
    schema: pa.Schema,
    first: int,
    wanted: Callable[[pa.Table], Bools] | None,
) -> Found:
    """Each wanted row from `first` on. A row group is read only when it is reached."""
    number = 1
    for shard in shards:
        if number + shard.rows <= first:
            number += shard.rows
            continue
        reader = ShardReader(root, shard, schema)
        for group, (rows, _) in enumerate(reader.groups()):
            if rows and number + rows > first:
                table = reader.read([group]).slice(max(0, first - number))
                for index in np.flatnonzero(wanted(table)).tolist() if wanted else range(len(table)):
                    yield max(number, first) + index, table.take([index])
            number += rows


def _dropped_lines(table: pa.Table) -> list[tuple[str, str]]:
    row = {name: cell_value(table[name][0]) for name in table.column_names}
    source, kept = (source_text(row.pop(f"{own}file"), row.pop(f"{own}offset")) for own in ("", "kept_"))
    kept = ", ".join(filter(None, [kept, (split := row.pop("kept_split")) and f"in {split}"]))
    facts = [("split", row.pop("split")), ("source", source), ("kept row", kept if split else None)]
    del row["reason"]
    return [(name, visible(value, _SHOWN)) for name, value in [*facts, *row.items()] if value is not None]


class Search:
    """Ignores case and the spacing around punctuation, because tokenizers lose both."""

    def __init__(self, text: str, manifest: Manifest, columns: Mapping[str, Column]) -> None:
        if not text.strip():
            raise ParameterError("--grep has no text. Give the words to look for.")
        self._pattern = _pattern(text)
        self._spellings = {
            name: _spellings(column, spelling_of(manifest, column))
            for name, column in columns.items()
            if column.vocabulary is not None and column.role != "other"
        }

    def __call__(self, rows: pa.Table) -> Bools:
        found = np.zeros(rows.num_rows, bool)
        for name in rows.column_names:
            values = whole(rows[name])
            found |= self._within(self._spelled(values, name) if name in self._spellings else values)
        return found

    def _spelled(self, ids: pa.Array, name: str) -> pa.Array:
        spellings = self._spellings[name]
        rows = Ragged.of(ids) if is_list(ids.type) else Ragged(ids, np.arange(len(ids) + 1))
        numbers = to_numpy(rows.values.fill_null(-1))
        blank = len(spellings) - 1
        tokens = spellings.take(np.where((numbers < 0) | (numbers > blank), blank, numbers))
        # A row may start or end within a character. The regular expression passes over such bytes.
        return pc.binary_join(rows.with_values(tokens).to_arrow(), b"").view(pa.string())

    def _within(self, values: pa.Array) -> Bools:
        if is_string(values.type):
            return to_numpy(
                pc.match_substring_regex(values, self._pattern, ignore_case=True).fill_null(False)
            )
        if is_list(values.type):
            lists = Ragged.of(values)
            return np.diff(offsets_of(self._within(lists.values))[lists.offsets]) > 0
        found = np.zeros(len(values), bool)
        for field in values.flatten() if pa.types.is_struct(values.type) else ():
            found |= self._within(field)
        return found


def _pattern(text: str) -> str:
    r"""A pattern that allows whitespace between any two characters, except within an ASCII word or number.

    >>> print(_pattern("ab c!"))
    \x{61}\x{62}[\s\pZ]*\x{63}[\s\pZ]*\x{21}
    """
    parts: list[str] = []
    for before, character in pairwise(f" {text.strip()}"):
        if character.isspace():
            continue
        if parts and not re.fullmatch("[A-Za-z0-9]{2}", before + character):
            parts.append(r"[\s\pZ]*")
        parts.append(rf"\x{{{ord(character):x}}}")
    return "".join(parts)


def _spellings(column: Column, spelling: str) -> pa.Array:
    """The bytes that each id adds to a row's text. An extra, empty item at the end stands for invalid ids."""
    vocabulary = column.vocabulary
    assert vocabulary is not None
    is_pretrained = isinstance(vocabulary, PretrainedTokenizer)
    padding = None if column.pad_id == getattr(vocabulary, "eos_id", None) else column.pad_id

    def spelled(token: str) -> bytes:
        if spelling in ("bytes", "metaspace"):
            return token_bytes(token, spelling)
        if is_pretrained and token.startswith("##"):
            return token[2:].encode()
        return (token if spelling == "characters" else f" {token}").encode()

    tokens = enumerate([*vocabulary.tokens, None])
    return pa.array(
        [b"" if t is None or id_ == padding else spelled(str(t)) for id_, t in tokens], pa.binary()
    )

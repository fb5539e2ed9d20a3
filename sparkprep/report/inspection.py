"""What `sparkprep inspect` prints of chosen samples, and of dropped rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkprep.analysis.measures import Figures
from sparkprep.analysis.wording import counted
from sparkprep.columnar.ragged import Bools, Ragged, is_list, is_string, offsets_of, to_numpy, whole
from sparkprep.dataset.manifest import Manifest, Shard
from sparkprep.dataset.shards import ShardReader
from sparkprep.display import aligned, visible
from sparkprep.errors import DatasetError, ParameterError, shorten
from sparkprep.kernels.column import Column
from sparkprep.report.samples import cell_value, samples_text, source_text, spelling_of, token_bytes
from sparkprep.storage import Location
from sparkprep.tokenizers.pretrained import PretrainedTokenizer

_SHOWN = 1000  # Characters of a dropped row's value.


@dataclass(frozen=True)
class Inspection:
    """Selects up to `rows` rows that contain `grep`, starting at row `first`. Rows are counted from 1."""

    root: Location
    manifest: Manifest
    split: str | None
    rows: int
    first: int | None = None
    grep: str | None = None

    def __post_init__(self) -> None:
        if self.split is not None and self.split not in (names := list(self.manifest.splits)):
            raise DatasetError(f"{self.root} has no split {shorten(self.split)}. It has {names}.")

    def samples(self) -> str:
        manifest, name = self.manifest, self.split or next(iter(self.manifest.splits))
        split = manifest.splits[name]
        if self.first and self.first > split.rows:
            raise ParameterError(
                f"--row {self.first:,} is past the end: split {name} has {counted(split.rows, 'sample')}."
            )
        search = None if self.grep is None else Search(self.grep, manifest, manifest.columns)
        if found := dict(islice(self._found(split.shards, manifest.schema, search), self.rows)):
            return samples_text(manifest, pa.concat_tables(found.values()), list(found))
        return visible(f"No sample of {name} holds {shorten(self.grep)}.") if search and self.rows else ""

    def dropped(self, reason: str) -> str:
        """The rows dropped for `reason`, from `split` or all splits, numbered as in the folder `dropped`."""
        manifest = self.manifest
        ledger = manifest.splits[self.split].ledger if self.split else Figures(manifest).total
        where = f"Split {self.split} of {self.root}" if self.split else str(self.root)
        if reason not in ledger.rows_dropped:
            reasons = f" The reasons are: {', '.join(ledger.rows_dropped)}." if ledger.rows_dropped else ""
            raise ParameterError(f"{where} has no row dropped as {shorten(reason)}.{reasons}")
        title = f"{where} dropped {counted(ledger.rows_dropped[reason], 'row')} as {reason}"
        if not manifest.dropped:
            raise DatasetError(f"{title}, but saved none. Run the task again with --save-dropped.")
        search = None if self.grep is None else Search(self.grep, manifest, {})

        def wanted(rows: pa.Table) -> Bools:
            found = to_numpy(whole(pc.equal(rows["reason"], reason)))
            if self.split:
                found = found & to_numpy(whole(pc.equal(rows["split"], self.split)))
            return found & search(rows.drop_columns(["reason", "split", "kept_split"])) if search else found

        file = self.root / manifest.dropped[0].path
        try:
            schema = pq.read_schema(file.path, filesystem=file.filesystem)
        except (OSError, ValueError):
            raise DatasetError(f"{file} is missing or cannot be read. Copy the dataset again.") from None
        rows = [
            _dropped_row(*each) for each in islice(self._found(manifest.dropped, schema, wanted), self.rows)
        ]
        none = [] if rows or not self.rows else ["None of them matches."]
        return "\n\n".join([visible(f"{title}."), *rows, *none])

    def _found(
        self, shards: Sequence[Shard], schema: pa.Schema, wanted: Callable[[pa.Table], Bools] | None
    ) -> Iterator[tuple[int, pa.Table]]:
        """Each wanted row from `first` on, with its number. A row group is read only when it is reached."""
        number, first = 1, self.first or 1
        for shard in shards:
            if number + shard.rows <= first:
                number += shard.rows
                continue
            reader = ShardReader(self.root, shard, schema)
            for group, (rows, _) in enumerate(reader.groups()):
                if rows and number + rows > first:
                    table = reader.read([group]).slice(max(0, first - number))
                    for index in np.flatnonzero(wanted(table)).tolist() if wanted else range(len(table)):
                        yield max(number, first) + index, table.take([index])
                number += rows


def _dropped_row(number: int, table: pa.Table) -> str:
    row = {name: cell_value(table[name][0]) for name in table.column_names}
    source, kept = (source_text(row.pop(f"{own}file"), row.pop(f"{own}offset")) for own in ("", "kept_"))
    kept = ", ".join(filter(None, [kept, (split := row.pop("kept_split")) and f"in {split}"]))
    facts = [("split", row.pop("split")), ("source", source), ("kept row", kept if split else None)]
    del row["reason"]
    lines = [(name, visible(value, _SHOWN)) for name, value in [*facts, *row.items()] if value is not None]
    return "\n".join([f"Dropped row {number}", *aligned(lines)])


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

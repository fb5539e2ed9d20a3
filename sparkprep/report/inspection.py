"""What `sparkprep inspect` prints of chosen samples, and of dropped rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkprep.analysis.measures import total_ledger
from sparkprep.analysis.wording import counted
from sparkprep.columnar.ragged import Bools, to_numpy, whole
from sparkprep.dataset.manifest import Manifest, Shard
from sparkprep.dataset.shards import ShardReader
from sparkprep.display import aligned, visible
from sparkprep.errors import DatasetError, ParameterError, shorten
from sparkprep.report.sample_text import samples_text
from sparkprep.report.samples import cell_value, source_text
from sparkprep.report.search import Search
from sparkprep.storage import Location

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
        numbers, rows = self._find(split.shards, manifest.schema, search)
        if numbers:
            return samples_text(manifest, pa.concat_tables(rows), numbers)
        return visible(f"No sample of {name} holds {shorten(self.grep)}.") if search and self.rows else ""

    def dropped(self, reason: str) -> str:
        """The rows dropped for `reason`, from `split` or all splits, numbered as in the folder `dropped`."""
        manifest = self.manifest
        ledger = manifest.splits[self.split].ledger if self.split else total_ledger(manifest)
        where = f"Split {self.split} of {self.root}" if self.split else str(self.root)
        if reason not in ledger.rows_dropped:
            reasons = f" The reasons are: {', '.join(ledger.rows_dropped)}." * bool(ledger.rows_dropped)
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
        numbers, rows = self._find(manifest.dropped, schema, wanted)
        none = [] if numbers or not self.rows else ["None of them matches."]
        return "\n\n".join([visible(f"{title}."), *map(_dropped_row, numbers, rows), *none])

    def _find(
        self, shards: Sequence[Shard], schema: pa.Schema, wanted: Callable[[pa.Table], Bools] | None
    ) -> tuple[list[int], list[pa.Table]]:
        """The rows' numbers, and a table for each. It reads no further than the last of them."""
        numbers: list[int] = []
        rows: list[pa.Table] = []
        groups = self._groups(shards, schema)
        while len(rows) < self.rows and (group := next(groups, None)):
            first, table = group
            found = np.flatnonzero(wanted(table)) if wanted else np.arange(table.num_rows)
            for index in found[: self.rows - len(rows)].tolist():
                numbers.append(first + index)
                rows.append(table.take([index]))
        return numbers, rows

    def _groups(self, shards: Sequence[Shard], schema: pa.Schema) -> Iterator[tuple[int, pa.Table]]:
        """Each row group from `first` on, with its first row's number."""
        number, first = 1, self.first or 1
        for shard in shards:
            if number + shard.rows <= first:
                number += shard.rows
                continue
            reader = ShardReader(self.root, shard, schema)
            for group, (rows, _) in enumerate(reader.groups()):
                if rows and number + rows > first:
                    yield max(number, first), reader.read([group]).slice(max(0, first - number))
                number += rows


def _dropped_row(number: int, table: pa.Table) -> str:
    row = {name: cell_value(table[name][0]) for name in table.column_names}
    source, kept = (source_text(row.pop(f"{own}file"), row.pop(f"{own}offset")) for own in ("", "kept_"))
    kept = ", ".join(filter(None, [kept, (split := row.pop("kept_split")) and f"in {split}"]))
    facts = [("split", row.pop("split")), ("source", source), ("kept row", kept if split else None)]
    del row["reason"]
    lines = [(name, visible(value, _SHOWN)) for name, value in [*facts, *row.items()] if value is not None]
    return "\n".join([f"Dropped row {number}", *aligned(lines)])

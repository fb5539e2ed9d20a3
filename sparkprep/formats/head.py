"""The first values of a column, read on the driver. They depend on the files alone, not on the partitioning."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkprep.columnar.ragged import is_list, is_string
from sparkprep.errors import InputError
from sparkprep.formats.files.parsing import Parser
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.text import Documents, PlainLines

FILES, ROWS, BYTES = 4, 2000, 1 << 18  # How many files are sampled, and how much of each.


@dataclass(frozen=True)
class Head:
    files: Sequence[TextFile]
    parser: Parser | None  # None for Parquet.
    column: str

    def sample(self) -> Iterator[tuple[TextFile, list[str]]]:
        """A few files, evenly spaced, each with its first texts. Faults are left for the job to report."""
        files = [f for f in self.files if f.size and (f.location.filesystem or f.content is not None)]
        is_plain = isinstance(self.parser, PlainLines | Documents)  # Then the texts are lines.
        for file in files[:: -(-len(files) // FILES) or 1]:
            with suppress(InputError, OSError, pa.ArrowException):
                yield file, _lines(file) if is_plain else _texts(self._values(file))

    def _values(self, file: TextFile) -> pa.Array:
        if self.parser:
            rows = next(self.parser.parse(file, 0, None, [self.column]), None)
            return rows.columns[self.column] if rows else pa.nulls(0)
        with file.location.filesystem.open_input_file(file.location.path) as stream:
            batches = pq.ParquetFile(stream, buffer_size=BYTES).iter_batches(ROWS // 8, columns=[self.column])
            return next((batch[0] for batch in batches if batch.num_columns), pa.nulls(0))


def heads_of(files: Sequence[TextFile], parser: Parser | None, columns: Sequence[str]) -> dict[str, Head]:
    return {name: Head(files, parser, name) for name in columns}


def _lines(file: TextFile) -> list[str]:
    _, data = next(file.chunks(step=BYTES), (0, b""))
    lines = (
        data.replace(b"\r\n", b"\n").replace(file.newline(), b"\n").decode(errors="replace").split("\n", ROWS)
    )
    is_cut = len(lines) > ROWS or len(data) > BYTES // 4
    return lines[: -1 if is_cut and lines[1:] else None]


def _texts(values: pa.Array) -> list[str]:
    values = values[:ROWS]
    values = values.flatten()[: 20 * ROWS] if is_list(values.type) else values
    if not is_string(values.type):
        return []
    data = values.drop_null().cast(pa.large_binary())
    within = pc.less(pc.subtract(pc.cumulative_sum(sizes := pc.binary_length(data)), sizes), BYTES)
    return [each[:BYTES].decode(errors="replace") for each in data.filter(within).to_pylist()]

"""A benchmark's rows on the driver: all their text, and where each one is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.nested_text import has_text
from sparkprep.errors import InputError
from sparkprep.executors.columns import arrow_schema
from sparkprep.formats.files.column_names import FILE, OWN
from sparkprep.reading.source import RowSource

MAX_ITEMS = 5_000_000


def item_batches(source: RowSource, shown: str) -> Iterator[tuple[pa.Array, list[pa.Array]]]:
    """Each batch is its rows' places, such as "test.csv, row 3: ", and its columns of text."""
    schema = arrow_schema(source.schema)
    if not (names := [field.name for field in schema if has_text(field.type) and field.name not in OWN]):
        raise InputError(
            f"{shown} has no column of text to compare the training rows with. Name a benchmark's own files."
        )
    source, seen = source.select(names), Counter[str]()
    for batch in source.rows().head(MAX_ITEMS + 1).to_batches(10_000):
        files = (batch[FILE] if FILE in batch.schema.names else pa.repeat("", len(batch))).dictionary_encode()
        numbers = np.zeros(len(batch), np.int64)
        for code, file in enumerate(files.dictionary.to_pylist()):
            own = np.flatnonzero(files.indices.to_numpy() == code)
            numbers[own] = seen[file] + 1 + np.arange(len(own))
            seen[file] += len(own)
        if seen.total() > MAX_ITEMS:
            raise InputError(
                f"{shown} has over {MAX_ITEMS:,} rows to keep out. Name a benchmark's own files."
            )
        places = pa.repeat("", len(batch))
        if FILE in batch.schema.names:
            places = pc.binary_join_element_wise(
                batch[FILE], ", row ", pa.array(numbers).cast(pa.string()), ": ", ""
            )
        yield places, [batch[name] for name in names]

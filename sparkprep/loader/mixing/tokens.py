"""Count the tokens that a model reads. The ledger cannot tell, since it counts padding with BOS and EOS."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow.compute as pc

from sparkprep.columnar.ragged import is_list
from sparkprep.errors import ParameterError
from sparkprep.loader.windows import Source


def count_tokens(source: Source) -> int:
    """Of every sequence in every row, without padding. Only the lengths are read, where they are stored."""
    names = {
        column.length_column or name
        for name, column in source.columns.items()
        if is_list(column.type) and (column.role == "ids" or column.start_id is not None)
    }
    if not names:
        raise ParameterError("mix: these rows have no sequence of ids to count. Leave by='tokens' out.")
    narrow = replace(source, columns={name: source.columns[name] for name in names})

    def count(shard: int) -> int:
        total = 0
        for table in narrow.open(shard).stream(1 << 12):
            for name, column in narrow.columns.items():
                values = pc.list_flatten(table[name]) if is_list(column.type) else table[name]
                total += len(values) if name not in lengths else pc.sum(values, min_count=0).as_py()
        return total

    lengths = {column.length_column for column in source.columns.values()}
    with ThreadPoolExecutor(8) as pool:
        return sum(pool.map(count, range(len(source.shards))))

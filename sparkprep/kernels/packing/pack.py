"""Pack sequences into blocks. With length=6 and eos_id=0, the rows [1, 2], [3, 4, 5] and [6] can become

    best-fit   input_ids [3, 4, 5, 0, 6, 0] [1, 2, 0]     seq_lengths [4, 2] [3]
    concat     input_ids [1, 2, 0, 3, 4, 5] [0, 6, 0]     seq_lengths [3, 3] [1, 2]

`sequences` prepares each row, `shuffle_records` encodes the rows for the shuffle, and `layouts` plans the
blocks from their counts and fills them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import to_numpy
from sparkprep.kernels.base import ANYTHING, Kernel, Schema
from sparkprep.kernels.column import Column
from sparkprep.kernels.corpus import BySplit, MergingKernel
from sparkprep.kernels.packing.layouts import Layout
from sparkprep.kernels.packing.sequences import PackOptions, Sequences
from sparkprep.kernels.packing.shuffle_records import KeyedRows, keyed, record_schema, wrap

WAITING_BYTES = 32 << 20  # How much a task buffers. The blocks do not depend on it.


@dataclass(frozen=True, kw_only=True)
class Pack(PackOptions, MergingKernel):
    name = "SequencePacker"

    def carries(self, name: str) -> bool:
        return False

    @property
    def bulk(self) -> list[str]:
        return [f"tokens_{place}" for place in range(len(self.token_cols))]

    def each_row(self, serving: bool = False) -> Sequences:
        return Sequences(**vars(self), serving=serving)

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        """At serving time nothing is packed, so each row gives its own sequence."""
        kept = [name for name in self.keep_cols if name in columns or not unlabelled]
        step = replace(self, keep_cols=kept).each_row(True) if unlabelled else self
        return Kernel.bind(step, columns, unlabelled)

    def describe(self, columns: Schema) -> dict[str, Column]:
        if self.label_col and self.strategy == "concat":
            self.refuse("'concat' would split rows that have labels, such as conversations. Use 'best-fit'.")
        self.check_distinct(*self.token_cols, self.length_col, *self.keep_cols)
        blocks = {
            name: replace(column, width=self.length, length_column=self.length_col)
            for name, column in self.each_row().describe(columns).items()
        }
        kept = {name: Column(pa.list_(self.expect(columns, name, ANYTHING).type)) for name in self.keep_cols}
        return blocks | {self.length_col: Column(pa.list_(pa.int32()), "length")} | kept

    def describe_keys(self, made: Schema) -> dict[str, Column]:
        fields = record_schema(self, pa.schema({name: column.type for name, column in made.items()}))
        return {field.name: Column(field.type) for field in fields}

    def keys(self, rows: BySplit) -> BySplit:
        waiting: dict[str, list[KeyedRows]] = {}
        size = 0

        def records() -> BySplit:
            return ((split, batch) for split in list(waiting) for batch in wrap(self, waiting.pop(split)))

        for split, batch in rows:
            waiting.setdefault(split, []).append(held := keyed(self, batch))
            size += sum(each.nbytes for each in (held.heads, *held.tokens, *held.kept))
            if size > WAITING_BYTES:
                yield from records()
                size = 0
        yield from records()

    def apply(
        self, keys: Iterator[pa.RecordBatch], layout: Sequence[tuple[str, Layout]], schema: pa.Schema
    ) -> BySplit:
        """Each record comes with the number of its split's layout, and the group of blocks that needs it."""
        for (number, group), parts in groupby(_by_group(keys), lambda part: part[0]):
            split, own = layout[number]
            yield split, own.fill(group, [records for _, records in parts], schema)


def _by_group(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[tuple[int, int], pa.RecordBatch]]:
    """Split batches that are sorted by layout and group."""
    for batch in batches:
        layouts, groups = to_numpy(batch["layout"]), to_numpy(batch["group"])
        edges = np.flatnonzero(np.diff(layouts << 40 | groups, prepend=-1, append=-1))
        for start, stop in pairwise(edges.tolist()):
            yield (int(layouts[start]), int(groups[start])), batch.slice(start, stop - start)

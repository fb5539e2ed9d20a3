"""The packer's options, and the part of packing that needs one row at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa  # noqa: F401 (for the example)

from sparkprep.choices import INT32, PACK_STRATEGIES
from sparkprep.columnar.ragged import Ragged, from_numpy, offsets_of, to_numpy
from sparkprep.errors import RowError
from sparkprep.kernels.base import IDS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.kernels.shaping import checked_labels
from sparkprep.kernels.windows import MAX_LENGTH, id_list_type, widened, with_bos_eos
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class PackOptions(Kernel):
    reads = ("input_col", "label_col", "keep_cols")
    changes_rows = True

    input_col: str = setting("Column of ids, without padding.")
    length: int = setting("Maximum number of tokens in a block.", at_least=1, at_most=MAX_LENGTH)
    output_col: str = setting("Output column of each block's ids.", "input_ids")
    strategy: str = setting(
        "'best-fit' splits only the rows that are longer than a block. 'concat' joins all rows and cuts "
        "wherever a block ends.",
        "best-fit",
        one_of=PACK_STRATEGIES,
    )
    bos_id: int | None = setting("Id to put before each row.", None, **INT32)
    eos_id: int | None = setting("Id to put after each row.", None, **INT32)
    pad_id: int | None = setting(
        "Id that the loader pads blocks with. By default, the input column's padding id, or 0.", None, **INT32
    )
    length_col: str = setting(
        "Output column that lists the lengths of the sequences in each block.", "seq_lengths"
    )
    label_col: str | None = setting(
        "Column with a label for each id. Rows with labels are never split between blocks.", None
    )
    label_output_col: str = setting("Output column of each block's labels.", "labels")
    keep_cols: Sequence[str] = setting(
        "Columns to keep. Each becomes a list with one item for each sequence in the block.", ()
    )
    seed: int = setting("Random seed that decides which rows share a block.", 0)

    @property
    def token_cols(self) -> list[str]:
        """The output columns that have an item for each token."""
        return [self.output_col, *([self.label_output_col] if self.label_col else [])]


@dataclass(frozen=True, kw_only=True)
class Sequences(PackOptions):
    """Add BOS and EOS, and drop what is empty.

    >>> step = Sequences(input_col="ids", length=8, eos_id=0)
    >>> step.run(Batch({"ids": pa.array([[1, 2], [], [3]])}, 3)).columns["input_ids"].to_arrow().to_pylist()
    [[1, 2, 0], [3, 0]]
    """

    name = "SequencePacker"  # `Pack` is defined later, and takes the name in the registry.

    serving: bool = False

    def carries(self, name: str) -> bool:
        return name in self.keep_cols

    def describe(self, columns: Schema) -> dict[str, Column]:
        ids = self.expect(columns, self.input_col, IDS)
        if ids.width is not None and ids.pad_id is not None:
            self.refuse(
                f"column {self.input_col!r} is padded. Set padSide='none' on the stage that makes it."
            )
        pads = (self.pad_id, ids.pad_id, getattr(ids.vocabulary, "pad_id", None), 0)
        pad_id = next(id_ for id_ in pads if id_ is not None)
        made = {self.output_col: Column(id_list_type(ids.type), "ids", ids.vocabulary, pad_id=pad_id)}
        if self.label_col:
            labels = self.expect(columns, self.label_col, IDS)
            made[self.label_output_col] = Column(
                id_list_type(labels.type), "targets", labels.vocabulary, pad_id=IGNORE
            )
        if self.serving and ids.pad_side == "left":  # Prompts, which must end together.
            return {name: replace(column, pad_side="left") for name, column in made.items()}
        return made

    def run(self, batch: Batch) -> Result:
        rows = widened(batch.ragged(self.input_col))
        filled, lengths = rows.lengths > 0, rows.lengths[rows.lengths > 0]
        ids = _framed(rows, self.bos_id, self.eos_id)
        flow = Flow(self.input_col, self.output_col, stop=lengths, lead=int(self.bos_id is not None))
        result = Result(
            {self.output_col: ids}, [flow], None if filled.all() else 1 * filled, {"empty": ~filled}
        )
        result.tallies["lengths"] = (from_numpy(ids.lengths), 1)
        long = ids.lengths > self.length
        if self.label_col:
            if long.any() and not self.serving:
                raise RowError(
                    f"{ids.lengths[long][0]:,} tokens do not fit in {self.length:,}, and a row with labels is "
                    "never split. Cut it first, or raise the length.",
                    int(np.flatnonzero(filled)[long.argmax()]),
                )
            labels = checked_labels(
                widened(batch.ragged(self.label_col)), rows, self.label_col, self.input_col, IGNORE
            )
            edges = (None if id_ is None else IGNORE for id_ in (self.bos_id, self.eos_id))
            result.columns[self.label_output_col] = _framed(labels, *edges)
        result.notes["rows_split"] = int(long.sum())
        return result


def _framed(rows: Ragged, first: int | None, last: int | None) -> Ragged:
    """The rows that are not empty, each between these ids."""
    filled = offsets_of(rows.lengths[rows.lengths > 0])
    values, offsets = with_bos_eos(to_numpy(rows.values), filled, first, last)
    return Ragged(from_numpy(values), offsets)

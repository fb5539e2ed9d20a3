"""Cut, pad and shift sequences of ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkprep.assets.vocabulary import MAX_ID
from sparkprep.choices import INT32, PadSide, TooLong
from sparkprep.columnar.ragged import (
    Ints,
    Ragged,
    from_numpy,
    is_string,
    offsets_of,
    ranges,
    to_numpy,
    with_nulls,
)
from sparkprep.errors import RowError
from sparkprep.kernels.base import IDS, TOKENS, Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.kernels.windows import MAX_LENGTH, Windows, id_list_type, widened, window_counts, with_bos_eos
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class Cutting(Kernel):
    """A kernel that cuts rows to a length, and pads them."""

    input_col: str
    output_col: str
    length: int | None
    too_long: TooLong = setting(
        "What to do with a longer row: keep its start, keep its end, drop it, split it into windows, or raise "
        "an error.",
        "keep-head",
    )
    stride: int = setting("Number of tokens by which windows overlap, with tooLong='window'.", 0, at_least=0)
    pad_side: PadSide = setting("Which side to pad. 'none' leaves short rows unpadded.", "right")
    length_col: str | None = setting("Output column of each row's length before padding.", None)

    @property
    def changes_rows(self) -> bool:
        return self.length is not None and self.too_long in ("drop", "window")

    @property
    def _width(self) -> int | None:
        return None if self.pad_side == "none" else self.length

    def _check_stride(self, room: int) -> None:
        if self.stride and (self.too_long != "window" or self.stride >= room):
            self.refuse(f"stride={self.stride} needs tooLong='window', and must be less than {room}.")

    def _account(self, windows: Windows, full_lengths: Ints, result: Result) -> None:
        """Record what cutting did to the rows, and how long they were before it."""
        result.repeats = windows.repeats
        result.tallies["lengths"] = (from_numpy(full_lengths), 1)
        if self.too_long == "drop":
            result.dropped["too_long"] = windows.long
        elif self.too_long == "window":
            result.notes["rows_split"] = int(windows.long.sum())
        else:
            result.notes["rows_cut"], result.cut = int(windows.long.sum()), windows.long


@dataclass(frozen=True, kw_only=True)
class Shape(Cutting):
    """Cut or pad each sequence to one length, and its labels with it.

    >>> step = Shape(input_col="ids", output_col="out", length=4)
    >>> step.run(Batch({"ids": pa.array([[7, 8], [1, 2, 3, 4, 5]])}, 2)).columns["out"].to_arrow().to_pylist()
    [[7, 8, 0, 0], [1, 2, 3, 4]]
    """

    name = "SequenceShaper"
    reads = ("input_col", "label_col")

    input_col: str = setting("Column of ids. With padSide='none', it may hold words instead.")
    output_col: str = setting("Output column of the truncated and padded rows.")
    length: int = setting(
        "Length of every output row, including BOS and EOS.", at_least=1, at_most=MAX_LENGTH
    )
    pad_id: int | None = setting(
        "Id that pads short rows. By default, the padding id of the column's vocabulary, or 0.", None, **INT32
    )
    bos_id: int | None = setting("Id to put before each row.", None, **INT32)
    eos_id: int | None = setting("Id to put after each row.", None, **INT32)
    after_bos: Sequence[int] | None = setting(
        "Further ids to put at the start of each row, after BOS.", None, **INT32
    )
    after_eos: Sequence[int] | None = setting(
        "Further ids to put at the end of each row, after EOS.", None, **INT32
    )
    start_id: int | None = setting(
        "Set this for a translation target. The loader then builds decoder_input_ids, starting with this id.",
        None,
        **INT32,
    )
    label_col: str | None = setting(
        "Column with a label for each token. It is truncated and padded along with the ids.", None
    )
    label_output_col: str = setting("Output column of the truncated and padded labels.", "labels")
    label_pad_id: int = setting(
        "Label for padding, BOS, EOS, and tokens that repeat from the previous window.", IGNORE, **INT32
    )

    @property
    def _marks(self) -> list[list[int]]:
        """The ids before and after each row."""
        ends = ((self.bos_id, self.after_bos), (self.eos_id, self.after_eos))
        return [[id_ for id_ in (first, *(more or ())) if id_ is not None] for first, more in ends]

    @property
    def _specials(self) -> int:
        return sum(map(len, self._marks))

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        known = columns[self.input_col].vocabulary if self.input_col in columns else None
        pad_id = getattr(known, "pad_id", None) if self.pad_id is None else self.pad_id
        return Kernel.bind(replace(self, pad_id=pad_id or 0), columns, unlabelled)

    def describe(self, columns: Schema) -> dict[str, Column]:
        room = self.length - self._specials
        if room < (self.too_long == "window"):
            self.refuse(f"length={self.length} leaves no room beside bosId and eosId. Raise it.")
        self._check_stride(room)
        self.check_distinct(self.output_col, self.label_col and self.label_output_col, self.length_col)
        kind = IDS if self._width or self._specials or self.stride else TOKENS
        ids = self.expect(columns, self.input_col, kind)
        described = {self.output_col: self._shaped(ids, self.pad_id or 0)}
        if self.label_col:
            labels = self._shaped(self.expect(columns, self.label_col, kind), self.label_pad_id)
            described[self.label_output_col] = replace(labels, role="targets", start_id=None)
        if self.length_col:
            described[self.length_col] = Column(pa.int32(), "length")
        return described

    def _shaped(self, column: Column, pad_id: int) -> Column:
        if is_string(column.type.value_type):
            return Column(pa.list_(pa.string()))
        return replace(
            column,
            type=id_list_type(column.type),
            role="ids",
            width=self._width,
            length_column=self.length_col,
            pad_id=pad_id,
            pad_side="left" if self.pad_side == "left" else "right",
            start_id=self.start_id,
        )

    def row_bytes(self, batch: Batch) -> Ints | int:
        if self.too_long != "window":
            return 8 * (self._width or 0)
        lengths = batch.ragged(self.input_col).lengths
        windows = window_counts(lengths, self.length - self._specials, self.stride)
        return 8 * (windows * self.length if self._width else lengths + windows * self.stride)

    def run(self, batch: Batch) -> Result:
        rows = widened(batch.ragged(self.input_col))
        lengths = rows.lengths
        windows = Windows.of(lengths, self.length - self._specials, self.too_long, self.stride)
        prefix, suffix = self._marks
        left, filled = self.pad_side == "left", windows.size + self._specials
        flow = Flow(
            self.input_col,
            self.output_col,
            start=windows.start + windows.overlap,
            stop=windows.start + windows.size,
            lead=windows.overlap + len(prefix) + (self.length - filled if left else 0),
            reason="truncated",
        )
        ids, flows = windows.lay(rows, prefix, suffix, self._width, self.pad_id or 0, left), [flow]
        result = Result({self.output_col: ids}, flows)
        if self.label_col:
            labels, pad = widened(batch.ragged(self.label_col)), self.label_pad_id
            labels = checked_labels(labels, rows, self.label_col, self.input_col, pad)
            result.columns[self.label_output_col] = windows.lay(
                labels, [pad] * len(prefix), [pad] * len(suffix), self._width, pad, left, self.stride > 0
            )
            flows.append(replace(flow, source=self.label_col, target=self.label_output_col, aligned=True))
        if self.length_col:
            result.columns[self.length_col] = with_nulls(filled.astype(np.int32), windows.valid(rows))
        self._account(windows, lengths + self._specials, result)
        return result


def checked_labels(labels: Ragged, rows: Ragged, label_col: str, input_col: str, pad_id: int) -> Ragged:
    """Check that each token has a label. A row whose labels are null gets `pad_id` for every token."""
    if rows.valid is not None:
        valid = rows.valid if labels.valid is None else rows.valid & labels.valid
        labels = replace(labels.filter(np.repeat(valid, labels.lengths)), valid=valid)
    wrong = labels.lengths != rows.lengths
    if labels.valid is not None:
        wrong &= labels.valid
    if wrong.any():
        row = int(wrong.argmax())
        raise RowError(
            f"{input_col!r} has {rows.lengths[row]} items but {label_col!r} has "
            f"{labels.lengths[row]}. Each token needs one label.",
            row,
        )
    if labels.valid is None or is_string(labels.values.type):
        return labels
    given = to_numpy(labels.values)
    values = np.full(len(rows.values), pad_id, given.dtype)
    values[ranges(rows.offsets[:-1], labels.lengths)] = given
    return rows.with_values(values)


@dataclass(frozen=True, kw_only=True)
class NextWord(Kernel):
    """Shift each sequence by one position, so that the label at each position is the next id.

    >>> result = NextWord(input_col="ids", eos_id=9).run(Batch({"ids": pa.array([[1, 2, 3]])}, 1))
    >>> [rows.to_arrow().to_pylist() for rows in result.columns.values()]
    [[[1, 2, 3]], [[2, 3, 9]]]
    """

    name = "TextToLabeledSentence"

    input_col: str = setting("Column of ids.")
    data_col: str = setting("Output column of inputs: every id except the last.", "data")
    label_col: str = setting("Output column of targets: every id except the first.", "label")
    bos_id: int | None = setting(
        "Id to put before each row, before it is shifted.", None, at_least=0, at_most=MAX_ID
    )
    eos_id: int | None = setting(
        "Id to put after each row, before it is shifted.", None, at_least=0, at_most=MAX_ID
    )

    def describe(self, columns: Schema) -> dict[str, Column]:
        ids = self.expect(columns, self.input_col, IDS)
        if self.data_col == self.label_col:
            self.refuse(f"dataCol and labelCol are both {self.data_col!r}. Rename one.")
        type_ = id_list_type(ids.type)
        width = ids.width and ids.width - 1 + (self.bos_id is not None) + (self.eos_id is not None)
        return {
            self.data_col: Column(type_, "ids", ids.vocabulary, width=width),
            self.label_col: Column(type_, "targets", ids.vocabulary, width=width),
        }

    def run(self, batch: Batch) -> Result:
        rows = widened(batch.ragged(self.input_col))
        values = to_numpy(rows.values)
        values, offsets = with_bos_eos(values, rows.offsets, self.bos_id, self.eos_id, rows.valid)
        filled = offsets[1:] > offsets[:-1]

        def without(places: Ints, rest: slice) -> Ragged:
            # A huge row comes alone, and is not copied.
            kept = values[rest] if len(rows) == 1 else np.delete(values, places[filled])
            return Ragged(from_numpy(kept), offsets - offsets_of(filled), rows.valid)

        columns = {
            self.data_col: without(offsets[1:] - 1, slice(None, -1)),
            self.label_col: without(offsets[:-1], slice(1, None)),
        }
        # The ledger follows the labels. With no BOS, the first token is kept too, just ahead of them.
        alone = (rows.lengths == 1) & (self.bos_id is None and self.eos_id is None)
        flow = Flow(
            self.input_col,
            self.label_col,
            {"no_next_word": rows.offsets[:-1][alone]},
            stop=rows.lengths - alone,
            lead=-1 if self.bos_id is None else 0,
        )
        return Result(columns, [flow])

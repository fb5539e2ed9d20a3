"""Make a language model's sample of data and labels, by BigDL's rules unless told otherwise.

>>> batch = Batch({"data": pa.array([[0, 2]]), "label": pa.array([[2, 1]])}, 1)
>>> LabeledSentence(vocab_length=3, dtype="int32").run(batch).columns["sample"].to_pylist()
[{'features': [[1, 0, 0], [0, 0, 1]], 'label': [3, 2]}]
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Bools, Ints, Ragged, from_numpy, offsets_of, ranges, to_numpy
from sparkprep.errors import RowError
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import IGNORE, Column
from sparkprep.kernels.samples.dense import DTYPES, exact, oversize, vector_type
from sparkprep.kernels.samples.one_hot import one_hot
from sparkprep.kernels.samples.sample import NUMBERS, sample
from sparkprep.kernels.sequences.windows import MAX_LENGTH
from sparkprep.options import setting


@dataclass(frozen=True, kw_only=True)
class LabeledSentence(Kernel):
    name = "LabeledSentenceToSample"
    reads = ("data_col", "label_col")

    data_col: str = setting("Column of input ids.", "data")
    label_col: str = setting("Column of ids to predict.", "label")
    output_col: str = setting("Output column of samples.", "sample")
    one_hot: bool = setting("Whether the features are one-hot vectors. If False, they are ids.", True)
    vocab_length: int | None = setting(
        "Length of each one-hot vector. By default, the size of the column's vocabulary.", None, at_least=1
    )
    fix_data_length: int | None = setting(
        "Fixed length of the features. By default, each row keeps its own length.",
        None,
        at_least=1,
        at_most=MAX_LENGTH,
    )
    fix_label_length: int | None = setting(
        "Fixed length of the label. By default, each row keeps its own length.",
        None,
        at_least=1,
        at_most=MAX_LENGTH,
    )
    label_base: int = setting(
        "Number added to each label when oneHot is True. BigDL counts classes from 1.",
        1,
        at_least=0,
        at_most=1,
    )
    pad_id: int | None = setting(
        "Id that pads the data; -100 gives zero vectors. If unset, one-hot data is padded with the row's "
        "last label, and with oneHot=False a short row is an error.",
        None,
    )
    label_pad_id: int | None = setting(
        "Value that pads the label. If unset, it is the row's first data id plus labelBase, and with "
        "oneHot=False a short row is an error.",
        None,
    )
    dtype: str = setting("Data type of the features.", "float32", one_of=DTYPES)
    label_dtype: str | None = setting(
        "Data type of the label. By default, the same as dtype.", None, one_of=DTYPES
    )

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        if not self.vocab_length and self.data_col in columns:
            return replace(self, vocab_length=len(columns[self.data_col].vocabulary or ()))
        return self

    def describe(self, columns: Schema) -> dict[str, Column]:
        data = self.expect(columns, self.data_col, NUMBERS)
        self.expect(columns, self.label_col, NUMBERS)
        features = vector_type(self.dtype)
        if self.one_hot:
            if not self.vocab_length:
                self.refuse("oneHot=True needs vocabLength. Set it to the number of ids.")
            if problem := oversize(self.fix_data_length or data.width or 1, self.vocab_length, self.dtype):
                self.refuse(problem)
            if self.pad_id is not None and self.pad_id >= self.vocab_length:
                self.refuse(f"padId={self.pad_id} is outside vocabLength={self.vocab_length}. Lower it.")
        label = vector_type(self.label_dtype or self.dtype).value_type
        type_ = pa.struct({"features": features if self.one_hot else features.value_type, "label": label})
        return {self.output_col: Column(type_)}

    def row_bytes(self, batch: Batch) -> Ints | int:
        positions = self.fix_data_length or batch.ragged(self.data_col).lengths
        return positions * ((self.vocab_length or 0) * np.dtype(self.dtype).itemsize if self.one_hot else 32)

    def run(self, batch: Batch) -> Result:
        data, label = (exact(batch.ragged(name), "int64") for name in (self.data_col, self.label_col))
        valid = np.ones(batch.size, bool)
        for rows in (data, label):
            valid &= True if rows.valid is None else rows.valid
        data_pad: Ints | int | None = self.pad_id
        label_pad: Ints | int | None = self.label_pad_id
        if self.one_hot:
            data_pad, label_pad = self._pads(data, label, valid)
            labels = to_numpy(label.values)
            label = label.with_values(np.where(labels == IGNORE, IGNORE, labels + self.label_base))
        features = self._fix(data, valid, self.fix_data_length, data_pad, "fixDataLength", "padId")
        targets = self._fix(label, valid, self.fix_label_length, label_pad, "fixLabelLength", "labelPadId")
        flow = Flow(self.data_col, self.output_col, size=features.lengths, reason="truncated")
        flows = [flow, replace(flow, source=self.label_col, size=targets.lengths, aligned=True)]
        if self.one_hot:
            assert self.vocab_length
            features = one_hot(features, self.vocab_length, self.dtype, "vocabLength", self.pad_id == IGNORE)
        else:
            features = exact(features, self.dtype)
        targets = exact(targets, self.label_dtype or self.dtype)
        return Result({self.output_col: sample(features.to_arrow(), targets.to_arrow(), valid)}, flows)

    def _pads(self, data: Ragged, label: Ragged, valid: Bools) -> tuple[Ints | int, Ints | int]:
        """BigDL takes the first id for a sentence's start token, and the last label for its end token."""
        if self.pad_id is None or self.label_pad_id is None:
            empty = valid & ((data.lengths == 0) | ((label.lengths == 0) & (self.fix_label_length != 1)))
            if empty.any():
                raise RowError(
                    f"{self.data_col!r} or {self.label_col!r} is empty, so it gives no id to pad with. "
                    "Set padId and labelPadId, or filter such rows out.",
                    int(empty.argmax()),
                )
        first = np.append(to_numpy(data.values), 0)[data.offsets[:-1]]
        last = np.append(to_numpy(label.values), 0)[label.offsets[1:] - 1]
        last = np.where((self.fix_label_length or label.lengths) == 1, 0, last)
        return (
            last if self.pad_id is None else self.pad_id,
            first + self.label_base if self.label_pad_id is None else self.label_pad_id,
        )

    def _fix(
        self, rows: Ragged, valid: Bools, length: int | None, pad: Ints | int | None, fixed: str, padding: str
    ) -> Ragged:
        lengths = rows.lengths * valid
        widths = lengths if length is None else length * valid
        for wrong, way in (
            ((lengths > widths) & self.one_hot, "Raise it, or cut rows with a SequenceShaper."),
            ((lengths < widths) & (pad is None), f"Lower it, or set {padding}."),
        ):
            if wrong.any():
                raise RowError(
                    f"the row has {lengths[wrong][0]} ids, but {fixed}={length}. {way}", int(wrong.argmax())
                )
        offsets, kept = offsets_of(widths), np.minimum(lengths, widths)
        values = np.repeat(np.broadcast_to(0 if pad is None else pad, len(rows)).astype(np.int64), widths)
        values[ranges(offsets[:-1], kept)] = to_numpy(rows.values)[ranges(rows.offsets[:-1], kept)]
        return Ragged(from_numpy(values), offsets, valid)

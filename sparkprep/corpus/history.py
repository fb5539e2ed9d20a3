"""The keys of a dataset's earlier runs, so that a corpus stage compares appended rows with the old ones.

The stage decides on the old rows that it kept and the new rows together. Old rows sort first within their
input, and have a negative `row.task`. They are in the dataset already, so nothing decided on them is applied.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import Ints, from_numpy
from sparkprep.corpus.addresses import ROW
from sparkprep.corpus.first_release import NearDeduplicateAsRecorded
from sparkprep.corpus.grouping import PAIRS, looked_up
from sparkprep.corpus.progress import Progress
from sparkprep.dataset.manifest import DataFile
from sparkprep.dataset.progress.batch_files import read_batches
from sparkprep.errors import ParameterError
from sparkprep.executors.base import Batches, Rows, union
from sparkprep.finding import Finding, serious
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.corpus import CorpusKernel
from sparkprep.kernels.hiding import hidden
from sparkprep.kernels.similarity.near_duplicates import NearDeduplicate
from sparkprep.storage import Location

KEYS, DECISIONS = "keys of ", "decisions of "  # With a stage's name, what a file of the record holds.
_IDENTITY = ("part", "file", "offset", "number", "task")


@dataclass(frozen=True)
class History:
    parts: Sequence[Sequence[str]]  # For each run, the split of each of its inputs.
    stages: Sequence[str]  # Those whose keys were recorded.
    splits: Sequence[str]
    files: Sequence[DataFile]
    release: str  # Of the run that made the dataset.

    def comparable(self, step: CorpusKernel) -> CorpusKernel:
        """The step that gives keys like the recorded ones."""
        if type(step) is NearDeduplicate and self.release.startswith("0.1."):
            return NearDeduplicateAsRecorded(**vars(step))
        return step

    def check(self, stage: str, shown: str) -> None:
        if stage not in self.stages:
            raise ParameterError(
                f"--append: {shown} must compare the new rows with the keys of the old ones, and the dataset has "
                "none. Run the task on all the files in a new folder, with --append, which makes it keep them."
            )

    def with_parts(self, new: Sequence[str]) -> list[str]:
        """The splits of this run's inputs, and then those of the inputs that only earlier runs had."""
        return list(dict.fromkeys([*new, *(split for run in self.parts for split in run)]))

    def keys(
        self, progress: Progress, step: CorpusKernel, stage: str, new: Rows, parts: Sequence[str]
    ) -> Rows:
        """The keys of the old rows that this stage kept, and the `new` ones."""
        numbers = {run: [*map(self.with_parts(parts).index, own)] for run, own in enumerate(self.parts)}
        keys, decisions = ([f for f in self.files if f.holds == kind + stage] for kind in (KEYS, DECISIONS))
        old = progress.restored(keys, new.schema, partial(_old_keys, numbers))
        if decisions:  # Release 0.1 recorded the keys of all rows, and which it dropped.
            old = _without(old, progress.restored(decisions, PAIRS, partial(_dropped, numbers)))
        if isinstance(step, NearDeduplicateAsRecorded):
            old = old.map(lambda batches: chain.from_iterable(map(step.renewed, batches)))
        return union([old, new.map(_new_keys)])


def to_record(keys: Rows, decisions: Rows | None, step: CorpusKernel, earlier: Sequence[Kernel]) -> Rows:
    """What an append needs: the keys and positions of the rows that stay. No text of a row is among them."""
    if decisions and "reason" in decisions.schema.names:
        keys = _without(keys, decisions.map(lambda batches: map(_identities, batches), PAIRS))
    return keys.map(partial(_without_text, step.shown_keys, earlier))


def _without_text(shown: Sequence[str], earlier: Sequence[Kernel], keys: Batches) -> Batches:
    for batch in keys:
        columns = [pa.nulls(len(batch), f.type) if f.name in shown else batch[f.name] for f in batch.schema]
        batch = pa.record_batch(columns, batch.schema.names)
        if "row" in batch.schema.names:
            fields = _fields(batch)
            files = fields["file"].dictionary_encode()
            names = hidden(earlier, files.dictionary).take(files.indices)
            batch = _with_row(batch, fields | {"file": names, "rank": pa.nulls(len(batch), pa.string())})
        yield batch


def _without(keys: Rows, gone: Rows) -> Rows:
    return looked_up(keys, _identity, gone, "_gone", keep_all=True).map(_not_gone, keys.schema)


def on_new_rows(decisions: Rows, stage: str) -> tuple[Rows, list[Finding]]:
    """With a finding if the stage would drop old rows, as it may for a new held-out row."""
    late, findings = 0, []
    if "reason" in decisions.schema.names:
        late = sum(decisions.map(_late, pa.schema({"rows": pa.int64()})).collect()["rows"].to_pylist())
    if late:
        message = (
            f"Given the appended rows, {stage} would drop {late:,} of the dataset's earlier rows. They are "
            "kept, and may duplicate rows of validation or test. To drop them, run the task on all the "
            "files, with --overwrite."
        )
        findings.append(serious("earlier_duplicates", message, value=late))
    return decisions.map(_new_only), findings


def _is_new(batch: pa.RecordBatch) -> pa.Array:
    return pc.greater_equal(_fields(batch)["task"].fill_null(0), 0)


def _new_only(decisions: Batches) -> Batches:
    return (batch.filter(_is_new(batch)) for batch in decisions)


def _late(decisions: Batches) -> Batches:
    rows = sum(pc.and_not(batch["reason"].is_valid(), _is_new(batch)).true_count for batch in decisions)
    yield pa.record_batch([[rows]], ["rows"])


def _identity(batch: pa.RecordBatch, salt: int = 0) -> Ints:
    fields = _fields(batch)
    return hash_rows([fields[name] for name in _IDENTITY], salt).view(np.int64)


def _not_gone(keys: Batches) -> Batches:
    """A second hash makes sure that it is the same row."""
    for batch in keys:
        is_gone = pc.equal(batch["_gone"], from_numpy(_identity(batch, salt=1))).fill_null(False)
        yield batch.select(batch.schema.names[:-1]).filter(pc.invert(is_gone))


def _fields(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict(zip(ROW.names, batch["row"].flatten(), strict=True))


def _with_row(batch: pa.RecordBatch, fields: Mapping[str, pa.Array]) -> pa.RecordBatch:
    row = pa.StructArray.from_arrays([fields[name] for name in ROW.names], fields=list(ROW))
    return pa.record_batch([row if n == "row" else batch[n] for n in batch.schema.names], batch.schema.names)


def _aged(batch: pa.RecordBatch, numbers: Sequence[int], run: int) -> dict[str, pa.Array]:
    fields = _fields(batch)
    return fields | {
        "part": pa.array(numbers, pa.int32()).take(fields["part"]),
        "rank": pa.repeat("", len(batch)),
        "task": pa.repeat(-1 - run, len(batch)),
    }


def _new_keys(keys: Batches) -> Batches:
    for batch in keys:
        if "row" in batch.schema.names:
            fields = _fields(batch)
            rank = pc.binary_join_element_wise("+", fields["rank"].fill_null(""), "")
            batch = _with_row(batch, fields | {"rank": rank})
        yield batch


def _old_keys(numbers: Mapping[int, Sequence[int]], root: Location, file: DataFile) -> Batches:
    for batch in read_batches(root, file):
        has_rows = "row" in batch.schema.names  # A check's keys have none.
        yield _with_row(batch, _aged(batch, numbers[file.run], file.run)) if has_rows else batch


def _dropped(numbers: Mapping[int, Sequence[int]], root: Location, file: DataFile) -> Batches:
    for batch in read_batches(root, file):
        if "reason" in batch.schema.names:
            batch = batch.filter(_is_new(batch))
            yield _identities(_with_row(batch, _aged(batch, numbers[file.run], file.run)))


def _identities(decisions: pa.RecordBatch) -> pa.RecordBatch:
    """Of the rows that these decisions drop."""
    dropped = decisions.filter(decisions["reason"].is_valid())
    return pa.record_batch([from_numpy(_identity(dropped, salt)) for salt in (0, 1)], schema=PAIRS)

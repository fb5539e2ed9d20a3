"""Run a plan on Arrow batches. All three runners come down to this."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.accounting.token_tracking import Streams, take_streams
from sparkprep.columnar.ragged import Ints, cuts, is_list, is_string, offsets_of, to_numpy, whole
from sparkprep.engine.auditor import Auditor
from sparkprep.engine.plan import Plan
from sparkprep.errors import InputError, RowError
from sparkprep.kernels.batch import Batch, Result

BATCH_BYTES = 16 << 20  # What a step may need at once, by its own `row_bytes`.
MAX_CARRIED_BYTES = 2 << 30  # The copies of one row's other columns, when a step multiplies it.


@dataclass(frozen=True)
class Piece:
    """Rows part-way through a plan, and the input rows that they came from."""

    batch: Batch
    sources: Ints
    repeats: Ints | None = None  # Rows of each source. Pairs are too many to note an origin for each.
    streams: Streams = field(default_factory=dict)

    @property
    def origins(self) -> Ints:
        return self.sources if self.repeats is None else np.repeat(self.sources, self.repeats)

    def cut(self, weights: Ints | int) -> Iterator[Piece]:
        """In parts of about `BATCH_BYTES`, given each row's."""
        size = self.batch.size
        if (weights * size if isinstance(weights, int) else weights.sum()) <= BATCH_BYTES:
            yield self
            return
        origins = self.origins
        for start, stop in cuts(offsets_of(np.broadcast_to(weights, size)), BATCH_BYTES):
            part = slice(start, stop)
            yield Piece(self.batch.slice(start, stop), origins[part], None, take_streams(self.streams, part))


class Runner:
    """Holds no state of its own between batches, so threads may share one that has no auditor."""

    def __init__(self, plan: Plan, auditor: Auditor | None = None, drop_nulls: bool = True) -> None:
        self.plan, self.auditor = plan, auditor
        self.schema, self.inputs = plan.schema, plan.inputs
        self.essential = plan.essential if drop_nulls else []
        self.needed = [plan.needed(number + 1) for number in range(len(plan.steps))]

    def run(
        self,
        data: pa.RecordBatch,
        place: Callable[[int], str] = "row {}".format,
        skipped: pa.Array | None = None,
        example_place: Callable[[int], str] | None = None,
    ) -> Run:
        """`place` names a row of `data` for an error; `skipped` gives a reason for the rows to leave out."""
        return Run(self, data, place, skipped, example_place or place)

    def to_arrow(self, piece: Piece) -> pa.RecordBatch:
        if not self.schema.names:  # Made of no arrays, a batch would have no rows to count.
            return pa.RecordBatch.from_arrays([pa.nulls(piece.batch.size)], ["_"]).select([])
        arrays = [piece.batch[name] for name in self.schema.names]
        arrays = [a if a.type == t else a.cast(t) for a, t in zip(arrays, self.schema.types, strict=True)]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


class Run:
    """One batch's way through the plan. Iterate it for the output; then `dropped` is known."""

    def __init__(
        self,
        runner: Runner,
        data: pa.RecordBatch,
        place: Callable[[int], str],
        skipped: pa.Array | None,
        example_place: Callable[[int], str],
    ) -> None:
        self._example_place = example_place
        self._runner, self._data, self._place, self._skipped = runner, data, place, skipped
        self._kept = np.zeros(data.num_rows, bool)
        self._lost: list[tuple[int, str, Ints]] = []
        self.dropped: dict[str, Ints] = {}  # By reason, the input rows that gave no output at all.

    def __iter__(self) -> Iterator[Piece]:
        for piece in self._from(0, self._start()):
            self._kept[piece.sources if piece.repeats is None else piece.sources[piece.repeats > 0]] = True
            if self._runner.auditor:
                self._runner.auditor.settle(piece.streams)
            yield piece
        # Of the parts of one row that were dropped, the one that got furthest gives the reason.
        settled = self._kept.copy()
        for _, reason, rows in sorted(self._lost, key=lambda lost: lost[:2], reverse=True):
            if len(rows := rows[~settled[rows]]):
                settled[rows] = True
                self.dropped[reason] = np.union1d(self.dropped.get(reason, rows), rows)
        if self._runner.auditor:
            self._runner.auditor.close(self._data, int(self._kept.sum()), self.dropped, self._example_place)

    def _start(self) -> Piece:
        size = self._data.num_rows
        batch = Batch({name: whole(self._data[name]) for name in self._runner.inputs}, size)
        good = np.ones(size, bool)
        if self._skipped is not None and self._skipped.null_count < size:
            for reason in self._skipped.drop_null().unique():
                rows = np.flatnonzero(to_numpy(pc.equal(self._skipped, reason).fill_null(False)))
                self._lost.append((-1, reason.as_py(), rows))
                good[rows] = False
        for name in self._runner.essential:
            if batch[name].null_count:
                rows = np.flatnonzero(to_numpy(batch[name].is_null()))
                self._lost.append((-2, "null_text", rows))
                good[rows] = False
        rows = np.flatnonzero(good)
        return Piece(batch.take(rows) if self._lost else batch, rows)

    def _from(self, number: int, piece: Piece) -> Iterator[Piece]:
        if not piece.batch.size:
            return
        if number == len(self._runner.plan.steps):
            yield piece
            return
        step, part = self._runner.plan.steps[number], piece
        try:
            for part in piece.cut(step.row_bytes(piece.batch)):
                for output in self._outputs(number, part, step.run(part.batch)):
                    yield from self._from(number + 1, output)
        except RowError as error:
            raise InputError(f"{self._place(int(part.origins[error.row]))}: {step.name}: {error}") from None

    def _outputs(self, number: int, piece: Piece, result: Result) -> Iterator[Piece]:
        auditor, needed = self._runner.auditor, self._runner.needed[number]
        if result.repeats is not None and result.more is None:
            unexplained = result.repeats == 0
            for rows in result.dropped.values():
                unexplained &= ~rows
            result.dropped["no_output"] = unexplained
        result.dropped = {reason: rows for reason, rows in result.dropped.items() if rows.any()}
        self._lost += [(number, reason, piece.origins[rows]) for reason, rows in result.dropped.items()]
        streams = auditor.record(number, piece.batch, piece.streams, result) if auditor else {}
        names = [name for name in piece.batch.columns if name in needed and name not in result.columns]
        carried = Batch({name: piece.batch.columns[name] for name in names}, piece.batch.size)
        if result.repeats is None:
            yield replace(piece, batch=Batch(carried.columns | result.columns, carried.size), streams=streams)
            return
        origins, weights, more = piece.origins, _row_sizes(carried), result.more or iter(())
        current: Result | None = result
        copied = np.zeros(carried.size, np.int64)
        while current is not None and current.repeats is not None:
            repeats = current.repeats
            made = Piece(Batch(current.columns, int(repeats.sum())), origins, repeats, streams)
            if auditor and current is not result:
                auditor.more_rows(number, made.batch.size)
            if names:
                copied += np.where(weights > 1 << 16, weights * repeats, 0)
                if result.more and copied.max() > MAX_CARRIED_BYTES:
                    way = "Drop the large ones first, or name the others in keepCols."
                    raise RowError(
                        f"copying {names} to each pair takes over 2 GiB. {way}", int(copied.argmax())
                    )
                yield from _with_carried(made, carried, weights)
            else:
                yield made
            current = next(more, None)


def _with_carried(made: Piece, carried: Batch, weights: Ints) -> Iterator[Piece]:
    parents, start = np.repeat(np.arange(carried.size), made.repeats), 0  # type: ignore[arg-type]
    for part in made.cut(weights[parents]):
        size = part.batch.size
        columns = carried.take(parents[start : start + size]).columns | part.batch.columns
        yield replace(part, batch=Batch(columns, size))
        start += size


def _row_sizes(batch: Batch) -> Ints:
    """About how many bytes each row takes."""
    sizes = np.zeros(batch.size, np.int64)
    for name in batch.columns:
        array = batch.columns[name] = batch[name]
        if is_list(array.type) or is_string(array.type):
            measure = pc.list_value_length if is_list(array.type) else pc.binary_length
            lengths = to_numpy(measure(array).fill_null(0)).astype(np.int64)
            sizes += lengths * (array.nbytes // max(1, int(lengths.sum())) + 1)
        else:
            sizes += array.nbytes // batch.size
    return sizes
